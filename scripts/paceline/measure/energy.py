"""The energy of one call, from NVML or RAPL. The meters are too slow to tell turns apart."""

import math
from collections.abc import Callable
from pathlib import Path

from paceline.measure.machine import read_setting
from paceline.measure.process import WorkerError
from paceline.measure.sides import Side
from paceline.plan.devices import Device
from paceline.plugins import cards
from paceline.plugins.records import Absent

POWERCAP = Path("/sys/class/powercap")
METERED_NS = 1e9
WARMUP_RUNS = 3
# A meter returns the joules used so far, for each of its counters.
Meter = Callable[[], list[float]]


def joules_by_side(sides: list[Side], device: Device) -> dict[int, float]:
    """Measure joules per call in a separate run: the whole card or all sockets, idle included."""
    meter, found = _meter(device), {}
    if meter is None:
        return {}
    for side in sides:
        try:
            if joules := _joules_a_call(side, meter):
                found[side.index] = joules
        except WorkerError as error:
            print(f"no energy for side {side.index}: {error}")
    return found


def _joules_a_call(side: Side, meter: Meter) -> float | None:
    with side.start() as worker:
        side.load(worker)
        count = math.ceil(METERED_NS / min(worker.run(WARMUP_RUNS)))
        before = meter()
        worker.run(count)
        used = [end - start for start, end in zip(before, meter(), strict=True)]
    # A counter that wrapped around gives no figure.
    return sum(used) / count if min(used) >= 0 else None


def _meter(device: Device) -> Meter | None:
    if device.hardware == "cpu":
        # Read only packages, which include their sub-zones. Most systems let only root read them.
        zones = [
            zone / "energy_uj"
            for zone in POWERCAP.glob("intel-rapl:*")
            if (read_setting(zone / "name") or "").startswith("package")
        ]
        if zones and all(map(read_setting, zones)):
            return lambda: [int(zone.read_text()) / 1e6 for zone in zones]
    elif device.hardware == "cuda":
        try:
            card = cards.nvidia_card(device.card_index)
        except Absent:
            return None
        if cards.nvidia_joules(card) is not None:
            return lambda: [cards.nvidia_joules(card) or 0.0]
    return None
