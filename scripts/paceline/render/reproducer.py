"""The folder that `paceline reduce` writes: a graph, its tensors, a script and a bug report."""

import hashlib
import math
import shutil
import signal
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from paceline.analysis.accuracy import accuracy, largest_ordinary
from paceline.diagnose.faults.runners import OnWorker
from paceline.diagnose.faults.symptoms import Sighting
from paceline.diagnose.faults.trials import Trial
from paceline.measure.process import describe_exit
from paceline.plugins.records import EXPECTED, INPUTS, MODEL
from paceline.plugins.scenario import Arrays
from paceline.prepare.models.graphs import opset_of, read_graph
from paceline.render.markdown import escape
from paceline.render.templating import template_environment
from paceline.support.commands import worker_variables
from paceline.support.credentials import redact, redacted
from paceline.support.errors import PacelineError
from paceline.support.masking import scrub
from paceline.support.paths import PACKAGE
from paceline.worker.protocol import PLUGINS_VARIABLE

SCRIPT, README, WEIGHTS = "run.py", "README.md", f"{MODEL}.data"
FILES = (MODEL, WEIGHTS, INPUTS, EXPECTED, SCRIPT, README)
MARK = "This was written by paceline reduce"
LARGEST_SINGLE_FILE = 64 << 20
SHOWN_VALUES = 5
Kind = Literal["wrong", "failed", "slower"]


def require_free(folder: Path) -> None:
    """Only an empty folder is written to, or an earlier reduction whose texts were not edited."""
    if folder.exists() and not folder.is_dir():
        raise PacelineError(f"--out: {folder} is a file")
    if not folder.exists() or not any(folder.iterdir()):
        return
    report, script = (
        path.read_bytes() if path.is_file() else b"" for path in (folder / README, folder / SCRIPT)
    )
    text = report.partition(MARK.encode())[0]
    if report != _signed(text, script):
        raise PacelineError(f"--out: {folder} holds other files or your edits, and was left alone")


def _signed(report: bytes, script: bytes) -> bytes:
    return report + f"{MARK} ({hashlib.sha256(report + script).hexdigest()[:8]}).\n".encode()


@dataclass
class Reproducer:
    folder: Path
    kind: Kind
    model: str
    whole_nodes: int
    runtime: OnWorker
    # The outputs or the time that was expected come from this.
    expected_by: str
    # This is the tolerance of a wrong answer, or the ratio from which a call counts as slower.
    limit: float
    versions: dict[str, str]
    # This is the plug-in's own part of run.py, if it has one.
    script: str
    model_outputs: list[str]
    # If it is not settled which side is wrong, this says why.
    doubt: str = ""
    # This is false if the last check did not bear the fault out.
    is_confirmed: bool = True
    # These sentences say what has been confirmed. There are none until the reduction has ended.
    checks: list[str] = field(default_factory=list)
    _facts: dict[str, Any] = field(default_factory=dict)

    def keep(self, trial: Trial, sighting: Sighting) -> bool:
        """Write the piece, unless a plain .npz file cannot hold its values."""
        values = [*trial.file.feeds.values(), *trial.expected.values()]
        if not all(isinstance(v, np.ndarray) and not v.dtype.names for v in values):
            return False
        model = read_graph(trial.file.path)
        nodes = (node for node in model.graph.node if node.op_type != "Constant")
        self._facts = {
            "nodes": [(node.name or node.output[0], node.op_type) for node in nodes],
            "opset": opset_of(model),
            "feeds": trial.file.feeds,
            "huge": {n: size for n, v in trial.expected.items() if (size := _huge(v)) < math.inf},
            "quantised": [
                name
                for name, value in trial.expected.items()
                if value.dtype in (np.int8, np.uint8) and name not in self.model_outputs
            ],
            "far_off": _far_off(trial.expected, sighting.outputs, self.limit),
            "outcome": self._outcome(trial.expected, sighting),
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".writing-") as name:
            new = Path(name)
            if trial.file.weights_bytes <= LARGEST_SINGLE_FILE:
                onnx.load_external_data_for_model(model, str(trial.file.path.parent))
            else:
                shutil.copyfile(trial.file.path.with_name(WEIGHTS), new / WEIGHTS)
            onnx.save(model, new / MODEL)
            _save_plainly(new / INPUTS, trial.file.feeds)
            if self.kind == "wrong":
                _save_plainly(new / EXPECTED, trial.expected)
            self.write_texts(new)
            _replace_all(new, self.folder)
        return True

    def write_texts(self, folder: Path | None = None) -> None:
        operators = " → ".join(list(dict.fromkeys(kind for _, kind in self._facts["nodes"]))[:4])
        verb = {"wrong": "gives a wrong result for", "failed": "fails on", "slower": "is slower on"}
        if self.doubt:
            verb["wrong"] = f"differs from {self.expected_by} on"
        runtime, graph = self.runtime, dict(self.runtime.compiles_as or {})
        shared = vars(self) | self._facts
        shared |= {"summary": f"The runtime {verb[self.kind]} the graph in model.onnx."}
        shared["title"] = f"{runtime.name} {verb[self.kind]} {operators}"
        shared |= {"package": str(PACKAGE), "plugins": runtime.stack.variables[PLUGINS_VARIABLE]}
        shared |= {"device": redacted(dict(runtime.device)), "script": redact(self.script)}
        shared["graph"] = graph | {"path": "", "inputs": INPUTS if graph["inputs"] else None}
        script, report = _rendered("run.py.j2", shared), _rendered("bug.md.j2", shared, escape)
        ((folder or self.folder) / SCRIPT).write_bytes(script)
        ((folder or self.folder) / README).write_bytes(_signed(report, script))

    def try_script(self, runner: OnWorker) -> tuple[bool, str]:
        """Run run.py in a branch's environment. Say if it passed, and give its last line."""
        variables = worker_variables() | runner.stack.variables
        command = [runner.stack.python, "-I", str(self.folder / SCRIPT)]
        try:
            done = subprocess.run(
                command, env=variables, capture_output=True, timeout=runner.timeout_s
            )
        except subprocess.TimeoutExpired:
            return False, f"no answer in {runner.timeout_s:g} s"
        has_raised = done.returncode and b"Traceback" in done.stderr
        printed = (done.stderr if has_raised else done.stdout).decode(errors="replace")
        said = scrub(printed).strip().splitlines()
        last = next((line for line in said if "WRONG" in line), "".join(said[-1:]))
        return (
            not done.returncode,
            f"it {describe_exit(done.returncode)}" if done.returncode < 0 else last,
        )

    def _outcome(self, expected: Arrays, sighting: Sighting) -> list[tuple[str, str]]:
        if sighting.times_ms:
            before, after = (f"{ms:.4g} ms a call" for ms in sighting.times_ms)
            return [("expected", f"{before}, as on {self.expected_by}"), ("got", after)]
        if sighting.failure:
            return [("expected", f"it runs, as on {self.expected_by}"), ("got", sighting.failure)]
        lines = [("expected", f"the outputs of {self.expected_by}, which are in {EXPECTED}")]
        for name, wanted in expected.items():
            if name in sighting.outputs and not np.array_equal(wanted, sighting.outputs[name]):
                lines.append((name, _difference(wanted, np.asarray(sighting.outputs[name]))))
        return lines[: SHOWN_VALUES + 1]


