"""Settings that are valid, but that nothing in this config can use."""

from collections.abc import Iterator

from paceline.config.devices import Device
from paceline.config.keys import Model
from paceline.config.tasks import FROM_TEXT, GENERATION, ONE_PASS, axes_of
from paceline.plan.cells import Plan

LIKE_A_PERCENTAGE, WAIVER_LIKE_A_PERCENTAGE = 2, 5


def unused_settings(model: Model, task: str, generation: str = "") -> Iterator[str]:
    """An encoder-decoder's cells share its settings, so it also has the task `generation`."""
    # A branch's override can give a model the keys of another kind.
    unfit = [] if model.kind.is_code else model.unfit_keys
    yield from (f"`{key}` is not used: it does not apply to {model.kind.title}" for key in unfit)
    trained = [c for c in model.scenarios if model.loaded.scenarios[c.name].trains]
    for key in ("loss", "rows") if task != GENERATION else ():
        if any(key in choice.options for choice in trained):
            yield f"the scenario's `{key}` is not used: it is for text-generation checkpoints"
    if model.loss and not trained:
        yield "`loss` is not used: the model has no scenario `train`"
    if not task:
        return
    sizes = [axis for shape in model.shapes or [] for axis in shape] + (model.dynamic_axes or [])
    known = axes_of(task) | (axes_of(generation) if generation else {})
    known |= axes_of(ONE_PASS) if generation == FROM_TEXT else {}
    for axis in dict.fromkeys(axis for axis in sizes if axis not in known):
        yield f"`{axis}` is not used: {task} takes only {', '.join(axes_of(task))}"
    if task == GENERATION and model.dynamic_axes is not None:
        yield "`dynamic_axes` is not used: a decoder's sizes are always dynamic"


def unused_in(plan: Plan) -> Iterator[str]:
    """Describe the unused settings that do not belong to any one model."""
    config = plan.config
    of_loss = config.quality.model_fields_set - {"kl_divergence", "token_agreement"}
    if of_loss and not any(cell.quality for cell in plan.cells):
        yield "`quality` is not used: no model's task is text-generation"
    if config.named_gates and not any(cell.baseline for cell in plan.cells):
        yield "`gates` is not used: nothing is compared with a baseline"
    if "artifact_size" in config.named_gates and any(
        cell.verify and cell.device.takes_callables for cell in plan.cells
    ):
        yield "the gate `artifact_size` is not used for a callable, which has no artifact"
    for metric in map(config.loaded.metrics.__getitem__, config.named_gates):
        if not any(metric.applies_to(cell.issuer.times) for cell in plan.cells if cell.verify):
            yield f"the gate `{metric.name}` is not used: no cell's scenario and runtime give it"
    if "device_memory" in config.named_gates and all(d.hardware == "cpu" for d in config.devices):
        yield "the gate `device_memory` is not used: no device is a card"
    for name, threshold in config.named_gates.items():
        if threshold >= LIKE_A_PERCENTAGE:
            yield (
                f"the gate `{name}: {threshold:g}` lets it grow {1 + threshold:g} times as large; "
                f"for {threshold:g}%, write {threshold / 100:g}"
            )
    for waiver in (waiver for waiver in config.waivers if waiver.up_to >= WAIVER_LIKE_A_PERCENTAGE):
        yield (
            f"the waiver of `{waiver.model}` lets it be {waiver.up_to:g} times worse; "
            f"for {waiver.up_to:g}%, write {1 + waiver.up_to / 100:g}"
        )
    for device in config.devices:
        own = list(_of_device(device))
        yield from (f"device `{device.name}`: {text}" for text in own)
        for branch in (b for b in config.branches if device.name in b.device_settings):
            texts = (text for text in _of_device(branch.set_up(device)) if text not in own)
            yield from (f"device `{device.name}` of `{branch.name}`: {text}" for text in texts)


def _of_device(device: Device) -> Iterator[str]:
    unused = device.plugin.unused_options(device.settings())
    if device.hardware == "cpu":
        unused = {"device_id": "`device_id` is not used: the CPU is no card"} | unused
    return (text for option, text in unused.items() if option in device.options.model_fields_set)
