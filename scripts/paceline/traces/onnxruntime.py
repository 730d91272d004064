"""Read ONNX Runtime's profile, a Chrome trace, into inferences."""

import bisect
from dataclasses import dataclass, field
from typing import Any

from paceline.errors import PacelineError

Event = dict[str, Any]
NODE_SUFFIX = "_kernel_time"


@dataclass
class Inference:
    duration_us: float
    events: list[Event] = field(default_factory=list)

    def __add__(self, other: "Inference") -> "Inference":
        return Inference(self.duration_us + other.duration_us, self.events + other.events)

    def self_times(self) -> list[tuple[tuple[str, str, str], float]]:
        """Each node's name, operator and provider, with its time less that of nodes inside it."""
        nodes = [event for event in self.events if event["name"].endswith(NODE_SUFFIX)]
        own = [float(event["dur"]) for event in nodes]
        enclosing: list[int] = []
        for index, event in enumerate(nodes):
            while enclosing and not _encloses(nodes[enclosing[-1]], event):
                enclosing.pop()
            if enclosing:
                own[enclosing[-1]] -= event["dur"]
            enclosing.append(index)
        return [(_node_key(event), max(0.0, us)) for event, us in zip(nodes, own, strict=True)]


def inferences(events: list[Event]) -> list[Inference]:
    events = sorted(events, key=lambda event: (event["ts"], -event["dur"]))
    runs = [event for event in events if event["name"] == "model_run"]
    if not runs:
        raise PacelineError("the trace holds no inference")
    found = [Inference(run["dur"]) for run in runs]
    starts = [run["ts"] for run in runs]
    for event in events:
        if index := bisect.bisect_right(starts, event["ts"]):
            found[index - 1].events.append(event)
    return found


def _encloses(outer: Event, inner: Event) -> bool:
    # Times are whole microseconds, so only the operator can tell nesting from rounding.
    has_subgraphs = outer["args"]["op_name"] in ("If", "Loop", "Scan", "SequenceMap", "BeamSearch")
    return has_subgraphs and inner["ts"] < outer["ts"] + outer["dur"]


def _node_key(event: Event) -> tuple[str, str, str]:
    args = event["args"]
    name = event["name"].removesuffix(NODE_SUFFIX) or f"{args['op_name']}_{args.get('node_index')}"
    return name, args["op_name"], args.get("provider", "")
