"""The base of a change, and the branches that compare the checkout with it."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from paceline.plan.config import Config
from paceline.store.artifacts import RESULTS
from paceline.support.commands import output_of
from paceline.support.errors import PacelineError

# This folder holds the base's copies of the models that the repository tracks.
BASE_FILES = RESULTS / "base"
PACKAGE_FILES = ("pyproject.toml", "setup.py")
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


def branches_against(config: Config, base: str) -> list[dict[str, Any]]:
    """Keep the config's branches if it has several, and otherwise make two of its one."""
    head = _git("rev-parse", "HEAD")
    if head == base:
        raise PacelineError(f"the checkout is the base itself, {base[:10]}: nothing would differ")
    branches = [branch.model_dump(mode="json", exclude_unset=True) for branch in config.branches]
    first, overrides = branches[0], _tracked_models(config, base)
    if not branches[1:]:
        if any(Path(name).exists() for name in PACKAGE_FILES) and not first.get("python"):
            first.setdefault("git", {"url": ".", "ref": "HEAD"})
            first["pip"] = [r for r in first.get("pip", []) if Path(r) != Path()]
        branches = [first | {"name": "base"}, first | {"name": "head"}]
    for index, branch in enumerate(branches):
        # The lock would hold a ref such as `main` or `HEAD` at the commit that it once named.
        if _is_here(branch) and (
            index == 0 or branches[0]["name"] == "base" or branch["git"]["ref"] == "HEAD"
        ):
            branch["git"] = branch["git"] | {"ref": head if index else base}
    if not (overrides or _is_here(branches[0]) or config.branches[1:]):
        raise PacelineError(
            "nothing of the base would be measured: the repository is no Python package, and "
            "tracks none of the config's models; give the config `branches`"
        )
    own = branches[0].get("models", {})
    branches[0]["models"] = own | {n: o | own.get(n, {}) for n, o in overrides.items()}
    return branches


def _is_here(branch: dict[str, Any]) -> bool:
    return bool(branch.get("git")) and Path(branch["git"]["url"]).resolve() == Path.cwd().resolve()


def _tracked_models(config: Config, base: str) -> dict[str, dict[str, str]]:
    """Point the baseline at the base's own copy of each model that git tracks."""
    paths = {model.name: Path(os.path.relpath(model.id)) for model in config.models}
    tracked = {
        name: path
        for name, path in paths.items()
        if path.exists() and ".." not in path.parts and _git("ls-tree", base, "--", str(path))
    }
    shutil.rmtree(BASE_FILES, ignore_errors=True)
    if tracked:
        BASE_FILES.mkdir(parents=True)
        # A graph's external weights lie beside it.
        folders = {str(path if path.is_dir() else path.parent) for path in tracked.values()}
        _git("archive", f"--output={(archive := BASE_FILES / '.tar').absolute()}", base, *folders)
        output_of("cannot unpack the base's models", "tar", "-xf", archive, "-C", BASE_FILES)
        archive.unlink()
    return {name: {"id": f"./{BASE_FILES / path}"} for name, path in tracked.items()}


def _git(*arguments: str) -> str:
    return output_of(f"git {arguments[0]} failed", "git", "--literal-pathspecs", *arguments).strip()
