"""How the pairs of this project's latest heats scattered, for later heats to borrow."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from paceline.store.artifacts import MEASURED, write_whole

NOISE = MEASURED / "noise"
KEPT_HEATS, LENT_PAIRS = 50, 40
# One long heat must not be all that is lent.
PAIRS_OF_A_HEAT = 12
# The bias of a process depends on how much memory a call runs over, so only like calls lend.
LIKE_CALLS_WITHIN = 4


class Scatter(msgspec.Struct):
    call_ns: float
    deviations: list[float]


@dataclass(frozen=True)
class Noise:
    """The record of one kind of hardware, runtime, number of threads and scenario."""

    key: str

    @property
    def path(self) -> Path:
        return NOISE / f"{self.key}.json"

    def lend(self, call_ns: float) -> list[float]:
        like = [
            heat.deviations
            for heat in self._heats()
            if call_ns / LIKE_CALLS_WITHIN < heat.call_ns < call_ns * LIKE_CALLS_WITHIN
        ]
        return [value for values in like for value in values][-LENT_PAIRS:]

    def add(self, call_ns: float, deviations: list[float]) -> None:
        heats = [*self._heats(), Scatter(call_ns, deviations[-PAIRS_OF_A_HEAT:])]
        write_whole(self.path, msgspec.json.encode(heats[-KEPT_HEATS:]))

    def _heats(self) -> list[Scatter]:
        """A heat that has nothing to borrow only takes a few more pairs."""
        with contextlib.suppress(OSError, msgspec.MsgspecError):
            return msgspec.json.decode(self.path.read_bytes(), type=list[Scatter])
        return []
