"""Talk to git repositories without ever writing their credentials down."""

import functools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paceline.plan.digests import digest, slug
from paceline.support.commands import output_of, tool_variables
from paceline.support.credentials import redact, sites_with_credentials
from paceline.support.errors import PacelineError

CLONE_TIMEOUT_S = 3600
Settings = list[tuple[str, str]]
# These settings of a clone say how to reach its remote and its large files.
ACCESS = r"^(http|url|lfs|credential|filter\.lfs)\."
ORIGIN = r"^remote\.origin\.(url|promisor|partialclonefilter|lfsurl)$"
SUBMODULE_MODE = "160000"
# Git sets these for its hooks. They would turn a command for our clone on the user's repository.
OF_ONE_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def git(
    folder: str | Path, *arguments: str | Path, settings: Settings | None = None, what: str = ""
) -> str:
    """Settings go in variables, to keep credentials off command lines and out of files."""
    variables = {n: value for n, value in tool_variables().items() if n not in OF_ONE_REPOSITORY}
    count = int(variables.get("GIT_CONFIG_COUNT", 0))
    for key, value in settings or []:
        variables |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
        count += 1
    variables |= {"GIT_CONFIG_COUNT": str(count), "GIT_TERMINAL_PROMPT": "0"}
    command = ("git", "--literal-pathspecs", "-C", folder, *arguments)
    name = next(word for word in arguments if not str(word).startswith("-"))
    what = what or f"git {name} failed"
    return output_of(what, *command, variables=variables, timeout_s=CLONE_TIMEOUT_S).strip("\n")


def commit_named(folder: str | Path, ref: str, what: str = "") -> str:
    return git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", what=what)


def entries(listing: str) -> list[str]:
    return listing.split("\0")[:-1]


def remote_of(clone: str | Path) -> tuple[dict[str, str], Settings]:
    """Give the settings of a clone's origin with no secret in them, and those that let one in."""
    listed = entries(git(clone, "config", "--local", "--includes", "--null", "--list"))
    every = [(key, value) for key, _, value in (entry.partition("\n") for entry in listed)]
    origin = {key: value for key, value in every if re.match(ORIGIN, key)}
    url = origin.get("remote.origin.url", os.curdir)
    origin["remote.origin.url"] = (
        os.path.abspath(Path(clone, url)) if _is_path(url) else redact(url)
    )
    return origin, [*(each for each in every if re.match(ACCESS, each[0])), *_credentials_in(url)]


def _is_path(url: str) -> bool:
    return "://" not in url and not re.match(r"[^/]+:", url)


def _credentials_in(url: str) -> Settings:
    sites = sites_with_credentials(url).items()
    settings = [(f"url.{written}/.insteadOf", f"{site}/") for site, written in sites]
    return [*settings, (f"url.{url}.insteadOf", redact(url))] if "?" in redact(url) else settings


class Repository:
    def __init__(self, url: str, cache: Path, access: Settings | None = None) -> None:
        self.is_local = _is_path(url)
        self.url = str(Path(url).expanduser().absolute()) if self.is_local else redact(url)
        self.mirror = cache.absolute() / "git" / f"{slug(Path(self.url).stem)}-{digest(self.url)}"
        self._cache, self._access = cache, access or []
        # A local repository's submodules may be local too.
        self._settings = (
            [("protocol.file.allow", "always")] if self.is_local else _credentials_in(url)
        )

    def commit_of(self, ref: str) -> str:
        what = f"cannot find `{ref}` in {self.url}"
        if not self.is_local:
            names = [f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref]
            command = ("ls-remote", "--", self.url, *names)
            listing = git(".", *command, settings=self._settings, what=what)
            commits = {line.split()[1]: line.split()[0] for line in listing.splitlines()}
            if found := next((commits[name] for name in names if name in commits), None):
                return found
        with self._history() as folder:
            return commit_named(folder, ref, what)

    def commits_between(self, good: str, bad: str) -> list[tuple[str, str]]:
        """List (commit, subject) along first parents, so that a merged branch is one step."""
        with self._history(needing=[good, bad]) as folder:
            log = functools.partial(git, folder, "log", "--format=%H %s")
            ancestors = log("-1", good, f"^{bad}")
            first = log("-1", good)
            rest = log("--first-parent", "--reverse", f"{good}..{bad}")
        if ancestors or not rest:
            raise PacelineError(f"the good commit {good[:10]} is no ancestor of {bad[:10]}")
        lines = (line.partition(" ") for line in [first, *rest.split("\n")])
        return [(commit, subject) for commit, _, subject in lines]

    def check_out(self, commit: str, target: Path) -> None:
        """Make a clone that borrows the objects. It changes nothing in a local repository."""
        with self._history(needing=[commit]) as folder:
            common = Path(folder, git(folder, "rev-parse", "--git-common-dir")).absolute()
            origin, access = remote_of(folder) if self.is_local else ({}, [])
            settings = [*self._settings, *access, *self._access, ("core.hooksPath", os.devnull)]
            target.mkdir(parents=True, exist_ok=True)
            git(target, "init", "--quiet")
            # Git LFS follows this link too, to the large files that have been fetched already.
            (target / ".git/objects/info/alternates").write_text(f"{common / 'objects'}\n", "utf-8")
            if (common / "shallow").exists():
                shutil.copy(common / "shallow", target / ".git")
            # Some builds read their version from the tags.
            tags = git(folder, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
            (target / ".git/packed-refs").write_text(tags + "\n" * bool(tags), "utf-8")
        # Large files and the relative URLs of submodules are found from the real remote.
        for key, value in (origin or {"remote.origin.url": self.url}).items():
            git(target, "config", "--", key, value)
        git(target, "checkout", "--quiet", "--detach", commit, settings=settings)
        for entry in entries(git(target, "ls-files", "--stage", "-z")):
            if entry.startswith(SUBMODULE_MODE):
                self._submodule(entry.split()[1], entry.partition("\t")[2], target, settings)

    def _submodule(self, commit: str, name: str, target: Path, settings: Settings) -> None:
        here = Path(self.url, name)
        if self.is_local and (here / ".git").exists() and _holds(here, commit):
            Repository(str(here), self._cache, self._access).check_out(commit, target / name)
        else:
            update = ("submodule", "update", "--quiet", "--init", "--recursive", "--", name)
            git(target, *update, settings=settings)

    @contextmanager
    def _history(self, needing: list[str] | None = None) -> Iterator[str | Path]:
        """Yield a folder with the commits: the local repository, or an up-to-date mirror."""
        if self.is_local:
            yield self.url
            return
        from filelock import FileLock

        self.mirror.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.mirror}.lock"):
            git(".", "init", "--quiet", "--bare", self.mirror, what="cannot make a mirror")
            if not needing or not all(_holds(self.mirror, commit) for commit in needing):
                self._fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            # Fetch commits that no branch holds, such as the head of a pull request.
            for commit in (commit for commit in needing or [] if not _holds(self.mirror, commit)):
                self._fetch(f"{commit}:refs/pinned/{commit}")
            yield self.mirror

    def _fetch(self, *refspecs: str) -> None:
        command = ("fetch", "--quiet", "--no-write-fetch-head", "--", self.url, *refspecs)
        git(self.mirror, *command, settings=self._settings, what=f"cannot fetch {self.url}")


def _holds(repository: Path, commit: str) -> bool:
    return bool(git(repository, "rev-list", "--ignore-missing", "--max-count=1", commit))
