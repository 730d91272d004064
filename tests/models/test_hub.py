"""The Hub's cache, as its client lays it out."""

import hashlib
import json
from types import SimpleNamespace
from unittest import mock

import huggingface_hub
import pytest

from paceline.config.keys import Model
from paceline.plugins.requests import Source
from paceline.prepare.models import download, sources
from paceline.support.errors import PacelineError
from tests import direct, graphs

COMMIT = "a" * 40


@pytest.mark.parametrize(
    ("content", "forced"), [(b"weights", [False]), (b"damaged", [False, True])]
)
def test_a_file_in_xet_storage_is_fetched_again_only_if_damaged(
    tmp_path, monkeypatch, content, forced
):
    (stored := tmp_path / ("f" * 64)).write_bytes(content)
    (blob := tmp_path / hashlib.sha256(b"weights").hexdigest()).symlink_to(stored)
    (link := tmp_path / "model.safetensors").symlink_to(blob)

    def fetch(*_, force_download=False, **__):
        if force_download:
            stored.write_bytes(b"weights")
        return str(link)

    client = mock.create_autospec(huggingface_hub.hf_hub_download, side_effect=fetch)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", client)
    fetched = download._fetch(Source(COMMIT, location="org/m"), link.name)
    assert (fetched, fetched.read_bytes()) == (stored, b"weights")
    assert client.call_args_list == [
        mock.call("org/m", "model.safetensors", revision=COMMIT, force_download=force)
        for force in forced
    ]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A folder that stands in for every repository on the Hub."""
    (root := tmp_path / "hub/onnx").mkdir(parents=True)

    def listing(_):
        files = (path for path in root.parent.rglob("*") if path.is_file())
        return COMMIT, {str(path.relative_to(root.parent)): path.stat().st_size for path in files}

    monkeypatch.setattr(sources, "_listing", listing)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, name, **__: root.parent / name
    )
    return root


def test_a_repositorys_only_graph_runs_with_its_external_weights(folder, repository):
    graphs.with_external_weights(repository / "model.onnx")
    [cell] = direct.run(folder, ["org/m"], ["profile"]).cells
    assert (cell.summary.status, cell.summary.shape) == ("ok", "fixed")
    assert cell.provenance.recipe["file"] == "onnx/model.onnx"
    assert cell.provenance.recipe["model commit"] == COMMIT


@pytest.mark.long
def test_two_graphs_of_one_commit_are_told_apart_and_get_the_usual_shape(folder, repository):
    for operator in ("Abs", "Neg"):
        graphs.unary(repository / f"{operator}.onnx", operator, ("batch_size", "sequence_length"))
    branches = [{"name": "a"}, {"name": "b", "models": {"m": {"file": "onnx/Neg.onnx"}}}]
    model = {"id": "org/m", "file": "onnx/Abs.onnx"}
    rows = [c.summary for c in direct.run(folder, [model], ["profile"], branches=branches).cells]
    assert [(row.shape, row.status) for row in rows] == [
        ("b1_s128", "ok"),
        ("b1_s128", "inaccurate"),
    ]
    for file in (None, "onnx/abs.onnx"):
        with pytest.raises(PacelineError, match=r"onnx/Abs\.onnx, onnx/Neg\.onnx"):
            sources.pin_hub_model(Model(id="org/m", file=file))


def test_with_no_network_a_cached_model_is_pinned_with_a_warning(tmp_path, monkeypatch, capsys):
    snapshot = tmp_path / f"models--org--m/snapshots/{COMMIT}"
    snapshot.mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (snapshot / name).write_text("{}")

    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", unreachable)
    assert sources.pin_hub_model(Model(id="org/m")).commit == COMMIT
    assert "pinned to the cached commit" in capsys.readouterr().err


def test_a_busy_hub_is_asked_again(monkeypatch):
    busy = [OSError("busy"), OSError("busy")]
    for error, status in zip(busy, (429, 503), strict=True):
        error.response = SimpleNamespace(status_code=status)
    answers = mock.Mock(side_effect=[*busy, SimpleNamespace(sha=COMMIT, siblings=[])])
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", answers)
    monkeypatch.setattr(sources.time, "sleep", lambda _: None)
    assert sources._listing(Model(id="org/m")) == (COMMIT, {})


def test_remote_code_of_another_repository_is_pinned_and_runs(folder, tiny, repository):
    (repository.parent / "own.py").write_text(
        "import transformers\nclass Own(transformers.BertModel): pass\n"
    )
    model = tiny("bert", trust_remote_code=True, task="feature-extraction")
    config = folder.path / "bert/config.json"
    classes = {"auto_map": {"AutoModel": "org/code--own.Own"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | classes))
    [facts] = direct.verified(folder, [model]).values()
    assert facts.rel_error < 1e-4
    pins = json.loads(folder.read("paceline.lock"))["models"]
    assert pins["org/code@main code alone"]["commit"] == COMMIT
