"""Jobs as JSON files, which `paceline job FILE` runs and a cluster's nodes read.

A file holds one job, and names the files of the jobs that it needs.
"""

import dataclasses
import functools
import json
import re
from pathlib import Path
from typing import Any

from paceline.plan.devices import Device
from paceline.plan.digests import code_digest, digest, plugin_digest
from paceline.plan.jobs import AnySpec, Job, Unresolved, UserFile
from paceline.plan.stages import STAGES
from paceline.plugins.loading import Plugin, Plugins, PluginSource, built_in, plugins_of
from paceline.store.artifacts import RESULTS, Store, write_whole
from paceline.store.private_texts import remember, revealed
from paceline.support.credentials import conceal
from paceline.support.errors import PacelineError

FOLDER = RESULTS / "plan"
FORMAT = 1
# Most documents have no URL and no shell text, and walking thousands of them would be slow.
MAY_BE_PRIVATE = re.compile(r'://|"setup": \[\s*"|"(build|command)": "')
Document = dict[str, Any]


def job_file(job: Job[object]) -> str:
    return f"{FOLDER}/{job.stage}/{job.name}.json"


def header(stage: str, store: Store, plugins: Plugins) -> Document:
    """Start a job's document with what every job must know."""
    return {"format": FORMAT, "stage": stage, "cache": str(store.cache), "plugins": plugins.added}


def document_of(job: Job[AnySpec], store: Store, afresh: bool = False) -> Document:
    document = header(job.stage, store, job.plugins) | {
        "name": job.name,
        "digest": job.digest,
        "spec": dataclasses.asdict(job.spec),
        "needs": {role: job_file(need) for role, need in job.needs.items()},
        "tolerates": sorted(job.tolerates),
        "problem": job.problem,
        "weights_bytes": job.weights_bytes,
        "device": job.device and job.device.model_dump(mode="json", exclude_unset=True),
        "group": job.group,
        "cores": job.cores,
        "after": job.after and job_file(job.after),
        # If this is true, the job runs again even if its product exists.
        "afresh": afresh,
    }
    return document | {"seal": seal_of(document)}


def seal_of(document: Document) -> str:
    """Digest a job and the code that is to run it. If either changes, its name would be untrue."""
    text = _as_text({k: v for k, v in document.items() if k != "seal"})
    return digest([text, code_digest(document["stage"]), _workers_code(plugins_for(document))])


@functools.cache
def _workers_code(plugins: Plugins) -> list[str]:
    used: list[Plugin] = [*plugins.runtimes.values(), *plugins.scenarios.values()]
    used += plugins.metrics.values()
    return [plugin_digest(plugins.source_of[plugin]) for plugin in used]


def write(path: str | Path, document: Document) -> None:
    """Write a job file with stand-ins for its private texts, unless it already has this content."""
    content = _as_text(document, indent=1).encode()
    if not Path(path).exists() or Path(path).read_bytes() != content:
        write_whole(Path(path), content)


def _as_text(document: Document, indent: int | None = None) -> str:
    text = json.dumps(document, indent=indent)
    if not MAY_BE_PRIVATE.search(text):
        return text
    remember(document)
    return json.dumps(conceal(document), indent=indent)


def read(path: str | Path) -> Document:
    try:
        document = json.loads(text := Path(path).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise PacelineError(f"there is no job file {path}: `paceline run` writes them") from None
    except ValueError as error:
        raise PacelineError(f"{path} is not a job file: {error}") from None
    if (
        not isinstance(document, dict)
        or document.get("format") != FORMAT
        or "stage" not in document
    ):
        raise PacelineError(f"{path} is not a job file of this Paceline; they are in {FOLDER}")
    return dict(revealed(document, path)) if MAY_BE_PRIVATE.search(text) else document


def plugins_for(document: Document) -> Plugins:
    added = (PluginSource(*source) for source in document["plugins"])
    return plugins_of((*built_in().sources, *added))


class JobReader(dict[str, Job[AnySpec]]):
    """A mapping from file paths to jobs, which reads each file once, on first use."""

    def __missing__(self, path: str) -> Job[AnySpec]:
        found = read(path)
        try:
            device = found["device"]
            self[path] = Job(
                **{key: found[key] for key in ("stage", "name", "digest", "problem", "group")},
                cores=found["cores"],
                spec=_spec_of(found),
                needs={role: self[need] for role, need in found["needs"].items()},
                tolerates=frozenset(found["tolerates"]),
                weights_bytes=found["weights_bytes"],
                device=device and Device.model_validate(device, context=plugins_for(found)),
                after=found["after"] and self[found["after"]],
            )
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise PacelineError(f"the job file {path} is damaged: {error!r}") from None
        return self[path]


def _spec_of(document: Document) -> AnySpec:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in document["spec"].items()
    }
    if fields.get("file"):
        fields["file"] = UserFile(**fields["file"])
    return (Unresolved if document["problem"] else STAGES[document["stage"]].spec)(**fields)
