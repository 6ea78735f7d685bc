"""Sampled gradients: a batch of the data against chains, for RBMs and for general Boltzmann machines."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.kernels.learning.rbm_sweeps import Layer, Lists, Mixture, add_rows, jump_chains, sweep_rows, tally_rows
from boltzsim.kernels.simd.bits import LIST_SLACK
from boltzsim.kernels.simd.randomness import STREAM_SHAPE, seed_words
from boltzsim.kernels.simd.vectors import aligned, aligned_zeros
from boltzsim.learning.adam import Descent, float_rows, padded
from boltzsim.learning.objectives import clamped_moments, moments_from_products
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Machine, Moments
from boltzsim.learning.settings import Settings
from boltzsim.samplers.replicas import Replicas
from boltzsim.samplers.system import FullWeights

Arrays = dict[str, np.ndarray]

_ROWS_DRAWN_AT_ONCE = 2**14
_MOST_SUMMED_HIDDEN = 8
_CLAMPED_WARMUP = 4
_UPDATES_PER_JUMP = 4


class Gradient(Protocol):
    def measure(self, done: int) -> None:
        """Put the gaps for the update after `done` others into the descent."""

    def snapshot(self) -> Arrays: ...

    def restore(self, arrays: Arrays) -> None: ...


class Batches:
    """The indices of the rows for each update. They depend on nothing but the seed and the update's number."""

    def __init__(self, data: Observations, batch_size: int, seed: int) -> None:
        self._data, self._size, self._seed = data, batch_size, seed
        self._per_draw = -(-max(_ROWS_DRAWN_AT_ONCE, len(data.rows)) // batch_size)
        self._draw, self._rows = -1, np.empty((0, batch_size), np.intp)

    def __call__(self, done: int) -> np.ndarray:
        draw, place = divmod(done, self._per_draw)
        if draw != self._draw:
            rows = self._data.draw(self._per_draw * self._size, generator(self._seed, draw))
            self._draw, self._rows = draw, rows.reshape(self._per_draw, self._size)
        return self._rows[place]


def rungs_for(n_units: int) -> int:
    """The distance between hot and cold grows as the root of the size."""
    return int(np.clip(1.5 * np.sqrt(n_units), 6, 32))


class PersistentChains:
    """Ladders from independent 0/1 units with the given `means` down to the model; with one rung, plain chains."""

    def __init__(
        self,
        weights: np.ndarray,
        means: np.ndarray,
        n_ladders: int,
        n_rungs: int,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        betas = np.tile(np.linspace(1, 0, n_rungs)[::-1], (n_ladders, 1))
        reference = np.arctanh(np.clip(2 * means - 1, -0.98, 0.98)) if n_rungs > 1 else None
        self._replicas = Replicas(FullWeights(weights, 0 * means), betas, rng, workers, reference=reference, join=1.0)
        self.snapshot, self.restore = self._replicas.snapshot, self._replicas.restore

    def start_from(self, states: np.ndarray) -> None:
        self._replicas.set_states(np.repeat(2 * states.astype(np.int8) - 1, self._replicas.n_rungs, axis=0))

    def run(self, weights: np.ndarray, biases: np.ndarray, sweeps: int, inputs: np.ndarray | None = None) -> np.ndarray:
        """Sweep under these parameters, and return the 0/1 states at the cold end."""
        self._replicas.set_parameters(FullWeights(weights, biases), inputs)
        self._replicas.sweep(sweeps)
        return self._replicas.states()[0] > 0


def packed_rows(rows: np.ndarray) -> np.ndarray:
    packed = np.zeros((len(rows), padded(rows.shape[1]) // 8), np.uint8)
    packed[:, : -(-rows.shape[1] // 8)] = np.packbits(rows, axis=1, bitorder="little")
    return packed


def _lists(n_rows: int, longest: int) -> Lists:
    return Lists(aligned_zeros((n_rows, longest + LIST_SLACK), np.uint32), aligned_zeros(n_rows, np.uint32))


def _layer(n_rows: int, size: int, weights: np.ndarray, biases: np.ndarray) -> Layer:
    bits = aligned_zeros((n_rows, padded(size) // 8), np.uint8)
    return Layer(size, bits, _lists(n_rows, size), float_rows(n_rows, size), weights, biases)


class RestrictedGradient:
    """For an RBM. The batch and the chains are rows of one table, and both use the hidden units' probabilities.

    `batch(done)` gives packed rows of the data, and `starts` the chains' first visible states.
    """

    def __init__(
        self,
        descent: Descent,
        batch: Callable[[int], np.ndarray],
        starts: np.ndarray,
        settings: Settings,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._descent, self._batch, self._settings = descent, batch, settings
        machine, matrices, vectors = descent.machine(), descent.matrices, descent.vectors
        n_rows = settings.batch_size + settings.chains
        self._visible = _layer(n_rows, machine.n_visible, matrices.transposed, vectors.biases[: vectors.right])
        self._hidden = _layer(n_rows, machine.n_hidden, matrices.weights, vectors.biases[vectors.right :])
        self._by_unit = _lists(machine.n_visible, n_rows)
        self._zeros, self._hidden_means = np.zeros_like(self._hidden.biases), vectors.means[vectors.right :]
        counts = np.array([settings.batch_size, settings.chains])
        self._shares = np.repeat([1, -1] / counts, counts).astype(np.float32)
        self._streams = aligned(seed_words(rng, (n_rows, *STREAM_SHAPE)))
        self._data_bits, self._chain_bits = np.split(self._visible.bits, [settings.batch_size])
        self._chain_bits[...] = packed_rows(starts)
        self._ladders = self._mixture = None
        if settings.method == "jumps":
            inputs, terms = float_rows(machine.n_hidden, settings.batch_size), float_rows(n_rows, settings.batch_size)
            offsets = np.full(padded(settings.batch_size), -1e30, np.float32)
            self._mixture = Mixture(inputs, offsets, terms, np.zeros(n_rows, np.float32))
        if settings.method == "tempering":
            means = machine.typical_means(vectors.means[: machine.n_visible])
            self._ladders = PersistentChains(
                machine.weights, means, settings.chains, rungs_for(len(means)), rng, workers
            )
            self._ladders.start_from(np.pad(starts, [(0, 0), (0, machine.n_hidden)]))

    def measure(self, done: int) -> None:
        descent, settings, visible = self._descent, self._settings, self._visible
        self._data_bits[...] = self._batch(done)
        if self._ladders is not None:
            machine = descent.machine()
            self._chain_bits[...] = packed_rows(self._ladders.run(*machine[:2], settings.k)[:, : visible.size])
        elif settings.method == "cd":
            self._chain_bits[...] = np.resize(self._data_bits, self._chain_bits.shape)
        elif self._mixture is not None and done % _UPDATES_PER_JUMP == 0:
            jump_chains(visible, self._hidden, self._streams, self._mixture, settings.batch_size)
            self._data_bits[...] = self._batch(done)
        descent.in_parts(self._sweep, settings.chains)
        tally_rows(visible, self._hidden, self._shares, self._by_unit, descent.vectors.gaps, self._hidden_means)
        descent.in_parts(self._multiply, visible.size)

    def chains(self) -> np.ndarray:
        """Their visible states."""
        return np.unpackbits(self._chain_bits, axis=1, count=self._visible.size, bitorder="little")

    def _sweep(self, start: int, stop: int) -> None:
        """These chains, and a like share of the batch."""
        size, chains = self._settings.batch_size, self._settings.chains
        table = self._visible, self._hidden, self._streams, self._shares
        sweep_rows(*table, start * size // chains, stop * size // chains, 0)
        sweep_rows(*table, size + start, size + stop, self._settings.k if self._ladders is None else 0)

    def _multiply(self, start: int, stop: int) -> None:
        add_rows(self._by_unit, self._hidden.values, self._zeros, self._descent.matrices.gaps, start, stop)

    def snapshot(self) -> Arrays:
        own = {"chain_bits": self._chain_bits, "streams": self._streams}
        return own | (self._ladders.snapshot() if self._ladders else {})

    def restore(self, arrays: Arrays) -> None:
        self._chain_bits[...], self._streams[...] = arrays["chain_bits"], arrays["streams"]
        if self._ladders:
            self._ladders.restore(arrays)


class GeneralGradient:
    """For a Boltzmann machine.

    In the clamped phase, few hidden units are summed. More are sampled, by a chain for each row that goes on from
    where that row's last one stopped.
    """

    def __init__(
        self, descent: Descent, data: Observations, settings: Settings, rng: np.random.Generator, workers: Workers
    ) -> None:
        self._descent, self._data, self._settings = descent, data, settings
        self._batches = Batches(data, settings.batch_size, int(rng.integers(2**63)))
        self._jump_seed = int(rng.integers(2**63))
        machine = descent.machine()
        means = machine.typical_means(data.means)
        rungs = rungs_for(machine.n_units) if settings.method == "tempering" else 1
        self._free = PersistentChains(machine.weights, means, settings.chains, rungs, rng, workers)
        self._hidden = rng.integers(2, size=(len(data.rows), machine.n_hidden), dtype=np.int8)
        starts = data.draw(settings.chains, rng)
        self._free.start_from(np.hstack([data.rows[starts], self._hidden[starts]]))
        self._clamped = None
        # Contrastive divergence starts from clamped states, which a sum does not give.
        if machine.n_hidden > (0 if settings.method == "cd" else _MOST_SUMMED_HIDDEN):
            among = machine.weights[machine.n_visible :, machine.n_visible :]
            self._clamped = PersistentChains(among, means[machine.n_visible :], settings.batch_size, 1, rng, workers)

    def measure(self, done: int) -> None:
        machine, settings, batch = self._descent.machine(), self._settings, self._batches(done)
        rows, split = self._data.rows[batch], machine.n_visible
        if self._clamped is not None:
            self._clamped.start_from(self._hidden[batch])
            sweeps = min(_CLAMPED_WARMUP + settings.k, Replicas.MOST_SWEEPS_WITH_INPUTS)
            among, inputs = machine.weights[split:, split:], rows @ machine.weights[:split, split:]
            self._hidden[batch] = hidden = self._clamped.run(among, machine.biases[split:], sweeps, inputs)
            rows = np.hstack([rows, hidden])
        if settings.method == "cd":
            rows = np.resize(rows, (settings.chains, machine.n_units))
            self._free.start_from(rows)

        if settings.method == "cd" or self._clamped is not None:
            clamped = _moments_of(rows)
        elif machine.n_hidden:
            _, clamped = clamped_moments(machine, [(rows.astype(np.float64), np.full(len(rows), 1 / len(rows)))])
        else:
            clamped = moments_from_products(self._data.products)
        states = self._free.run(machine.weights, machine.biases, settings.k)
        if settings.method == "jumps" and done % _UPDATES_PER_JUMP == 0:
            states = mirrored(machine, states, generator(self._jump_seed, done))
            self._free.start_from(states)
        self._descent.set_gaps(clamped.plus(_moments_of(states), -1), clamped.means)

    def snapshot(self) -> Arrays:
        clamped = self._clamped.snapshot() if self._clamped else {}
        return self._free.snapshot() | {"hidden": self._hidden} | {f"clamped_{k}": v for k, v in clamped.items()}

    def restore(self, arrays: Arrays) -> None:
        self._hidden[...] = arrays["hidden"]
        self._free.restore(arrays)
        if self._clamped:
            self._clamped.restore(
                {k.removeprefix("clamped_"): v for k, v in arrays.items() if k.startswith("clamped_")}
            )


def mirrored(machine: Machine, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A heat-bath choice between each boolean state and its opposite, which single flips reach slowly in a magnet."""
    log_odds = (1 - 2.0 * states) @ (machine.biases + machine.weights.sum(axis=1) / 2)
    return states ^ (rng.logistic(size=len(states)) < log_odds)[:, None]


def _moments_of(states: np.ndarray) -> Moments:
    on = states.astype(np.float32)
    return moments_from_products(on.T @ on / np.float64(len(on)))


def sampled_gradient(
    descent: Descent, data: Observations, settings: Settings, rng: np.random.Generator, workers: Workers
) -> Gradient:
    if not descent.machine().restricted:
        return GeneralGradient(descent, data, settings, rng, workers)
    batches, packed = Batches(data, settings.batch_size, int(rng.integers(2**63))), packed_rows(data.rows)
    starts = data.rows[data.draw(settings.chains, rng)]
    return RestrictedGradient(descent, lambda done: packed.take(batches(done), axis=0), starts, settings, rng, workers)
