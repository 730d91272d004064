"""One real run with hostile names, and each thing that it writes for people."""

import contextlib
import csv
import os
import re
import sys
import zipfile
from xml.etree import ElementTree

import onnx
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

import paceline
from benchmarks import histories, planted
from paceline.judge.result import RankRow, read_result
from paceline.render import details
from paceline.render.html import html_report
from paceline.render.markdown import markdown_report
from paceline.render.terminal import terminal_report
from tests import graphs
from tests.browser import ROWS, assert_is_tidy, launched, opened
from tests.history import records
from tests.projects import ENOUGH, Folder

MODEL = "-m 'a' \"b\" $(touch pwned) 模型"
BRANCH = "=</script><script>alert(1)</script>|x"
DEVICE = "`cpu` <img src=x> & {job}"
NODE = "<b>|node</b>"


@pytest.fixture(scope="module")
def ran(tmp_path_factory, cache):
    folder = Folder(tmp_path_factory.mktemp("pages") / "it's a $folder", cache)
    planted.chain(folder.path / "a $(b).onnx", 1)
    slow = onnx.load(planted.chain(folder.path / "slow.onnx", 4))
    slow.graph.node[2].name = NODE
    onnx.save(slow, folder.path / "slow.onnx")
    graphs.unary(folder.path / "broken.onnx", dims=("N", 8))
    folder.configure(
        [{"id": "a $(b).onnx", "name": MODEL}, "broken.onnx"],
        ENOUGH,
        branches=[{"name": "base"}, {"name": BRANCH, "models": {MODEL: {"id": "slow.onnx"}}}],
        devices=[{"name": DEVICE}],
    )
    assert "4 of 4 cells will run" in folder.run("-n").out
    folder.done = folder.run(status=1)
    return folder


def test_hostile_names_come_out_as_typed(ran):
    [cell] = (
        cell for cell in read_result(ran.path / "results/result.json").cells if cell.comparison
    )
    assert (cell.summary.model, cell.summary.branch, cell.summary.device) == (MODEL, BRANCH, DEVICE)
    [row] = ran.table("comparison")
    assert (row["model"], row["branch"], row["device"]) == (f"'{MODEL}", f"'{BRANCH}", DEVICE)
    tokens = MarkdownIt("commonmark").enable("table").parse(ran.read("results/report.md"))
    children = [child for token in tokens for child in token.children or []]
    assert {MODEL, BRANCH, DEVICE} <= {child.content for child in children if child.type == "text"}
    assert {child.content for child in children if child.type == "html_inline"} <= {"<br>"}
    assert all(name in ran.done.out for name in (MODEL, BRANCH, DEVICE))
    assert not list(ran.path.parent.rglob("pwned"))


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture
def page(browser, ran):
    with opened(browser, ran.path / "results/report.html") as page:
        yield page


def listed(page):
    return [text.split()[1] for text in page.locator(ROWS).all_inner_texts()]


def show(page, ran, result):
    """Open the page of a result that differs from the real one."""
    with contextlib.chdir(ran.path):
        (edited := ran.path / "results/edited.html").write_text(html_report(result))
    page.goto(edited.as_uri())


def test_the_page_works_offline_and_filters_sorts_and_opens_a_cell(page):
    for _ in range(2):
        page.click("#table th button:text('branch')")
    assert listed(page) == ["ok", "slower"]
    page.fill("#filter", "模型")
    page.select_option("#state", "slower")
    page.click(ROWS)
    assert page.inner_text("dialog h2") == f"{MODEL} fixed on {DEVICE}, {BRANCH}"
    assert page.locator("dialog svg").count() == 3
    assert "mean_latency" in page.inner_text("dialog")
    assert not page.locator("dialog details table").first.is_visible()
    page.click("dialog summary:text('neither gate nor got worse')")
    for text in ("p99_latency", "Memory over calls", "MatMul", "slow.onnx", "History"):
        assert text in page.inner_text("dialog")
    assert_is_tidy(page, "`cpu`")


