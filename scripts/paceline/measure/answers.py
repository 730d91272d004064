"""Get a worker's answers to each set of inputs, and compare them with others."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from paceline.analysis.accuracy import accuracy, sizes_of
from paceline.analysis.distributions import LOGITS, distributions, pooled
from paceline.analysis.served_answers import served_distributions
from paceline.measure.input_sets import InputSet
from paceline.measure.process import Worker, WorkerError
from paceline.measure.references import compared_positions
from paceline.measure.stack import runtime_of, scenario_of
from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.scenario import Arrays
from paceline.store.records import Agreement
from paceline.support.arrays import load_arrays

# Coarse rounding differs from one set to the next, so a further set then counts from this many
# times the timed set's error. A model that just meets its tolerance would else fail by chance.
STANDS_OUT = 2


def answer_each(
    worker: Worker, sets: Sequence[InputSet], folder: Path, suffix: str = ""
) -> list[str]:
    """Store the answers to every set, and return the names of the inputs that were overwritten."""
    timed, overwritten = [each for each in sets if not each.name], list[str]()
    for name in dict.fromkeys(each.name for each in sets):
        named = {each.verified.job.needs["reference"]: each for each in sets if each.name == name}
        # A scenario that mixes shapes needs them all, though a set may be missing at one.
        fed = [named.get(each.verified.job.needs["reference"], each) for each in timed]
        try:
            worker.feed([str(each.inputs) for each in fed])
            for each in fed:
                ending = suffix if each.name == name else "unused"
                worker.save_outputs(str(each.outputs_file(folder, ending)))
        except WorkerError as error:
            raise type(error)(f"{error} (on the {name} inputs)" if name else str(error)) from error
        overwritten += worker.overwritten()
    return list(dict.fromkeys(overwritten))


@dataclass(frozen=True)
class Answer:
    of: InputSet
    outputs: Arrays
    expected: Arrays


def agreements(answers: Iterable[Answer]) -> Iterator[tuple[InputSet, Agreement]]:
    """Compare each answer. A shape's timed set comes first, and gives the outputs' usual sizes."""
    sizes: dict[str, float] = {}
    for answer in answers:
        verified, name = answer.of.verified, answer.of.name
        if runtime_of(verified).serves:
            # Its answers are log probabilities or text, of which an error norm says nothing.
            tokens = served_distributions(answer.outputs, answer.expected)
            blank = {"rel_error": 0.0, "error": 0.0, "worst_output": LOGITS}
            yield answer.of, Agreement(**blank, worst_set=name, distributions=tokens)
            continue
        mask = compared_positions(verified, load_arrays(answer.of.inputs))
        decodes, wanted = scenario_of(verified).decodes, answer.expected
        least = sizes if name else {}
        if (allowance := answer.of.allowance) > 1:
            own = sizes_of(wanted, mask).items()
            least = {key: allowance * max(size, sizes.get(key, 0.0)) for key, size in own}
        found = accuracy(answer.outputs, wanted, mask, least)
        if allowance > 1:
            # Its logits are no steadier than its other outputs, and the norm has allowed for that.
            yield (
                answer.of,
                Agreement(**dataclasses.asdict(found), error=found.error, worst_set=name),
            )
            continue
        error = found.error
        if decodes and verified.spec.device["precision"] != "fp32" and not found.mismatch:
            # Rounding moves logits far in ways that change no probability.
            rest = {key: value for key, value in wanted.items() if not key.startswith(LOGITS)}
            found = accuracy(answer.outputs, rest, mask, least) if rest else found
            error = found.error if rest else 0.0
        sizes = sizes if name else sizes_of(wanted, mask)
        agreement = Agreement(
            **dataclasses.asdict(found),
            error=error,
            worst_set=name,
            distributions=distributions(answer.outputs, answer.expected, mask, decodes),
        )
        yield answer.of, agreement


def badness(found: Agreement) -> float:
    return math.inf if math.isnan(found.error) else found.error


def overall(every: Sequence[Agreement]) -> Agreement:
    timed = max((each for each in every if not each.worst_set), key=badness)
    worst = max(every, key=badness)
    fine = TOLERANCES["fp32"]
    counts_from = STANDS_OUT * badness(timed)
    if badness(timed) <= fine:
        counts_from = min(counts_from, fine)
    chosen = worst if badness(worst) > counts_from else timed
    return chosen.model_copy(update={"distributions": pooled(a.distributions for a in every)})
