"""`paceline conform`: install a runtime's packages, and run the conformance suite among them."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from paceline.config.keys import Config
from paceline.config.validation import validate
from paceline.measure.traces.attribution import inferences
from paceline.measure.traces.loading import load_trace
from paceline.plan.builder import JobBuilder
from paceline.plugins.records import ONNX, PROGRAM
from paceline.prepare.branches.environment import interpreter
from paceline.prepare.lock import Lock
from paceline.prepare.pinning import Pinning
from paceline.support.commands import worker_variables
from paceline.support.errors import PacelineError
from paceline.support.paths import LAUNCHER
from paceline.worker.conformance import TRACED_CALLS
from paceline.worker.protocol import PLUGINS_VARIABLE
from paceline.workflow import runner
from paceline.workflow.loading import store_of

# A runtime that ignores the setting cannot pass at both.
THREAD_COUNTS = (1, 2)


def conform(device: dict[str, str], options: str, plugins: list[str], python: str | None) -> int:
    """Print each check with its result, and return the exit status."""
    try:
        devices = [{"name": "checked", **device, "options": yaml.safe_load(options)}]
    except yaml.YAMLError:
        raise PacelineError("--options must be YAML, such as '{mode: eager}'") from None
    branches = [{"name": "checked", "python": python}]
    raw = {"models": [{"id": "none/none"}], "devices": devices, "branches": branches}
    config = validate(raw | {"plugins": plugins})
    if config.devices[0].plugin.model_format not in (ONNX, PROGRAM):
        raise PacelineError(f"{config.devices[0].runtime} runs no graph, so it has no such checks")
    python = _install(config)
    results = [
        (f"with threads: {threads}, {check}", has_passed)
        for threads in THREAD_COUNTS
        for check, has_passed in _checks(config, python, threads).items()
    ]
    for check, has_passed in results:
        print(f"{'ok' if has_passed else 'FAILED':<6} {check}")
    return 0 if all(has_passed for _, has_passed in results) else 1


def _install(config: Config) -> str:
    store = store_of(config)
    builder = JobBuilder(config, Pinning(Lock(), store.cache, config.loaded))
    artifact = store.artifact(builder.environment(config.branches[0], config.devices[0].runtime))
    with contextlib.redirect_stdout(sys.stderr):
        if failure := runner.run_here(artifact, 1, afresh=False).failure:
            raise PacelineError(f"the runtime cannot be installed: {failure.reason}")
    return interpreter(artifact)


def _checks(config: Config, python: str, threads: int) -> dict[str, bool]:
    [device] = config.devices
    variables = {PLUGINS_VARIABLE: json.dumps([config.loaded.source_of[device.plugin]])}
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        command = [python, "-I", str(LAUNCHER), "check", device.runtime, device.target]
        command += [device.precision, "--options", json.dumps(device.settings()["options"])]
        command += ["--threads", str(threads), "--trace", str(trace)]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, env=worker_variables() | variables, check=False
        )
        try:
            report = json.loads(done.stdout.splitlines()[-1])
            checks = dict(report.get("checks") or {f"it refused: {report['refused']}": False})
        except (ValueError, LookupError, AttributeError):
            return {"it compiles, loads and runs; its error is printed above": False}
        if trace.exists():
            calls = inferences(load_trace(trace))
            is_whole = all(any(event.kind == "operator" for event in call) for call in calls)
            checks["its trace has each call's operators"] = is_whole and len(calls) == TRACED_CALLS
    return checks
