"""`paceline conform`: our runtimes pass it, and runtimes with planted faults do not."""

import contextlib
import sys
from pathlib import Path

import pytest

from paceline.commands.conformance import conform
from paceline.plugins.loading import built_in
from tests.projects import ROOT

EXAMPLE = (ROOT / "docs/examples/paceline-reference/paceline_reference.py").read_text()
RUN = "outputs = self.evaluator.run(None, feeds)"
NAMES = "self.evaluator.output_names"
IDENTITY = "    def identity("
# By fault: a text of the example, what it becomes, and the check that must fail.
FAULTS = {
    "inputs by position": (
        "run(None, feeds)",
        "run(None, dict(zip(self.evaluator.input_names, feeds.values())))",
        "by name",
    ),
    "swapped outputs": (NAMES, f"{NAMES}[::-1]", "by name"),
    "a remembered answer": (
        RUN,
        "outputs = vars(self).setdefault('last', self.evaluator.run(None, feeds))",
        "other inputs give other answers",
    ),
    "an empty timed call": (
        IDENTITY,
        f"    def prepare(self, feeds):\n        return tuple\n\n{IDENTITY}",
        "the timed call does the work",
    ),
    "ignored threads": ("threadpool_limits(threads)", "threadpool_limits(1)", "the threads"),
    "a compile at each load": (
        "threadpool_limits(threads)",
        "threadpool_limits(threads); Path(model + '.cache').touch()",
        "leaves the compiled files",
    ),
    "a link to the source": (
        'onnx.save(onnx.load(graph["path"]), folder / "model.onnx")',
        '(folder / "model.onnx").symlink_to(graph["path"])',
        "it compiles, loads and runs",
    ),
    "no file": ('Compiled(file="model.onnx")', "None", "`compile` must return the name of a file"),
    "a claimed profiler": (
        "    targets =",
        "    has_profiler = True\n    targets =",
        "no `end_trace`",
    ),
}


def failures(folder, capfd, runtime, plugins=()):
    with contextlib.chdir(folder.path), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PACELINE_CACHE", str(folder.cache))
        status = conform({"runtime": runtime}, "{}", list(plugins), None)
    lines = capfd.readouterr().out.splitlines()
    failed = [line for line in lines if line.startswith("FAILED")]
    assert status == bool(failed)
    assert lines
    return failed


@pytest.mark.long
@pytest.mark.parametrize(
    "runtime", [n for n, r in built_in().runtimes.items() if not r.serves and n != "python"]
)
def test_every_built_in_runtime_conforms(folder, capfd, runtime):
    assert failures(folder, capfd, runtime) == []


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(folder, capfd, fault):
    old, new, check = FAULTS[fault]
    assert old in EXAMPLE
    (folder.path / "faulty.py").write_text(EXAMPLE.replace(old, new))
    assert any(check in line for line in failures(folder, capfd, "reference", ["faulty.py"]))


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has an NVIDIA GPU")
@pytest.mark.long
def test_a_runtime_that_lacks_its_card_does_not_pass(folder):
    command = ("conform", "torch", "--target", "cuda", "--python", sys.executable)
    lines = folder.paceline(*command, status=1).out.splitlines()
    assert [line.split()[0] for line in lines] == ["FAILED"] * 2
    assert all("CPU alone" in line or "finds no GPU" in line for line in lines)
