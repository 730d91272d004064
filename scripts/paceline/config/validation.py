"""Turn a raw config into a Config, or into messages that name each key and its fix."""

import difflib
import math
import os
import re
import reprlib
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from paceline.config import catalog
from paceline.config.devices import Device
from paceline.config.keys import Branch, Config, Model
from paceline.config.options import options_section
from paceline.config.packages import local_path, requirement_problem
from paceline.config.sections import Text
from paceline.config.shapes import MOST_CELLS, shape_label, size_problem
from paceline.plugins import Runtime, Scenario
from paceline.plugins.loading import Plugins, load_plugins
from paceline.plugins.metric import ALWAYS_GATED, SUITE
from paceline.support.credentials import redact, redacted
from paceline.support.errors import PacelineError, suggest


class ConfigError(PacelineError):
    def __init__(self, problems: Iterable[str]) -> None:
        lines = [f"  {redact(problem)}" for problem in dict.fromkeys(problems)]
        super().__init__("\n".join(["the config needs a fix:", *lines]))


def validate(raw: Mapping[str, Any]) -> Config:
    try:
        config = Config.model_validate(raw, context=plugins_named_in(raw))
    except ValidationError as error:
        raise ConfigError(map(_explain, error.errors())) from None
    expanded = catalog.expand(config)
    if problems := list(_problems(config, expanded)):
        raise ConfigError(problems)
    return expanded


def plugins_named_in(raw: Mapping[str, Any]) -> Plugins:
    """Load the config's plug-ins. This comes first, since they say which devices are valid."""
    try:
        files = (
            TypeAdapter(list[Text]).validate_python(raw["plugins"]) if raw.get("plugins") else []
        )
    except ValidationError as error:
        raise ConfigError(_explain(e, "plugins") for e in error.errors()) from None
    return load_plugins(files)


def _explain(error: ErrorDetails, within: str = "") -> str:
    location, value = error["loc"], error["input"]
    shown = _shown(value, location)
    key = within + "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in location
    )
    match error["type"]:
        case "extra_forbidden":
            fix = f"unknown key; {suggest(location[-1], _keys_at(location[:-1]))}"
        case "missing":
            fix = "this key is required"
        case "string_type" if not isinstance(value, list | dict | None):
            fix = f"YAML read this as {shown}, not as text; put it in quotes, as you typed it"
        case "literal_error":
            choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            word = value if isinstance(value, str) else shown
            fix = f"`{word}` is not supported; {suggest(word, choices)}"
        case "value_error":
            fix = str(error["ctx"]["error"])
        case "list_type" if key.endswith(".inputs"):
            fix = "must be a list of names; for a file of your own inputs, use `input_file`"
        case "list_type":
            fix = "must be a list: put it in [brackets], or start each entry with `- `"
        case "dict_type" if key == ".gates":
            fix = "must map each metric to its threshold, as in {peak_memory: 0.05}"
        case "model_type" | "dict_type":
            fix = f"must be a mapping of `key: value`, not {shown}"
            if keys := _keys_at(location):
                fix += f"; its keys are: {', '.join(keys)}"
        case "string_pattern_mismatch":
            fix = "must be one line of text"
        case "greater_than" | "float_parsing" if location[-1] == "up_to":
            fix = f"must be a ratio above 1, such as 1.15 for 15% worse, not {shown}"
        case kind if kind.startswith("date_"):
            fix = f"must be a date, written as in 2027-03-01, not {shown}"
        case "greater_than_equal":
            fix = f"{shown} is too small; the nearest valid value is {error['ctx']['ge']:g}"
        case "less_than" | "float_parsing" if _is_a_fraction(location):
            fix = f"must be a fraction, such as 0.02 for 2%, not {shown}"
        case _:
            fix = f"{error['msg'][0].lower()}{error['msg'][1:]}, not {shown}"
    return f"{key.lstrip('.') or 'config'}: {fix}"


def _shown(value: object, location: Sequence[str | int]) -> str:
    if "setup" in location or "build" in location:
        return f"a {'mapping' if isinstance(value, dict) else type(value).__name__}"
    # It is redacted first, since half of a URL would not be recognised.
    is_nested = isinstance(value, list | dict)
    return reprlib.repr(redacted({"": value})[""]) if is_nested else repr(value)


