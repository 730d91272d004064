"""The rules show the graph, run job files, and use only Snakemake's public side."""

import ast
import json
import re
import shlex
import sys

import pytest
from snakemake import cli

from paceline import SNAKEFILE
from paceline.plan.stages import STAGES, Place
from paceline.support.credentials import stand_in
from paceline.support.paths import PACKAGE
from paceline.workflow.flags import SNAKEMAKES, THEIRS
from tests import graphs, plants
from tests.projects import HASTY, PACELINE, ROOT, Folder

RULES = "".join(path.read_text() for path in sorted((ROOT / "rules").glob("*.smk")))
# All that we read of Snakemake's `workflow`. None of it is private, and none is changed.
PUBLIC = {
    *("basedir", "current_basedir", "cores", "is_main_process", "local_exec"),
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


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_a_stages_rule_names_the_inputs_and_the_place_that_its_record_gives(stage):
    rule = RULES.partition(f"rule {stage.name}:")[2].partition("\nrule ")[0]
    assert sorted(re.findall(r'=graph.made_by\("(\w+)"\)', rule)) == sorted(stage.needs)
    assert ("localrule: True" in rule) == (stage.place is Place.ORIGIN)
    assert ("threads: graph.threads" in rule) == stage.is_on_device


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
    assert {flag: match[1] for flag, match in found.items() if match} == SNAKEMAKES


def test_the_docs_picture_is_the_rule_graph(folder, tiny):
    plants.commit(folder.path / "runtime")
    branches = [{"name": "a"}, {"name": "b", "git": {"url": "runtime", "ref": "main"}}]
    branches[1]["models"] = {"gpt2": {"id": f"./{tiny('llama')['id']}"}}
    models = [graphs.unary(folder.path / "g.onnx"), tiny("gpt2")]
    folder.configure(models, {"total_budget_s": 60}, branches=branches)

    def edges(mermaid):
        names = dict(re.findall(r"(id\d+)\[(\w+)\]", mermaid))
        return {(names[a], names[b]) for a, b in re.findall(r"(id\d+) --> (id\d+)", mermaid)}

    printed = edges(folder.run("--rulegraph", "mermaid-js").out)
    assert ("export", "compile") in printed
    assert printed == edges((ROOT / "docs/architecture.md").read_text())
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
        "time",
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
        ('{"format": 1, "stage": "time"}', "is damaged"),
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
