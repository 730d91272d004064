"""The pull-request check, against a stand-in for GitHub and GitLab."""

import json
import os
import shutil
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from benchmarks import planted
from paceline.commands.ci import comments
from paceline.commands.ci.fetching import fetch
from paceline.commands.ci.forge import base_commit, token_access
from paceline.commands.ci.run import SUMMARY
from paceline.prepare.branches.git import git
from paceline.store.artifacts import write_whole
from paceline.support.errors import PacelineError
from tests import plants
from tests.forge import Forge
from tests.projects import ENOUGH, ROOT, Folder

MARKER = "<!-- paceline: k -->\n"


@pytest.fixture
def forge(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "GITLAB_", "CI_"))]:
        monkeypatch.delenv(name)
    with Forge(getattr(request, "param", "github")) as server:
        write_whole(event := tmp_path / "event.json", json.dumps({"pull_request": {"number": 7}}))
        variables = {"GITHUB_EVENT_PATH": event, "GITHUB_REPOSITORY": "o/r"}
        variables |= {"GITHUB_API_URL": server.url, "GITHUB_TOKEN": "secret"}
        if server.site == "gitlab":
            variables = {"CI_MERGE_REQUEST_IID": 7, "CI_PROJECT_ID": 3}
            variables |= {"CI_API_V4_URL": server.url, "GITLAB_TOKEN": "secret"}
        for name, value in (variables | {"no_proxy": "127.0.0.1"}).items():
            monkeypatch.setenv(name, str(value))
        yield server
        server.shutdown()


def post(text, key="k"):
    write_whole(SUMMARY, text)
    return comments.post_summary(key, "https://example.invalid/page")


@pytest.mark.parametrize("forge", ["github", "gitlab"], indirect=True)
def test_one_comment_is_kept_among_pages_of_others_and_a_copy_of_its_marker(forge):
    for _ in range(230):
        forge.add(f"{MARKER}mine", {"login": "someone", "type": "User", "id": 1})
    assert [post("old"), post("new"), post("other", "k2")] == [
        f"{verb} the comment." for verb in ("Posted", "Updated", "Posted")
    ]
    bodies = [comment["body"].split("\n")[1] for comment in forge.comments]
    assert bodies == ["mine"] * 230 + ["new", "other"]


def test_rate_limits_are_waited_out_for_as_long_as_they_ask(forge, monkeypatch):
    monkeypatch.setattr(comments.time, "sleep", (waits := []).append)
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 100)}
    forge.obstacles = [(429, {"retry-after": "7"}, {}), (403, spent, {})]
    forge.obstacles.append((403, {}, {"message": "You have exceeded a secondary rate limit."}))
    assert (post("text"), waits) == ("Posted the comment.", [7, pytest.approx(95, abs=7), 180])
    forge.obstacles = [(403, spent | {"x-ratelimit-reset": str(int(time.time()) + 3000)}, {})]
    assert "may be out of date" in post("text")
    forge.obstacles = [(502, {}, {})]
    assert ("502" in post("text", "k2"), len(forge.comments), len(waits)) == (True, 1, 3)


def test_a_forks_token_is_no_error_and_a_long_summary_is_cut(forge):
    forge.is_read_only = True
    assert "the token may not write one" in post("text")
    forge.is_read_only = False
    assert post("模" * 70_000) == "Posted the comment."
    assert forge.comments[0]["body"].endswith("(https://example.invalid/page)\n")


@pytest.mark.parametrize(
    ("variables", "back"),
    [
        ({"CI_PIPELINE_SOURCE": "schedule", "CI_COMMIT_BEFORE_SHA": "0" * 40}, 1),
        ({"CI_COMMIT_BRANCH": "main", "CI_DEFAULT_BRANCH": "main"}, 1),
        ({"GITHUB_EVENT_NAME": "schedule"}, 1),
        ({"GITHUB_EVENT_NAME": "merge_group"}, 2),
        ({"CI_COMMIT_BRANCH": "new", "CI_DEFAULT_BRANCH": "main"}, None),
    ],
)
def test_the_base_of_a_schedule_and_of_a_merge_queue(forge, tmp_path, monkeypatch, variables, back):
    commits = [plants.commit(tmp_path) for _ in range(3)]
    event = {"merge_group": {"base_sha": commits[0]}} if back == 2 else {}
    (tmp_path / "event.json").write_text(json.dumps(event))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    if back:
        assert base_commit(None) == commits[-1 - back]
    else:
        with pytest.raises(PacelineError, match="give --base"):
            base_commit(None)