def _is_a_fraction(location: Sequence[str | int]) -> bool:
    return location[-1] in ("threshold", "confidence", "margin") or location[0] == "gates"


def _keys_at(location: Sequence[str | int]) -> list[str]:
    """List the keys of the section at a location, or none if no section is there."""
    annotation: Any = Config
    for part in location:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            annotation = getattr(annotation.model_fields.get(str(part)), "annotation", None)
        else:
            annotation = (get_args(annotation) or [None])[-1]
        if type(None) in get_args(annotation):
            annotation = get_args(annotation)[0]
    return list(getattr(annotation, "model_fields", []))


def _problems(written: Config, config: Config) -> Iterator[str]:
    """Check `config`, which has suites expanded. Messages number the models as in `written`."""
    cells = sum(
        len(branch.devices or config.devices)
        * sum(len(m.shapes or [0]) * len(m.scenarios) for m in config.models_of(branch))
        for branch in config.branches
    )
    if cells > MOST_CELLS:
        yield f"it has {cells:,} cells, past the limit of {MOST_CELLS:,}; split it into several"
        return
    for section in ("models", "branches", "devices"):
        for name in _repeated(entry.name for entry in getattr(config, section)):
            yield f"{section}: two entries are named `{name}`; give each a `name` of its own"
    for index, entry in enumerate(written.models):
        for model in catalog.members(entry):
            yield from _model_problems(model, f"models[{index}]")
            if model.evaluate and model.kind.is_scored and not model.tokenizer:
                lack = "no config.json lies beside the graph, so name its Hub id or folder"
                yield f"models[{index}].evaluate.tokenizer: {lack}"
        yield from _scenario_problems(entry, config.loaded, f"models[{index}].scenarios")
        yield from _unfit(entry, f"models[{index}]")
    for index, branch in enumerate(config.branches):
        yield from _branch_problems(config, branch, f"branches[{index}]")
    for index, device in enumerate(config.devices):
        yield from _device_problems(device, f"devices[{index}]")
    yield from _gate_problems(config)
    for index, waiver in enumerate(config.waivers):
        if waiver.metric not in (metrics := config.loaded.metrics):
            hint = suggest(waiver.metric, metrics)
            yield f"waivers[{index}].metric: there is no `{waiver.metric}`; {hint}"
    if config.quality.data:
        yield from _file_problems(
            config.quality.data, "quality.data", (".jsonl", ".csv", ".parquet")
        )


def _gate_problems(config: Config) -> Iterator[str]:
    metrics, times = config.loaded.metrics, (*ALWAYS_GATED, SUITE)
    for name, threshold in config.gates.items():
        if name not in (known := [*metrics, SUITE]):
            yield f"gates.{name}: there is no such metric; {suggest(name, known)}"
        elif not threshold and name in ALWAYS_GATED:
            yield f"gates.{name}: it always gates; give it a wider threshold, or add a waiver"
        elif threshold >= 1 and (name in times or not metrics[name].higher_is_worse):
            yield f"gates.{name}: must be a fraction, such as 0.02 for 2%, not {threshold:g}"


def _unfit(model: Model, key: str) -> Iterator[str]:
    for name in model.unfit_keys:
        yield f"{key}.{name}: does not apply to {model.kind.title}; remove it"


