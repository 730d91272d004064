"""Show what the cache holds, and remove what no project needs."""

import os
import re
import shutil
from collections import Counter
from pathlib import Path

from filelock import FileLock, Timeout
from tabulate import tabulate

from paceline.plan.stages import STAGES
from paceline.store.artifacts import MEASURED, Project
from paceline.support.errors import PacelineError
from paceline.support.paths import BISECT, RESULTS
from paceline.workflow.claims import claimed_by_others, claims_lock, needed_by

# Only folders named like an artifact are ever removed, whatever else the cache holds.
ARTIFACT = re.compile(r"(?P<name>.+-[0-9a-f]{12})(?P<partial>\.partial)?")
COLUMNS = ("needed", "other projects'", "unneeded")


def clean(project: Project, dry_run: bool) -> str:
    _require_safe(project)
    cache, needed = project.store.cache, needed_by(project)
    sizes: dict[str, Counter[str]] = {}
    with claims_lock(cache):
        others = claimed_by_others(cache, [Path.cwd(), Path.cwd() / BISECT])
        for stage in (*STAGES, "git"):
            is_shared = stage == "git" or not STAGES[stage].is_measured
            for folder in ((cache if is_shared else MEASURED) / stage).glob("*/"):
                if not (match := ARTIFACT.fullmatch(folder.name)):
                    continue
                key, size = f"{stage}/{match['name']}", _size(folder)
                if match["partial"]:
                    column = "unneeded"
                elif key in needed:
                    column = "needed"
                else:
                    column = "other projects'" if is_shared and key in others else "unneeded"
                if column == "unneeded" and not dry_run and not _remove(folder, match["name"]):
                    column = "other projects'"
                sizes.setdefault(stage, Counter())[column] += size
    if not dry_run:
        names = {key.partition("/")[2] for key in needed}
        for path in (p for kind in ("jobs", "plan", "logs") for p in RESULTS.glob(f"{kind}/*/*")):
            name = path.name if path.is_dir() else path.stem
            if ARTIFACT.fullmatch(name) and name not in names:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    rows = [[stage, *(_megabytes(size[c]) for c in COLUMNS)] for stage, size in sizes.items()]
    freed = _megabytes(sum(size["unneeded"] for size in sizes.values()))
    ending = f"Would remove {freed}." if dry_run else f"Removed {freed}."
    return f"{tabulate(rows, ('stage', *COLUMNS))}\n\n{ending} History is never removed."


def _require_safe(project: Project) -> None:
    for job in project.plan.jobs.values():
        if job.problem:
            raise PacelineError(
                f"cannot tell what the config needs, so nothing went: {job.problem}"
            )
    if any(Path(".snakemake/locks").glob("*")):
        raise PacelineError(
            "a run is going on in this folder; if it is not, `paceline run --unlock` first"
        )
    if BISECT.is_dir():
        try:
            with FileLock(f"{BISECT}.lock", blocking=False):
                pass
        except Timeout:
            raise PacelineError("a bisect is going on in this folder") from None


def _remove(folder: Path, name: str) -> bool:
    """Remove an artifact's folder, or return False if a job is making it right now."""
    try:
        with FileLock(folder.with_name(f"{name}.lock"), blocking=False):
            shutil.rmtree(folder, ignore_errors=True)
    except Timeout:
        return False
    return True


def _size(folder: Path) -> int:
    walk = os.walk(folder)
    return sum(Path(parent, name).lstat().st_size for parent, _, names in walk for name in names)


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MB"
