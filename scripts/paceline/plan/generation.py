"""An encoder-decoder is planned twice: in its own task, and in the one in which it generates."""

from collections.abc import Iterator

from paceline.config.keys import Model, ScenarioChoice
from paceline.config.tasks import ENCODER_DECODER_TASKS
from paceline.plan.builder import JobBuilder
from paceline.plugins.scenario import SINGLE


def by_task(models: list[Model], builder: JobBuilder) -> Iterator[list[Model]]:
    """Take a model as each branch has it, and yield it in the same way for each of its tasks."""
    scenarios, first = builder.config.loaded.scenarios, models[0]
    tasks = list(map(builder.generation_task, models))
    if not any(tasks) or builder.task(first) in ENCODER_DECODER_TASKS:
        yield models
        return
    decoding = [choice for choice in first.scenarios if scenarios[choice.name].decodes]
    others = [choice for choice in first.scenarios if choice not in decoding]
    base = builder.config.branches[0].checkout
    is_kept = base and first.name in base.keeps_decoding
    if all(tasks) and (is_kept or not any(model.chooses_its_cells for model in models)):
        decoding = [ScenarioChoice(name=name) for name in scenarios[SINGLE].for_decoders]
    if not decoding:
        yield models
        return
    if others:
        # With its task named, it is not warned of leaving out the decoder, which the rest covers.
        yield [_with(model, builder.task(model), others) for model in models]
    yield [_with(model, task, decoding) for model, task in zip(models, tasks, strict=True)]


def _with(model: Model, task: str, scenarios: list[ScenarioChoice]) -> Model:
    return model.model_copy(update={"task": task or model.task, "scenarios": scenarios})
