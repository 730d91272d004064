"""The released names of `paceline.worker`, derived from the built-in plug-ins."""

from __future__ import annotations

from paceline.plugins import DeviceSettings, Runtime, Session, Workload
from paceline.plugins.decoders import prompt_feeds, step_feeds, token_losses
from paceline.plugins.loading import built_in
from paceline.plugins.options import defaults_of
from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.scenario import Arrays
from paceline.scenarios.decoding import DecodeSteps, WholePrompt

__all__ = ["TOLERANCES", "Arrays", "Session", "prompt_feeds", "step_feeds", "token_losses"]

_RUNTIMES = built_in(("runtimes",)).runtimes
_TARGETS = {(r.name, name): t for r in _RUNTIMES.values() for name, t in r.targets.items()}
PRECISIONS = {key: target.precisions for key, target in _TARGETS.items()}
BUILDS = {key: target.build for key, target in _TARGETS.items() if target.build}
OPTIONS = {name: defaults_of(runtime.options) for name, runtime in _RUNTIMES.items()}
Adapter, Inference, Prefill, Decode = Runtime, Workload, WholePrompt, DecodeSteps
WORKLOADS = {"": Inference, "prefill": Prefill, "decode": Decode}


def adapter(device: DeviceSettings) -> Runtime:
    return _RUNTIMES[device["runtime"]]
