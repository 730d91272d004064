"""A team's module must learn what the baseline's does."""

import numpy as np
import pytest
import torch

from benchmarks.learners import FAULTS, HARMLESS, source
from paceline.plugins import Refusal
from paceline.plugins.records import INPUTS
from paceline.plugins.training import DESCRIPTION, PHASES
from paceline.runtimes.torch import Torch
from paceline.runtimes.torch.training.session import TrainingSession
from paceline.runtimes.torch.training.sketches import sketch
from paceline.scenarios.train import Steps
from paceline.support.arrays import load_arrays
from tests.training.learning import exported, trained_from

NORMED = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.full((8,), 0.5)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8, momentum=0.1), nn.ReLU())
        self.memory, self.out = nn.LSTM(8, 8, 2, dropout=0.5, batch_first=True), nn.Linear(8, 1)

    def forward(self, x):
        x = self.layers(x).float() * self.scale
        if self.training:
            x = x + 0.1 * torch.randn_like(x) * (torch.rand(len(x), 1) > 0.5)
        return self.out(self.memory(x[:, None])[0][:, 0])

def build():
    return Net(), {"x": torch.randn(10, 4), "y": torch.randn(10, 1)}

def loss(outputs, inputs):
    return nn.functional.mse_loss(outputs, inputs["y"])
"""


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    # A module is built in its own project's folder.
    monkeypatch.chdir(tmp_path)
    return lambda text, precision="fp32", **options: trained_from(
        exported(tmp_path, text, **options), precision
    )


@pytest.mark.parametrize(
    ("name", "said", "parameter"),
    [
        (
            "detach",
            "a new `detach` cuts the gradient off (learner_",
            "blocks.1.attention.out_proj.",
        ),
        ("detach of all", "a new `detach`", "blocks.1.down."),
        ("wrong backward", "the custom backward `SwishBackward`", "blocks.1.up."),
        ("mean of means", "takes a mean in each micro-batch", "head."),
        ("padding scored", "counts 33 positions that the baseline's leaves out", "head."),
        ("padding in the divisor", "as when padding is counted in the divisor", "head."),
        ("other dropout", "dropout meets 4,608 values at 0.1, and in the baseline 7,680", ""),
        ("other masks", "does not use the forward pass's masks", "blocks.1."),
        ("other weights", "starts from other weights", "head."),
        ("frozen", "no gradient reaches it", "embed.weight"),
    ],
)
def test_a_planted_fault_names_its_cause(train, name, said, parameter):
    baseline = train(source([]), accumulate=2)
    assert not baseline.fault()
    fault = train(source(FAULTS[name]), accumulate=2).fault(baseline)
    assert said in f"{fault.reason}; {fault.cause}"
    assert fault.parameter.startswith(parameter)


def test_bf16_hides_no_small_fault_in_the_code(train):
    baseline = train(source([]), "bf16")
    assert not train(source(HARMLESS), "bf16").fault(baseline)
    assert "SwishBackward" in train(source(FAULTS["wrong backward"]), "bf16").fault(baseline).cause


@pytest.mark.parametrize(
    "options", [{"accumulate": 3, "checkpointing": True}, {"optimizer": "sgd"}], ids=str
)
def test_a_harmless_rewrite_passes_with_dropout_on(train, options):
    other_masks = (
        "self.drop(self.down(hidden))",
        "self.drop(self.down(hidden).mT.contiguous()).mT",
    )
    baseline = train(source([]), **options)
    assert not train(source(HARMLESS), **options).fault(baseline)
    assert not train(source([other_masks]), **options).fault(baseline)


def test_a_mean_of_means_blocks_with_no_baseline_and_its_mending_passes(train):
    wrong = train(source(FAULTS["mean of means"]), accumulate=2)
    assert wrong.fault().reason.startswith("accumulated over micro-batches")
    assert not train(source([]), accumulate=2).fault(wrong)
    assert train(source(FAULTS["detach"]), accumulate=2).fault(wrong)


def test_batch_statistics_casts_and_noise_are_no_fault_but_another_momentum_is(train):
    baseline = train(NORMED, accumulate=3)
    assert not baseline.truth.facts.warnings
    assert not train(NORMED, accumulate=3).fault(baseline)
    fault = train(NORMED.replace("momentum=0.1", "momentum=0.2"), accumulate=3).fault(baseline)
    assert "the buffer `layers.1.running_mean`" in fault.reason


@pytest.mark.parametrize("key", ["gradient blocks.0.up.weight", "change head.weight", "loss"])
def test_wrong_arithmetic_shows_against_fp64(train, key):
    trained = train(source([]))
    trained.learned[key] *= 1.1 if key.startswith("change") else 1.002
    assert key.rpartition(" ")[2] in trained.fault().reason


def test_one_wrong_value_of_a_large_tensor_keeps_its_size_in_the_sketch():
    tensor = torch.randn(3000, 1000, generator=torch.Generator().manual_seed(0))
    other = tensor.clone()
    other[-1, -1] += 5
    assert np.linalg.norm(sketch(tensor)) == pytest.approx(float(tensor.norm()), rel=0.06)
    assert np.linalg.norm(sketch(tensor) - sketch(other)) == pytest.approx(5, rel=0.26)


@pytest.mark.parametrize(
    ("edit", "options", "said"),
    [
        ((").sum() / inputs", ") / inputs"), {}, "must return a scalar tensor"),
        (("", ""), {"loss": ""}, "the module returns no loss"),
        (("", ""), {"accumulate": 9}, "the example has 8"),
        (("return self.head(x)", "return self.head(x).detach()"), {}, "no gradient leads"),
    ],
)
def test_what_cannot_be_trained_says_why(train, edit, options, said):
    with pytest.raises(Refusal, match=said):
        train(source([edit]), **options)


def test_every_timed_step_does_the_same_work(train, tmp_path):
    folder, threads = exported(tmp_path, NORMED), torch.get_num_threads()
    options = {name: option.default for name, option in Torch.options.items()}
    device = {"target": "cpu", "precision": "fp32", "threads": threads, "options": options}
    session = TrainingSession(device, str(folder / DESCRIPTION), {}, None)
    steps, states = Steps(session, load_arrays(folder / INPUTS)), []
    steps.times = {}
    for _ in range(20):
        steps.ready()
        steps.call()
        states.append((session._loss, session._trainer.state(session._trainer.tensors())))
    torch.testing.assert_close(states[-1], states[0], rtol=0, atol=0)
    assert [len(steps.times[phase]) for phase in PHASES] == [20] * 3

    steps.times, steps._spans = {}, list(zip(PHASES, (0, 10, 30), (10, 30, 35), strict=True))
    steps.note_without([(8, 14), (20, 25)])
    assert list(steps.times.values()) == [[8], [11], [5]]
