"""Waivers: what they excuse, and all that they must not."""

from datetime import date

import pytest

from paceline.gate import wording
from paceline.gate.objections import Terms, decide
from paceline.gate.waivers import idle_waivers
from paceline.render.markdown import markdown_report
from paceline.workflow.check import check
from tests.gate import objections
from tests.measure.simulation import World, run

WAIVER = {"model": "m", "up_to": 1.15, "until": "2999-03-01", "reason": "wider head"}


def waived(*waivers, gates=None, **branch):
    result, _ = run(World(run_s=0.002), 0.02, gates=gates, **branch)
    result.config, result.rates = {"waivers": [WAIVER | w for w in waivers]}, ["throughput"]
    return decide(result).result


def test_a_waived_slowdown_passes_and_is_still_shown():
    result = waived({}, factor=1.1)
    assert not objections(result, strict=True)
    assert wording.states(result.cells[0]) == ["slower", "waived"]
    assert wording.headline(result) == "1 of 1 slower, 1 waived"
    assert "latency and mean_latency: waived up to 1.15" in markdown_report(result)
    assert not list(idle_waivers(result, Terms().today))


@pytest.mark.parametrize(
    ("waiver", "branch", "objection"),
    [
        ({}, {"factor": 1.3}, "past its waiver's bound of 1.15"),
        ({}, {"factor": 1.1, "hiccup_every": 5}, "mean_latency: it is past its waiver's bound"),
        ({"until": "2020-01-01"}, {"factor": 1.1}, "its waiver expired on 2020-01-01"),
        ({"metric": "mean_latency"}, {"factor": 1.1}, "slower: "),
        ({"branch": "other"}, {"factor": 1.1}, "slower: "),
        ({"device": "other"}, {"factor": 1.1}, "slower: "),
        ({}, {"factor": 1.1, "leak": 60_000, "gates": {"memory_growth": 0.25}}, "memory_growth"),
    ],
)
def test_a_waiver_excuses_nothing_else(waiver, branch, objection):
    result = waived(waiver, **branch)
    assert any(objection in str(line) for line in objections(result))
    assert "waived" not in wording.states(result.cells[0])


@pytest.mark.parametrize(("high", "blocks"), [(1.14, False), (3.0, True)])
def test_under_strict_a_waiver_excuses_only_the_doubt_within_its_bound(high, blocks):
    result = waived({}, factor=1.1)
    undecided = {"verdict": "inconclusive", "ci_low": 0.9, "ci_high": high, "bound": high - 1}
    metrics = result.cells[0].metrics
    metrics[1] = metrics[1].model_copy(update=undecided)
    assert not objections(result)
    assert bool(objections(result, strict=True)) == blocks


@pytest.mark.parametrize(("ratio", "kinds"), [(1.2, []), (1.3, ["not shown"])])
def test_an_undecided_mean_blocks_once_its_estimate_is_well_past_the_bound(ratio, kinds):
    result = waived({}, factor=1.1)
    undecided = {"verdict": "inconclusive", "ratio": ratio, "ci_high": 2, "bound": 1}
    result.cells[0].metrics[1] = result.cells[0].metrics[1].model_copy(update=undecided)
    assert [objection.kind for objection in objections(result)] == kinds


def test_a_waiver_never_excuses_a_wrong_answer():
    result = waived({}, factor=1.1)
    result.cells[0].summary.status = "inaccurate"
    assert objections(result)[0].kind == "inaccurate"


def test_the_bound_of_a_rate_is_how_many_times_lower_it_may_be():
    def blocks(up_to):
        waivers = {"up_to": 2}, {"metric": "throughput", "up_to": up_to}
        return bool(objections(waived(*waivers, gates={"throughput": 0.05}, factor=1.5)))

    assert (blocks(1.4), blocks(1.6)) == (True, False)


def test_a_renewed_waiver_holds_beside_its_expired_self():
    assert not objections(waived({"until": "2020-01-01"}, {}, factor=1.1))


def test_a_waiver_holds_on_its_last_day_and_the_check_notices_that_it_has_expired(tmp_path, capsys):
    result = waived({"until": "2020-01-01"}, factor=1.1)
    assert not objections(result, today=date(2020, 1, 1))
    (tmp_path / "result.json").write_text(result.model_dump_json())
    assert check(tmp_path / "result.json") == 1
    assert "expired on 2020-01-01" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("waiver", "cause"), [({}, "so remove it"), ({"model": "mm"}, "did you mean `m`?")]
)
def test_a_waiver_that_matches_nothing_is_flagged(waiver, cause):
    result = waived(waiver)
    [warning] = idle_waivers(result, Terms().today)
    assert cause in warning
    assert not objections(result)
