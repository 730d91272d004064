"""Give each microsecond of a trace to one event, and each kernel to its operator."""

import bisect
from collections import defaultdict
from operator import attrgetter
from typing import Any

from paceline.measure.traces.events import Event, Trace

DEVICE_KINDS = ("kernel", "copy")
BY_START = attrgetter("start")


def attribute(trace: Trace) -> None:
    """Sort events by start (longer first), drop any from before the capture, and find owners."""
    if (began := trace.start) is not None:
        trace.events = [event for event in trace.events if event.start >= began]
    trace.events.sort(key=attrgetter("duration"), reverse=True)
    trace.events.sort(key=BY_START)
    stacks: dict[Any, list[Event]] = defaultdict(list)
    launches: dict[Any, list[Event]] = defaultdict(list)
    on_device = []
    for event in trace.events:
        if event.kind in DEVICE_KINDS:
            on_device.append(event)
        elif event.kind != "call":
            _nest(event, stacks[event.track])
            if event.correlation is not None:
                launches[event.correlation].append(event)
    for event in on_device:
        if candidates := launches.get(event.correlation):
            # An id has one launch. ONNX Runtime's key is a node name, so take its latest run.
            index = bisect.bisect(candidates, event.start, key=BY_START) if candidates[1:] else 0
            launch = event.launch = candidates[max(0, index - 1)]
            event.owner = launch if launch.kind == "operator" else launch.owner
            if event.owner:
                event.owner.device_us += event.duration


def _nest(event: Event, enclosing: list[Event]) -> None:
    # Nest by the midpoint: some profilers round starts, so that neighbours seem to overlap.
    middle = event.start + event.duration / 2
    while enclosing and enclosing[-1].start + enclosing[-1].duration <= middle:
        enclosing.pop()
    event.self_us = event.duration
    if enclosing:
        parent = enclosing[-1]
        parent.self_us = max(0.0, parent.self_us - event.duration)
        event.owner = parent if parent.kind == "operator" else parent.owner
    enclosing.append(event)


def inferences(trace: Trace) -> list[list[Event]]:
    """List each call followed by its events. A kernel goes with its launch, however late it ran."""
    found = [[event] for event in trace.events if event.kind == "call"]
    starts = [events[0].start for events in found]
    for event in trace.events:
        if event.kind != "call" and (index := bisect.bisect(starts, (event.launch or event).start)):
            found[index - 1].append(event)
    return found


def busy_us(events: list[Event]) -> float:
    """Return the time in which any of the events runs, counting overlapping streams once."""
    total, until = 0.0, float("-inf")
    for event in sorted(events, key=BY_START):
        end = event.start + event.duration
        if end > until:
            total += event.duration if event.start >= until else end - until
            until = end
    return total
