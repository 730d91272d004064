"""The verify stage: check a cell's outputs against its own source and the baseline's model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from paceline.analysis.accuracy import tensors_in
from paceline.measure.answers import Answer, agreements, answer_each, badness, overall
from paceline.measure.card_checks import require_placement, require_wait
from paceline.measure.input_sets import InputSet, input_sets, own_reference
from paceline.measure.references import at_each_shape, run_unoptimised, thin_outputs
from paceline.measure.stack import compiled_file, runs_callable, runtime_of, scenario_of, stack_of
from paceline.measure.tolerance import failed_checks
from paceline.measure.training import verify_training
from paceline.plan.builder import REFERENCE_DEVICE
from paceline.plan.jobs import BASELINE_EXPORT, Run
from paceline.plugins import Identity
from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.records import CROSS, ENCODED, EXPECTED, INPUTS, PRESENT
from paceline.plugins.scenario import Arrays
from paceline.prepare.models.further_inputs import IN_RANGE
from paceline.store.artifacts import MANIFEST, Artifact, file_stamp
from paceline.store.records import Agreement, Diagnosis, ExportFacts, ReferenceFacts, VerifyFacts
from paceline.support.arrays import load_arrays, save_arrays
from paceline.support.errors import PacelineError
from paceline.support.files import files_under

AGAIN = "again"


def verify(artifact: Artifact[Run], folder: Path) -> VerifyFacts:
    spec, compiled = artifact.spec, artifact.need("compile", Run)
    if scenario_of(artifact).trains:
        identity, trained = verify_training(artifact, folder)
        _require_settings(artifact, identity)
        return trained
    truths = [
        _reference_of(shape, own_reference(folder, index))
        for index, shape in enumerate(at_each_shape(artifact))
    ]
    products, sets = _stamps(compiled.folder), input_sets(artifact, folder)
    timed = [each for each in sets if not each.name]
    with stack_of(compiled, artifact).start(spec.timeout_s) as worker:
        worker.seed(spec.device)
        inputs = [str(each.inputs) for each in timed]
        identity = worker.load(
            spec.device, compiled_file(compiled), inputs, None, spec.scenario, spec.scenario_options
        )
        overwritten = list(dict.fromkeys(worker.overwritten() + answer_each(worker, sets, folder)))
        if timed[1:]:
            # A second pass finds a runtime that goes wrong when a shape comes back.
            answer_each(worker, timed, folder, AGAIN)
        peak, on_device = worker.peak_memory(), worker.device_memory()
        require_wait(artifact, identity, worker)
    _require_settings(artifact, identity)
    require_placement(artifact, identity, inputs)
    if _stamps(compiled.folder) != products:
        raise PacelineError("the runtime compiled the model again, so its cache does not serve")
    check = _Check(sets, folder)
    warnings = [text for truth in truths for text in truth.warnings]
    if "baseline" in artifact.job.needs and not all(each.baseline for each in timed):
        warnings.append("the baseline's model cannot run, so it was not compared with that")
    known = dict(identity) | {
        "peak_memory_bytes": peak,
        "device_memory_bytes": on_device,
        "warnings": list(dict.fromkeys(warnings)),
        "overwritten": overwritten,
        "is_random": any(truth.is_random for truth in truths),
        "built_in": _built_in_precisions(artifact),
    }
    facts = VerifyFacts(**known, **check.findings())
    if (serves := runtime_of(artifact).serves) and not facts.distributions:
        raise PacelineError(
            "no answer could be checked: the server counts other tokens in each prompt than the "
            "model's tokenizer gives, or answers in another vocabulary"
        )
    if serves or runs_callable(artifact):
        # It has no graph to search, and its inputs are the user's own choice.
        return facts.model_copy(update={"diagnosis": Diagnosis(), "thin": [], "unseen": []})
    if check.settle_ties(failed_checks(facts, spec.held_to)):
        facts = VerifyFacts(**known, **check.findings())
    own_limit, baselines_limit = failed_checks(facts, spec.held_to)
    if tolerance := own_limit or baselines_limit:
        from paceline.diagnose.faults.diagnosis import diagnose

        wrong = check.sets_past(tolerance, against_baseline=not own_limit)
        facts.diagnosis = diagnose(wrong, folder, tolerance, is_own=bool(own_limit))
    return facts


def _require_settings(artifact: Artifact[Run], identity: Identity) -> None:
    asked, runtime = dict(artifact.spec.device), runtime_of(artifact)
    if runtime.serves and asked["precision"] == "fp32":
        # A ready file then runs as it was saved, and a server reports that.
        asked["precision"] = _built_in_precisions(artifact)[0]
    for setting in ("threads", "precision") if runtime.applies_settings else ():
        if (took := dict(identity)[setting]) != asked[setting]:
            raise PacelineError(f"the runtime took {setting} {took}, not {asked[setting]}")


def checked_again(artifact: Artifact[Run], corrected: Mapping[str, Path]) -> VerifyFacts:
    """Compare the stored outputs again. `corrected` replaces references, by their sets' keys."""
    findings = _Check(input_sets(artifact), artifact.folder, corrected).findings()
    return artifact.facts(VerifyFacts).model_copy(update=findings)


