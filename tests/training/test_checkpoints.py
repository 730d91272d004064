"""Hub models are trained with their task's loss."""

import itertools

import pytest
import torch

import paceline
from paceline.kinds.checkpoint import batches, for_training
from paceline.plugins import Refusal, Request
from paceline.plugins.records import INPUTS, LOSS_MODES, MODULE
from paceline.plugins.requests import Export, Inputs, Source
from paceline.plugins.training import DESCRIPTION, LOSS
from paceline.runtimes.torch.training.dropout import WithoutDropout
from paceline.runtimes.torch.training.reference import CPU
from paceline.runtimes.torch.training.steps import Trainer
from paceline.support.arrays import load_arrays
from tests import tiny_models
from tests.training.learning import OPTIONS, trained_from

pytestmark = pytest.mark.long
SHAPE = {"batch": 2, "sequence": 16}


def exported(root, name, task, **options):
    model, options = tiny_models.save(name, root / name), OPTIONS | options
    (folder := root / "export").mkdir()
    spec = Export(None, MODULE, task=task, training=options)
    for_training.export(Request(model, Source(""), spec, folder))
    batches.feed(Request(model, Source(""), Inputs(SHAPE, task=task, training=options), folder))
    return folder


@pytest.mark.parametrize(
    ("mode", "rows"), [*itertools.product(LOSS_MODES, ["padded", "masked", "packed"])]
)
def test_micro_batches_give_the_loss_and_gradient_of_each_sequence_alone(tmp_path, mode, rows):
    name = "llama" if rows == "packed" and mode != "token-mean" else "gpt2"
    folder = exported(tmp_path, name, "text-generation", loss=mode, rows=rows, accumulate=2)
    trainer = Trainer(folder / DESCRIPTION, CPU, "fp32")
    batch = {name: torch.from_numpy(a) for name, a in load_arrays(folder / INPUTS).items()}
    with WithoutDropout(), torch.enable_grad():
        split, whole = trainer.first_step(batch), trainer.first_step(batch, parts=1)
    torch.testing.assert_close(split, whole, rtol=1e-3, atol=1e-4)

    segments, is_scored = (
        batch.get("segment_ids", batch.get("attention_mask")),
        batch["labels"] >= 0,
    )
    losses = torch.zeros(segments.shape)
    for row, segment in itertools.product(range(4), range(1, 5)):
        if len(at := (segments[row] == segment).nonzero()[:, 0]):
            ids = batch["input_ids"][row, at]
            logits = trainer.module.eval()(ids[None]).logits[0, :-1].detach()
            losses[row, at[1:]] = torch.nn.functional.cross_entropy(
                logits, ids[1:], reduction="none"
            )
    assert len(set(is_scored.reshape(2, -1).sum(1).tolist())) == 2
    norm = SHAPE["sequence"] if mode.endswith("scale") else None
    wanted = paceline.aggregate_loss(losses, is_scored, mode, norm, batch.get("segment_ids"))
    assert split[LOSS][0] == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("bert", "text-classification"),
        ("tagger", "token-classification"),
        ("masked", "fill-mask"),
        ("answerer", "question-answering"),
        ("t5", "text2text-generation"),
        ("resnet", "image-classification"),
        ("llama", "text-generation"),
    ],
)
def test_each_task_agrees_with_fp64_and_with_its_whole_batch(tmp_path, name, task):
    folder = exported(tmp_path, name, task, accumulate=2, checkpointing=name != "resnet")
    trained = trained_from(folder)
    assert not trained.fault()
    assert not trained.truth.facts.warnings
    assert len(trained.truth.facts.order) > 5


def test_a_task_with_no_loss_says_which_have_one(tmp_path):
    with pytest.raises(Refusal, match="set `task` to one of text-generation, text-class"):
        exported(tmp_path, "bert", "feature-extraction")