def _model_problems(model: Model, key: str) -> Iterator[str]:
    kind, path = model.kind, Path(model.id).expanduser()
    yield from (f"{key}.{name}: {problem}" for name, problem in kind.problems(model))
    yield from _evaluation_problems(model, f"{key}.evaluate")
    if kind.is_code:
        yield from _unfit(model, key)
        return
    suffixes = tuple(suffix for each in model.loaded.kinds.values() for suffix in each.suffixes)
    if model.id.startswith(catalog.SUITE):
        suites = [catalog.SUITE + name for name in catalog.catalog()["suites"]]
        yield f"{key}.id: there is no `{model.id}`; {suggest(model.id, suites)}"
    elif model.file and (path.exists() or model.id.lower().endswith(suffixes)):
        yield f"{key}.file: it is for a Hub id; give a local file's own path as the `id`"
    elif model.file and not kind.suffixes:
        yield f"{key}.file: `{model.file}` must end in {' or '.join(suffixes)}"
    elif kind.suffixes and not model.file and not path.is_file():
        yield f"{key}.id: {_missing(path)}"
    elif not kind.suffixes and path.is_file():
        files = f"an {' or '.join(suffixes)} file"
        yield f"{key}.id: {path} is a file; give {files}, a model's folder or a Hub id"
    elif model.id.startswith((".", "/", "~")) and not path.exists():
        yield f"{key}.id: {_missing(path)}"
    if model.revision and path.is_dir():
        yield f"{key}.revision: {path} is a local folder, which has no revisions; remove it"
    if model.input_file:
        endings = (".npz", ".txt") if kind.task or "task" in kind.keys else (".npz",)
        yield from _file_problems(model.input_file, f"{key}.input_file", endings)
        if model.shapes and model.input_file.lower().endswith(".npz"):
            yield f"{key}.shapes: the arrays of `input_file` have their own sizes; remove it"
    yield from _shape_problems(model, key)


def _evaluation_problems(model: Model, key: str) -> Iterator[str]:
    if not (evaluate := model.evaluate):
        return
    if not model.kind.is_scored:
        yield f"{key}: it is for checkpoints and .onnx graphs, and not for {model.kind.title}"
    if all(getattr(model.loaded.scenarios.get(c.name), "trains", False) for c in model.scenarios):
        yield f"{key}: a cell that trains is not scored, so add the scenario `single`"
    yield from _file_problems(evaluate.data, f"{key}.data", (".csv", ".jsonl", ".parquet"))
    for file in evaluate.own_metrics.values():
        yield from _file_problems(str(file), f"{key}.metrics", (".py",))


def _shape_problems(model: Model, key: str) -> Iterator[str]:
    shapes, known = model.shapes or [], model.kind.sizes
    defaults = {axis: size for axis, size in known.items() if size}
    for label in _repeated(shape_label(defaults | shape) for shape in shapes):
        yield f"{key}.shapes: {label} is listed twice"
    for shape in shapes:
        # Free sizes may belong to different inputs, so those tensors are checked later.
        elements = math.prod(shape.values()) if known else max(shape.values())
        if problem := size_problem(shape_label(shape), elements):
            yield f"{key}.shapes: {problem}"
    named = {"shapes": [a for shape in shapes for a in shape], "dynamic_axes": model.dynamic_axes}
    for field, axes in named.items() if known else ():
        for axis in (axis for axis in axes or [] if axis not in known):
            yield f"{key}.{field}: unknown size `{axis}`; {suggest(axis, known)}"


def _scenario_problems(model: Model, plugins: Plugins, key: str) -> Iterator[str]:
    for index, choice in enumerate(model.scenarios):
        if not (scenario := plugins.scenarios.get(choice.name)):
            hint = suggest(choice.name, plugins.scenarios)
            yield f"{key}: `{choice.name}` is not supported; {hint}"
            continue
        if scenario.mixes_shapes and any(len(m.shapes or []) < 2 for m in catalog.members(model)):
            yield f"{key}: `{choice.name}` needs the model to have two or more `shapes`"
        yield from _unknown_options(scenario, choice.options, f"{key}[{index}]")
        try:
            options_section(scenario).model_validate(choice.options)
        except ValidationError as error:
            yield from (_explain(found, f"{key}[{index}]") for found in error.errors())


def _device_problems(device: Device, key: str) -> Iterator[str]:
    runtime, target = device.plugin, device.target
    yield from _unknown_options(runtime, device.options.model_extra or {}, f"{key}.options")
    if target not in runtime.targets:
        yield f"{key}.target: {runtime.name} has no `{target}`; {suggest(target, runtime.targets)}"
        return
    if device.precision not in (precisions := runtime.targets[target].precisions):
        yield (
            f"{key}.precision: {runtime.name} has no `{device.precision}` on {target}; "
            f"choose from: {', '.join(precisions)}"
        )
    for option, problem in runtime.option_problems(device.settings()):
        yield f"{key}.options.{option}: {problem}"
    if device.resources.exclusive == "gpu" and device.hardware == "cpu":
        yield f"{key}.resources.exclusive: a CPU device needs its whole node; remove it"


