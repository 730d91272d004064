"""What made a cell, and how that differs from what made its baseline."""

from collections.abc import Iterator, Mapping

from paceline.config.keys import Config
from paceline.config.packages import EXPORTER, package_name, runtime_of
from paceline.judge.records import CellRecords
from paceline.judge.result import PINNED_BY, Provenance
from paceline.plan.cells import Cell
from paceline.plan.jobs import AnySpec, Build, Environment, Programs
from paceline.plugins.requests import Inputs, Source
from paceline.store.artifacts import Artifact
from paceline.store.records import EnvironmentFacts, HeatFacts, InputFacts, VerifyFacts
from paceline.support.credentials import redact, redacted, shown_recipe


def provenance(records: CellRecords) -> Provenance:
    found = Provenance(
        recipe=shown_recipe(_model_recipe(records) | _stack_recipe(records)),
        digests=_digests(records.verified),
        device=redacted(dict(records.cell.device.settings())),
        scenario_options=redacted(records.verified.spec.scenario_options),
    )
    if records.verified.ok:
        found.runtime_path = records.verified.facts(VerifyFacts).runtime_path
    if not records.failure:
        heat = records.heat.facts(HeatFacts)
        found.heat_id, found.measured, found.machine = heat.id, heat.started, heat.machine
        found.seat, found.earlier_heat_ids = records.side, heat.earlier_ids
        found.digests["heat"] = records.heat.job.digest
    return found


def differences(
    baseline: Mapping[str, object], branch: Mapping[str, object], absent: object
) -> list[str]:
    return [
        f"{key}: {baseline.get(key, absent)} → {branch.get(key, absent)}"
        for key in {**baseline, **branch}
        if baseline.get(key, absent) != branch.get(key, absent)
    ]


def package_changes(records: CellRecords) -> list[str]:
    """Compare what was read back from the environments that exported and ran the two sides."""

    def versions(side: CellRecords) -> dict[str, str] | None:
        needs = ((side.exported, "exporter"), (side.compiled, "environment"))
        environments = [job.need(role, Environment) for job, role in needs if role in job.job.needs]
        if not all(environment.ok for environment in environments):
            return None
        found = dict(pin.split("==") for pin in side.exported.spec.packages)
        for environment in environments:
            installed = environment.facts(EnvironmentFacts).packages
            if environment.spec.purpose == EXPORTER:
                installed = {n: v for n, v in installed.items() if n in found}
            found |= installed
        return found

    old, new = records.baseline and versions(records.baseline), versions(records)
    if not (old and new):
        return []
    lines = differences(old, new, absent="none")
    # A runtime comes first, and then what has changed, before what was added or dropped.
    lines.sort(key=lambda line: (not runtime_of(line.partition(":")[0]), "none" in line, line))
    return [line.replace(":", "", 1) for line in lines]


def setting_differences(baseline: Cell, branch: Cell) -> list[str]:
    """Say how a branch's device differs from the baseline's."""

    def flat(cell: Cell) -> dict[str, object]:
        settings = cell.device.settings(cell.kind.is_ready)
        found: dict[str, object] = {k: v for k, v in settings.items() if k != "options"}
        for key, value in settings["options"].items():
            found |= value if isinstance(value, dict) else {key: value}
        return redacted(found)

    return differences(flat(baseline), flat(branch), absent="not set")


def drift_warnings(config: Config) -> Iterator[str]:
    """Warn if a branch changes a field for only part of a model family, likely by mistake."""
    for branch in (branch for branch in config.branches if not branch.checkout):
        applied = dict(zip((m.name for m in config.models), config.models_of(branch), strict=True))
        changed: dict[tuple[str, str], list[str]] = {}
        for model in config.models:
            if model.family and model.name in branch.models:
                for key in sorted(branch.models[model.name].model_fields_set):
                    if getattr(model, key) != getattr(applied[model.name], key):
                        changed.setdefault((model.family, key), []).append(model.name)
        for (family, key), names in changed.items():
            left = [
                model.name
                for model in config.models
                if model.family == family
                and not any(key in o.model_fields_set for o in branch.overrides_of(model, applied))
                and getattr(model, key) != getattr(applied[names[0]], key)
            ]
            if left:
                yield (
                    f"branch `{branch.name}` sets `{key}` for {', '.join(names)} but leaves "
                    f"{', '.join(left)} behind, in family `{family}`"
                )


