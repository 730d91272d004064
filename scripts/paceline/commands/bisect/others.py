"""What `paceline bisect --find` can look for, beside a slowdown."""

import functools
from typing import Any

from paceline.commands.bisect.search import WIDEST_THRESHOLD, Step, Unusable, search
from paceline.commands.bisect.slow import Bisection
from paceline.commands.elsewhere import verify_in
from paceline.config.keys import Config
from paceline.gate import wording
from paceline.judge.result import SummaryRow
from paceline.plugins.metric import ALWAYS_GATED
from paceline.support.errors import PacelineError, suggest
from paceline.support.paths import BISECT

STATUS = {"wrong": "inaccurate", "failed": "failed"}
SETUP_STAGES = ("build:", "environment:")


def kind_for(find: str, config: Config) -> type[Bisection]:
    kinds: dict[str, type[Bisection]] = dict.fromkeys(config.loaded.metrics, OfMetric)
    kinds |= {"slow": Bisection, "latency": Bisection, **dict.fromkeys(STATUS, OfStatus)}
    if find not in kinds:
        raise PacelineError(f"--find: `{find}` is nothing to find; {suggest(find, kinds)}")
    return kinds[find]


class OfStatus(Bisection):
    """Each step only verifies a version, so nothing is timed."""

    def _search(self) -> None:
        row_of, last = functools.cache(self._worst_row), len(self.versions) - 1
        if (end := row_of(last)).status != STATUS[self.find]:
            why = f": {end.reason}" if end.reason else ""
            raise PacelineError(f"nothing to bisect: the last version is `{end.status}`{why}")

        def is_bad(index: int) -> bool | None:
            row = row_of(index)
            if row.status != end.status:
                return None if row.status in ("failed", "skipped") else False
            # A version that does not install says nothing of a failure in running, and vice versa.
            is_alike = row.reason.startswith(SETUP_STAGES) == end.reason.startswith(SETUP_STAGES)
            return is_alike or None

        good, bad = search(len(self.versions), is_bad)
        row = row_of(bad)
        details = {row.status: row.reason, "cause": row.cause, "log": row.log and BISECT / row.log}
        self._say(good, bad, *(f"{label}: {text}" for label, text in details.items() if text))

    def _worst_row(self, index: int) -> SummaryRow:
        self._announce(0, index)
        rows = verify_in(BISECT, self._step_config([0, index], self._threshold, 1))
        first, own = (
            min(
                (row for row in rows if row.branch == self.versions[side].label),
                key=lambda row: (row.status != STATUS[self.find], wording.STATES.index(row.status)),
            )
            for side in (0, index)
        )
        print(", ".join([own.status, *own.reason.splitlines()[:1]]))
        if first.status in (STATUS[self.find], "failed"):
            why = "; ".join(filter(None, [first.reason, first.cause]))
            raise PacelineError(f"nothing to bisect: the first version is `{first.status}`: {why}")
        return own


class OfMetric(Bisection):
    """Each step is a heat in which this one metric gates."""

    @property
    def _threshold(self) -> float:
        usual = max(self.config.loaded.metrics[self.find].threshold, super()._threshold)
        return self.config.named_gates.get(self.find) or usual

    def _measure(self, baseline: int, index: int, threshold: float, factor: int) -> Step:
        cells = self._compared(baseline, index, threshold, factor)
        rows = [row for cell in cells for row in cell.metrics if row.metric == self.find]
        if not rows:
            raise Unusable(f"{self.find} cannot be measured: {cells[0].summary.reason}")
        row = max(rows, key=lambda row: (row.verdict == "worse", row.verdict == "inconclusive"))
        shown = wording.change(row)
        print(f"{row.verdict}, {shown} at {row.shape}")
        is_bad = None if row.verdict == "inconclusive" else row.verdict == "worse"
        return Step(row.ratio, row.verdict, is_bad, shown, [f"{self.find}: {row.verdict}, {shown}"])

    def _step_config(self, indices: list[int], threshold: float, factor: int) -> dict[str, Any]:
        # A wide threshold on latency keeps the heat from waiting for that verdict.
        latency = threshold if self.find in ALWAYS_GATED else WIDEST_THRESHOLD
        config = super()._step_config(indices, latency, factor)
        return config | {"gates": config["gates"] | {self.find: threshold}}
