"""What the jobs of a small run cost beside its heats and profiles, and a run with nothing to do."""

import os
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import yaml

from benchmarks import planted, rig
from benchmarks.pipeline import fresh

IDLE_RUNS = 9


def run(*arguments: str) -> tuple[float, float, int]:
    """Return a run's seconds, the CPU seconds of all its processes, and its number of jobs."""
    began, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "paceline", "run", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    jobs = re.search(r"^total +(\d+)$", done.stderr, re.MULTILINE)
    return time.monotonic() - began, cpu_s, int(jobs[1]) if jobs else 0


def main() -> None:
    rig.enter_work_folder()
    os.chdir(fresh("jobs"))
    os.environ.pop("PACELINE_CACHE", None)
    graphs = [planted.chain(Path(f"g{nodes}.onnx"), nodes, rows=4) for nodes in (1, 2, 3, 4)]
    config = {
        "models": [{"id": str(graph)} for graph in graphs],
        "branches": [{"name": "a", "pip": ["onnxruntime==1.21.0"]}, {"name": "b"}],
        "devices": [{"name": "all"}, {"name": "basic", "options": {"optimization": "basic"}}],
        "timing": {"budget_s": 0.3, "threshold": 0.5},
    }
    Path("config").mkdir()
    Path("config/config.yaml").write_text(yaml.safe_dump(config))
    # The run is made in three parts, so Snakemake's start is counted once too often.
    _, before_s, before = run("--until", "verify")
    _, timed_s, timed = run("--until", "heat", "profile")
    _, after_s, after = run()
    print(f"{before} jobs before the heats, from an empty cache: {before_s:.1f} CPU-s")
    print(f"{timed} heats and profiles: {timed_s:.1f} CPU-s")
    print(f"{after} jobs after them: {after_s:.1f} CPU-s")
    print(f"outside the heats and profiles: {before_s + after_s:.1f} CPU-s")
    print(f"nothing to do: {statistics.median(run()[0] for _ in range(IDLE_RUNS)):.2f} s")


if __name__ == "__main__":
    main()