def _model_recipe(records: CellRecords) -> dict[str, str]:
    recipe = {"model": records.cell.model.id}
    download = records.exported.need("download", Source)
    if not download.job.problem:
        recipe["model commit" if download.spec.is_on_hub else "model digest"] = (
            download.spec.version
        )
        if download.spec.hub_file:
            recipe["file"] = download.spec.hub_file
        if download.spec.trust_remote_code:
            recipe["remote code"] = "trusted"
        if download.spec.has_random_weights:
            recipe["weights"] = "random"
    if records.exported.ok:
        exported = records.export
        if exported.opset is not None:
            recipe |= {"opset": str(exported.opset), "IR": str(exported.ir_version)}
        recipe |= exported.recipe
    if (inputs := records.verified.need("inputs", Inputs)).ok:
        shapes = inputs.facts(InputFacts).shapes.items()
        recipe["inputs"] = ", ".join(f"{name} {dims}" for name, dims in shapes)
        if examples := records.exported.ok and records.export.examples:
            recipe["inputs"] = f"{examples} example{'s' * (examples > 1)} in each timed call"
    if inputs.spec.file:
        recipe["input file"] = f"{inputs.spec.file.path} ({inputs.spec.file.digest[:12]})"
    return recipe


def _stack_recipe(records: CellRecords) -> dict[str, str]:
    recipe, branch = {}, records.cell.branch
    environment = records.compiled.need("environment", Environment)
    if branch.python:
        recipe["interpreter"] = branch.python
    if branch.setup:
        recipe["setup"] = redact("; ".join(branch.setup))
    if branch.git:
        recipe["git"] = f"{redact(branch.git.url)}@{branch.git.ref}"
        if branch.git.build:
            recipe["build"] = redact(branch.git.build)
    if checkout := branch.checkout:
        recipe[PINNED_BY] = checkout.pinned_by or "Paceline"
        recipe |= {"commit": checkout.commit} if checkout.commit else {}
    if "programs" in records.compiled.job.needs:
        recipe |= _programs_recipe(records.compiled.need("programs", Programs))
    if environment.job.problem:
        return recipe
    if "build" in environment.job.needs and not environment.need("build").job.problem:
        recipe["commit"] = environment.need("build", Build).spec.commit
    if environment.spec.effect:
        recipe["setup gives"] = environment.spec.effect
    if environment.spec.local_digests:
        recipe["local files"] = ", ".join(environment.spec.local_digests)
    if environment.ok:
        installed = environment.facts(EnvironmentFacts)
        recipe |= {"python": installed.python_version, **installed.packages}
    for name, _, url in (pin.partition(" @ ") for pin in environment.spec.packages):
        # Every pin of a checkout is a URL, and that of a release says no more than its version.
        if url and not (checkout and url.endswith((".whl", ".tar.gz"))):
            recipe[f"{package_name(name)} source"] = url
    return recipe


def _programs_recipe(programs: Artifact[Programs]) -> dict[str, str]:
    if programs.job.problem:
        return {}
    recipe = {
        f"{name} (conda)": v for name, _, v in (p.partition("=") for p in programs.spec.conda)
    }
    if programs.spec.local_digest:
        recipe["installed programs"] = programs.spec.local_digest
    if "build" in programs.job.needs and not programs.need("build").job.problem:
        recipe["commit"] = programs.need("build", Build).spec.commit
    return recipe


def _digests(artifact: Artifact[AnySpec]) -> dict[str, str]:
    digests: dict[str, str] = {}
    # Go in reverse, so that the cell's own jobs override the baseline's that its reference needs.
    for role in reversed(artifact.job.needs):
        digests |= _digests(artifact.need(role))
    return digests | {artifact.job.stage: artifact.job.digest}
