"""How a factory's weights get from the branch's environment to the job that compares them."""

import json
from collections.abc import Container
from pathlib import Path

import numpy as np

from paceline.analysis.weights import Weight

INDEX = "index.json"


def save_weights(folder: Path, weights: list[Weight], optional: Container[str]) -> None:
    for number, weight in enumerate(weights):
        np.save(folder / f"values-{number}.npy", weight.values)
        np.save(folder / f"reached-{number}.npy", weight.reached)
    (folder / INDEX).write_text(json.dumps({w.name: w.name in optional for w in weights}))


def load_weights(folder: Path) -> list[Weight]:
    index = json.loads((folder / INDEX).read_bytes())
    return [
        Weight(
            name,
            np.load(folder / f"values-{number}.npy", mmap_mode="r"),
            np.load(folder / f"reached-{number}.npy"),
            is_optional,
        )
        for number, (name, is_optional) in enumerate(index.items())
    ]
