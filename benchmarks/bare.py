"""A handle on bare ONNX Runtime, which the gate is judged against."""

import pickle
import subprocess
from pathlib import Path
from typing import Any

from paceline.prepare.branches.environment import interpreter
from paceline.store.artifacts import Project

SCRIPT = Path(__file__).with_name("bare_runtime.py")


class Bare:
    def __init__(self, project: Project) -> None:
        """Start bare ONNX Runtime with the interpreter of the project's first such environment."""
        jobs = (job for job in project.plan.jobs.values() if job.stage == "environment")
        job = next(job for job in jobs if job.spec.purpose == "onnxruntime")
        self._python = interpreter(project.store.artifact(job))
        self._start()

    def run(self, graph: Path, feeds: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
        """Return the outputs for each feed, or None if the graph does not load or run."""
        assert self._process.stdin and self._process.stdout
        pickle.dump((str(graph.absolute()), feeds), self._process.stdin)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            self._start()
            return None

    def _start(self) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen([self._python, "-I", SCRIPT], **pipes)
