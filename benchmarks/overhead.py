"""A heat's p50 over that of a bare loop around the same call.

The machine drifts by far more than the 2% in question, so stretches of the heat and of the loop
alternate, on the same CPUs, and each stretch is set against its neighbour.
"""

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import planted, rig
from paceline.analysis.estimates import typical
from paceline.analysis.rounds import trimmed_mean
from paceline.commands.quick import engines
from paceline.measure.process import worker_variables
from paceline.measure.sides import Side, sides_of
from paceline.measure.turns import PairRunner

BARE_LOOP = Path(__file__).with_name("bare_loop.py")
STRETCHES = 6
# Each entry has a model's id, and the seconds that one stretch of timing lasts.
MODELS = {
    "small": (None, 0.05),
    "bert": ("bert-base-cased", 0.25),
    "minilm": ("minilm", 0.1),
    "resnet": ("resnet-50", 0.2),
    "decode": ("distilgpt2", 0.3),
    "t5": ("google-t5/t5-small", 0.3),
    "whisper": ("openai/whisper-tiny", 0.3),
}


def one_pair(runner: PairRunner, side: Side, stretch_s: float) -> tuple[float, float]:
    """Time one process pair, and return the log of the ratio and the bare loop's p50 in ns."""
    command = [side.stack.python, BARE_LOOP, side.model, side.inputs]
    with subprocess.Popen(
        [*command, json.dumps(side.device), side.scenario],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=worker_variables(),
    ) as loop:

        def bare_median() -> float:
            loop.send_signal(signal.SIGCONT)
            print(stretch_s, file=loop.stdin, flush=True)
            median = float(
                next(line for line in loop.stdout if line.startswith("median")).split()[1]
            )
            loop.send_signal(signal.SIGSTOP)
            return median

        bare_median()
        bare, ends, since = [], [0], time.monotonic()

        def go_on(_setup_s: float, rounds: int, _sampled_s: float) -> bool:
            nonlocal since
            if rounds == 1:
                since = time.monotonic()
            if time.monotonic() - since > stretch_s:
                bare.append(bare_median())
                ends.append(rounds)
                since = time.monotonic()
            return len(bare) < STRETCHES

        pair = runner.pair(go_on)
        loop.kill()
    kept = np.concatenate([samples.kept() for samples in pair.values()], axis=1)
    ours = [np.median(kept[start:end]) for start, end in pairwise(ends)]
    return float(trimmed_mean(np.log(np.divide(ours, bare)))), float(np.median(bare))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--engine", choices=engines(), default="onnxruntime")
    parser.add_argument("--pairs", type=int, default=12)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--alone", action="store_true", help="no other side takes turns")
    parser.add_argument("--hog", action="store_true")
    options = parser.parse_args()
    rig.enter_work_folder()
    model, stretch_s = MODELS[options.model]
    device = {"name": "cpu", "threads": options.threads} | engines()[options.engine]
    entry = {"id": model or str(planted.chain(Path("small.onnx"), 1))}
    project = rig.prepare({"models": [entry], "devices": [device]})
    sides = sides_of(project.store.artifact(project.plan.cells[-1].heats[0].job))
    # A second side is added, so that its turns cool the caches as they do in a real heat.
    sides += [] if options.alone else [dataclasses.replace(sides[0], index=1)]
    runner = PairRunner(sides, together=True, warmup_limit_s=2)
    cpus = sorted(os.sched_getaffinity(0))
    with rig.cpu_hog(options.hog):
        os.sched_setaffinity(0, cpus[: options.threads])
        pairs = [one_pair(runner, sides[0], stretch_s) for _ in range(options.pairs)]
    log_ratios, bare_ns = zip(*pairs, strict=True)
    found = typical(log_ratios).interval(0.05)
    print(vars(options))
    print(f"the bare loop's p50: {np.median(bare_ns) / 1e6:.3f} ms")
    print(f"p50 over the bare loop's: {found.ratio:.4f} [{found.low:.4f}, {found.high:.4f}]")


if __name__ == "__main__":
    main()
