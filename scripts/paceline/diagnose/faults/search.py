"""Narrow a graph's nodes down to those that show a fault. The caller runs the pieces."""

from collections.abc import Callable

# It says whether these nodes show the fault when they are cut out and fed the real tensors.
Shows = Callable[[list[int]], bool]
WIDENING = 4
# The nodes of a fusion lie within this many of each other, as a rule.
NEAR = 12


def halved(nodes: list[int], shows: Shows) -> list[int]:
    """Go on with the first half that shows the fault, until neither does."""
    while len(nodes) > 1:
        middle = len(nodes) // 2
        if not (half := next(filter(shows, (nodes[:middle], nodes[middle:])), None)):
            break
        nodes = half
    return nodes


def across_the_middle(nodes: list[int], shows: Shows) -> list[int]:
    """Find a fault that the cut between the halves undoes, as it does a wrong fusion."""
    middle, reach = len(nodes) // 2, 1
    while reach < middle:
        if shows(around := nodes[middle - reach : middle + reach]):
            nodes, middle = around, reach
            break
        reach *= WIDENING
    end = _least(middle + 1, len(nodes), lambda end: shows(nodes[:end]))
    count = _least(end - middle + 1, end, lambda count: shows(nodes[end - count : end]))
    return thinned(nodes[end - count : end], shows)


def across_earlier_cuts(nodes: list[int], found: int, shows: Shows) -> list[int]:
    """Look for a wrong fusion before the node that was found, where halving had cut through it."""
    low, high, place = 0, len(nodes), nodes.index(found)
    while high - low > 1:
        if place < (middle := (low + high) // 2):
            high = middle
            continue
        around = nodes[max(0, middle - NEAR) : min(middle + NEAR, place)]
        if middle < place and shows(around):
            return smallest(around, shows)
        low = middle
    return []


def thinned(nodes: list[int], shows: Shows) -> list[int]:
    """Drop runs of nodes that the fault does not need, from long runs to single nodes."""
    length = len(nodes) // 2
    while length:
        start = 0
        while start < len(nodes):
            if (rest := nodes[:start] + nodes[start + length :]) and shows(rest):
                nodes = rest
            else:
                start += length
        length //= 2
    return nodes


def smallest(nodes: list[int], shows: Shows) -> list[int]:
    nodes = halved(nodes, shows)
    return across_the_middle(nodes, shows) if nodes[1:] else nodes


def _least(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """Find the least number for which it holds. It is known to hold for `high`."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return high
