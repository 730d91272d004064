"""Which packages differ between the sides, as the first lines of a summary say it."""

from paceline.judge.result import PINNED_BY, RunResult

MOST_NAMED = 12


def package_lines(result: RunResult) -> list[str]:
    """Only a pull request's check also says that none differs, and what both sides ran."""
    # An update that breaks a side leaves no comparison, and is named all the same.
    lines, known = [], [cell for cell in result.cells if cell.comparison or cell.package_changes]
    for branch in dict.fromkeys(cell.summary.branch for cell in known):
        cells = [cell for cell in known if cell.summary.branch == branch]
        changes = list(dict.fromkeys(change for cell in cells for change in cell.package_changes))
        pinned_by = cells[0].provenance.recipe.get(PINNED_BY)
        source = f", as pinned by {pinned_by}" if pinned_by else ""
        sides = f"between {result.baseline} and {branch}{source}"
        if changes:
            more = [f"and {len(changes) - MOST_NAMED} more"] if changes[MOST_NAMED:] else []
            lines.append(f"Packages that differ {sides}: {', '.join(changes[:MOST_NAMED] + more)}.")
        elif pinned_by:
            ran = dict.fromkeys(f"{c.summary.runtime} {c.summary.runtime_version}" for c in cells)
            lines.append(f"No package differs {sides}. Both ran {', '.join(ran)}.")
    return lines
