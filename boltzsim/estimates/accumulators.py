"""What is measured on the chains, and its weighted sums by jackknife group: ⟨f⟩ = Σ w f / Σ w."""

from typing import Any

import numpy as np

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.seeds import generator
from boltzsim.core.threads import serial_blas
from boltzsim.estimates.jackknife import GROUPS, Sums, leave_one_out
from boltzsim.models import EnergyModel
from boltzsim.models.conditional import Conditional
from boltzsim.samplers.observers import Observables, Observer, first_batch_size
from boltzsim.samplers.replicas import Record, Replicas, independent_spins

_BATCH_BYTES = 2**25
_TRIAL_CHAINS = 8


class Measurements:
    """Moments of the energy and the magnetization, and from states: unit means, correlations and observables.

    An observable is summed as (value - centre) / size, so that one of 1e9 ± 1, or of 1e-200, keeps its variance.
    """

    def __init__(self, model: EnergyModel, given: Conditional, observe: Observables, correlations: bool) -> None:
        self.model, self.correlations, self.symmetric = model, correlations, given.symmetric
        self.observers = [Observer(name, function) for name, function in observe.items()]
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.across_chains: set[str] = set()
        self.centres: Sums = {}
        self.sizes: Sums = {}
        for observer in self.observers:
            self._try(observer, given.held)

    def require_memory(self, n_kT: int) -> None:
        """Refuse, before sampling starts, more averages than can be kept for every group."""
        count = self.model.n_units * (1 + self.model.n_units * self.correlations)
        count += 2 * sum(int(np.prod(shape)) for shape in self.shapes.values())
        what = f"{count:,} averages with errors at {n_kT} temperatures"
        require_memory(32 * GROUPS * n_kT * count, what, "ask for fewer, or at fewer kT in one call")

    def _try(self, observer: Observer, held: np.ndarray) -> None:
        """Find the shape of its values, and whether a chain's depend on the other chains, as overlaps do."""
        draws = first_batch_size(_TRIAL_CHAINS)
        spins = np.where(held, held, independent_spins(generator(0), 2 * _TRIAL_CHAINS * draws, len(held), None))
        first, second = self.model.from_spins(spins).reshape(2, _TRIAL_CHAINS, draws, -1)
        second[0] = first[0]
        values, others = observer(first), observer(second)
        self.shapes[observer.name] = values.shape[(observer.draw_axis or 0) + 1 :]
        own = observer.draw_axis and len(values) == _TRIAL_CHAINS
        if not (
            own
            and np.allclose(values[0], others[0], rtol=1e-13 if values.itemsize > 4 else 1e-5, atol=0, equal_nan=True)
        ):
            self.across_chains.add(observer.name)

    def centre_on(self, spins: np.ndarray) -> None:
        """Take each observable's centre and size from some likely states, as (state, unit)."""
        batch = np.resize(spins, (_TRIAL_CHAINS, first_batch_size(_TRIAL_CHAINS), spins.shape[1]))
        for observer in self.observers:
            values = self._finite(observer, batch).reshape(-1, *self.shapes[observer.name])
            size = abs(values - values[0]).max(axis=0)
            self.centres[observer.name] = values[0]
            self.sizes[observer.name] = np.where(size > 0, size, np.where(values[0], abs(values[0]), 1))

    def _finite(self, observer: Observer, spins: np.ndarray) -> np.ndarray:
        values = observer(self.model.from_spins(spins)).astype(np.float64)
        if not np.isfinite(values).all():
            raise InputError(f"observe[{observer.name!r}] returned a value that is not finite")
        return values

    def observed(self, observer: Observer, spins: np.ndarray) -> np.ndarray:
        """Its centred values on a (chain, draw, unit) batch."""
        return (self._finite(observer, spins) - self.centres[observer.name]) / self.sizes[observer.name]

    def plan(self, replicas: Replicas, n_watched: int, sweeps: int, fewest_batches: int) -> tuple[int, int, int, int]:
        """How to record about `sweeps` sweeps: the batches, and each one's draws, thinning and states."""
        n, (thin, draws_at_most) = self.model.n_units, series_thinning(replicas)
        seconds_per_state = 1e-9 * (20 + n * (2 + 4 * len(self.observers) + 0.03 * n * self.correlations))
        # States cost far more than sweeps, and get an eighth of the time unless the user asked for something of them.
        seconds = (0.5 if self.observers or self.correlations else 0.125) * sweeps * replicas.sweep_seconds
        states = np.clip(seconds / (n_watched * replicas.n_ladders * seconds_per_state), 1, sweeps / thin)
        in_memory = max(1, _BATCH_BYTES // (8 * n_watched * replicas.n_ladders * n))
        fewest_batches = GROUPS if self.across_chains else fewest_batches
        batches = rounded_up(max(fewest_batches, sweeps / thin / draws_at_most, states / in_memory), fewest_batches)
        each = max(1, int(states / batches))
        return batches, each * max(1, round(sweeps / thin / batches / each)), thin, each


def series_thinning(replicas: Replicas) -> tuple[int, int]:
    """Sweeps for each draw, so that summing costs less than sampling; and the most draws to hold at once."""
    thin = int(np.clip(2e-7 * replicas.betas.size / replicas.sweep_seconds, 1, 8))
    return thin, max(1, 2**18 // replicas.betas.size)


def rounded_up(wanted: float, multiple: int) -> int:
    return multiple * int(np.ceil(wanted / multiple))


class Accumulator:
    """Weighted sums of shape (group, kT, ...), and the weight behind each.

    A group is a set of chains. With fewer chains than groups, it is one chain during one stretch of the run, so each
    batch comes with its `progress`, from 0 to 1.
    """

    def __init__(self, measurements: Measurements, rng: np.random.Generator) -> None:
        self._measurements, self._rng = measurements, rng
        self.sums: Sums = {}
        self.counts: Sums = {}
        self.draws = np.zeros(2)  # of the totals, and of whole states

    def add(self, record: Record, weights: np.ndarray, progress: float) -> None:
        """Take in a batch of chains with `weights` of shape (kT, chain)."""
        shape = (*weights.shape, -1)
        energy = record.energy[np.searchsorted(record.rungs, record.watched)].reshape(shape)
        self._add_totals(energy, record.magnetization.reshape(shape), weights, progress)
        self._add_states(record.state.reshape(*shape, record.state.shape[-1]), weights, progress)

    def add_draws(self, energy: np.ndarray, spins: np.ndarray, weights: np.ndarray, progress: float) -> None:
        """Take in whole states, (kT, chain, draw, unit), with their energies."""
        visible = spins[..., : self._measurements.model.n_visible]
        self._add_totals(energy, visible.sum(axis=-1, dtype=np.int32) / visible.shape[-1], weights, progress)
        self._add_states(spins, weights, progress)

    def _add_totals(self, energy: np.ndarray, m: np.ndarray, weights: np.ndarray, progress: float) -> None:
        m2 = m * m
        series = {"energy": energy, "energy2": energy * energy, "m": m, "abs_m": abs(m), "m2": m2, "m4": m2 * m2}
        self._add_series(series, weights, progress)
        self.draws[0] += m[0].size

    def _add_states(self, spins: np.ndarray, weights: np.ndarray, progress: float) -> None:
        """`spins` is ±1, (kT, chain, draw, unit)."""
        measurements, (n_kT, chains, draws, n_units) = self._measurements, spins.shape
        self.draws[1] += chains * draws
        self._add_series({"unit_mean": spins}, weights, progress)
        if measurements.correlations:
            width = min(chains, GROUPS)
            rows = spins * np.sqrt(weights, dtype=np.float32)[..., None, None]
            rows = np.moveaxis(rows.reshape(n_kT, -1, width, draws, n_units), 2, 0).reshape(width, n_kT, -1, n_units)
            with serial_blas:
                self._store("correlation", rows.swapaxes(2, 3) @ rows, draws * _by_group(weights), progress)
        if measurements.symmetric and measurements.observers:
            # Chains need not pass between a state and its mirror image, which are equally likely.
            spins = spins * (2 * self._rng.integers(2, size=(n_kT, chains, draws, 1), dtype=np.int8) - 1)
        for observer in measurements.observers:
            values, own = np.stack([measurements.observed(observer, batch) for batch in spins]), weights
            if observer.name in measurements.across_chains:
                # Such values tie the chains together, so only stretches of time are independent.
                values, own = values.reshape(n_kT, 1, -1, *measurements.shapes[observer.name]), np.ones((n_kT, 1))
            self._add_series(
                {f"observed {observer.name}": values, f"squared {observer.name}": values**2}, own, progress
            )

    def _add_series(self, series: dict[str, Any], weights: np.ndarray, progress: float) -> None:
        for name, values in series.items():
            totals = values.sum(axis=2, dtype=np.int32 if values.dtype == np.int8 else None)
            sums = _by_group(totals * weights.reshape(weights.shape + (1,) * (totals.ndim - 2)))
            self._store(name, sums, values.shape[2] * _by_group(weights), progress)

    def _store(self, name: str, sums: np.ndarray, counts: np.ndarray, progress: float) -> None:
        first = len(sums) * int(progress * (GROUPS // len(sums)))
        for kept, new in ((self.sums, sums), (self.counts, counts)):
            if name not in kept:
                kept[name] = np.zeros((GROUPS, *new.shape[1:]))
            kept[name][first : first + len(new)] += new

    @staticmethod
    def means(accumulators: list[Accumulator]) -> tuple[Sums, np.ndarray]:
        """Replicates of each mean over all the accumulators, and the numbers of draws behind them."""
        means = {}
        for name in accumulators[0].sums:
            sums = leave_one_out(sum(each.sums[name] for each in accumulators))  # type: ignore[arg-type]
            counts = leave_one_out(sum(each.counts[name] for each in accumulators))  # type: ignore[arg-type]
            counts = counts.reshape(counts.shape + (1,) * (sums.ndim - 2))
            # Leaving out a group that holds all the weight leaves only rounding errors.
            means[name] = np.where(counts > 1e-9 * counts[0], sums, sums[0]) / np.maximum(
                np.where(counts > 1e-9 * counts[0], counts, counts[0]), 1e-300
            )
        return means, np.sum([each.draws for each in accumulators], axis=0)


def _by_group(values: np.ndarray) -> np.ndarray:
    """From (kT, chain, ...) to sums of shape (group, kT, ...)."""
    n_kT, chains = values.shape[:2]
    return values.reshape(n_kT, -1, min(chains, GROUPS), *values.shape[2:]).sum(axis=1).swapaxes(0, 1)
