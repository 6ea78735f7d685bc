"""What `thermodynamics` measures on the chains, summed by group."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.seeds import generator
from boltzsim.core.threads import serial_blas
from boltzsim.estimates.jackknife import GROUPS, Sums, leave_one_out
from boltzsim.models import EnergyModel
from boltzsim.samplers.observers import Observables, Observer, first_batch_size
from boltzsim.samplers.replicas import Record, Replicas, independent_spins

_BATCH_BYTES = 2**25
_TRIAL_CHAINS = 8


class Probe:
    """Moments of the energy and the magnetization, and from states: unit means, correlations and observables."""

    def __init__(self, model: EnergyModel, observe: Observables, correlations: bool, n_kT: int) -> None:
        self.model, self.correlations = model, correlations
        self.observers = [Observer(name, function) for name, function in observe.items()]
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.across_chains: set[str] = set()
        for observer in self.observers:
            self._try(observer)
        self._n_values = model.n_units * (1 + model.n_units * correlations)
        self._n_values += 2 * sum(int(np.prod(shape)) for shape in self.shapes.values())
        self._n_kT = n_kT

    def require_memory(self) -> None:
        """Refuse, before sampling starts, more averages than can be kept for every group."""
        what = f"{self._n_values:,} averages with errors at {self._n_kT} temperatures"
        require_memory(32 * GROUPS * self._n_kT * self._n_values, what, "ask for fewer, or at fewer kT in one call")

    def _try(self, observer: Observer) -> None:
        """Find the shape of its values, and whether a chain's depend on the other chains, as overlaps do."""
        draws, rng = first_batch_size(_TRIAL_CHAINS), generator(0)
        spins = independent_spins(rng, 2 * _TRIAL_CHAINS * draws, self.model.n_units, None)
        first, second = self.model.from_spins(spins).reshape(2, _TRIAL_CHAINS, draws, -1)
        second[0] = first[0]
        values, others = observer(first), observer(second)
        self.shapes[observer.name] = values.shape[(observer.draw_axis or 0) + 1 :]
        own = observer.draw_axis and len(values) == _TRIAL_CHAINS
        if not (own and np.allclose(values[0], others[0], equal_nan=True)):
            self.across_chains.add(observer.name)

    @property
    def seconds_per_state(self) -> float:
        """Roughly what it costs to take one state into the sums."""
        n = self.model.n_units
        return 1e-9 * (20 + n * (2 + 4 * len(self.observers) + 0.03 * n * self.correlations))

    def plan(self, replicas: Replicas, n_watched: int, sweeps: int, fewest_batches: int) -> tuple[int, int, int, int]:
        """How to record about `sweeps` sweeps: the batches, and each one's draws, thinning and states."""
        thin, draws_at_most = series_thinning(replicas)
        seconds = n_watched * replicas.n_ladders * self.seconds_per_state
        # States cost far more than sweeps, and get a quarter of the time unless the user asked for something of them.
        share = 1.0 if self.observers or self.correlations else 0.25
        states = np.clip(share * sweeps * replicas.sweep_seconds / 2 / seconds, 1, sweeps / thin)
        in_memory = max(1, _BATCH_BYTES // (8 * n_watched * replicas.n_ladders * self.model.n_units))
        fewest_batches = GROUPS if self.across_chains else fewest_batches
        batches = even_batches(max(fewest_batches, sweeps / thin / draws_at_most, states / in_memory), fewest_batches)
        each = max(1, int(states / batches))
        return batches, each * max(1, round(sweeps / thin / batches / each)), thin, each


def series_thinning(replicas: Replicas) -> tuple[int, int]:
    """Sweeps for each draw, so that summing costs less than sampling; and the most draws to hold at once."""
    thin = int(np.clip(2e-7 * replicas.betas.size / replicas.sweep_seconds, 1, 8))
    return thin, max(1, 2**18 // replicas.betas.size)


def even_batches(wanted: float, multiple: int) -> int:
    return multiple * int(np.ceil(wanted / multiple))


class Tally:
    """A probe's weighted sums, of shape (group, kT, ...), and the weight behind each."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self.sums: Sums = {}
        self.counts: Sums = {}
        self.draws = np.zeros(2)

    def add(self, record: Record, weights: np.ndarray, progress: float) -> None:
        """Take in a batch of chains with `weights` of shape (kT, chain), made at `progress` (0 to 1) of the run."""
        shape = (*weights.shape, -1)
        energy = record.energy[np.searchsorted(record.rungs, record.watched)].reshape(shape)
        self._add_all({"energy": energy, "energy2": energy * energy}.items(), weights, progress)
        self.add_magnetization(record.magnetization.reshape(shape), weights, progress)
        self.add_states(record.state.reshape(*shape, self._probe.model.n_units), weights, progress)

    def add_magnetization(self, m: np.ndarray, weights: np.ndarray, progress: float) -> None:
        squared = m * m
        self._add_all({"m": m, "abs_m": abs(m), "m2": squared, "m4": squared * squared}.items(), weights, progress)
        self.draws[0] += m[0].size

    def add_states(self, spins: np.ndarray, weights: np.ndarray, progress: float) -> None:
        """`spins` is ±1, (kT, chain, draw, unit)."""
        probe, (n_kT, chains, draws, n_units) = self._probe, spins.shape
        self.draws[1] += chains * draws
        self._add_all([("unit_mean", spins)], weights, progress)
        if probe.correlations:
            width = min(chains, GROUPS)
            rows = (spins * np.sqrt(weights, dtype=np.float32)[..., None, None]).reshape(
                n_kT, -1, width, draws, n_units
            )
            rows = rows.transpose(2, 0, 1, 3, 4).reshape(width, n_kT, -1, n_units)
            with serial_blas:
                products = rows.swapaxes(2, 3) @ rows
            self._store("correlation", products, draws * _by_group(weights), _first_group(width, progress))
        states = probe.model.from_spins(spins)
        for observer in probe.observers:
            values = np.stack([observer(batch) for batch in states]).astype(np.float64)
            if not np.isfinite(values).all():
                raise InputError(f"observe[{observer.name!r}] returned a value that is not finite")
            if observer.name in probe.across_chains:
                # Such values tie the chains together, so only stretches of time are independent.
                together = values.reshape(n_kT, 1, -1, *probe.shapes[observer.name])
                self._add_all(_powers(observer.name, together), np.ones((n_kT, 1)), progress)
            else:
                self._add_all(_powers(observer.name, values), weights, progress)

    def _add_all(self, series: Any, weights: np.ndarray, progress: float) -> None:
        for name, values in series:
            totals = values.sum(axis=2, dtype=np.int32 if values.dtype == np.int8 else None)
            sums = _by_group(totals * weights.reshape(weights.shape + (1,) * (totals.ndim - 2)))
            self._store(name, sums, values.shape[2] * _by_group(weights), _first_group(len(sums), progress))

    def _store(self, name: str, sums: np.ndarray, counts: np.ndarray, first_group: int) -> None:
        for kept, new in ((self.sums, sums), (self.counts, counts)):
            if name not in kept:
                kept[name] = np.zeros((GROUPS, *new.shape[1:]))
            kept[name][first_group : first_group + len(new)] += new

    @staticmethod
    def means(tallies: list["Tally"]) -> tuple[Sums, tuple[float, float]]:
        """Replicates of each mean over all the tallies, and the numbers of draws behind them."""
        means = {}
        for name in tallies[0].sums:
            sums = leave_one_out(np.sum([tally.sums[name] for tally in tallies], axis=0))
            counts = leave_one_out(np.sum([tally.counts[name] for tally in tallies], axis=0))
            means[name] = sums / np.maximum(counts, 1e-300).reshape(counts.shape + (1,) * (sums.ndim - 2))
        energies, states = np.sum([tally.draws for tally in tallies], axis=0)
        return means, (energies, states)


def _powers(name: str, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield f"observed {name}", values
    yield f"squared {name}", values * values


def _by_group(values: np.ndarray) -> np.ndarray:
    """From (kT, chain, ...) to sums of shape (group, kT, ...)."""
    n_kT, chains = values.shape[:2]
    return values.reshape(n_kT, -1, min(chains, GROUPS), *values.shape[2:]).sum(axis=1).swapaxes(0, 1)


def _first_group(width: int, progress: float) -> int:
    """Fewer chains than groups fill one set of groups after another as the run goes on."""
    return width * int(progress * (GROUPS // width))
