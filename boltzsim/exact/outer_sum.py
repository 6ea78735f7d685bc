"""What enumeration and the layer sum share: Z = Σ_o Σ_i exp(-β E[o, i]) Z_rest(o, i).

The spins fall into three groups. The states i of the inner ones are tabulated once, the states o of the outer ones are
listed batch by batch, and each solver sums over the rest in its own way. E[o, i] is the energy of the first two groups,
and the local field on the rest is a term from o plus a term from i. A sample draws o, then i, then the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from boltzsim.exact.solver import Averages, Request, Runner, Solver, power_of_two, sample_jobs, stacked

# Bytes for a batch's arrays, and for each outer state's weight while sampling.
BATCH_BYTES, _BYTES_PER_OUTER = 2.0**26, 32


def spin_rows(n_spins: int, numbers: np.ndarray | None = None) -> np.ndarray:
    """The states with these numbers, by default all, as rows of float ±1."""
    numbers = np.arange(2**n_spins) if numbers is None else numbers
    return (numbers[:, None] >> np.arange(n_spins) & 1) * 2.0 - 1.0


def own_energies(spins: np.ndarray, couplings: np.ndarray, fields: np.ndarray | float) -> np.ndarray:
    return -np.einsum("ij,ij->i", spins @ couplings / 2 + fields, spins)


def draw_columns(weights: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of `rows`, a column drawn in proportion to that row of `weights`."""
    cumulative = weights.cumsum(axis=1)
    thresholds = rng.random(len(rows)) * cumulative[rows, -1]
    columns = np.zeros(len(rows), np.int64)
    # A binary search in all rows at once: their length is a power of two.
    for bit in reversed(range(weights.shape[1].bit_length() - 1)):
        columns += (cumulative[rows, columns + (1 << bit) - 1] <= thresholds) << bit
    return columns


class Tally(NamedTuple):
    """Averages over some states. Energies count from the `lowest`, so that nothing cancels however cold it is."""

    lowest: float
    log_weight: float  # ln Σ exp(-β (E - lowest))
    excess: float  # <E> - lowest
    variance: float
    means: Averages


def pooled(beta: float, lowest: np.ndarray, sums: np.ndarray, means: Callable[[np.ndarray], Averages]) -> Tally:
    """The tally of several sets of states, from each one's lowest energy and its log weight, excess and variance.

    `means` is given the sets' probabilities.
    """
    rises = lowest - lowest.min()
    logs, excesses = sums[0] - beta * rises, sums[1] + rises
    weights = np.exp(logs - logs.max())
    chances, log_weight = weights / weights.sum(), logs.max() + np.log(weights.sum())
    gaps = excesses - (excess := chances @ excesses)
    return Tally(lowest.min(), log_weight, excess, chances @ sums[2] + chances * gaps @ gaps, means(chances))


def _merged(a: Tally, b: Tally, beta: float) -> Tally:
    both, names = np.array([a[:4], b[:4]]).T, a.means
    return pooled(beta, both[0], both[1:], lambda p: {key: p[0] * a.means[key] + p[1] * b.means[key] for key in names})


