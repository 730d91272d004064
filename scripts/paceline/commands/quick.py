"""A config from the flags of ONNX Runtime's own benchmark: `paceline run -m MODEL -b 1 8`."""

import argparse
from pathlib import Path
from typing import Any

import yaml

from paceline.config.devices import DEFAULT_RUNTIME
from paceline.measure.machine import usable_cores
from paceline.plugins.loading import load_plugins
from paceline.store.artifacts import write_whole
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS

# This file is inside the project, so that a cluster's jobs can read it too.
QUICK_CONFIG = RESULTS / "command-line.yaml"


def engines() -> dict[str, dict[str, Any]]:
    """Give the keys of a device for each name that --engines takes."""
    found: dict[str, dict[str, Any]] = {}
    for name, runtime in load_plugins().runtimes.items():
        found[name] = {"runtime": name}
        found |= {a: {"runtime": name, "options": dict(o)} for a, o in runtime.aliases.items()}
    return found


def with_quick_config(arguments: list[str], config_files: list[Path]) -> list[str]:
    """Return the arguments for Snakemake, with our flags replaced by a generated config file."""
    parser = argparse.ArgumentParser("paceline run", add_help=False, allow_abbrev=False)
    parser.add_argument("-m", "--models", nargs="+")
    parser.add_argument("-b", "--batch_sizes", "--batch-sizes", nargs="+", type=int)
    parser.add_argument("-s", "--sequence_lengths", "--sequence-lengths", nargs="+", type=int)
    parser.add_argument("--engines", nargs="+", choices=engines())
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
    config: dict[str, Any] = {
        "models": [{"id": model, "shapes": dict(grid) or None} for model in flags.models]
    }
    if not config_files or flags.engines or flags.num_threads or flags.precision or flags.provider:
        config["devices"] = _devices(flags)
    if not config_files and (builds := _builds_for(config["devices"])):
        config["branches"] = [{"name": "latest", "pip": builds}]
    write_whole(QUICK_CONFIG, yaml.safe_dump(config, allow_unicode=True))
    return [*rest, "--configfile", *map(str, config_files), str(QUICK_CONFIG)]


def _builds_for(devices: list[dict[str, Any]]) -> list[str]:
    runtimes, builds = load_plugins().runtimes, []
    for device in devices:
        target = runtimes[device["runtime"]].targets.get(device["target"])
        if target and target.publisher:
            cause = f"--provider {device['target']} needs a --configfile"
            raise PacelineError(f"{cause}: {target.how_to_get}")
        if target and target.build and target.build not in builds:
            builds.append(target.build)
    return builds


def _devices(flags: argparse.Namespace) -> list[dict[str, Any]]:
    target, precision = flags.provider or "cpu", flags.precision or "fp32"
    counts = flags.num_threads or [usable_cores()]
    return [
        engines()[engine]
        | {"name": f"{engine}-{target}-{precision}" + (f"-t{threads}" if counts[1:] else "")}
        | {"target": target, "precision": precision, "threads": threads}
        for engine in flags.engines or [DEFAULT_RUNTIME]
        for threads in counts
    ]
