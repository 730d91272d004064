"""What a plug-in is written against. docs/plugins.md has an example of each kind.

Workers import this package too, so it keeps to Python 3.9 and imports no other library at the top.
"""

from paceline.plugins.kind import ModelKind
from paceline.plugins.metric import Metric
from paceline.plugins.options import Option
from paceline.plugins.records import (
    Absent,
    Card,
    Compiled,
    DeviceSettings,
    GraphInfo,
    Identity,
    Refusal,
    Turn,
)
from paceline.plugins.requests import Exported, Pin, Request
from paceline.plugins.runtime import Runtime, Session, Target
from paceline.plugins.scenario import Pace, Scenario, Workload

__all__ = [
    "Absent",
    "Card",
    "Compiled",
    "DeviceSettings",
    "Exported",
    "GraphInfo",
    "Identity",
    "Metric",
    "ModelKind",
    "Option",
    "Pace",
    "Pin",
    "Refusal",
    "Request",
    "Runtime",
    "Scenario",
    "Session",
    "Target",
    "Turn",
    "Workload",
]
