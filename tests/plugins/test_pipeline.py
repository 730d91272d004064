"""Plug-ins from outside the package, through the whole pipeline."""

import re
import shutil
import sys

import onnx
import pytest

from benchmarks.planted import chain
from paceline.config.validation import validate
from paceline.history.reading import read_series
from paceline.plan.digests import plugin_digest
from paceline.plan.planner import make_plan
from paceline.plugins.loading import PluginSource, built_in
from tests import direct, graphs
from tests.plan.test_digests import FakePins
from tests.projects import ENOUGH, ROOT

EXAMPLES = ROOT / "docs/examples"
SCENARIO = """
from paceline.plugins import Option, Scenario, Workload

class Odd(Scenario):
    name = "odd"
    options = {{"url": Option("none", "Text."), "size": Option({default}, "A number.")}}
    def start(self, session, inputs, options):
        return Workload(session, inputs)
    def figures(self, p50_ms, throughput, sizes):
        return {{"p50_ms": 0}}
"""
METRICS = """
from paceline.plugins import Metric

class Rate(Metric):
    name, unit, higher_is_worse = "rate", "1/s", False
    def value(self, samples):
        return 1000 / min(samples.latencies_ms)

class Nothing(Metric):
    name, unit = "nothing", "calls"
    def value(self, samples):
        return 0

class Faulty(Metric):
    name, unit = "faulty", "ms"
    def value(self, samples):
        return samples.no_such_field
"""


@pytest.mark.long
def test_the_example_package_installs_conforms_and_is_ranked(folder, tiny, tmp_path):
    package, site = EXAMPLES / "paceline-reference", tmp_path / "site"
    assert sum(len(file.read_text().splitlines()) for file in package.glob("*.*")) < 80
    install = ("pip", "install", "--python", sys.executable, "--target", site)
    folder.call(sys.executable, "-m", "uv", *install, shutil.copytree(package, tmp_path / "source"))
    installed = {"PYTHONPATH": str(site)}
    assert "reference" in folder.paceline("devices", **installed).out
    assert "FAILED" not in folder.paceline("conform", "reference", **installed).out

    devices = [{"name": "ort"}, {"name": "numpy", "runtime": "reference"}]
    folder.configure([tiny("bert")], devices=devices).run(**installed)
    cell = folder.table("summary", "device")["numpy"]
    assert (cell["status"], cell["provider"], cell["threads"]) == ("ok", "numpy", "1")
    assert float(cell["rel_error"]) < 1e-5
    assert [row["device"] for row in folder.table("ranking")] == ["ort", "numpy"]
    folder.paceline("check")
    (site / "paceline_reference.py").write_text("# Upgraded.")
    assert "paceline_reference.py has changed" in folder.paceline("check", status=2).err
    assert "`reference` is not supported" in folder.run(status=1).err


@pytest.mark.long
def test_a_metric_and_a_scenario_in_files_reach_the_tables(folder):
    for name in ("jitter.py", "paced.py"):
        shutil.copy(EXAMPLES / name, folder.path)
    scenarios = ["single", {"name": "paced", "pause_ms": 1}, "decode"]
    graph = graphs.unary(folder.path / "g.onnx", "Sin", (128, 256))
    models = [{"id": graph, "scenarios": scenarios}]
    sections = {"plugins": ["jitter.py", "paced.py"], "branches": [{"name": "a"}, {"name": "b"}]}
    folder.configure(models, **sections).run()
    rows = folder.table("metrics", "scenario", "metric")
    metrics = [*(name for name, metric in built_in().metrics.items() if not metric.time), "jitter"]
    metrics.remove("device_memory")
    assert list(rows) == [(s, m) for s in ("single", "paced") for m in metrics]
    assert (rows["paced", "jitter"]["gates"], rows["paced", "jitter"]["unit"]) == ("false", "ms")
    cells = folder.table("summary", "branch", "scenario")
    assert cells["b", "paced"]["shape"] == "fixed_paced_pause_ms=1.0"
    assert "only for text-generation" in cells["b", "decode"]["reason"]
    # Each call comes after a pause, so the same time holds far fewer of them.
    assert 2 * int(cells["b", "paced"]["samples"]) < int(cells["b", "single"]["samples"])

    with (folder.path / "jitter.py").open("a") as file:
        file.write("\n\nJitter.unit = 'other'\n")
    assert "jitter.py has changed" in folder.paceline("check", status=2).err
    assert folder.run().jobs == {"compare": 1, "report": 1}
    assert folder.table("metrics")[-1]["unit"] == "other"

    assert ",g paced_pause_ms=1.0," in folder.paceline("export", "--branch", "a").out
    assert "paced_pause_ms=1.0" in re.findall(
        r'"scenario": ?"(.*?)"', folder.read("results/report.html")
    )
    (folder.path / "paced.py").write_text(folder.read("paced.py") + "EDITED = True\n")
    heat = next(folder.path.glob("results/plan/heat/*paced*"))
    assert "has changed since" in folder.paceline("job", heat, "--afresh", status=2).err


