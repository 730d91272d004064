"""Released constants and functions of the host, derived from today's stages and plug-ins."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from packaging.version import Version

from paceline.analysis.statistics import Pair
from paceline.compat.worker import OPTIONS
from paceline.metrics.calls import P99Latency
from paceline.plan import code, stages
from paceline.plan.config import Timing
from paceline.plan.options import Settings
from paceline.plugins import Runtime
from paceline.plugins.loading import built_in
from paceline.report.comparisons import compare
from paceline.report.result import ComparisonRow
from paceline.runtimes.onnxruntime import FIRST_FOR_NUMPY_2, OnnxRuntime
from paceline.runtimes.openvino import FEATURES
from paceline.runtimes.paddle import Paddle
from paceline.scenarios.single import Single
from paceline.store.records import HeatFacts, Samples
from paceline.support.paths import PACKAGE
from paceline.workflow.quick import engines

__all__ = ["PACKAGE", "Settings"]

_STAGES = stages.STAGES.values()
Cost = stages.Cost
COSTS = {stage.name: stage.cost for stage in _STAGES}
STAGES = {stage.name: f"paceline.{stage.function}" for stage in _STAGES}
MEASURED_STAGES = tuple(stage.name for stage in _STAGES if stage.is_measured)
DEVICE_STAGES = tuple(stage.name for stage in _STAGES if stage.is_on_device)
NETWORK_STAGES = tuple(s.name for s in _STAGES if s.place is stages.Place.ORIGIN)
HEAT_STAGES = tuple(s.name for s in _STAGES if s.place is stages.Place.DEVICE_ALONE)
GROUPS = {"compile": "prepare", "verify": "prepare", "time": "heat", "profile": "heat"}
STAGE_CODE = {stage: code.files_of(stage) for stage in code.ENTRIES}
WORKER, TASKS, HEAT = STAGE_CODE["compile"], STAGE_CODE["corpus"], STAGE_CODE["time"]
Function = TypeVar("Function", bound=Callable[..., Any])

SAMPLES_FOR_P99, TAIL_THRESHOLD = 200, P99Latency.threshold
ENGINES = engines()
PHASES = Single.for_decoders
ORT, OPENVINO_FEATURES = OPTIONS[OnnxRuntime.name], FEATURES
DEFAULT_OPSET, PADDLE_OPSET = Runtime.default_opset, Paddle.default_opset
FIRST_ORT_FOR_NUMPY_2 = Version(".".join(map(str, FIRST_FOR_NUMPY_2)))
HARDWARE_OF_TARGET = {name: t.hardware for name, t in OnnxRuntime.targets.items() if t.hardware}
RUNTIME_BUILDS = {name: re.compile("|".join(r.builds)) for name, r in built_in().runtimes.items()}


def comparison_row(
    labels: dict[str, str], samples: Samples, heat: HeatFacts, timing: Timing, comparisons: int
) -> ComparisonRow:
    return compare(labels, samples, heat, timing, comparisons)[0]


def tail_log_ratios(pairs: Sequence[Pair]) -> list[float]:
    """Return log ratios of p99, each from a block of whole pairs with just enough samples."""
    log_ratios = []
    block: tuple[list[int], list[int]] = ([], [])
    for pair in pairs:
        for index in (0, 1):
            block[index].extend(sample for turn in pair[index].kept() for sample in turn)
        if min(map(len, block)) >= SAMPLES_FOR_P99:
            log_ratios.append(math.log(np.quantile(block[1], 0.99) / np.quantile(block[0], 0.99)))
            block = ([], [])
    return log_ratios
