import csv
import json
import math

import numpy as np
import pytest
from markdown_it import MarkdownIt

from paceline.config.validation import validate
from paceline.history import recording
from paceline.history.reading import read_series
from paceline.judge.recipes import drift_warnings
from paceline.judge.records import percentile
from paceline.judge.result import (
    CellResult,
    ComparisonRow,
    MetricRow,
    Provenance,
    RunResult,
    SummaryRow,
)
from paceline.render import tables
from paceline.render.markdown import escape
from paceline.store.records import Samples
from paceline.workflow.check import check
from tests.gate import objections
from tests.history import records
from tests.measure.simulation import LABELS, MACHINE, World, run
from tests.projects import ROOT


def result(status="ok", verdict="same", model="m", **provenance):
    summary = SummaryRow(model=model, shape="s", branch="b", device="d", status=status, p50_ms=1)
    numbers = dict.fromkeys(["ratio", "ci_low", "ci_high", "baseline_p50_ms", "branch_p50_ms"], 1)
    row = ComparisonRow(**LABELS, **numbers, verdict=verdict, pairs=5, heat_s=1)
    cell = CellResult(summary=summary, comparison=row, provenance=Provenance(**provenance))
    return RunResult(plan="", paceline_version="", config={}, warnings=[], cells=[cell])


@pytest.mark.parametrize(
    ("status", "verdict", "blocks", "blocks_if_strict"),
    [
        ("ok", "same", False, False),
        ("ok", "faster", False, False),
        ("ok", "inconclusive", False, True),
        ("ok", "slower", True, True),
        ("inaccurate", "faster", True, True),
        ("failed", "same", True, True),
    ],
)
def test_slower_wrong_or_failed_blocks_a_merge_and_inconclusive_only_if_strict(
    status, verdict, blocks, blocks_if_strict
):
    assert bool(objections(result(status, verdict))) == blocks
    assert bool(objections(result(status, verdict), strict=True)) == blocks_if_strict


@pytest.mark.parametrize(("mean", "is_named"), [(1.04, False), (1.42, True)])
def test_a_slower_branch_is_also_named_for_a_mean_that_is_worse_still(mean, is_named):
    def around(ratio):
        return {"ratio": ratio, "ci_low": ratio - 0.02, "ci_high": ratio + 0.02}

    outcome, values = result(verdict="slower"), {"baseline_value": 1, "branch_value": mean}
    [cell] = outcome.cells
    cell.comparison = cell.comparison.model_copy(update=around(1.04))
    metric = {"metric": "mean_latency", "unit": "ms", "verdict": "worse", "gates": True}
    cell.metrics = [MetricRow(**LABELS, **metric, **values, **around(mean))]
    states = [objection.kind for objection in objections(outcome)]
    assert states == (["worse mean", "slower"] if is_named else ["slower"])


def checked(tmp_path, capsys, outcome, strict=False):
    (tmp_path / "result.json").write_text(outcome.model_dump_json())
    status = check(tmp_path / "result.json", strict)
    return status, capsys.readouterr().out.splitlines()[0]


@pytest.mark.parametrize(
    ("high", "status", "hidden"),
    [
        (1.034, 0, "a slowdown of 3.4%"),
        (1.138, 1, "a slowdown of 13.8%"),
        (math.inf, 1, "any slowdown"),
    ],
)
def test_the_checks_first_line_says_what_could_be_hidden(tmp_path, capsys, high, status, hidden):
    outcome = result(verdict="inconclusive")
    outcome.cells[0].comparison.ci_high = high
    outcome.cells += result().cells
    line = f"1 of 2 comparisons not shown to be the same: m s on d, b could hide {hidden}"
    assert checked(tmp_path, capsys, outcome) == (status, line)


def test_too_few_calls_to_show_a_stall_is_said_and_blocks_only_if_strict(tmp_path, capsys):
    outcome, _ = run(World(run_s=0.5, jitter=0.001), threshold=0.02, budget_s=20)
    capsys.readouterr()
    assert [metric.verdict for metric in outcome.cells[0].metrics[:2]] == ["same", "inconclusive"]
    status, line = checked(tmp_path, capsys, outcome)
    assert (status, "could hide a stall" in line) == (0, True)
    assert checked(tmp_path, capsys, outcome, strict=True)[0] == 1


