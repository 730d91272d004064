"""One verdict for a branch's cells, on simulated heats, and in a real run."""

import functools
import json
import math
from datetime import date

import pytest

import paceline
from benchmarks import planted
from paceline.config.validation import validate
from paceline.gate.objections import decide
from paceline.gate.waivers import idle_waivers
from paceline.judge.comparisons import identical_row
from paceline.judge.suite import suites_of
from paceline.render.junit import junit_xml
from paceline.render.listing import listing
from paceline.render.markdown import markdown_report
from paceline.render.terminal import terminal_report
from paceline.store.artifacts import write_whole
from paceline.support.errors import PacelineError
from tests import direct
from tests.gate import objections
from tests.history import WholeRecord
from tests.measure.simulation import MACHINE, World, run
from tests.projects import HASTY

TODAY = date(2027, 1, 1)


@functools.cache
def _timed(seed, factor, threshold):
    world = World(seed, jitter=0.003, process_bias=0.002)
    return run(world, threshold, budget_s=6, comparisons=20, factor=factor)[0]


def suite_run(factors, seed=0, threshold=0.02, **config):
    runs = [_timed(seed + index, factor, threshold) for index, factor in enumerate(factors)]
    result = runs[0].model_copy(update={"config": config, "confidence": 0.95, "baseline": "a"})
    result.threshold, result.cells = 0.02, [r.cells[0].model_copy(deep=True) for r in runs]
    for index, cell in enumerate(result.cells):
        for row in (cell.summary, cell.comparison, *cell.metrics):
            row.model = f"m{index}"
        cell.summary.p50_ms, cell.provenance.machine = 60, MACHINE
        cell.provenance.heat_id = f"{seed}-{index}"
    result.suite = suites_of(result)
    return result


def kinds(result):
    return [objection.kind for objection in objections(result, today=TODAY)]


def waiver(model, up_to):
    return {"model": model, "up_to": up_to, "until": "2027-02-01", "reason": "it is meant"}


def test_twenty_cells_that_each_pass_block_together_and_every_output_says_so():
    result = suite_run([1.015] * 20)
    [row] = result.suite
    assert (row.cells, row.verdict, row.threshold) == (20, "slower", pytest.approx(0.01))
    assert row.ci_low < 1.015 < row.ci_high < 1.02
    ratios = [cell.comparison.ratio for cell in result.cells]
    assert row.ratio == pytest.approx(math.prod(ratios) ** (1 / 20))
    assert kinds(result) == ["slower suite"]
    for text in (terminal_report(result), markdown_report(result)):
        assert "Blocked: the models together are 1.5% slower on b" in text
        assert "0 of 20 slower" not in text
    assert 'type="slower suite"' in junit_xml(result)


def test_twenty_unchanged_cells_pass_as_a_suite():
    result = suite_run([1] * 20)
    assert (result.suite[0].verdict, kinds(result)) == ("same", [])


@pytest.mark.parametrize(("devices", "verdict"), [(1, "slower"), (10, "inconclusive")])
def test_a_suite_has_to_stand_out_among_the_suites_and_not_among_the_cells(devices, verdict):
    result = suite_run([1] * 5)
    # The suite lies 3.4 standard errors from no change.
    estimate = {"log_ratio": 0.017, "error": 0.005 * 5**0.5, "freedom": 100}
    result.cells = [cell.model_copy(deep=True) for cell in result.cells * devices]
    for index, cell in enumerate(result.cells):
        cell.estimate, cell.provenance.heat_id = estimate, str(index)
        cell.summary.device = f"d{index // 5}"
    assert [row.verdict for row in suites_of(result)] == [verdict] * devices


@pytest.mark.parametrize(
    ("cells", "options", "blocks"),
    [
        (4, {}, False),
        (5, {}, True),
        (4, {"gates": {"suite": 0.005}}, True),
        (20, {"gates": {"suite": 0.02}}, False),
        (20, {"gates": {"suite": False}}, False),
        (5, {"threshold": 0.1}, False),
    ],
)
def test_the_threshold_follows_the_size_the_gate_and_the_models(cells, options, blocks):
    assert kinds(suite_run([1.015] * cells, **options)) == ["slower suite"] * blocks


