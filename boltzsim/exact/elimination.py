"""Variable elimination: sum out one spin after another, in tables of log weights over each one's neighbours."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from boltzsim.exact.ordering import MAX_WIDTH, SECONDS_PER_ENTRY, Order
from boltzsim.exact.solver import Averages, Problem, Request, Runner, Solver, sample_jobs, stacked
from boltzsim.kernels.exact import elimination as kernels
from boltzsim.kernels.exact.elimination import CHUNK, NONE, Tree
from boltzsim.kernels.simd.doubles import WIDTH
from boltzsim.kernels.simd.vectors import aligned_zeros

# Conditional chances kept at once for the way back. Past this, earlier steps are done again for each segment.
SEGMENT_ENTRIES = 2**27

_SHARED_WIDTH = 17
_ENTRIES_PER_JOB = 2**22
_STEP_IN_ENTRIES = 50
_CHILD_IN_ENTRIES = 0.2
_MAX_PHASE_BYTES = 2**31


def _tree(order: Order) -> tuple[Tree, int]:
    """The kernels' form of an order, and the space that its tables need."""
    n = len(order.units)
    steps = np.empty(n, np.int64)
    steps[order.units] = np.arange(n)
    scopes = sp.csr_array((order.couplings.copy(), n - 1 - steps[order.scopes], order.starts), shape=(n, n))
    scopes.sort_indices()
    links = np.full((3, n), NONE)
    records = np.concatenate([[0], (1 << np.diff(order.starts)).cumsum()])
    scope_units = order.units[n - 1 - scopes.indices]
    tree = Tree(
        order.units,
        order.starts,
        scope_units,
        scopes.data,
        links[0],
        links[1],
        np.zeros(n, np.int64),
        links[2],
        records,
    )
    return tree, kernels.link(tree, steps, np.full(MAX_WIDTH + 1, NONE), np.empty(n, np.int64))


def _cuts(cumulative: np.ndarray, size: int) -> np.ndarray:
    """Steps that split a cumulative count into runs of about `size`, with the first and the last."""
    return np.unique(np.append(np.searchsorted(cumulative, np.arange(0, cumulative[-1], size)), len(cumulative) - 1))


def _places() -> np.ndarray:
    return np.empty(CHUNK + 1, np.int64)


