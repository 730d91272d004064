"""`paceline reduce`: the smallest graph that still shows a cell's fault."""

import functools
import math
import platform
import signal
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from paceline import __version__
from paceline.commands.reduce.confirmation import confirm_by_heat, confirm_by_script
from paceline.commands.reduce.faulty_cell import Labels, chosen_cell, fault_of
from paceline.diagnose.faults import search
from paceline.diagnose.faults.diagnosis import parted_graphs, sources_outputs, whole_outputs
from paceline.diagnose.faults.runners import Evaluator, OnWorker, PyTorch, Runner
from paceline.diagnose.faults.suspects import Suspect, suspect_on
from paceline.diagnose.faults.symptoms import Failing, Slower, Symptom, Wrong, sighted
from paceline.diagnose.faults.trials import Trial
from paceline.gate import wording
from paceline.judge.result import CellResult
from paceline.measure.input_sets import InputSet, input_sets
from paceline.plan.cells import Cell
from paceline.plan.jobs import Run
from paceline.plugins.precisions import is_coarser
from paceline.plugins.scenario import Arrays
from paceline.prepare.hardware import cpu_name, hardware_of
from paceline.render.reproducer import README, Kind, Reproducer, require_free
from paceline.store.artifacts import Artifact, Project
from paceline.store.records import THEY_DISAGREE, VerifyFacts
from paceline.support.arrays import load_arrays
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS
from paceline.workflow.progress import only_our_lines

KINDS: dict[str, Kind] = {"inaccurate": "wrong", "failed": "failed", "slower": "slower"}
INTERRUPTED = 130
LOG = RESULTS / "logs/reduce.log"


def reduce(config_files: list[Path], labels: Labels, out: Path) -> int:
    require_free(out)
    project, cell, result = chosen_cell(config_files, labels)
    if not (fault := fault_of(result)):
        states = " and ".join(wording.states(result))
        print(f"There is nothing to reduce: {result.summary.title} is {states}.")
        return 0
    if Path(cell.model.id).resolve().is_relative_to(out.resolve()):
        raise PacelineError(f"--out: {out} holds the model itself, and was left alone")
    print(f"Reducing {result.summary.title}, which is {fault}.", flush=True)
    reduction = Reduction(project, cell, result, KINDS[fault], out.absolute())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with only_our_lines(LOG):
            reduction.run()
    except KeyboardInterrupt:
        kept = (
            f"{out} has the smallest graph so far" if reduction.written else "nothing was written"
        )
        print(f"paceline: stopped early; {kept}", file=sys.stderr)
        return INTERRUPTED
    assert reduction.written
    print(*reduction.written.checks, sep="\n")
    print(f"Wrote {out}, with a bug report in {README}. It holds your model's weights and data.")
    if not reduction.written.is_confirmed:
        print("paceline: the last check did not show the fault, so do not send it", file=sys.stderr)
    return int(not reduction.written.is_confirmed)


