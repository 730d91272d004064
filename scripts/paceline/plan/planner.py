"""Lay out the cells of a config, and the heats in which they are timed."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from paceline.config.devices import FOR_CALLABLES, TRAINER, Device
from paceline.config.keys import Branch, Config, Model, Shape
from paceline.config.options import options_section
from paceline.config.shapes import shape_label
from paceline.config.tasks import ENCODER_DECODER_TASKS, GENERATION, generates, shape_for
from paceline.plan.builder import JobBuilder, Surroundings
from paceline.plan.cells import Cell, Plan, PlannedHeat
from paceline.plan.digests import digest
from paceline.plan.evaluation import plan_evaluation
from paceline.plan.generation import by_task
from paceline.plan.jobs import USUAL_SOAK_S, AnySpec, Extension, Heat, Job
from paceline.plan.stacks import Pins
from paceline.plan.unused import unused_settings
from paceline.plan.weights import plan_weights
from paceline.plugins import Scenario
from paceline.plugins.records import MODULE
from paceline.plugins.scenario import CACHED_PREFIX
from paceline.support.errors import PacelineError, suggest

Side = tuple[Branch, Model]
ON_PYTHON_ALONE = "a callable runs on the runtime `python`, and nothing else does"


def make_plan(
    config: Config, pins: Pins, around: Surroundings | None = None, only: Collection[str] = ()
) -> Plan:
    """Plan the config, or with `only`, the same heats of those models that a whole run has."""
    names = [model.name for model in config.models]
    for name in (name for name in only if name not in names):
        raise PacelineError(f"--only: the config has no model `{name}`; {suggest(name, names)}")
    builder = JobBuilder(config, pins, around)
    cells = list(_cells(config, builder))
    runnable = [cell for cell in cells if cell.verify]
    plan_weights(builder, runnable)
    compared = [
        [cell.baseline, cell] for cell in runnable if cell.baseline and not cell.is_identical
    ]
    ranked = _sharing_hardware(runnable)
    in_a_heat = {cell for group in compared + ranked for cell in group}
    alone = [[cell] for cell in runnable if cell not in in_a_heat]
    timing, budget_s = config.timing, config.timing.most_s
    if timing.total_budget_s:
        budget_s = min(budget_s, timing.total_budget_s / max(1, len(compared + ranked + alone)))
    for group in compared:
        _plan_heat(builder, group, len(compared), budget_s)
    rankings = [_plan_heat(builder, group, math.comb(len(group), 2), budget_s) for group in ranked]
    for group in alone:
        _plan_heat(builder, group, 1, budget_s)
    heats, kept = _heats_of(builder), [name for name in names if name in only]
    if only := kept if len(kept) < len(names) else []:
        cells = [cell for cell in cells if cell.model.name in only]
        rankings = [heat for heat in rankings if heat.cells[0].model.name in only]
        needed = _needed_by(cells)
        builder.jobs = {key: job for key, job in builder.jobs.items() if job in needed}
    if timing.total_budget_s and heats:
        _share_total(builder, timing.total_budget_s * len(_heats_of(builder)) / len(heats))
    return Plan(config, cells, rankings, builder.jobs, tuple(only))


def _heats_of(builder: JobBuilder) -> list[Job[AnySpec]]:
    return [job for job in builder.jobs.values() if isinstance(job.spec, Heat)]


def _needed_by(cells: list[Cell]) -> set[Job[AnySpec]]:
    ends: list[Job[AnySpec] | None] = []
    for cell in cells:
        ends += [cell.quality, cell.quality_reference, cell.baseline_export, cell.weights]
        ends += [cell.evaluation, cell.evaluation_source]
        ends += [job for heat in cell.heats for job in (heat.job, heat.profile)]
    # Two heats of the same sides share a profile, which waits for only one of them.
    ends += [end.after for end in ends if end]
    return {job for end in ends if end for job in (end, *end.earlier)}


def _cells(config: Config, builder: JobBuilder) -> Iterator[Cell]:
    models = [{m.name: builder.bound(m, b) for m in config.models_of(b)} for b in config.branches]
    for name in (model.name for model in config.models):
        sides = [
            (b, own[name]) for b, own in zip(config.branches, models, strict=True) if name in own
        ]
        branches = [branch for branch, _ in sides]
        for alike in by_task([model for _, model in sides], builder) if sides else []:
            yield from _counterparts(list(zip(branches, alike, strict=True)), config, builder)


def _counterparts(sides: list[Side], config: Config, builder: JobBuilder) -> Iterator[Cell]:
    """Lay out the cells of one model in one task, on every branch that has it."""
    first, baselines, on_baseline = config.branches[0], dict[tuple[str, str], Cell](), set[str]()
    for (branch, model), is_callable in zip(sides, _are_callables(sides, builder), strict=True):
        for cell in _cells_of(model, branch, _shapes_of(model, branch, sides, builder), builder):
            usual = FOR_CALLABLES["runtime"] if is_callable else model.usual_runtime
            usual = TRAINER if cell.training else usual
            if config.has_default_devices and cell.device.runtime != usual:
                continue
            if cell.device.takes_callables != is_callable:
                cell.skipped = ON_PYTHON_ALONE
            key = (cell.shape_label, cell.device.name)
            labels = set(map(shape_label, cell.shapes))
            if branch is first:
                on_baseline |= labels
            if not cell.skipped:
                cell.baseline = baselines.get(key)
                builder.equip(cell, sides[0][1], labels <= on_baseline)
                plan_evaluation(builder, cell, sides[0][1])
                if branch is first:
                    baselines[key] = cell
                elif config.timing.identical == "skip" and cell.baseline and cell.verify:
                    theirs = cell.baseline.verify
                    cell.is_identical = bool(theirs and theirs.digest == cell.verify.digest)
            yield cell


def _are_callables(sides: list[Side], builder: JobBuilder) -> list[bool]:
    """A factory is asked only if there are devices for both. One that fails is like the first."""
    found: list[bool] = []
    for branch, model in sides:
        devices = builder.config.devices_of(branch)
        fitting = [device for device in devices if device.takes_callables and model.kind.is_code]
        if len(fitting) in (0, len(devices)):
            found.append(bool(fitting))
            continue
        is_first_one = any(found[:1])
        cell = Cell(model, {}, "", branch, fitting[0])
        answer = builder.gives_callable(cell, sides[0][1] if is_first_one else None)
        found.append(is_first_one if answer is None else answer)
    return found


def _shapes_of(model: Model, branch: Branch, sides: list[Side], builder: JobBuilder) -> list[Shape]:
    """The two commits of a pull request each run at the shapes of both."""
    shares = branch.checkout and model.takes_shapes
    models = [m for b, m in sides if b.checkout and m.takes_shapes] if shares else [model]
    shapes = (shape for m in models for shape in m.shapes or [builder.default_shape(model)])
    return list({shape_label(shape): shape for shape in shapes}.values())


def _cells_of(
    model: Model, branch: Branch, shapes: list[Shape], builder: JobBuilder
) -> Iterator[Cell]:
    task, config = builder.task(model), builder.config
    tasks = task, builder.generation_task(model)
    unused = list(unused_settings(model, *tasks)) if builder.is_known(model) else []
    if task and builder.is_known(model):
        shapes = list({shape_label(s): s for s in (shape_for(task, s) for s in shapes)}.values())
    elif not task and model.takes_shapes:
        shapes = [{a: n for a, n in model.kind.sizes.items() if n} | shape for shape in shapes]
    scenarios = _scenarios_of(model, task, config)
    each = [(shape, s, o) for shape in shapes for s, o in scenarios if not s.mixes_shapes]
    for shape, usual, options in [*each, *(({}, s, o) for s, o in scenarios if s.mixes_shapes)]:
        for device in config.devices_of(branch):
            scenario = usual.on(device.plugin)
            cell = Cell(
                model,
                shape,
                scenario.name if scenario.decodes and generates(task) else "",
                branch,
                device,
                unused=unused,
                scenario=scenario.name,
                scenario_options=options,
                mixed=shapes if scenario.mixes_shapes else [],
            )
            cell.skipped = _mismatch(model, task, scenario, device) or _obstacle(
                cell, scenario, builder
            )
            yield cell


def _scenarios_of(model: Model, task: str, config: Config) -> list[tuple[Scenario, dict[str, Any]]]:
    """List the model's scenarios without repeats, each with its non-default options."""
    known, found = config.loaded.scenarios, []
    for choice in model.scenarios:
        scenario = known[choice.name]
        given = options_section(scenario).model_validate(choice.options)
        if generates(task) and scenario.for_decoders:
            found += [(known[name], dict[str, Any]()) for name in scenario.for_decoders]
        else:
            found.append((scenario, given.model_dump(exclude_defaults=True)))
    return [entry for index, entry in enumerate(found) if entry not in found[:index]]


