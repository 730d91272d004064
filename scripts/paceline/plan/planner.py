"""Lay out the cells of a config, and who meets whom."""

import math
from collections import defaultdict
from collections.abc import Iterator

from paceline.plan.cells import Cell, Meeting, Plan
from paceline.plan.config import Branch, Config, Model
from paceline.plan.devices import Device
from paceline.plan.jobs import Extension, Heat
from paceline.plan.shapes import shape_label
from paceline.plan.stages import Libraries, Pins, Stages
from paceline.plan.tasks import GENERATION, PHASES, shape_for
from paceline.plan.unused import unused_settings


def make_plan(config: Config, pins: Pins, libraries: Libraries | None = None) -> Plan:
    stages = Stages(config, pins, libraries)
    cells = list(_cells(config, stages))
    runnable = [cell for cell in cells if cell.verify]
    compared = [[cell.baseline, cell] for cell in runnable if cell.baseline]
    ranked = _sharing_hardware(runnable)
    met = {cell for group in compared + ranked for cell in group}
    alone = [[cell] for cell in runnable if cell not in met]
    timing, budget_s = config.timing, config.timing.most_s
    if timing.total_budget_s:
        budget_s = min(budget_s, timing.total_budget_s / max(1, len(compared + ranked + alone)))
    for group in compared:
        _meet(stages, group, len(compared), budget_s)
    rankings = [_meet(stages, group, math.comb(len(group), 2), budget_s) for group in ranked]
    for group in alone:
        _meet(stages, group, 1, budget_s)
    if timing.total_budget_s:
        _share_total(stages, timing.total_budget_s)
    return Plan(config, cells, rankings, stages.jobs)


def _cells(config: Config, stages: Stages) -> Iterator[Cell]:
    first = config.branches[0]
    models = {branch.name: config.models_of(branch) for branch in config.branches}
    for index, baseline_model in enumerate(models[first.name]):
        baselines: dict[tuple[str, str], Cell] = {}
        shapes = set()
        for branch in config.branches:
            for cell in _cells_of(models[branch.name][index], branch, config, stages):
                key = (shape_label(cell.shape, cell.phase), cell.device.name)
                if branch is first:
                    shapes.add(shape_label(cell.shape))
                if not cell.skipped:
                    stages.equip(cell, baseline_model, shape_label(cell.shape) in shapes)
                    cell.baseline = baselines.get(key)
                    if branch is first:
                        baselines[key] = cell
                yield cell


def _cells_of(model: Model, branch: Branch, config: Config, stages: Stages) -> Iterator[Cell]:
    task, shapes = stages.task(model), model.shapes or [stages.shape_of_file(model)]
    unused = list(unused_settings(model, task)) if stages.is_known(model) else []
    if not model.is_graph and stages.is_known(model):
        shapes = list({shape_label(s): s for s in (shape_for(task, s) for s in shapes)}.values())
    for shape in shapes:
        for phase in PHASES if task == GENERATION else [""]:
            for device in config.devices_of(branch):
                skipped = _mismatch(task, device)
                yield Cell(model, shape, phase, branch, device, skipped=skipped, unused=unused)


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


def _meet(stages: Stages, cells: list[Cell], comparisons: int, budget_s: float) -> Meeting:
    """A ranking is profiled only if it is some cell's first heat."""
    timing = stages.config.timing
    needs = {str(seat): cell.verify for seat, cell in enumerate(cells) if cell.verify}
    last = needs[str(len(cells) - 1)]
    is_ranking = cells[0].device is not cells[-1].device
    heat = Heat(
        timing.threshold,
        budget_s,
        timing.confidence,
        timing.timeout_s,
        comparisons,
        slices=timing.slices or is_ranking,
        is_ranking=is_ranking,
        timed_elsewhere=tuple(s for s, cell in enumerate(cells) if is_ranking and cell.meetings),
    )
    details = {
        "tolerates": frozenset(needs),
        "device": max((cell.device for cell in cells), key=lambda device: device.threads),
    }
    words = [last.needs["inputs"].stem, "ranking"] if is_ranking else [last.stem]
    time, profile = stages.add("time", words, heat, needs, **details), None
    if not all(cell.meetings for cell in cells):
        profile = stages.add("profile", words, last.spec, needs, **details)
    meeting = Meeting(cells, time, profile)
    for cell in cells:
        cell.meetings.append(meeting)
    return meeting


def _share_total(stages: Stages, total_s: float) -> None:
    """One job for each piece of hardware, so that no heat waits for another kind of node."""
    heats = [job for job in stages.jobs.values() if job.stage == "time"]
    places = defaultdict(list)
    for heat in heats:
        assert heat.device
        places[heat.device.place].append((heat, heat.device))
    for group in places.values():
        needs = {heat.name: heat for heat, _ in group}
        spec = Extension(total_s * len(group) / len(heats), stages.config.timing.most_s)
        device = max((device for _, device in group), key=lambda device: device.threads)
        stages.add(
            "extend", [device.hardware], spec, needs, tolerates=frozenset(needs), device=device
        )
