"""The largest error that a cell may make."""

from paceline.plugins.precisions import TOLERANCES
from paceline.store.records import Agreement, VerifyFacts


def tolerance_for(given: float | None, device_precision: str, built_in: str) -> float:
    return given or max(TOLERANCES[device_precision], TOLERANCES[built_in])


def held_error(found: Agreement, is_given: bool) -> float:
    """A tolerance that the config gives holds for logits too."""
    return max(found.error, found.rel_error) if is_given else found.error


def strictest(facts: VerifyFacts, held_to: list[tuple[float, bool]]) -> tuple[float, float]:
    """Give the least tolerance of a job's cells: against their source, and the baseline's model."""
    own, baselines = facts.built_in
    tolerances = [
        (tolerance_for(given, facts.precision, own if may_differ else baselines), may_differ)
        for given, may_differ in held_to
    ]
    agreeing = (tolerance for tolerance, may_differ in tolerances if not may_differ)
    lenient = float("inf")
    return min((t for t, _ in tolerances), default=lenient), min(agreeing, default=lenient)


def failed_checks(facts: VerifyFacts, held_to: list[tuple[float, bool]]) -> list[float | None]:
    """Give the tolerance that each of the two errors is past, or None for one that is within."""
    is_given = any(given for given, _ in held_to)
    errors = (held_error(each, is_given) if each else 0.0 for each in (facts, facts.baseline))
    pairs = zip(errors, strictest(facts, held_to), strict=True)
    # The test is written this way round so that NaN fails.
    return [None if error <= tolerance else tolerance for error, tolerance in pairs]
