"""The merge gate."""

import re
from pathlib import Path
from xml.etree import ElementTree

from paceline.analysis.margins import gross_ratio
from paceline.report import wording
from paceline.report.result import FAILED_START, CellResult, RunResult
from paceline.report.waivers import apply_waivers, idle_waivers
from paceline.store.artifacts import write_whole
from paceline.store.basis import require_finished, require_unchanged
from paceline.support.errors import PacelineError

JUNIT_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
# A build's log may hold colour codes, which XML cannot.
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def read_result(path: Path) -> RunResult:
    try:
        return RunResult.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        raise PacelineError(f"there is no {path}: finish `paceline run` first") from None
    except (OSError, ValueError):
        raise PacelineError(f"{path} is damaged, or from a newer Paceline") from None


def objections_to(cell: CellResult, strict: bool, threshold: float = 0.0) -> dict[str, str]:
    """Map each state of the cell that blocks a merge to its detail."""
    summary, row, found = cell.summary, cell.comparison, dict[str, str]()
    if summary.status in ("failed", "inaccurate") and not cell.is_mended:
        found[summary.status] = "; ".join(filter(None, [summary.reason, summary.cause]))
    if cell.lacking:
        found["no counterpart"] = wording.lacking(cell)
    if not row:
        return found
    # Results of the first release have no metrics, so the verdict itself is asked as well.
    waived = {metric.metric for metric in cell.metrics if metric.waived}
    if "mean_latency" not in waived and (worse := _worse_mean(cell, "latency" in waived)):
        found["worse mean"] = worse
    for gate in (g for g in wording.objecting_gates(cell) if g.blocks and g.verdict == "worse"):
        found[f"worse {gate.metric}"] = wording.change(gate)
    could_be_gross = row.ci_high >= gross_ratio(wording.threshold_of(cell, threshold))
    is_slow = row.verdict == "slower" or (
        row.verdict == "inconclusive" and (strict or could_be_gross)
    )
    if is_slow and "latency" not in waived:
        details = [wording.ratio_with_interval(row), row.top_operator, row.note]
        found[row.verdict] = ", ".join(filter(None, details))
    elif (strict or any(m.blocks for m in cell.metrics)) and (doubt := wording.doubt(cell)):
        found["inconclusive"] = f"it {doubt}" + (
            "" if FAILED_START in doubt else "; raise `budget_s`"
        )
    elif not found and (blocking := [m for m in cell.metrics if m.blocks]):
        found["inconclusive"] = f"{blocking[0].metric}: {wording.change(blocking[0])}"
    if found and (failed := wording.waivers(cell, waived=False)):
        last = next(reversed(found))
        found[last] += f"; {failed}"
    return found


def _worse_mean(cell: CellResult, is_latency_waived: bool) -> str:
    """A mean that `slower` would have stood for blocks by itself once the latency is waived."""
    mean = wording.mean_of(cell)
    if is_latency_waived and mean and mean.verdict == "worse":
        return f"mean_latency is {wording.ratio_with_interval(mean)} of the baseline's"
    return wording.worse_mean(cell)


def objections(result: RunResult, strict: bool = False) -> list[str]:
    lines = [
        f"{state}: {cell.summary.title}: {detail}"
        for cell in wording.worst_first(result)
        for state, detail in objections_to(cell, strict, result.threshold).items()
    ]
    return [*lines, *uncompared(result)] if strict else lines


def uncompared(result: RunResult) -> list[str]:
    """Return a line for each branch that never met the baseline, and one if the run was partial."""
    names = dict.fromkeys(cell.summary.branch for cell in result.cells)
    compared = {cell.summary.branch for cell in result.cells if cell.comparison}
    lone = [name for name in names if name not in {*compared, result.baseline}]
    lines = [f"no cell of {name} met the baseline" for name in lone if result.baseline]
    return [f"not compared: {line}" for line in [*lines, wording.partial(result)] if line]


def junit_xml(result: RunResult, strict: bool = False) -> str:
    """Render the result as JUnit XML, with a test case for each cell."""
    suite = ElementTree.Element("testsuite", name="paceline")
    for cell in result.cells:
        summary, blocks = cell.summary, objections_to(cell, strict, result.threshold)
        name = f"{summary.shape} on {summary.device}, {summary.branch}"
        case = ElementTree.SubElement(suite, "testcase", classname=summary.model, name=name)
        if shown := wording.further_metrics(cell):
            properties = ElementTree.SubElement(case, "properties")
            for row in shown:
                text = f"{row.verdict}, {wording.change(row)}"
                ElementTree.SubElement(properties, "property", name=row.metric, value=text)
        if text := wording.waivers(cell, waived=True):
            ElementTree.SubElement(case, "system-out").text = text
        if blocks:
            tag = "error" if "failed" in blocks else "failure"
            message = "; ".join(f"{state}: {detail}" for state, detail in blocks.items())
            problem = ElementTree.SubElement(case, tag, message=message, type=next(iter(blocks)))
            problem.text = "\n".join(f"{label}: {text}" for label, text in wording.notes(cell))
        elif summary.status == "skipped":
            ElementTree.SubElement(case, "skipped", message=summary.reason)
    for line in uncompared(result) if strict else []:
        case = ElementTree.SubElement(suite, "testcase", classname="paceline", name=line)
        ElementTree.SubElement(case, "failure", message=line, type="not compared")
    for key, tag in JUNIT_COUNTS.items():
        suite.set(key, str(len(suite.findall(f".//{tag}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    return NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))


def metric_lines(result: RunResult, every: bool) -> list[str]:
    """List the metrics that got worse but do not gate, or on request all of them."""
    return [
        f"{'' if every else 'not gated: '}{cell.summary.title}: {row.metric} {row.verdict}, "
        f"{wording.change(row)}"
        for cell in wording.worst_first(result)
        for row in cell.metrics
        if every or (row.verdict == "worse" and not row.gates)
    ]


def check(
    path: Path, strict: bool = False, junit: Path | None = None, all_metrics: bool = False
) -> int:
    """Print what blocks the merge, and return the exit status."""
    # An earlier check's file must not be taken for this one's.
    if junit and junit.is_file():
        junit.unlink()
    require_finished(path.parent)
    result = read_result(path)
    if result.basis:
        require_unchanged(result.basis, path.parent)
    apply_waivers(result, strict=strict)
    lines = objections(result, strict)
    if junit:
        write_whole(junit, junit_xml(result, strict))
    remarks = [*metric_lines(result, all_metrics), *([] if strict else uncompared(result))]
    remarks += [
        f"waived: {cell.summary.title}: {wording.ratio_with_interval(cell.comparison)}; {text}"
        for cell in result.cells
        if (text := wording.waivers(cell, waived=True))
    ]
    remarks += [
        f"mended: the baseline is wrong in {cell.summary.title}: {cell.summary.cause}"
        for cell in result.cells
        if cell.is_mended
    ]
    remarks += [f"warning: {text}" for text in idle_waivers(result)]
    if not result.basis:
        remarks.append("note: this result does not record its files, so it may be stale")
    print(wording.not_shown(result), *lines, *remarks, wording.headline(result), sep="\n")
    return 1 if lines else 0
