"""Call a method of a model's kind: in this process, or in the environment that its job needs."""

import json
import pickle
import tempfile
from pathlib import Path, PosixPath
from typing import Any

from paceline.plan.digests import plugin_digest
from paceline.plan.jobs import Environment, Programs
from paceline.plugins import ModelKind, Refusal
from paceline.plugins.loading import PluginSource, plugins_of
from paceline.plugins.requests import KindCode, Request, Source
from paceline.prepare.branches.environment import VENV, interpreter, packages_in
from paceline.prepare.branches.programs import folder_of
from paceline.prepare.models.download import model_path
from paceline.store.artifacts import Artifact
from paceline.support.commands import run_logged, tool_variables, variables_set_by
from paceline.support.errors import PacelineError
from paceline.support.factories import PROJECT
from paceline.support.paths import LAUNCHER, PACKAGE
from paceline.worker.kinds import path_at


def kind_of(code: KindCode) -> ModelKind:
    if plugin_digest(source := PluginSource(*code.source)) != code.digest:
        raise PacelineError(f"the plug-in {source.path} changed during the run: run again")
    return plugins_of((source,)).kinds[code.name]


def call(job: Artifact[Any], method: str, folder: Path, **details: Any) -> Any:
    """`job` is an export or an inputs job. From another environment, the answer comes as JSON."""
    needs, kind = job.job.needs, kind_of(job.spec.kind)
    export = job.need("export") if "export" in needs else None
    download = (export or job).need("download", Source)
    if export:
        details |= {"export": export.folder.absolute(), "facts": export.outcome.facts}
    if "like" in needs and job.need("like").ok:
        details["baseline"] = job.need("like").folder.absolute()
    if "library" in needs:
        details["library"] = packages_in(job.need("library").folder / VENV)
    if "programs" in needs:
        details["programs"] = folder_of(job.need("programs", Programs))
    code = job.need("exporter", Environment) if "exporter" in needs else None
    if code and not code.spec.is_own:
        details["venv"] = code.folder.absolute()
    request = Request(model_path(download), download.spec, job.spec, folder.absolute(), **details)
    if code:
        return _call_in(code, kind, method, request)
    try:
        return getattr(kind, method)(request)
    except Refusal as refusal:
        raise PacelineError(str(refusal)) from None


def _call_in(code: Artifact[Environment], kind: ModelKind, method: str, request: Request) -> Any:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as empty:
        with (asked := Path(scratch, "request")).open("wb") as file:
            pickler = pickle.Pickler(file, protocol=4)
            # A path's own pickle names a module that differs between Pythons.
            pickler.dispatch_table = {PosixPath: lambda path: (path_at, (str(path),))}
            pickler.dump(request)
        reply, own = Path(scratch, "reply"), code.folder / VENV / PROJECT
        # The built-in kinds also use the host's packages, which then come last.
        lent = "" if kind.packages else PACKAGE.parent
        run_logged(
            "the factory" if kind.is_code else "the exporter",
            *(interpreter(code), LAUNCHER, "kind", lent, method, asked, reply),
            variables=tool_variables() | variables_set_by(code.spec.setup),
            # In the folder of the run, every branch's code would read the working tree's files.
            folder=(own if own.is_dir() else Path(empty)) if kind.is_code else None,
        )
        answer = json.loads(reply.read_bytes())
    if "error" in answer:
        raise PacelineError(answer["error"])
    return answer["result"]
