"""A stored suite as a pair of cells, so that the history follows it as it does any other."""

from collections.abc import Iterator

import msgspec

from paceline.history.stored import Cell, Comparison, Provenance, Suite
from paceline.plan.digests import digest

# In the history, a suite stands where a model would.
SUITE_MODEL = "(suite)"


def as_cells(suite: Suite, cells: list[Cell]) -> Iterator[Cell]:
    """The baseline's has no machine, and so no series of its own."""
    here = [cell for cell in cells if cell.summary.device == suite.device]
    own = [cell for cell in here if cell.summary.branch == suite.branch and cell.comparison]
    places = {(cell.summary.model, cell.summary.shape) for cell in own}
    theirs = [cell for cell in here if cell.summary.branch == suite.baseline]
    theirs = [cell for cell in theirs if (cell.summary.model, cell.summary.shape) in places]
    size = f"{suite.cells} cell{'s' * (suite.cells > 1)}"
    # These are the heats' first ids, which stay as they gain pairs.
    ids = [(*cell.provenance.earlier_heat_ids, cell.provenance.heat_id)[0] for cell in own]
    for side in filter(None, (theirs, own)):
        source = Provenance(
            recipe=_merged_recipe(side),
            device=side[0].provenance.device,
            # Another set of cells starts another series.
            scenario_options=msgspec.Raw(msgspec.json.encode({"cells": digest(sorted(places))})),
            heat_id=digest(sorted(ids)),
            measured=max(cell.provenance.measured for cell in side),
            machine=side[0].provenance.machine if side is own else None,
        )
        summary = msgspec.structs.replace(
            side[0].summary, model=SUITE_MODEL, shape=size, scenario="", status="ok", p50_ms=None
        )
        compared = msgspec.convert(suite, Comparison, from_attributes=True) if side is own else None
        yield Cell(summary=summary, provenance=source, comparison=compared)


def _merged_recipe(cells: list[Cell]) -> msgspec.Raw:
    """Keep what the cells have in common, and digest the rest."""
    parts: dict[str, set[str]] = {}
    for recipe in {bytes(cell.provenance.recipe) for cell in cells}:
        for key, value in msgspec.json.decode(recipe, type=dict[str, str]).items():
            parts.setdefault(key, set()).add(value)
    merged = {key: digest(sorted(v)) if len(v) > 1 else min(v) for key, v in sorted(parts.items())}
    return msgspec.Raw(msgspec.json.encode(merged))
