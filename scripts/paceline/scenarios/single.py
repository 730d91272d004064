"""One caller runs the same inference again and again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from paceline.plugins import Scenario, Session, Workload
from paceline.plugins.scenario import SINGLE, Arrays


class Single(Scenario):
    name = SINGLE
    for_decoders = ("prefill", "decode")

    def start(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> Workload:
        return Workload(session, inputs)
