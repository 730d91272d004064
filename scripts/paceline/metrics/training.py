"""The parts of a training step. Only the cells of the scenario `train` have them."""

from paceline.metrics._named import NamedTime
from paceline.plugins.training import BACKWARD, FORWARD, OPTIMIZER


class ForwardTime(NamedTime):
    name = time = FORWARD


class BackwardTime(NamedTime):
    name = time = BACKWARD


class OptimizerTime(NamedTime):
    name = time = OPTIMIZER
