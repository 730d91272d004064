"""Copies of the working trees that branches install their own models from.

A build in the tree itself would litter it, reuse stale files, and take `results` for a package.
"""

import re
import shutil
import tempfile
from pathlib import Path

from paceline.prepare.branches.git import git
from paceline.store.artifacts import Project
from paceline.store.fingerprints import Fingerprints
from paceline.support.paths import RESULTS

FOLDER = RESULTS / "trees"
# These are the names of a copy, and of one that was cut short.
OURS = re.compile(r"[0-9a-f]{12}|tmp\w{8}")


class Snapshots:
    def __init__(
        self, fingerprints: Fingerprints, not_code: list[str], as_committed: bool = False
    ) -> None:
        self._fingerprints, self.not_code, self.as_committed = fingerprints, not_code, as_committed
        self.digests: dict[str, str] = {}

    def of(self, tree: Path) -> Path:
        """Return a copy of the tree's code, in a folder that is named after its digest."""
        if str(tree) not in self.digests:
            left_out = list(map(Path, self.not_code))
            digest, names = self._fingerprints.of_tree(tree, left_out, self.as_committed)
            if not (FOLDER / digest).exists():
                _copy(tree, names, FOLDER / digest)
            self.digests[str(tree)] = digest
        return (FOLDER / self.digests[str(tree)]).absolute()


def remove_unused(project: Project) -> None:
    """Call this only while the folder is locked, or another run could be installing from them."""
    used = project.basis.trees.values() if project.basis else []
    ours = (folder for folder in FOLDER.glob("*") if OURS.fullmatch(folder.name))
    for folder in (folder for folder in ours if folder.name not in used):
        shutil.rmtree(folder)


def _copy(tree: Path, names: list[str], target: Path) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        (copy := Path(scratch, "tree")).mkdir()
        for name in names:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tree / name, copy / name)
        # Some builds read their version from git.
        if (history := tree.absolute() / ".git").is_dir():
            (copy / ".git").write_text(f"gitdir: {history}\n")
        elif history.is_file():
            (copy / ".git").write_text(f"gitdir: {git(tree, 'rev-parse', '--absolute-git-dir')}\n")
        copy.rename(target)
