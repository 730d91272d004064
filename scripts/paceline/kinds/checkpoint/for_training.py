"""Give a checkpoint to a branch's own transformers, which loads it in each worker."""

import torch

from paceline.config.tasks import GENERATION
from paceline.kinds.checkpoint import training
from paceline.kinds.checkpoint.batches import require_loss
from paceline.kinds.checkpoint.tasks import TASKS, load_task
from paceline.plugins import Exported, Request
from paceline.plugins.training import describe
from paceline.support.files import link_files


def export(request: Request) -> Exported:
    spec, source = request.spec, request.source
    require_loss(request)
    task = load_task(spec.task, request.model, source, attention=spec.attention)
    link_files(request.model, request.folder / training.CHECKPOINT)
    # Another release may draw other values for a new head.
    state = task.whole.state_dict()
    drawn = {name: state[name] for name in (state if source.has_random_weights else task.drawn)}
    torch.save(drawn, request.folder / training.DRAWN)
    file = describe(
        request,
        f"{training.__name__}:build",
        auto_class=task.auto_class_among(TASKS[spec.task][1].split()).__name__,
        attention=spec.attention,
        is_pretrained=not source.has_random_weights,
        trust_remote_code=source.trust_remote_code,
        is_by_token=spec.task == GENERATION and spec.training["loss"] != "token-mean",
    )
    return Exported(file, left_out=task.left_out)
