"""Spread the work of a large report over the cores."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from paceline.measure.machine import usable_cores

Item = TypeVar("Item")
Found = TypeVar("Found")
# A process pays for its start only with this many cells.
CELLS_A_PROCESS, MOST_PROCESSES = 100, 8
# The children are forked, so they find the work here, and only the results are copied.
_work: list[Callable[[int], Any]] = []


def map_over(function: Callable[[Item], Found], items: Sequence[Item], cells: int) -> list[Found]:
    processes = min(usable_cores(), cells // CELLS_A_PROCESS, MOST_PROCESSES)
    if processes < 2:
        return list(map(function, items))
    _work[:] = [lambda index: function(items[index])]
    chunk = 1 + len(items) // (8 * processes)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(_do, range(len(items)), chunksize=chunk))


def _do(index: int) -> Any:
    return _work[0](index)
