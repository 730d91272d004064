"""A cell as the search sees it: its graph, its inputs, its runtime, and the references."""

import contextlib
import dataclasses
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from paceline.diagnose.faults.runners import Evaluator, OnWorker, Runner
from paceline.diagnose.faults.trials import Trials
from paceline.diagnose.pieces import Outline
from paceline.measure.compile import graph_info
from paceline.measure.input_sets import InputSet
from paceline.measure.references import compared_positions
from paceline.measure.stack import Stack, scenario_of, stack_of
from paceline.plan.builder import REFERENCE_DEVICE
from paceline.plan.jobs import BASELINE_ENVIRONMENT, BASELINE_EXPORT, Run
from paceline.plugins.decoders import step_feeds
from paceline.plugins.records import (
    DECODER_IDS,
    INPUTS,
    MODEL,
    NEXT_TOKENS,
    PAST,
    PRESENT,
    STEP_GRAPH,
)
from paceline.plugins.requests import Export
from paceline.store.artifacts import Artifact
from paceline.store.records import EnvironmentFacts, ExportFacts
from paceline.support.arrays import load_arrays
from paceline.support.errors import PacelineError


@dataclass
class Suspect:
    """A cell on one set of inputs. Its verify job need not have succeeded."""

    input_set: InputSet
    scratch: Path
    deadline: float
    closing: contextlib.ExitStack

    @property
    def verified(self) -> Artifact[Run]:
        return self.input_set.verified

    @property
    def compiled(self) -> Artifact[Run]:
        return self.verified.need("compile", Run)

    @property
    def export(self) -> Artifact[Export]:
        return self.compiled.need("export", Export)

    @cached_property
    def graph(self) -> Outline:
        return outline_of(self.export)

    @cached_property
    def baselines_graph(self) -> Outline:
        verified = self.verified
        if BASELINE_EXPORT not in verified.job.needs or not verified.need(BASELINE_EXPORT).ok:
            raise PacelineError("the baseline has no graph to compare")
        return outline_of(verified.need(BASELINE_EXPORT, Export))

    @cached_property
    def mask(self) -> np.ndarray | None:
        return compared_positions(self.verified, load_arrays(self.input_set.inputs))

    @property
    def is_ready_graph(self) -> bool:
        return self.verified.need("reference").job.stage == "reference"

    def beside(self, verified: Artifact[Run]) -> "Suspect":
        """Give another cell on the same inputs. Its workers are closed with this one's."""
        input_set = dataclasses.replace(self.input_set, verified=verified)
        return dataclasses.replace(self, input_set=input_set)

    def runtime(self, **options: object) -> OnWorker:
        """Give the cell's own runtime, which compiles each piece as it did the whole graph."""
        compiled, info = self.compiled, graph_info(self.compiled)
        info.pop("saved", None)
        info["is_piece"] = True
        device = compiled.spec.device.copy()
        device["options"] = device["options"] | options
        name = _runtime_name(compiled.need("environment"))
        runner = OnWorker(name, stack_of(compiled), device, self.verified.spec.timeout_s, info)
        self.closing.callback(runner.close)
        return runner

    def references(self, of_baseline: bool = False) -> Iterator[Runner]:
        """Yield what can stand for the truth, starting with the one that the cell was held to."""
        verified, environments = self.verified, []
        truth = verified.need("baseline" if of_baseline else "reference")
        if truth.job.stage == "reference" and truth.ok:
            environments.append(truth.need("environment"))
        elif BASELINE_ENVIRONMENT in verified.job.needs:
            environments.append(verified.need(BASELINE_ENVIRONMENT))
        if verified.spec.device["runtime"] == REFERENCE_DEVICE.runtime:
            environments.append(self.compiled.need("environment"))
        for environment in {each.job.name: each for each in environments if each.ok}.values():
            name, stack = f"{_runtime_name(environment)} unoptimised", Stack.of(environment)
            runner = OnWorker(name, stack, REFERENCE_DEVICE.settings(), verified.spec.timeout_s)
            self.closing.callback(runner.close)
            yield runner
        yield Evaluator()

    def trials(self, reference: Runner) -> Trials:
        """Start from the inputs of one call. For a decoder's steps, that is the first step."""
        fed = load_arrays(self.input_set.inputs)
        trials = Trials(self.graph, reference, dict(fed), self.scratch, self.mask, self.deadline)
        is_step = scenario_of(self.verified).encoder_decoder_graph == STEP_GRAPH
        if is_step and DECODER_IDS not in fed:
            cache = trials.real([name for name in self.graph.outputs if name.startswith(PRESENT)])
            trials.values = step_feeds(fed["attention_mask"], fed[NEXT_TOKENS], 0)
            trials.values |= {name.replace(PRESENT, PAST): value for name, value in cache.items()}
        return trials

    def baselines_trials(self, reference: Runner) -> Trials:
        """Start the baseline's graph from the inputs that its outputs were made from."""
        if not self.input_set.baseline:
            raise PacelineError("the baseline's model gave no outputs to compare")
        fed = load_arrays(self.input_set.baseline / INPUTS)
        return Trials(self.baselines_graph, reference, fed, self.scratch, self.mask, self.deadline)


@contextlib.contextmanager
def suspect_on(input_set: InputSet, folder: Path, deadline: float = math.inf) -> Iterator[Suspect]:
    """Its workers, and its scratch files inside `folder`, last as long as the context."""
    with (
        tempfile.TemporaryDirectory(dir=folder, prefix=".") as name,
        contextlib.ExitStack() as closing,
    ):
        yield Suspect(input_set, Path(name).absolute(), deadline, closing)


def outline_of(export: Artifact[Export]) -> Outline:
    if export.facts(ExportFacts).file != MODEL:
        raise PacelineError("its runtime takes no ONNX graph, and only those can be cut")
    return Outline(export.folder.absolute() / MODEL)


def _runtime_name(environment: Artifact[object]) -> str:
    runtime = getattr(environment.spec, "purpose", "")
    packages = environment.facts(EnvironmentFacts).packages
    version = next((v for name, v in packages.items() if name.startswith(runtime)), "")
    return f"{runtime} {version}".strip()
