"""What every exact solver is given and offers, for E(s) = -Σ_{i<j} J_ij s_i s_j - Σ_i h_i s_i + offset with s = ±1.

To add one, subclass `Solver`, write `offer` and a method for each of its `tasks`, and list it in `choice.SOLVERS`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from boltzsim.core.clock import Deadline
from boltzsim.core.errors import InputError
from boltzsim.core.threads import Workers, serial_blas
from boltzsim.kernels.graphs.walks import walk_from
from boltzsim.models.conditional import Conditional
from boltzsim.models.parameters import Matrix

Averages = dict[str, np.ndarray]

TASKS = {"log_z": "ln Z", "moments": "averages", "sample": "samples", "ground": "ground state"}
# Up to this many spins, listing every state takes less time than looking for a better way.
FEW_SPINS = 18
# Past `MANY_SPINS`, counting bonds is the quick way to see that a sum would have over 2^MAX_LISTED terms.
MANY_SPINS, MAX_LISTED = 2000, 60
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
    def of(given: Conditional, scale: float = 1.0) -> Problem:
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
        """The spins in breadth-first order from the one with most neighbours, and their distances: see `walk_from`."""
        return walk_from(self.graph, int(self.degrees.argmax()))

    def subset(self, units: np.ndarray | slice) -> Problem:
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
        """What a solver may spend on "count_up". The parts of a model each get their share."""
        return min(self.seconds / 4, _SECONDS_FOR_EXTRAS) * self.share_of_extras

    def require_time_to_plan(self, seconds: float) -> None:
        if seconds > self.seconds + 1:
            limit = f"over the time limit of {self.seconds:.3g} s"
            raise TooCostly(f"just planning an exact answer for so large a model takes about {seconds:.0f} s, {limit}")


class Runner(NamedTuple):
    workers: Workers
    deadline: Deadline

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order, with only a few in memory at a time, and the deadline checked before each."""

        def checked(item: T) -> R:
            self.deadline.check()
            return function(item)

        remaining = iter(items)
        while wave := list(islice(remaining, 16 * self.workers.threads)):
            yield from self.workers.map(checked, wave)


class Solver:
    """One way to solve one problem, with an estimate of what one request costs on one slow core."""

    tasks: Iterable[str] = TASKS
    name: str
    size: str  # the work, in words
    seconds: float
    memory: float  # bytes
    complete = True  # whether `moments` will hold all that was asked
    unrivalled = False  # whether asking further solvers for offers would waste time

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @classmethod
    def offer(cls, problem: Problem, request: Request, seconds_to_beat: float) -> Self | None:
        """This solver for a connected problem, or None if it does not apply. `TooCostly` declines with a reason.

        `seconds_to_beat` is the time of the quickest complete offer so far, which bounds what planning is worth.
        """
        raise NotImplementedError

    @property
    def can_sample(self) -> bool:
        return "sample" in self.tasks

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
        return self._averages(betas, False, run)["log_z"]

    def _averages(self, betas: np.ndarray, correlations: bool, run: Runner) -> Averages:
        """As `moments`, without the offset."""
        raise NotImplementedError

    def _sample(self, beta: float, n: int, rng: np.random.Generator, run: Runner) -> np.ndarray:
        raise NotImplementedError

    def _ground(self, run: Runner) -> np.ndarray:
        raise NotImplementedError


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
