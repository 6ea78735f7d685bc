"""What the two enumerating solvers share: they list the states of some outer spins, and sum a block for each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from boltzsim.exact.solver import Averages, Runner, Solver, sample_jobs, stacked


def spin_rows(numbers: np.ndarray, n_spins: int) -> np.ndarray:
    """The lowest bits of each number as float ±1."""
    return (numbers[:, None] >> np.arange(n_spins) & 1) * 2.0 - 1.0


def own_energies(spins: np.ndarray, couplings: np.ndarray, fields: np.ndarray) -> np.ndarray:
    return -np.einsum("ij,ij->i", spins @ couplings / 2 + fields, spins)


def log_sum_exp(logs: np.ndarray) -> np.ndarray:
    """Along the last axis. Far quicker than SciPy's on small arrays, and to import."""
    top = logs.max(axis=-1)
    return top + np.log(np.exp(np.maximum(logs - top[..., None], -700)).sum(axis=-1))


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
    """Sums over some states. Energies count from the lowest one, so that nothing cancels however cold it is."""

    lowest: float
    log_weight: float
    excess: float
    variance: float
    means: Averages

    def merged(self, other: "Tally", beta: float) -> "Tally":
        low, high = (self, other) if self.lowest <= other.lowest else (other, self)
        rise = high.lowest - low.lowest
        log_high = high.log_weight - beta * rise
        log_weight = np.logaddexp(low.log_weight, log_high)
        p_low, p_high = np.exp(low.log_weight - log_weight), np.exp(log_high - log_weight)
        gap = rise + high.excess - low.excess
        return Tally(
            low.lowest,
            log_weight,
            p_low * low.excess + p_high * (rise + high.excess),
            p_low * low.variance + p_high * high.variance + (p_low * gap) * (p_high * gap),
            {name: p_low * mean + p_high * high.means[name] for name, mean in low.means.items()},
        )


class BlockSum(Solver, ABC):
    """Subclasses work on the spins in the order `_units`, and on batches of numbered outer states."""

    _units: np.ndarray
    _n_outer: int
    _batch: int
    _tally_batch: int
    _sample_batch: int

    @abstractmethod
    def _prepare(self) -> None:
        """Build the tables. Estimating the cost does not need them."""

    @abstractmethod
    def _log_weights(self, outers: np.ndarray, beta: float) -> np.ndarray:
        """ln Z of each outer state's block."""

    @abstractmethod
    def _tally(self, outers: np.ndarray, betas: np.ndarray, correlations: bool) -> list[Tally]:
        """One tally of all these blocks for each temperature."""

    @abstractmethod
    def _draw(self, outers: np.ndarray, beta: float, rng: np.random.Generator) -> np.ndarray:
        """A whole state for each of these outer states, which may repeat."""

    @abstractmethod
    def _lowest(self, outers: np.ndarray) -> tuple[float, np.ndarray]:
        """The lowest energy in these blocks, and its whole state."""

    def _batches(self, size: int) -> Iterator[np.ndarray]:
        n_states = 2**self._n_outer
        return (np.arange(start, min(start + size, n_states)) for start in range(0, n_states, size))

    def _log_z(self, betas: np.ndarray, run: Runner) -> np.ndarray:
        self._prepare()
        log_z = np.full(len(betas), -np.inf)
        jobs = ((k, outers) for k in range(len(betas)) for outers in self._batches(self._batch))
        for k, value in run.map(lambda job: (job[0], log_sum_exp(self._log_weights(job[1], betas[job[0]]))), jobs):
            log_z[k] = np.logaddexp(log_z[k], value)
        return log_z

    def _averages(self, betas: np.ndarray, correlations: bool, run: Runner) -> Averages:
        self._prepare()
        tallies: list[Tally] = []
        # Temperatures share work within a group, which stays small so that each job is short.
        for group in np.array_split(betas, -(-len(betas) // (1 if correlations else 8))):
            tallies += self._group_tallies(group, correlations, run)
        found = stacked(
            {
                "log_z": tally.log_weight - beta * tally.lowest,
                "energy": np.asarray(tally.lowest + tally.excess),
                "energy_variance": np.asarray(tally.variance),
                **tally.means,
            }
            for beta, tally in zip(betas, tallies, strict=True)
        )
        places = np.argsort(self._units)
        found["unit_mean"] = found["unit_mean"][:, places]
        if "correlation" in found:
            found["correlation"] = found["correlation"][:, places[:, None], places]
            np.einsum("kii->ki", found["correlation"])[...] = 1
        return found

    def _group_tallies(self, betas: np.ndarray, correlations: bool, run: Runner) -> list[Tally]:
        return reduce(
            lambda sums, more: list(map(Tally.merged, sums, more, betas)),
            run.map(lambda outers: self._tally(outers, betas, correlations), self._batches(self._tally_batch)),
        )

    def _sample(self, beta: float, n: int, rng: np.random.Generator, run: Runner) -> np.ndarray:
        self._prepare()
        logs = np.concatenate(list(run.map(lambda outers: self._log_weights(outers, beta), self._batches(self._batch))))
        outers = draw_columns(np.exp(logs - logs.max())[None], np.zeros(n, np.int64), rng)
        # Samples that share an outer state share the work on its block.
        order = np.argsort(outers, kind="stable")
        places = np.argsort(self._units)
        spins = np.empty((n, len(places)), np.int8)

        def fill(job: tuple[slice, np.random.Generator]) -> None:
            rows = order[job[0]]
            spins[rows] = self._draw(outers[rows], beta, job[1]).astype(np.int8)[:, places]

        list(run.map(fill, sample_jobs(n, self._sample_batch, rng)))
        return spins

    def _ground(self, run: Runner) -> np.ndarray:
        self._prepare()
        _, spins = min(run.map(self._lowest, self._batches(self._batch)), key=lambda found: found[0])
        return spins[np.argsort(self._units)].astype(np.int8)
