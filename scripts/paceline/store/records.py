"""What jobs store for later jobs and reports. docs/reference.md gives the formats' rules."""

from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

# An ONNX operator whose name starts with one of these gives other values at each call.
RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")
# A wrong answer's cause starts with these words if it is not known which side is wrong.
THEY_DISAGREE = "they disagree"


class Record(BaseModel):
    # Validators are built on first use, since most processes touch only one or two kinds.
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
    # This is true if the device is missing, which is no fault if the device is optional.
    absent: bool = False
    # This is true if the job landed on other hardware than its cell was compiled on.
    is_misplaced: bool = False


class Outcome(Record):
    """How a job ended. It is the job's Snakemake output, so that a failure blocks no other job."""

    format: Literal[1] = 1
    failure: Failure | None = None
    # This is false if the job worked around a failure, so that the next run tries again.
    complete: bool = True
    facts: dict[str, Any] = {}
    # This names the hardware that the job ran on, if its product depends on that.
    hardware: str = ""
    # This digests the product and all that it was made from. A forced job gets a new version.
    version: str = ""


class Effect(Record):
    """What `setup` commands, or options, brought to a job. It holds no command and no variable."""

    # These are the digests of the commands.
    commands: list[str]
    options: dict[str, str]
    # This is false if the commands failed on the machine that planned the run.
    is_known: bool = True
    # These digest each variable and what it names, and the files that the commands name.
    parts: dict[str, str] = {}
    files: dict[str, str] = {}


class Basis(Record):
    """The user's files that a run read, with their digests. An absent file's digest is empty."""

    folder: str
    files: dict[str, str]
    lock: str
    # These working trees were digested without what git ignores, and without `not_code`.
    trees: dict[str, str] = {}
    not_code: list[str] = []
    as_committed: bool = False
    # Of `files`, these are the run's config files.
    configs: list[str] = []
    # These are digests of folders, by the kind of files that count in them.
    surveys: dict[str, dict[str, str]] = {}
    effects: list[Effect] = []
    # Each of these is a local repository, a ref of it, and the commit that the ref named.
    refs: list[tuple[str, str, str]] = []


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
    operators: dict[str, int] = {}
    inputs: list[TensorInfo] = []
    # An encoder that fusion applies to has its number of attention heads and hidden size here.
    encoder: tuple[int, int] | None = None
    recipe: dict[str, str] = {}
    # The task does not use these parts of the checkpoint's architecture.
    left_out: list[str] = []
    # The task runs these weights, which the checkpoint lacks, so they were drawn at random.
    missing: list[str] = []
    # A ready graph was saved with this IR version, before it was lowered.
    saved_ir_version: int | None = None
    # Its factory gave other weights when it was called again, or its callable other answers.
    is_unseeded: bool = False
    # A callable has this many examples. If the factory gave something else, the text says what.
    examples: int = 0
    not_callable: str = ""


class MadeUp(Record):
    """An input of a ready graph, for which Paceline makes up the values."""

    dtype: str
    shape: list[int]
    # If the input is a sequence, it has this many tensors.
    items: int = 0
    # Made-up integers stay below this.
    limit: int = 0
    # If an operator reads the input as a setting, these are the only values that it accepts.
    values: list[int | float] | None = None


class InputFacts(Facts):
    shapes: dict[str, list[int]]
    decode_steps: int = 0
    made_up: dict[str, MadeUp] = {}


class ReferenceFacts(Facts):
    # The graph gives other answers at each call, so only a seeded first call can be checked.
    is_random: bool = False


class TrainingFacts(ReferenceFacts):
    """What a reference saw of a module's step. `is_random` leaves dropout aside."""

    # Eager mode, in the cell's precision, gave each tensor this far from its value in fp64.
    rounding: dict[str, float]
    # The backward pass reaches the parameters in this order.
    order: list[str]
    # Dropout meets this many values at each probability.
    dropout: dict[str, int]
    # These lines of source cut a tensor off from its gradient, at these places.
    detached: dict[str, str]
    # These backward functions of the user's own lie between the loss and each parameter.
    custom: dict[str, list[str]]


class LossTotals(Record):
    """The totals that the loss modes need. They are not averaged, so batches add up exactly."""

    loss: float = 0.0
    tokens: float = 0.0
    # These two cover the sequences with a token: the sum of their mean losses, and their number.
    sequence_means: float = 0.0
    sequences: int = 0
    rows: int = 0
    width: int = 0


class LossFacts(Facts):
    totals: LossTotals


class LabelledRecords(Record):
    """The records of a labelled file. Two texts that are embedded have a row each."""

    lines: list[int]
    labels: list[str]
    rows: list[dict[str, list[int]]]


class RecordFacts(Facts):
    # These are the names that the model's config gives its outputs.
    classes: list[str]
    # It is empty unless the model gives embeddings.
    pooling: str
    padding: int


