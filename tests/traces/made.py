"""Traces in each profiler's own layout, made up."""

from paceline.measure.traces.attribution import attribute
from paceline.measure.traces.readers import read_document


def span(category, name, start, length, pid=1, tid=1, **arguments):
    place = {"pid": pid, "tid": tid, "ts": start, "dur": length}
    return {"ph": "X", "cat": category, "name": name, **place, "args": arguments}


def ort_run(start, length, *nodes):
    """A node is its operator, offset and length, and perhaps its provider."""
    events = [
        span("Node", f"{op}_kernel_time", start + at, us, op_name=op, provider=[*on, "CPU"][0])
        for op, at, us, *on in nodes
    ]
    return [*events, span("Session", "model_run", start, length)]


def read(events):
    trace = read_document(events)
    attribute(trace)
    return trace
