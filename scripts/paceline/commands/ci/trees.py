"""The files of the two sides: the working tree, and a checkout of the base under results/."""

import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from paceline.config.files import read_config
from paceline.config.keys import Config, Model
from paceline.prepare.branches.git import Repository, Settings, entries, git
from paceline.store import private_texts
from paceline.store.artifacts import write_whole
from paceline.support.errors import PacelineError
from paceline.support.paths import LOCK, RESULTS
from paceline.workflow.loading import load_config

BASE = RESULTS / "base-checkout"
# This marks that folder as ours. It holds the commit once the checkout is whole.
CHECKED_OUT = BASE.with_suffix(".txt")
WRITTEN_BY_RUNS = (RESULTS, Path(".snakemake"))


@dataclass(frozen=True)
class Tree:
    # This is the top of the working tree. The next two are relative to the working directory.
    top: Path
    root: Path
    folder: Path
    commit: str
    is_edited: bool = False

    def path(self, name: str | Path) -> str:
        """Give this side's own copy of a file. One that git does not track is the same for both."""
        whole = Path(os.path.abspath(os.path.expanduser(name)))
        if not whole.is_relative_to(self.top) or whole.is_relative_to(RESULTS.absolute()):
            return str(name)
        own = self.root / whole.relative_to(self.top)
        return str(name) if own.resolve() == whole.resolve() else f"./{own}"

    def placed(self, model: Model) -> Model:
        names = {"id": model.id} if self.is_local(model) else {}
        names |= {"input_file": model.input_file} if model.input_file else {}
        moved: dict[str, object] = {key: self.path(name) for key, name in names.items()}
        tokenizer = model.evaluate and model.evaluate.tokenizer
        if model.evaluate and tokenizer and os.path.isdir(own := self.path(tokenizer)):
            moved["evaluate"] = model.evaluate.model_copy(update={"tokenizer": own})
        return model.model_copy(update=moved)

    def is_local(self, model: Model) -> bool:
        is_path = bool(model.kind.suffixes) or model.id.startswith((".", "/", "~"))
        exists = os.path.exists(model.id) or os.path.exists(self.path(model.id))
        return not (model.factory or model.file) and (is_path or exists)

    def has(self, model: Model, other: "Tree") -> bool:
        """Say whether this side can make a model that the other side's config names."""
        if model.factory:
            return self._defines(model.factory) or not other._defines(model.factory)
        names = [model.id] if other.is_local(model) else []
        names += filter(None, [model.input_file])
        return all(os.path.exists(os.path.expanduser(self.path(name))) for name in names)

    def _defines(self, factory: str) -> bool:
        module, _, attribute = factory.partition(":")
        file = re.compile(rf"(^|/){re.escape(module.replace('.', '/'))}(/__init__)?\.py$")
        listing = git(self.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        paths = (self.root / name for name in entries(listing) if file.search(name))
        word = rf"\b{attribute.partition('.')[0]}\b".encode()
        return any(path.is_file() and re.search(word, path.read_bytes()) for path in paths)


def keep_out_of_git() -> None:
    """Have git ignore what runs write, unless the team tracks some of it."""
    for folder in WRITTEN_BY_RUNS:
        if not (folder / ".gitignore").exists() and not git(".", "ls-files", "--", folder):
            write_whole(folder / ".gitignore", "*\n")


def working_tree() -> Tree:
    top = Path(git(".", "rev-parse", "--show-toplevel"))
    status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no", "-z")
    is_edited = bool(entries(git(top, *status)))
    return Tree(top, Path(os.path.relpath(top)), Path(), git(".", "rev-parse", "HEAD"), is_edited)


def checked_out(commit: str, head: Tree, access: Settings | None = None) -> Tree:
    """Give the working tree as it would be after `git checkout` of that commit."""
    is_there = (
        CHECKED_OUT.exists() and CHECKED_OUT.read_text() == commit and (BASE / ".git").is_dir()
    )
    if BASE.exists() and not CHECKED_OUT.exists():
        raise PacelineError(f"the base is checked out in {BASE}, so move what is there")
    write_whole(CHECKED_OUT, "")
    if is_there:
        # Its repository is named, or git would take the user's in place of a damaged one.
        git(BASE, "--git-dir=.git", "clean", "--quiet", "-ffdx")
        git(BASE, "--git-dir=.git", "reset", "--quiet", "--hard")
    else:
        shutil.rmtree(BASE, ignore_errors=True)
        Repository(str(head.top), RESULTS, access).check_out(commit, BASE)
    write_whole(CHECKED_OUT, commit)
    _link_untracked(head.top)
    (folder := BASE / Path.cwd().relative_to(head.top)).mkdir(parents=True, exist_ok=True)
    return Tree(head.top, BASE, folder, commit)


def _link_untracked(top: Path) -> None:
    """Files that were downloaded or built beside the tracked ones are there for the base too."""
    linked, ours = [], [path.absolute() for path in WRITTEN_BY_RUNS]
    for name in entries(git(top, "ls-files", "-z", "--others", "--directory")):
        source, link = top / name, BASE / name
        is_ours = source in ours or source.name == "__pycache__"
        if not is_ours and link.parent.is_dir() and not os.path.lexists(link):
            link.symlink_to(source)
            linked.append("/" + re.sub(r"[^\w/]", r"\\\g<0>", name.rstrip("/")))
    write_whole(BASE / ".git/info/exclude", "\n".join(linked))


def own_config_files(base: Tree, paths: list[Path]) -> list[Path]:
    """List the base's config files, following a rename, or none if it tracks none of them."""
    changes = ("diff", "--name-status", "-z", "--find-renames", "--diff-filter=R", base.commit)
    renames = entries(git(base.top, *changes))
    was = {
        base.top / new: base.top / old
        for old, new in zip(renames[1::3], renames[2::3], strict=True)
    }
    own = [Path(base.path(was.get(Path(os.path.abspath(path)), path))) for path in paths]
    own = [path for path in own if path.exists()]
    return own if any(path.is_relative_to(BASE) for path in own) else []


def config_of(base: Tree, paths: list[Path]) -> Config:
    """Read the base's config in its own folder, and leave no copy of it: it may hold secrets."""
    whole, copies = [p.absolute() for p in paths], [p for p in paths if p.is_relative_to(BASE)]
    try:
        for path in copies:
            name = os.path.relpath(path, base.folder)
            private_texts.remember(read_config(path), [f"{base.commit}:./{name}"])
        with contextlib.chdir(base.folder):
            return load_config(whole, {})
    finally:
        for path in copies:
            path.unlink()


def lock_in(tree: Tree, head: Tree) -> str:
    """A base that has no lock takes the change's, so that the two differ in nothing by chance."""
    own = tree.path(LOCK)
    return own if os.path.exists(own) else head.path(LOCK)