class OuterSum(Solver, ABC):
    """`_units` lists the inner spins, the outer ones and the rest. `energies` and `rest` come from `_energies`."""

    _units: np.ndarray
    _n_inner: int
    _n_outer: int
    # Outer states in a job of ln Z and in one of averages, and samples in a job.
    _batch: int
    _tally_batch: int
    _sample_batch: int

    @abstractmethod
    def _prepare(self) -> None:
        """Call `_tabulate`, and build any other tables. Estimating the cost does not need them."""

    @abstractmethod
    def _minima(self, energies: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """[o, i]: the lowest energy over the rest."""

    @abstractmethod
    def _weights(self, energies: np.ndarray, rest: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """`logs` and `weights`, such that exp(logs[o]) weights[o, i] is the sum of exp(-β E) over the rest."""

    @abstractmethod
    def _tallies(self, betas: np.ndarray, correlations: bool, outers: np.ndarray) -> list[Tally]:
        """For each temperature, the tally of all states with these outer ones."""

    @abstractmethod
    def _draw_rest(self, rest: np.ndarray, o: np.ndarray, i: np.ndarray, beta: float, rng: Any) -> np.ndarray:
        """The rest given each pair (o, i), or with no `rng` its lowest state."""

    def _plan_samples(self, request: Request) -> float:
        """Count the memory for sampling, and return how many outer states are summed again to draw from."""
        self.memory += _BYTES_PER_OUTER * power_of_two(self._n_outer)
        return min(request.n_samples, power_of_two(self._n_outer) + request.n_samples / self._sample_batch)

    def _tabulate(self, couplings: np.ndarray) -> None:
        """`couplings` has a row for at least the inner and outer spins, in the order of `_units`."""
        self._couplings, self._fields = couplings[:, self._units], self.problem.fields[self._units]
        n_listed, self._places = self._n_inner + self._n_outer, np.argsort(self._units)
        self._groups = inner, _, rest = slice(self._n_inner), slice(self._n_inner, n_listed), slice(n_listed, None)
        self._inner_spins = spin_rows(self._n_inner)
        self._inner_energies = own_energies(self._inner_spins, self._couplings[inner, inner], self._fields[inner])
        self._inner_fields = self._inner_spins @ self._couplings[inner, rest]

    def _energies(self, outers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E[o, i], and the local fields on the rest without the inner spins' term."""
        (inner, outer, rest), couplings, spins = self._groups, self._couplings, spin_rows(self._n_outer, outers)
        energies = spins @ -couplings[outer, inner] @ self._inner_spins.T
        energies += self._inner_energies
        energies += own_energies(spins, couplings[outer, outer], self._fields[outer])[:, None]
        return energies, spins @ couplings[outer, rest] + self._fields[rest]

    def _outer_log_weights(self, beta: float, outers: np.ndarray) -> np.ndarray:
        logs, weights = self._weights(*self._energies(outers), beta)
        return logs + np.log(weights.sum(axis=1))

    def _states(self, outers: np.ndarray, i: np.ndarray, rest_spins: np.ndarray) -> np.ndarray:
        groups = self._inner_spins[i], spin_rows(self._n_outer, outers), rest_spins
        return np.hstack(groups, dtype=np.int8, casting="unsafe")[:, self._places]

    def _batches(self, size: int) -> Iterator[np.ndarray]:
        n_states = 2**self._n_outer
        return (np.arange(start, min(start + size, n_states)) for start in range(0, n_states, size))

    def _log_z(self, betas: np.ndarray, run: Runner) -> np.ndarray:
        self._prepare()
        log_z = np.full(len(betas), -np.inf)
        jobs = ((k, outers) for k in range(len(betas)) for outers in self._batches(self._batch))
        for k, logs in run.map(lambda job: (job[0], self._outer_log_weights(betas[job[0]], job[1])), jobs):
            log_z[k] = np.logaddexp.reduce(logs, initial=log_z[k])
        return log_z

    def _averages(self, betas: np.ndarray, correlations: bool, run: Runner) -> Averages:
        self._prepare()
        tallies: list[Tally] = []
        # Temperatures share work within a group, which stays small so that each job is short.
        for group in np.array_split(betas, -(-len(betas) // (1 if correlations else 8))):
            batches = run.map(partial(self._tallies, group, correlations), self._batches(self._tally_batch))
            sums = next(batches)
            for more in batches:
                sums = list(map(_merged, sums, more, group, strict=True))
            tallies += sums
        lowest, log_weight, excess, variance = np.array([tally[:4] for tally in tallies]).T
        found = stacked(tally.means for tally in tallies)
        found["unit_mean"] = found["unit_mean"][:, self._places]
        if correlations:
            found["correlation"] = found["correlation"][:, self._places[:, None], self._places]
            np.einsum("kii->ki", found["correlation"])[...] = 1
        return found | {"log_z": log_weight - betas * lowest, "energy": lowest + excess, "energy_variance": variance}

    def _sample(self, beta: float, n: int, rng: np.random.Generator, run: Runner) -> np.ndarray:
        self._prepare()
        logs = np.concatenate(list(run.map(partial(self._outer_log_weights, beta), self._batches(self._batch))))
        outers = draw_columns(np.exp(logs - logs.max())[None], np.zeros(n, np.int64), rng)
        # Samples that share an outer state share the work on it.
        order, spins = np.argsort(outers, kind="stable"), np.empty((n, len(self.problem)), np.int8)

        def fill(job: tuple[slice, np.random.Generator]) -> None:
            rows, own_rng = order[job[0]], job[1]
            distinct, o = np.unique(outers[rows], return_inverse=True)
            energies, rest = self._energies(distinct)
            i = draw_columns(self._weights(energies, rest, beta)[1], o, own_rng)
            spins[rows] = self._states(outers[rows], i, self._draw_rest(rest, o, i, beta, own_rng))

        list(run.map(fill, sample_jobs(n, self._sample_batch, rng)))
        return spins

    def _ground(self, run: Runner) -> np.ndarray:
        def lowest(outers: np.ndarray) -> tuple[float, np.ndarray]:
            energies, rest = self._energies(outers)
            minima = self._minima(energies, rest)
            o, i = np.unravel_index([minima.argmin()], minima.shape)
            return minima[o, i][0], self._states(outers[o], i, self._draw_rest(rest, o, i, np.inf, None))[0]

        self._prepare()
        return min(run.map(lowest, self._batches(self._batch)), key=lambda found: found[0])[1]
