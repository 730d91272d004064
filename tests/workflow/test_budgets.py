"""Where a run's time goes, and what the gate makes of too little of it."""

import json

import pytest

from benchmarks import planted
from paceline.config.validation import validate
from paceline.measure import extension
from paceline.prepare.lock import Lock
from paceline.store import plan_file
from paceline.support.errors import PacelineError
from paceline.workflow.loading import plan_project
from tests import direct, graphs, plants
from tests.gate import objections
from tests.projects import ENOUGH, MEASURED

# No heat of identical sides can settle this.
UNDECIDABLE = 1e-9
# On a call of microseconds, the floor would be a threshold wide enough to decide.
LARGE = (2048, 1024)
TWINS = [{"name": "a"}, {"name": "b"}]


def pairs_of(folder, model):
    path = folder.table("summary", "model", "branch")[model, "b"]["samples_path"]
    return json.loads(folder.read(path))["pairs"]


def with_slower_branch(folder):
    """A model that is six times as slow on the second branch."""
    old, new = (planted.chain(folder.path / f"chain{n}.onnx", n, rows=32) for n in (4, 24))
    branches = [TWINS[0], TWINS[1] | {"models": {"chain": {"id": str(new)}}}]
    return {"id": str(old), "name": "chain"}, branches


@pytest.mark.long
def test_a_gross_slowdown_blocks_on_a_budget_too_small_for_it(folder):
    model, branches = with_slower_branch(folder)
    direct.run(folder, [model], branches=branches, timing={"budget_s": 0.01})
    first_line = folder.paceline("check", status=1).out.splitlines()[0]
    assert first_line.startswith("1 of 1 comparisons not shown to be the same")


@pytest.mark.long
def test_a_branch_that_stalls_one_call_in_twenty_blocks_by_its_mean(folder):
    plants.package(folder.path / "plant", "calls % 20 or time.sleep(0.05)")
    branches = [TWINS[0], TWINS[1] | {"pip": ["./plant"]}]
    graph = planted.chain(folder.path / "g.onnx", 4, rows=32)
    direct.run(folder, [graph], branches=branches, timing=ENOUGH)
    metrics = folder.table("metrics", "metric")
    mean = metrics["mean_latency"]
    assert (mean["verdict"], mean["gates"], mean["unit"]) == ("worse", "true", "ms")
    assert float(mean["branch_value"]) > 2 * float(mean["baseline_value"])
    assert metrics["latency"]["ratio"] == folder.table("comparison")[0]["ratio"]
    assert "worse mean: g fixed on cpu, b" in folder.paceline("check", status=1).out


@pytest.mark.long
def test_a_sleep_around_the_runtimes_call_blames_no_operator(folder):
    plants.package(folder.path / "plant", "time.sleep(0.005)")
    branches = [TWINS[0], TWINS[1] | {"pip": ["./plant"]}]
    graph = planted.chain(folder.path / "g.onnx", 4, rows=32)
    [row] = (
        c.comparison
        for c in direct.run(folder, [graph], branches=branches, timing=ENOUGH).cells[1:]
    )
    assert (row.verdict, row.top_operator) == ("slower", "(outside operators)")


@pytest.mark.long
def test_a_larger_budget_adds_pairs_to_the_stored_ones(folder):
    graph = graphs.unary(folder.path / "g.onnx", dims=LARGE)

    def configure(budget_s):
        timing = {
            "budget_s": budget_s,
            "threshold": UNDECIDABLE,
            "confidence": 0.9999,
            "margin": 0.9,
            "soak_s": 0.1,
        }
        return folder.configure([graph], timing, branches=TWINS)

    configure(3).run()
    before, spent_s = pairs_of(folder, "g"), float(folder.table("comparison")[0]["heat_s"])
    assert configure(spent_s + 6).run().jobs == {"heat": 1, "compare": 1, "report": 1}
    after = pairs_of(folder, "g")
    assert after[: len(before)] == before != after
    assert folder.paceline("history", "--branch", "b").out.count("inconclusive") == 1
    assert "heat" not in configure(2).run().jobs
    assert pairs_of(folder, "g") == after


@pytest.mark.long
@pytest.mark.outside_ci
def test_what_decided_heats_leave_of_the_total_goes_to_the_undecided(folder):
    model, branches = with_slower_branch(folder)
    models = [model, graphs.unary(folder.path / "g.onnx", dims=LARGE)]
    timing = {
        "total_budget_s": 30,
        "threshold": UNDECIDABLE,
        "confidence": 0.99,
        "margin": 0.9,
        "soak_s": 0.1,
    }
    assert folder.configure(models, timing, branches=branches).run().jobs["extend"] == 1
    rows = folder.table("comparison", "model")
    decided_s, undecided_s = (float(rows[name]["heat_s"]) for name in ("chain", "g"))
    assert rows["chain"]["verdict"] == "slower"
    assert decided_s + undecided_s == pytest.approx(30, abs=3)
    assert not folder.run().jobs

    before = pairs_of(folder, "g")
    folder.configure(models, timing | {"total_budget_s": 40}, branches=branches).run()
    after = pairs_of(folder, "g")
    assert after[: len(before)] == before != after
    assert (
        folder.paceline("history", "--model", "g", "--branch", "b").out.count("inconclusive") == 1
    )


@pytest.mark.long
def test_no_heat_ranks_a_device_when_all_the_others_are_gone(folder):
    graph = graphs.unary(folder.path / "g.onnx")
    broken = {"name": "broken", "precision": "int8"}
    result = direct.run(folder, [graph], branches=TWINS, devices=[{"name": "cpu"}, broken])
    states = {(c.summary.device, c.summary.status) for c in result.cells}
    assert states == {("cpu", "ok"), ("broken", "failed")}
    [ranking] = folder.path.glob("results/measured/heat/*ranking*/*/samples.json")
    assert (json.loads(ranking.read_text())["pairs"], result.ranking) == ([], [])

    # With no comparison, that heat is the only one to give the device a latency.
    result = direct.run(folder, [graph], devices=[{"name": "cpu"}, broken])
    assert result.cells[0].summary.p50_ms > 0


@pytest.mark.long
def test_an_undecided_heat_whose_extension_fails_does_not_pass(folder, monkeypatch):
    def broken(*_):
        raise PacelineError("no more pairs")

    monkeypatch.setattr(extension, "extend", broken)
    graph = graphs.unary(folder.path / "g.onnx", dims=LARGE)
    timing = {"total_budget_s": 0.5, "threshold": UNDECIDABLE, "margin": 0.9, "soak_s": 0.01}
    timing["confidence"] = 0.9999
    result = direct.run(folder, [graph], ["profile"], branches=TWINS, timing=timing)
    assert {(each.kind, each.evidence) for each in objections(result)} == {
        ("failed", "extend: no more pairs")
    }


def test_a_partial_plan_holds_the_heat_that_its_profile_waits_for(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    graph = graphs.unary(folder.path / "g.onnx")
    models = [{"id": graph, "name": name, "threshold": t} for name, t in (("a", 0.05), ("b", 0.1))]
    config = validate({"models": models, "branches": TWINS, "timing": MEASURED})
    project = plan_project(config, Lock(), save=False, only=["b"])
    again = plan_file.project_of(plan_file.document_of(project))
    assert again.plan.jobs.keys() == project.plan.jobs.keys()
    assert [cell.labels for cell in again.plan.cells] == [c.labels for c in project.plan.cells]
