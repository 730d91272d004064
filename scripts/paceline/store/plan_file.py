"""A whole plan as JSON. This is the job file of the rule that compares the run's cells."""

from pathlib import Path

from paceline.plan.cells import Cell, Plan, PlannedHeat
from paceline.plan.config import Config
from paceline.store.artifacts import Project, Store
from paceline.store.job_files import Document, JobReader, header, job_file, plugins_for
from paceline.store.records import Basis

PLAIN_FIELDS = (
    *("shape", "phase", "skipped", "has_baselines_model", "unused"),
    *("scenario", "scenario_options", "mixed"),
)
JOB_FIELDS = ("verify", "quality", "quality_reference", "baseline_export", "weights")


def document_of(project: Project) -> Document:
    """Turn a project into plain data, in which cells and heats refer to each other by index."""
    plan = project.plan
    cells = {cell: index for index, cell in enumerate(plan.cells)}
    heats = {h: i for i, h in enumerate(dict.fromkeys(h for c in plan.cells for h in c.heats))}
    return header("compare", project.store, plan.config.loaded) | {
        "config": plan.config.model_dump(mode="json", exclude_unset=True),
        "basis": project.basis and project.basis.model_dump(),
        "only": plan.only,
        "jobs": list(map(job_file, plan.jobs.values())),
        "cells": [
            {
                "names": [cell.model.name, cell.branch.name, cell.device.name],
                **{key: getattr(cell, key) for key in PLAIN_FIELDS},
                **{key: job_file(job) for key in JOB_FIELDS if (job := getattr(cell, key))},
                "baseline": cells[cell.baseline] if cell.baseline else None,
                "heats": [heats[heat] for heat in cell.heats],
            }
            for cell in plan.cells
        ],
        "heats": [
            [[cells[c] for c in h.cells], job_file(h.time), h.profile and job_file(h.profile)]
            for h in heats
        ],
        "rankings": [heats[heat] for heat in plan.rankings],
    }


def project_of(document: Document) -> Project:
    config = Config.model_validate(document["config"], context=plugins_for(document))
    jobs: Document = JobReader()
    branches = {b.name: b for b in config.branches}
    devices = {(d.name, b.name): d for b in config.branches for d in config.devices_of(b)}
    models = {(m.name, b.name): m for b in config.branches for m in config.models_of(b)}
    cells: list[Cell] = []
    for entry in document["cells"]:
        model, branch, device = entry["names"]
        cell = Cell(
            model=models[model, branch],
            branch=branches[branch],
            device=devices[device, branch],
            baseline=None if entry["baseline"] is None else cells[entry["baseline"]],
            **{key: entry[key] for key in PLAIN_FIELDS},
            **{key: jobs[entry[key]] for key in JOB_FIELDS if key in entry},
        )
        cells.append(cell)
    heats = [
        PlannedHeat([cells[index] for index in sides], jobs[time], profile and jobs[profile])
        for sides, time, profile in document["heats"]
    ]
    for cell, entry in zip(cells, document["cells"], strict=True):
        cell.heats = [heats[index] for index in entry["heats"]]
    by_key = {(job.stage, job.name): job for job in map(jobs.__getitem__, document["jobs"])}
    rankings = [heats[index] for index in document["rankings"]]
    plan = Plan(config, cells, rankings, by_key, tuple(document["only"]))
    basis = document["basis"] and Basis.model_validate(document["basis"])
    return Project(plan, Store(Path(document["cache"])), basis)