def test_what_the_branch_made_worse_comes_first_and_the_baselines_failures_are_folded(page):
    assert page.inner_text("h1").startswith(f"Blocked: {MODEL} is ")
    assert listed(page) == ["slower", "ok"]
    assert "a size for `batch`" not in page.inner_text("body")
    page.check("#inherited")
    page.click("#inherited-failures > summary")
    page.click("#inherited-failures details summary")
    assert listed(page) == ["slower", "failed", "failed", "ok"]
    assert "a size for `batch`" in page.inner_text("body")


def test_an_inconclusive_run_says_what_it_could_hide_and_medians_that_disagree_say_why(page, ran):
    result = read_result(ran.path / "results/result.json")
    _, cell = result.cells = result.cells[:2]
    result.suite = []
    figures = {"verdict": "inconclusive", "ratio": 1.02, "ci_low": 0.98, "ci_high": 1.07}
    figures |= {"bound_high": 1.07, "note": "`budget_s: 90` should settle it"}
    cell.comparison, cell.metrics = cell.comparison.model_copy(update=figures), []
    show(page, ran, result)
    assert page.inner_text("h1") == f"Not blocked: it is not known whether {MODEL} got slower"
    assert "0 of 1" not in page.inner_text("header")
    assert "of 7.0%. That does not block. budget_s: 90 should" in page.inner_text("header")
    assert "Trust the ratio" in page.inner_text("#cells")


def test_a_cell_has_an_address_and_back_closes_it(page):
    start = page.url
    page.click(f"{ROWS} >> nth=0")
    title, other = page.inner_text("dialog h2"), page.context.new_page()
    other.goto(page.url)
    assert other.inner_text("dialog h2") == title
    for each in (page, other):
        each.go_back()
        expect(each.locator("dialog")).to_be_hidden()
        assert (each.url, listed(each)) == (start, ["slower", "ok"])
    other.go_forward()
    expect(other.locator("dialog")).to_be_visible()
    other.keyboard.press("Escape")
    expect(other).to_have_url(start)


def test_the_filters_and_the_rows_agree_after_back(page, ran):
    page.fill("#filter", "base")
    page.select_option("#state", "ok")
    (elsewhere := ran.path / "elsewhere.html").write_text("<link rel=icon href=data:,>")
    for leave in (lambda: page.click(ROWS), lambda: page.goto(elsewhere.as_uri())):
        leave()
        page.go_back()
        expect(page.locator("dialog")).to_be_hidden()
        assert (page.input_value("#filter"), page.input_value("#state")) == ("base", "ok")
        assert listed(page) == ["ok"]


def test_the_filter_matches_an_operator_that_is_not_the_one_to_blame(page, ran):
    result = read_result(ran.path / "results/result.json")
    result.cells[1].operators[-1].operator = "Softmax"
    show(page, ran, result)
    page.fill("#filter", "softmax")
    assert listed(page) == ["slower"]
    assert "Softmax" not in page.inner_text(ROWS)


@pytest.mark.parametrize("action", ["Space", "Enter", "double click"])
def test_a_row_opens_and_stays_open(page, action):
    start, row = page.url, page.locator(ROWS).first
    # At its left edge, the second click lands outside the dialog.
    row.dblclick(position={"x": 5, "y": 5}) if action == "double click" else row.press(action)
    page.wait_for_timeout(200)
    assert page.locator("dialog").is_visible()
    page.go_back()
    expect(page).to_have_url(start)


def test_the_operators_times_fit_into_a_call(ran):
    for cell in ran.table("summary")[:2]:
        own = (row for row in ran.table("operators") if row["branch"] == cell["branch"])
        assert 0 < sum(float(row["self_ms"]) for row in own) <= 1.001 * float(cell["p50_ms"])


def test_a_phone_shows_the_operator_and_the_milliseconds(page):
    page.set_viewport_size({"width": 360, "height": 700})
    row = page.locator(ROWS).first
    assert "MatMul" in row.inner_text()
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(row.locator("td").evaluate_all(edges)) <= 360
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    row.click()
    assert 0 < max(page.locator("dialog .operators td").evaluate_all(edges)) <= 360


def test_the_operators_changes_add_up_to_what_the_ratio_says(page, ran):
    [row] = ran.table("comparison")
    page.click(f"{ROWS} >> nth=0")
    changes = page.locator("dialog .operators").first.locator("td:nth-child(4)").all_inner_texts()
    whole = (float(row["ratio"]) - 1) * float(row["baseline_p50_ms"])
    assert sum(map(float, changes)) == pytest.approx(whole, rel=0.01)


