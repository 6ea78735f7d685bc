"""Variable elimination (Dechter, Artificial Intelligence 113, 41, 1999): the transfer matrix, for any graph.

Step v sums out spin s_v, and leaves a table over its scope S, the spins that it is then joined to:

    f_v(s_S) = Σ_{s_v} exp[β s_v (h_v + Σ_{j in S} J_vj s_j)] Π_c f_c,

where the children c are the earlier steps whose tables are still unused and hold s_v. Z is the product of the tables
with no scope. The terms of each sum give P(s_v up | s_S), so a pass back gives the means and independent samples.
With max for Σ it gives a ground state.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from boltzsim.exact.ordering import SECONDS_PER_ENTRY, find_order, search_seconds
from boltzsim.exact.solver import Averages, Problem, Request, Runner, Solver, TooCostly, sample_jobs, stacked
from boltzsim.kernels.exact import elimination as kernels
from boltzsim.kernels.graphs.min_fill import Order

# Conditional probabilities kept at once for the pass back. Past this, earlier steps are done again for each segment.
SEGMENT_ENTRIES = 2**27

# Steps are grouped into jobs of about this many entries, and one of `_SHARED_WIDTH` or more is split among threads.
_ENTRIES_PER_JOB, _SHARED_WIDTH = 2**22, 17
# The cost of a step, of each child in an entry, and of one batch of `_count_up`, in table entries and in passes.
_STEP_IN_ENTRIES, _CHILD_IN_ENTRIES, _TRANSFORM_IN_PASSES = 50, 0.2, 5
_SECONDS_TO_START, _SECONDS_TO_ALLOCATE, _SECONDS_TO_DRAW, _SECONDS_PER_NEIGHBOUR = 1e-4, 4e-9, 20e-9, 2e-9
_BYTES_PER_STEP, _MAX_TRANSFORM_BYTES = 200.0, 2**31
# A rival's cost past this says nothing to the user, who is told that no order was found.
_HOPELESS_SECONDS = 1e15


def _cuts(cumulative: np.ndarray, size: int) -> np.ndarray:
    """Steps that split a cumulative count into runs of about `size`, with the first and the last."""
    return np.unique(np.append(np.searchsorted(cumulative, np.arange(0, cumulative[-1], size)), len(cumulative) - 1))


class Elimination(Solver):
    name = "elimination"

    def __init__(self, problem: Problem, request: Request, order: Order) -> None:
        super().__init__(problem)
        self._tree = tree = kernels.tree_of(order)
        self._widths = widths = np.diff(tree.starts)
        self.size = f"tables of up to 2^{widths.max()} entries"
        # The energy of each spin down and up, above the lower of the two: a strong field then costs no precision.
        self._penalties = abs(problem.fields)[:, None] + problem.fields[:, None] * [1, -1]
        self._floor = -abs(problem.fields).sum()
        parents = tree.scopes[tree.starts[1:][widths > 0] - 1]
        n_children = np.bincount(parents, minlength=len(problem))[tree.units]
        work = np.append(0, _STEP_IN_ENTRIES + 2.0**widths * (1 + _CHILD_IN_ENTRIES * (n_children - 1))).cumsum()
        self._segments = _cuts(tree.records, SEGMENT_ENTRIES)
        self._kept = int(np.diff(tree.records[self._segments]).max())
        wide = np.flatnonzero(widths >= _SHARED_WIDTH)
        self._jobs = np.unique(np.concatenate([_cuts(work, _ENTRIES_PER_JOB), self._segments, wide, wide + 1]))
        self._estimate(request, work * SECONDS_PER_ENTRY)

    @classmethod
    def offer(cls, problem: Problem, request: Request, seconds_to_beat: float) -> Self | None:
        rival = seconds_to_beat / request.n_temperatures
        if rival <= 2 * search_seconds(problem):
            return None
        request.require_time_to_plan(search_seconds(problem))
        if (order := find_order(problem, rival, request.seconds)) is None and rival > _HOPELESS_SECONDS:
            raise TooCostly(f"no order of elimination was found that fits the time limit of {request.seconds:.3g} s")
        return cls(problem, request, order) if order else None

    def _estimate(self, request: Request, elapsed: np.ndarray) -> None:
        """Set the cost, and which averages fit it, from the seconds that a pass takes to reach each step."""
        tree, n, repeats = self._tree, len(self.problem), request.n_temperatures
        space, entries = tree.size, int(tree.records[-1])
        forward = _SECONDS_TO_START + elapsed[-1] + _SECONDS_TO_ALLOCATE * space
        recorded = _SECONDS_TO_START + elapsed[self._segments].sum() + _SECONDS_TO_ALLOCATE * (space + entries)
        drawing = recorded + request.n_samples * (_SECONDS_TO_DRAW * n + _SECONDS_PER_NEIGHBOUR * len(tree.scopes))
        marginals = recorded + 2 * forward
        n_transforms = (self.problem.visible.sum() + 1) // 2 // kernels.ANGLES_AT_ONCE + 1
        counting = n_transforms * _TRANSFORM_IN_PASSES * forward
        counting_bytes = 8.0 * (2 * n_transforms * kernels.ANGLES_AT_ONCE * space + entries)
        self._counts = self._correlates = False
        self.memory = 8.0 * space + _BYTES_PER_STEP * n + 8.0 * self._kept * (request.task != "log_z")
        seconds = {"log_z": forward, "ground": recorded, "sample": drawing}.get(request.task, 2 * forward + marginals)
        if request.task == "moments":
            self._counts = counting_bytes <= _MAX_TRANSFORM_BYTES and counting * repeats <= request.seconds_for_extras
            self._correlates = request.correlations and n * marginals * repeats <= request.seconds / 2
            self.complete = self._counts and self._correlates == request.correlations
            seconds += self._counts * counting + self._correlates * n * marginals
            seconds += drawing * (request.n_samples > 0 and not self.complete)
            self.memory += 8.0 * (3 * space + 2 * n * repeats)
            self.memory += self._counts * counting_bytes + self._correlates * 24.0 * n * n * repeats
        self.seconds = seconds * repeats

    def _pass(self, beta: float, n_rows: int = 1, n_chances: int = 0) -> kernels.Pass:
        """Fresh space for a pass that records no probabilities until `chances_from` is lowered."""
        tables, chances = kernels.new_tables(n_rows, self._tree.size), kernels.new_tables(1, n_chances)[0]
        shifts = np.zeros((n_rows, len(self.problem)))
        return kernels.Pass(float(beta), self._penalties, tables, shifts, chances, int(self._tree.records[-1]))

    def _forward(self, state: kernels.Pass, run: Runner, last: float = np.inf) -> np.ndarray:
        """Eliminate up to step `last`. Returns the first entry of each table: a row of them adds up to the total."""
        for start, stop in pairwise(self._jobs[self._jobs <= last].tolist()):
            width = int(self._widths[start])
            n_shares = max(run.workers.threads, 2**width // _ENTRIES_PER_JOB) if width >= _SHARED_WIDTH else 1
            jobs = [(start, stop, share, n_shares) for share in range(n_shares)]
            list(run.map(partial(kernels.sum_out, self._tree, state), jobs))
        return state.shifts

    def _backward(self, beta: float, run: Runner, penalties: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
        """Short runs of steps from the last to the first, each with its P(s_v up | scope)."""
        state, records = self._pass(beta, n_chances=self._kept), self._tree.records
        for first, last in reversed(list(pairwise(self._segments.tolist()))):
            self._forward(state._replace(penalties=penalties, chances_from=int(records[first])), run, last)
            for start, stop in reversed(list(pairwise(self._jobs[(first <= self._jobs) & (self._jobs <= last)]))):
                run.deadline.check()
                yield start, stop, state.chances[records[start] - records[first] :]

    def _log_z(self, betas: np.ndarray, run: Runner) -> np.ndarray:
        state = self._pass(0.0)
        return np.array([self._forward(state._replace(beta=beta), run).sum() - beta * self._floor for beta in betas])

    def _averages(self, betas: np.ndarray, correlations: bool, run: Runner) -> Averages:
        return stacked(self._averages_at(beta, correlations, run) for beta in betas)

    def _averages_at(self, beta: float, correlations: bool, run: Runner) -> Averages:
        log_weights, energies, variances = self._forward(self._pass(beta, n_rows=3), run)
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
        marginals, means = np.empty(self._tree.size), np.empty(len(self.problem))
        for first, last, chances in self._backward(beta, run, penalties):
            kernels.spread_marginals(self._tree, first, last, chances, marginals, means)
        return means

    def _correlations(self, beta: float, run: Runner, means: np.ndarray, unit: int) -> np.ndarray:
        """<s_i s_j> = (1 + <s_i>) <s_j | s_i up> - <s_j>, for i = `unit` and all j."""
        penalties = self._penalties.copy()
        penalties[unit] = np.inf, 0
        row = (1 + means[unit]) * self._unit_means(beta, run, penalties) - means
        row[unit] = 1
        return row

    def _count_up(self, beta: float, run: Runner) -> np.ndarray:
        """The distribution of the number of visible spins that are up, from its Fourier transform."""
        state, n_counts = self._pass(beta, n_chances=self._tree.records[-1]), self.problem.visible.sum() + 1
        self._forward(state._replace(chances_from=0), run)
        batch = np.arange(kernels.ANGLES_AT_ONCE)
        angles = (-2 * np.pi / n_counts * (first + batch) for first in range(0, n_counts // 2 + 1, len(batch)))
        transform = partial(kernels.characteristic_function, self._tree, state.chances, self.problem.visible)
        return np.fft.irfft(np.concatenate(list(run.map(transform, angles))), n_counts)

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
        # At zero temperature every probability is 0 or 1, so the random numbers do not matter.
        return self._sample(np.inf, 1, np.random.default_rng(0), run)[0]
