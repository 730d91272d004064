"""The recommended device against what ONNX Runtime's own benchmark runs by default, for BERT."""

import subprocess
import sys
import time
from pathlib import Path

import yaml

from benchmarks import rig
from paceline.judge.result import read_result
from paceline.measure.sides import sides_of
from paceline.store import outputs
from paceline.store.artifacts import file_stamp
from paceline.support.files import files_under
from paceline.support.paths import WORKFLOW_ROOT

EXAMPLE = WORKFLOW_ROOT / "config/examples/every-cpu-runtime.yaml"
# This is that benchmark's default: fp32 on the CPU provider, after the transformer optimiser.
PEER = "ort-fp32"


def stamps(folder: Path) -> dict[str, list[int]]:
    return {name: file_stamp(folder / name) for name in files_under(folder)}


def main() -> None:
    rig.enter_work_folder()
    config = yaml.safe_load(EXAMPLE.read_text()) | {"timing": {"budget_s": 120}}
    for device in config["devices"]:
        device["tolerance"] = 1e-2
    project = rig.prepare(config)
    sides = sides_of(project.store.artifact(project.plan.rankings[0].job))
    before = [stamps(Path(side.model).parent) for side in sides]
    command = [
        sys.executable,
        "-m",
        "paceline",
        "run",
        "--remeasure",
        "--configfile",
        "config.json",
    ]
    subprocess.run(command, check=True, capture_output=True)
    result = read_result(outputs.RESULT)
    for row in result.ranking:
        figures = f"{row.p50_ms:.0f} ms, rel_error {row.rel_error:.1e}, {row.status}"
        print(f"{row.device}: {figures}, {row.ratio:.2f} [{row.ci_low:.2f}, {row.ci_high:.2f}]")
    best, peer = (
        next(filter(f, result.ranking))
        for f in (lambda r: r.recommended, lambda r: r.device == PEER)
    )
    print(f"{best.device} is {peer.ratio:.2f} times as fast as {PEER}")
    summaries = {cell.summary.compiled_path: cell.summary for cell in result.cells}
    for side, files_before in zip(sides, before, strict=True):
        start = time.monotonic()
        with side.start() as worker:
            side.load(worker)
            worker.run(1)
        row, is_kept = (
            summaries[side.model],
            stamps(Path(side.model).parent) == files_before,
        )
        times = (
            f"compile {row.compile_s:.1f} s, start to first answer {time.monotonic() - start:.1f} s"
        )
        print(f"{row.device}: {times}, artifact {'untouched' if is_kept else 'CHANGED'}")


if __name__ == "__main__":
    main()
