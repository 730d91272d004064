"""The gate's objections as JUnit XML, with a test case for each cell."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from paceline.gate import wording
from paceline.gate.objection import NO_VERDICT, Objection
from paceline.gate.objections import Terms, decide
from paceline.judge.result import RunResult

COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
ERRORS = ("failed", NO_VERDICT)
# A build's log may hold colour codes, which XML cannot.
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(result: RunResult, terms: Terms | None = None) -> str:
    decision, cases = decide(result, terms), []
    for cell in decision.result.cells:
        summary = cell.summary
        name = f"{summary.shape} on {summary.device}, {summary.branch}"
        cases.append(case := Element("testcase", classname=summary.model, name=name))
        if shown := wording.further_metrics(cell):
            properties = SubElement(case, "properties")
            for row in shown:
                text = f"{row.verdict}, {wording.change(row)}"
                SubElement(properties, "property", name=row.metric, value=text)
        if text := wording.waivers(cell, waived=True):
            SubElement(case, "system-out").text = text
        if found := decision.to(cell):
            notes = (f"{label}: {text}" for label, text in wording.notes(cell))
            _add_problem(case, found).text = "\n".join(notes)
        elif summary.status == "skipped":
            SubElement(case, "skipped", message=summary.reason)
    return _document([*cases, *map(_case_of, decision.to_the_run)])


def junit_of(objection: Objection) -> str:
    """Render a check that has no result to go through."""
    return _document([_case_of(objection)])


def _case_of(objection: Objection) -> Element:
    name = ": ".join(filter(None, [objection.kind, objection.branch, objection.device]))
    _add_problem(case := Element("testcase", classname="paceline", name=name), [objection])
    return case


def _add_problem(case: Element, found: list[Objection]) -> Element:
    tag = "error" if any(objection.kind in ERRORS for objection in found) else "failure"
    message = "; ".join(f"{objection.kind}: {objection.message}" for objection in found)
    return SubElement(case, tag, message=message, type=found[0].kind)


def _document(cases: list[Element]) -> str:
    suite = SubElement(root := Element("testsuites"), "testsuite", name="paceline")
    suite.extend(cases)
    for key, tag in COUNTS.items():
        suite.set(key, str(len(suite.findall(f".//{tag}"))))
    return NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
