"""Convert each profiler's own events to ours."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from paceline.measure.traces.events import Event, Kind, RawEvent, Trace, driver_kind
from paceline.measure.traces.webgpu import joined
from paceline.plugins.records import CALL_MARK
from paceline.support.errors import PacelineError

KINETO_KINDS: dict[str, Kind] = {
    "cpu_op": "operator",
    "cuda_runtime": "runtime",  # on ROCm too
    "cuda_driver": "runtime",  # Triton's launches
    "xpu_runtime": "runtime",
    "xpu_driver": "runtime",
    "mtia_runtime": "runtime",
    "privateuse1_runtime": "runtime",
    "privateuse1_driver": "runtime",
    "kernel": "kernel",
    "gpu_memcpy": "copy",
    # PyTorch 1 used these names.
    "Operator": "operator",
    "Runtime": "runtime",
    "Kernel": "kernel",
    "Memcpy": "copy",
}
PADDLE_KINDS: dict[str, Kind] = {
    "Operator": "operator",
    "CudaRuntime": "runtime",  # on XPU too
    "Kernel": "kernel",
    "Memcpy": "copy",
}
# Those that have no kind above are annotations and spans around others, or bookkeeping.
KNOWN_CATEGORIES = {
    "ONNX Runtime": {"Session", "Node", "Kernel", "Api"},
    "Kineto": {
        *KINETO_KINDS,
        *("Trace", "user_annotation", "gpu_user_annotation", "python_function", "overhead"),
        *("gpu_memset", "Memset", "cuda_sync", "ac2g", "fwdbwd", "external_correlation"),
    },
    "Paddle": {
        *PADDLE_KINDS,
        *("ProfileStep", "Dataloader", "Forward", "Backward", "Optimization", "Communication"),
        *("OperatorInner", "UserDefined", "PythonUserDefined", "PythonOp", "Memset"),
        *("DygraphKernelLaunch", "StaticKernelLaunch", "PhiKernel"),
    },
}
PADDLE_DURATION = re.compile(r"\[[\d.]+ [mun]?s\]$")
ORT_NODE_SUFFIX = "_kernel_time"
ORT_NODE_ENDINGS = (ORT_NODE_SUFFIX, "_fence_before", "_fence_after")
ORT_EVENT_LIMIT = 1_000_000
EVENTS_TO_RECOGNISE = 1000
NO_ARGUMENTS: RawEvent = {}


def read_document(document: Any) -> Trace:
    if isinstance(document, dict) and "detailed_performance" in document:
        return _openvino(document["detailed_performance"])
    if isinstance(document, dict) and "avg_performance" in document:
        return _openvino([document["avg_performance"]])
    raw = document.get("traceEvents") if isinstance(document, dict) else document
    if not isinstance(raw, list):
        raise PacelineError("it has no `traceEvents`")
    # Some profilers write times as text, to keep their digits.
    for event in raw:
        if isinstance(event.get("ts"), str) or isinstance(event.get("dur"), str):
            _read_times(event)
    spans = [event for event in raw if event.get("ph") == "X"]
    trace = (reader := _reader_of(spans[:EVENTS_TO_RECOGNISE]))(spans)
    if reader is _onnxruntime and len(raw) >= ORT_EVENT_LIMIT:
        trace.warnings.append("cut off: ONNX Runtime drops all events past a million")
    trace.warnings += _left_out(raw, spans, KNOWN_CATEGORIES[trace.source])
    return trace


def _left_out(raw: list[RawEvent], spans: list[RawEvent], known: set[str]) -> Iterator[str]:
    """No time is dropped in silence."""
    unknown: dict[str, list[float]] = {}
    for event in (event for event in spans if event.get("cat") not in known):
        if not (event["name"].endswith(ORT_NODE_SUFFIX) and "op_name" in event.get("args", ())):
            unknown.setdefault(str(event.get("cat", "")), []).append(event["dur"])
    for category, times in unknown.items():
        yield f"not counted: {_amount(times)}, in the unknown category {category!r}"
    nodes = (event for event in spans if event.get("cat") == "Node")
    if odd := [event for event in nodes if not event["name"].endswith(ORT_NODE_ENDINGS)]:
        yield f"not counted: {_amount([e['dur'] for e in odd])}, named like {odd[0]['name']!r}"
    if begun := sum(event.get("ph") == "B" for event in raw) if len(raw) > len(spans) else 0:
        yield f"not counted: {begun} events that have a begin and an end in place of a `dur`"


def _amount(times: list[float]) -> str:
    return f"{len(times)} event{'s' * (len(times) > 1)} of {sum(times):g} µs in all"


def _read_times(event: RawEvent) -> None:
    for key in event.keys() & {"ts", "dur"}:
        try:
            event[key] = float(event[key])
        except ValueError:
            raise PacelineError(f"an event's `{key}` is not a number: {event[key]!r:.40}") from None


def _reader_of(spans: list[RawEvent]) -> Callable[[list[RawEvent]], Trace]:
    if any(event.get("cat") in ("Session", "Node") for event in spans):
        return _onnxruntime
    if spans and all(PADDLE_DURATION.search(event["name"]) for event in spans):
        return _paddle
    return _kineto


def _kineto(spans: list[RawEvent]) -> Trace:
    """Read a Kineto trace, or one of our timelines, which adds operator types and providers."""
    trace, kind_of = Trace("Kineto", []), functools.cache(driver_kind)
    add = trace.events.append
    for event in spans:
        name, category = event["name"], event.get("cat", "")
        kind = KINETO_KINDS.get(category)
        if kind is None:
            if category == "Trace":
                trace.start = event["ts"]
            if name != CALL_MARK or category != "user_annotation":
                continue
            kind = "call"
        arguments = event.get("args", NO_ARGUMENTS)
        made = Event(kind, name, event["ts"], event["dur"], (event["pid"], event["tid"]))
        if kind == "operator":
            made.operator = arguments.get("op_name", name)
            made.provider = arguments.get("provider", "")
        if kind == "runtime":
            made.kind = kind_of(name)
        # `External id` is not used, because real traces get it wrong.
        made.correlation = arguments.get("correlation")
        add(made)
    return trace


def _paddle(spans: list[RawEvent]) -> Trace:
    trace = Trace("Paddle", [])
    has_copies = any(event.get("cat") == "Memcpy" for event in spans)
    for event in spans:
        name, category = event["name"].rpartition("[")[0], event.get("cat", "")
        if category == "ProfileStep" and (trace.start is None or event["ts"] < trace.start):
            trace.start = event["ts"]
        kind = "call" if name == CALL_MARK else PADDLE_KINDS.get(category)
        correlation = event.get("args", NO_ARGUMENTS).get("correlation id") or None
        if kind == "runtime":
            # On an XPU, copies are runtime events too. Their ids and those of waits are not set.
            kind = "copy" if "memcpy" in name.lower() and not has_copies else driver_kind(name)
            correlation = correlation if kind == "runtime" else None
        if kind:
            track = (event["pid"], event["tid"])
            operator = name.removeprefix("pd_op.") if kind == "operator" else ""
            trace.events.append(
                Event(kind, name, event["ts"], event["dur"], track, operator, "", correlation)
            )
    return trace


def _onnxruntime(spans: list[RawEvent]) -> Trace:
    """Read an ONNX Runtime trace. It has no launches, so a kernel's node stands in for one."""
    trace, programs = Trace("ONNX Runtime", []), list[Event]()
    add = trace.events.append
    for event in spans:
        name, category, arguments = event["name"], event.get("cat"), event.get("args", NO_ARGUMENTS)
        span = (event["ts"], event["dur"], (event["pid"], event["tid"]))
        if name.endswith(ORT_NODE_SUFFIX) and (category == "Node" or "op_name" in arguments):
            operator = arguments["op_name"]
            node = name.removesuffix(ORT_NODE_SUFFIX) or f"{operator}_{arguments.get('node_index')}"
            add(Event("operator", node, *span, operator, arguments.get("provider", ""), name))
        elif category == "Kernel":
            kind: Kind = "copy" if "memcpy" in name.lower() else "kernel"
            track = ("device", arguments.get("stream", 0))
            add(Event(kind, name, *span[:2], track, correlation=arguments.get("parent_name")))
        elif category == "Api" and "cache_key" in arguments:
            programs.append(Event("kernel", name, *span[:2], ("device", 0)))
        elif category == "Api":
            add(Event(driver_kind(name), name, *span))
        elif name == CALL_MARK:
            add(Event("call", name, *span))
    trace.events += joined(programs, trace.events)
    return trace


def _openvino(inferences: list[dict[str, Any]]) -> Trace:
    """Read OpenVINO's counters. They have lengths but no starts, so they are laid end to end."""
    trace, now = Trace("OpenVINO", []), 0.0
    for inference in inferences:
        call = Event("call", CALL_MARK, now, 0.0, (0, 0))
        trace.events.append(call)
        for node in inference["nodes"]:
            if node.get("status", "EXECUTED") == "EXECUTED":
                length = node["real_time"] * 1000
                event = Event("operator", node["name"], now, length, (0, 0), node["node_type"])
                trace.events.append(event)
                now += length
        call.duration = now - call.start
        now += 1
    return trace
