"""The one model that every profiler's trace is read into. Times are microseconds."""

from dataclasses import dataclass, field
from typing import Any, Literal

# A call is one whole inference. `runtime` and `wait` are the host's calls to a device's driver.
Kind = Literal["call", "operator", "runtime", "wait", "kernel", "copy"]
RawEvent = dict[str, Any]
WAIT_WORDS = ("Synchronize", "xpu_wait")


@dataclass(slots=True, eq=False)
class Event:
    kind: Kind
    name: str
    start: float
    duration: float
    # A track is a (process, thread) or a (device, stream).
    track: tuple[Any, Any]
    # An operator event has its type here, and the provider that ran it.
    operator: str = ""
    provider: str = ""
    # A kernel or copy shares this key with its launch.
    correlation: Any = None
    # `attribution.attribute` fills in the remaining fields.
    self_us: float = 0.0
    device_us: float = 0.0
    launch: "Event | None" = None
    owner: "Event | None" = None

    @property
    def end(self) -> float:
        return self.start + self.duration


@dataclass
class Trace:
    source: str
    events: list[Event]
    # This is when the capture began, if the trace says.
    start: float | None = None
    warnings: list[str] = field(default_factory=list)


def driver_kind(name: str) -> Kind:
    return "wait" if any(word in name for word in WAIT_WORDS) else "runtime"
