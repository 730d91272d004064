"""Which record of noise a heat borrows from, and what it adds to it."""

from statistics import median

from paceline.analysis.estimates import deviations
from paceline.analysis.rule import FEWEST_PAIRS
from paceline.analysis.slices import LARGEST_CHANGE
from paceline.measure.pairs import ProcessPairs
from paceline.measure.sides import Side
from paceline.plan.digests import digest
from paceline.store.noise import Noise


def noise_of(hardware: str, sides: list[Side]) -> Noise:
    kinds = {(s.device["runtime"], s.device["target"], s.cores, s.scenario) for s in sides}
    return Noise(digest([hardware, sorted(kinds)]))


def lend(heat: ProcessPairs, noise: Noise) -> None:
    """Sides that differ much also scatter more, which says nothing of the machine."""
    pairs = heat.done.pairs
    took_turns = heat.runner.together and not heat.spec.is_ranking
    if not took_turns or len(pairs) < FEWEST_PAIRS or len(pairs[0]) < 2:
        return
    found = heat.evidence()
    if 1 / LARGEST_CHANGE < found.latency.finding.interval.ratio < LARGEST_CHANGE:
        noise.add(median(pairs[0][0].turns[0]), deviations(found.log_ratios))
