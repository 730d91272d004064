"""Find the cards, try each runtime on each, and write what happened into one file."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from paceline import __version__
from paceline.commands.card_test.trial import Trial, try_card
from paceline.measure.machine import describe_machine
from paceline.plugins import Absent, Runtime, cards
from paceline.plugins.loading import built_in
from paceline.plugins.records import ONNX, Card
from paceline.store.artifacts import write_whole
from paceline.store.records import Machine, Record

FILE = Path("paceline-devices.json")


class Report(Record):
    paceline_version: str = __version__
    machine: Machine
    passed: bool
    trials: list[Trial]


def try_cards(python: str | None) -> int:
    """Return 0 if each card was tried, and nothing failed on it."""
    own_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "paceline/devices")
    cache, trials = Path(os.environ.get("PACELINE_CACHE") or own_cache).expanduser().absolute(), []
    for runtime, target, index, card in _found():
        print(f"{runtime.name} {target} on {card['name']} ({card['driver']})", flush=True)
        trials.append(trial := _try(runtime, target, index, card, python, cache))
        for check, has_passed in trial.checks.items():
            print(f"  {'ok' if has_passed else 'FAILED':<6} {check}")
        print(f"  {trial.note}\n" * bool(trial.note), end="", flush=True)
    every = {trial.card["id"] for trial in trials}
    bad = every - {trial.card["id"] for trial in trials if trial.checks}
    bad |= {trial.card["id"] for trial in trials if trial.has_failed}
    report = Report(machine=describe_machine(), passed=not bad, trials=trials)
    write_whole(FILE, report.model_dump_json(indent=2))
    outcome = f"{len(every) - len(bad)} of {len(every)} cards passed"
    print(f"{outcome if every else 'No card was found; `paceline devices` says why'}. Wrote {FILE}")
    return int(bool(bad))


def _found() -> Iterator[tuple[Runtime, str, int, Card]]:
    for runtime in (r for r in built_in().runtimes.values() if r.model_format == ONNX):
        for name, target in runtime.targets.items():
            if (hardware := target.hardware or name) in cards.GPU_HARDWARE:
                with contextlib.suppress(Absent):
                    runtime.find_card(name)
                    for index in itertools.count():
                        yield runtime, name, index, cards.card_of(hardware, index)


def _try(
    runtime: Runtime, name: str, index: int, card: Card, python: str | None, cache: Path
) -> Trial:
    target = runtime.targets[name]
    branch: dict[str, object] = {}
    if python and target.build and not target.default_build:
        branch = {"python": os.path.abspath(python) if os.sep in python else python}
    elif target.publisher:
        note = f"not tried: give --python, with {target.publisher}'s own {target.build}"
        return Trial(runtime=runtime.name, target=name, card=dict(card), note=note)
    elif target.build and not target.default_build:
        branch = {"pip": [target.build]}
    device = {"runtime": runtime.name, "target": name, "options": {"device_id": index}}
    with tempfile.TemporaryDirectory(prefix="paceline-") as folder:
        return try_card(card, device, branch, Path(folder), cache)
