"""What a kind of model is told, and what it answers.

A field enters its job's digest unless it is `incidental`: such a field says where things are or how
long to wait, and does not change the product.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from paceline.plugins.records import MODEL, ONNX


def incidental(default: Any) -> Any:
    return field(default=default, compare=False)


@dataclass(frozen=True)
class Source:
    """The files of a model, pinned to one version."""

    version: str  # a Hub commit, or a digest of the local files or of a factory's environment
    files: tuple[str, ...] = incidental(())
    location: str = incidental("")
    size_bytes: int = incidental(0)
    is_on_hub: bool = False
    # If the model is one file, its copy has this name.
    entry: str = ""
    trust_remote_code: bool = False
    has_random_weights: bool = False
    task: str = incidental("")  # This is inferred from the model's config.json.
    # It is this file of its Hub commit, and runs at this shape unless it is given one.
    hub_file: str = ""
    usual_shape: dict[str, int] = field(default_factory=dict, compare=False)
    # An encoder-decoder can also generate, in this task.
    generation: str = incidental("")
    # The model is built from the layers of this package, which gets an environment of its own.
    library: str = incidental("")
    # Of a Hub commit's files, these hold the weights of further layers, which older locks lack.
    modules: tuple[str, ...] = ()
    # Its remote code lies in these other repositories, each with its commit and its files.
    code: dict[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)


@dataclass(frozen=True)
class UserFile:
    digest: str
    path: str = incidental("")


@dataclass(frozen=True)
class KindCode:
    """The plug-in that does a job."""

    name: str = ""
    digest: str = ""
    source: tuple[str, str] = incidental(("", ""))


@dataclass(frozen=True)
class Export:
    opset: int | None
    format: str = ONNX
    kind: KindCode = KindCode()
    is_ready: bool = False
    # The config names no opset, so an exporter may declare the oldest that its graph needs.
    may_be_older: bool = False
    task: str | None = None
    inputs: tuple[str, ...] | None = None
    # `torchscript` and `dynamo` write ONNX; `torch` writes a program, in the given precision.
    exporter: str | None = None
    attention: str | None = None
    packages: tuple[str, ...] = ()
    dynamic_axes: tuple[str, ...] = ()
    fixed_sizes: dict[str, int] = field(default_factory=dict)
    precision: str = "fp32"
    factory: str = ""
    loss: str = ""
    # In the format `module`, these are the scenario's options.
    training: dict[str, Any] = field(default_factory=dict)
    # An encoder-decoder has one graph for its prefill, and another for its steps.
    graph: str = ""
    # A callable is its own reference, and may round in another way on another kind of CPU.
    hardware: str = ""
    # If a callable fails on the baseline's examples, it is given its own.
    may_take_own_examples: bool = False


@dataclass(frozen=True)
class Inputs:
    shape: dict[str, int]
    kind: KindCode = KindCode()
    task: str | None = None
    names: tuple[str, ...] | None = None
    packages: tuple[str, ...] = ()
    file: UserFile | None = None
    graph: str = ""
    # A server is sent no padding, so each of its prompts has the whole length.
    is_padded: bool = True
    # With these options of its scenario, it is a batch with labels, and has no answers.
    training: dict[str, Any] = field(default_factory=dict)


class Pin(NamedTuple):
    """The files that a model needs. The other fields go into its Source."""

    files: Sequence[str]
    # These files would be read if they were there, so a result is stale once one appears.
    watched: Sequence[str] = ()
    # Its weights take this much memory, if that is more than its files hold.
    weights_bytes: int = 0
    task: str = ""
    generation: str = ""
    library: str = ""
    usual_shape: dict[str, int] = {}
    # Its remote code lies in these other repositories of the Hub.
    code_from: Sequence[str] = ()


class Use(NamedTuple):
    """What a cell wants of an export."""

    format: str
    # These are the device's, unless the model names an opset.
    opset: int
    precision: str
    task: str
    shape: dict[str, int]
    # Its scenario mixes several shapes.
    is_mixed: bool
    # The baseline is another model, whose examples it is to answer.
    has_baseline: bool


@dataclass(frozen=True)
class Request:
    # This is the copy of the model's file or folder.
    model: Path
    source: Source
    # It is an Export for `export`, and an Inputs for `feed` and `weights`.
    spec: Any
    # The method writes here.
    folder: Path
    # The baseline's inputs lie in this folder, if its model is another one.
    baseline: Path | None = None
    # A kind that `is_ready` or `is_code` is fed from this export, with these facts.
    export: Path | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    # A factory's code must lie in this environment, unless that is the user's own.
    venv: Path | None = None
    # This folder holds the package that the Source names as its `library`.
    library: Path | None = None
    programs: Path | None = None
    # For `weights`, these are the files of the checked inputs, by task.
    checked: dict[str, list[Path]] = field(default_factory=dict)


@dataclass
class Exported:
    # This is the file that a runtime is given. Unless its path is absolute, it is in the folder.
    file: str = MODEL
    warnings: list[str] = field(default_factory=list)
    # These are shown in the cell's recipe.
    versions: dict[str, str] = field(default_factory=dict)
    # This is read from the file. By default it is the spec's.
    precision: str = ""
    # The rest are as in ExportFacts.
    encoder: tuple[int, int] | None = None
    left_out: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    is_unseeded: bool = False
    examples: int = 0
    not_callable: str = ""
