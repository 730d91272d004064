"""Run other programs, and turn their failures into messages."""

import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from paceline.support.credentials import INTO_BASE
from paceline.support.errors import PacelineError
from paceline.support.lifetime import die_with
from paceline.support.masking import mask_values, scrub

TAIL_LINES = 15
# These variables would leak the host's Python set-up into a branch's.
HOST_PYTHON_VARIABLES = ("PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_CONSTRAINT", "UV_OVERRIDE")
# This shell gets SIGTERM when its parent dies, and then kills all of a build's processes.
GUARDED = ("bash", "-c", 'trap "kill -KILL 0" TERM; "$@" & wait $!', "paceline")
SHELLS_OWN_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL")
# This matches the variables that `module` needs to work, but not its record of what is loaded.
MODULE_SYSTEM = re.compile(r"MODULE|LMOD_|BASH_FUNC_|BASH_ENV$")
# The shell lists its variables as it ends, so that they can be masked in the errors of a failure.
# It also notes what `date` prints, which two runs in the same second would not show to vary.
WATCHED_SHELL = """
trap '{env} -0 >{folder}/variables' EXIT
date() {{ command date "$@" >{folder}/date && tee -a {folder}/dates <{folder}/date; }}
"""
SETUP_FAILED = "the `setup` commands failed"
# These choose the compilers that a runtime calls, so they are in its jobs' digests.
TOOLCHAIN_VARIABLES = ("CC", "CXX", "CUDA_HOME", "CUDA_PATH", "ROCM_HOME", "ROCM_PATH")
# A worker sees only these of the host's variables. They say where programs and drivers are, and
# which devices it may use.
INHERITED_VARIABLES = (
    "PATH",
    "HOME",
    "TMPDIR",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "XPU_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "VK_ICD_FILENAMES",
    "VK_DRIVER_FILES",
    "MESA_VK_DEVICE_SELECT",
    "XDG_RUNTIME_DIR",
    *TOOLCHAIN_VARIABLES,
)


def tool_variables() -> dict[str, str]:
    """Return the host's variables, for tools that need its proxies, indexes and compilers."""
    return {k: v for k, v in os.environ.items() if not k.startswith(HOST_PYTHON_VARIABLES)}


def worker_variables() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    # NumPy only holds the inputs, and its idle BLAS threads would spin beside the runtime's.
    return inherited | {"OPENBLAS_NUM_THREADS": "1"}


@functools.cache
def variables_set_by(setup: tuple[str, ...]) -> dict[str, str]:
    """Return the variables that commands like `module load` set, even if the host has them too."""
    return run_setup(setup)


def run_setup(setup: tuple[str, ...], without_dates: bool = False) -> dict[str, str]:
    if not setup:
        return {}
    host, commands = tool_variables(), "{\n" + "\n".join(setup) + "\n} >&2\n"
    after, dates = _variables_after(commands, host)
    # Loading a module that is already loaded changes nothing, so also try in a bare shell.
    bare = worker_variables() | {n: v for n, v in host.items() if MODULE_SYSTEM.match(n)}
    script = f"({commands}env -0) || true"
    from_bare = _listed(output_of(SETUP_FAILED, "bash", "-c", script, variables=bare))
    found = {
        name: value
        for name, value in after.items()
        if name not in SHELLS_OWN_VARIABLES
        and (value != host.get(name) or from_bare.get(name) != bare.get(name))
    }
    if INTO_BASE.fullmatch(setup[0]):
        # Workers start in the folder of the run, where a relative path would name the head's file.
        found = {name: _from_folder(value, after["PWD"]) for name, value in found.items()}
    mask_values(found)
    for date in dates if without_dates else []:
        alone = re.compile(rf"(?<!\d){re.escape(date)}(?!\d)")
        found = {name: alone.sub("$(date)", value) for name, value in found.items()}
    return found


def _from_folder(value: str, folder: str) -> str:
    def placed(entry: str) -> str:
        path = os.path.join(folder, entry)
        is_path = os.path.isfile(path) or (os.sep in entry and os.path.isdir(path))
        return path if is_path else entry

    return os.pathsep.join(map(placed, value.split(os.pathsep)))


def _variables_after(commands: str, host: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Give the shell's variables, and the dates that it asked for."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("variables", "dates"):
            Path(folder, name).touch()
        start = WATCHED_SHELL.format(env=shutil.which("env"), folder=shlex.quote(folder))
        # On one line, it leaves the line numbers of bash's messages as they are.
        script = f"{'; '.join(start.strip().splitlines())}; {commands}env -0"

        def mask_new() -> None:
            ended = _listed(Path(folder, "variables").read_text(errors="replace"))
            mask_values({name: value for name, value in ended.items() if value != host.get(name)})

        listing = output_of(SETUP_FAILED, "bash", "-e", "-c", script, on_failure=mask_new)
        dates = Path(folder, "dates").read_text(errors="replace").splitlines()
    return _listed(listing), list(filter(None, dates))


def _listed(listing: str) -> dict[str, str]:
    entries = (entry.partition("=") for entry in listing.split("\0")[:-1])
    return {name: value for name, _, value in entries}


def output_of(
    what: str,
    *command: str | Path,
    variables: Mapping[str, str] | None = None,
    timeout_s: int = 600,
    on_failure: Callable[[], None] = lambda: None,
) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=variables or tool_variables(),
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise PacelineError(scrub(f"{what}: no answer in {timeout_s} s")) from None
    except OSError as error:
        raise PacelineError(scrub(f"{what}: {error}")) from None
    if done.returncode:
        on_failure()
        raise PacelineError(f"{scrub(what)}: {' '.join(scrub(done.stderr).split())[-800:]}")
    return done.stdout


def run_logged(
    what: str,
    *command: str | Path,
    variables: Mapping[str, str] | None = None,
    folder: Path | None = None,
) -> None:
    """Copy the command's output to the job's log as it comes; a failure shows the end of it."""
    tail: deque[str] = deque(maxlen=TAIL_LINES)
    with subprocess.Popen(
        (*GUARDED, *command),
        process_group=0,
        preexec_fn=functools.partial(die_with, os.getpid(), signal.SIGTERM),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=variables or tool_variables(),
        cwd=folder,
    ) as process:
        for line in process.stdout or []:
            tail.append(scrub(line))
            sys.stdout.write(tail[-1])
            sys.stdout.flush()
    if process.returncode:
        raise PacelineError(
            f"{what} ended with status {process.returncode}:\n{''.join(tail)}".strip()
        )
