"""The history on a git branch."""

import shutil
from pathlib import Path

import pytest

from paceline.commands import history_branch
from paceline.commands.history_branch import exchange
from paceline.support.errors import PacelineError
from tests import plants
from tests.history import records
from tests.projects import ROOT

[STORED] = (ROOT / "tests/stored/format-1/history").glob("*.json")


@pytest.fixture
def origin(tmp_path, monkeypatch):
    plants.commit(tmp_path / "origin")
    plants.git(tmp_path, "clone", "--depth=1", (tmp_path / "origin").as_uri(), "job")
    monkeypatch.chdir(tmp_path / "job")
    monkeypatch.setattr(history_branch, "LONGEST_WAIT_S", 0)
    return tmp_path / "origin"


def with_record(name):
    Path(name).mkdir()
    shutil.copy(STORED, f"{name}/{name}.json")
    return Path(name)


def test_a_run_that_another_overtakes_loses_no_record(origin, monkeypatch):
    rivals, push = ["b", "c"], history_branch._push

    def overtaken(clone, records, *more):
        if rivals and records[0].stem == "a":
            exchange(with_record(rivals.pop()), "kept", pushes=True)
        return push(clone, records, *more)

    monkeypatch.setattr(history_branch, "_push", overtaken)
    exchange(with_record("a"), "kept", pushes=True)
    assert "3; added to it: 0" in exchange(Path("fresh"), "kept", pushes=False)
    assert records(Path("fresh")) == records(STORED.parent) * 3
    assert plants.git(Path(), "branch", "--all", "--list", "*kept") == ""


def test_a_branch_of_code_is_refused(origin):
    with pytest.raises(PacelineError, match="so it is no history"):
        exchange(with_record("a"), "main", pushes=True)


def test_an_old_records_shell_text_is_not_published(origin):
    [record] = records(STORED.parent)
    record.result.config["branches"][0]["setup"] = ["export KEY=s3cret"]
    record.result.cells[0].provenance.recipe["setup"] = "export KEY=s3cret"
    record.result.cells[1].differences = ["setup: export KEY=s3cret → none"]
    (with_record("a") / "a.json").write_text(record.model_dump_json())
    exchange(Path("a"), "kept", pushes=True)
    assert "s3cret" not in plants.git(origin, "show", "kept:a.json")
    exchange(Path("fresh"), "kept", pushes=False)
    assert records(Path("fresh"))[0].samples == record.samples
