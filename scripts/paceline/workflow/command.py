"""How a rule starts `paceline`."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable

from paceline.support.paths import PACKAGE
from paceline.workflow import job_client

# Snakemake sets these for each job. The server imports NumPy before any job, so it gets them too.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Command:
    """The shell's words for `paceline`, which start this very package.

    Snakemake would run every job again if a text in its params changed, so this is no text.
    """

    def __init__(self, uses_conda: bool) -> None:
        self._uses_conda, self._serving, self._place = uses_conda, contextlib.ExitStack(), ""

    def __str__(self) -> str:
        if self._place:
            return f"exec {shlex.join([sys.executable, '-IS', job_client.__file__, self._place])}"
        python = "python" if self._uses_conda else shlex.quote(sys.executable)
        path = f"PYTHONPATH={shlex.quote(str(PACKAGE.parent))}${{PYTHONPATH:+:$PYTHONPATH}}"
        return f"{path} exec {python} -P -m paceline"

    def start_server(self, stages: Iterable[str]) -> None:
        """From now on, one process on this machine forks the jobs. Only its user can reach it."""
        if self._uses_conda:
            return
        self._place = self._serving.enter_context(tempfile.TemporaryDirectory(prefix="paceline-"))
        path = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
        with socket.socket(socket.AF_UNIX) as listener:
            with contextlib.chdir(self._place):
                listener.bind(job_client.SOCKET)
            listener.listen(socket.SOMAXCONN)
            program = [sys.executable, "-P", "-m", "paceline.commands.job_server"]
            server = subprocess.Popen(
                [*program, str(listener.fileno()), *stages],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | ONE_THREAD | {"PYTHONPATH": path},
            )
        self._serving.enter_context(server)

    def stop_server(self) -> None:
        self._serving.close()
        self._place = ""
