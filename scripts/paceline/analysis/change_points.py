"""Steps and creep in a series of paired ratios.

Each run measures the difference between two versions: its own, and its baseline. That baseline is
the version of an earlier run, or one from outside the series. So a run sees a change only if the
change lies between the two, and the runs' errors are independent even where the baseline moves.

- The PELT search of ruptures proposes places where the level changes.
- A weighted least-squares fit chooses among steps at those places, and straight ramps between
  them. Each run counts by the width of its interval, and sees only the changes between its
  baseline and its branch.
- A change is reported if it is at least 0.5%, and passes a t-test against the series' own scatter.
  The chance of a false one is held to 4% for the whole listing, of which `latency` gets half.
- A later run of an old commit is left out, and so is a run with no interval.
- A single run far from both its neighbours is left out, if all three have one baseline.
- The interval of a change does not allow for its place having been searched for, so it is a little
  narrow.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

OUTSIDE = -1
LEAST_RUNS, SHORT_RUNS = 5, 20
SMALLEST_CHANGE = 0.005
# An interval from few pairs can be up to this many deviations wide.
WIDEST_INTERVAL = 6
NARROWEST = 0.7
LEAST_WIDTH, LEAST_NOISE = 1e-4, 1e-9
# Runs have heavier tails than a normal law, so a test never takes more degrees of freedom.
HEAVY_TAILS = 40
SPIKE, SCREEN = 4.0, 3.0
MOST_CANDIDATES, MOST_CHANGES = 16, 20
LEAST_CREEP_RUNS = 4
# A change takes place after one run and up to another. It is a step if they are neighbours.
Span = tuple[int, int]


@dataclass(frozen=True)
class ChangePoint:
    before: int
    after: int
    ratio: float
    low: float
    high: float
    is_step: bool


@dataclass(frozen=True)
class Track:
    """A run with an infinite width has no figure, and only stands for its version."""

    log_ratios: np.ndarray
    # These are the half-widths of the runs' intervals, in logarithms too.
    widths: np.ndarray
    # Each is the earlier run whose version is this run's baseline, or OUTSIDE.
    baselines: np.ndarray

    @cached_property
    def levels(self) -> np.ndarray:
        """Give each run's version against the first baseline, by adding up the ratios between."""
        levels, above = np.append(self.log_ratios, 0.0), np.append(self.baselines, OUTSIDE)
        while (above != OUTSIDE).any():
            levels, above = levels + levels[above], above[above]
        return levels[:-1]

    @property
    def can_be_searched(self) -> bool:
        return bool(np.isfinite(self.widths).sum() >= LEAST_RUNS)

    def changes(self, alpha: float) -> list[ChangePoint]:
        """A series with no change gets one with a chance of at most `alpha`."""
        if not self.can_be_searched:
            return []
        fit = _Fit(self, alpha / (2 * len(self.widths)))
        if not fit.may_have_changed():
            return []
        # A first guess at creep can lead the search astray where there are only steps.
        return fit.confirmed(min(map(fit.chosen, (False, True)), key=fit.cost))


