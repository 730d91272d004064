"""The base of a change, and the branches that compare the checkout with it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from paceline.plan import catalog
from paceline.plan.config import Config, Model
from paceline.store import private_texts
from paceline.store.artifacts import LOCK, RESULTS, write_whole
from paceline.support.commands import output_of
from paceline.support.credentials import conceal
from paceline.support.errors import PacelineError
from paceline.workflow.config_files import read_config
from paceline.workflow.loading import config_paths, load_config

# This folder holds the base's copies of the models that the repository tracks.
BASE_FILES = RESULTS / "base"
BRANCHES = RESULTS / "ci.yaml"
PACKAGE_FILES = ("pyproject.toml", "setup.py")
MAKING_A_MODEL = ("id", "file", "factory", "revision", "opset", "task", "exporter", "attention")
GITLAB_BASES = (
    "CI_MERGE_REQUEST_TARGET_BRANCH_SHA",
    "CI_MERGE_REQUEST_DIFF_BASE_SHA",
    "CI_COMMIT_BEFORE_SHA",
)


def github_event() -> dict[str, Any]:
    path = os.environ.get("GITHUB_EVENT_PATH")
    return json.loads(Path(path).read_bytes()) if path else {}


def base_commit(given: str | None) -> str:
    """Find the base, and fetch it if a shallow checkout lacks it."""
    base = given or _base_of_event()
    command = ("rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}")
    try:
        commit = _git(*command)
    except PacelineError:
        depth = ["--depth=1"] if _git("rev-parse", "--is-shallow-repository") == "true" else []
        _git("fetch", "--quiet", *depth, "--", "origin", base)
        commit = _git("rev-parse", "FETCH_HEAD^{commit}")
    # A clone of a shallow repository gets only the commits that a branch or a tag holds.
    _git("update-ref", "refs/tags/paceline-base", commit)
    return commit


def _base_of_event() -> str:
    event = github_event()
    if os.environ.get("GITHUB_EVENT_NAME") == "pull_request_target":
        raise PacelineError("pull_request_target checks out the base, so use `on: pull_request`")
    if pull := event.get("pull_request"):
        # GitHub checks out a merge with the base as it is now, which the event may lag behind.
        header = _git("cat-file", "commit", "HEAD").partition("\n\n")[0].splitlines()
        parents = [line.split()[1] for line in header if line.startswith("parent ")]
        return str(parents[0] if parents[1:] == [pull["head"]["sha"]] else pull["base"]["sha"])
    named = [event.get("before"), event.get("merge_group", {}).get("base_sha")]
    named += map(os.environ.get, GITLAB_BASES)
    if base := next((name for name in named if name and name.strip("0")), None):
        return str(base)
    raise PacelineError("this is no pull request, merge request or push, so give --base REF")


def run_against(config_files: list[Path], base: str) -> str:
    """Run the workflow, and say what its two sides were."""
    paths = config_paths(config_files, {})
    branches = branches_against(load_config(paths, {}), base, paths)
    write_whole(BRANCHES, yaml.safe_dump(conceal({"branches": branches}), allow_unicode=True))
    private_texts.save_sources()
    sides = f"It ran at {head_commit()[:10]}, against the base {base[:10]}."
    if not holds_base(branches[0]):
        sides = f"It ran at {head_commit()[:10]} on the config's own branches; none is the base."
    elif names := edited(base, [*paths, LOCK]):
        sides += (
            f" The change edits {' and '.join(names)}, whose devices, shapes, timing and locked "
            "versions apply to both sides."
        )
    print(sides, flush=True)
    subprocess.run([sys.executable, "-m", "paceline", "run", "--configfile", *paths, BRANCHES])
    return sides


def branches_against(
    config: Config, base: str, config_files: Sequence[Path] = ()
) -> list[dict[str, Any]]:
    """Keep the config's branches if it has several, and otherwise make two of its one."""
    head, old = head_commit(), _config_at(base, config_files)
    if head == base:
        raise PacelineError(f"the checkout is the base itself, {base[:10]}: nothing would differ")
    branches = [branch.model_dump(mode="json", exclude_unset=True) for branch in config.branches]
    if not branches[1:]:
        theirs = (old.get("branches") or [{}])[0] if old else branches[0]
        branches = [
            _built_here(theirs) | {"name": "base"},
            _built_here(branches[0]) | {"name": "head"},
        ]
    first, *others = branches
    # The lock would hold a ref such as `main` or `HEAD` at the commit that it once named.
    if _is_here(first):
        first["git"] = first["git"] | {"ref": base}
    own = [branch for branch in others if _is_here(branch)]
    for branch in own if not own[1:] else (b for b in own if b["git"]["ref"] == "HEAD"):
        branch["git"] = branch["git"] | {"ref": head}
    first["models"] = _models_at(base, config, old, first.get("models", {}))
    # A model's folder may hold the config too, whose secrets belong in no copy.
    for name in filter(lambda name: _tracks(base, name), map(os.path.relpath, config_files)):
        (BASE_FILES / name).unlink(missing_ok=True)
    unnamed: list[dict[str, Any]] = [
        {"models": {}, "pip": []} | branch | {"name": ""} for branch in branches
    ]
    if not config.branches[1:] and unnamed[0] == unnamed[1]:
        raise PacelineError(
            "nothing of the base would be measured: the repository is no Python package, and "
            "tracks none of the config's models; give the config `branches`"
        )
    return branches


