"""What the gate objects to, and that every output shows the same list."""

import csv
import math
from datetime import date
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest

import paceline
from paceline.commands.ci import run as ci
from paceline.gate import wording
from paceline.gate.objections import Terms, decide
from paceline.judge.counterparts import add_baselines_faults
from paceline.judge.result import (
    CellResult,
    ComparisonRow,
    MetricRow,
    Provenance,
    RunResult,
    SummaryRow,
)
from paceline.render import two_files
from paceline.render.junit import junit_xml
from paceline.render.markdown import markdown_report
from paceline.render.tables import write_tables
from paceline.render.terminal import terminal_report
from paceline.store import outputs
from paceline.store.basis import set_unfinished
from paceline.support.errors import PacelineError
from paceline.workflow import steps
from paceline.workflow.check import check
from tests.gate import objections
from tests.history import listed
from tests.measure.simulation import LABELS, MACHINE

DEFAULT = {"by_default": True, "threshold": 0.25, "limit": 1.0, "margin": 2.0}
WAIVER = {"model": "m", "up_to": 1.5, "until": "2999-01-01", "reason": "it is meant"}


def metric(name="latency", verdict="same", ratio=1.0, high=None, **fields):
    high = ratio + 0.01 if high is None else high
    usual = {"gates": True, "threshold": 0.02, "limit": 0.02, "margin": 0.1, "bound": high - 1}
    figures = {"ratio": ratio, "ci_low": ratio**2 / high, "ci_high": high, "verdict": verdict}
    values = {"unit": "ms", "baseline_value": 1, "branch_value": ratio}
    return MetricRow(**LABELS, metric=name, **values, **figures, **usual | fields)


def cell(branch, status="ok", device="d", **fields):
    labels = {"model": "m", "shape": "s", "branch": branch, "device": device}
    timed = {"p50_ms": 1} if status in ("ok", "inaccurate") else {"reason": "it cannot run"}
    summary = SummaryRow(**labels, status=status, **timed)
    return CellResult(summary=summary, provenance=Provenance(), **fields)


def run_of(*cells, waivers=(), **fields):
    config = {"waivers": [WAIVER | waiver for waiver in waivers]}
    usual = {"plan": "", "paceline_version": "", "warnings": [], "baseline": "a", "threshold": 0.02}
    return RunResult(**usual, config=config, cells=list(cells), **fields)


def compared(*rows, waivers=(), **fields):
    named = {row.metric: row for row in (metric(), metric("mean_latency"), *rows)}
    comparison = ComparisonRow(
        **LABELS,
        **named["latency"].model_dump(include={"ratio", "ci_low", "ci_high"}),
        verdict={"worse": "slower"}.get(named["latency"].verdict, named["latency"].verdict),
        **dict.fromkeys(["baseline_p50_ms", "branch_p50_ms", "pairs", "heat_s"], 1),
    )
    branch = cell("b", comparison=comparison, metrics=list(named.values()), **fields)
    return run_of(cell("a"), branch, waivers=waivers)


def kinds(result, strict=False):
    return [objection.kind for objection in objections(result, strict)]


SLOWER = metric(verdict="worse", ratio=1.45)
OPEN = metric(verdict="inconclusive", ratio=0.973, high=1.138)
NARROW = metric(verdict="inconclusive", high=1.05)
HEAVY = metric("peak_memory", "worse", 1.5, **DEFAULT)
VAGUE = metric("load_time", "inconclusive", high=1.9, doubt="could hide a rise", **DEFAULT)
UNKNOWN = metric("load_time", "inconclusive", high=9, **DEFAULT)
NAMED = metric("load_time", "inconclusive", high=1.05, doubt="could hide a rise")
SLOW_LOAD = metric("load_time", "worse", 2.5, **DEFAULT)
LATE = metric("late_latency", "worse", 3, **DEFAULT)
STORED = {"limit": None, "margin": None, "bound": None}
# Each has a result, and the kinds of its objections without and with --strict.
CASES = {
    "the same": (compared(), [], []),
    "slower": (compared(SLOWER), ["slower"], ["slower"]),
    "undecided past the margin": (compared(OPEN), ["not shown"], ["not shown"]),
    "undecided within the margin": (compared(NARROW), [], ["inconclusive"]),
    "a bound that is no number": (compared(metric(bound=math.nan)), ["not shown"], ["not shown"]),
    "a default gate past its limit": (compared(SLOW_LOAD), *[["worse load_time"]] * 2),
    "a default gate worse within its limit": (compared(HEAVY), [], []),
    "a default gate undecided within its margin": (compared(VAGUE), [], []),
    "a default gate undecided past its margin": (compared(UNKNOWN), *[["not shown"]] * 2),
    "a named gate in doubt": (compared(NAMED), [], ["inconclusive"]),
    "a metric that does not gate": (compared(metric("x", "worse", 9, gates=False)), [], []),
    "slower, with a gate left open": (compared(SLOWER, UNKNOWN), ["slower"], ["slower"]),
    "waived, with a gate left open": (
        compared(SLOWER, UNKNOWN, waivers=[{}]),
        *[["not shown"]] * 2,
    ),
    "slow only when late": (compared(LATE), *[["worse late_latency"]] * 2),
    "slow when late, and waived": (compared(LATE, waivers=[{"up_to": 4}]), [], []),
    "stored with no margin": (compared(OPEN.model_copy(update=STORED)), *[["not shown"]] * 2),
    "stored as the same": (compared(metric(high=1.2, **STORED)), [], []),
    "weights that no check reaches": (compared(unchecked=["head"]), *[["not compared"]] * 2),
    "one branch": (run_of(cell("a")), [], []),
    "only an absent device": (run_of(cell("a", "skipped", is_absent=True)), [], []),
    "nothing that can run": (run_of(cell("a", "skipped")), *[["nothing ran"]] * 2),
    "a skipped baseline": (run_of(cell("a", "skipped"), cell("b")), *[["not compared"]] * 2),
    "both timed, but apart": (run_of(cell("a"), cell("b")), *[["not compared"] * 2] * 2),
    "a failed branch": (run_of(cell("a"), cell("b", "failed")), ["failed"], ["failed"]),
    "devices chosen apart": (run_of(cell("a"), cell("b", device="e")), [], ["not compared"]),
    "a partial run": (run_of(cell("a"), models_not_run=["n"]), [], ["not compared"]),
}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def store(result):
        write_tables(result)
        outputs.RESULT.write_text(result.model_dump_json())
        steps.report()

    return store


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def junit_problems(path):
    root = ElementTree.parse(path)
    return [each.get("type") for tag in ("failure", "error") for each in root.iter(tag)]


