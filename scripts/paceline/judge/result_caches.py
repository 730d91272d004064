"""A ratio that holds only for repeated inputs is no measure of the branch."""

from paceline.judge.result import CellResult
from paceline.measure.new_inputs import LEAST_GAIN
from paceline.store.records import HeatFacts


def judge_new_inputs(result: CellResult, heat: HeatFacts, side: int) -> None:
    """The CPU's own caches help a forest or a table as much, but they help both sides alike."""
    found = {index: late.new_inputs for index, late in heat.late_answers.items()}
    own, theirs = found.get(side), found.get(0)
    if not own or not own.gains_by_repeats:
        return
    row, compared = result.summary, result.comparison
    evidence = (
        f"a call takes {own.first_ms:.3g} ms on new inputs and {own.again_ms:.3g} ms on "
        "repeated ones, which are what is timed"
    )
    hidden = own.first_ms / theirs.first_ms / compared.ratio if compared and theirs else 1.0
    if hidden >= LEAST_GAIN and row.status == "ok":
        row.status = "failed"
        row.reason = f"{evidence}, so its ratio is too low; turn its cache of results off"
    else:
        row.warnings.append(evidence)
