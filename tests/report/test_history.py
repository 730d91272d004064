"""Change points, from tracks to the command line, and the history as frames."""

import csv
import shutil

import numpy as np
import pytest

import paceline
from benchmarks import histories
from paceline.history.changes import FALSE_ALARMS, Search
from paceline.history.reading import read_series
from paceline.support.errors import PacelineError
from tests.history import records
from tests.projects import ROOT

STORED = ROOT / "tests/stored/format-1/history"
RUNS = np.arange(60)


def found(levels, moves_every=0, trials=40):
    rng = np.random.default_rng(1)
    tracks = (histories.track(levels, "bert", moves_every, rng) for _ in range(trials))
    return [track.changes(FALSE_ALARMS) for track in tracks]


@pytest.mark.parametrize("moves_every", [0, 10, 1])
def test_a_step_is_placed_creep_is_reported_and_a_flat_history_has_neither(moves_every):
    steps = found(1 + 0.04 * (RUNS >= 25), moves_every)
    right = [c for changes in steps for c in changes if (c.before, c.after) == (24, 25)]
    assert len(right) >= 38
    assert sum(change.low < 1.04 < change.high for change in right) >= 33
    creeps = found(1.003**RUNS, moves_every)
    assert sum(any(not c.is_step and c.ratio > 1.08 for c in changes) for changes in creeps) >= 36
    assert sum(map(bool, found(np.ones(60), moves_every, trials=200))) <= 10


def test_a_slowdown_that_is_reverted_is_two_steps_and_one_odd_run_is_none():
    [changes] = found(1 + 0.1 * ((RUNS >= 20) & (RUNS < 24)), trials=1)
    assert [(c.after, round(c.ratio, 1)) for c in changes] == [(20, 1.1), (24, 0.9)]
    assert found(1 + 0.1 * (RUNS == 20), trials=1) == [[]]


def write(folder, ratios, bases, edit=lambda run, cell: None):
    """Both sides are one stack, at other commits."""
    [record] = records(STORED)
    baseline, branch = record.result.cells
    branch.provenance.recipe = dict(baseline.provenance.recipe)
    branch.summary.runtime_version = baseline.summary.runtime_version
    rng = np.random.default_rng(0)
    for run, (ratio, base) in enumerate(zip(ratios, bases, strict=True)):
        for cell in record.result.cells:
            cell.summary.model = "=m"
            edit(run, cell)
        figures = [(np.log(ratio) + rng.normal(0, 0.003), 0.01)]
        histories.write_run(folder.path / "results/history", record, run, figures, base)
    return Search(read_series(folder.path / "results/history", {}).values())


def test_ten_merges_of_one_percent_are_creep_from_the_first_baseline(folder):
    [row] = write(folder, [1.01] * 10, range(-1, 9)).rows
    assert (row.kind, row.verdict, row.run_before, row.run_after) == ("creep", "worse", 0, 10)
    assert row.ci_low < 1.01**10 < row.ci_high
    assert f"--git . --good {'0000':a<40} --bad {'0010':a<40}" in row.bisect


def test_a_baseline_that_catches_up_with_a_slowdown_does_not_undo_it(folder):
    [row] = write(folder, [1] * 6 + [1.05] * 4 + [1] * 6, [-1] * 10 + [9] * 6).rows
    assert (row.kind, row.run_after, row.ratio) == ("step", 7, pytest.approx(1.05, abs=0.005))


def test_another_machine_or_an_unmeasured_baseline_is_no_change(folder):
    def moved(run, cell):
        cell.provenance.machine.hardware = "new" if run >= 8 else "old"

    search = write(folder, [1] * 8 + [1.2] * 8, [-1] * 16, moved)
    assert (search.rows, search.series) == ([], 2)
    search = write(folder, [1] * 8 + [1.2] * 5 + [1] * 3, [-1] * 8 + [98] * 5 + [99] * 3)
    assert (search.rows, search.left_out) == ([], 3)


def test_a_package_that_changes_on_both_sides_hides_no_step(folder):
    def upgraded(run, cell):
        cell.provenance.recipe["numpy"] = f"2.{run}"

    assert [
        row.run_after for row in write(folder, [1] * 6 + [1.05] * 6, [-1] * 12, upgraded).rows
    ] == [7]


def test_the_listings_name_a_damaged_record_and_keep_text_from_a_spreadsheet(folder):
    write(folder, [1] * 7 + [1.05] * 5, [-1] * 12)
    (folder.path / "results/history/cut.json").write_text('{"result": {"cells": [')
    (folder.path / "results/history/folder.json").mkdir()
    done = folder.paceline("history", "--changes")
    assert ("cut.json" in done.err, "folder.json" in done.err) == (True, True)
    assert "latency worse: a step of +4.8%" in done.out
    assert "paceline bisect --model==m --device=" in done.out
    [step] = csv.DictReader(folder.paceline("history", "--changes", "--csv").out.splitlines())
    assert (step["model"], step["run_after"], step["commit_after"][:4]) == ("'=m", "8", "0008")
    assert len(list(csv.DictReader(folder.paceline("history", "--csv").out.splitlines()))) == 24


def test_the_first_releases_history_loads_as_a_typed_frame(folder):
    with pytest.raises(PacelineError, match="holds no results"):
        paceline.load(folder.path)
    shutil.copytree(STORED, folder.path / "results/history")
    loaded = paceline.load(folder.path)
    assert loaded.history["runtime_version"].tolist() == ["1.21.0", "1.20.1"]
    assert loaded.history["ratio"].round(3).tolist()[0] == 3.735
    assert (loaded.history["measured"].dt.year.tolist(), len(loaded.change_points)) == (
        [2026] * 2,
        0,
    )


@pytest.mark.parametrize(
    ("ratios", "bases", "steps"),
    [
        ([1, 1.3, 1, 1, 1.3, 1, 1.3, 1], range(-1, 7), [(1, 2), (4, 5), (6, 7)]),
        ([1.1] + [1] * 7, range(-1, 7), [(0, 1)]),
    ],
)
def test_large_steps_in_a_short_chain_of_merges_are_each_found(folder, ratios, bases, steps):
    assert [(row.run_before, row.run_after) for row in write(folder, ratios, bases).rows] == steps


@pytest.mark.parametrize("ratios", [[1, 1.05], [1.05, 1, 1], [1] * 7 + [1.05] + [1] * 4])
def test_one_slower_push_is_a_step_at_its_commit_however_short_the_chain(folder, ratios):
    [row] = write(folder, ratios, range(-1, len(ratios) - 1)).rows
    run = ratios.index(1.05) + 1
    assert (row.kind, row.verdict, row.commit_after[:4]) == ("step", "worse", f"{run:04}")


def test_a_step_beside_a_run_with_no_interval_is_bisected_across_that_run():
    track = histories.track(1 + 0.1 * (RUNS >= 30), "bert", 0, np.random.default_rng(0))
    track.widths[30] = np.inf
    assert [(c.before, c.after, c.is_step) for c in track.changes(FALSE_ALARMS)] == [(29, 31, True)]


def test_too_few_runs_are_not_called_free_of_change(folder):
    assert "No change" not in write(folder, [1.1] * 4, range(-1, 3)).describe()