@pytest.mark.parametrize("text", ["a|b", "<b>x</b>", "*a* _b_ `c`", "[a](b)", "# x", "a\\|b &amp;"])
def test_text_stays_text_in_a_markdown_table(text):
    tokens = MarkdownIt("commonmark").enable("table").parse(f"| {escape(text)} |\n|---|")
    [cell] = (token for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in cell.children] == [("text", text)]


@pytest.mark.parametrize(
    ("name", "stored"), [("=1+1", "'=1+1"), ('a,"b"', 'a,"b"'), ("模型", "模型")]
)
def test_text_stays_text_in_a_spreadsheet(tmp_path, monkeypatch, name, stored):
    monkeypatch.chdir(tmp_path)
    tables.write_tables(result(model=name))
    lines = (tmp_path / "results/summary.csv").read_text(encoding="utf-8").splitlines()
    assert next(csv.DictReader(lines))["model"] == stored


def warnings_for(overrides, large_opset=16):
    models = [
        {"id": "org/bert-base-cased", "family": "bert", "opset": 16},
        {"id": "org/bert-large-cased", "family": "bert", "opset": large_opset},
        {"id": "org/gpt2", "opset": 16},
    ]
    branches = [{"name": "main"}, {"name": "rocm", "models": overrides}]
    return list(drift_warnings(validate({"models": models, "branches": branches})))


def test_an_override_that_misses_part_of_a_family_names_the_models_left_out():
    raised = {"opset": 18}
    [warning] = warnings_for({"bert-base-cased": raised})
    assert "`rocm` sets `opset` for bert-base-cased but leaves bert-large-cased behind" in warning
    assert not warnings_for({"bert": raised})
    assert not warnings_for({"bert-base-cased": raised, "bert-large-cased": raised})
    assert not warnings_for({"bert-base-cased": raised}, large_opset=18)


def test_history_records_each_heat_once_and_keeps_hardware_apart(tmp_path, capsys):
    samples, folder = tmp_path / "samples.json", tmp_path / "history"
    samples.write_text(Samples(pairs=[]).model_dump_json())

    def append(heat_id, day, hardware):
        machine = MACHINE.model_copy(update={"hardware": hardware})
        one = result(heat_id=heat_id, measured=f"2020-01-0{day}T00:00:00+00:00", machine=machine)
        one.cells[0].summary.samples_path = str(samples)
        return recording.append(one, folder)

    assert all([append("c", 3, "epyc"), append("b", 2, "xeon"), append("a", 1, "epyc")])
    assert append("a", 1, "epyc") is None
    (folder / "cut-short.json").write_text("{")
    found = read_series(folder, {"model": "m"})
    assert [[run.measured[9] for run in series] for series in found.values()] == [["1", "3"], ["2"]]
    assert "cut-short.json" in capsys.readouterr().err
    assert not read_series(folder, {"model": "other"})


def test_stored_files_of_format_1_open_whole():
    from paceline.prepare.lock import Lock

    stored = ROOT / "tests/stored/format-1"
    [record] = records(stored / "history")
    [path] = (stored / "history").iterdir()
    assert_holds(json.loads(record.model_dump_json()), json.loads(path.read_text()))
    lock = stored / "paceline.lock"
    assert_holds(Lock(path=lock).pins.model_dump(), json.loads(lock.read_text()))


def assert_holds(opened, stored):
    """Later releases may add keys, and nothing else."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(opened[key], value)
    elif isinstance(stored, list):
        for opened_item, stored_item in zip(opened, stored, strict=True):
            assert_holds(opened_item, stored_item)
    else:
        assert opened == stored


def test_a_percentile_needs_enough_samples_to_have_one_above_it():
    assert percentile(np.arange(99.0), 99) is None
    assert percentile(np.arange(101.0), 99) == 99
    assert percentile(np.arange(11.0), 90) == 9