def _mismatch(model: Model, task: str, scenario: Scenario, device: Device) -> str:
    """Say why such a cell cannot exist, or nothing if it can."""
    runtime = device.plugin
    if scenario.trains:
        return _unfit_to_train(model, task, device)
    if runtime.model_format not in model.kind_for(runtime.model_format).formats:
        return f"{runtime.name} cannot run {model.kind.title}"
    if runtime.serves and task != GENERATION:
        return f"{runtime.name} runs only text-generation models"
    if runtime.serves and not device.loaded.scenarios[scenario.name].on_server():
        return f"the scenario `{scenario.name}` is not for servers"
    if scenario.decodes != generates(task):
        kind = "only for" if scenario.decodes else "not for"
        return f"the scenario `{scenario.name}` is {kind} text-generation models"
    if task in ENCODER_DECODER_TASKS and not scenario.encoder_decoder_graph:
        return f"the scenario `{scenario.name}` is not for encoder-decoders"
    if scenario.decodes and (device.shapes == "fixed" or not runtime.decodes):
        runner = device.target if runtime.decodes else runtime.name
        return f"Paceline has no decoding on {runner}, where a growing cache needs new shapes"
    return ""


def _unfit_to_train(model: Model, task: str, device: Device) -> str:
    if device.precision not in (precisions := device.plugin.trains):
        only = f"trains only in {', '.join(precisions)}" if precisions else "does not train"
        return f"{device.runtime} {only}"
    if MODULE not in model.kind_for(MODULE).formats or task in ENCODER_DECODER_TASKS:
        return f"Paceline cannot train {task or model.kind.title}"
    return ""


