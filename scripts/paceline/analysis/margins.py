"""How large a slowdown may stay undecided. It imports nothing, so that the check starts quickly."""

# The mean is noisier than the typical call, so a heat need only bound it to within this margin.
MEAN_MARGIN = 0.05
USUAL_MARGIN = 0.10
# From this many cells on, a suite is held to half of their threshold.
LARGE_SUITE = 5
# A bound beyond this ratio tells a reader nothing.
WIDEST_BOUND = 2


def could_hide(high: float, what: str = "slowdown") -> str:
    if high >= WIDEST_BOUND:
        return f"could hide any {what}"
    return f"could hide a {what} of {max(high - 1, 0):.1%}"


def margin_for(threshold: float, given: float | None = None) -> float:
    """Return the harm, as a fraction, that a gate must rule out in order to pass."""
    return max(given, threshold) if given else max(USUAL_MARGIN, 2 * threshold)
