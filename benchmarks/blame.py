"""How often a slow operator or a sleep, planted in MiniLM, is named in `top_operator`."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks import planted, rig
from paceline.diagnose.blame import blame
from paceline.measure.profile import profile_sides
from paceline.store.artifacts import Project, profile_file
from paceline.store.records import Profile
from tests import plants


def top_operator(project: Project, ratio: float) -> str:
    artifact = project.store.artifact(project.plan.cells[-1].heats[0].profile)
    with tempfile.TemporaryDirectory() as folder:
        profile_sides(artifact, Path(folder))
        baseline, branch = (
            Profile.model_validate_json(Path(folder, profile_file(index)).read_bytes())
            for index in (0, 1)
        )
    return blame(baseline, branch, ratio).top


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--copies", type=int, default=3, help="Pow nodes, of about 2%% each")
    parser.add_argument("--sleep-ms", type=float, help="sleep before each call, and add no node")
    parser.add_argument("--hog", action="store_true")
    options = parser.parse_args()
    rig.enter_work_folder()
    original = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    model = {"shapes": [{"batch": 1, "sequence": 64}]}
    if options.sleep_ms:
        sleep = plants.package(Path("wrapper").absolute(), f"time.sleep({options.sleep_ms / 1000})")
        project = rig.prepare(
            {
                "models": [{"id": str(original), **model}],
                "branches": [{"name": "a"}, {"name": "b", "pip": [sleep]}],
                "devices": [{"name": "cpu", "threads": options.threads}],
                "timing": {"budget_s": 40},
            }
        )
    else:
        slowed = planted.with_slow_power(original, Path("minilm-pow.onnx"), 384, options.copies)
        project = rig.versus(original, slowed, options.threads, model, threshold=0.01, budget_s=30)
    named, ratios = Counter(), []
    with rig.cpu_hog(options.hog):
        for _ in range(options.trials):
            # Blame needs only the ratio, so the soak test gets no time.
            row = rig.trial(project, soak_s=0.01).row
            ratios.append(row.ratio)
            is_slower = row.verdict == "slower"
            named[top_operator(project, row.ratio) if is_slower else f"({row.verdict})"] += 1
    print(vars(options))
    print(f"top_operator: {dict(named)}; median ratio {np.median(ratios):.4f}")


if __name__ == "__main__":
    main()
