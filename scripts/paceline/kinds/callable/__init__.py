"""Any Python callable that the user's own code builds. It is its own reference."""

from __future__ import annotations

from typing import Any

from paceline.kinds._code import Code
from paceline.plugins import Exported, Request
from paceline.plugins.records import CALLABLE
from paceline.plugins.requests import Export, Use


class Callable(Code):
    name = "callable"
    formats = [CALLABLE]

    def export_spec(self, model: Any, use: Use) -> Export:
        from paceline.prepare.hardware import hardware_id

        return Export(
            None,
            CALLABLE,
            factory=model.factory,
            hardware=hardware_id(),
            may_take_own_examples=use.has_baseline and model.may_differ,
        )

    def export(self, request: Request) -> Exported:
        from paceline.kinds.callable.export import export

        return export(request)
