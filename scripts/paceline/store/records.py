"""What jobs store for later jobs and reports. docs/outputs.md gives the formats' rules."""

from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # Built on first use, since most processes touch only one or two kinds.
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


class Facts(Record):
    """What a stage found out while it made its product."""

    warnings: list[str] = []

    @property
    def complete(self) -> bool:
        return True


class Failure(Record):
    stage: str
    reason: str
    log: str
    # The device is not there, which is no fault if it is optional.
    absent: bool = False


class Outcome(Record):
    """How a job ended. It is the job's Snakemake output, so that a failure blocks no other job."""

    format: Literal[1] = 1
    failure: Failure | None = None
    # False if it worked around a failure, which the next run should try again.
    complete: bool = True
    facts: dict[str, Any] = {}
    # Where it ran, if its product depends on that.
    hardware: str = ""
    # Of the product and all that it was made from. A forced job gets a new one.
    version: str = ""


class Basis(Record):
    """What a run read on the user's disk, with digests. An empty one means that it was absent."""

    folder: str
    files: dict[str, str]
    lock: str


class TensorInfo(Record):
    name: str
    dtype: str
    dims: list[int | str] | None
    is_sequence: bool = False
    is_optional: bool = False


class ExportFacts(Facts):
    file: str
    opset: int | None = None
    ir_version: int | None = None
    precision: str
    operators: dict[str, int]
    inputs: list[TensorInfo]
    # Attention heads and hidden size, if it is an encoder that fusion applies to.
    encoder: tuple[int, int] | None = None
    recipe: dict[str, str] = {}
    # The parts of the checkpoint's architecture that the task does not use.
    left_out: list[str] = []


class MadeUp(Record):
    """An input of a ready graph whose values are ours to choose."""

    dtype: str
    shape: list[int]
    # How many tensors it has, if it is a sequence.
    items: int = 0
    # Integers lie below this.
    limit: int = 0
    # Where an operator reads it as a setting, and takes only these.
    values: list[int | float] | None = None


class InputFacts(Facts):
    shapes: dict[str, list[int]]
    decode_steps: int = 0
    made_up: dict[str, MadeUp] = {}


class LossTotals(Record):
    """All that the loss modes need, kept apart so that batches add up exactly."""

    loss: float = 0.0
    tokens: float = 0.0
    # Over the sequences that have a token: the sum of their mean losses, and their number.
    sequence_means: float = 0.0
    sequences: int = 0
    rows: int = 0
    width: int = 0


class LossFacts(Facts):
    totals: LossTotals


class BuildFacts(Facts):
    wheel: str


class EnvironmentFacts(Facts):
    python_version: str
    packages: dict[str, str]
    wheel_needs: list[str] = []


class CompileFacts(Facts):
    file: str
    seconds: float
    fusions: dict[str, int]
    # None for a runtime that does not show what it fused.
    fused_attention: int | None = None


class Agreement(Record):
    """Of a cell's outputs with those of the baseline's model."""

    rel_error: float
    worst_output: str
    mismatch: str = ""
    had_other_inputs: bool = False


class VerifyFacts(Facts):
    rel_error: float
    worst_output: str
    mismatch: str = ""
    runtime_version: str
    runtime_path: str
    provider: str
    threads: int
    precision: str
    card: dict[str, str] | None = None
    peak_memory_bytes: int
    device_memory_bytes: int | None = None
    token_agreement: float | None = None
    # None where its own source is the baseline's model, or there is none to compare with.
    baseline: Agreement | None = None
    # The outputs whose reference is empty, or one value many times.
    thin: list[str] = []


class Machine(Record):
    cpu: str
    hardware: str
    system: str
    affinity: list[int]
    governor: str | None
    load: float
    # Shares of the machine's CPU time during the heat, where the system tells.
    steal: float | None = None
    foreign: float | None = None


class SidesFacts(Facts):
    """Of a heat or a profile. Contenders are named by seat: 0 is the baseline."""

    seats: list[int]
    failures: dict[int, str] = {}

    @property
    def complete(self) -> bool:
        return not self.failures


class HeatFacts(SidesFacts):
    id: str
    started: str
    seconds: float
    ended: Literal["decided", "budget"]
    schedule: Literal["turns", "processes"]
    machine: Machine
    # By seat, for one call, where a meter could be read.
    joules: dict[int, float] = {}
    card_ids: dict[int, str] = {}
    # Why its latest pairs took whole turns only. Empty if they were sliced.
    why_whole: str = ""
    pairs: int = 0
    # The largest budget that it has been given, and whether a larger one has nothing to decide.
    budget_s: float = 0.0
    is_settled: bool = False
    # How often it went on after a budget had ended, and the ids that it had with fewer pairs.
    continued: int = 0
    earlier_ids: list[str] = []


class SlicedCall(Record):
    """One call that was interleaved with the other side's, in nanoseconds."""

    # From start to end, less the time for which it was stopped.
    wall_ns: int
    # What the process used of the calling thread's CPU. It misses part of a call that `waited`:
    # one that slept, blocked, or left much of that CPU to other threads.
    cpu_ns: int
    waited: bool


class WorkerSamples(Record):
    """One process's raw samples, in nanoseconds."""

    warmup: list[int] = []
    # The first `lead_in` samples of each turn refill the caches, and are no latency.
    lead_in: int = 0
    turns: list[list[int]] = []
    peak_memory_bytes: int = 0
    # Call i of both sides ran in the same round. These are for the ratio, and are no latencies.
    sliced: list[SlicedCall] = []

    @property
    def calls(self) -> int:
        return sum(map(len, self.turns)) + len(self.sliced)

    @property
    def sampled_ns(self) -> int:
        return sum(map(sum, self.turns)) + sum(call.wall_ns for call in self.sliced)

    @property
    def latencies_ms(self) -> list[float]:
        """The time of each whole call after the warm-up and the lead-in, in order."""
        return [ns / 1e6 for turn in self.kept() for ns in turn]

    def kept(self) -> list[list[int]]:
        return [turn[self.lead_in :] for turn in self.turns]


class Samples(Record):
    format: Literal[1] = 1
    # For each fresh set of processes, a stint by seat. Turn i of each ran in the same round.
    pairs: list[dict[int, WorkerSamples]]


class Node(Record):
    name: str
    operator: str
    provider: str
    calls: float  # in one inference


class Profile(Record):
    """One contender's time by node, in microseconds an inference."""

    format: Literal[1] = 1
    nodes: list[Node]
    # By pair of processes, round and node.
    self_us: list[list[list[float]]]
    # By pair and round: time in the call but outside the runtime's executor.
    outside_us: list[list[float]]
    # By pair and round: time in the executor but in no node, the profiler's own cost included.
    between_us: list[list[float]] = []
    # Of one inference on an accelerator. None where no kernel was captured.
    device_busy_us: float | None = None
    device_idle_us: float | None = None
    copy_us: float | None = None

    @cached_property
    def by_round(self) -> Any:
        """`self_us` as one array, by round and node."""
        import numpy as np

        return np.array([times for pair in self.self_us for times in pair])