def head_commit() -> str:
    return _git("rev-parse", "HEAD")


def holds_base(branch: dict[str, Any]) -> bool:
    has_files = any(str(BASE_FILES) in str(m.get("id")) for m in branch["models"].values())
    return _is_here(branch) or has_files or branch["name"] == "base"


def edited(base: str, paths: Sequence[Path]) -> list[str]:
    inside = [name for name in map(os.path.relpath, paths) if not name.startswith("..")]
    return _git("diff", "--name-only", base, "HEAD", "--", *inside).splitlines()


def _built_here(branch: dict[str, Any]) -> dict[str, Any]:
    if branch.get("python") or not any(Path(name).exists() for name in PACKAGE_FILES):
        return dict(branch)
    pip = [requirement for requirement in branch.get("pip", []) if Path(requirement) != Path()]
    return {"git": {"url": ".", "ref": "HEAD"}} | branch | {"pip": pip}


def _is_here(branch: dict[str, Any]) -> bool:
    return bool(branch.get("git")) and Path(branch["git"]["url"]).resolve() == Path.cwd().resolve()


def _config_at(base: str, config_files: Sequence[Path]) -> dict[str, Any]:
    """Read the config as the base has it, so that a change of a pin or an opset is measured."""
    merged: dict[str, Any] = {}
    for name in filter(lambda name: _tracks(base, name), map(os.path.relpath, config_files)):
        with tempfile.NamedTemporaryFile(suffix=Path(name).suffix) as file:
            subprocess.run(["git", "show", f"{base}:./{name}"], stdout=file, check=True)
            # A change may be what mends the config.
            with contextlib.suppress(PacelineError):
                merged |= (raw := read_config(Path(file.name)))
                private_texts.remember(raw, [f"{base}:./{name}"])
    return merged


def _models_at(
    base: str, config: Config, old: dict[str, Any], given: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Give the baseline each model as the base's config has it, from the base's own files."""
    overrides, folders = dict(given), set[str]()
    before: dict[str, Model] = {}
    for entry in old.get("models") or []:
        with contextlib.suppress(ValueError, PacelineError):
            before |= {was.name: was for was in catalog.members(Model.model_validate(entry))}
    for model in config.models:
        was = before.get(model.name, model)
        own = {k: getattr(was, k) for k in MAKING_A_MODEL if getattr(was, k) != getattr(model, k)}
        own |= given.get(model.name, {})
        path = Path(os.path.relpath(os.path.realpath(own.get("id", model.id))))
        if not model.factory and _tracks(base, str(path)):
            # A graph's external weights lie beside it.
            folders.add(str(path.parent if path.suffix.lower() == ".onnx" else path))
            own["id"] = f"./{BASE_FILES / path}"
        overrides |= {model.name: own} if own else {}
    shutil.rmtree(BASE_FILES, ignore_errors=True)
    if folders:
        BASE_FILES.mkdir(parents=True)
        _git("archive", f"--output={(archive := BASE_FILES / '.tar').absolute()}", base, *folders)
        unpack = ("tar", "--exclude=*.yaml", "--exclude=*.yml", "-xf", archive, "-C", BASE_FILES)
        output_of("cannot unpack the base's models", *unpack)
        archive.unlink()
    return overrides


def _tracks(commit: str, name: str) -> bool:
    return not name.startswith("..") and bool(_git("ls-tree", commit, "--", name))


def _git(*arguments: str) -> str:
    return output_of(f"git {arguments[0]} failed", "git", "--literal-pathspecs", *arguments).strip()
