"""What every exact solver is given, and what it offers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from boltzsim.core.clock import Deadline
from boltzsim.core.errors import InputError
from boltzsim.core.threads import Workers, serial_blas
from boltzsim.kernels.graphs.walks import walk_from
from boltzsim.models.conditional import Conditional
from boltzsim.models.parameters import Matrix

T = TypeVar("T")
R = TypeVar("R")

Averages = dict[str, np.ndarray]

# Samples give the magnetization's moments quickly, so their exact values are worth only so long a wait.
_SECONDS_FOR_EXTRAS = 4.0


class TooCostly(InputError):
    """No exact solver fits the time limit or the memory. The message states the cost."""


@dataclass(frozen=True)
class Problem:
    """An Ising model, or a part of one. `visible` marks the spins that the magnetization counts."""

    couplings: Matrix
    fields: np.ndarray
    visible: np.ndarray
    offset: float = 0.0

    @staticmethod
    def of(given: Conditional, scale: float = 1.0) -> "Problem":
        """The free units, with energies in units of `scale`, and without the energy of the held ones."""
        couplings = given.couplings if scale == 1 else given.couplings / scale
        return Problem(couplings, given.fields / scale, given.free < given.n_visible, given.offset / scale)

    def __len__(self) -> int:
        return len(self.fields)

    @cached_property
    def graph(self) -> sp.csr_array:
        return sp.csr_array(self.couplings)

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.diff(self.graph.indptr).astype(np.int64)

    @cached_property
    def walk(self) -> tuple[np.ndarray, np.ndarray]:
        """The breadth-first walk from the spin with the most neighbours."""
        return walk_from(self.graph, int(self.degrees.argmax()))

    def subset(self, units: np.ndarray | slice) -> "Problem":
        """These spins alone, without the offset."""
        graph = self.graph[units, units] if isinstance(units, slice) else self.graph[units][:, units]
        return Problem(graph, self.fields[units], self.visible[units])


class Request(NamedTuple):
    """The work that a solver is to estimate its cost for, and the seconds that it may take."""

    task: str
    n_temperatures: int
    seconds: float
    correlations: bool = False
    n_samples: int = 0
    max_beta: float = np.inf
    share_of_extras: float = 1.0

    @property
    def seconds_for_extras(self) -> float:
        return min(self.seconds / 4, _SECONDS_FOR_EXTRAS) * self.share_of_extras


class Runner(NamedTuple):
    workers: Workers
    deadline: Deadline

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order, with only a few in memory at a time, and the deadline checked before each."""

        def checked(item: T) -> R:
            self.deadline.check()
            return function(item)

        remaining = iter(items)
        while wave := list(islice(remaining, 16 * self.workers.threads)):
            yield from self.workers.map(checked, wave)


class Solver:
    """One way to solve one problem. `seconds` and `memory` estimate the request it was built for, on one slow core.

    `complete` says whether `moments` will hold all that was asked, and `size` describes the work in words.
    """

    name: str
    size: str
    seconds: float
    memory: float
    complete = True
    can_sample = True

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def log_z(self, betas: np.ndarray, workers: Workers, deadline: Deadline) -> np.ndarray:
        """ln Z at each inverse temperature."""
        betas = np.asarray(betas, float)
        with serial_blas:
            return self._log_z(betas, Runner(workers, deadline)) - betas * self.problem.offset

    def moments(self, betas: np.ndarray, correlations: bool, workers: Workers, deadline: Deadline) -> Averages:
        """Averages of the ±1 spins, along a first axis for `betas`.

        Always "log_z", "energy", "energy_variance" and "unit_mean". Where affordable, also "count_up", the
        distribution of the number of visible spins that are up, and if asked for "correlation".
        """
        betas = np.asarray(betas, float)
        with serial_blas:
            found = self._averages(betas, correlations, Runner(workers, deadline))
            found["log_z"] = found["log_z"] - betas * self.problem.offset
            found["energy"] = found["energy"] + self.problem.offset
            if not self.problem.fields.any():
                found["unit_mean"] = np.zeros_like(found["unit_mean"])
        return found

    def sample(self, beta: float, n: int, rng: np.random.Generator, workers: Workers, deadline: Deadline) -> np.ndarray:
        """`n` independent states, as rows of int8 ±1."""
        with serial_blas:
            return self._sample(float(beta), n, rng, Runner(workers, deadline))

    def ground(self, workers: Workers, deadline: Deadline) -> np.ndarray:
        """A state of the lowest energy, as int8 ±1."""
        with serial_blas:
            return self._ground(Runner(workers, deadline))

    def _log_z(self, betas: np.ndarray, run: Runner) -> np.ndarray:
        """Without the offset."""
        raise NotImplementedError(f"{self.name} gives no sums")

    def _averages(self, betas: np.ndarray, correlations: bool, run: Runner) -> Averages:
        """As `moments`, without the offset."""
        raise NotImplementedError(f"{self.name} gives no sums")

    def _sample(self, beta: float, n: int, rng: np.random.Generator, run: Runner) -> np.ndarray:
        raise NotImplementedError(f"{self.name} gives no states")

    def _ground(self, run: Runner) -> np.ndarray:
        raise NotImplementedError(f"{self.name} gives no states")


def stacked(each: Iterable[Averages]) -> Averages:
    """Join the averages at single temperatures along a new first axis."""
    rows = list(each)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def sample_jobs(n: int, size: int, rng: np.random.Generator) -> Iterator[tuple[slice, np.random.Generator]]:
    """Runs of `size` samples, each with its own random numbers, so that threads do not change the result."""
    for start in range(0, n, size):
        yield slice(start, min(start + size, n)), np.random.default_rng(rng.integers(2**63, size=2))


def power_of_two(bits: float) -> float:
    """2**bits, held where a cost can still be multiplied without overflow."""
    return 2.0 ** min(bits, 500)
