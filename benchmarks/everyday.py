"""The wait for a verdict: after a one-line edit to a module, and from two files on the Hub."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks import pipeline, rig
from paceline.judge.result import read_result
from tests import plants

DOCS = Path(__file__).parent.parent / "docs"
GRAPHS = "Xenova/all-MiniLM-L6-v2", ("onnx/model.onnx", "onnx/model_quantized.onnx")
WIDTHS = (1024, 1536, 2048)


def after_an_edit() -> None:
    folder = pipeline.fresh("ranker")
    shutil.copytree(DOCS / "examples/ranker", folder, dirs_exist_ok=True)
    for command in (["init", "--initial-branch", "main"], ["add", "--all"], ["commit", "-m", "A"]):
        plants.git(folder, *command)
    (folder / ".gitignore").write_text("output.log\n")
    (folder / "config").mkdir()
    config = re.findall(r"```yaml\n(.*?)```", (DOCS / "own-models.md").read_text(), re.DOTALL)[0]
    (folder / "config/config.yaml").write_text(config)
    code = folder / "ranker/bench.py"
    # The first run builds the baseline too.
    for width in WIDTHS:
        code.write_text(re.sub(r"WIDTH = \d+", f"WIDTH = {width}", code.read_text()))
        seconds, _ = pipeline.measure(*pipeline.PACELINE, "run", folder=folder)
        row = read_result(folder / "results/result.json").cells[1].comparison
        ran = re.findall(r"^done +(\w+)", (folder / "output.log").read_text(), re.MULTILINE)
        print(
            f"{seconds - row.heat_s:.1f} s and a heat of {row.heat_s:.1f} s, {row.verdict}: {ran}"
        )


def two_files() -> None:
    paths = [hf_hub_download(GRAPHS[0], name) for name in GRAPHS[1]]
    variables = os.environ | {"XDG_CACHE_HOME": str(Path("user-cache").absolute())}
    variables.pop("PACELINE_CACHE", None)
    for _ in range(3):
        start, command = time.monotonic(), [*pipeline.PACELINE, "compare", *paths]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        print(f"compare: {time.monotonic() - start:.1f} s, status {done.returncode}")
    print(done.stdout, done.stderr)


if __name__ == "__main__":
    rig.enter_work_folder()
    after_an_edit()
    two_files()
