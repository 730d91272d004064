"""The search for a fault's nodes, on made-up faults."""

from hypothesis import example, given
from hypothesis import strategies as st

from paceline.diagnose.faults import search


@given(st.sets(st.integers(0, 999), min_size=1, max_size=3))
@example({499, 500})
@example({0, 999})
def test_exactly_the_nodes_that_a_fault_needs_together_are_found(needed):
    assert search.smallest(list(range(1000)), needed.issubset) == sorted(needed)


@given(st.sets(st.integers(0, 999), min_size=2, max_size=5))
def test_of_several_wrong_nodes_the_first_is_found_in_few_runs(wrong):
    runs = []

    def shows(nodes):
        runs.append(len(nodes))
        return not wrong.isdisjoint(nodes)

    assert search.smallest(list(range(1000)), shows) == [min(wrong)]
    assert len(runs) <= 20
    assert max(runs) == 500
