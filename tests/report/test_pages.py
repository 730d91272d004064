"""One real run with hostile names, and each thing that it writes for people."""

import csv
import os
import shutil
import zipfile
from xml.etree import ElementTree

import onnx
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from benchmarks import planted
from paceline.report.check import read_result
from paceline.report.markdown import markdown_report
from tests import graphs
from tests.projects import ENOUGH, Folder

MODEL = "-m 'a' \"b\" $(touch pwned) 模型"
BRANCH = "=</script><script>alert(1)</script>|x"
DEVICE = "`cpu` <img src=x> & {job}"
NODE = "<b>|node</b>"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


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


@pytest.mark.skipif(not CHROMIUM, reason="it needs Chromium on the PATH")
def test_the_html_report_works_offline_filters_sorts_and_opens_a_cell(ran):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        requests, problems = [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto((ran.path / "results/report.html").as_uri())
        rows = page.locator("#table tbody tr:visible")
        assert page.inner_text("h1") == "1 of 1 slower, 2 failed"
        assert [text.split()[1] for text in rows.all_inner_texts()] == [
            "failed",
            "failed",
            "slower",
            "ok",
        ]
        assert "a size for `batch`" in page.inner_text("#failures")

        for _ in range(2):
            page.click("#table th button:text('p50 ms')")
        assert "slower" in rows.first.inner_text()
        page.fill("#filter", "模型")
        assert rows.count() == 2
        page.select_option("#state", "slower")
        rows.click()
        assert page.inner_text("dialog h2") == f"{MODEL} fixed on {DEVICE}, {BRANCH}"
        assert page.locator("dialog svg").count() == 3
        assert "Memory over calls" in page.inner_text("dialog")
        assert "mean_latency" in page.inner_text("dialog")
        assert "peak_memory" not in page.inner_text("dialog")
        page.click("dialog summary:text('neither gate nor got worse')")
        assert "peak_memory" in page.inner_text("dialog")
        assert all(text in page.inner_text("dialog") for text in ("MatMul", "slow.onnx", "History"))
        assert (
            ran.path / "results" / page.get_attribute("dialog a:text('trace')", "href")
        ).is_file()

        page.keyboard.press("Escape")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert (len(requests), problems) == (1, [])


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
    assert {"summary.csv", "report.md"} <= set(map(os.path.basename, names))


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
    assert text.index("| failed |") < text.index("| slower |") < text.index("<details>")
    assert "500 of 500 slower" in text
