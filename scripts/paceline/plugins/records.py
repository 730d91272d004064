"""The records and errors that pass between Paceline and a runtime plug-in."""

from __future__ import annotations

from typing import Any, Final, Literal, TypedDict, get_args

# What each inference is called in a trace. It is ONNX Runtime's name, and the others are given it.
CALL_MARK = "model_run"
# Of a decoder's graph: each `present` output is the next step's `past` input.
PAST, PRESENT = "past_key_values.", "present."
# Beside a decoder's inputs: the tokens that its decode steps are fed, one column a step.
NEXT_TOKENS = "next_tokens"
DEFAULT_NEW_TOKENS = 16
# Among the inputs of a model that only its engine can tokenise: the text of each row.
TEXT = "text"
# In a row of a server's log probabilities, this stands for each token that it did not name.
UNSAID = float("inf")
# An encoder-decoder's prefill gives these two, and each of its steps reads them unchanged.
CROSS, ENCODED = "cross_key_values.", "encoder_hidden_states"
# These are its two graphs, and the input of either that takes the decoder's tokens.
PREFILL_GRAPH, STEP_GRAPH, DECODER_IDS = "prefill", "step", "decoder_input_ids"
# A reference's logits for each decode step have this name, followed by the step's number.
STEP_LOGITS = "logits of step "
# Beside a torch program, whose own inputs and outputs have no names.
SIGNATURE = "signature.json"
# The formats that the built-in plug-ins know. A callable is exported as no graph.
ONNX, PROGRAM = "onnx", "pt2"
# A server takes a GGUF file, or the model's own file or folder.
GGUF, AS_SAVED = "gguf", "as-saved"
CALLABLE: Final = "callable"
# What is trained is the Python module itself.
MODULE = "module"
LossMode = Literal[
    "token-mean",
    "sequence-mean-token-mean",
    "seq-mean-token-sum",
    "sequence-mean-token-scale",
    "sequence-mean-token-sum-norm",
]
LOSS_MODES: tuple[str, ...] = get_args(LossMode)
# A card's driver ends in these words if it computes on the CPU.
SOFTWARE_DRIVER = "a software driver"
# A worker finds a folder here that is removed when it ends.
SCRATCH_VARIABLE = "PACELINE_SCRATCH"
MODEL = "model.onnx"
INPUTS = "inputs.npz"
EXPECTED = "expected.npz"
# Beside a factory's export, this folder has its inputs and the module's answers to them.
EXAMPLE = "example"
# Each further set of inputs has a folder of its name in this one.
SETS = "sets"
RESEEDED, RESEEDED_AGAIN, SHIFTED, ANY_TOKENS = (
    "reseeded",
    "reseeded-again",
    "shifted",
    "any-tokens",
)


class Refusal(Exception):
    """The runtime cannot do what was asked, and the message says why."""


class Absent(Refusal):
    """This machine, or this build of the runtime, lacks the device."""


class DeviceSettings(TypedDict):
    runtime: str
    target: str
    precision: str
    threads: int
    options: dict[str, Any]


class TransformerHints(TypedDict):
    """Sizes for attention fusion; 0 leaves the runtime to find them in the graph."""

    heads: int
    hidden_size: int


class _GraphChoices(TypedDict, total=False):
    # It is the user's own file.
    is_ready: bool
    # A runtime's optimised copy of it may not load again.
    is_fragile: bool
    # These are a ready graph's own file, of which `path` is our copy, and the IR version in it.
    saved: str
    saved_ir_version: int
    # It was cut out of a graph to find a fault, so it need not have anything to quantise.
    is_piece: bool
    # All compiles in this cache share this folder, for what must not differ between them by luck.
    shared_folder: str


class GraphInfo(_GraphChoices):
    path: str
    ir_version: int | None
    opset: int | None
    precision: str
    transformer: TransformerHints | None
    # The arrays that it will be fed, where the compile is for one shape.
    inputs: str | None


class _CompileDetails(TypedDict, total=False):
    # Without this, the whole call of `compile` is timed.
    seconds: float
    warnings: list[str]
    # The name of an ONNX file in the folder that shows which operators the runtime fused.
    optimised_graph: str
    # It tried to fuse attention, so an encoder with no fused attention deserves a warning.
    fuses_attention: bool
    # What a user would ship, if not `file`: the graph's own path, or a file in a subfolder.
    shipped: str


class Compiled(_CompileDetails):
    # The name of the file in the folder that `load` will be given.
    file: str


class Turn(TypedDict):
    """The samples of a turn that a scenario issued itself, in nanoseconds."""

    latencies: list[int]
    # The calls were completed at a rate of their number over this time.
    span_ns: int
    # It also made this many calls that it did not time, such as one to refill the caches.
    untimed: int
    warning: str


class Card(TypedDict):
    name: str
    id: str
    driver: str


class Identity(TypedDict):
    """What the loaded runtime says of itself, as against what the config asked for."""

    runtime_version: str
    runtime_path: str
    provider: str
    threads: int
    precision: str
    card: Card | None
