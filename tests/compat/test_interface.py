"""Every public name of the released interface is still there, and takes the same arguments."""

import importlib
import inspect
import subprocess
import sys
from unittest import mock

import pytest

from tests.projects import ROOT

# Made from the source of 27fe594: each module, with its names and their positional arguments.
LINES = (ROOT / "tests/stored/format-1/interface.txt").read_text().splitlines()
INTERFACE = {module: names.split(", ") for module, names in (x.split(": ") for x in LINES)}
RUNTIMES = ("onnxruntime", "openvino", "paddle")


def has_member(owner, name):
    declared = (vars(base).get("__annotations__", {}) for base in owner.__mro__)
    owner = owner() if owner.__name__ == "Options" else owner
    return hasattr(owner, name) or any(name in names for names in declared)


def problem_with(module, entry):
    path, _, arguments = entry.rstrip(")").partition("(")
    name, _, member = path.partition(".")
    if not hasattr(module, name) or (member and not has_member(getattr(module, name), member)):
        return "it is gone"
    if not entry.endswith(")"):
        return None
    found, old = getattr(module, name), arguments.split()
    function = getattr(found, member or "__init__") if inspect.isclass(found) else found
    if isinstance(function, property):
        return None
    renamed = {}
    if inspect.isfunction(function):
        renamed = inspect.getclosurevars(function).nonlocals.get("arguments", {})
    new = [
        p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")
    ]
    if [renamed.get(argument, argument) for argument in old] != [p.name for p in new[: len(old)]]:
        return f"it takes {[p.name for p in new]}"
    added = new[len(old) :]
    if any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in added):
        return "it needs another argument"
    return None


@pytest.mark.parametrize("name", INTERFACE)
def test_a_released_module_keeps_its_names(name):
    stand_ins = {runtime: mock.MagicMock() for runtime in RUNTIMES}
    if name.startswith("paceline.worker.runtimes.") and "torch" not in name:
        with mock.patch.dict(sys.modules, stand_ins):
            module = importlib.import_module(name)
            problems = {entry: problem_with(module, entry) for entry in INTERFACE[name]}
    else:
        module = importlib.import_module(name)
        problems = {entry: problem_with(module, entry) for entry in INTERFACE[name]}
    assert {entry: problem for entry, problem in problems.items() if problem} == {}


def test_planning_a_run_needs_no_old_name_and_no_numpy():
    script = "import sys, paceline.workflow.graph; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded if "compat." in name] == ["paceline.compat.names"]
    assert "numpy" not in loaded
