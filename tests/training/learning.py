"""Train a module in this process, as its jobs would."""

import importlib
import uuid
from dataclasses import dataclass
from types import SimpleNamespace

import torch

from paceline.judge.learning import Truth, faults_in
from paceline.kinds.factory import training
from paceline.plugins.options import defaults_of
from paceline.plugins.records import EXAMPLE, INPUTS, MODULE
from paceline.plugins.requests import Export
from paceline.plugins.training import DESCRIPTION
from paceline.runtimes.torch.training.reference import CPU, save_reference
from paceline.runtimes.torch.training.steps import Trainer
from paceline.scenarios.train import Train
from paceline.store.records import TrainingFacts
from paceline.support.arrays import load_arrays

OPTIONS = defaults_of(Train.options)


@dataclass
class Trained:
    learned: dict
    truth: Truth
    precision: str

    def fault(self, baseline=None):
        theirs = baseline and baseline.truth.named_as(self.truth)
        return next(faults_in(self.learned, self.truth, theirs, self.precision), None)


def trained_from(folder, precision="fp32"):
    """The folder has a description and its inputs."""
    batch = {name: torch.from_numpy(a) for name, a in load_arrays(folder / INPUTS).items()}
    with torch.enable_grad():
        facts = TrainingFacts(**save_reference(folder / DESCRIPTION, batch, precision, folder))
        learned = Trainer(folder / DESCRIPTION, CPU, precision).learned(batch)
    return Trained(learned, Truth(folder, facts), precision)


def exported(root, source, loss="loss", **options):
    """`root` must be on the path."""
    (root / f"{(name := f'learner_{uuid.uuid4().hex}')}.py").write_text(source)
    importlib.invalidate_caches()
    (folder := root / f"{name}-export").mkdir()
    code = {"factory": f"{name}:build", "loss": loss and f"{name}:{loss}"}
    spec = Export(None, MODULE, training=OPTIONS | options, **code)
    training.export(SimpleNamespace(spec=spec, folder=folder, venv=None))
    (folder / EXAMPLE / INPUTS).rename(folder / INPUTS)
    return folder
