"""The rules show the graph, run job files, and use only Snakemake's public side."""

import ast
import contextlib
import json
import re
import shlex
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from snakemake import cli

from benchmarks import planted
from paceline import SNAKEFILE
from paceline.commands.flags import THEIRS
from paceline.plan.stages import STAGES, Place
from paceline.store.artifacts import looks_whole
from paceline.store.rule_outputs import outputs_of
from paceline.support.credentials import stand_in
from paceline.support.paths import PACKAGE
from paceline.workflow import runner
from tests import direct, graphs, tiny_models
from tests.projects import HASTY, PACELINE, ROOT, Folder

RULES = "\n\n".join(path.read_text() for path in sorted((ROOT / "rules").glob("*.smk")))
# All that we read of Snakemake's `workflow`. None of it is private.
PUBLIC = {
    *("basedir", "current_basedir", "cores", "is_main_process", "local_exec"),
    *("executor_plugin", "storage_registry"),
    *(f"{kind}_settings" for kind in ("remote_execution", "storage", "storage_provider")),
    *(
        f"{kind}_settings"
        for kind in ("config", "dag", "deployment", "execution", "output", "resource")
    ),
}
IMPORTER = """
module bench:
    snakefile: {snakefile!r}
    config: {config}

use rule * from bench as bench_*
"""


def rule_of(stage):
    return RULES.partition(f"rule {stage}:")[2].partition("\n\n\n")[0]


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_a_stages_rule_names_the_file_and_the_place_that_its_record_gives(stage):
    rule = rule_of(stage.name)
    named = re.findall(rf'(directory\()?"results/jobs/{stage.name}/{{job}}/([\w.]+)"', rule)
    assert named == [("directory(" * ("." not in stage.output), stage.output)] * bool(stage.output)
    assert ("localrule: True" in rule) == (stage.place is Place.ORIGIN)
    may_run_an_engine = stage.name in ("corpus", "reference")
    assert ("threads: graph.threads" in rule) == (stage.is_on_device or may_run_an_engine)


@pytest.mark.long
def test_a_job_needs_only_what_its_rule_declares_and_changes_none_of_it(tmp_path):
    folder = Folder(tmp_path / "project", tmp_path / "cache")
    old, new = (planted.chain(folder.path / f"g{n}.onnx", n) for n in (1, 2))
    tiny_models.save("gpt2", folder.path / "gpt2")
    models = [{"id": str(old), "name": "g"}, {"id": "gpt2", "scenarios": ["decode"]}]
    models[1]["shapes"] = {"sequence": 8}
    (folder.path / "dev.csv").write_text("text,label\na,0\nb,1\n")
    models.append({"id": str(tiny_models.save("classifier", folder.path / "classifier"))})
    models[2] |= {"shapes": {"sequence": 8}, "evaluate": {"data": "dev.csv"}}
    branches = [{"name": "a"}, {"name": "b", "models": {"g": {"id": str(new)}}}]
    timing = {"total_budget_s": 6, "threshold": 1e-9, "margin": 0.9, "soak_s": 0.1}
    project = direct.build(folder, models, STAGES, branches=branches, timing=timing)
    assert {stage for stage, _ in project.plan.jobs} == STAGES.keys() - {"build", "programs"}
    made = []
    with contextlib.chdir(folder.path):
        for job in project.plan.jobs.values():
            declared = re.findall(r"\w+", " ".join(re.findall(r"made_by(.*)", rule_of(job.stage))))
            shown = [a for a in made if a.job in job.earlier and a.job.stage in declared]
            hidden = [p for a in made if a not in shown for p in (a.home, a.outcome_path)]
            outcomes = [a.outcome_path.read_bytes() for a in shown]
            for path in hidden:
                path.rename(f"{path}.hidden")
            outcome = runner.run_here(project.store.artifact(job), 1, afresh=False)
            for path in hidden:
                Path(f"{path}.hidden").rename(path)
            assert (outcome.failure, outcome.complete) == (None, True), job.name
            assert outcomes == [a.outcome_path.read_bytes() for a in shown]
            assert all(looks_whole(a.folder) for a in shown)
            made.append(project.store.artifact(job))
            assert all(Path(path).is_symlink() for path in outputs_of(job).files[1:])


@pytest.mark.long
def test_snakemake_removes_its_outputs_and_leaves_the_cache_whole(folder):
    folder.configure([graphs.unary(folder.path / "g.onnx", "Cos")]).run()
    [cell], [link] = folder.table("summary"), folder.path.glob("results/jobs/export/*/model.onnx")
    assert link.samefile(cell["onnx_path"])
    folder.run("--delete-all-output")
    assert not list(folder.path.glob("results/jobs/*/*/*"))
    assert Path(cell["compiled_path"]).is_file()
    folder.run()
    logs = folder.path.glob("results/logs/*/*.log")
    assert {log.read_text().splitlines()[-1].split()[0] for log in logs} == {"reused"}