class WeightFacts(Facts):
    # These parts differ from the baseline's by these relative errors, and no check reaches them.
    unchecked: dict[str, float]


class BuildFacts(Facts):
    wheel: str = ""


class EnvironmentFacts(Facts):
    python_version: str
    packages: dict[str, str]
    wheel_needs: list[str] = []


class CompileFacts(Facts):
    file: str
    seconds: float
    fusions: dict[str, int]
    # This is None if the runtime does not show what it fused.
    fused_attention: int | None = None
    # A user would ship the graph that was compiled, or else this file, or else `file`.
    ships_source: bool = False
    shipped: str = ""


class Distributions(Record):
    """How a language model's next-token distributions differ from the reference's."""

    positions: int
    # This is the mean over the positions, in nats.
    kl_divergence: float
    # At so many, it has the same top token; and at so many, that or one that is nearly as likely.
    same_top: int
    near_top: int
    # A server gave only its greedy text, so the divergence is not known.
    is_of_text: bool = False


class Agreement(Record):
    """How closely a cell's outputs agree with a reference's, on the worst set of inputs."""

    rel_error: float
    worst_output: str
    mismatch: str = ""
    # This is what is held to the tolerance. It is above `rel_error` if a few values are far off,
    # and 0 for logits that are judged only as distributions.
    error: float
    outliers: str = ""
    worst_set: str = ""
    distributions: Distributions | None = None
    had_other_inputs: bool = False


class NewInputs(Record):
    """The shortest call on values that the worker had not seen, and the shortest repeat of one."""

    first_ms: float
    again_ms: float
    gains_by_repeats: bool


class LateAnswers(Agreement):
    calls: int
    overwritten: list[str] = []
    new_inputs: NewInputs | None = None


class Diagnosis(Record):
    """Why a cell's answers are wrong. It has no node if no one node is at fault."""

    node: str = ""
    operator: str = ""
    cause: str = ""
    # It is the reference that is wrong there, and the verify job has stored corrected outputs.
    overrules: bool = False


class VerifyFacts(Facts, Agreement):
    runtime_version: str
    runtime_path: str
    provider: str
    threads: int
    precision: str
    card: dict[str, str] | None = None
    peak_memory_bytes: int
    device_memory_bytes: int | None = None
    # The runtime changed these inputs.
    overwritten: list[str] = []
    # The graph draws random numbers, so only its first, seeded call was checked.
    is_random: bool = False
    # This is None if the cell runs the baseline's model, or if there is none to compare with.
    baseline: Agreement | None = None
    # These outputs are a weak check, because their reference is empty or repeats one value.
    thin: list[str] = []
    # These are no check at all: they are always empty, or all the outputs are thin.
    unseen: list[str] = []
    # These precisions are built into its own graph, and into the baseline's.
    built_in: tuple[str, str] = ("fp32", "fp32")
    diagnosis: Diagnosis | None = None
    # A training step takes this many rows, with this many tokens that are no padding.
    rows: int = 0
    tokens: int = 0


class Machine(Record):
    cpu: str
    hardware: str
    system: str
    affinity: list[int]
    governor: str | None
    load: float
    # These are shares of the machine's CPU time during the heat, if the system reports them.
    steal: float | None = None
    foreign: float | None = None
    # In this share of the scheduler's periods, a container's limit on CPU time stopped it.
    throttled: float | None = None


class SidesFacts(Facts):
    """The facts common to heats and profiles. `sides` numbers the sides; 0 is the baseline."""

    sides: list[int]
    failures: dict[int, str] = {}

    @property
    def complete(self) -> bool:
        return not self.failures


class ColdStartFacts(Record):
    """How a heat's cold starts ended."""

    seconds: float = 0.0
    is_settled: bool = True
    failures: dict[int, str] = {}
    # The failures fail their cells: a gate needs the cold starts, or the branch alone has none.
    is_fatal: bool = False


class HeatFacts(SidesFacts):
    id: str
    started: str
    seconds: float
    schedule: Literal["turns", "processes"]
    machine: Machine
    card_ids: dict[int, str] = {}
    # This says why the latest process pairs ran whole calls only. It is empty if they were sliced.
    why_whole: str = ""
    pairs: int = 0
    # `budget_s` is the largest budget so far. A heat is settled if more time would decide nothing.
    budget_s: float = 0.0
    is_settled: bool = False
    # It was timed in a run of this many comparisons, and is judged as one of those ever after.
    comparisons: int = 1
    # It had these ids before it gained pairs.
    earlier_ids: list[str] = []
    cold_starts: ColdStartFacts | None = None
    # The soak test was given this long a pair, and all its pairs took this long.
    soak_limit_s: float = 0.0
    soak_seconds: float = 0.0
    is_soak_settled: bool = True
    # Of those seconds, this many came from the budget, to make enough calls to see a stall.
    stall_search_s: float = 0.0
    # This compares each side's answers after timing with those that it gave when it was verified.
    late_answers: dict[int, LateAnswers] = {}

    @property
    def complete(self) -> bool:
        return not (self.failures or (self.cold_starts and self.cold_starts.is_fatal))

    @property
    def is_undecided(self) -> bool:
        """Say whether more time could decide anything that gates."""
        are_starts_settled = not self.cold_starts or self.cold_starts.is_settled
        return not (self.is_settled and self.is_soak_settled and are_starts_settled)


