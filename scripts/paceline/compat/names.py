"""What has moved or been renamed since a release. Modules are named without `paceline.`."""

# Modules, by their old names.
MOVED = {
    **{name: f"support.{name}" for name in ("commands", "credentials", "errors", "paths")},
    **{name: f"store.{name}" for name in ("basis", "fingerprints", "records")},
    **{f"measure.{n}": f"analysis.{n}" for n in ("accuracy", "loss", "statistics", "verdicts")},
    **{f"worker.{name}": f"support.{name}" for name in ("arrays", "lifetime")},
    **{
        f"worker.runtimes.{name}": f"runtimes.{name}.adapter"
        for name in ("onnxruntime", "openvino", "paddle", "torch")
    },
    **{
        f"worker.runtimes.onnxruntime.{name}": f"runtimes.onnxruntime.{name}"
        for name in ("providers", "rewrites")
    },
    "averages": "analysis.averages",
    "measure.contender": "measure.sides",
    "worker.cards": "plugins.cards",
    "worker.check": "worker.conformance",
    "worker.runtimes": "compat.worker",
    "worker.settings": "compat.worker",
    "worker.workloads": "compat.worker",
    "workflow.tickets": "compat.tickets",
}
# For a module that has lost names, the modules that have them now.
LEFT_FOR: dict[str, tuple[str, ...]] = {
    "analysis.statistics": ("compat.host",),
    "analysis.verdicts": (),
    "measure.energy": (),
    "measure.heat": ("measure.stopping",),
    "measure.process": ("support.commands",),
    "measure.profile": (),
    "measure.sides": (),
    "measure.stopping": (),
    "measure.turns": (),
    "measure.verify": ("measure.references",),
    "models.torch_export": ("models.programs",),
    "plan.cells": (),
    "plan.stages": ("plan.builder", "compat.host"),
    "store": ("store.artifacts", "compat.host"),
    "store.records": (),
    "report.correctness": ("plan.cells",),
    "runtimes.openvino.adapter": ("runtimes.openvino.properties",),
    "worker.protocol": ("plugins.records",),
    "runtimes.onnxruntime.adapter": ("runtimes.onnxruntime.sessions",),
    **dict.fromkeys(
        [
            *("branches.resolve", "measure.hardware", "plan.devices", "plan.digests"),
            *("plan.packages", "plan.tasks", "report.comparisons", "workflow.graph"),
            *("workflow.quick", "workflow.resources", "workflow.runner"),
        ],
        ("compat.host",),
    ),
}
# Classes, functions and constants.
RENAMED = {
    "Contender": "Side",
    "ContenderError": "SideError",
    "contenders_of": "sides_of",
    "joules_by_seat": "joules_by_side",
    "Look": "Analysis",
    "look_alpha": "analysis_alpha",
    "LOOKS": "INTERIM_PAIRS",
    "Meeting": "PlannedHeat",
    "MeetingFacts": "SidesFacts",
    "profile_contenders": "profile_sides",
    "race": "run_heat",
    "Raced": "TimedPairs",
    "Stages": "JobBuilder",
    "Stint": "WorkerSamples",
    "time_contenders": "time_sides",
    "Track": "PairRunner",
}
_SIDE, _SIDES, _SCENARIO = {"seat": "side"}, {"contenders": "sides"}, {"phase": "scenario"}
# The keyword arguments of functions and methods, by module.
ARGUMENTS: dict[str, dict[str, dict[str, str]]] = {
    "measure.energy": {"joules_by_side": _SIDES},
    "measure.process": {"Worker.load": _SCENARIO},
    "measure.profile": {"capture": {"track": "runner"}, "kept_turns": {"stint": "samples"}},
    "measure.sides": {
        "Side.__init__": {"seat": "index", **_SCENARIO},
        "SideError.__init__": {"seat": "index"},
        "fit_together": _SIDES,
        "sides_of": {"meeting": "heat"},
    },
    "measure.stopping": {"run_heat": {"track": "runner"}},
    "measure.turns": {"PairRunner.__init__": _SIDES},
    "plan.cells": {"Cell.__init__": {"meetings": "heats"}},
    "plan.jobs": {"Run.__init__": _SCENARIO},
    "report.ranking": {"rank": {"meeting": "planned"}},
    "report.records": {"latencies_ms": _SIDE, "CellRecords.profile": _SIDE},
    "store.artifacts": {"profile_file": _SIDE, "trace_file": _SIDE},
    "worker.protocol": {"Calls.load": _SCENARIO},
    "worker.service": {"Service.load": _SCENARIO},
}
# The attributes of classes, by module.
ATTRIBUTES: dict[str, dict[str, dict[str, str]]] = {
    "measure.sides": {"Side": {"seat": "index"}, "SideError": {"seat": "index"}},
    "measure.turns": {"PairRunner": {"seats": "indices", **_SIDES}},
    "plan.cells": {"Cell": {"meetings": "heats"}},
    "report.records": {
        "CellRecords": {"meeting": "planned", "profile_seat": "profile_side", **_SIDE}
    },
}
# The members that classes no longer have, by module. `members.py` has a function for each.
REMOVED = {
    "measure.sides": ["Side.phase"],
    "plan.devices": ["Device.builds_engines"],
    "plan.jobs": ["Run.phase"],
    "plan.options": ["Options.__getattr__"],
    "workflow.graph": [
        f"Graph.{name}"
        for name in ("fetched", "job", "needs", "outcomes", "outcomes_to_compare", "step")
    ],
    "workflow.hooks": ["Hooks.required"],
}
