"""The programs stage: a server's own executables, from conda-forge, a build or the PATH."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from paceline.plan.jobs import Programs
from paceline.store.artifacts import Artifact
from paceline.store.records import Facts
from paceline.support.commands import run_logged, tool_variables
from paceline.support.errors import PacelineError
from paceline.support.scripts import files_named_in

PREFIX, BIN = "prefix", "bin"
CREATE = ("create", "--yes", "--override-channels", "--channel", "conda-forge")


def programs(artifact: Artifact[Programs], folder: Path) -> Facts:
    spec = artifact.spec
    if spec.conda:
        run_logged(
            "installing conda packages",
            *(_micromamba(), *CREATE, "--quiet", "--no-deps"),
            *("--prefix", folder.absolute() / PREFIX),
            # Damage to a hard link would reach micromamba's cache, and outlive a rebuild.
            *("--always-copy", "--relocate-prefix", artifact.folder.absolute() / PREFIX),
            *spec.conda,
        )
    if "build" in artifact.job.needs:
        shutil.copytree(artifact.need("build").folder / BIN, folder / PREFIX / BIN)
    # One that is missing would else be taken from the machine's own PATH.
    if spec.needed and not shutil.which(spec.needed, path=folder / PREFIX / BIN):
        origin = "conda packages have" if spec.conda else "build has"
        raise PacelineError(f"the branch's {origin} no `{spec.needed}`")
    return Facts()


def folder_of(artifact: Artifact[Programs]) -> Path | None:
    """Give the folder that goes on the PATH, unless the programs are there already."""
    is_installed = artifact.spec.conda or "build" in artifact.job.needs
    return artifact.folder.absolute() / PREFIX / BIN if is_installed else None


def resolve_conda(requirements: Sequence[str], is_alone: bool = False) -> list[str]:
    """Pin the requirements to builds, with all that they need unless `is_alone`."""
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--dry-run", "--json", "--prefix", f"{scratch}/{PREFIX}"]
        done = subprocess.run(
            [_micromamba(), *CREATE, *options, *["--no-deps"] * is_alone, *requirements],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=tool_variables(),
        )
    if done.returncode:
        cause = " ".join((done.stdout + done.stderr).split())[-600:]
        raise PacelineError(f"cannot resolve {', '.join(requirements)} on conda-forge: {cause}")
    packages = json.loads(done.stdout)["actions"]["LINK"]
    return sorted(f"{each['name']}={each['version']}={each['build']}" for each in packages)


def files_of(program: Path, variables: Mapping[str, str]) -> list[Path]:
    """List an installed program, the files that it names if it is a script, and their libraries."""
    own = [program, *files_named_in(shlex.quote(str(program)), variables)]
    linked = subprocess.run(["ldd", *own], capture_output=True, text=True, env=variables).stdout
    every = [*own, *map(Path, re.findall(r"=> (/.*) \(0x", linked))]
    return list(dict.fromkeys(path.resolve() for path in every))


def interpreter_of(program: Path) -> str | None:
    """Name the Python whose packages a program runs, if it is one or a script for one."""
    if program.name.startswith("python"):
        return str(program)
    with program.open("rb") as file:
        # pip names the interpreter in the second line if its path is long.
        named = re.match(rb"#!(?:/bin/sh\n'''exec' ['\"]?)?(/.*?/python[\d.]*)\b", file.read(4096))
    return os.fsdecode(named[1]) if named else None


def _micromamba() -> str:
    if not (path := shutil.which("micromamba")):
        raise PacelineError(
            "conda packages need `micromamba` on the PATH: install it, or give the branch a "
            "`setup` that puts an existing installation on the PATH"
        )
    return path
