"""Talk to git repositories without ever writing their credentials down."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paceline.plan.digests import digest, slug
from paceline.support.commands import output_of, run_logged, tool_variables
from paceline.support.credentials import redact, sites_with_credentials
from paceline.support.errors import PacelineError

CLONE_TIMEOUT_S = 3600


class Repository:
    def __init__(self, url: str, cache: Path) -> None:
        self.is_local = "://" not in url and not re.match(r"[^/]+:", url)
        self.url = str(Path(url).expanduser().absolute()) if self.is_local else redact(url)
        self.mirror = cache.absolute() / "git" / f"{slug(Path(self.url).stem)}-{digest(self.url)}"
        # Credentials go in environment variables, to stay off command lines and out of .git/config.
        settings = [
            (f"url.{written}/.insteadOf", f"{site}/")
            for site, written in sites_with_credentials(url).items()
        ]
        if not self.is_local and "?" in self.url:
            settings.append((f"url.{url}.insteadOf", self.url))
        if self.is_local:
            settings.append(("protocol.file.allow", "always"))  # for its submodules
        self._variables = tool_variables() | {"GIT_TERMINAL_PROMPT": "0"}
        first = int(self._variables.get("GIT_CONFIG_COUNT", 0))
        for index, (key, value) in enumerate(settings, first):
            self._variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        self._variables["GIT_CONFIG_COUNT"] = str(first + len(settings))

    def commit_of(self, ref: str) -> str:
        what = f"cannot find `{ref}` in {self.url}"
        if not self.is_local:
            names = [f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref]
            listing = self._git(what, "ls-remote", "--", self.url, *names)
            commits = {line.split()[1]: line.split()[0] for line in listing.splitlines()}
            if found := next((commits[name] for name in names if name in commits), None):
                return found
        with self._history() as folder:
            command = ("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
            return self._git(what, "-C", folder, *command).strip()

    def commits_between(self, good: str, bad: str) -> list[tuple[str, str]]:
        """List (commit, subject) along first parents, so that a merged branch is one step."""
        with self._history(needing=[good, bad]) as folder:
            log = ("cannot list commits", "-C", str(folder), "log", "--format=%H %s")
            ancestors = self._git(*log, "-1", good, f"^{bad}")
            first = self._git(*log, "-1", good)
            rest = self._git(*log, "--first-parent", "--reverse", f"{good}..{bad}")
        if ancestors or not rest:
            raise PacelineError(f"the good commit {good[:10]} is no ancestor of {bad[:10]}")
        lines = (line.partition(" ") for line in (first + rest).strip().split("\n"))
        return [(commit, subject) for commit, _, subject in lines]

    def check_out(self, commit: str, target: Path) -> None:
        with self._history(needing=[commit]) as folder:
            self._logged("clone", "--quiet", "--shared", "--no-checkout", "--", folder, target)
        # Relative submodule URLs start from the origin.
        self._logged("-C", target, "remote", "set-url", "origin", self.url)
        self._logged("-C", target, "checkout", "--quiet", "--detach", commit)
        self._logged("-C", target, "submodule", "update", "--init", "--recursive")

    @contextmanager
    def _history(self, needing: list[str] | None = None) -> Iterator[str | Path]:
        """Yield a folder with the commits: the local repository, or an up-to-date mirror."""
        if self.is_local:
            yield self.url
            return
        from filelock import FileLock

        self.mirror.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.mirror}.lock"):
            self._git("cannot make a mirror", "init", "--quiet", "--bare", self.mirror)
            if not needing or not all(map(self._has, needing)):
                self._fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            # Fetch commits that no branch holds, such as the head of a pull request.
            for commit in (commit for commit in needing or [] if not self._has(commit)):
                self._fetch(f"{commit}:refs/pinned/{commit}")
            yield self.mirror

    def _has(self, commit: str) -> bool:
        command = ("rev-list", "--ignore-missing", "--max-count=1", commit)
        return bool(self._git("cannot read the mirror", "-C", self.mirror, *command))

    def _fetch(self, *refspecs: str) -> None:
        command = ("fetch", "--quiet", "--no-write-fetch-head", "--", self.url, *refspecs)
        self._git(f"cannot fetch {self.url}", "-C", self.mirror, *command)

    def _git(self, what: str, *arguments: str | Path) -> str:
        return output_of(
            what, "git", *arguments, variables=self._variables, timeout_s=CLONE_TIMEOUT_S
        )

    def _logged(self, *arguments: str | Path) -> None:
        run_logged("git", "git", *arguments, variables=self._variables)
