"""Keep the history on a git branch, since a CI site evicts its caches."""

import json
import os
import random
import tempfile
import time
from pathlib import Path

from paceline.commands.ci.forge import token_access
from paceline.history.reading import say_passed_over
from paceline.prepare.branches.git import Settings, git, remote_of
from paceline.store.artifacts import write_whole
from paceline.support.credentials import redacted, shown_recipe
from paceline.support.errors import PacelineError

TRIES, LONGEST_WAIT_S = 20, 2.0
COMMITTING = [
    *(("user.name", "Paceline"), ("user.email", "paceline@localhost")),
    *(("commit.gpgsign", "false"), ("core.hooksPath", os.devnull), ("core.autocrlf", "false")),
]


def exchange(folder: Path, branch: str, pushes: bool) -> str:
    """Copy the records that either lacks. Their names are unique, so two runs never conflict."""
    ref = f"refs/heads/{branch}"
    git(".", "check-ref-format", ref)
    origin, access = remote_of(git(".", "rev-parse", "--show-toplevel"))
    settings, pulled = [*access, *token_access(), *COMMITTING], 0
    with tempfile.TemporaryDirectory() as scratch:
        git(clone := Path(scratch), "init", "--quiet")
        git(clone, "remote", "add", "--", "origin", origin["remote.origin.url"])
        for _ in range(TRIES):
            tip = _tip(clone, ref, settings)
            pulled += _pull(clone, folder, ref, settings) if tip else 0
            new = [p for p in folder.glob("*.json") if pushes and not (clone / p.name).exists()]
            try:
                pushed = _push(clone, new, ref, settings)
                return f"Records taken from the branch {branch}: {pulled}; added to it: {pushed}."
            except PacelineError:
                # If the branch has not moved, no other run was in the way.
                if _tip(clone, ref, settings) == tip:
                    raise
            time.sleep(random.uniform(0, LONGEST_WAIT_S))
    raise PacelineError(f"other runs pushed to {branch} first, {TRIES} times in a row")


def _tip(clone: Path, ref: str, settings: Settings) -> str:
    return git(clone, "ls-remote", "origin", ref, settings=settings)


def _pull(clone: Path, folder: Path, ref: str, settings: Settings) -> int:
    git(clone, "fetch", "--quiet", "--no-tags", "--depth=1", "origin", ref, settings=settings)
    git(clone, "checkout", "--quiet", "--force", "--detach", "FETCH_HEAD", settings=settings)
    records = [path for path in clone.iterdir() if path.name != ".git"]
    for path in (p for p in records if p.suffix != ".json" or p.is_symlink() or not p.is_file()):
        raise PacelineError(f"{ref} holds {path.name}, so it is no history: name another branch")
    lacking = [path for path in records if not (folder / path.name).exists()]
    for path in lacking:
        write_whole(folder / path.name, path.read_bytes())
    return len(lacking)


def _push(clone: Path, records: list[Path], ref: str, settings: Settings) -> int:
    if count := sum(_copy_for_others(path, clone / path.name) for path in records):
        git(clone, "add", "--all", "--force", settings=settings)
        git(clone, "commit", "--quiet", "--message", "Add to the history", settings=settings)
        git(clone, "push", "--quiet", "origin", f"HEAD:{ref}", settings=settings)
    return count


def _copy_for_others(path: Path, copy: Path) -> bool:
    """Records of earlier releases hold shell text, which may have a token in it."""
    try:
        record = json.loads(path.read_bytes())
        result = record["result"]
        result["config"] = redacted(result["config"])
        for cell in result["cells"]:
            cell["provenance"]["recipe"] = shown_recipe(cell["provenance"].get("recipe", {}))
            cell["differences"] = [
                line.partition(":")[0] + ": differs" if _is_shell_text(line) else line
                for line in cell.get("differences", [])
            ]
        record["result"] = redacted(result)
    except (ValueError, LookupError, TypeError, AttributeError):
        say_passed_over(path)
        return False
    copy.write_text(json.dumps(record, separators=(",", ":")), encoding="utf-8")
    return True


def _is_shell_text(difference: str) -> bool:
    return difference.startswith(("setup:", "build:")) and "<hidden " not in difference