def test_only_public_parts_of_snakemake_are_read():
    read, imported = set(), set()
    for path in PACKAGE.rglob("*.py"):
        text = path.read_text()
        assert not re.search(r"atexit|__signature__|\._actions", text), path
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Attribute) and re.fullmatch(
                r"(self._)?workflow", ast.unparse(node.value)
            ):
                assert isinstance(node.ctx, ast.Load)
                read.add((path.name, node.attr))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("snakemake"):
                imported |= {alias.name for alias in node.names}
    assert read == {("invocation.py", name) for name in PUBLIC}
    assert not [name for name in imported if name.startswith("_")]


def test_our_list_of_snakemakes_short_flags_is_right():
    usage = cli.get_argument_parser().format_help()
    found = {f: re.search(rf"^  (--[\w-]+).*, {f}\b", usage, re.MULTILINE) for f in THEIRS}
    listed = {flag: long for flag, (long, _) in THEIRS.items() if long}
    assert {flag: match[1] for flag, match in found.items() if match} == listed


def test_the_rule_graph_is_drawn_with_no_job_file_written(folder):
    folder.configure([graphs.unary(folder.path / "g.onnx")])
    drawn = folder.run("--rulegraph", "mermaid-js").out
    names = dict(re.findall(r"(id\d+)\[(\w+)\]", drawn))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(id\d+) --> (id\d+)", drawn)}
    assert set(pairwise(["download", "export", "compile", "verify", "heat", "compare"])) <= edges
    assert not (folder.path / "results/plan").exists()


@pytest.mark.long
def test_a_failed_jobs_log_starts_with_the_line_that_runs_it_again(folder):
    (folder.path / "broken").touch()
    setup = ["test ! -e broken"]
    folder.configure(
        [graphs.unary(folder.path / "g.onnx")], devices=[{"name": "d", "setup": setup}]
    )
    folder.run(status=1)
    [cell] = folder.table("summary")
    program, *arguments = shlex.split(folder.read(cell["log"]).splitlines()[0])
    assert (program, arguments[0]) == ("paceline", "job")
    assert json.loads(folder.read(arguments[1]))["spec"]["setup"] == [stand_in(setup[0])]
    assert "`setup` commands failed" in folder.paceline(*arguments, status=1).out

    # A dry run shows what will be tried again, and leaves the failure's record alone.
    assert folder.run("-n").jobs.keys() == {
        "compile",
        "verify",
        "heat",
        "profile",
        "compare",
        "report",
    }
    folder.paceline("check", status=1)
    (folder.path / "broken").unlink()
    (folder.path / "edited.json").write_text(folder.read(arguments[1]).replace('"all"', '"none"'))
    assert "has changed since" in folder.paceline("job", "edited.json", status=2).err
    elsewhere = Folder(folder.path / "config", folder.cache)
    assert "made " in elsewhere.paceline("job", f"../{arguments[1]}").out
    assert "compile" not in folder.run().jobs
    assert folder.table("summary")[0]["status"] == "ok"
    assert not folder.run("-n").jobs

    # Running the last jobs by hand must not make up for a run that was refused.
    folder.run("--configfile", "none.yaml", status=2)
    folder.paceline("job", "results/plan/compare/run.json")
    assert "refused" in folder.paceline("job", "results/plan/check/run.json", status=2).err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no job file"),
        ("models: []", "not a job file"),
        ('{"format": 1, "stage": "heat"}', "is damaged"),
    ],
)
def test_a_file_that_is_no_job_is_named(folder, content, message):
    if content:
        (folder.path / "job.json").write_text(content)
    assert message in folder.paceline("job", "job.json", status=2).err


@pytest.mark.long
@pytest.mark.outside_ci
def test_bare_snakemake_and_a_module_give_what_paceline_run_gives(tmp_path, cache):
    snakemake = (sys.executable, "-m", "snakemake")
    commands = {
        "ours": (*PACELINE, "run"),
        "bare": (*snakemake, "--snakefile", SNAKEFILE),
        "module": (*snakemake, "--cores", "2", "bench_report"),
    }
    tables = []
    for name, command in commands.items():
        folder = Folder(tmp_path / name, cache)
        graphs.unary(folder.path / "g.onnx")
        devices = [{"name": "d", "setup": ["test ! -e broken"]}]
        config = {"models": [{"id": "g.onnx"}], "timing": HASTY, "devices": devices}
        config["branches"] = [{"name": "a"}, {"name": "b"}]
        folder.configure(**config)
        (folder.path / "Snakefile").write_text(IMPORTER.format(snakefile=SNAKEFILE, config=config))
        (folder.path / "broken").touch()
        folder.call(*command, status=None)
        folder.paceline("check", status=1)
        (folder.path / "broken").unlink()
        folder.call(*command)
        assert "Nothing to be done" in folder.call(*command).err
        assert not (folder.path / "results/unfinished.txt").exists()
        columns = ("model", "shape", "branch", "status", "rel_error", "compiled_path")
        tables.append([[row[key] for key in columns] for row in folder.table("summary")])
    assert [row[3] for row in tables[0]] == ["ok", "ok"]
    assert tables[0] == tables[1] == tables[2]