@pytest.mark.parametrize("label", ["paceline-accept", "bug"])
def test_a_merge_queue_has_its_pull_requests_label(forge, tmp_path, monkeypatch, label):
    base, _ = plants.commit(tmp_path), plants.commit(tmp_path)
    queued = {"base_sha": base, "head_ref": f"refs/heads/gh-readonly-queue/main/pr-7-{base}"}
    (tmp_path / "event.json").write_text(json.dumps({"merge_group": queued}))
    monkeypatch.setenv("GITHUB_OUTPUT", str(outputs := tmp_path / "outputs"))
    forge.labels = [label]
    assert base[:10] in fetch(None)
    assert outputs.exists() == (label == "paceline-accept")


def test_the_token_is_sent_to_its_own_site_alone(forge, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://forge.invalid")
    plants.git(tmp_path, "init")

    def header(site):
        return git(".", "config", "--get-urlmatch", "http", site, settings=token_access())

    assert "Authorization: Basic" in header("https://forge.invalid/o/r")
    with pytest.raises(PacelineError):
        header("https://other.invalid/o/r")


@pytest.mark.long
def test_the_actions_own_steps_block_a_slower_model_in_a_shallow_checkout(forge, folder, tmp_path):
    origin = folder.configure(["m.onnx"], ENOUGH).path
    for layers in (1, 4):
        planted.chain(origin / "m.onnx", layers)
        plants.commit(origin)
    base = plants.git(origin, "rev-parse", "HEAD~1")
    plants.git(tmp_path, "clone", "--depth=1", origin.as_uri(), "checkout")
    pull = {"number": 7, "base": {"sha": base}, "head": {"sha": "other"}}
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": pull}))
    (tmp_path / "paceline").symlink_to(Path(sys.executable).parent.parent)
    job = Folder(tmp_path / "checkout", None)
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    variables |= {"CONFIG": "config/config.yaml", "STRICT": "", "KEY": "k", "PAGE": ""}
    variables |= {"HISTORY": "k-history", "CORES": "2"}
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    _, fetching, compare, comment, keep, clean = (step["run"] for step in steps if "run" in step)
    for script, status in ((fetching, 0), (compare, 1), (comment, 0), (keep, 0), (clean, 0)):
        job.call("bash", "-e", "-c", script, status=status, **variables)
    assert plants.git(origin, "ls-tree", "--name-only", "k-history").endswith(".json")
    assert plants.git(job.path, "status", "--porcelain") + plants.git(job.path, "tag") == ""
    summary = (tmp_path / "summary").read_text()
    assert ("times as slow on head" in summary, "The check fails" in summary) == (True, True)
    assert [each["body"] for each in forge.comments] == [MARKER + summary]
    assert (
        ElementTree.parse(job.path / "results/junit.xml").find("testsuite").get("failures") == "1"
    )

    (job.path / "config/config.yaml").write_text("models: [{id: gone.onnx}]")
    for script, status in ((compare, 2), (comment, 0)):
        job.call("bash", "-e", "-c", script, status=status, **variables)
    assert ["there is no verdict" in each["body"] for each in forge.comments] == [True]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="it needs actionlint on the PATH")
def test_actionlint_accepts_the_docs_workflow_and_the_actions_steps(folder):
    example = (ROOT / "docs/examples/pull-request.yml").read_text()
    assert example in (ROOT / "docs/ci.md").read_text()
    action = yaml.safe_load(Path(shutil.copy(ROOT / "action.yml", folder.path)).read_text())
    # It does not look inside a composite action, so the steps are also given as a workflow's.
    called = {"inputs": {name: {"type": "string"} for name in action["inputs"]}}
    job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
    steps = yaml.safe_dump({"on": {"workflow_call": called}, "jobs": {"steps": job}})
    for name, text in {"use": example.replace("OWNER/paceline@main", "./"), "steps": steps}.items():
        write_whole(folder.path / f".github/workflows/{name}.yml", text)
    plants.git(folder.path, "init")
    assert folder.call("actionlint").out == ""
