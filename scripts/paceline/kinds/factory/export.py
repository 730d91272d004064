"""Build a user's own module, run it and export it. It runs in the branch's environment."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from paceline.kinds._torch.saving import save
from paceline.plugins import Exported, Request
from paceline.plugins.interference import shifted
from paceline.plugins.records import EXAMPLE, EXPECTED, INPUTS, SHIFTED
from paceline.prepare.models.further_inputs import Arrays, scaled, write_sets
from paceline.support.arrays import load_arrays, save_arrays
from paceline.support.errors import PacelineError
from paceline.support.factories import (
    RETURNS,
    imported,
    is_callable_with_examples,
    kind_of,
)

Tensors = dict[str, torch.Tensor]
UNSEEDED = (
    "its weights are random and unseeded, so they differ in each build: call torch.manual_seed "
    "in the factory, or load trained ones"
)


class Flat(torch.nn.Module):
    """The user's module, with the flat inputs and outputs that exporters need."""

    def __init__(self, module: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self.names = module, names
        # The module writes into these inputs. It gets copies, so that all calls do the same work.
        self.copied: set[str] = set()
        self.by_name = goes_by_name(module, names)

    def named(self, *inputs: torch.Tensor) -> Tensors:
        given = zip(self.names, inputs, strict=True)
        keywords = {name: t.clone() if name in self.copied else t for name, t in given}
        returned = self.module(**keywords) if self.by_name else self.module(*keywords.values())
        outputs = _tensors_in(returned, "")
        return {f"output_{n}" if n in self.names or n[0].isdigit() else n: t for n, t in outputs}

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.named(*inputs).values())


def goes_by_name(module: torch.nn.Module, names: list[str]) -> bool:
    """Names that `forward` does not know, as that of an nn.Sequential, go by position."""
    takes = inspect.signature(module.forward).parameters
    has_keywords = any(p.kind is p.VAR_KEYWORD for p in takes.values())
    has_positions = any(p.kind is p.VAR_POSITIONAL for p in takes.values())
    return bool(takes.keys() & set(names)) or (has_keywords and not has_positions)


def taken_by(module: torch.nn.Module, example: Tensors) -> Tensors:
    """Leave out the inputs that only the loss reads, such as labels."""
    takes = inspect.signature(module.forward).parameters
    if any(p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in takes.values()):
        return example
    if goes_by_name(module, list(example)):
        return {name: tensor for name, tensor in example.items() if name in takes}
    needed = sum(p.default is p.empty for p in takes.values())
    return dict(list(example.items())[:needed])


def export(request: Request) -> Exported:
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    spec, found = request.spec, Exported(versions={"torch (export)": torch.__version__})
    factory = imported(spec.factory, request.venv)
    module, example = built(factory, spec.factory)
    example = taken_by(module, example) if spec.loss else example
    found.is_unseeded = _weights_differ(module, built(factory, spec.factory)[0])
    found.warnings += [UNSEEDED] if found.is_unseeded else []
    if request.baseline:
        found.warnings += _take_values(example, load_arrays(request.baseline / INPUTS))
    flat, names = Flat(module, list(example)).eval(), list(example)

    def copies() -> tuple[torch.Tensor, ...]:
        """A module may write into its inputs."""
        return tuple(tensor.clone() for tensor in example.values())

    with torch.no_grad():
        if not (outputs := flat.named(*(used := copies()))):
            raise PacelineError(f"the module of `{spec.factory}` returns no tensor")
        expected = _as_arrays({name: tensor.clone() for name, tensor in outputs.items()})
        after = zip(example, used, strict=True)
        flat.copied = {name for name, tensor in after if _differ(tensor, example[name])}
        found.file = save(flat, copies(), names, list(outputs), request)
        # This comes last, so that a module which keeps state exports none from the further sets.
        _save_answers(flat, _as_arrays(example), expected, request.folder / EXAMPLE)
    return found


def _save_answers(flat: Flat, inputs: Arrays, expected: Arrays, folder: Path) -> None:
    def answer(_: str, arrays: Arrays) -> tuple[Arrays, Arrays]:
        return arrays, _as_arrays(flat.named(*map(torch.tensor, arrays.values())))

    folder.mkdir()
    save_arrays(folder / INPUTS, inputs)
    save_arrays(folder / EXPECTED, expected)
    write_sets(folder, {SHIFTED: shifted(inputs), **scaled(inputs)}, answer, expected)


def _as_arrays(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _differ(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    return not torch.equal(tensor.nan_to_num(), other.nan_to_num())


def built(factory: Callable[[], Any], name: str) -> tuple[torch.nn.Module, Tensors]:
    match returned := factory():
        case (torch.nn.Module() as module, Mapping() as example) if example:
            for key, value in example.items():
                if not (isinstance(key, str) and isinstance(value, torch.Tensor)):
                    kind = type(value).__name__
                    raise PacelineError(f"`{name}` gave the input {key!r} as a {kind}; {RETURNS}")
            return module.cpu(), {
                key: value.detach().cpu().contiguous() for key, value in example.items()
            }
    if is_callable_with_examples(returned):
        raise PacelineError(
            f"`{name}` returned a callable, which only a device with `runtime: python` can run"
        )
    raise PacelineError(f"`{name}` returned {kind_of(returned)}; {RETURNS}")


def _weights_differ(module: torch.nn.Module, again: torch.nn.Module) -> bool:
    def weights(of: torch.nn.Module) -> list[torch.Tensor]:
        every = (*of.parameters(), *of.buffers())
        return [t.detach().nan_to_num() for t in every if not torch.nn.parameter.is_lazy(t)]

    return not all(map(torch.equal, weights(module), weights(again)))


def _take_values(example: Tensors, baseline: Mapping[str, Any]) -> Iterator[str]:
    """Put the baseline's values in the example, so that both answers can be compared."""
    for name, own in example.items():
        given = baseline.get(name)
        if isinstance(given, np.ndarray) and given.shape == own.shape:
            example[name] = torch.from_numpy(given).to(own.dtype)
        else:
            lack = f"the baseline has no input `{name}` of shape {list(own.shape)}"
            yield f"{lack}, so the two are not fed the same"


def _tensors_in(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, list | tuple):
        value = value._asdict() if hasattr(value, "_asdict") else dict(enumerate(value))
    if isinstance(value, torch.Tensor):
        yield name or "output", value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors_in(item, f"{name}.{key}" if name else str(key))
