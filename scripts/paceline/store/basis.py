"""The files that a result rests on, and whether the last run ended. `paceline check` asks both."""

import contextlib
import hashlib
import json
from pathlib import Path

from paceline.store import effects
from paceline.store.artifacts import write_whole
from paceline.store.fingerprints import Fingerprints
from paceline.store.records import Basis
from paceline.support.commands import output_of
from paceline.support.errors import PacelineError
from paceline.support.paths import LOCK, RESULTS

# This file exists from the start of a run until its result is whole. It holds what went wrong.
UNFINISHED = RESULTS / "unfinished.txt"
CUT_SHORT = "the last run was cut short, or is still going on"


def lock_digest(path: Path = LOCK) -> str:
    """Digest the lock file, except for `wheel_needs`, which a run itself adds as it ends."""
    try:
        pins = json.loads(path.read_bytes()) | {"wheel_needs": None}
    except FileNotFoundError:
        return ""
    except (ValueError, TypeError):
        return "damaged"
    return hashlib.sha256(json.dumps(pins, sort_keys=True).encode()).hexdigest()[:12]


def unfinished(results: Path = RESULTS) -> str:
    """Say why the last run left no result, or return an empty string if it left one."""
    path = results / UNFINISHED.name
    return (path.read_text(encoding="utf-8") or CUT_SHORT) if path.exists() else ""


def set_unfinished(cause: str) -> None:
    if not cause:
        UNFINISHED.unlink(missing_ok=True)
    elif RESULTS.is_dir():
        write_whole(UNFINISHED, cause)


def require_finished(results: Path) -> None:
    if cause := unfinished(results):
        raise PacelineError(f"there is no result to check: {cause}")


def require_unchanged(basis: Basis, results: Path) -> None:
    """Refuse a stale result. Its folder may have moved with the project, or been copied away."""
    own = [name for name in basis.files if not Path(name).is_absolute() and basis.files[name]]
    roots = (results.absolute().parent, Path.cwd(), Path(basis.folder))
    holding = (r for r in roots if any((r / name).exists() for name in [*own, str(LOCK)]))
    root = next(holding, roots[0])
    fingerprints = Fingerprints()
    changed = [n for n, known in basis.files.items() if fingerprints.now(root / n) != known]
    not_code = [root / name for name in basis.not_code]
    changed += [
        name
        for name, known in basis.trees.items()
        if not (root / name).is_dir()
        or fingerprints.of_tree(root / name, not_code, basis.as_committed)[0] != known
    ]
    changed += [
        name
        for kind, folders in basis.surveys.items()
        for name, known in folders.items()
        if fingerprints.surveyed(kind, root / name) != known
    ]
    if lock_digest(root / LOCK) != basis.lock:
        changed.append(str(LOCK))
    if changed:
        how = "has changed" if (root / changed[0]).exists() else "is gone"
        more = f" (one of {len(changed)} such files)" if len(changed) > 1 else ""
        what = f"the code in {changed[0]}" if changed[0] in basis.trees else changed[0]
        raise PacelineError(f"the result is stale: {what} {how} since the run{more}; run again")
    for url, ref, commit in basis.refs:
        if (root / url).is_dir() and _commit_of(root / url, ref) != commit:
            raise PacelineError(f"the result is stale: `{ref}` has moved since the run; run again")
    # The commands of another folder's project are not ours to run.
    is_here = root.resolve() == Path.cwd()
    with contextlib.chdir(root if root.is_dir() else Path()):
        for effect in basis.effects:
            if names := effects.changes(effect, fingerprints, may_run=is_here):
                what = f"{names[0]} has changed since the run"
                raise PacelineError(f"the result is stale: {what}; run again")


def _commit_of(repository: Path, ref: str) -> str:
    command = ("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    return output_of(f"cannot find `{ref}`", "git", "-C", repository, *command).strip()