def _unknown_options(plugin: Runtime | Scenario, given: Iterable[str], key: str) -> Iterator[str]:
    for option in (option for option in given if option not in plugin.options):
        hint = suggest(option, plugin.options)
        if not hint.startswith("did"):
            hint = f"{plugin.name}'s options are: {', '.join(plugin.options) or 'none'}"
        yield f"{key}.{option}: unknown key; {hint}"


def _file_problems(name: str, key: str, suffixes: Sequence[str]) -> Iterator[str]:
    path = Path(name).expanduser()
    if not path.is_file():
        yield f"{key}: {_missing(path)}"
    elif path.suffix.lower() not in suffixes:
        yield f"{key}: {path} must end in {' or '.join(suffixes)}"


def _branch_problems(config: Config, branch: Branch, key: str) -> Iterator[str]:
    if branch.python and (branch.pip or branch.git):
        yield f"{key}: `python` is used as it is, so it cannot go with `pip` or `git`"
    if branch.python and not shutil.which(os.path.expanduser(branch.python)):
        yield f"{key}.python: {branch.python} is not a program; give the path of bin/python"
    for index, requirement in enumerate(branch.pip):
        if (path := local_path(requirement)) and not path.exists():
            yield f"{key}.pip[{index}]: {_missing(path)}"
        elif not path and (problem := requirement_problem(requirement)):
            yield f"{key}.pip[{index}]: {problem}"
    yield from _conda_problems(config, branch, f"{key}.conda")
    devices = [device.name for device in config.devices]
    for name in (name for name in branch.devices or [] if name not in devices):
        yield f"{key}.devices: no device is named `{name}`; {suggest(name, devices)}"
    yield from _setting_problems(config, branch, f"{key}.device_settings")
    targets = dict.fromkeys(name for m in config.models for name in (m.name, m.family) if name)
    for name in (name for name in branch.models if name not in targets):
        yield f"{key}.models.{name}: no model or family has this name; {suggest(name, targets)}"
    originals = {model.name: model for model in config.models}
    for model in config.models_of(branch):
        if model != originals.get(model.name):
            yield from _model_problems(model, f"{key}.models.{model.name}")


def _conda_problems(config: Config, branch: Branch, key: str) -> Iterator[str]:
    runtimes = [d.plugin for d in config.devices if d.name in (branch.devices or [d.name])]
    if branch.conda and not (branch.checkout or any(runtime.serves for runtime in runtimes)):
        yield f"{key}: it gives a server's programs, and no device of the branch runs one"
    if branch.conda and branch.git and any(runtime.build_command for runtime in runtimes):
        yield f"{key}: `git` gives this branch's programs already; remove one of the two"
    for index, requirement in enumerate(branch.conda):
        if not re.fullmatch(r"\w[\w.+-]*( ?[=<>!~][\w.*+!=<>~,| -]*)?", requirement):
            yield f"{key}[{index}]: write a package of conda-forge, such as llama.cpp=9222=cpu*"


def _setting_problems(config: Config, branch: Branch, within: str) -> Iterator[str]:
    devices = {device.name: device for device in config.devices}
    for name in branch.device_settings:
        key = f"{within}.{name}"
        if name not in devices:
            yield f"{key}: no device has this name; {suggest(name, devices)}"
            continue
        if name not in (branch.devices or devices):
            yield f"{key}: the branch's `devices` leave this one out"
        try:
            own = branch.set_up(devices[name])
        except ValidationError as error:
            yield from (_explain(found, key) for found in error.errors())
            continue
        yield from _device_problems(own, key)
        if own.place != devices[name].place:
            yield f"{key}.options: they move it to other hardware, where no heat can compare it"


def _missing(path: Path) -> str:
    siblings = [entry.name for entry in path.parent.glob("*")]
    close = difflib.get_close_matches(path.name, siblings, n=1, cutoff=0.75)
    hint = "paths are relative to the working directory"
    if close:
        hint = f"did you mean `{path.with_name(close[0])}`?"
    return f"{path} does not exist; {hint}"


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]