@dataclass
class _Check:
    """The stored answers of one cell, and what they should have been."""

    sets: list[InputSet]
    folder: Path
    corrected: Mapping[str, Path] = field(default_factory=dict)
    _found: dict[bool, list[tuple[InputSet, Agreement]]] = field(default_factory=dict)

    def findings(self) -> dict[str, Any]:
        self._found = {other: list(agreements(self._answers(other))) for other in (False, True)}
        own, theirs = ([found for _, found in self._found[other]] for other in (False, True))
        timed, baseline = [each for each in self.sets if not each.name], None
        if theirs:
            if _is_really_coarser(timed[0].verified, theirs):
                theirs = [each for each in theirs if each.worst_set in ("", *IN_RANGE)]
            baseline = overall(theirs)
            baseline.had_other_inputs = any(map(_had_other_inputs, timed))
        return dict(overall(own)) | {"baseline": baseline} | self._weak_outputs()

    def _weak_outputs(self) -> dict[str, list[str]]:
        """Name the outputs that are thin on every set, and those of which nothing is seen."""
        thin, empty = list[set[str]](), list[set[str]]()
        for expected in (self._expected(each, False) for each in self.sets if each.expected):
            thin.append(set(thin_outputs(expected)))
            sizes = {name: sum(t.size for t in tensors_in(v)) for name, v in expected.items()}
            empty.append(
                {name for name in thin[-1] if not sizes[name] and expected[name] is not None}
            )
        always_thin, always_empty = set.intersection(*thin), set.intersection(*empty)
        unseen = always_thin if always_thin == expected.keys() else always_empty
        return {"thin": sorted(always_thin), "unseen": sorted(unseen)}

    def sets_past(self, tolerance: float, against_baseline: bool) -> list[InputSet]:
        """List the timed sets first, since a fault is best shown on ordinary values."""
        found = self._found[against_baseline]
        ordered = sorted(found, key=lambda both: (bool(both[0].name), -badness(both[1])))
        return list(
            {
                s.key: s for s, each in ordered if max(badness(each), each.rel_error) > tolerance
            }.values()
        )

    def settle_ties(self, limits: list[float | None]) -> bool:
        """Store the references that a near tie changes, and say whether there are any."""
        has_ties = False
        for against_baseline, limit in zip((False, True), limits, strict=True):
            for each in self.sets_past(limit, against_baseline) if limit else []:
                from paceline.diagnose.faults.ties import with_ties_settled

                assert limit
                outputs = load_arrays(each.outputs_file(self.folder))
                wanted = self._expected(each, against_baseline)
                settled = with_ties_settled(
                    each, outputs, wanted, limit, against_baseline, self.folder
                )
                if settled is not wanted:
                    save_arrays(self._ties_file(each, against_baseline), settled)
                    has_ties = True
        return has_ties

    def _ties_file(self, each: InputSet, against_baseline: bool) -> Path:
        return each.outputs_file(self.folder, "baselines-ties" if against_baseline else "ties")

    def _answers(self, against_baseline: bool) -> Iterator[Answer]:
        for each in self.sets:
            if each.baseline if against_baseline else each.expected:
                expected = self._expected(each, against_baseline)
                files = (each.outputs_file(self.folder, suffix) for suffix in ("", AGAIN))
                yield from (Answer(each, load_arrays(f), expected) for f in files if f.exists())

    def _expected(self, each: InputSet, against_baseline: bool) -> Arrays:
        scenario, theirs = scenario_of(each.verified), each.baseline and each.baseline / EXPECTED
        file = theirs if against_baseline else each.expected
        if (ties := self._ties_file(each, against_baseline)).exists():
            file = ties
        if not against_baseline:
            file = self.corrected.get(each.key, file)
        assert file
        if not (wanted := scenario.expected(load_arrays(file))):
            raise PacelineError(f"the scenario `{scenario.name}` leaves no output to check")
        if against_baseline and scenario.decodes:
            # Another model may lay out its cache in another way, and still give the same answers.
            return {n: v for n, v in wanted.items() if not n.startswith((PRESENT, CROSS, ENCODED))}
        return wanted


def _is_really_coarser(verified: Artifact[Run], against_baseline: list[Agreement]) -> bool:
    """A Cast that loses nothing on the timed inputs must not spare a branch the wider ranges."""
    timed = (each for each in against_baseline if not each.worst_set)
    is_rounded = any(each.rel_error > TOLERANCES["fp32"] for each in timed)
    return is_rounded and _built_in_precisions(verified)[0] != "fp32"


def _built_in_precisions(artifact: Artifact[Run]) -> tuple[str, str]:
    own = theirs = artifact.need("compile").need("export")
    if BASELINE_EXPORT in artifact.job.needs and artifact.need(BASELINE_EXPORT).ok:
        theirs = artifact.need(BASELINE_EXPORT)
    return own.facts(ExportFacts).precision, theirs.facts(ExportFacts).precision


def _reference_of(artifact: Artifact[Run], folder: Path) -> ReferenceFacts:
    """Make the cell's own reference if it has none. Only then are the warnings its own."""
    truth = artifact.need("reference")
    if not (failure := truth.outcome.failure):
        return ReferenceFacts(is_random=truth.facts(ReferenceFacts).is_random)
    if artifact.spec.device["runtime"] != REFERENCE_DEVICE.runtime:
        raise PacelineError(f"there is no reference to check it against: {failure.reason}")
    folder.mkdir()
    made = run_unoptimised(artifact, artifact.need("compile", Run), folder)
    warning = "the baseline cannot run, so it was checked against its own unoptimised run"
    return ReferenceFacts(warnings=[warning], is_random=made.is_random)


def _stamps(folder: Path) -> dict[str, list[int]]:
    """Stamp each file, because an engine that is built again keeps its name."""
    return {name: file_stamp(folder / name) for name in files_under(folder) if name != MANIFEST}


def _had_other_inputs(each: InputSet) -> bool:
    fed, others = (
        load_arrays(each.inputs),
        load_arrays(each.baseline / INPUTS) if each.baseline else {},
    )
    common = [n for n in fed.keys() & others.keys() if isinstance(fed[n], np.ndarray)]
    return any(fed[n].dtype.kind in "iu" and not np.array_equal(fed[n], others[n]) for n in common)
