"""Run a heat for each line of JSON. `peers` starts this in a checkout of the previous release."""

import dataclasses
import json
import sys
from pathlib import Path

from benchmarks import planted, rig
from paceline.measure.sides import sides_of


def main() -> None:
    rig.enter_work_folder()
    # This project only carries the sides that are asked for.
    tiny = planted.chain(Path("tiny.onnx"), 1)
    project = rig.versus(tiny, tiny, 1, {})
    side = sides_of(project.store.artifact(project.plan.cells[-1].heats[0].time))[0]
    for line in sys.stdin:
        given, timing = json.loads(line)
        sides = [
            dataclasses.replace(
                side,
                stack=dataclasses.replace(side.stack, python=each.pop("python")),
                device=side.device | {"threads": each.pop("threads")},
                shipped=side.shipped._replace(path=Path(each["model"])),
                **each,
            )
            for each in given
        ]
        row = rig.trial(project, sides, **timing).row
        print(json.dumps([row.verdict, row.heat_s, row.ratio, row.ci_low, row.ci_high]), flush=True)


if __name__ == "__main__":
    main()
