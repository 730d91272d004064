"""The gate's list for a result."""

from paceline.gate.objections import Terms, decide


def objections(result, strict=False, **terms):
    return decide(result, Terms(strict, **terms)).objections
