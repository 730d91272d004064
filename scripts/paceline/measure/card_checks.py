"""What a cell on a card must show before it is timed."""

import tempfile
from collections import Counter
from pathlib import Path

from paceline.measure.process import Worker
from paceline.measure.stack import compiled_file, runtime_of, stack_of
from paceline.measure.traces.attribution import inferences
from paceline.measure.traces.events import Event
from paceline.measure.traces.loading import load_trace
from paceline.plan.jobs import Run
from paceline.plugins import Identity
from paceline.store.artifacts import Artifact
from paceline.support.errors import PacelineError, shortened

TRACED_CALLS = 3
# Healthy graphs leave shape arithmetic to the CPU, and each such node takes less than this.
SHAPE_NODE_US = 50
MOST_FALLBACK_SHARE = 0.5
COPIES = ("MemcpyFromHost", "MemcpyToHost")


def is_on_card(artifact: Artifact[Run], identity: Identity) -> bool:
    return bool(identity["card"]) or runtime_of(artifact).hardware(artifact.spec.device) != "cpu"


def require_wait(artifact: Artifact[Run], identity: Identity, worker: Worker) -> None:
    """A server needs no such check, as its times are those at which its answers arrive."""
    if runtime_of(artifact).serves or not is_on_card(artifact, identity):
        return
    if found := worker.work_left():
        raise PacelineError(
            f"a timed call returns after {found[0]:.3g} ms, and the card then works on for "
            f"{found[1]:.3g} ms, so its times would be wrong: the runtime must wait for the card"
        )


def require_placement(artifact: Artifact[Run], identity: Identity, inputs: list[str]) -> None:
    """Refuse a cell whose time would be another provider's."""
    spec, compiled = artifact.spec, artifact.need("compile", Run)
    if not (runtime_of(artifact).falls_back and is_on_card(artifact, identity)):
        return
    with (
        tempfile.TemporaryDirectory() as traces,
        stack_of(compiled, artifact).start(spec.timeout_s) as worker,
    ):
        scenario = spec.scenario, spec.scenario_options
        worker.load(spec.device, compiled_file(compiled), inputs, traces, *scenario)
        worker.run(TRACED_CALLS)
        calls = inferences(load_trace(Path(worker.end_trace())))[-TRACED_CALLS:]
    judge_placement(calls, identity["provider"])


def judge_placement(calls: list[list[Event]], provider: str) -> None:
    least: dict[tuple[str, str, str], float] = {}
    nodes = (e for call in calls for e in call if e.kind == "operator" and e.operator not in COPIES)
    for event in nodes:
        key, us = (event.name, event.operator, event.provider), max(event.self_us, event.device_us)
        least[key] = min(us, least.get(key, us))
    if not any(own == provider for *_, own in least):
        raise PacelineError(f"{provider} took no node of this graph, so all of it fell back")
    on_cpu: Counter[str] = Counter()
    for (_, operator, own), us in least.items():
        if own.startswith("CPU") and us > SHAPE_NODE_US:
            on_cpu[operator] += round(us)
    # Without the card's own times, only the whole call says how long its nodes took.
    whole_us = max(sum(least.values()), min(call[0].duration for call in calls))
    if (share := on_cpu.total() / whole_us) > MOST_FALLBACK_SHARE:
        operators = shortened([name for name, _ in on_cpu.most_common()])
        raise PacelineError(
            f"{provider} fell back to the CPU for {share:.0%} of the time, in {operators}"
        )
