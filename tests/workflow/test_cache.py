"""What a product is known by, and when it may be used again."""

import contextlib
import json
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from paceline.config.validation import validate
from paceline.plan.code import ENTRIES, files_of
from paceline.plan.stages import STAGES
from paceline.prepare.lock import Lock
from paceline.store.artifacts import MANIFEST, write_whole
from paceline.store.fingerprints import Fingerprints
from paceline.support.commands import variables_set_by
from paceline.support.errors import PacelineError
from paceline.workflow import runner
from paceline.workflow.claims import claimed_by_others
from paceline.workflow.loading import plan_project
from paceline.workflow.retries import needs_another_try
from tests import direct, graphs
from tests.projects import ROOT, Folder

UNTIMED = ("heat", "profile")
# It imports all that each stage's modules name, inside functions too, by Python's own parser.
LIST_MODULES = """
import ast, importlib.util, json, sys
from pathlib import Path

def reach(name, found):
    spec = name.startswith("paceline.") and name not in found and find(name)
    if spec:
        found[name] = spec.origin
        reach(name.rpartition(".")[0], found)
        for node in ast.walk(ast.parse(Path(spec.origin).read_text())):
            if isinstance(node, ast.ImportFrom):
                written = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(written, spec.parent)
                for member in ["", *(f".{alias.name}" for alias in node.names)]:
                    reach(base + member, found)
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    reach(alias.name, found)
    return found

def find(name):
    stem = Path(*name.split("."))
    path = next((p for p in (stem / "__init__.py", stem.with_suffix(".py")) if p.exists()), None)
    return path and importlib.util.spec_from_file_location(name, path)

print(json.dumps({entry: list(reach(entry, {}).values()) for entry in sys.argv[1:]}))
"""


def test_a_digest_covers_every_module_that_its_stage_can_import():
    modules = {stage: "paceline." + entry.partition(":")[0] for stage, entry in ENTRIES.items()}
    command = [sys.executable, "-c", LIST_MODULES, *modules.values()]
    reached = json.loads(subprocess.check_output(command, cwd=ROOT / "scripts"))
    for stage, module in modules.items():
        names = {path.rpartition("paceline/")[2] for path in reached[module]}
        assert names
        assert names <= set(files_of(stage))
    assert "analysis/loss.py" in files_of("corpus")
    assert {"worker/kinds.py", "worker/launch.py"} <= set(files_of("export"))
    assert {"analysis/margins.py", "worker/slicing.py"} <= set(files_of("heat"))
    assert not [name for stage in STAGES for name in files_of(stage) if "render/" in name]


def test_a_forced_job_outdates_all_that_follows_and_a_damaged_manifest_is_mended(folder):
    graph = graphs.with_external_weights(folder.path / "forced.onnx")
    project = direct.build(folder, [graph], UNTIMED)
    jobs = {job.stage: job for job in project.plan.jobs.values() if job.stage not in UNTIMED}

    def again(stage, afresh=False):
        artifact = project.store.artifact(jobs[stage])
        outcome = runner.attempt(artifact, 1, afresh, artifact.outcome.hardware)
        artifact.record(outcome)

    def stale():
        artifacts = {stage: project.store.artifact(job) for stage, job in jobs.items()}
        return {stage for stage, a in artifacts.items() if needs_another_try(a, (), True)}

    with contextlib.chdir(folder.path):
        assert not stale()
        again("export", afresh=True)
        assert stale() == {"inputs", "reference", "compile"}
        again("compile")
        assert stale() == {"inputs", "reference", "verify"}
        for stage in ("inputs", "reference", "verify"):
            again(stage)
        (project.store.artifact(jobs["verify"]).folder / MANIFEST).write_text("{}")
        assert stale() == {"verify"}
        again("verify")
        assert not stale()


def test_the_group_can_read_every_file_of_a_product(tmp_path):
    folder = Folder(tmp_path, tmp_path / "cache")
    graph = graphs.with_external_weights(tmp_path / "g.onnx", 512)
    direct.build(folder, [graph], ("environment", "reference", "compile", "verify", *UNTIMED))
    made = list(folder.cache.glob("export/*/*"))
    assert "model.onnx.data" in [path.name for path in made]
    assert all(path.stat().st_mode & stat.S_IRGRP for path in made)


def test_a_linked_folder_counts_even_if_it_links_back(tmp_path):
    for name in ("package", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "package/lib").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "package")
    digests = set()
    for text in ("one", "another"):
        (tmp_path / "elsewhere/kernel.so").write_text(text)
        digests.add(Fingerprints().of_path(tmp_path / "package"))
    assert len(digests) == 2


@pytest.mark.parametrize("by_setup", [False, True])
def test_a_library_on_the_path_counts(tmp_path, monkeypatch, by_setup):
    monkeypatch.chdir(tmp_path)
    device = {"name": "d", "setup": [f"export LD_LIBRARY_PATH={tmp_path}"] * by_setup}
    monkeypatch.setenv("LD_LIBRARY_PATH", "" if by_setup else str(tmp_path))
    config = validate({"models": [{"id": graphs.unary(Path("g.onnx"))}], "devices": [device]})
    plans = []
    for text in ("one", "another"):
        Path("libkernels.so.1").write_text(text)
        plans.append(set(plan_project(config, Lock(), save=True).plan.jobs))
    assert {"compile", "verify", "heat"} <= {stage for stage, _ in plans[0] ^ plans[1]}


def test_what_setup_sets_reaches_a_worker_even_if_the_shell_has_it_already(monkeypatch):
    for name in ("LOADEDMODULES", "HIP_PATH", "UNRELATED"):
        monkeypatch.setenv(name, "rocm")
    found = variables_set_by(('[ -n "$LOADEDMODULES" ] || export HIP_PATH=rocm',))
    assert found == {"HIP_PATH": "rocm"}


def test_a_damaged_claim_is_named(tmp_path):
    write_whole(tmp_path / "projects/empty.json", "")
    with pytest.raises(PacelineError, match=r"empty\.json is damaged"):
        claimed_by_others(tmp_path, [])