def test_a_scenarios_options_keep_no_secret_and_split_the_history(folder):
    graph = graphs.unary(folder.path / "g.onnx")
    models = [{"id": graph, "scenarios": [{"name": "odd", "url": "https://me:s3cret@host/x"}]}]
    devices = [{"name": "d", "options": {"session": {"ours": "https://me:s3cret@host/x"}}}]
    for default in (1, 2):
        (folder.path / f"odd{default}.py").write_text(SCENARIO.format(default=default))
        sections = {"plugins": [f"odd{default}.py"], "devices": devices}
        [cell] = direct.run(folder, models, ["profile"], **sections).cells
    assert (cell.summary.status, cell.summary.p50_ms > 0) == ("ok", True)
    assert any("`odd` failed" in warning for warning in cell.summary.warnings)
    assert len(read_series(folder.path / "results/history", {})) == 2
    for path in (path for path in (folder.path / "results").rglob("*") if path.is_file()):
        assert b"s3cret" not in bytes(path) + path.read_bytes(), path


@pytest.mark.long
def test_a_metric_is_judged_its_own_way_round_and_a_faulty_one_is_named(folder):
    (folder.path / "mine.py").write_text(METRICS)
    fast, slow = (str(chain(folder.path / f"{n}.onnx", n)) for n in (1, 8))
    branches = [{"name": "a"}, {"name": "b", "models": {"1": {"id": slow}}}]
    sections = {"plugins": ["mine.py"], "branches": branches, "timing": ENOUGH}
    cell = direct.run(folder, [fast], ["profile"], **sections).cells[1]
    rows = {row.metric: row for row in cell.metrics}
    assert (rows["rate"].verdict, rows["rate"].ratio < 0.5, rows["rate"].blocks) == (
        "worse",
        True,
        False,
    )
    assert (rows["nothing"].verdict, "no ratio" in rows["nothing"].doubt) == ("inconclusive", True)
    assert "faulty" not in rows
    assert any("`faulty` failed: AttributeError" in line for line in cell.summary.warnings)


def test_editing_one_runtime_changes_only_the_jobs_of_its_own_cells(tmp_path):
    def jobs_by_device(folder, addition):
        folder.mkdir()
        source = (EXAMPLES / "paceline-reference/paceline_reference.py").read_text()
        (folder / "mine.py").write_text(source + addition)
        devices = [{"name": name, "runtime": name} for name in ("reference", "iree", "onnxruntime")]
        raw = {
            "models": [{"id": "org/m"}],
            "devices": devices,
            "plugins": [str(folder / "mine.py")],
        }
        plan = make_plan(validate(raw), FakePins())
        return {cell.device.name: cell.verify.digest for cell in plan.cells}

    before, moved, edited = (
        jobs_by_device(tmp_path / name, addition)
        for name, addition in (("a", ""), ("b", ""), ("c", "EDITED = True"))
    )
    assert before == moved
    assert [name for name in before if before[name] != edited[name]] == ["reference"]


def test_a_plugins_digest_covers_every_file_in_its_folder(tmp_path):
    source = built_in().source_of[built_in().runtimes["onnxruntime"]]
    digests = {plugin_digest(source)}
    for index, name in enumerate(["rewrites.py", "session_keys.txt"]):
        copy = shutil.copytree(source.path, tmp_path / str(index))
        (copy / name).write_text((copy / name).read_text() + "# Edited.\n")
        digests.add(plugin_digest(PluginSource(source.module, str(copy))))
    for index in (0, 1):
        (tmp_path / "shared").mkdir(exist_ok=True)
        (tmp_path / "shared/kernels.py").write_text(f"VERSION = {index}")
        copy = shutil.copytree(source.path, tmp_path / f"linked{index}")
        (copy / "lib").symlink_to(tmp_path / "shared")
        (copy / "loop").symlink_to(copy)
        digests.add(plugin_digest(PluginSource(source.module, str(copy))))
    assert len(digests) == 5


@pytest.mark.long
def test_iree_is_verified_timed_at_its_threads_and_says_that_it_has_no_profile(folder, tiny):
    devices = [{"name": f"iree-{n}", "runtime": "iree", "threads": n} for n in (1, 2)]
    result = direct.run(folder, [tiny("bert"), tiny("gpt2")], devices=[*devices, {"name": "ort"}])
    one, two, ort = (cell.summary for cell in result.cells[:3])
    assert (one.reason, two.reason) == ("", "")
    assert [(c.status, c.threads, c.provider) for c in (one, two)] == [
        ("ok", 1, "local-sync"),
        ("ok", 2, "local-task"),
    ]
    assert max(one.rel_error, two.rel_error) < 1e-5
    assert (one.profile_note.startswith("not captured"), one.trace_path) == (True, "")
    assert ort.trace_path
    assert {row.device for row in result.ranking} == {"iree-1", "iree-2", "ort"}
    assert "no decoding on iree" in result.cells[3].summary.reason


@pytest.mark.long
def test_iree_keeps_doubles_and_unsigned_integers(folder):
    text = """<ir_version: 8, opset_import: ["" : 17]>
    g (double[8] x, uint8[4] u) => (double[8] y, uint8[4] v) { y = Mul(x, x) v = Add(u, u) }"""
    onnx.save(onnx.parser.parse_model(text), folder.path / "g.onnx")
    devices = [{"name": "d", "runtime": "iree"}]
    [facts] = direct.verified(folder, [folder.path / "g.onnx"], devices=devices).values()
    assert (facts.mismatch, facts.rel_error < 1e-12) == ("", True)