def _obstacle(cell: Cell, scenario: Scenario, builder: JobBuilder) -> str:
    """Say why the device cannot do the scenario with this model, or nothing if it can."""
    device, options = cell.device, options_section(scenario).model_validate(cell.scenario_options)
    if device.cores_for(scenario.clients(options.model_dump())) is None:
        return f"on this device, {device.runtime} cannot serve several clients from one model"
    if cell.scenario_options.get(CACHED_PREFIX) and not device.plugin.serves:
        return f"only a server has a prefix cache, and {device.runtime} is none"
    if not cell.mixed:
        return ""
    if device.shapes == "fixed":
        return f"{device.runtime} on {device.target} is compiled for one shape, so cannot mix them"
    if len(cell.mixed) < 2:
        return "the model has only one shape, so there is nothing to mix"
    if not builder.has_one_export(cell.model, cell.mixed, device):
        return "its shapes differ in a size that is fixed in the export: add that to `dynamic_axes`"
    return ""


def _sharing_hardware(cells: list[Cell]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.model.name, cell.shape_label, cell.branch.name, cell.device.place].append(cell)
    # They are sorted by digest, so that reordering or renaming devices does not change the heat.
    return [
        sorted(group, key=lambda cell: cell.verify.digest if cell.verify else "")
        for group in groups.values()
        if len(group) > 1
    ]


def _plan_heat(
    builder: JobBuilder, cells: list[Cell], comparisons: int, budget_s: float
) -> PlannedHeat:
    """Add a heat's jobs. A ranking is profiled only if it is some cell's first heat."""
    config = builder.config
    needs = {str(side): cell.verify for side, cell in enumerate(cells) if cell.verify}
    last = needs[str(len(cells) - 1)]
    is_ranking = cells[0].device.name != cells[-1].device.name
    is_comparison = len(cells) == 2 and not is_ranking
    timing = config.compared_timing if is_comparison else config.timing
    metrics, times = config.loaded.metrics.values(), cells[0].issuer.times
    own = {metric.name for metric in metrics if is_comparison and metric.applies_to(times)}
    gates = {name: limit for name, limit in config.named_gates.items() if name in own}
    by_default = tuple(name for name in config.default_gates if name in own)
    heat = Heat(
        cells[0].model.threshold or timing.threshold,
        budget_s,
        timing.confidence,
        timing.timeout_s,
        comparisons,
        slices=timing.slices or is_ranking,
        is_ranking=is_ranking,
        timed_elsewhere=tuple(s for s, cell in enumerate(cells) if is_ranking and cell.heats),
        gates=gates,
        has_gated_starts=any(config.loaded.metrics[name].from_cold_starts for name in gates),
        plugin_code=digest(
            [builder.code_of(config.loaded.metrics[name]) for name in sorted([*gates, *by_default])]
        ),
        margin=timing.margin if is_comparison else None,
        default_gates=by_default,
        soak_s=(timing.soak_s or min(USUAL_SOAK_S, budget_s)) if is_comparison else 0.0,
    )
    if timing.total_budget_s:
        # Its share of the total has to hold its cold starts too.
        heat = dataclasses.replace(heat, budget_s=budget_s / heat.stretch)
    details = {
        "tolerates": frozenset(needs),
        "group": "heat",
        "device": max((cell.device for cell in cells), key=lambda device: device.threads),
        "cores": max(verify.threads for verify in needs.values()),
    }
    words = [last.needs["inputs"].stem, "ranking"] if is_ranking else [last.stem]
    time, profile = builder.add("heat", words, heat, needs, **details), None
    if not all(cell.heats for cell in cells):
        profile = builder.add("profile", words, last.spec, needs, after=time, **details)
    planned = PlannedHeat(cells, time, profile)
    for cell in cells:
        cell.heats.append(planned)
    return planned


def _share_total(builder: JobBuilder, total_s: float) -> None:
    """Add an extend job for each piece of hardware, so no heat waits for another kind of node."""
    heats = _heats_of(builder)
    places = defaultdict(list)
    for heat in heats:
        assert heat.device
        places[heat.device.place].append((heat, heat.device))
    for group in places.values():
        needs = {heat.name: heat for heat, _ in group}
        spec = Extension(total_s * len(group) / len(heats), builder.config.timing.most_s)
        device = max((device for _, device in group), key=lambda device: device.threads)
        details = {"device": device, "cores": max(heat.threads for heat in needs.values())}
        builder.add("extend", [device.hardware], spec, needs, tolerates=frozenset(needs), **details)
