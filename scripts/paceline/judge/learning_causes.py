"""Say why a module learns something else than the baseline's, from what their references saw."""

import numpy as np

from paceline.analysis.learning import LEAST_ERROR, Gap, Learned
from paceline.plugins.scenario import Arrays
from paceline.plugins.training import GRADIENT, POSITIONS
from paceline.store.records import TrainingFacts

ARITHMETIC = (
    "the same code is right in fp64, so look at the kernels, the compiler and the precision"
)
OTHER_DRAWS = "it draws random numbers beside dropout's, and a card draws others than the reference"
OTHER_WEIGHTS = (
    "it starts from other weights: load the same ones, or make its layers in the same order"
)
OTHER_MASKS = (
    "the backward pass does not use the forward pass's masks, as with a checkpoint that has "
    "`preserve_rng_state=False`"
)
MEAN_OF_MEANS = (
    "the loss takes a mean in each micro-batch, or its rows depend on each other: sum it, and "
    "divide by a count of the whole batch, which the factory can give as a scalar input"
)


def of_gradient(first: Gap, own: TrainingFacts, theirs: TrainingFacts) -> str:
    if first.kind != GRADIENT:
        return ""
    alike = "the forward pass is unchanged"
    if own.detached.keys() - theirs.detached.keys() and len(own.detached) > len(theirs.detached):
        line = next(line for line in own.detached if line not in theirs.detached)
        return f"{alike}, but a new `detach` cuts the gradient off ({own.detached[line]})"
    if first.is_lacking and first.name not in own.order:
        return f"{alike}, but no gradient reaches it: look for a `detach`, `no_grad` or a freeze"
    if first.is_lacking:
        return f"{alike}, but the baseline does not train it"
    if custom := own.custom.get(first.name):
        # The gradients that arrive earlier are right, so the functions on their way are too.
        earlier = own.order[: own.order.index(first.name)]
        cleared = {name for parameter in earlier for name in own.custom.get(parameter, [])}
        names = ", ".join(f"`{name}`" for name in sorted(set(custom) - cleared) or custom)
        return f"{alike}, and the gradient comes through the custom backward {names}"
    return f"{alike}, so look for a hook, a `detach` or `no_grad` between it and the loss"


def of_loss(own: Learned, theirs: Learned, batch: Arrays, their_batch: Arrays) -> str:
    found = [_of_positions(np.asarray(own[POSITIONS]), np.asarray(theirs[POSITIONS]))]
    for name, values in batch.items():
        if not any(np.array_equal(values, other) for other in their_batch.values()):
            found.append(f"its input `{name}` is not the baseline's")
    return "; ".join(filter(None, found))


def _of_positions(own: np.ndarray, theirs: np.ndarray) -> str:
    """The gradient's size at each position of the last layer shows how the loss weighs it."""
    if own.shape != theirs.shape or not (both := (own > 0) & (theirs > 0)).any():
        return ""
    if added := np.count_nonzero((own > 0) & (theirs == 0)):
        return f"its loss counts {added} positions that the baseline's leaves out, such as padding"
    if lost := np.count_nonzero((own == 0) & (theirs > 0)):
        return f"its loss leaves out {lost} positions that the baseline's counts"
    ratios = np.where(both, own / np.where(both, theirs, 1), np.nan)
    if _is_even(ratios):
        return (
            f"its loss weighs every position {np.nanmean(ratios):.3g} times as much as the "
            "baseline's, as when padding is counted in the divisor"
        )
    if _is_in_runs(ratios[both]):
        return "its loss weighs some rows more than others, as a mean in each micro-batch does"
    return "the forward pass or the loss function computes something else"


def _is_even(ratios: np.ndarray) -> bool:
    return bool(np.nanmax(ratios) <= np.nanmin(ratios) * (1 + LEAST_ERROR))


def _is_in_runs(ratios: np.ndarray) -> bool:
    steps = int(np.count_nonzero(np.abs(np.diff(np.log(ratios))) > LEAST_ERROR))
    return 2 * steps < len(ratios)


def dropout_in(facts: TrainingFacts) -> str:
    parts = (f"{count:,} values at {chance}" for chance, count in sorted(facts.dropout.items()))
    return " and ".join(parts) or "no values"
