"""A gradient joined to an optimiser: what the training loop advances."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from boltzsim.core.threads import Workers
from boltzsim.learning import objectives
from boltzsim.learning.adam import Descent
from boltzsim.learning.gradients import Arrays, Gradient, sampled_gradient
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Machine
from boltzsim.learning.quasi_newton import QuasiNewton
from boltzsim.learning.settings import SAMPLED_METHODS, Settings

# The derivative at which L-BFGS stops. Hidden units leave long flat valleys that are not worth following to the end.
_CONVEX_TOLERANCE, _TOLERANCE = 1e-7, 2e-5


class Learner(Protocol):
    def update(self, done: int) -> bool:
        """Make the update after `done` others, or return False if there is nothing left to gain."""

    def machine(self) -> Machine: ...

    def snapshot(self) -> Arrays: ...

    def restore(self, arrays: Arrays) -> None: ...


@dataclass
class _ExactGradient:
    descent: Descent
    objective: objectives.Objective

    def measure(self, done: int) -> None:
        self.descent.set_gaps(self.objective(self.descent.machine())[1])

    def snapshot(self) -> Arrays:
        return {}

    def restore(self, arrays: Arrays) -> None:
        """It has no memory."""


@dataclass
class FirstOrder:
    """Steps whose size falls linearly to 0, which averages out the noise of the last ones."""

    descent: Descent
    gradient: Gradient
    settings: Settings

    def update(self, done: int) -> bool:
        self.gradient.measure(done)
        self.descent.step(self.settings.learning_rate * (1 - done / self.settings.updates), done + 1)
        return True

    def machine(self) -> Machine:
        return self.descent.machine()

    def snapshot(self) -> Arrays:
        return self.descent.arrays() | self.gradient.snapshot()

    def restore(self, arrays: Arrays) -> None:
        for name, own in self.descent.arrays().items():
            own[...] = arrays[name]
        self.gradient.restore(arrays)


def learner_for(
    start: Machine, data: Observations, settings: Settings, rng: np.random.Generator, workers: Workers
) -> Learner:
    if settings.method in SAMPLED_METHODS:
        descent = Descent(start, data.means, settings, workers)
        return FirstOrder(descent, sampled_gradient(descent, data, settings, rng, workers), settings)
    objective = (
        objectives.likelihood(data, workers) if settings.method == "exact" else objectives.pseudo_likelihood(data)
    )
    if settings.optimizer == "lbfgs":
        return QuasiNewton(start, objective, data.means, settings, _TOLERANCE if start.n_hidden else _CONVEX_TOLERANCE)
    descent = Descent(start, data.means, settings, workers)
    return FirstOrder(descent, _ExactGradient(descent, objective), settings)
