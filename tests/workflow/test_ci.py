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
from paceline.plan.validation import validate
from paceline.store.artifacts import write_whole
from paceline.support.errors import PacelineError
from paceline.workflow import comments
from paceline.workflow.ci import SUMMARY
from paceline.workflow.pull_request import base_commit, branches_against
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


def test_a_package_is_built_at_both_commits_whatever_the_lock_holds(forge, tmp_path):
    base, head = plants.commit(tmp_path), plants.commit(tmp_path)
    assert base_commit("HEAD~1") == base
    here = {"url": ".", "ref": "main"}

    def sides(*branches):
        config = validate({"models": [{"id": "org/m"}], "branches": list(branches)})
        return [(b["name"], b.get("git", {}).get("ref")) for b in branches_against(config, base)]

    assert sides({"name": "a"}) == [("base", base), ("head", head)]
    assert sides({"name": "a", "git": here}, {"name": "b", "pip": ["."]}) == [
        ("a", base),
        ("b", None),
    ]
    (tmp_path / "pyproject.toml").unlink()
    with pytest.raises(PacelineError, match="nothing of the base would be measured"):
        sides({"name": "a"})


def test_a_change_of_a_pin_or_an_opset_is_compared_with_what_the_base_had(forge, tmp_path):
    for opset, pin in ((16, "onnxruntime==1.20.1"), (18, "onnxruntime==1.21.0")):
        raw = {
            "models": [{"id": "org/m", "opset": opset}],
            "branches": [{"name": "a", "pip": [pin]}],
        }
        (config := tmp_path / "c.yaml").write_text(yaml.safe_dump(raw))
        plants.commit(tmp_path)
    base, head = branches_against(validate(raw), base_commit("HEAD~1"), [config])
    assert (base["pip"], base["models"]) == (["onnxruntime==1.20.1"], {"m": {"opset": 16}})
    assert (head["pip"], head["models"]) == (["onnxruntime==1.21.0"], {})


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
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    _, compare, comment, clean = (step["run"] for step in steps if "run" in step)
    for script, status in ((compare, 1), (comment, 0), (clean, 0)):
        job.call("bash", "-e", "-c", script, status=status, **variables)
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
