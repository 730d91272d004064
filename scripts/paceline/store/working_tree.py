"""The files of a working tree that count as its code: not what git ignores, nor what runs write."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from paceline.support.commands import output_of
from paceline.support.files import files_under
from paceline.support.paths import RESULTS

# Any run writes these, even one that was started in another folder of the tree.
WRITTEN_BY_RUNS = {".snakemake", "paceline.lock"}
# Installing a package from a source folder leaves these behind, so digests skip them.
BUILD_LEFTOVER = re.compile(r"^(build|dist|\.venv)/|\.egg-info/")


def code_in(tree: Path, left_out: Collection[Path], as_committed: bool = False) -> list[str]:
    """List the tree's files, without those in `left_out`, such as the config and the results.

    With `as_committed`, only new modules count beside the tracked files. A CI job's other files
    may hold credentials, and the base would lack them.
    """
    root = tree.resolve()
    # A bisect runs in a folder of the results, and must leave out the project's own too.
    left_out = [*left_out, root / RESULTS]
    inside = [path.resolve() for path in left_out if path.resolve().is_relative_to(root)]
    skipped = tuple(f"{path.relative_to(root)}{os.sep}" for path in inside)
    return [
        name
        for name in sorted(_listed(root, as_committed))
        if not f"{name}{os.sep}".startswith(skipped)
        and WRITTEN_BY_RUNS.isdisjoint(name.split(os.sep))
        and (root / name).is_file()
    ]


def _listed(root: Path, as_committed: bool) -> set[str]:
    def of_git(*choice: str) -> set[str]:
        command = ("git", "-C", str(root), "ls-files", "-z", *choice)
        return set(output_of(f"cannot list the files of {root}", *command).split("\0")) - {""}

    tracked, others = set[str](), set[str]()
    if any((folder / ".git").exists() for folder in (root, *root.parents)):
        tracked, others = of_git("--cached"), of_git("--others", "--exclude-standard")
    if not (tracked or others):
        # Git ignores all of it, so it is no working tree, but something like a build's folder.
        others = set(files_under(root, follow_links=True))
    if as_committed and tracked:
        others = {name for name in others if name.endswith(".py")}
    names = tracked | {name for name in others if not BUILD_LEFTOVER.search(name)}
    # A submodule, or a link to a folder, is listed as one entry.
    folders = {name for name in names if (root / name).is_dir()}
    inner = (os.path.join(f, name) for f in folders for name in files_under(root / f, True))
    return names - folders | set(inner)
