"""Try a reduced graph as its reader would, and put what happened in the bug report."""

import contextlib
import dataclasses
import statistics
import sys
from collections.abc import Sequence

from paceline.analysis.evidence import Evidence
from paceline.diagnose.faults.runners import OnWorker
from paceline.diagnose.faults.symptoms import Sighting, Slower
from paceline.diagnose.faults.trials import Trial
from paceline.measure.pairs import ProcessPairs
from paceline.measure.sides import Side
from paceline.measure.turns import PairRunner
from paceline.plan.jobs import Heat
from paceline.render.reproducer import SCRIPT, Reproducer
from paceline.support.errors import PacelineError, are_alike

LEAST_BUDGET_S, WARMUP_LIMIT_S = 10, 1


def confirm_by_script(
    report: Reproducer, other: OnWorker | None, failure: str = "", notes: Sequence[str] = ()
) -> None:
    """`failure` is the message that a failing graph has given. `notes` go before the checks."""

    def tried(script: str) -> tuple[bool, str]:
        report.script = script
        report.write_texts()
        has_passed, said = report.try_script(report.runtime)
        is_same = _is_same_failure(said, failure) if failure else "WRONG" in said
        report.is_confirmed = not has_passed and is_same
        return has_passed, said

    has_passed, said = tried(own := report.script)
    if own and not report.is_confirmed:
        # The fault may need a rewrite that the plug-in makes, such as fusion or quantisation.
        has_passed, said = tried("")
    if own and not report.is_confirmed:
        has_passed, said = tried(own)
    report.checks = [*notes, _sentence(report.runtime.name, has_passed, said)]
    if other and other.stack != report.runtime.stack:
        name = other.name + (" of the other branch" if other.name == report.runtime.name else "")
        report.checks.append(_sentence(name, *report.try_script(other)))
    report.write_texts()


def _is_same_failure(last_line: str, failure: str) -> bool:
    if failure.startswith("the worker"):
        # It crashed or hung, which leaves no message of the runtime's to compare.
        return "Error" not in last_line
    ending = failure.strip().splitlines()[-1]
    return are_alike(last_line[-len(ending) :], ending)


def _sentence(runtime: str, has_passed: bool, said: str) -> str:
    return f"On {runtime}, {SCRIPT} {'passes' if has_passed else 'fails'}: {said}"


def confirm_by_heat(report: Reproducer, symptom: Slower, kept: list[list[int]], heat: Heat) -> None:
    """Go back to a larger piece if a real heat does not bear a short reading out."""
    heat = dataclasses.replace(heat, budget_s=max(heat.budget_s, LEAST_BUDGET_S), gates={})
    for nodes in reversed(kept):
        trial = symptom.trials.prepare(symptom.trials.graph.piece(nodes))
        evidence = _heat_of(trial, symptom, dataclasses.replace(heat, comparisons=1))
        if evidence.latency.is_worse:
            break
    before, after = (statistics.median(evidence.pooled(side).latencies_ms) for side in (0, 1))
    report.keep(trial, Sighting(times_ms=(before, after)))
    found, verdict = evidence.latency.finding.interval, evidence.latency.finding.verdict
    report.is_confirmed = verdict == "slower"
    report.checks = [
        f"In paired runs against {symptom.baseline.name}, it is {verdict}, at a ratio of "
        f"{found.ratio:.3f} ({found.low:.3f} to {found.high:.3f}).",
        f"Run {SCRIPT} on both, and compare the times that it prints.",
    ]
    report.write_texts()


def _heat_of(trial: Trial, symptom: Slower, heat: Heat) -> Evidence:
    sides = []
    for index, runner in enumerate((symptom.baseline, symptom.runtime)):
        files = runner.prepared(trial.file.path, trial.file.feeds, symptom.scratch_of(index))
        runner.close()
        sides.append(Side(index, runner.stack, runner.device, *files, 0, runner.timeout_s))
    pairs = PairRunner(sides, True, WARMUP_LIMIT_S, why_whole="it is a short check")
    with contextlib.redirect_stdout(sys.stderr):
        timed = ProcessPairs(pairs, heat).run()
    if pairs.failures:
        raise PacelineError(f"the reduced graph cannot be timed: {min(pairs.failures.values())}")
    return Evidence(timed.pairs, heat)
