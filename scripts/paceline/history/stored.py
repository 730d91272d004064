"""The few fields of a stored run that the history's series need. The rest is skipped unparsed.

A thousand runs are gigabytes of JSON, which the full records would take minutes to validate.
"""

from typing import Literal

import msgspec


class Light(msgspec.Struct, gc=False, kw_only=True):
    """Each field has the name and the meaning that it has in result.py."""


class Summary(Light, gc=False, kw_only=True):
    model: str
    shape: str
    branch: str
    device: str
    status: str
    scenario: str = "single"
    runtime: str = ""
    runtime_version: str = ""
    p50_ms: float | None = None
    precision: str = ""
    threads: int | None = None
    card: str = ""


class Comparison(Light, gc=False, kw_only=True):
    baseline: str
    ratio: float
    ci_low: float
    ci_high: float
    verdict: str
    top_operator: str = ""


class Metric(Light, gc=False):
    metric: str
    ratio: float
    ci_low: float
    ci_high: float
    verdict: Literal["worse", "better", "same", "inconclusive"] = "same"
    gates: bool = False
    blocks: bool = False
    waived: bool = False
    by_default: bool = False


class Machine(Light, gc=False, kw_only=True):
    cpu: str
    hardware: str


class Provenance(Light, gc=False, kw_only=True):
    # Most cells share these three, so each distinct text is decoded once.
    recipe: msgspec.Raw = msgspec.Raw(b"{}")
    device: msgspec.Raw = msgspec.Raw(b"{}")
    scenario_options: msgspec.Raw = msgspec.Raw(b"{}")
    heat_id: str = ""
    earlier_heat_ids: tuple[str, ...] = ()
    measured: str = ""
    machine: Machine | None = None


class Cell(Light, gc=False, kw_only=True):
    summary: Summary
    provenance: Provenance
    comparison: Comparison | None = None
    metrics: tuple[Metric, ...] = ()
    lacking: dict[str, str] | None = None
    unchecked: tuple[str, ...] = ()
    is_unshown: bool = False


class Suite(Comparison, gc=False, kw_only=True):
    branch: str
    device: str
    cells: int


class Result(Light, kw_only=True):
    cells: list[Cell]
    suite: tuple[Suite, ...] = ()
    rates: tuple[str, ...] = ()


class Run(Light, kw_only=True):
    format: Literal[1] = 1
    result: Result


class Heats(Light, kw_only=True):
    samples: dict[str, msgspec.Raw]
