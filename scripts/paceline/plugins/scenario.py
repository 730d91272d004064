"""The protocol of a scenario plug-in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paceline.plugins.options import Option
from paceline.plugins.records import NEXT_TOKENS, Refusal, Turn
from paceline.plugins.runtime import Runtime, Session

# The scenario of a model that names none.
SINGLE = "single"
TRAIN = "train"
Arrays = dict[str, Any]
# A call that notes this time has it as its sample, in place of the time that it took.
CALL = "call"
TTFT, TPOT, ITL = "ttft", "tpot", "itl"
CACHED_PREFIX = "cached_prefix"
FOR_SERVERS = {CACHED_PREFIX: Option(False, "A server may take the prompt from its prefix cache.")}


class Pace(NamedTuple):
    """What is known of a heat when its turns are sized."""

    # This is the time of a lone call, on the slowest side.
    call_s: float
    shapes: int
    # A longer turn would leave the budget too few rounds.
    most_s: float


class Workload:
    """The calls on one loaded model. Unless a subclass changes it, each is the same inference."""

    # The worker empties this before each turn.
    times: dict[str, list[int]]

    def __init__(self, session: Session, inputs: Arrays) -> None:
        self.session = session
        self.feeds = put_all(session, inputs)
        self._infer = session.prepare(self.feeds)

    def call(self) -> Any:
        """Make one call. Each sample is the time that this takes."""
        return self._infer()

    def ready(self) -> None:
        """Get ready for the next call. This is not timed."""

    def note(self, name: str, ns: int) -> None:
        """Keep one of the scenario's `times` with this turn's samples."""
        self.times.setdefault(name, []).append(max(1, ns))

    def note_without(self, stops: Sequence[tuple[int, int]]) -> None:
        """Note the latest call's times again, less these spans of `time.perf_counter_ns`."""
        raise Refusal("the scenario's requests cannot be sliced: set `timing.slices: false`")

    def outputs(self) -> Arrays:
        """Return the answers that are compared with the reference."""
        return {name: self.session.get(t) for name, t in self.session.run(self.feeds).items()}

    def turn(self, count: int, seed: int, logs: Path) -> Turn:
        """Issue and time `count` calls, and return only when all have ended.

        Both sides get the same seed in a round. Whatever is written in `logs` is kept.
        """
        raise Refusal("the scenario declares `issues_turns`, but its workload has no `turn`")


class Scenario(ABC):
    """A scenario needs `name` and `start`. Both the host and the workers import its file."""

    name: str
    options: Mapping[str, Option] = {}
    # It is for text-generation models, and for no others.
    decodes: bool = False
    # Its session is a Training, which is checked by what it learns.
    trains: bool = False
    # It also serves encoder-decoders, with this one of their graphs: `prefill` or `step`.
    encoder_decoder_graph: str = ""
    # The scenarios that take its place on a text-generation model.
    for_decoders: tuple[str, ...] = ()
    # How many inferences `start` itself runs. They are left out of profiles.
    setup_calls: int = 0
    # Its workload has `turn`. Lone calls then serve only for the warm-up and the profile.
    issues_turns: bool = False
    # It has one cell for all of a model's shapes, whose workload comes from `start_mixed`.
    mixes_shapes: bool = False
    # Its workers can import these requirements. `module` is one that they provide.
    packages: Sequence[str] = ()
    module: str = ""
    # Its workload notes these times, in every turn, for the metrics that read them.
    times: Sequence[str] = ()

    @abstractmethod
    def start(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> Workload:
        """Set the calls up. It runs in a worker, just after the model has been loaded."""

    def start_mixed(
        self, session: Session, inputs: Sequence[Arrays], options: Mapping[str, Any]
    ) -> Workload:
        """Like `start`, with each shape's inputs. Each call of `outputs` takes the next shape."""
        return self.start(session, inputs[0], options)

    def on_server(self) -> Scenario | None:
        """Give the scenario that takes its place if the runtime `serves`. None skips such cells."""
        return None

    def on(self, runtime: Runtime) -> Scenario:
        return (runtime.serves and self.on_server()) or self

    def items(self, sizes: Mapping[str, int]) -> int:
        """Return what `throughput` counts for each row of a call's batch."""
        return 1

    def clients(self, options: Mapping[str, Any]) -> int:
        """Return the number of threads that call the model at once."""
        return 1

    def turn_calls(self, options: Mapping[str, Any], pace: Pace) -> int:
        """Return the number of calls in a turn, if it `issues_turns`."""
        return 1

    def expected(self, reference: Arrays) -> Arrays:
        """Choose the reference's outputs that the workload must give."""
        return reference

    def period(self, decode_steps: int) -> int:
        """Return the number of calls after which the workload does the same work again."""
        return 1

    def figures(
        self, p50_ms: float, throughput: float, sizes: Mapping[str, int]
    ) -> dict[str, float]:
        """Return values for any of the columns `ttft_ms`, `tpot_ms` and `tokens_per_s`."""
        return {}


def put_all(session: Session, arrays: Arrays) -> dict[str, Any]:
    return {name: session.put(array) for name, array in arrays.items() if name != NEXT_TOKENS}
