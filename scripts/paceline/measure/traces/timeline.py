"""Write events as one Chrome trace for Perfetto, with an arrow from each launch to its kernel."""

import json
from typing import Any

from paceline.measure.traces.attribution import DEVICE_KINDS
from paceline.measure.traces.events import Event, RawEvent

# These are Kineto's categories, so that `paceline trace` and other tools can read the timeline.
CATEGORIES = {
    "call": "user_annotation",
    "operator": "cpu_op",
    "runtime": "cuda_runtime",
    "wait": "cuda_runtime",
    "kernel": "kernel",
    "copy": "gpu_memcpy",
}
HOST, DEVICE = 1, 2


def timeline(events: list[Event]) -> str:
    zero = min(event.start for event in events)
    threads: dict[tuple[int, Any], int] = {}
    keys = {launch: key for key, e in enumerate(events, 1) if (launch := e.launch)}

    def place(event: Event) -> RawEvent:
        process = DEVICE if event.kind in DEVICE_KINDS else HOST
        thread = threads.setdefault((process, event.track), len(threads) + 1)
        return {"pid": process, "tid": thread, "ts": round(event.start - zero, 3)}

    written = []
    for index, event in enumerate(events):
        arguments = {
            "op_name": event.operator,
            "provider": event.provider,
            "correlation": keys.get(event.launch or event),
        }
        span = {"ph": "X", "cat": CATEGORIES[event.kind], "name": event.name, "dur": event.duration}
        written.append(span | place(event) | {"args": {k: v for k, v in arguments.items() if v}})
        if event.launch:
            arrow = {"cat": "ac2g", "name": "launch", "id": index}
            written.append(arrow | place(event.launch) | {"ph": "s"})
            written.append(arrow | place(event) | {"ph": "f", "bp": "e"})
    for (process, track), thread in threads.items():
        names = {
            "process_name": "host" if process == HOST else "device",
            "thread_name": f"{'thread' if process == HOST else 'stream'} {track[1]}",
        }
        where = {"ph": "M", "pid": process, "tid": thread, "ts": 0}
        written += [where | {"name": key, "args": {"name": name}} for key, name in names.items()]
    return json.dumps({"traceEvents": written})
