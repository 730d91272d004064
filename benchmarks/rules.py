"""Compare stopping rules on resampled real pairs, which `recording` stores, and on made-up ones."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchmarks.recording import recorded
from paceline.analysis import estimates, rule, slices
from paceline.analysis.estimates import Estimate, Interval
from paceline.plan.jobs import Heat
from paceline.store.noise import LENT_PAIRS, PAIRS_OF_A_HEAT
from paceline.store.records import Samples

THRESHOLD, ROUNDS = 0.02, 2
SPEC = Heat(THRESHOLD, 0, 0.95)
# This much jitter keeps a pair that is drawn twice from agreeing with itself exactly.
JITTER = 0.001
# The mixture is tightest at about ten times this many pairs.
MIXTURE_PAIRS = 0.5
rng = np.random.default_rng(0)

# It draws so many pairs, as [pair, round] log ratios.
Machine = Callable[[int], np.ndarray]
Rule = Callable[[Estimate, int], rule.Finding]


def resampled(name: str) -> Machine:
    pairs = Samples.model_validate_json(recorded(name).read_bytes()).pairs
    rounds = np.array([slices.sliced_log_ratios(pair) for pair in pairs])

    def draw(count: int) -> np.ndarray:
        first = rng.integers(rounds.shape[1] - ROUNDS + 1, size=(count, 1))
        drawn = rounds[rng.integers(len(rounds), size=(count, 1)), first + np.arange(ROUNDS)]
        # The sides are identical, so either could have been the branch.
        return drawn * rng.choice([-1, 1], (count, 1)) + rng.normal(0, JITTER, (count, 1))

    return draw


def normal(of_processes: float, of_rounds: float) -> Machine:
    return lambda n: rng.normal(0, of_processes, (n, 1)) + rng.normal(0, of_rounds, (n, ROUNDS))


def ours(found: Estimate, pairs: int) -> rule.Finding:
    return rule.judge(SPEC, "latency", found.interval, pairs, THRESHOLD)


def mixture(found: Estimate, pairs: int) -> rule.Finding:
    """Lai's confidence sequence for Student's t, with a normal mixture over the effect."""

    def interval(alpha: float) -> Interval:
        shrink = MIXTURE_PAIRS / (pairs + MIXTURE_PAIRS)
        needed = (alpha**2 * shrink) ** (1 / (found.freedom + 1))
        square = found.freedom * (1 - needed) / (needed - shrink) if needed > shrink else math.inf
        half = min(found.error * math.sqrt(square), estimates.WIDEST)
        return Interval(*np.exp(found.log_ratio + np.array([0, -half, half])))

    bounds, verdict = interval(0.1), interval(0.02 / 3).verdict(THRESHOLD)
    if verdict not in ("slower", "faster"):
        verdict = "same" if bounds.verdict(THRESHOLD) == "same" else "inconclusive"
    is_clear = verdict != "inconclusive" and bounds.is_clear(THRESHOLD)
    return rule.Finding(interval(0.05), bounds, verdict, is_clear)


def fishtest(found: Estimate, pairs: int) -> rule.Finding:
    """Wald's test between no change and the threshold, with the variance as it is estimated."""
    edge, shown = math.log1p(THRESHOLD), found.interval(0.05)
    evidence = edge * (abs(found.log_ratio) - edge / 2) / found.error**2
    verdict = "same" if evidence < math.log(0.05) else "inconclusive"
    if evidence > math.log(300):
        verdict = "slower" if found.log_ratio > 0 else "faster"
    return rule.Finding(shown, shown, verdict, verdict != "inconclusive")


@dataclass
class Case:
    today: Machine
    # Heats on this machine lend their noise.
    earlier: Machine | None = None
    most_pairs: int = 20
    lent: list[float] = field(default_factory=list)

    def heat(self, judge: Rule, truth: float) -> tuple[rule.Finding, int]:
        if self.earlier:
            values = _run(self.earlier(self.most_pairs), ours, self.lent)[1]
            self.lent = [*self.lent, *estimates.deviations(values)[-PAIRS_OF_A_HEAT:]][-LENT_PAIRS:]
        found, values = _run(self.today(self.most_pairs) + math.log(truth), judge, self.lent)
        return found, len(values)


def _run(rounds: np.ndarray, judge: Rule, lent: list[float]) -> tuple[rule.Finding, list[float]]:
    within = rounds.var(axis=1, ddof=1) / ROUNDS
    for count in range(rule.FEWEST_PAIRS, len(rounds) + 1):
        values = rounds[:count].mean(axis=1).tolist()
        found = judge(estimates.typical(values, lent, float(np.median(within[:count]))), count)
        if found.is_clear:
            break
    return found, values


def describe(case: Case, judge: Rule, trials: int) -> str:
    parts = []
    for truth in (1, 1 + THRESHOLD / 2, 1 + THRESHOLD, 1 + 2 * THRESHOLD):
        found, pairs = zip(*(case.heat(judge, truth) for _ in range(trials)), strict=True)
        same, slower = (np.mean([f.verdict == v for f in found]) for v in ("same", "slower"))
        covered = np.mean([f.interval.low <= truth <= f.interval.high for f in found])
        shares = f"same {same:.1%}, slower {slower:.1%}, covers {covered:.1%}"
        parts.append(f"    at {truth:g}: {shares}, {np.mean(pairs):.1f} pairs")
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--rules", nargs="+", default=["ours", "mixture", "fishtest"])
    options = parser.parse_args()
    idle, loaded, calm = resampled("bert"), resampled("bert-hog"), normal(0.005, 0.003)
    cases = {
        "idle": Case(idle),
        "idle, borrowing": Case(idle, idle),
        "loaded, borrowing from idle": Case(loaded, idle, 10),
        "normal": Case(normal(0.01, 0.003), most_pairs=60),
        "all 3 times as noisy as the lender": Case(normal(0.015, 0.009), calm),
        "processes 2 times as noisy as the lender": Case(normal(0.01, 0.003), calm),
        "processes 3 times as noisy as the lender": Case(normal(0.015, 0.003), calm),
        "processes 8 times as noisy as the lender": Case(normal(0.04, 0.003), calm),
    }
    for name in options.rules:
        judge = {"ours": ours, "mixture": mixture, "fishtest": fishtest}[name]
        for title, case in list(cases.items())[: None if judge is ours else 3]:
            print(f"{name}, {title}\n{describe(case, judge, options.trials)}", flush=True)


if __name__ == "__main__":
    main()
