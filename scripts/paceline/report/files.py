"""The files that cover a whole run."""

import json

from paceline.store.artifacts import RESULTS, Project

OBJECTIONS = RESULTS / "objections.csv"
SUMMARY = RESULTS / "summary.csv"
COMPARISON = RESULTS / "comparison.csv"
METRICS = RESULTS / "metrics.csv"
OPERATORS = RESULTS / "operators.csv"
CHANGES = RESULTS / "changes.csv"
QUALITY = RESULTS / "quality.csv"
RANKING = RESULTS / "ranking.csv"
CONFIG = RESULTS / "config.yaml"
HTML = RESULTS / "report.html"
RESULT = RESULTS / "result.json"
MARKDOWN = RESULTS / "report.md"
TERMINAL = RESULTS / "report.txt"
HISTORY = RESULTS / "history"


def remove_all() -> None:
    for path in (
        RESULT,
        OBJECTIONS,
        SUMMARY,
        COMPARISON,
        METRICS,
        OPERATORS,
        CHANGES,
        QUALITY,
        RANKING,
        HTML,
        MARKDOWN,
        TERMINAL,
    ):
        path.unlink(missing_ok=True)


def plan_digest() -> str | None:
    """Return the digest of the plan that the present result files were written for."""
    try:
        return str(json.loads(RESULT.read_bytes())["plan"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def is_of(project: Project) -> bool:
    """Return True if the result files match this plan and the user's files as they are now."""
    try:
        result = json.loads(RESULT.read_bytes())
        basis = project.basis and project.basis.model_dump(mode="json")
        return bool(result["plan"] == project.plan.digest and result["basis"] == basis)
    except (OSError, ValueError, KeyError, TypeError):
        return False