class _Fit:
    """Weighted least squares on the ratios, with a column for each change."""

    def __init__(self, track: Track, alpha: float) -> None:
        self.track, self.alpha, self.runs = track, alpha, np.arange(len(track.widths))
        values, is_outside = track.log_ratios, track.baselines == OUTSIDE
        known = np.isfinite(track.widths)
        # An interval from a few pairs is itself uncertain, so a narrow one earns limited trust.
        narrowest = max(NARROWEST * np.median(track.widths[known]), LEAST_WIDTH)
        widths = np.maximum(track.widths, narrowest)
        steps = np.diff(values[known]) / np.hypot(widths[known][1:], widths[known][:-1])
        self.least_noise = max(float(np.median(track.widths[known] / widths[known])), LEAST_NOISE)
        self.least_noise /= WIDEST_INTERVAL
        # This is the runs' deviation, as a share of their widths. A few changes do not move it.
        self.noise = max(1.4826 * float(np.median(np.abs(steps))), self.least_noise)
        # In a short series they can, so there it is held to what the intervals allow.
        self.noise = min(self.noise, 1.0) if len(values) < SHORT_RUNS else self.noise
        self.weights = np.where(self._spikes(widths), 0.0, 1 / widths)
        self.values, self.offset = values * self.weights, is_outside * self.weights

    def may_have_changed(self) -> bool:
        """Look quickly for any stretch that stands out, since most series have none."""
        residuals = self._without([], self.values[:, None])[:, 0]
        sums, norms = (np.append(0, np.cumsum(v * self.weights)) for v in (residuals, self.weights))
        ends = np.abs(sums) / np.sqrt(np.maximum(norms * (1 - norms / norms[-1]), LEAST_NOISE))
        largest = max(ends[1:-1].max(), abs(sums[-1]) / math.sqrt(norms[-1]))
        for width in (4**power for power in range(int(math.log(len(self.runs), 4)) + 1)):
            sizes = np.sqrt(np.maximum(norms[width:] - norms[:-width], LEAST_NOISE))
            largest = max(largest, (np.abs(sums[width:] - sums[:-width]) / sizes).max())
        # A longer series has more stretches that stand out by chance.
        screen = SCREEN + max(0.0, math.log10(len(self.runs) / 100)) * 1.2
        return bool(largest > screen * self.noise)

    def cost(self, spans: list[Span]) -> float:
        residuals = self._without(spans, self.values[:, None])
        ends = sum(1 + (end - start > 1) for start, end in spans)
        return float((residuals**2).sum()) + ends * (SCREEN * self.noise) ** 2

    def chosen(self, with_creep: bool) -> list[Span]:
        """Add the change that explains most, for as long as one stands out of the noise."""
        ends = sorted({0, self.runs[-1], *(e for run in self._candidates for e in (run - 1, run))})
        pool = [span for span in itertools.combinations(ends, 2) if _is_allowed(span, with_creep)]
        spans: list[Span] = []
        while len(spans) < min(MOST_CHANGES, len(self.runs) // 2):
            best, gain = self._best(pool, spans)
            if gain < (SCREEN * self.noise) ** 2:
                break
            spans.append(best)
            for span in [best, *spans[:-1]]:
                spans.remove(span)
                spans.append(self._refined(span, spans, with_creep))
        return sorted(spans)

    def confirmed(self, spans: list[Span]) -> list[ChangePoint]:
        """Drop the weakest change until each that is left passes a t-test."""
        from scipy.special import stdtrit

        while spans:
            design = np.column_stack([self.offset, self._columns(spans)])
            inverse = np.linalg.pinv(design.T @ design)
            sizes = inverse @ design.T @ self.values
            free = max(1, int(np.count_nonzero(self.weights) - len(spans) - self.offset.any()))
            noise = np.linalg.norm(self.values - design @ sizes) / math.sqrt(free)
            errors = max(noise, self.least_noise) * np.sqrt(inverse.diagonal()[1:])
            sizes = sizes[1:]
            needed = np.maximum(
                -stdtrit(min(free, HEAVY_TAILS), self.alpha / 2) * errors, SMALLEST_CHANGE
            )
            if (clearness := np.abs(sizes) / needed).min() >= 1:
                reach = stdtrit(free, 0.975) * errors
                ratios = np.exp([sizes, sizes - reach, sizes + reach]).T.tolist()
                return list(map(self._point, spans, ratios))
            spans = [span for i, span in enumerate(spans) if i != clearness.argmin()]
        return []

    def _point(self, span: Span, ratios: list[float]) -> ChangePoint:
        """A run with no figure may lie on either side of a change, so the ends go past it."""
        (before, after), size, low, high = span, *ratios
        while before > 0 and not self.weights[before] and before not in self.track.baselines:
            before -= 1
        while after < self.runs[-1] and not self.weights[after]:
            after += 1
        return ChangePoint(before, after, size, low, high, is_step=span[1] - span[0] == 1)

    def _spikes(self, widths: np.ndarray) -> np.ndarray:
        """Find the runs that lie far from both neighbours, though all three have one baseline."""
        values, baselines = self.track.log_ratios, self.track.baselines
        rise, fall = values[1:-1] - values[:-2], values[1:-1] - values[2:]
        is_far = np.minimum(np.abs(rise), np.abs(fall)) > SPIKE * self.noise * widths[1:-1]
        is_alike = (baselines[:-2] == baselines[1:-1]) & (baselines[2:] == baselines[1:-1])
        return np.pad(is_far & is_alike & (rise * fall > 0), 1)

    @cached_property
    def _candidates(self) -> list[int]:
        """Search the levels, and the ratios too where the baseline moves, for changes of mean."""
        import ruptures

        kept = np.flatnonzero(self.weights)
        deviation = self.noise / np.median(self.weights[kept])
        candidates = (kept[:1] + 1).tolist()
        has_moved = (self.track.baselines != OUTSIDE).any()
        for signal in [self.track.log_ratios] * bool(has_moved) + [self.track.levels]:
            search = ruptures.KernelCPD(min_size=1).fit(signal[kept] / deviation)
            penalty = 1.5 * math.log(len(kept))
            while len(found := search.predict(pen=penalty)[:-1]) > MOST_CANDIDATES:
                penalty *= 4
            candidates += kept[found].tolist()
        return candidates

    def _refined(self, span: Span, others: list[Span], with_creep: bool) -> Span:
        """Move a change's ends, or all of it, for as long as that explains more."""
        while True:
            start, end = span
            moves = [
                moved
                for by in (0, -1, 1, -2, 2, -4, 4, -16, 16)
                for moved in ((start + by, end + by), (start + by, end), (start, end + by))
                if moved[0] >= 0 and moved[1] <= self.runs[-1] and _is_allowed(moved, with_creep)
            ]
            moves += [(run, run + 1) for run in range(start, end, 1 + (end - start) // 16)]
            if (best := self._best(moves, others)[0]) == span:
                return span
            span = best

    def _best(self, pool: list[Span], others: list[Span]) -> tuple[Span, float]:
        both = self._without(others, np.column_stack([self.values, self._columns(pool)]))
        norms = (both[:, 1:] ** 2).sum(axis=0)
        is_new = norms > 1e-6 * self.weights.max() ** 2
        gains = np.where(is_new, (both[:, 0] @ both[:, 1:]) ** 2 / np.where(is_new, norms, 1), 0)
        # Creep has one more free end than a step, and has to pay for it.
        gains -= [(SCREEN * self.noise) ** 2 * (end - start > 1) for start, end in pool]
        best = int(np.argmax(gains >= gains.max() - 1e-9 * abs(gains.max())))
        return (int(pool[best][0]), int(pool[best][1])), float(gains[best])

    def _columns(self, spans: list[Span]) -> np.ndarray:
        starts, ends = np.array(spans).reshape(-1, 2).T
        done = np.clip((np.append(self.runs, OUTSIDE)[:, None] - starts) / (ends - starts), 0, 1)
        return (done[:-1] - done[self.track.baselines]) * self.weights[:, None]

    def _without(self, spans: list[Span], columns: np.ndarray) -> np.ndarray:
        design = np.column_stack([self.offset, self._columns(spans)])
        return columns - design @ (np.linalg.pinv(design.T @ design) @ (design.T @ columns))


def _is_allowed(span: Span, with_creep: bool) -> bool:
    return span[1] - span[0] == 1 or (with_creep and span[1] - span[0] >= LEAST_CREEP_RUNS)
