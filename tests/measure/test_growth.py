"""Memory that a worker takes once is no leak."""

import pytest

from paceline.analysis.soak import growth_per_call

CALLS = [*range(11), 14, 20, 29, 36, 45, 56, 62, 69, 76, 82, 89]


@pytest.mark.parametrize("leak", [0, 20_000])
def test_an_arena_that_fills_after_the_warm_up_and_one_later_step_add_no_growth(leak):
    # These are the steps of a healthy worker with ResNet-50.
    sizes = [10**8 + 6_692_000 * (n > 0) + 659_000 * (n > 70) + leak * n for n in CALLS]
    assert growth_per_call(list(zip(CALLS, sizes, sizes, strict=True))) == leak