@pytest.mark.parametrize("name", CASES)
def test_every_output_shows_the_gates_list_with_and_without_strict(name, store, capsys):
    result, usual, if_strict = CASES[name]
    before = result.model_dump_json()
    store(result)
    assert [row["kind"] for row in table(outputs.OBJECTIONS)] == usual
    assert paceline.load().objections["kind"].tolist() == usual
    for strict, expected in ((True, if_strict), (False, usual)):
        assert kinds(result, strict) == expected
        assert check(outputs.RESULT, strict, junit := Path("junit.xml")) == bool(expected)
        assert [row["kind"] for row in table(outputs.OBJECTIONS)] == expected
        assert junit_problems(junit) == expected
        blocking = {row["metric"] for row in table(outputs.METRICS) if row["blocks"] == "true"}
        assert blocking == {name for o in objections(result, strict) for name in o.metrics}
        reports = (path.read_text() for path in (outputs.HTML, outputs.MARKDOWN, outputs.TERMINAL))
        for text in (capsys.readouterr().out, *reports):
            assert ("The merge is blocked" in text) == bool(expected)
            assert ("Nothing blocks the merge" in text) != bool(expected)
            assert all(kind in text for kind in expected)
            assert not (expected and "No slowdown" in text)
    assert result.model_dump_json() == before


def test_what_was_not_shown_is_set_against_the_margin_with_a_way_out():
    [objection] = objections(compared(OPEN))
    assert str(objection) == (
        "not shown: m s on d, b: it could hide a slowdown of 13.8% (latency), against a margin of "
        "10%; raise `budget_s`, use a quieter machine, or set `timing.margin`"
    )


def test_the_marks_of_an_earlier_decision_count_for_nothing():
    assert kinds(compared(SLOWER.model_copy(update={"waived": True}))) == ["slower"]
    assert kinds(compared(metric(blocks=True))) == []


def test_a_branch_that_mends_a_wrong_answer_and_is_slower_blocks_until_it_is_waived():
    for waivers, expected in (([], ["slower"]), ([{}], [])):
        result = compared(SLOWER, waivers=waivers)
        result.cells[0] = cell("a", "inaccurate", is_mended=True)
        result.cells[0].summary.first_wrong_node = "pool"
        assert kinds(result) == expected
        assert all("add a waiver" in objection.advice for objection in objections(result))


@pytest.mark.parametrize(("divergence", "is_mended"), [(0.099, False), (0.001, True)])
def test_a_baseline_is_mended_by_the_figure_that_failed_it(divergence, is_mended):
    old, new = cell("a", "inaccurate"), compared().cells[1]
    for row, error, kl in ((old.summary, 1e-6, 0.101), (new.summary, 1e-7, divergence)):
        row.rel_error, row.tolerance, row.kl_divergence = error, 1e-3, kl
    baseline = mock.Mock(baseline=None)
    add_baselines_faults({baseline: old, mock.Mock(baseline=baseline): new})
    assert old.is_mended == is_mended


def test_a_named_gate_on_a_rate_is_not_taken_for_a_default_one():
    rate = metric("throughput", "inconclusive", doubt="could hide a fall", threshold=0.5, limit=1)
    assert kinds(compared(rate), strict=True) == ["inconclusive"]


