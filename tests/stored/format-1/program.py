"""A program against the interface of 27fe594. It runs there too, and must never be modernised."""

import random
import sys

from paceline.errors import PacelineError
from paceline.measure import statistics
from paceline.measure.contender import Contender, contenders_of
from paceline.measure.hardware import hardware_of
from paceline.measure.heat import race
from paceline.measure.turns import Track
from paceline.plan.devices import Device, Options
from paceline.plan.jobs import Heat
from paceline.plan.validation import validate
from paceline.records import Stint
from paceline.report.collect import collect
from paceline.report.records import CellRecords, latencies_ms
from paceline.store import write_whole
from paceline.worker.settings import OPTIONS, PRECISIONS
from paceline.workflow import runner
from paceline.workflow.loading import plan_project
from paceline.workflow.lock import Lock

raw = {
    "models": [{"id": sys.argv[1]}],
    "branches": [{"name": "a"}, {"name": "b"}],
    "timing": {"budget_s": 0.5, "threshold": 0.5},
}
project = plan_project(validate(raw), Lock(), save=True)
for job in project.plan.jobs.values():
    artifact = project.store.artifact(job)
    outcome = runner.attempt(artifact, 1, False, hardware_of(job.device) if job.device else "")
    write_whole(artifact.outcome_path, outcome.model_dump_json())
cell = project.plan.cells[1]
records = CellRecords(cell, project.store)
assert (records.seat, records.meeting, cell.verify.spec.phase) == (1, cell.meetings[0], "")
assert len(latencies_ms(records.samples, seat=records.seat))

first, second = contenders_of(meeting=records.heat)
fields = {name: getattr(second, name) for name in ("stack", "device", "model", "inputs")}
rival = Contender(seat=1, **fields, peak_memory_bytes=1, timeout_s=60, phase=second.phase)
track = Track(contenders=[first, rival], together=True, warmup_limit_s=0.1, rng=random.Random(0))
raced = race(track=track, spec=Heat(0.5, 0.5, 0.95))
assert (track.seats, isinstance(raced.pairs[0][rival.seat], Stint)) == ([0, 1], True)
assert statistics.look_alpha(0.95, 1, True) > statistics.look_alpha(0.95, 1, False)

device = Device(name="d", options=Options(fusion=False))
assert (device.options.fusion, device.options.mode, device.builds_engines) == (
    False,
    "eager",
    False,
)
assert (OPTIONS["torch"]["mode"], PRECISIONS["paddle", "xpu"]) == ("eager", ("fp32",))
try:
    validate({})
except PacelineError:
    print(*(cell.summary.status for cell in collect(project.plan, project.store).cells))
