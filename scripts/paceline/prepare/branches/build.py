"""The build stage: one wheel, or a server's programs, from one commit."""

import os
import shutil
import tempfile
from pathlib import Path

from paceline.plan.jobs import Build
from paceline.prepare.branches.environment import install, make_venv
from paceline.prepare.branches.git import Repository
from paceline.prepare.branches.programs import BIN
from paceline.store.artifacts import Artifact
from paceline.store.records import BuildFacts
from paceline.support.commands import run_logged, tool_variables, variables_set_by
from paceline.support.errors import PacelineError

ORDINARY_BUILD = "python -m pip wheel --no-deps --wheel-dir dist ."


def build(artifact: Artifact[Build], folder: Path) -> BuildFacts:
    spec = artifact.spec
    with tempfile.TemporaryDirectory(dir=folder.absolute()) as scratch:
        source, tools = Path(scratch, "source"), Path(scratch, "tools")
        Repository(spec.url, artifact.store.cache).check_out(spec.commit, source)
        install(make_venv(tools), spec.tools, "--no-deps")
        variables = tool_variables() | variables_set_by(spec.setup)
        variables["PATH"] = f"{tools / 'bin'}{os.pathsep}{variables['PATH']}"
        run_logged(
            f"the build of {spec.commit[:10]}",
            *("bash", "-e", "-c", spec.command or ORDINARY_BUILD),
            variables=variables,
            folder=source,
        )
        if spec.programs:
            if not (source / spec.programs).is_dir():
                raise PacelineError(f"the build left no folder `programs: {spec.programs}`")
            shutil.copytree(source / spec.programs, folder / BIN)
            return BuildFacts()
        wheels = sorted(source.glob(spec.wheel))
        if len(wheels) != 1:
            built = [str(path.relative_to(source)) for path in source.rglob("*.whl")]
            raise PacelineError(
                f"`wheel: {spec.wheel}` must match one file, but matches {len(wheels)}; "
                f"the build left: {', '.join(built) or 'no wheel'}"
            )
        shutil.move(wheels[0], folder)
    return BuildFacts(wheel=wheels[0].name)