@pytest.mark.parametrize("is_in_page", [True, False])
def test_the_trace_downloads_and_opens(page, ran, monkeypatch, tmp_path, is_in_page):
    monkeypatch.setattr(details, "TRACE_BYTES", 10**6 * is_in_page)
    show(page, ran, read_result(ran.path / "results/result.json"))
    page.click(f"{ROWS} >> nth=0")
    assert "ui.perfetto.dev" in page.inner_text("dialog")
    with page.expect_download() as download:
        page.click("dialog a:text('Download the trace')")
    download.value.save_as(saved := tmp_path / download.value.suggested_filename)
    assert saved.suffix == (".json" if is_in_page else ".gz")
    assert "MatMul" in ran.paceline("trace", saved).out


def test_a_choice_in_the_grid_only_narrows_the_list(page):
    page.select_option("#state", "slower")
    page.click("#grid button >> nth=0")
    assert listed(page) == ["slower"]
    page.select_option("#state", "")
    page.fill("#filter", "base")
    assert listed(page) == ["ok"]


def test_the_history_is_drawn_with_its_intervals_and_its_step(page, ran, monkeypatch, tmp_path):
    [record] = records(ran.path / "results/history")
    for run in range(12):
        histories.write_run(tmp_path, record, run, [(0.1 * (run >= 7), 0.01)], base=-1)
    monkeypatch.setattr(details.outputs, "HISTORY", tmp_path)
    show(page, ran, read_result(ran.path / "results/result.json"))
    page.click(f"{ROWS} >> nth=0")
    assert [page.locator(f"svg .{kind}").count() for kind in ("interval", "change")] == [12, 1]
    assert "latency worse: a step of +10.5%" in page.inner_text("dialog")


def test_devices_are_drawn_against_their_errors_and_shapes_along_their_sizes(page, ran):
    result = read_result(ran.path / "results/result.json")
    result.cells = [result.cells[0].model_copy(deep=True) for _ in range(3)]
    for cell, device, batch in zip(result.cells, "aba", (1, 1, 8), strict=True):
        row = cell.summary
        row.device, row.shape, row.sizes = device, f"b{batch}", {"batch": batch}
    show(page, ran, result)
    assert page.locator("#tradeoff td:nth-child(2)").all_inner_texts() == ["a", "b"]
    assert page.locator("#scaling option").all_inner_texts() == [f"{MODEL} on a: by batch"]
    assert page.locator("#scaling polyline").count() == 1


def test_sizes_that_crowd_one_end_of_an_axis_have_labels_that_do_not_collide(page, ran):
    result = read_result(ran.path / "results/result.json")
    result.cells = [result.cells[0].model_copy(deep=True) for _ in range(12)]
    for power, cell in enumerate(result.cells):
        cell.summary.shape, cell.summary.sizes = f"b{2**power}", {"batch": 2**power}
    show(page, ran, result)
    assert "2,048" in page.inner_text("#scaling")
    assert_is_tidy(page, "`cpu`")


@pytest.mark.parametrize(("verdict", "has_star"), [("slower", True), ("inconclusive", False)])
def test_only_a_ranking_that_is_decided_has_a_star(page, ran, verdict, has_star):
    result = read_result(ran.path / "results/result.json")
    result.cells = [result.cells[0].model_copy(deep=True) for _ in range(2)]
    for rank, cell in enumerate(result.cells, 1):
        cell.summary.device = f"device {rank}"
        figures = {"ratio": 1, "ci_low": 1, "ci_high": 1, "hardware": "cpu", "rank": rank}
        outcome = {"recommended": rank == 1, "verdict": "" if rank == 1 else verdict}
        of_heat = {"heat_id": "h", "measured": ""}
        of_cell = cell.summary.model_dump(include=set(RankRow.model_fields))
        result.ranking.append(RankRow(**of_cell | figures | outcome | of_heat))
    show(page, ran, result)
    drawn = page.inner_text("#tradeoff .drawn")
    assert ("★" in drawn, "undecided" in drawn) == (has_star, not has_star)


