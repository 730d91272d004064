"""Which artifacts of a cache each project needs, so that one's clean-up spares another's."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from paceline.plan.digests import digest
from paceline.prepare.branches.git import Repository
from paceline.store.artifacts import Project, write_whole
from paceline.support.errors import PacelineError

CLAIMS = "projects"


@contextlib.contextmanager
def claims_lock(cache: Path) -> Iterator[None]:
    from filelock import FileLock

    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f"{CLAIMS}.lock"):
        yield


def needed_by(project: Project) -> set[str]:
    """List the artifacts and git mirrors that the project needs, each as `stage/name`."""
    gits = (branch.git for branch in project.plan.config.branches if branch.git)
    mirrors = (Repository(git.url, project.store.cache).mirror.name for git in gits)
    return {"/".join(key) for key in project.plan.jobs} | {f"git/{name}" for name in mirrors}


def claim(project: Project) -> None:
    folder = str(Path.cwd())
    path = project.store.cache / CLAIMS / f"{digest(folder)}.json"
    needs = needed_by(project)
    if project.plan.only and path.exists():
        # The models that a partial run leaves out still need what they did.
        with contextlib.suppress(PacelineError):
            needs.update(_needs_in(path))
    text = json.dumps({"format": 1, "folder": folder, "needs": sorted(needs)})
    if not path.exists() or path.read_bytes() != text.encode():
        with claims_lock(project.store.cache):
            write_whole(path, text)


def claimed_by_others(cache: Path, own_folders: list[Path]) -> set[str]:
    """List what other projects need. Claims never expire, as a project may be on another host."""
    own = {f"{digest(str(folder))}.json" for folder in own_folders}
    claims = (path for path in (cache / CLAIMS).glob("*.json") if path.name not in own)
    return {name for path in claims for name in _needs_in(path)}


def _needs_in(claim_file: Path) -> list[str]:
    try:
        return [str(name) for name in json.loads(claim_file.read_bytes())["needs"]]
    except (ValueError, LookupError, TypeError):
        raise PacelineError(
            f"{claim_file} is damaged, so what its project needs is unknown and nothing went: "
            "run that project again, or delete the file"
        ) from None
