"""The files of a working tree that count as its code: not what git ignores, nor what runs write."""

import os
from collections.abc import Collection
from pathlib import Path

from paceline.store.artifacts import RESULTS
from paceline.support.commands import output_of
from paceline.support.files import files_under

# Any run writes these, even one that was started in another folder of the tree.
WRITTEN_BY_RUNS = {".snakemake", "paceline.lock"}


def code_in(tree: Path, left_out: Collection[Path]) -> list[str]:
    """List the tree's files, without those in `left_out`, such as the config and the results."""
    root = tree.resolve()
    # A bisect runs in a folder of the results, and must leave out the project's own too.
    left_out = [*left_out, root / RESULTS]
    inside = [path.resolve() for path in left_out if path.resolve().is_relative_to(root)]
    skipped = tuple(f"{path.relative_to(root)}{os.sep}" for path in inside)
    return [
        name
        for name in sorted(_listed(root))
        if not f"{name}{os.sep}".startswith(skipped)
        and WRITTEN_BY_RUNS.isdisjoint(name.split(os.sep))
        and (root / name).is_file()
    ]


def _listed(root: Path) -> set[str]:
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return set(files_under(root, follow_links=True))
    command = ("git", "-C", root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = set(output_of(f"cannot list the files of {root}", *command).split("\0")) - {""}
    if not names:
        # Git ignores all of it, so it is no working tree, but something like a build's folder.
        return set(files_under(root, follow_links=True))
    # A submodule, or a link to a folder, is listed as one entry.
    folders = {name for name in names if (root / name).is_dir()}
    inner = (os.path.join(f, name) for f in folders for name in files_under(root / f, True))
    return names - folders | set(inner)
