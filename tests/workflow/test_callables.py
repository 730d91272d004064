"""Any callable is a model."""

import dataclasses
import io
import sys
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

from paceline.analysis.accuracy import accuracy
from paceline.runtimes.python import values
from paceline.runtimes.python.adapter import answers
from paceline.support.arrays import load_arrays
from paceline.support.errors import PacelineError
from tests import kinds
from tests.projects import ENOUGH, ROOT

EXAMPLE = (ROOT / "docs/examples/search/bench.py").read_text()
Hit = namedtuple("Hit", "label score")


@dataclasses.dataclass
class Page:
    hits: list


def error(old, new):
    found, wanted = (answers(lambda value=value: value, [()], False) for value in (new, old))
    return accuracy(found, wanted, None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a text", "a texy"),
        ([1, 2], [1, 2, 2]),
        ([[1], [2, 3]], [[1, 2], [3]]),
        ({"a": 1}, {"a": 1, "b": 2}),
        ({"score": 0.5, "big": np.ones(9999)}, {"score": 0.501, "big": np.ones(9999)}),
        (Page([Hit("a", 0.5)]), Page([Hit("b", 0.5)])),
        (SimpleNamespace(text="a"), SimpleNamespace(text="b")),
        (np.ones((2, 3)), np.ones((3, 2))),
        (np.array(["a", None]), np.array([None, "a"])),
        (b"ab", b"ac"),
        ({1, 2}, {1, 3}),
        (2**70, 2**70 + 1),
        (0.5, float("nan")),
        (None, 0),
        ([], None),
        (True, 1),
    ],
)
def test_another_answer_of_any_form_is_seen(old, new):
    assert error(old, old).error == 0
    assert not error(old, new).error <= 1e-4


def test_rounding_and_the_width_of_a_number_are_no_difference():
    import torch

    old, new = (
        [{"score": kind(s)} for s in (0.7, tiny)]
        for kind, tiny in ((float, 1e-9), (np.float32, 2e-9))
    )
    assert error(old, new).error < 1e-6
    assert error(np.ones(3), torch.ones(3, dtype=torch.bfloat16, requires_grad=True)).error == 0


def test_generators_and_coroutines_are_run_and_what_cannot_be_compared_is_refused():
    async def later(text):
        return [text]

    for function in (later, lambda text: iter([text])):
        assert answers(function, [("a",)], False)["result[] (text)"].tolist() == ["a"]
    for returned in (object(), [iter([])]):
        with pytest.raises(PacelineError, match="cannot be compared"):
            error(returned, returned)


@pytest.fixture
def exported(tmp_path, monkeypatch):
    def run(returned, baseline=None, may_differ=False):
        monkeypatch.setitem(sys.modules, "ours", SimpleNamespace(build=lambda: returned))
        theirs = baseline and {values.EXAMPLES: values.packed(baseline)}
        spec = {"opset": None, "factory": "ours:build", "may_take_own_examples": may_differ}
        return kinds.export("callable", tmp_path, theirs, **spec)

    return run


def test_a_change_is_timed_on_the_baselines_examples(exported, tmp_path):
    assert exported((str.upper, ["a"]), [("b",), ("c",)])["examples"] == 2
    assert load_arrays(tmp_path / "expected.npz")["result (text)"].tolist() == ["B", "C"]
    assert "fails on the baseline's examples" in exported((divmod, [(1, 2)]), [("b",)])["error"]
    assert "not fed the same" in exported((divmod, [(1, 2)]), [("b",)], True)["warnings"][0]


@pytest.mark.parametrize(
    ("returned", "key", "words"),
    [
        ((list.pop, [[1, 2]]), "warnings", "copies them"),
        ((io.BytesIO.read, [io.BytesIO(b"a")]), "warnings", "copies them"),
        ((lambda _: None, [1]), "warnings", "would not be seen"),
        ((lambda _: np.random.default_rng().random(), [1]), "is_unseeded", "True"),
        ((len, []), "error", "no example"),
        ((len, [lambda: 0]), "error", "pickle"),
        ((len, {"x": 1}), "not_callable", "a list of example arguments"),
    ],
)
def test_what_would_spoil_a_comparison_is_named(exported, returned, key, words):
    assert words in str(exported(returned)[key])


@pytest.mark.long
def test_a_slower_and_wrong_preparation_of_text_blocks_and_is_blamed(repository):
    models = [{"factory": "search.bench:build", "scenarios": ["single", "concurrent"]}]
    repository.commit({"search/bench.py": EXAMPLE, "stop.txt": "the"}, models=models, timing=ENOUGH)
    spoilt = EXAMPLE.replace(
        "    return [word", "    __import__('time').sleep(0.002)\n    return [word[::-1]"
    )
    repository.commit({"search/bench.py": spoilt})
    repository.ci(status=1)
    assert {"slower", "inaccurate"} <= repository.objections()
    rows = repository.table("summary")
    assert [(r["device"], r["runtime"], r["status"]) for r in rows] == [
        ("code", "python", status) for status in ("ok", "ok", "inaccurate", "inaccurate")
    ]
    assert {row["top_operator"] for row in repository.table("comparison")} == {
        "search.bench.prepare"
    }
    metrics = {row["metric"] for row in repository.table("metrics")}
    assert {"load_time", "peak_memory", "artifact_size"} - metrics == {"artifact_size"}


@pytest.mark.long
@pytest.mark.outside_ci
def test_each_side_reads_its_own_data_file_by_a_relative_path(repository):
    files = {"search/bench.py": EXAMPLE, "stop.txt": "the"}
    repository.commit(files, models=[{"factory": "search.bench:build"}], timing=ENOUGH)
    repository.commit({"stop.txt": "cat"})
    repository.ci(status=1)
    assert repository.objections() == {"inaccurate"}
    repository.commit({"README.md": "Words."})
    repository.ci()
