"""Name each operator of a step's trace after the part of the step that ran it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

ENGINE, OPTIMIZER = "autograd::engine::evaluate_function: ", "Optimizer."
COMPILED = "CompiledFunctionBackward"


def name_phases(path: str) -> None:
    """Both passes spend their time in the same few operators, such as `aten::mm`."""
    document = json.loads(Path(path).read_bytes())
    spans = [e for e in document["traceEvents"] if e.get("cat") in ("cpu_op", "user_annotation")]
    enclosing: dict[Any, dict[str, Any]] = {}
    for event in sorted(spans, key=lambda event: (event["ts"], -event["dur"])):
        name, outer = event["name"], enclosing.get(event["tid"])
        if not outer or event["ts"] + event["dur"] / 2 > outer["ts"] + outer["dur"]:
            if not name.startswith((ENGINE, OPTIMIZER)):
                continue
            outer = enclosing[event["tid"]] = dict(event)
        part = outer["name"].removeprefix(ENGINE).partition("#")[0]
        own = name.removeprefix(ENGINE)
        event["name"] = part if own == part else f"{part}/{own}"
        # Inductor makes the whole backward pass one function.
        event.setdefault("args", {})["op_name"] = event["name"] if part == COMPILED else part
    Path(path).write_text(json.dumps(document), encoding="utf-8")
