"""How large a slowdown may stay undecided. It imports nothing, so that the check starts quickly."""

# The mean is noisier than the typical call, so a heat need only bound it to within this margin.
MEAN_MARGIN = 0.05
GROSS_RATIOS = (1.5, 2.0)


def could_hide(high: float, what: str = "slowdown") -> str:
    if high > 1000:
        return f"could hide any {what}"
    return f"could hide a {what} of {max(high - 1, 0):.1%}"


def gross_ratio(threshold: float) -> float:
    """Return the slowdown ratio that a comparison must rule out in order to pass."""
    least, most = GROSS_RATIOS
    return min(most, max(least, (1 + threshold) ** 2))
