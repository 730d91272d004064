"""Kill runs at random moments, and check that each resumes to complete, correct tables."""

import argparse
import contextlib
import csv
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks import planted, rig
from tests.history import WholeRecord

RUN = (sys.executable, "-m", "paceline", "run")
# Each entry is a signal, and whether the whole process group gets it, as it does from Ctrl-C.
KILLS = ((signal.SIGKILL, False), (signal.SIGINT, True), (signal.SIGKILL, True))
JOBS = 15
LONGEST_DELAY_S = 1.0
LINGERING_S = 20


def make_project(folder: Path) -> None:
    """Write a project whose branch does eight times the baseline's work, for the same outputs."""
    (folder / "config").mkdir(parents=True, exist_ok=True)
    for layers in (1, 8):
        planted.chain(folder / f"chain{layers}.onnx", layers)
    config = {
        "models": [{"id": "chain1.onnx", "name": "m"}],
        "branches": [{"name": "a"}, {"name": "b", "models": {"m": {"id": "chain8.onnx"}}}],
        "timing": {"threshold": 0.5, "budget_s": 30},
    }
    (folder / "config/config.yaml").write_text(json.dumps(config))


def kill_after(folder: Path, jobs: int, delay_s: float, kill: tuple[signal.Signals, bool]) -> None:
    """Start a run, and kill it `delay_s` seconds after `jobs` jobs have ended."""
    with subprocess.Popen(
        RUN,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as run:
        while jobs and (line := run.stdout.readline()):
            jobs -= line.startswith("done")
        time.sleep(delay_s)
        with contextlib.suppress(ProcessLookupError):
            (os.killpg if kill[1] else os.kill)(run.pid, kill[0])
        run.communicate()
    deadline = time.monotonic() + LINGERING_S
    while (left := processes_in(folder)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not left, f"left behind: {left}"
    if any((folder / ".snakemake/locks").glob("*")):
        subprocess.run([*RUN, "--unlock"], cwd=folder, check=True, capture_output=True)


def processes_in(folder: Path) -> list[list[str]]:
    found = (process.info for process in psutil.process_iter(["cwd", "cmdline"]))
    return [info["cmdline"] for info in found if info["cwd"] == str(folder.absolute())]


def products(folder: Path) -> dict[Path, int]:
    """Map each finished product to its oldest file's mtime, which a remake would change."""
    whole = (path.parent for path in folder.glob("results/**/manifest.json"))
    return {
        path: min(entry.lstat().st_mtime_ns for entry in path.iterdir())
        for path in whole
        if ".partial" not in str(path)
    }


def resume_and_check(folder: Path) -> None:
    finished = products(folder)
    done = subprocess.run(RUN, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert finished.items() <= products(folder).items(), "finished work was done again"
    summary, [comparison], operators = (
        list(csv.DictReader((folder / f"results/{name}.csv").read_text().splitlines()))
        for name in ("summary", "comparison", "operators")
    )
    assert [(row["status"], row["rel_error"]) for row in summary] == [("ok", "0")] * 2
    assert (comparison["verdict"], comparison["top_operator"]) == ("slower", "MatMul")
    assert [row["calls"] for row in operators if row["operator"] == "MatMul"] == ["1", "8"]
    history = (folder / "results/history").glob("*.json")
    heats = [
        heat for p in history for heat in WholeRecord.model_validate_json(p.read_bytes()).samples
    ]
    assert len(heats) == 1, f"the history holds {len(heats)} heats"
    assert "1 of 1 slower" in (folder / "results/report.html").read_text()


def trial(seed: int) -> bool:
    rng, folder = random.Random(seed), Path(f"faults/{seed}")
    shutil.rmtree(folder, ignore_errors=True)
    make_project(folder)
    jobs, delay_s, kill = rng.randint(0, JOBS - 1), rng.uniform(0, LONGEST_DELAY_S), KILLS[seed % 3]
    try:
        kill_after(folder, jobs, delay_s, kill)
        resume_and_check(folder)
    except AssertionError as error:
        print(f"{kill[0].name} {delay_s:.2f} s after job {jobs}, in {folder}: {error!r}")
        return False
    shutil.rmtree(folder)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    trials = parser.parse_args().trials
    rig.enter_work_folder()
    os.environ.pop("PACELINE_CACHE", None)
    with ThreadPoolExecutor(2) as pool:
        print(f"resumed to correct tables: {sum(pool.map(trial, range(trials)))} of {trials}")


if __name__ == "__main__":
    main()
