"""The files that cover a whole run."""

import json

from paceline.store.artifacts import Project
from paceline.support.paths import RESULTS

OBJECTIONS = RESULTS / "objections.csv"
SUMMARY = RESULTS / "summary.csv"
COMPARISON = RESULTS / "comparison.csv"
SUITE = RESULTS / "suite.csv"
METRICS = RESULTS / "metrics.csv"
OPERATORS = RESULTS / "operators.csv"
CHANGES = RESULTS / "changes.csv"
QUALITY = RESULTS / "quality.csv"
EVALUATION = RESULTS / "evaluation.csv"
PREDICTIONS = RESULTS / "predictions.csv"
RANKING = RESULTS / "ranking.csv"
CONFIG = RESULTS / "config.yaml"
HTML = RESULTS / "report.html"
RESULT = RESULTS / "result.json"
MARKDOWN = RESULTS / "report.md"
TERMINAL = RESULTS / "report.txt"
HISTORY = RESULTS / "history"
TABLES = (
    *(OBJECTIONS, SUMMARY, COMPARISON, SUITE, METRICS, OPERATORS, CHANGES),
    *(QUALITY, EVALUATION, PREDICTIONS, RANKING),
)


def remove_all() -> None:
    for path in (RESULT, *TABLES, HTML, MARKDOWN, TERMINAL):
        path.unlink(missing_ok=True)


def is_of(project: Project) -> bool:
    """Return True if the result files match this plan and the user's files as they are now."""
    try:
        result = json.loads(RESULT.read_bytes())
        basis = project.basis and project.basis.model_dump(mode="json")
        return bool(result["plan"] == project.plan.digest and result["basis"] == basis)
    except (OSError, ValueError, KeyError, TypeError):
        return False
