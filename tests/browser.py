"""A report in a real browser, which may fetch nothing and log nothing."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
SIZES = {"desktop": {"width": 1280, "height": 720}, "phone": {"width": 360, "height": 700}}
ROWS = "#table tbody tr:visible"
# Each pair of labels in a drawing that overlap.
COLLISIONS = """drawings => drawings.flatMap(drawing => {
  const boxes = [...drawing.querySelectorAll("text.tick")]
    .map(label => [label.textContent, label.getBoundingClientRect()]);
  const touch = (a, b) =>
    a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
  return boxes.flatMap(([one, a], index) =>
    boxes.slice(index + 1).filter(([, b]) => touch(a, b)).map(([other]) => [one, other]));
})"""


@contextlib.contextmanager
def launched():
    if not CHROMIUM:
        pytest.skip("it needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextlib.contextmanager
def opened(browser, file, size="desktop"):
    with browser.new_context(viewport=SIZES[size]) as context:
        page, problems = context.new_page(), []
        page.on("request", lambda request: request.url[:4] == "http" and problems.append(request))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto(file.as_uri())
        yield page
        assert problems == []


def assert_is_tidy(page, users_own=""):
    assert "`" not in page.inner_text("body").replace(users_own, "")
    assert page.locator("svg").evaluate_all(COLLISIONS) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def picture_of_first_cell(folder, title):
    """Give the words of the picture with this title, which has to be tidy on a phone."""
    report = folder.path / "results/report.html"
    with launched() as browser, opened(browser, report, "phone") as page:
        page.click(f"{ROWS} >> nth=0")
        assert_is_tidy(page)
        part = page.locator(f"dialog div:has(> h3:text('{title}'))")
        assert part.locator("svg, .bar").first.is_visible()
        return " ".join(part.inner_text().split())
