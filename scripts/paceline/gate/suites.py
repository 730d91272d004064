"""A suite that is slower, though its cells pass one by one."""

from collections.abc import Iterator
from datetime import date

from paceline.config.keys import Waiver
from paceline.gate import wording
from paceline.gate.harm import harm_of, latency_of
from paceline.gate.objection import SLOWER_SUITE, Objection
from paceline.gate.waivers import excuse
from paceline.judge.result import CellResult, RunResult

ADVICE = (
    "look for a cost that all the models share; if it is meant, add a waiver for each, "
    "or set `gates: {suite: false}`"
)


def slower_suites(result: RunResult, waivers: list[Waiver], today: date) -> Iterator[Objection]:
    """A cell that is `slower` answers for itself, and a waived one is meant, so neither counts."""

    def counts(cell: CellResult) -> bool:
        if not cell.comparison or cell.comparison.verdict == "slower":
            return False
        row = latency_of(cell.comparison)
        return not excuse(row, harm_of(row, result), True, False, waivers, today)[0]

    for row in (row for row in result.suite if row.gates and row.verdict == "slower"):
        # This needs SciPy, which a check that passes should not wait for.
        from paceline.judge.suite import suite_of

        rest = [cell for cell in result.cells if row.covers(cell.summary) and counts(cell)]
        # One cell alone has been judged already, unless the suite's threshold is tighter.
        is_news = rest[1:] or any(row.threshold < (c.threshold or 0) for c in rest)
        if is_news and suite_of(rest, result, row.threshold).verdict == "slower":
            labels = {"branch": row.branch, "device": row.device}
            evidence = f"{wording.suite(row)}, against a threshold of {100 * row.threshold:.3g}%"
            yield Objection(**labels, kind=SLOWER_SUITE, evidence=evidence, advice=ADVICE)
