"""A heat repeats one set of inputs, so find out whether a runtime only looks its answer up."""

from paceline.measure.process import Worker
from paceline.store.records import NewInputs

# A cache shows in every trial, and noise does not.
TRIALS, LEAST_GAIN = 5, 2.0


def time_new_inputs(worker: Worker) -> NewInputs | None:
    """This leaves the worker with other inputs than it was fed."""
    trials, gains = list[list[int]](), True
    while gains and len(trials) < TRIALS and (times := worker.time_new_inputs()):
        trials.append(times)
        gains = times[0] >= LEAST_GAIN * times[1]
    if not trials:
        return None
    first_ms, again_ms = (min(column) / 1e6 for column in zip(*trials, strict=True))
    is_shown = gains and len(trials) == TRIALS
    return NewInputs(first_ms=first_ms, again_ms=again_ms, gains_by_repeats=is_shown)