class ExtensionFacts(Facts):
    # A side failed in one of its heats.
    has_failures: bool = False

    @property
    def complete(self) -> bool:
        return not self.has_failures


class SlicedCall(Record):
    """One call that was interleaved with the other side's, in nanoseconds."""

    # This is the time from start to end, less the time for which the process was stopped.
    wall_ns: int
    # This is the process's time on the calling thread's CPU. It misses part of a call that
    # `waited`, meaning one that slept, blocked, or left much of that CPU to other threads.
    cpu_ns: int
    waited: bool
    # One of its stops found it reading the clock.
    on_clock: bool = False
    # These are as in WorkerSamples, with the median of each time.
    times: dict[str, int] = {}
    beside_ns: int = 0


class WorkerSamples(Record):
    """One process's raw samples, in nanoseconds."""

    warmup: list[int] = []
    # The first `lead_in` samples of each turn refill the caches, and do not count as latencies.
    lead_in: int = 0
    turns: list[list[int]] = []
    peak_memory_bytes: int = 0
    # Call i of both sides ran in the same round. These give the ratio, and are not latencies.
    sliced: list[SlicedCall] = []
    # If the scenario issued the turns, each turn's calls were completed in this time.
    spans: list[int] = []
    # For each time that the scenario notes, these are its values in each turn.
    times: dict[str, list[list[int]]] = {}
    # A sample may be only a part of its call. The rest of the calls took this long.
    beside_ns: int = 0
    # Each point has the calls since the warm-up, the resident bytes and the allocated bytes.
    memory: list[tuple[int, int, int]] = []
    # This was its peak after the first call.
    first_peak_bytes: int = 0
    # Only a cold start has these. Its first call is one for each shape, if it mixes shapes.
    load_ns: int = 0
    first_call_ns: int = 0
    artifact_bytes: int = 0
    # It is None if there is no card, and 0 if its driver does not tell.
    device_memory_bytes: int | None = None

    @property
    def calls(self) -> int:
        return sum(map(len, self.turns)) + len(self.sliced)

    @property
    def sampled_ns(self) -> int:
        whole_ns = sum(self.spans) or sum(map(sum, self.turns))
        return whole_ns + sum(call.wall_ns for call in self.sliced)

    @property
    def spent_ns(self) -> int:
        return self.sampled_ns + self.beside_ns + sum(call.beside_ns for call in self.sliced)

    @property
    def latencies_ms(self) -> list[float]:
        """List the time of each whole call after the warm-up and the lead-in, in order."""
        return [ns / 1e6 for turn in self.kept() for ns in turn]

    def times_ms(self, name: str) -> list[float]:
        return [ns / 1e6 for turn in self.times[name] for ns in turn]

    def kept(self) -> list[list[int]]:
        return [turn[self.lead_in :] for turn in self.turns]


class Samples(Record):
    format: Literal[1] = 1
    # Each process pair maps a side to its worker's samples. Turn i of each ran in the same round.
    pairs: list[dict[int, WorkerSamples]]
    # In each of these, every side loaded the file that a user would ship, in a fresh process.
    cold_starts: list[dict[int, WorkerSamples]] = []
    # Each of these pairs lived long, and made whole calls.
    soak: list[dict[int, WorkerSamples]] = []
    # Earlier heats' pairs lay this far from their own heat's log ratio.
    borrowed: list[float] = []


class Node(Record):
    name: str
    operator: str
    provider: str
    calls: float  # This is counted per inference.


class Profile(Record):
    """One side's time in each node, in microseconds per inference."""

    format: Literal[1] = 1
    nodes: list[Node]
    # This is indexed by process pair, then round, then node.
    self_us: list[list[list[float]]]
    # This is the time in the call but outside the runtime's executor, by pair and round.
    outside_us: list[list[float]]
    # This is the executor's time in no node, with the profiler's own cost, by pair and round.
    between_us: list[list[float]] = []
    # These describe one inference on an accelerator. They are None if no kernel was captured.
    device_busy_us: float | None = None
    device_idle_us: float | None = None
    copy_us: float | None = None

    @cached_property
    def by_round(self) -> Any:
        """Return `self_us` as one array, with a row for each round and a column for each node."""
        import numpy as np

        return np.array([times for pair in self.self_us for times in pair])