def test_a_failed_square_leads_to_a_row_that_failed(page, ran):
    result = read_result(ran.path / "results/result.json")
    fine, _, _, failed = result.cells
    failed.summary.model, failed.is_shared = MODEL, False
    result.cells = [fine, failed]
    show(page, ran, result)
    page.click("#grid button:has-text('failed')")
    assert "failed" in page.inner_text("#table tr:focus")


def test_the_pages_commands_run(page, ran):
    bash, variables = ("bash", "-c"), {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}"}
    assert "MatMul" in ran.call(*bash, page.inner_text("#next"), **variables).out
    before = ran.table("comparison")
    ran.call(*bash, page.inner_text("#reproduce"), status=1, **variables)
    assert ran.table("comparison") == before


def test_the_terminal_has_the_verdict_then_what_blocks_then_the_next_command(ran):
    out = ran.done.out
    parts = (f"{MODEL} is ", "\nslower", "\nfailed in the baseline too: ", "\nNext: paceline")
    assert sorted(parts, key=out.index) == list(parts)
    assert "passed" not in ran.done.text
    assert "trace: compare the two sides' time in each operator" in out

    result = read_result(ran.path / "results/result.json")
    result.cells = [cell.model_copy(deep=True) for _ in range(10) for cell in result.cells[:2]]
    for index, cell in enumerate(result.cells):
        cell.summary.model = f"model-{index // 2}"
        cell.summary.warnings = [f"it was {index}% noisy"]
    text = terminal_report(result)
    assert (text.count("noisy"), "20 cells" in text) == (1, True)
    assert all(re.search(f"^slower.*: model-{index}", text, re.MULTILINE) for index in range(10))
    progress = ran.done.err.splitlines()
    assert len(progress) + len(text.splitlines()) <= 40


def test_the_tables_load_as_typed_frames_with_names_as_typed(ran):
    loaded = paceline.load(ran.path / "results")
    assert loaded.comparison[["model", "branch"]].to_numpy().tolist() == [[MODEL, BRANCH]]
    kinds = loaded.summary.dtypes.astype(str)
    assert [kinds[name] for name in ("threads", "p50_ms", "status")] == [
        "Int64",
        "float64",
        "string",
    ]
    assert (len(loaded.history), len(loaded.ranking)) == (2, 0)
    assert loaded.metrics["gates"].dtype == "boolean"
    assert {"slower", "failed"} <= set(loaded.objections["kind"])


def test_junit_has_a_case_for_each_cell(ran):
    ran.paceline("check", "--junit", "out/junit.xml", status=1)
    suite = ElementTree.parse(ran.path / "out/junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    assert suite.find("testcase[failure]").get("classname") == MODEL


def test_the_stored_config_reproduces_the_run_and_a_dry_run_says_what_is_cached(ran):
    done = ran.run("--configfile", "results/config.yaml", "--dry-run")
    assert "2 of 4 cells will run" in done.out
    assert "export 3 of 3" in done.out


def test_snakemakes_own_report_carries_our_outputs(ran):
    ran.run("--report", "all.zip")
    names = zipfile.ZipFile(ran.path / "all.zip").namelist()
    assert {"summary.csv", "objections.csv", "report.md"} <= set(map(os.path.basename, names))


def test_the_ort_csv_needs_a_branch_where_its_columns_cannot_tell(ran):
    assert "give --branch" in ran.paceline("export", "--format", "ort-csv", status=2).err
    [row] = csv.DictReader(ran.paceline("export", "--branch", BRANCH).out.splitlines())
    cell = ran.table("summary")[1]
    assert (row["engine"], row["inputs"], row["test_times"]) == (
        "onnxruntime",
        "1",
        cell["samples"],
    )
    assert float(row["average_latency_ms"]) == pytest.approx(float(cell["mean_ms"]), abs=0.006)


def test_the_markdown_fits_a_comment_at_any_size_with_changes_first(ran):
    result = read_result(ran.path / "results/result.json")
    result.cells[2].summary.reason = "模" * 100_000
    result.cells = result.cells[:1] * 3000 + result.cells[1:2] * 500 + result.cells[2:3] * 9
    text = markdown_report(result)
    assert len(text.encode()) < 65_536
    assert text.index("| slower |") < text.index("<details>") < text.index("| failed |")
    assert "500 of 500 slower" in text
