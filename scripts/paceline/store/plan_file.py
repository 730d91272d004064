"""A whole plan as JSON. This is the job file of the rule that compares the run's cells."""

from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from paceline.config.keys import Config
from paceline.plan.cells import Cell, Plan, PlannedHeat
from paceline.plan.jobs import Job
from paceline.store import job_files
from paceline.store.artifacts import Project, Store
from paceline.store.job_files import Document, key_of
from paceline.store.records import Basis


def document_of(project: Project) -> Document:
    """Turn a project into plain data, in which cells and heats refer to each other by index."""
    plan, cells = project.plan, {cell: index for index, cell in enumerate(project.plan.cells)}
    heats = {h: i for i, h in enumerate(dict.fromkeys(h for c in plan.cells for h in c.heats))}

    def plain(part: Cell | PlannedHeat) -> Document:
        jobs = {name: key_of(job) for name, job in vars(part).items() if isinstance(job, Job)}
        return {name: value for name, value in vars(part).items() if name not in jobs} | {
            "jobs": jobs
        }

    def of_cell(cell: Cell) -> Document:
        return plain(cell) | {
            **{key: cell.labels[key] for key in ("model", "branch", "device")},
            "baseline": cell.baseline and cells[cell.baseline],
            "heats": [heats[heat] for heat in cell.heats],
        }

    document = job_files.header("compare", project.store) | {
        "plugins": plan.config.loaded.added,
        "config": plan.config.model_dump(mode="json", exclude_unset=True),
        "basis": project.basis,
        "only": plan.only,
        "cells": list(map(of_cell, plan.cells)),
        "heats": [plain(heat) | {"cells": [cells[cell] for cell in heat.cells]} for heat in heats],
        "rankings": [heats[heat] for heat in plan.rankings],
    }
    jobs = list(map(job_files.entry_of, plan.jobs.values()))
    return job_files.concealed(to_jsonable_python(document)) | {"jobs": jobs}


def project_of(document: Document) -> Project:
    config = Config.model_validate(document["config"], context=job_files.plugins_for(document))
    jobs, cells = job_files.jobs_in(document["jobs"]), list[Cell]()
    branches = {b.name: b for b in config.branches}
    devices = {(d.name, b.name): d for b in config.branches for d in config.devices_of(b)}
    models = {(m.name, b.name): m for b in config.branches for m in config.models_of(b)}

    def with_jobs(entry: Document, **found: Any) -> Document:
        own = {name: jobs[key] for name, key in entry["jobs"].items()}
        return {name: value for name, value in entry.items() if name != "jobs"} | own | found

    for entry in document["cells"]:
        named: Document = {
            "model": models[entry["model"], entry["branch"]],
            "device": devices[entry["device"], entry["branch"]],
            "branch": branches[entry["branch"]],
            "baseline": None if entry["baseline"] is None else cells[entry["baseline"]],
        }
        cells.append(Cell(**with_jobs(entry, **named)))
    heats = [
        PlannedHeat(**with_jobs(entry, cells=[cells[index] for index in entry["cells"]]))
        for entry in document["heats"]
    ]
    for cell, entry in zip(cells, document["cells"], strict=True):
        cell.heats = [heats[index] for index in entry["heats"]]
    by_key = {(job.stage, job.name): job for job in jobs.values()}
    rankings = [heats[index] for index in document["rankings"]]
    plan = Plan(config, cells, rankings, by_key, tuple(document["only"]))
    basis = document["basis"] and Basis.model_validate(document["basis"])
    return Project(plan, Store(Path(document["cache"])), basis)


def last_project() -> Project:
    return project_of(job_files.read(job_files.step_file("compare")))