class Elimination(Solver):
    name = "elimination"

    def __init__(self, problem: Problem, request: Request, order: Order) -> None:
        super().__init__(problem)
        self._tree, self._space = tree, space = _tree(order)
        self._widths = widths = np.diff(tree.starts)
        n, entries = len(problem), int(tree.records[-1])
        self.size = f"tables of up to 2^{widths.max()} entries"
        # The energy of each spin down and up, above the lower of the two: a strong field then costs no precision.
        self._penalties = abs(problem.fields)[:, None] + problem.fields[:, None] * [1, -1]
        self._floor = -abs(problem.fields).sum()

        steps = np.argsort(tree.units)
        n_children = np.bincount(steps[tree.scopes[tree.starts[1:][widths > 0] - 1]], minlength=n)
        work = _STEP_IN_ENTRIES + np.diff(tree.records) * (1 - _CHILD_IN_ENTRIES + _CHILD_IN_ENTRIES * n_children)
        self._work = np.concatenate([[0], work.cumsum()])
        self._segments = _cuts(tree.records, SEGMENT_ENTRIES)
        self._kept = int(np.diff(tree.records[self._segments]).max())
        wide = np.flatnonzero(widths >= _SHARED_WIDTH)
        self._jobs = np.unique(np.concatenate([_cuts(self._work, _ENTRIES_PER_JOB), self._segments, wide, wide + 1]))

        forward = 1e-4 + self._work[-1] * SECONDS_PER_ENTRY + 4e-9 * space
        recorded = 1e-4 + self._work[self._segments].sum() * SECONDS_PER_ENTRY + 4e-9 * (space + entries)
        marginals, repeats = recorded + 2 * forward, request.n_temperatures
        drawing = recorded + request.n_samples * (20e-9 * n + 2e-9 * len(tree.scopes))
        n_transforms = (problem.visible.sum() + 1) // (2 * WIDTH) + 1
        counting, phase_bytes = n_transforms * 5 * forward, n_transforms * 16.0 * WIDTH * space + 8.0 * entries
        self._counts = self._correlates = False
        self.memory = 8.0 * space + 200.0 * n + 8.0 * self._kept * (request.task != "log_z")
        seconds = {"log_z": forward, "ground": recorded, "sample": drawing}.get(request.task, 2 * forward + marginals)
        if request.task == "moments":
            self.memory += 8.0 * (3 * space + 2 * n * repeats)
            self._counts = phase_bytes <= _MAX_PHASE_BYTES and counting * repeats <= request.seconds_for_extras
            self._correlates = request.correlations and n * marginals * repeats <= request.seconds / 2
            self.complete = self._counts and self._correlates == request.correlations
            seconds += self._counts * counting + self._correlates * n * marginals
            seconds += drawing * (request.n_samples > 0 and not self.complete)
            self.memory += self._counts * phase_bytes + self._correlates * 24.0 * n * n * repeats
        self.seconds = seconds * repeats

    def _forward(
        self,
        beta: float,
        tables: np.ndarray,
        run: Runner,
        penalties: np.ndarray,
        chances: np.ndarray | None = None,
        segment: tuple[int, int] | None = None,
    ) -> np.ndarray:
        """Go up to the end of `segment`, recording its chances. Returns the first entry of each table."""
        first, last = segment or (len(self.problem), len(self.problem))
        shifts = np.zeros((len(tables), len(self.problem)))
        maximize = beta == np.inf
        record = (np.empty(0) if chances is None else chances), int(self._tree.records[first])

        def work(job: tuple[int, int, int, int]) -> None:
            scratch = aligned_zeros(kernels.SCRATCH_SIZE, float), _places()
            kernels.sum_out(
                self._tree, penalties, 1.0 if maximize else beta, maximize, job, tables, shifts, *record, *scratch
            )

        for start, stop in pairwise(self._jobs[self._jobs <= last].tolist()):
            width = int(self._widths[start])
            n_shares = max(run.workers.threads, 2**width // _ENTRIES_PER_JOB) if width >= _SHARED_WIDTH else 1
            list(run.map(work, [(start, stop, share, n_shares) for share in range(n_shares)]))
        return shifts

    def _tables(self, n_rows: int = 1) -> np.ndarray:
        return aligned_zeros((n_rows, self._space), float)

    def _backward(self, beta: float, run: Runner, penalties: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
        """Short runs of steps from the last to the first, each with its chances of the spin up given its scope."""
        tables, chances, records = self._tables(), np.empty(self._kept + WIDTH), self._tree.records
        for first, last in reversed(list(pairwise(self._segments.tolist()))):
            self._forward(beta, tables, run, penalties, chances, (first, last))
            for start, stop in reversed(list(pairwise(self._jobs[(first <= self._jobs) & (self._jobs <= last)]))):
                run.deadline.check()
                yield start, stop, chances[records[start] - records[first] :]

    def _log_z(self, betas: np.ndarray, run: Runner) -> np.ndarray:
        tables = self._tables()
        return (
            np.array([self._forward(beta, tables, run, self._penalties).sum() for beta in betas]) - betas * self._floor
        )

    def _averages(self, betas: np.ndarray, correlations: bool, run: Runner) -> Averages:
        return stacked(self._averages_at(beta, correlations, run) for beta in betas)

    def _averages_at(self, beta: float, correlations: bool, run: Runner) -> Averages:
        log_weights, energies, variances = self._forward(beta, self._tables(3), run, self._penalties)
        found = {
            "log_z": log_weights.sum() - beta * self._floor,
            "energy": energies.sum() + self._floor,
            "energy_variance": variances[self._widths == 0].sum(),
            "unit_mean": np.zeros(len(self.problem)),
        }
        if self.problem.fields.any():
            found["unit_mean"] = self._unit_means(beta, run, self._penalties)
        if self._counts:
            found["count_up"] = self._count_up(beta, run)
        if correlations and self._correlates:
            rows = np.array([self._correlations(beta, run, found["unit_mean"], i) for i in range(len(self.problem))])
            found["correlation"] = (rows + rows.T) / 2
        return found

    def _unit_means(self, beta: float, run: Runner, penalties: np.ndarray) -> np.ndarray:
        marginals, means = np.empty(self._space), np.empty(len(self.problem))
        for first, last, chances in self._backward(beta, run, penalties):
            kernels.spread_marginals(self._tree, first, last, chances, marginals, means, _places())
        return means

    def _correlations(self, beta: float, run: Runner, means: np.ndarray, unit: int) -> np.ndarray:
        """<s_unit s_j> for all j, from the means with that spin held up."""
        penalties = self._penalties.copy()
        penalties[unit] = np.inf, 0
        row = (1 + means[unit]) * self._unit_means(beta, run, penalties) - means
        row[unit] = 1
        return row

    def _count_up(self, beta: float, run: Runner) -> np.ndarray:
        """The distribution of the number of visible spins that are up, from its Fourier transform."""
        chances = np.empty(self._tree.records[-1] + WIDTH)
        self._forward(beta, self._tables(), run, self._penalties, chances, (0, len(self.problem)))
        counted = self.problem.visible.astype(np.int64)
        n_counts = counted.sum() + 1

        def transform(first: int) -> np.ndarray:
            angles = np.outer([0, -2 * np.pi / n_counts], first + np.arange(WIDTH))
            phases = np.stack([np.cos(angles), np.sin(angles)], axis=1)
            result = phases[0].copy()
            scratch = aligned_zeros(2 * WIDTH * self._space, float), aligned_zeros(4 * WIDTH * CHUNK, float), _places()
            kernels.mean_phases(self._tree, chances, counted, phases, result, *scratch)
            return result[0] + 1j * result[1]

        return np.fft.irfft(np.concatenate(list(run.map(transform, range(0, n_counts // 2 + 1, WIDTH)))), n_counts)

    def _sample(self, beta: float, n: int, rng: np.random.Generator, run: Runner) -> np.ndarray:
        spins = np.empty((n, len(self.problem)), np.int8)

        def draw(first: int, last: int, chances: np.ndarray, job: tuple[slice, np.random.Generator]) -> None:
            rows = spins[job[0]]
            kernels.draw_spins(self._tree, first, last, chances, job[1].random((last - first, len(rows))), rows)

        for first, last, chances in self._backward(beta, run, self._penalties):
            jobs = sample_jobs(n, max(1, min(4096, 2**18 // (last - first))), rng)
            list(run.map(partial(draw, first, last, chances), jobs))
        return spins

    def _ground(self, run: Runner) -> np.ndarray:
        # At zero temperature every chance is 0 or 1, so the random numbers do not matter.
        return self._sample(np.inf, 1, np.random.default_rng(0), run)[0]
