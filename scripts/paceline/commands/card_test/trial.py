"""One runtime on one card: a whole run of three branches, and a bare loop beside it."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from paceline.commands.card_test.graphs import RIGHT, SLOWER, WRONG, write_graphs
from paceline.commands.elsewhere import run_in
from paceline.gate.objections import decide
from paceline.judge.result import CellResult
from paceline.measure.sides import sides_of
from paceline.plugins.records import INPUTS, SOFTWARE_DRIVER, Card
from paceline.store.plan_file import last_project
from paceline.store.records import Record
from paceline.support.arrays import load_arrays
from paceline.support.commands import output_of, worker_variables
from paceline.support.errors import PacelineError

# A call then takes from a millisecond on the fastest card to a second on the slowest.
SIZE, SIZE_IN_SOFTWARE = 1536, 256
TIMING = {"budget_s": 2, "threshold": 0.25, "soak_s": 0.01}
# A missing wait or a counted copy is far outside this, and a busy machine inside.
BARE_WITHIN = 1.5
LOG_TAIL = 4000
BARE_LOOP = """
import json, sys, time
from pathlib import Path
import numpy as np
{script}
run, feeds = load(sys.argv[1]), dict(np.load(sys.argv[2]))
times, end = [], time.monotonic() + 1.5
while time.monotonic() < end or len(times) < 6:
    start = time.perf_counter()
    run(feeds)
    times.append(1000 * (time.perf_counter() - start))
print(json.dumps(times[2:]))
"""


class Trial(Record):
    runtime: str
    target: str
    card: dict[str, str]
    checks: dict[str, bool] = {}
    # This says why it was not tried, or why it ended early.
    note: str = ""
    bare_ms: float | None = None
    cells: list[dict[str, Any]] = []
    logs: dict[str, str] = {}

    @property
    def has_failed(self) -> bool:
        return not all(self.checks.values())


def try_card(
    card: Card, device: dict[str, Any], branch: dict[str, Any], folder: Path, cache: Path
) -> Trial:
    trial = Trial(runtime=device["runtime"], target=device["target"], card=dict(card))
    is_software = card["driver"].endswith(SOFTWARE_DRIVER)
    graphs = write_graphs(folder, SIZE_IN_SOFTWARE if is_software else SIZE)
    changed: list[dict[str, Any]] = [
        {"name": name, "models": {"chain": {"id": str(graphs[name])}}} for name in (SLOWER, WRONG)
    ]
    config: dict[str, object] = {
        "models": [{"id": str(graphs[RIGHT]), "name": "chain"}],
        "branches": [branch | own for own in ({"name": RIGHT}, *changed)],
        "devices": [{"name": "card", **device}],
        "timing": TIMING,
        "gates": dict.fromkeys(("load_time", "first_call", "peak_memory", "device_memory"), False),
        "cache": str(cache),
    }
    try:
        decision = decide(run_in(folder, config))
        right, slower, wrong = cells = decision.result.cells
        _keep(trial, cells, folder)
        trial.checks["it compiles, and its answers are right"] = right.summary.status == "ok"
        if not right.summary.p50_ms:
            raise PacelineError(right.summary.reason)
        blocked = {(each.branch, each.kind) for each in decision.objections}
        trial.checks |= {
            "it ran on this card": right.summary.card_id == card["id"],
            "its profile has operators, or says why not": bool(
                right.operators or right.summary.profile_note
            ),
            "twice the work blocks": (SLOWER, "slower") in blocked,
            "its answers stay right meanwhile": slower.summary.status == "ok",
            "a wrong weight blocks": wrong.summary.status == "inaccurate",
        }
        if bare := _bare_times(folder, graphs[RIGHT]):
            low, trial.bare_ms, high = map(float, np.percentile(bare, [10, 50, 90]))
            ours = right.summary.p50_ms
            check = f"it takes {ours:.3g} ms, and a bare loop {low:.3g} to {high:.3g} ms"
            trial.checks[check] = low / BARE_WITHIN < ours < high * BARE_WITHIN
        else:
            trial.note = "the runtime has no bare loop for this target"
    except PacelineError as error:
        trial.checks["it runs to its end"], trial.note = False, str(error)
    return trial


def _keep(trial: Trial, cells: list[CellResult], folder: Path) -> None:
    parts = {"summary", "comparison", "operators"}
    trial.cells = [cell.model_dump(mode="json", include=parts) for cell in cells]
    for log in filter(None, (cell.summary.log for cell in cells)):
        trial.logs[log] = (folder / log).read_text(errors="replace")[-LOG_TAIL:]


def _bare_times(folder: Path, graph: Path) -> list[float]:
    """Time the graph in a script that has nothing of ours, and that fetches each call's outputs."""
    with contextlib.chdir(folder):
        project = last_project()
        cell = project.plan.cells[0]
        side, *_ = sides_of(project.store.artifact(cell.heats[0].job))
        if not (script := cell.device.plugin.script(side.device)):
            return []
        np.savez(INPUTS, x=load_arrays(side.inputs)["x"])
        files = graph.absolute(), INPUTS
        command = side.stack.python, "-I", "-c", BARE_LOOP.format(script=script), *map(str, files)
        variables = worker_variables() | side.stack.variables
        printed = output_of("the bare loop failed", *command, variables=variables)
    return list(json.loads(printed.splitlines()[-1]))
