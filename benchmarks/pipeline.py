"""The default run's cost: in time and in memory. Weights are fetched first."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

from benchmarks import rig

MODEL = "google-bert/bert-base-cased"
PACELINE = (sys.executable, "-m", "paceline")


def measure(*command: str, folder: Path) -> tuple[float, float]:
    """Run a command. Return its seconds, and the peak bytes of the largest process in its tree."""
    start = time.monotonic()
    with (folder / "output.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} failed: see {folder.absolute() / 'output.log'}")
    return time.monotonic() - start, usage.ru_maxrss * 1024


def fresh(name: str) -> Path:
    shutil.rmtree(name, ignore_errors=True)
    os.mkdir(name)
    return Path(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a Python with onnxruntime and what its benchmark imports")
    peer_python = os.path.abspath(parser.parse_args().peer)
    rig.enter_work_folder()
    os.environ.pop("PACELINE_CACHE", None)
    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    weights = os.path.getsize(hf_hub_download(MODEL, "model.safetensors"))

    ours = fresh("cold")
    measure(*PACELINE, "init", folder=ours)
    cold_s, peak = measure(*PACELINE, "run", folder=ours)
    print(f"cold run: {cold_s:.1f} s; largest process {peak / weights:.2f} times the weights")

    peer = (peer_python, "-m", "onnxruntime.transformers.benchmark", "-m", "bert-base-cased")
    peer += ("-b", "1", "-s", "128", "--cache_dir", str(Path("peer-weights").absolute()))
    measure(*peer, folder=fresh("peer"))  # It fetches the weights into a folder of its own.
    peer_s, _ = measure(*peer, folder=fresh("peer"))
    print(f"ONNX Runtime's benchmark: {peer_s:.1f} s; ours is {cold_s / peer_s:.2f} times that")


if __name__ == "__main__":
    main()