def test_default_gates_are_named_only_once_they_are_not_fine(store, capsys):
    result = decide(compared(VAGUE, HEAVY)).result
    result.cells[1].provenance.machine = MACHINE
    store(result)
    check(outputs.RESULT)
    out, past = capsys.readouterr().out, listed(result)
    assert "within its limit: m s on d, b: peak_memory worse" in out
    for text in (out, past, terminal_report(result), markdown_report(result), junit_xml(result)):
        assert ("peak_memory" in text, "load_time" in text) == (True, False)


def test_weights_that_no_check_reaches_are_named_and_do_not_read_as_all_clear():
    result = compared(unchecked=["lm_head.weight"])
    [objection] = objections(result)
    assert ("lm_head.weight" in objection.evidence, "may_differ" in objection.advice) == (
        True,
        True,
    )
    assert wording.states(result.cells[1])[0] == "not compared"
    assert "0 of 1" not in wording.headline(result) + wording.not_shown(result)


def test_the_soak_test_and_the_divergence_are_shown(store, capsys):
    row, summary = (result := compared()).cells[1].comparison, result.cells[1].summary
    row.soak_calls, row.soak_s = 12_000, 3.6
    summary.phase, summary.token_agreement, summary.kl_divergence = "decode", 0.9, 0.012
    store(result)
    check(outputs.RESULT)
    for text in (capsys.readouterr().out, outputs.TERMINAL.read_text()):
        assert "soak test: the longest-lived processes covered 12,000 calls and 3.6 s" in text
    assert "are the reference's; KL divergence 0.012" in outputs.MARKDOWN.read_text()
    assert '["KL divergence",0.012]' in outputs.HTML.read_text()


def test_a_waiver_that_expires_after_the_run_reaches_every_file(store):
    result = compared(SLOWER, waivers=[{"until": "2020-01-01"}])
    with mock.patch("paceline.gate.objections.Terms", lambda: Terms(today=date(2020, 1, 1))):
        store(result)
    assert not table(outputs.OBJECTIONS)
    assert check(outputs.RESULT) == 1
    assert "expired on 2020-01-01" in table(outputs.OBJECTIONS)[0]["message"]
    assert [table(outputs.METRICS)[0][key] for key in ("blocks", "waived")] == ["true", "false"]
    assert "The merge is blocked" in outputs.HTML.read_text()


def test_a_check_with_no_result_to_judge_leaves_nothing_green(store):
    store(compared())
    set_unfinished("the last run was refused")
    with pytest.raises(PacelineError):
        check(outputs.RESULT, junit=(junit := Path("junit.xml")))
    assert (
        junit_problems(junit)
        == [row["kind"] for row in table(outputs.OBJECTIONS)]
        == ["no verdict"]
    )
    set_unfinished("")
    assert (check(outputs.RESULT), table(outputs.OBJECTIONS)) == (0, [])


def test_a_folder_that_was_copied_away_keeps_its_page_and_the_check_says_so(store, capsys):
    store(compared(NARROW))
    moved = outputs.RESULT.parent.rename("elsewhere")
    assert check(moved / outputs.RESULT.name, strict=True) == 1
    assert len(table(moved / outputs.OBJECTIONS.name)) == 1
    assert "report.html could not be written anew" in capsys.readouterr().out


def test_two_files_are_told_what_blocks():
    text = two_files.describe(decide(compared(OPEN)), "old.onnx", "new.onnx", Path())
    assert "The merge is blocked, by 1 objection.\n  not shown: it could hide" in text


@pytest.fixture
def in_ci(store, monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    tree = mock.Mock(commit="0" * 40, is_edited=False)
    sides = mock.Mock(base=tree, head=tree, remarks=[], policy=mock.Mock(looser=[]))
    monkeypatch.setattr(ci, "write_config", lambda *_: sides)

    def in_ci(run):
        workflow = mock.Mock(run=lambda _: run() or set_unfinished(""))
        monkeypatch.setattr(ci, "subprocess", workflow)
        return ci.compare_with_base([Path("config.yaml")], "base", False, None, False)

    return in_ci


def test_a_branch_that_shares_no_device_fails_ci_in_every_output(in_ci, store):
    assert in_ci(lambda: store(CASES["devices chosen apart"][0])) == 1
    assert junit_problems(ci.JUNIT) == [row["kind"] for row in table(outputs.OBJECTIONS)] != []
    assert all("The merge is blocked" in path.read_text() for path in (ci.SUMMARY, outputs.HTML))


@pytest.mark.parametrize("ending", [PacelineError("it is refused"), KeyboardInterrupt()])
def test_ci_with_no_verdict_leaves_no_earlier_pass_behind(in_ci, store, ending):
    assert in_ci(lambda: store(compared())) == 0
    with pytest.raises(type(ending)):
        in_ci(mock.Mock(side_effect=ending))
    assert (
        junit_problems(ci.JUNIT) == [r["kind"] for r in table(outputs.OBJECTIONS)] == ["no verdict"]
    )
    assert "there is no verdict" in ci.SUMMARY.read_text()
