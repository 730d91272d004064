"""Ask references that are neither side whether a runtime or its reference is right."""

import enum
from dataclasses import dataclass, field

from paceline.diagnose.faults.runners import Evaluator, PyTorch, Runner
from paceline.diagnose.faults.trials import Trials
from paceline.plugins.scenario import Arrays
from paceline.support.errors import PacelineError


class Side(enum.Enum):
    RUNTIME = enum.auto()
    REFERENCE = enum.auto()


@dataclass(frozen=True)
class Opinion:
    """One witness's outputs of the suspect nodes, and the one side that they agree with."""

    words: str
    side: Side | None = None
    # A witness that cannot say has none.
    outputs: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Opinions:
    pytorch: Opinion
    evaluator: Opinion

    @property
    def words(self) -> str:
        return f"{self.pytorch.words}, and {self.evaluator.words}"

    def right_side(self, is_right_unoptimised: bool = False) -> Side | None:
        """The evaluator has shared errors with ONNX Runtime, so by itself it settles nothing.

        It does if the runtime itself gives the same answers once its optimiser is off.
        """
        if self.pytorch.outputs:
            return self.pytorch.side
        is_confirmed = is_right_unoptimised and self.evaluator.side is Side.REFERENCE
        return Side.REFERENCE if is_confirmed else None


def ask_witnesses(trials: Trials, runtime: Runner, nodes: list[int], limit: float) -> Opinions:
    """A witness agrees with a side whose error against it is within `limit`."""
    trial = trials.prepare(trials.graph.piece(nodes))
    answers = {Side.RUNTIME: trials.run(trial, runtime), Side.REFERENCE: trial.expected}
    names = {Side.RUNTIME: runtime.name, Side.REFERENCE: trials.reference.name}

    def ask(witness: Runner) -> Opinion:
        try:
            outputs = trials.run(trial, witness)
        except PacelineError as error:
            return Opinion(f"{witness.name} cannot say, as {error}")
        agreeing = [side for side in Side if trials.error(answers[side], outputs) <= limit]
        if len(agreeing) == 1:
            return Opinion(f"{witness.name} agrees with {names[agreeing[0]]}", agreeing[0], outputs)
        how = "lies between the two" if agreeing else "agrees with neither"
        return Opinion(f"{witness.name} {how}", None, outputs)

    return Opinions(ask(PyTorch()), ask(Evaluator()))
