"""Check a timed worker's answers as it ends, against those that its cell gave when verified.

A heat repeats one set of inputs, so a runtime that caches its results would be timed on the
lookup. The worker therefore ends with a call on values that it has never seen, and the same call
again. If the repeat is twice as fast five times running, the cell warns. It fails if its ratio to
the baseline is also twice as high on new values as in the heat.
"""

import math
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from paceline.measure.answers import Answer, agreements, answer_each, badness
from paceline.measure.input_sets import input_sets
from paceline.measure.new_inputs import time_new_inputs
from paceline.measure.running import Running
from paceline.plan.jobs import Heat, Run
from paceline.store.artifacts import Artifact
from paceline.store.records import Agreement, LateAnswers, VerifyFacts
from paceline.support.arrays import load_arrays

# The timed inputs are answered again and again for this long.
REPEATING_S = 0.25
AS_TIMED = "as-timed"


@dataclass
class LateCheck:
    heat: Artifact[Heat]
    folder: Path
    found: dict[int, LateAnswers] = field(default_factory=dict)

    def __call__(self, running: Running) -> None:
        worker, index = running.worker, running.side.index
        verified = self.heat.need(str(index), Run)
        # Timed steps move no weight, and each checks the loss of the last.
        if running.side.trains or verified.facts(VerifyFacts).is_random:
            return
        sets, overwritten = input_sets(verified), worker.overwritten()
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            scratch, timed = Path(name), [each for each in sets if not each.name]
            if timed[1:]:
                # This starts the cycle of shapes again.
                worker.feed([str(each.inputs) for each in timed])
            worker.save_least_steady(
                [str(each.outputs_file(scratch, AS_TIMED)) for each in timed],
                [str(each.outputs_file(verified.folder)) for each in timed],
                REPEATING_S,
            )
            checked = [*((each, AS_TIMED) for each in timed), *((each, "") for each in sets)]
            overwritten += answer_each(worker, sets, scratch)
            answers = (
                Answer(
                    each,
                    load_arrays(each.outputs_file(scratch, suffix)),
                    load_arrays(each.outputs_file(verified.folder)),
                )
                for each, suffix in checked
            )
            worst = max((agreement for _, agreement in agreements(answers)), key=_severity)
        calls = len(running.samples.warmup) + running.calls
        late = LateAnswers(**dict(worst), calls=calls, overwritten=list(dict.fromkeys(overwritten)))
        worker.feed([str(each.inputs) for each in timed])
        late.new_inputs = time_new_inputs(worker)
        both = (each for each in (late, self.found.get(index)) if each)
        self.found[index] = max(both, key=lambda each: (bool(each.overwritten), _severity(each)))


def _severity(found: Agreement) -> tuple[float, ...]:
    """Logits that are judged as distributions have only a `rel_error`, and a server has none."""
    if not (tokens := found.distributions):
        return badness(found), found.rel_error
    divergence = math.inf if math.isnan(tokens.kl_divergence) else tokens.kl_divergence
    return badness(found), found.rel_error, divergence, tokens.positions - tokens.near_top
