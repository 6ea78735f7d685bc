"""L-BFGS (Liu and Nocedal 1989) for exact gradients, orthant-wise under L1 (Andrew and Gao 2007).

SciPy's cannot hand over its state between two iterations, which a checkpoint needs.
"""

from typing import NamedTuple

import numpy as np

from boltzsim.learning.objectives import Objective
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.settings import Settings

_MEMORY = 12
# The derivative at which it stops. Hidden units leave long flat valleys that are not worth following to the end.
_TOLERANCES = 1e-7, 2e-5
_TRIES = 25
_LONGEST_MOVE = 5.0
_LEAST_VARIANCE = 0.02


class _Point(NamedTuple):
    vector: np.ndarray
    loss: float
    smooth: np.ndarray  # the gradient without L1
    slope: np.ndarray  # the steepest one with it


class LBFGS:
    """Works on one vector: each coupling once, then the biases of the centred units."""

    def __init__(self, start: Parameters, objective: Objective, visible_means: np.ndarray, settings: Settings) -> None:
        self._start, self._objective, self._tolerance = start, objective, _TOLERANCES[start.n_hidden > 0]
        means = np.append(visible_means, np.full(start.n_hidden, 0.5))
        self._centres = means * settings.centered
        everywhere = np.ones(start.weights.shape, bool)
        self._coupled = everywhere if start.restricted else np.triu(everywhere, 1)
        variances = np.maximum(means * (1 - means), _LEAST_VARIANCE)
        self._scales = 1 / self._packed(np.outer(variances[start.left], variances[start.right]), variances)
        self._l1, self._l2 = (
            self._packed(each * everywhere, np.zeros(start.n_units)) for each in (settings.l1, settings.l2)
        )
        self._sparse = self._l1.any()
        self._moves, self._turns = np.zeros((2, 0, len(self._l1)))
        self._point = self._at(self._packed(start.weights, start.biases + start.inputs(self._centres)))

    def _packed(self, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        return np.concatenate([weights[self._coupled], biases])

    def _unpacked(self, vector: np.ndarray) -> Parameters:
        start = self._start
        weights = np.zeros_like(start.weights)
        weights[self._coupled] = vector[: -start.n_units]
        centred = start._replace(weights=weights if start.restricted else weights + weights.T)
        return centred._replace(biases=vector[-start.n_units :] - centred.inputs(self._centres))

    def _at(self, vector: np.ndarray) -> _Point:
        value, (pairs, means) = self._objective(self._unpacked(vector))
        left, right, centres = self._start.left, self._start.right, self._centres
        centred = pairs - centres[left, None] * means[right] - means[left, None] * centres[right]
        slope = smooth = self._l2 * vector - self._packed(centred, means)
        loss = self._l2 @ vector**2 / 2 - value
        if self._sparse:
            loss += self._l1 @ np.abs(vector)
            at_zero = smooth - np.clip(smooth, -self._l1, self._l1)
            slope = np.where(vector == 0, at_zero, smooth + self._l1 * np.sign(vector))
        return _Point(vector, loss, smooth, slope)

    def _direction(self) -> np.ndarray:
        direction, moves, turns = -self._point.slope, self._moves, self._turns
        if not len(moves):
            return 0.1 * self._scales * direction
        curvatures, shares = np.einsum("ij,ij->i", moves, turns), np.empty(len(moves))
        for k in reversed(range(len(moves))):
            shares[k] = moves[k] @ direction / curvatures[k]
            direction -= shares[k] * turns[k]
        direction *= self._scales * (curvatures[-1] / (self._scales @ turns[-1] ** 2))
        for k in range(len(moves)):
            direction += (shares[k] - turns[k] @ direction / curvatures[k]) * moves[k]
        return direction

    def _search(self, direction: np.ndarray) -> _Point | None:
        """A point along `direction` that is lower and, unless L1 bends the way, on a gentler slope."""
        here, best = self._point, None
        orthant = np.where(here.vector == 0, -np.sign(here.slope), np.sign(here.vector))
        low, high, longest = 0.0, np.inf, _LONGEST_MOVE / np.abs(direction).max()
        length = min(1.0, longest)
        for _ in range(_TRIES):
            vector = here.vector + length * direction
            if self._sparse:
                vector[(self._l1 > 0) & (vector * orthant <= 0)] = 0
            there = self._at(vector)
            if there.loss < here.loss + min(0, 1e-4 * here.slope @ (vector - here.vector)):
                best, low = there, length
                if self._sparse or length == longest or there.slope @ direction >= 0.9 * here.slope @ direction:
                    break
            else:
                high = length
            length = min(3 * length, longest) if high == np.inf else (low + high) / 2
        return best

    def update(self, done: int, progress: float) -> bool:
        """Make one iteration. False if there is nothing left to gain."""
        if np.abs(self._point.slope).max() < self._tolerance:
            return False
        here, there = self._point, self._search(self._direction())
        if there is None and len(self._moves):
            self._moves, self._turns = self._moves[:0], self._turns[:0]
            there = self._search(self._direction())
        if there is None:
            return False
        move, turn = there.vector - here.vector, there.smooth - here.smooth
        if move @ turn > 0:
            self._moves = np.concatenate([self._moves[1 - _MEMORY :], [move]])
            self._turns = np.concatenate([self._turns[1 - _MEMORY :], [turn]])
        self._point = there
        return True

    def parameters(self) -> Parameters:
        return self._unpacked(self._point.vector)

    def snapshot(self) -> dict[str, np.ndarray]:
        return {"parameters": self._point.vector, "moves": self._moves, "turns": self._turns}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._point, self._moves, self._turns = self._at(arrays["parameters"]), arrays["moves"], arrays["turns"]
