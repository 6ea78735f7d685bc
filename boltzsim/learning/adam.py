"""Adam and momentum, on float32 parameters that are laid out for the kernels."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from boltzsim.core.threads import Workers
from boltzsim.kernels.learning.adam import Matrices, Rule, Vectors, step_biases, step_weights, transpose_blocks
from boltzsim.kernels.simd.vectors import LANES, aligned_zeros
from boltzsim.learning.parameters import Machine, Moments
from boltzsim.learning.settings import Settings

_FIRST_GAIN, _SECOND_GAIN, _CENTRE_GAIN = 0.1, 0.005, 0.02
_THREADED_WEIGHTS = 60_000  # With fewer, waking threads costs more than it gains.


def padded(size: int) -> int:
    return max(1, -(-size // LANES)) * LANES


def float_rows(n_rows: int, size: int) -> np.ndarray:
    """Zeros in rows of an odd number of cache lines, so that a column does not crowd a few sets of the cache."""
    return aligned_zeros((n_rows, padded(size) | LANES), np.float32)


class Descent:
    """The parameters, a place for their gradient, and the optimiser's memory."""

    def __init__(self, start: Machine, visible_means: np.ndarray, settings: Settings, workers: Workers) -> None:
        self._start, self._settings, self._workers = start, settings, workers
        n_left, n_right = start.weights.shape
        self._used = slice(n_left), slice(n_right)
        self._blocks = padded(n_left) // LANES
        self.threads = workers.threads if start.weights.size >= _THREADED_WEIGHTS else 1
        right = padded(n_left) if start.restricted else 0
        self._units = np.arange(start.n_units)
        self._units[start.right] = right + np.arange(n_right)

        shapes = [*[(padded(n_left), n_right)] * 4, (n_right * start.restricted, n_left), (self._blocks, n_right)]
        self.matrices = Matrices(*(float_rows(*shape) for shape in shapes))
        self.vectors = Vectors(right, *aligned_zeros((7, right + padded(n_right)), np.float32))
        self.matrices.weights[self._used], self.vectors.biases[self._units] = start.weights, start.biases
        transpose_blocks(self.matrices, 0, self._blocks)
        self.vectors.means[self._units] = start.typical_means(visible_means)
        self.vectors.centres[:] = self.vectors.means * settings.centered
        if settings.optimizer == "momentum":
            self.matrices.second[...] = self.vectors.second[...] = 1

    def machine(self) -> Machine:
        weights = self.matrices.weights[self._used].astype(np.float64)
        return self._start._replace(weights=weights, biases=self.vectors.biases[self._units].astype(np.float64))

    def gaps(self) -> Moments:
        return Moments(self.matrices.gaps[self._used].astype(np.float64), self.vectors.gaps[self._units].astype(float))

    def set_gaps(self, gaps: Moments, data_means: np.ndarray | None = None) -> None:
        self.matrices.gaps[self._used], self.vectors.gaps[self._units] = gaps
        if data_means is not None:
            self.vectors.means[self._units] = data_means

    def in_parts(self, work: Callable[[int, int], None], size: int) -> None:
        """Call `work(start, stop)` on ranges that make up `size`, one for each thread."""
        if self.threads == 1:
            work(0, size)
        else:
            self._workers.map(
                lambda span: work(*span), pairwise(size * k // self.threads for k in range(self.threads + 1))
            )

    def step(self, rate: float, count: int) -> None:
        """Take step number `count`, from 1, along the gaps."""
        settings, matrices, vectors = self._settings, self.matrices, self.vectors
        second = (_SECOND_GAIN, 1 / (1 - (1 - _SECOND_GAIN) ** count)) if settings.optimizer == "adam" else (0.0, 1.0)
        first = _FIRST_GAIN, 1 / (1 - (1 - _FIRST_GAIN) ** count)
        rule = Rule(rate, *first, *second, _CENTRE_GAIN * settings.centered, settings.l1, settings.l2)
        n_left = len(self._start.weights)
        self.in_parts(lambda start, stop: step_weights(matrices, vectors, rule, n_left, start, stop), self._blocks)
        step_biases(matrices, vectors, rule)

    def arrays(self) -> dict[str, np.ndarray]:
        """All that a step leaves for the next."""
        matrices = {
            f"matrix_{name}": getattr(self.matrices, name) for name in ("weights", "transposed", "first", "second")
        }
        return matrices | {name: getattr(self.vectors, name) for name in ("biases", "first", "second", "centres")}
