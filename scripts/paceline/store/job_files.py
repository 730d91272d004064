"""Jobs as JSON files, which `paceline job FILE` runs and a cluster's nodes read.

A file holds one job and all that lead up to it, so that the job needs no other file of the plan.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from paceline.config.devices import Device
from paceline.plan.digests import code_digest, digest, plugin_digest
from paceline.plan.jobs import AnySpec, Job, Unresolved
from paceline.plan.stages import STAGES
from paceline.plugins.loading import Plugins, PluginSource, built_in, plugins_of
from paceline.store.artifacts import Store, write_whole
from paceline.store.private_texts import remember, revealed
from paceline.support.credentials import conceal
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS

FOLDER = RESULTS / "plan"
FORMAT = 1
# Most documents have no URL and no shell text, and walking thousands of them would be slow.
MAY_BE_PRIVATE = re.compile(r'://|"setup": ?\[\s*"|"(build|command)": ?"')
Document = dict[str, Any]
adapter_of = functools.cache(TypeAdapter)


def job_file(job: Job[object]) -> str:
    return f"{FOLDER}/{key_of(job)}.json"


def step_file(step: str) -> str:
    """Give the job file of a rule that covers the whole run."""
    return f"{FOLDER}/{step}/run.json"


def key_of(job: Job[object]) -> str:
    return f"{job.stage}/{job.name}"


def header(stage: str, store: Store) -> Document:
    return {"format": FORMAT, "stage": stage, "cache": str(store.cache)}


def concealed(data: Document) -> Document:
    """Put stand-ins in the place of private texts. All that is written has been through here."""
    if not MAY_BE_PRIVATE.search(json.dumps(data)):
        return data
    remember(data)
    return dict(conceal(data))


@functools.cache
def entry_of(job: Job[AnySpec]) -> Document:
    """Give a job as plain data, in which other jobs appear by their keys."""
    entry = {field.name: getattr(job, field.name) for field in dataclasses.fields(job)} | {
        "needs": {role: key_of(need) for role, need in job.needs.items()},
        "after": job.after and key_of(job.after),
        "tolerates": sorted(job.tolerates),
        "device": job.device and job.device.model_dump(mode="json", exclude_unset=True),
        "plugins": job.plugins.added,
    }
    return concealed(to_jsonable_python(entry))


def jobs_in(entries: Iterable[Document]) -> dict[str, Job[AnySpec]]:
    jobs: dict[str, Job[AnySpec]] = {}
    for entry in entries:
        spec = Unresolved if entry["problem"] else STAGES[entry["stage"]].spec
        given: Document = {field.name: entry[field.name] for field in dataclasses.fields(Job)} | {
            "spec": adapter_of(spec).validate_python(entry["spec"]),
            "needs": {role: jobs[key] for role, key in entry["needs"].items()},
            "after": entry["after"] and jobs[entry["after"]],
            "tolerates": frozenset(entry["tolerates"]),
        }
        if entry["device"]:
            given["device"] = Device.model_validate(entry["device"], context=plugins_for(entry))
        job: Job[AnySpec] = Job(**given)
        jobs[key_of(job)] = job
    return jobs


def document_of(job: Job[AnySpec], store: Store, afresh: bool = False) -> Document:
    """With `afresh`, the job runs again even if its product exists."""
    earlier = list(map(entry_of, (*job.earlier, *filter(None, [job.after]))))
    document = header(job.stage, store) | entry_of(job) | {"afresh": afresh, "earlier": earlier}
    return document | {"seal": _seal_of(document, job)}


def job_in(document: Document) -> Job[AnySpec]:
    return jobs_in([*document["earlier"], document])[f"{document['stage']}/{document['name']}"]


def is_as_planned(document: Document, job: Job[AnySpec]) -> bool:
    return bool(document.get("seal") == _seal_of(concealed(document), job))


def _seal_of(document: Document, job: Job[AnySpec]) -> str:
    """Digest a job and the code that is to run it. If either changes, its name would be untrue."""
    content = {key: value for key, value in document.items() if key != "seal"}
    return digest([content, code_digest(document["stage"]), _workers_code(job.plugins)])


@functools.cache
def _workers_code(plugins: Plugins) -> list[str]:
    used = (
        source
        for plugin, source in plugins.source_of.items()
        if plugin not in plugins.kinds.values()
    )
    return list(map(plugin_digest, dict.fromkeys(used)))


def write(path: str | Path, document: Document) -> None:
    """Write a job file, unless it already has this content."""
    content = to_json(document, indent=1)
    if not Path(path).exists() or Path(path).read_bytes() != content:
        write_whole(Path(path), content)


def read(path: str | Path) -> Document:
    try:
        document = json.loads(text := Path(path).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise PacelineError(f"there is no job file {path}: `paceline run` writes them") from None
    except ValueError as error:
        raise PacelineError(f"{path} is not a job file: {error}") from None
    if not (
        isinstance(document, dict) and document.get("format") == FORMAT and "stage" in document
    ):
        raise PacelineError(f"{path} is not a job file of this Paceline; they are in {FOLDER}")
    return dict(revealed(document, path)) if MAY_BE_PRIVATE.search(text) else document


def plugins_for(document: Document) -> Plugins:
    added = (PluginSource(*source) for source in document["plugins"])
    return plugins_of((*built_in().sources, *added))
