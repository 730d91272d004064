"""The manual says what the product does, and is short."""

import os
import re
import sys

import pytest

from paceline.commands.reference import reference
from paceline.judge.result import ComparisonRow, MetricRow, SuiteRow, SummaryRow
from tests.projects import ROOT, Folder

REFERENCE = ROOT / "docs/reference.md"
MANUAL = [ROOT / "README.md", ROOT / "config/README.md", *ROOT.glob("docs/*.md")]
LABELS = {"model", "shape", "branch", "device", "baseline"}


def test_the_reference_is_current_and_names_every_column():
    text = REFERENCE.read_text()
    assert text == reference(), "run `make schema`"
    columns = {
        n for row in (SummaryRow, ComparisonRow, MetricRow, SuiteRow) for n in row.model_fields
    }
    assert not [name for name in columns - LABELS if f"`{name}`" not in text]


def test_the_manual_is_under_14000_words():
    assert sum(len(page.read_text().split()) for page in MANUAL if page != REFERENCE) < 14_000


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    broken = []
    for page in (*MANUAL, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken


@pytest.mark.long
def test_the_tutorial_leads_to_a_block_its_cause_and_a_pass(tmp_path, cache):
    text = (ROOT / "docs/tutorial.md").read_text()
    # This environment stands for the one that the first step installs.
    _, project, change, check, cause, waive = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    (tmp_path / "paceline").symlink_to(ROOT)
    variables = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}
    Folder(tmp_path, cache).call("bash", "-ec", project + change, **variables)
    demo = Folder(tmp_path / "demo", cache)
    out = demo.call("bash", "-ec", check, status=1, **variables).out
    for words in ("Blocked: lrn is ", "slower: lrn fixed on cpu, head: ", "slower due to: LRN +"):
        assert words in out
        assert words in text
    demo.call("bash", "-ec", cause, **variables)
    assert "LRN" in demo.read("results/reduced/README.md")
    assert "Not blocked: " in demo.call("bash", "-ec", waive, **variables).out
