"""What a reviewer sees of each kind of run without scrolling, at a desk and on a phone."""

import pytest

from paceline.judge.result import NOISY
from paceline.render.html import html_report
from paceline.render.markdown import markdown_report
from paceline.render.terminal import terminal_report
from tests.browser import ROWS, SIZES, assert_is_tidy, launched, opened
from tests.measure.simulation import World, run
from tests.report.test_suite import suite_run, waiver

# The words that are wholly within the window.
IN_SIGHT = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), words = [];
  while (walker.nextNode()) {
    const range = document.createRange(), node = walker.currentNode;
    range.selectNode(node);
    const { bottom, height } = range.getBoundingClientRect();
    if (height && bottom <= innerHeight && node.parentNode.checkVisibility()) words.push(node.data);
  }
  return words.join("").replace(/\\s+/g, " ");
}"""


def undecided(jitter):
    return run(World(process_bias=jitter, jitter=jitter), budget_s=3)[0]


def failed_beside_a_slowdown():
    result = suite_run([1, 1.5])
    cell = result.cells[0]
    cell.comparison, cell.metrics, cell.estimate = None, [], {}
    cell.summary.status, cell.summary.p50_ms = "failed", None
    cell.summary.reason, cell.summary.log = "it lacks the operator `Foo`", "logs/m0.log"
    return result


def noisy():
    result = suite_run([1])
    result.cells[0].summary.warnings = [f"{NOISY}other programs took 60% of its cores"]
    return result


def thousand():
    result = suite_run([1.5, 1])
    for index in range(2, 1000):
        result.cells.append(cell := result.cells[1].model_copy(deep=True))
        for row in (cell.summary, cell.comparison, *cell.metrics):
            row.model = f"m{index}"
    return result


# Each has its run, how the heading starts, and the rest of the reason and what to do.
KINDS = {
    "clear": (
        lambda: run(World(run_s=0.002), 0.02)[0],
        "Not blocked: no slowdown",
        ["you can merge"],
    ),
    "blocked": (lambda: suite_run([1.5]), "Blocked: m0 is 50% slower", ["add a waiver"]),
    "undecided": (
        lambda: undecided(0.01),
        "Not blocked: it is not known",
        ["could hide", "budget_s", "you can merge"],
    ),
    "too wide": (lambda: undecided(0.5), "Blocked: m was not shown", ["could hide", "quieter"]),
    "failed": (
        failed_beside_a_slowdown,
        "Blocked: m0 fails on b; m1 blocks too; m1 is 50% slower",
        ["lacks the operator Foo", "see logs/m0.log"],
    ),
    "waived": (
        lambda: suite_run([1.1], waivers=[waiver("m0", 1.2) | {"until": "2999-01-01"}]),
        "Not blocked: m0 is 10% slower on b, which is waived",
        ["it is meant", "you can merge"],
    ),
    "noisy": (noisy, "Not blocked", ["The machine was noisy", "60% of its cores"]),
    "suite": (lambda: suite_run([1.015] * 20), "Blocked: the models together are", ["waiver"]),
    "thousand": (thousand, "Blocked: m0 is 50% slower", ["1 of 1000 slower", "add a waiver"]),
}


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(result):
        (tmp_path / "report.html").write_text(html_report(result))
        return tmp_path / "report.html"

    return write


@pytest.mark.parametrize("kind", KINDS)
def test_it_says_whether_it_blocks_why_and_what_to_do(browser, written, kind):
    make, heading, rest = KINDS[kind]
    file = written(result := make())
    for size in SIZES:
        with opened(browser, file, size) as page:
            seen = page.evaluate(IN_SIGHT)
            assert page.inner_text("h1").startswith(heading)
            assert [text for text in (heading, *rest) if text not in seen] == []
            assert_is_tidy(page)
            page.click(f"{ROWS} >> nth=0")
            assert_is_tidy(page)
    assert terminal_report(result).strip().startswith(heading)
    assert heading in markdown_report(result).replace("\\", "")[:300]


def test_an_undecided_cell_is_explained_and_has_one_piece_of_advice(browser, written):
    with opened(browser, written(undecided(0.5))) as page:
        advice = page.inner_text("header .advice")
        assert "not shown: the measurements could not rule out" in page.inner_text("#meanings")
        page.click(ROWS)
        details = page.inner_text("dialog")
        assert (advice in details, details.count("quieter")) == (True, 1)


def test_a_suite_is_drawn_with_a_dot_for_each_cell(browser, written):
    with opened(browser, written(suite_run([1.005, 1.015, 1.025, 1.035, 1.045]))) as page:
        assert [page.locator(f"#suites {part}").count() for part in (".dot", ".band")] == [5, 1]