@dataclass
class Reduction:
    project: Project
    cell: Cell
    result: CellResult
    kind: Kind
    out: Path
    written: Reproducer | None = None

    def run(self) -> None:
        for input_set in self._sets(self._verified()):
            with suspect_on(input_set, RESULTS) as suspect:
                if (symptom := self._symptom(suspect)) and self._narrow(suspect, symptom):
                    return
                if self.kind == "wrong" and self._reduce_changed_model(suspect):
                    return
        hint = self.result.summary.cause or self.result.summary.reason
        raise PacelineError(
            "the fault does not show in one call on the whole graph, against a reference that "
            "can run it, so there is nothing to cut" + (f" ({hint})" if hint else "")
        )

    def _sets(self, verified: Artifact[Run]) -> list[InputSet]:
        """List the sets of inputs that may show the fault, with the likeliest first."""
        sets = input_sets(verified)
        if self.kind == "slower":
            return [each for each in sets if not each.name]
        worst = verified.facts(VerifyFacts).worst_set if self.kind == "wrong" else ""
        return sorted(sets, key=lambda each: each.name != worst)

    def _verified(self) -> Artifact[Run]:
        assert self.cell.verify
        verified = self.project.store.artifact(self.cell.verify)
        compiled = verified.need("compile")
        for need in (verified.need("inputs"), *map(compiled.need, compiled.job.needs)):
            if failure := need.outcome.failure:
                cause = f"the {failure.stage} failed, before any runtime saw a graph"
                raise PacelineError(f"there is no graph to reduce: {cause}; see {failure.log}")
        if compiled.outcome.hardware != hardware_of(self.cell.device):
            raise PacelineError("the cell ran on other hardware: reduce it on such a machine")
        return verified

    def _narrow(self, suspect: Suspect, symptom: Symptom) -> bool:
        report, kept = self._reproducer(suspect, symptom), list[list[int]]()

        @functools.cache
        def shows(*nodes: int) -> bool:
            seen = sighted(symptom, list(nodes))
            if seen and (not kept or len(nodes) < len(kept[-1])) and report.keep(*seen):
                self.written = report
                kept.append(list(nodes))
                print(f"  {len(nodes)} of {report.whole_nodes} nodes show it", flush=True)
            return bool(seen)

        if not shows(*suspect.graph.steps):
            return False
        search.smallest(suspect.graph.steps, lambda nodes: shows(*nodes))
        if not kept:
            raise PacelineError("the fault shows only with values that an .npz file cannot hold")
        if isinstance(symptom, Slower):
            confirm_by_heat(report, symptom, kept, self.cell.heats[0].job.spec)
        else:
            failure = symptom.first if isinstance(symptom, Failing) else ""
            confirm_by_script(report, self._baseline(suspect), failure)
        return True

    def _symptom(self, suspect: Suspect) -> Symptom | None:
        """Give the fault as the first reference that can be trusted with this graph sees it."""
        tolerance, row = self.result.summary.tolerance or 0, self.result.comparison
        baseline = self._baseline(suspect, same_graph=True)
        if self.kind == "slower" and not baseline:
            raise PacelineError(
                "the branch changed the graph, so no one piece of it runs on both sides; these "
                f"nodes cost the time: {wording.blamed(self.result, 'node') or 'none stands out'}"
            )
        references: Iterable[Runner] = suspect.references()
        truth = sources_outputs(suspect) if self.kind == "wrong" else {}
        if self.kind == "wrong" and _is_overruled(suspect.verified, tolerance):
            references, truth = self._overruling(suspect)
        for reference in references:
            try:
                expected = whole_outputs(trials := suspect.trials(reference))
            except PacelineError:
                continue
            if self.kind == "failed":
                return Failing(trials, suspect.runtime())
            if self.kind == "slower" and baseline and row:
                return Slower(trials, suspect.runtime(), baseline, math.sqrt(min(row.ratio, 4)))
            if trials.error(expected, truth) <= tolerance:
                return Wrong(trials, suspect.runtime(), tolerance)
        return None

    def _overruling(self, suspect: Suspect) -> tuple[list[Runner], Arrays]:
        """Give the corrected outputs, and what may give them: at last, the runtime that did."""
        jobs = (cell.verify for cell in self.project.plan.cells if cell.verify)
        for verified in (each for each in map(self.project.store.artifact, jobs) if each.ok):
            if (file := suspect.input_set.corrected_file(verified.folder)).exists():
                right = suspect.beside(verified).runtime()
                return [PyTorch(), Evaluator(), right], load_arrays(file)
        return [], {}

    def _baseline(self, suspect: Suspect, same_graph: bool = False) -> OnWorker | None:
        """Give the runtime of the cell's baseline, or for a baseline that of a sound branch."""
        cells = (c for c in self.project.plan.cells if c.baseline is self.cell)
        if not (other := self.cell.baseline or next(cells, None)) or not other.verify:
            return None
        theirs = suspect.beside(self.project.store.artifact(other.verify))
        is_usable = theirs.compiled.need("environment").ok and theirs.export.ok
        if not is_usable or (same_graph and theirs.export.job.name != suspect.export.job.name):
            return None
        return theirs.runtime()

    def _reproducer(self, suspect: Suspect, symptom: Symptom) -> Reproducer:
        runtime, recipe, row = symptom.runtime, self.result.provenance.recipe, self.result.summary
        expected_by, limit = symptom.trials.reference.name, row.tolerance or 0
        if isinstance(symptom, Slower):
            expected_by, limit = symptom.baseline.name, round(symptom.least_ratio, 3)
        versions = {"runtime": runtime.name, "branch": row.branch}
        versions |= {key: recipe[key] for key in ("commit", "python", "numpy") if key in recipe}
        versions["settings"] = redact(", ".join(f"{k} {v}" for k, v in runtime.device.items()))
        machine = [row.card, row.driver, cpu_name(), platform.platform()]
        versions |= {"machine": ", ".join(filter(None, machine)), "Paceline": __version__}
        script, count = self.cell.device.plugin.script(runtime.device), len(suspect.graph.steps)
        # A script of the runtime's alone would time the graph without the plug-in's rewrites.
        if self.kind == "slower" and _may_rewrite(runtime):
            script = ""
        about = self.kind, row.model, count, runtime, expected_by, limit, versions
        doubt = row.cause if self.kind == "wrong" and row.cause.startswith(THEY_DISAGREE) else ""
        return Reproducer(self.out, *about, script, suspect.graph.outputs, doubt)

    def _reduce_changed_model(self, suspect: Suspect) -> bool:
        """The piece is the node at which the graphs part, held to the baseline's values there."""
        tolerance = self.result.summary.tolerance or 0
        if not suspect.input_set.baseline:
            return False
        if not (parted := parted_graphs(suspect, tolerance)):
            return False
        ours, theirs, parting = parted
        symptom = Wrong(ours, suspect.runtime(), tolerance)
        report = self._reproducer(suspect, symptom)
        report.expected_by = "the baseline's model"
        later = [index for index in ours.graph.steps if index >= (parting.ours or 0)]
        # Widen it until it ends in a tensor that both graphs have, and that is wrong.
        for count in dict.fromkeys(min(2**power, len(later)) for power in range(32)):
            trial = ours.prepare(ours.graph.piece(later[:count]))
            shared = [name for name in trial.expected if name in theirs.graph.makers]
            trial = Trial(trial.file, theirs.real(shared))
            if (sighting := symptom.sighting(trial)) and report.keep(trial, sighting):
                self.written = report
                note = "The branch changed the model here, so no runtime is at fault."
                confirm_by_script(report, None, notes=[note])
                return True
        return False


def _may_rewrite(runtime: OnWorker) -> bool:
    graph = runtime.compiles_as
    assert graph
    may_fuse = graph["transformer"] and not graph.get("is_ready")
    return bool(may_fuse or is_coarser(runtime.device["precision"], graph["precision"]))


def _is_overruled(verified: Artifact[Run], tolerance: float) -> bool:
    """An inaccurate cell that passed its own check agrees with a reference that is wrong."""
    facts = verified.facts(VerifyFacts)
    return verified.need("reference").job.stage == "reference" and (
        facts.error <= tolerance and not facts.baseline
    )