def _rendered(template: str, facts: dict[str, Any], finalize: Any = None) -> bytes:
    templates = template_environment(finalize=finalize, keep_trailing_newline=True)
    templates.filters["python"] = repr
    return templates.get_template(template).render(facts).encode()


def _huge(value: np.ndarray) -> float:
    sizes = np.abs(value[np.isfinite(value)]) if value.dtype.kind in "fc" else np.empty(0)
    return largest_ordinary(sizes.astype("f8")) if sizes.size else math.inf


def _far_off(expected: Arrays, outputs: Arrays, tolerance: float) -> dict[str, tuple[int, float]]:
    """Where only a few values make an output wrong, give the worst one's place and half its gap."""
    found = {}
    for name in (name for name in expected if name in outputs):
        result = accuracy(outputs, {name: expected[name]}, None)
        if result.rel_error <= tolerance < result.error:
            wanted = expected[name].ravel().astype(np.result_type(expected[name], np.float64))
            is_ordinary = np.abs(wanted) <= _huge(wanted)
            with np.errstate(invalid="ignore"):
                gaps = np.nan_to_num(np.abs(outputs[name].ravel() - wanted))
            at = int((gaps * is_ordinary if gaps[is_ordinary].any() else gaps).argmax())
            found[name] = at, float(gaps[at]) / 2
    return found


def _difference(wanted: np.ndarray, got: np.ndarray) -> str:
    if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
        return f"expected {wanted.dtype} {list(wanted.shape)}, got {got.dtype} {list(got.shape)}"
    gaps = np.abs(got - wanted) if wanted.dtype.kind in "fc" else got != wanted
    gaps = np.nan_to_num(gaps.astype("f8"), nan=np.inf) * (wanted == wanted)
    furthest = np.argsort(-gaps, axis=None, kind="stable")[
        : min(SHOWN_VALUES, np.count_nonzero(gaps))
    ]
    places = (np.unravel_index(index, wanted.shape) for index in furthest)
    return "; ".join(
        f"at {list(map(int, p))} expected {wanted[p]!s}, got {got[p]!s}" for p in places
    )


def _save_plainly(path: Path, arrays: Arrays) -> None:
    """Save as np.savez does, but under any name: it takes some, such as `file`, for its own."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _replace_all(new: Path, folder: Path) -> None:
    """An interrupt waits until the files belong together again."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        for name in FILES:
            if (new / name).exists():
                (new / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
