"""The search itself, on made-up measurements."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.analysis.estimates import Interval
from paceline.commands.bisect.search import Unusable, bisect, of_latency
from paceline.support.errors import PacelineError


class Line:
    def __init__(self, times, widths=None):
        self.times, self.widths, self.steps = times, widths or {}, []

    def measure(self, baseline, index, threshold, factor):
        self.steps.append((index, factor))
        if self.times[index] is None:
            raise Unusable("does not build")
        ratio = self.times[index] / self.times[baseline]
        half = self.widths.get(index, 0.001) / factor
        return of_latency(Interval(ratio, ratio - half, ratio + half), threshold)

    def bisect(self):
        good, bad, _ = bisect(len(self.times), self.measure, 0.02)
        return SimpleNamespace(first_slow=bad, skipped=range(good + 1, bad))


@given(slow=st.integers(1, 15), broken=st.integers(1, 14))
def test_sixteen_versions_take_at_most_eight_builds_wherever_the_faults_are(slow, broken):
    line = Line([None if i == broken else 1.2 if i >= slow else 1 for i in range(16)])
    found = line.bisect()
    assert slow in [*found.skipped, found.first_slow]
    assert list(found.skipped) == ([broken] if broken in (slow - 1, slow) else [])
    assert line.steps[0] == (15, 1)
    assert 1 + len(line.steps) <= 8


def test_an_unclear_step_is_measured_longer_and_skipped_if_it_stays_so():
    line = Line([1, 1, 1.2, 1.2, 1.2], widths={2: 0.3})
    assert line.bisect().first_slow == 2
    assert [factor for index, factor in line.steps if index == 2] == [1, 2, 4]
    assert list(Line([1, 1, 1.2, 1.2, 1.2], widths={2: 9}).bisect().skipped) == [2]


def test_a_small_step_on_the_way_is_not_the_answer():
    assert Line([1, 1.05, 1.05, 5, 5, 5]).bisect().first_slow == 3


@pytest.mark.parametrize(
    ("times", "message"),
    [([1, 2, 1], "nothing to bisect.*`same`"), ([1, 1, None], "not build")],
)
def test_the_search_stops_at_a_last_version_that_is_not_slower_or_does_not_build(times, message):
    line = Line(times)
    with pytest.raises(PacelineError, match=message):
        line.bisect()
    assert line.steps == [(2, 1)]
