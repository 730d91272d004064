"""A token that is typed in the config is in nothing that Paceline writes or prints."""

import functools
import http.server
import json
import runpy
import shlex
import threading

import pytest

from paceline.config.validation import ConfigError, validate
from paceline.history import reading
from paceline.prepare.lock import Lock
from paceline.store import job_files, private_texts
from paceline.support import masking
from paceline.support.commands import run_setup
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError
from tests import graphs, plants

TOKEN = "made-up-7351"


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(masking, "_replacements", {})
    monkeypatch.setattr(private_texts, "_texts", {})
    monkeypatch.setattr(private_texts, "_sources", [])


def leaks(folder, *ended):
    files = (p for p in folder.path.rglob("*") if p.is_file() and p.parent.name != "config")
    found = [path for path in files if TOKEN.encode() in bytes(path) + path.read_bytes()]
    return found + [done.text for done in ended if TOKEN in done.text]


@pytest.fixture
def wheel_url(tmp_path, monkeypatch):
    monkeypatch.chdir(plants.package(tmp_path / "served", "calls > 1 or print(os.environ)"))
    name = runpy.run_path("backend.py")["build_wheel"](".")

    class Private(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.path.endswith(TOKEN) else self.send_error(403)

    handler = functools.partial(Private, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://me:{TOKEN}@127.0.0.1:{server.server_port}/{name}?token={TOKEN}"
        server.shutdown()


@pytest.mark.long
def test_a_run_keeps_no_token_and_can_still_be_repeated(folder, tmp_path, wheel_url):
    folder.cache = None
    plants.commit(tmp_path / "runtime")
    git = {"url": "../runtime", "ref": "main", "build": f"set -x; true --password {TOKEN}; false"}
    branches = [
        {"name": "works", "pip": [wheel_url], "setup": [f"export INDEX={TOKEN}"]},
        {"name": "no build", "git": git},
        {"name": "no setup", "python": "python3", "setup": [f"ls {TOKEN}"]},
    ]
    folder.configure([graphs.unary(folder.path / "g.onnx")], branches=branches)
    config = (folder.path / "config/config.yaml").rename(folder.path / "config/own.yaml")
    ended = [folder.run("--configfile", config, status=1), folder.paceline("history")]
    cells = folder.table("summary", "branch")
    assert cells["works"]["status"] == "ok"
    assert "true --password ***" in cells["no build"]["reason"]
    assert "sets INDEX" in folder.provenance()["works"]["recipe"]["setup"]
    by_hand = shlex.split(folder.read(cells["no build"]["log"]).splitlines()[0])[1:]
    ended += [folder.paceline(*by_hand, status=1)]
    assert "true --password ***" in ended[-1].out
    again = ("--configfile", "results/config.yaml", "-n")
    assert "compile 1 of 3" in folder.run(*again).out
    assert not leaks(folder, *ended)

    config.write_text(config.read_text().replace(TOKEN, "another"))
    assert "no config here has that text" in folder.run(*again, status=None).err
    assert "no config here has that text" in folder.paceline(*by_hand, status=2).err


@pytest.mark.long
def test_nor_does_a_pull_requests_check_keep_the_bases_token(folder):
    plants.git(folder.path, "init", "--initial-branch", "main")
    graphs.unary(folder.path / "g.onnx")
    for side in ("base", "head"):
        folder.configure(["g.onnx"], branches=[{"name": "a", "setup": [f"export A={TOKEN}{side}"]}])
        plants.git(folder.path, "add", "--all")
        plants.git(folder.path, "commit", "--message", side)
    ended = [folder.paceline("ci", "--base", "HEAD~1", status=None)]
    assert [row["status"] for row in folder.table("summary")] == ["ok", "ok"]
    configs = ("--configfile", "config/config.yaml", "--configfile", "results/ci.yaml")
    assert not leaks(folder, *ended, folder.paceline("clean", "--dry-run", *configs))


@pytest.mark.long
def test_nor_does_a_bug_report_quote_one_from_a_runtimes_error(folder):
    failing = plants.package(folder.path / "plant", "raise RuntimeError(os.environ['INDEX'])")
    branches = [{"name": "a", "pip": [failing], "setup": [f"export INDEX={TOKEN}"]}]
    folder.configure([graphs.unary(folder.path / "g.onnx")], branches=branches)
    ended = folder.paceline("reduce")
    assert "run.py fails: RuntimeError: ***" in ended.out
    assert not leaks(folder, ended)


def test_a_job_on_another_node_finds_its_commands_in_the_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = {"setup": [f"export A={TOKEN}"], "url": f"https://me:{TOKEN}@host/x.git?k={TOKEN}"}
    (tmp_path / "own.yaml").write_text(json.dumps(spec))
    private_texts.remember(spec, ["own.yaml"])
    private_texts.save_sources()
    job_files.write("job.json", job_files.concealed({"format": 1, "stage": "build", "spec": spec}))
    private_texts._texts.clear()
    assert TOKEN not in (tmp_path / "job.json").read_text()
    assert job_files.read("job.json")["spec"] == spec


@pytest.mark.parametrize(
    "command",
    [
        f"export A= {TOKEN}",
        f"set -x; [ 'Bearer {TOKEN}' = x ]",
        ". ./env.sh; echo $A; false",
        "ls $GIVEN",
    ],
)
def test_a_failing_setup_echoes_no_token(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIVEN", TOKEN * ("GIVEN" in command))
    (tmp_path / "env.sh").write_text(f"export A={TOKEN}")
    masking.mask_texts_of({"setup": [command]})
    with pytest.raises(PacelineError, match=r"\*\*\*|<hidden") as raised:
        run_setup((command,))
    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize(
    "branch",
    [
        {"setup": [{f"echo {TOKEN}": "x"}]},
        {"pip": [[f"https://host/x?a={TOKEN}"]]},
        {"setup": [7351]},
    ],
)
def test_nor_does_a_mistake_in_the_config(branch):
    with pytest.raises(ConfigError) as raised:
        validate({"models": [{"id": "a/b"}], "branches": [{"name": "a", **branch}]})
    assert "7351" not in str(raised.value)


def test_what_earlier_releases_stored_is_used_and_not_repeated(tmp_path):
    url = f"https://host/p-1-py3-none-any.whl?token={TOKEN}"
    (tmp_path / "lock").write_text(json.dumps({"packages": {f"r: {url}, six": [f"p @ {url}"]}}))
    Lock(path=tmp_path / "lock").save()
    pins = {f"r: {redact(url)}, six": [f"p @ {redact(url)}"]}
    assert json.loads((tmp_path / "lock").read_text())["packages"] == pins
    recipe = json.dumps({"setup": f"export A={TOKEN}", "build": f"make {TOKEN}", "p source": url})
    assert TOKEN not in repr(reading._version(recipe.encode(), b"{}", "1"))