def test_a_slower_cell_blocks_once_and_its_waiver_is_not_undone_by_the_suite():
    factors = [2, 1, 1, 1, 1]
    assert (suite_run(factors).suite[0].verdict, kinds(suite_run(factors))) == (
        "slower",
        ["slower"],
    )
    assert kinds(suite_run(factors, waivers=[waiver("m0", 2.5)])) == []
    assert kinds(suite_run([2] + [1.015] * 5, waivers=[waiver("m0", 2.5)])) == ["slower suite"]


def test_waivers_for_its_models_excuse_a_suite_and_are_not_called_idle():
    result = suite_run([1.015] * 5, waivers=[waiver(f"m{index}", 1.03) for index in range(5)])
    assert kinds(result) == []
    assert not list(idle_waivers(decide(result).result, TODAY))


def test_cells_that_share_a_heat_are_no_surer_than_one_and_identical_ones_count_as_unchanged():
    [one], result = suite_run([1.015]).suite, suite_run([1.015])
    result.cells *= 6
    [six] = suites_of(result)
    assert (six.ci_low, six.ci_high) == pytest.approx((one.ci_low, one.ci_high))
    same = result.cells[0].model_copy(update={"estimate": {}, "metrics": []})
    same.comparison = identical_row(same.summary, "a")
    result.cells += [same] * 6
    assert suites_of(result)[0].ratio == pytest.approx(one.ratio**0.5)


def test_the_history_finds_a_step_in_the_suite(tmp_path):
    for number, factor in enumerate([1] * 4 + [1.015] * 4):
        result = suite_run([factor] * 5, seed=5 * (number % 4))
        for cell in result.cells:
            cell.provenance.heat_id += f"-{number}"
            cell.provenance.measured = f"2027-01-0{number + 1}T00:00:00+00:00"
        record = WholeRecord(recorded="", result=result, samples={})
        write_whole(tmp_path / f"history/{number}.json", record.model_dump_json())
    results = paceline.load(tmp_path)
    assert list(results.suite_history["verdict"]) == ["same"] * 4 + ["slower"] * 4
    assert len(results.history) == 40
    [step] = results.change_points.query("model == '(suite)'").itertuples()
    assert (step.run_after, step.ratio) == (5, pytest.approx(1.015, abs=0.004))
    assert "(suite) 5 cells on d, b" in listing(tmp_path, {}, False, False, False)


def test_a_suites_threshold_is_a_fraction():
    with pytest.raises(PacelineError, match=r"gates\.suite: must be a fraction"):
        validate({"models": [{"id": "bert-base-cased"}], "gates": {"suite": 1}})


@pytest.mark.long
def test_only_what_can_differ_is_timed_in_turns_and_later_heats_borrow_its_noise(folder):
    graph, other = (planted.chain(folder.path / f"{name}.onnx", 2, rows=32) for name in "gh")
    basic = {"cpu": {"options": {"optimization": "basic"}}}
    branches = [{"name": "a"}, {"name": "twin"}, {"name": "other", "device_settings": basic}]
    models = [graph, planted.chain(other, 3, rows=32)]
    timing = HASTY | {"identical": "skip", "budget_s": 10, "soak_s": 0.01}
    direct.run(folder, models, ["profile"], branches=branches, timing=timing)
    rows, suites = folder.table("comparison", "model", "branch"), folder.table("suite", "branch")
    twin = rows["g", "twin"]
    assert (twin["verdict"], twin["method"], twin["pairs"]) == ("same", "digests", "0")
    assert int(rows["g", "other"]["pairs"]) >= 3
    assert [suites["twin"][key] for key in ("cells", "ratio", "verdict")] == ["2", "1", "same"]
    cells = folder.table("summary", "model", "branch")
    first, second = (json.loads(folder.read(cells[m, "other"]["samples_path"])) for m in "gh")
    assert first["borrowed"] == []
    is_lent = 1 / 1.2 < float(rows["g", "other"]["ratio"]) < 1.2
    assert len(second["borrowed"]) == is_lent * min(12, len(first["pairs"]))
