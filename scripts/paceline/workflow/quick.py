"""A config from the flags of ONNX Runtime's own benchmark: `paceline run -m MODEL -b 1 8`."""

import argparse
from pathlib import Path
from typing import Any

import yaml

from paceline.errors import PacelineError
from paceline.measure.machine import allowed_cpus
from paceline.store import RESULTS, write_whole
from paceline.worker.settings import BUILDS, PUBLISHERS, how_to_get

# In the project, where a cluster's jobs can read it too.
QUICK_CONFIG = RESULTS / "command-line.yaml"
ENGINES: dict[str, dict[str, Any]] = {
    "onnxruntime": {"runtime": "onnxruntime"},
    "openvino": {"runtime": "openvino"},
    "paddle": {"runtime": "paddle"},
    "torch": {"runtime": "torch"},
    "torch2": {"runtime": "torch", "options": {"mode": "inductor"}},
}


def with_quick_config(arguments: list[str], config_files: list[Path]) -> list[str]:
    """Snakemake's arguments, with a config file in the place of our flags."""
    parser = argparse.ArgumentParser("paceline run", add_help=False, allow_abbrev=False)
    parser.add_argument("-m", "--models", nargs="+")
    parser.add_argument("-b", "--batch_sizes", "--batch-sizes", nargs="+", type=int)
    parser.add_argument("-s", "--sequence_lengths", "--sequence-lengths", nargs="+", type=int)
    parser.add_argument("--engines", nargs="+", choices=ENGINES)
    parser.add_argument("--num_threads", "--num-threads", nargs="+", type=int)
    parser.add_argument("--precision")
    parser.add_argument("--provider")
    parser.add_argument(
        "--use_gpu", "--use-gpu", dest="provider", action="store_const", const="cuda"
    )
    flags, rest = parser.parse_known_args(arguments)
    if not flags.models:
        if any(vars(flags).values()):
            raise PacelineError("these flags go with -m MODEL; a config file has keys for them")
        return arguments
    sizes = {"batch": flags.batch_sizes, "sequence": flags.sequence_lengths}
    grid = {axis: values for axis, values in sizes.items() if values}
    config = {"models": [{"id": model, "shapes": dict(grid) or None} for model in flags.models]}
    if not config_files or flags.engines or flags.num_threads or flags.precision or flags.provider:
        config["devices"] = _devices(flags)
    asked = [(engine, flags.provider) for engine in flags.engines or ["onnxruntime"]]
    if not config_files and (builds := [BUILDS[key] for key in asked if key in BUILDS]):
        for key in (key for key in asked if BUILDS.get(key) in PUBLISHERS):
            raise PacelineError(f"--provider {key[1]} needs a --configfile: {how_to_get(*key)}")
        config["branches"] = [{"name": "latest", "pip": builds}]
    write_whole(QUICK_CONFIG, yaml.safe_dump(config, allow_unicode=True))
    return [*rest, "--configfile", *map(str, config_files), str(QUICK_CONFIG)]


def _devices(flags: argparse.Namespace) -> list[dict[str, Any]]:
    target, precision = flags.provider or "cpu", flags.precision or "fp32"
    counts = flags.num_threads or [len(allowed_cpus())]
    return [
        ENGINES[engine]
        | {"name": f"{engine}-{target}-{precision}" + f"-t{threads}" * (len(counts) > 1)}
        | {"target": target, "precision": precision, "threads": threads}
        for engine in flags.engines or ["onnxruntime"]
        for threads in counts
    ]
