"""Answer the planner's questions about a server's programs."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path

from paceline.plan.digests import digest
from paceline.plan.jobs import Programs
from paceline.prepare.branches import programs
from paceline.prepare.branches.installed import probe
from paceline.prepare.lock import Lock
from paceline.store.effects import without_hosts
from paceline.store.fingerprints import Fingerprints
from paceline.support.commands import variables_set_by, worker_variables
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError

PLATFORM = sysconfig.get_platform()


class ProgramPinning:
    lock: Lock
    fingerprints: Fingerprints
    _lock_at: Callable[[str], Lock]

    def conda(
        self, requirements: Sequence[str], needed: str, lock: str = "", is_alone: bool = False
    ) -> Programs:
        """`lock` is a checkout's own, whose pins come first."""
        key = f"conda on {PLATFORM}{' alone' * is_alone}: {', '.join(map(redact, requirements))}"
        pins = (lock and self._lock_at(lock).pins.packages.get(key)) or self.lock.pinned(
            self.lock.pins.packages, key, lambda: programs.resolve_conda(requirements, is_alone)
        )
        return Programs(PLATFORM, needed, tuple(pins))

    def installed(self, name: str, setup: tuple[str, ...], is_required: bool) -> Programs | None:
        """Digest the program that a worker would find. If it `is_required`, `setup` must give it.

        Return None if `setup` leaves the PATH alone, and so names no installation.
        """
        try:
            own = variables_set_by(setup)
        except PacelineError:
            # The commands may be for another kind of node, whose jobs then look for it.
            return Programs(PLATFORM)
        if is_required and "PATH" not in own:
            return None
        variables = worker_variables() | own
        found = shutil.which(name, path=variables.get("PATH"))
        if is_required and not (
            found and found == shutil.which(name, path=without_hosts("PATH", own["PATH"]))
        ):
            raise PacelineError(
                f"`setup` sets the PATH, but to no `{name}` of its own: mend that, or give the "
                "branch `conda` or `git`"
            )
        if not found:
            return Programs(PLATFORM)
        program = Path(os.path.abspath(found))
        parts = list(map(self.fingerprints.watch, programs.files_of(program, variables)))
        # A program may also open the libraries beside it, as ggml does its back ends.
        parts.append(self.fingerprints.survey("libraries", program.resolve().parent))
        if python := programs.interpreter_of(program):
            packages = probe(python, "sys", setup)
            parts += [self.fingerprints.survey("packages", folder) for folder in packages.sites]
            parts += [self.fingerprints.survey("modules", f) for f in packages.code_elsewhere]
        return Programs(PLATFORM, local_digest=digest(parts))
