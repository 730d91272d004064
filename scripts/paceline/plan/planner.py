"""Lay out the cells of a config, and who meets whom."""

import math
from collections import defaultdict
from collections.abc import Iterator

from paceline.plan.cells import Cell, Meeting, Plan
from paceline.plan.config import Branch, Config, Model
from paceline.plan.devices import Device
from paceline.plan.jobs import Heat
from paceline.plan.shapes import shape_label
from paceline.plan.stages import Pins, Stages
from paceline.plan.tasks import GENERATION, PHASES, shape_for


def make_plan(config: Config, pins: Pins) -> Plan:
    stages = Stages(config, pins)
    cells = list(_cells(config, stages))
    runnable = [cell for cell in cells if cell.verify]
    comparisons = sum(1 for cell in runnable if cell.baseline)
    for cell in runnable:
        if cell.baseline:
            _meet(stages, [cell.baseline, cell], comparisons)
    rankings = [
        _meet(stages, rivals, math.comb(len(rivals), 2)) for rivals in _sharing_hardware(runnable)
    ]
    for cell in runnable:
        if not cell.meetings:
            _meet(stages, [cell], 1)
    return Plan(config, cells, rankings, stages.jobs)


def _cells(config: Config, stages: Stages) -> Iterator[Cell]:
    first = config.branches[0]
    models = {branch.name: config.models_of(branch) for branch in config.branches}
    for index, baseline_model in enumerate(models[first.name]):
        baselines: dict[tuple[str, str], Cell] = {}
        for branch in config.branches:
            for cell in _cells_of(models[branch.name][index], branch, config, stages):
                key = (shape_label(cell.shape, cell.phase), cell.device.name)
                if not cell.skipped:
                    stages.equip(cell, baseline_model)
                    cell.baseline = baselines.get(key)
                    if branch is first:
                        baselines[key] = cell
                yield cell


def _cells_of(model: Model, branch: Branch, config: Config, stages: Stages) -> Iterator[Cell]:
    task, shapes = stages.task(model), model.shapes or [stages.shape_of_file(model)]
    if not model.is_graph:
        shapes = list({shape_label(s): s for s in (shape_for(task, s) for s in shapes)}.values())
    for shape in shapes:
        for phase in PHASES if task == GENERATION else [""]:
            for device in config.devices_of(branch):
                yield Cell(model, shape, phase, branch, device, skipped=_mismatch(task, device))


def _mismatch(task: str, device: Device) -> str:
    if not task and device.runtime == "torch":
        return "torch cannot run a ready .onnx graph"
    if task == GENERATION and (device.builds_engines or device.runtime == "paddle"):
        runner = device.target if device.builds_engines else device.runtime
        return f"Paceline has no decoding on {runner}, where a growing cache needs new shapes"
    return ""


def _sharing_hardware(cells: list[Cell]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        shape = shape_label(cell.shape, cell.phase)
        groups[cell.model.name, shape, cell.branch.name, cell.device.place].append(cell)
    # Seated by digest, so that the devices' order and names move nothing.
    return [
        sorted(group, key=lambda cell: cell.verify.digest if cell.verify else "")
        for group in groups.values()
        if len(group) > 1
    ]


def _meet(stages: Stages, cells: list[Cell], comparisons: int) -> Meeting:
    """A ranking is profiled only if it is some cell's first heat."""
    timing = stages.config.timing
    needs = {str(seat): cell.verify for seat, cell in enumerate(cells) if cell.verify}
    last = needs[str(len(cells) - 1)]
    heat = Heat(timing.threshold, timing.budget_s, timing.confidence, timing.timeout_s, comparisons)
    details = {
        "tolerates": frozenset(needs),
        "device": max((cell.device for cell in cells), key=lambda device: device.threads),
    }
    is_ranking = cells[0].device is not cells[-1].device
    words = [last.needs["inputs"].stem, "ranking"] if is_ranking else [last.stem]
    time, profile = stages.add("time", words, heat, needs, **details), None
    if not all(cell.meetings for cell in cells):
        profile = stages.add("profile", words, last.spec, needs, **details)
    meeting = Meeting(cells, time, profile)
    for cell in cells:
        cell.meetings.append(meeting)
    return meeting
