"""report.html: one file, with the data that its script draws from."""

import math
import os
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from markupsafe import Markup

from paceline.gate import wording
from paceline.gate.objections import Terms, decide
from paceline.judge.result import CellResult, RunResult
from paceline.render import details, glossary
from paceline.render.templating import CODE, template_environment
from paceline.render.verdict import is_inherited, verdict_of
from paceline.store import outputs
from paceline.support.paths import RESULTS

# Each state has a symbol, so that none is shown by colour alone.
SYMBOLS = dict(zip(wording.STATES, "✕≠∅⊘▲△◭!?▼◇=•–", strict=True))
# The ratio axis reaches this far either way at most. Longer intervals run off its end.
WIDEST_RATIO = 4.0
SHOWN_WAIVERS = 3
LOG_LINES = 12
LOG_BYTES = 2000


def html_report(result: RunResult, terms: Terms | None = None) -> str:
    decision = decide(result, terms)
    result = decision.result
    templates = template_environment(autoescape=True, lstrip_blocks=True)
    templates.filters["medians_aside"] = wording.medians_aside
    templates.filters["prose"] = _prose
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    cells, reach = wording.worst_first(result), _reach(result)

    def position(ratio: float) -> float:
        """Place a ratio on the logarithmic axis, as a percentage of its width."""
        clipped = min(max(ratio, 1 / reach), reach)
        return round(50 + 48 * math.log(clipped) / math.log(reach), 1)

    return templates.get_template("report.html.j2").render(
        result=result,
        cells=cells,
        compares=any(cell.comparison for cell in cells),
        counts=Counter(state for cell in cells for state in wording.states(cell)),
        devices=list(dict.fromkeys(cell.summary.device for cell in result.cells)),
        models=list(dict.fromkeys(cell.summary.model for cell in cells)),
        worst_of=_worst_of(cells),
        waived=[(c.summary.title, t) for c in cells if (t := wording.waivers(c, True))][
            :SHOWN_WAIVERS
        ],
        meanings=glossary.OF_STATES,
        terms=glossary.OF_TERMS,
        decision=decision,
        verdict=verdict_of(decision),
        failures=_failures([cell for cell in cells if not cell.is_shared]),
        inherited=[cell for cell in cells if is_inherited(cell, decision)],
        inherited_failures=_failures([cell for cell in cells if cell.is_shared]),
        data=details.page_data(decision, cells, _link),
        config=yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False),
        command=f"paceline run --configfile {outputs.CONFIG}",
        reach=reach,
        position=position,
        link=_link,
        symbols=SYMBOLS,
        say=wording,
    )


def _prose(text: str) -> Markup:
    """Show what one of our sentences has in backticks as code. One that was cut has a stray one."""
    parts = enumerate(CODE.split(text))
    code = Markup("<code>{}</code>").format
    return Markup().join(code(part) if i % 2 else part.replace("`", "") for i, part in parts)


def _worst_of(cells: list[CellResult]) -> dict[tuple[str, str], tuple[int, CellResult]]:
    """Give the place in the list of each model's worst cell on each device, and that cell."""

    def badness(index: int) -> tuple[bool, int]:
        own = wording.own_states(cell := cells[index])
        is_own = bool(own) and own[0] in wording.BAD
        return not is_own, wording.STATES.index((own if is_own else wording.states(cell))[0])

    order = sorted(range(len(cells)), key=badness)[::-1]
    return {(cells[i].summary.model, cells[i].summary.device): (i, cells[i]) for i in order}


def _reach(result: RunResult) -> float:
    rows = [cell.comparison for cell in result.cells if cell.comparison]
    furthest = max((max(row.ratio, 1 / row.ratio) for row in rows), default=1)
    return min(WIDEST_RATIO, max(furthest**1.4, 1 + 3 * result.threshold))


def _failures(cells: list[CellResult]) -> list[dict[str, Any]]:
    """Group failed cells by cause, since one failed export fails many cells."""
    causes: dict[tuple[str, str], list[str]] = {}
    for row in (cell.summary for cell in cells if cell.summary.status == "failed"):
        causes.setdefault((row.reason, row.log), []).append(row.title)
    return [
        {"reason": reason, "log": log, "titles": titles, "tail": _tail(Path(log))}
        for (reason, log), titles in causes.items()
    ]


def _tail(log: Path) -> str:
    text = log.read_bytes()[-LOG_BYTES:].decode(errors="replace") if log.is_file() else ""
    return "\n".join(text.splitlines()[-LOG_LINES:])


def _link(path: str) -> str:
    return f"./{quote(os.path.relpath(path, RESULTS))}" if path else ""
