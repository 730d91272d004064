"""Record long process pairs of identical sides, and say where a pair's seconds go."""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from benchmarks import planted, rig
from benchmarks.cases import MODELS, Case
from paceline.measure.sides import Side, sides_of
from paceline.measure.turns import PairRunner
from paceline.store.records import Samples

TOY_LAYERS = 100
# These steps of a pair run one after the other. What is left is starting, loading and ending.
STEPS = {"_warm_up": "warm-up", "_prepare_slices": "probing", "_round": "rounds"}


def recorded(name: str) -> Path:
    return rig.WORK / "recorded" / f"{name}.json"


def identical_sides(model: str) -> list[Side]:
    if model != "toy":
        return Case.of(model).sides
    toy = planted.chain(Path("toy.onnx"), TOY_LAYERS)
    project = rig.versus(toy, toy, 1, {})
    return sides_of(project.store.artifact(project.plan.cells[-1].heats[0].job))


def record(sides: list[Side], pairs: int, rounds: int) -> tuple[Samples, Counter[str]]:
    runner, spent = PairRunner(sides, True, 5, why_whole="", logs=Path("logs")), Counter()

    def timed(name: str) -> Callable[..., object]:
        step = getattr(runner, name)

        def run(*arguments: object) -> object:
            began = time.monotonic()
            found = step(*arguments)
            spent[STEPS[name]] += time.monotonic() - began
            return found

        return run

    began = time.monotonic()
    with mock.patch.multiple(runner, **{name: timed(name) for name in STEPS}):
        made = [runner.pair(lambda _, done, __: done < rounds) for _ in range(pairs)]
    spent["starts and loads"] = time.monotonic() - began - spent.total()
    return Samples(pairs=made), spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*MODELS, "toy"])
    parser.add_argument("--pairs", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--hog", action="store_true")
    options = parser.parse_args()
    rig.enter_work_folder()
    sides = identical_sides(options.model)
    with rig.cpu_hog(options.hog):
        samples, spent = record(sides, options.pairs, options.rounds)
    path = recorded(options.model + "-hog" * options.hog)
    path.parent.mkdir(exist_ok=True)
    path.write_text(samples.model_dump_json())
    print(path.stem, {step: f"{seconds / options.pairs:.2f} s" for step, seconds in spent.items()})


if __name__ == "__main__":
    main()
