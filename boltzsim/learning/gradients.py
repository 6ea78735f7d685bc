"""Gradient ascent, with an exact gradient or with the moments of a batch of data minus those of chains.

The chains start from the batch in contrastive divergence (Hinton 2002). Otherwise they persist from update to update
(Younes 1989; Tieleman 2008), alone or as ladders of parallel tempering (Desjardins et al. 2010).
"""

import numpy as np
from scipy.special import logsumexp, softmax

from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers
from boltzsim.kernels.learning.adam import Optimizer
from boltzsim.kernels.learning.exchanges import exchanged
from boltzsim.kernels.learning.rbm_sweeps import RbmChains
from boltzsim.learning.lbfgs import LBFGS
from boltzsim.learning.objectives import objective_for
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Moments, Parameters
from boltzsim.learning.phases import Phases, random_starts
from boltzsim.learning.scouts import pooled
from boltzsim.learning.settings import SAMPLED_METHODS, Settings, rungs_for
from boltzsim.learning.sums import clamped, own_log_weights
from boltzsim.samplers.replicas import Replicas
from boltzsim.samplers.system import FullWeights

Arrays = dict[str, np.ndarray]

_ROWS_DRAWN_AT_ONCE = 2**14
_MOST_SUMMED_HIDDEN = 8
_CLAMPED_WARMUP = 4
_UPDATES_PER_JUMP = 4
_EXCHANGES = 16  # for each chain at each jump
_SCOUTS, _JUMPS_PER_RESTART = 32, 4  # A third of the scouts restart at a time.
_MOST_MOVED = 0.1  # A mode that gets more of the chains is pushed down too violently.


class GradientAscent:
    """Steps whose size falls to 0, which averages out the noise of the last ones."""

    @staticmethod
    def _decay(progress: float) -> float:
        return 1 - progress

    def __init__(
        self, start: Parameters, data: Observations, settings: Settings, rng: np.random.Generator, workers: Workers
    ) -> None:
        self._start, self._data, self._settings, self._workers = start, data, settings, workers
        self._means, self._seed = start.typical_means(data.means), int(rng.integers(2**63))
        self.optimizer = Optimizer(*start[:2], self._means, settings.optimizer, settings.centered, workers)
        self.optimizer.set_penalties(settings.l1, settings.l2)
        self._replicas: dict[str, PersistentChains] = {}
        self._arrays = self.optimizer.arrays()  # With the replicas, all that one update leaves for the next.
        self._draw: tuple[int, np.ndarray] = -1, np.empty(0)
        self._prepare(rng)

    def _prepare(self, rng: np.random.Generator) -> None:
        self._objective = objective_for(self._settings.method, self._data, self._workers)

    def set_gradient(self, done: int) -> None:
        self.optimizer.set_gradient(*self._objective(self.parameters())[1])

    def update(self, done: int, progress: float) -> bool:
        """Make the update after `done` others, at `progress` from 0 to 1. There is always something left to gain."""
        self.set_gradient(done)
        self.optimizer.step(self._settings.learning_rate * self._decay(progress), done + 1)
        return True

    def parameters(self) -> Parameters:
        return self._start.with_values(*self.optimizer.parameters())

    def snapshot(self) -> Arrays:
        parts = self._replicas.items()
        return self._arrays | {f"{role}/{k}": array for role, part in parts for k, array in part.snapshot().items()}

    def restore(self, arrays: Arrays) -> None:
        for name, own in self._arrays.items():
            own[...] = arrays[name]
        for role, part in self._replicas.items():
            part.restore({k.removeprefix(f"{role}/"): array for k, array in arrays.items() if k.startswith(role)})

    def heed(self, phases: Phases, rng: np.random.Generator) -> None:
        """Put chains into the modes that the data do not lead to, in proportion to their weight."""
        share = min(phases.shares[phases.unseen].sum(), _MOST_MOVED)
        if moved := rng.binomial(self._settings.chains, share):
            states = rng.choice(phases.states[phases.unseen], moved, p=softmax(phases.log_weights[phases.unseen]))
            self._move_chains(rng.choice(self._settings.chains, moved, replace=False), states)

    def _move_chains(self, chains: np.ndarray, states: np.ndarray) -> None:
        current = self._replicas["free"].states()
        current[chains] = states
        self._replicas["free"].start_from(current)

    def _batch(self, done: int) -> np.ndarray:
        """The indices of the rows for an update. They depend on nothing but the seed and its number."""
        size = self._settings.batch_size
        per_draw = -(-max(_ROWS_DRAWN_AT_ONCE, len(self._data.rows)) // size)
        if (draw := done // per_draw) != self._draw[0]:
            self._draw = draw, self._data.draw(per_draw * size, generator(self._seed, 0, draw)).reshape(-1, size)
        return self._draw[1][done % per_draw]

    def _free_chains(self, starts: np.ndarray, rng: np.random.Generator) -> PersistentChains:
        rungs = rungs_for(self._start) if self._settings.method == "tempering" else 1
        self._replicas["free"] = PersistentChains(
            self._start.weights, self._means, len(starts), rungs, rng, self._workers
        )
        self._replicas["free"].start_from(starts)
        return self._replicas["free"]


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

    def states(self) -> np.ndarray:
        """Boolean, at the cold end."""
        return self._replicas.states()[0] > 0

    def start_from(self, states: np.ndarray) -> None:
        self._replicas.set_states(np.repeat(2 * states.astype(np.int8) - 1, self._replicas.n_rungs, axis=0))

    def run(self, weights: np.ndarray, biases: np.ndarray, sweeps: int, inputs: np.ndarray | None = None) -> np.ndarray:
        """Sweep under these parameters, and return the `states`."""
        self._replicas.set_parameters(FullWeights(weights, biases), inputs)
        self._replicas.sweep(sweeps)
        return self.states()


def packed_rows(rows: np.ndarray) -> np.ndarray:
    return np.packbits(rows, axis=1, bitorder="little")


class RbmAscent(GradientAscent):
    def _prepare(self, rng: np.random.Generator) -> None:
        settings, starts = self._settings, self._first_states(rng)
        self._table = table = RbmChains(self.optimizer, settings.batch_size, settings.chains, rng)
        table.chains[...] = packed_rows(starts)
        self._arrays |= {"chain_bits": table.chains, "streams": table.streams}
        if settings.method == "tempering":
            self._free_chains(np.pad(starts, [(0, 0), (0, self._start.n_hidden)]), rng)

    def _first_states(self, rng: np.random.Generator) -> np.ndarray:
        self._packed = packed_rows(self._data.rows)
        return self._data.rows[self._data.draw(self._settings.chains, rng)]

    def _packed_batch(self, done: int) -> np.ndarray:
        return self._packed.take(self._batch(done), axis=0)

    def set_gradient(self, done: int) -> None:
        method, k, table = self._settings.method, self._settings.k, self._table
        table.batch[...] = self._packed_batch(done)
        if method == "tempering":
            states = self._replicas["free"].run(*self.optimizer.parameters(), k)
            table.chains[...], k = packed_rows(states[:, : self._start.n_visible]), 0
        elif method == "cd":
            table.chains[...] = np.resize(table.batch, table.chains.shape)
        elif method == "jumps" and done % _UPDATES_PER_JUMP == 0:
            table.jump()
            table.batch[...] = self._packed_batch(done)
        table.set_gradient(k)

    def _move_chains(self, chains: np.ndarray, states: np.ndarray) -> None:
        self._table.chains[chains] = packed_rows(states[:, : self._start.n_visible])
        if self._replicas:
            super()._move_chains(chains, states)

    def chains(self) -> np.ndarray:
        """Their visible states."""
        return np.unpackbits(self._table.chains, axis=1, count=self._start.n_visible, bitorder="little")


class BoltzmannAscent(GradientAscent):
    """In the clamped phase, few hidden units are summed. More are sampled, by a persistent chain for each row."""

    @staticmethod
    def _decay(progress: float) -> float:
        """All weights together move a mode's weight, and it settles only in a long tail of very small steps."""
        return (1 - progress**3) ** 6

    def _prepare(self, rng: np.random.Generator) -> None:
        data, settings, split, n_hidden = self._data, self._settings, self._start.n_visible, self._start.n_hidden
        self._hidden = self._arrays["hidden"] = rng.integers(2, size=(len(data.rows), n_hidden), dtype=np.int8)
        self._n_scouts = _SCOUTS * (settings.method == "jumps")
        self._entropy = self._arrays["entropy"] = np.full(1, np.nan)
        starts = data.draw(settings.chains + self._n_scouts, rng)
        self._free = self._free_chains(np.hstack([data.rows[starts], self._hidden[starts]]), rng)
        # Contrastive divergence starts from clamped states, which a sum does not give.
        if n_hidden > (0 if settings.method == "cd" else _MOST_SUMMED_HIDDEN):
            among = self._start.weights[split:, split:], self._means[split:]
            self._replicas["clamped"] = PersistentChains(*among, settings.batch_size, 1, rng, self._workers)

    def data_moments(self, parameters: Parameters, done: int) -> Moments:
        settings, split, chains = self._settings, parameters.n_visible, self._replicas.get("clamped")
        if not (parameters.n_hidden or settings.method == "cd"):
            return self._data.moments
        rows = self._data.rows[batch := self._batch(done)]
        if chains:
            chains.start_from(self._hidden[batch])
            sweeps = min(_CLAMPED_WARMUP + settings.k, Replicas.MOST_SWEEPS_WITH_INPUTS)
            among, inputs = parameters.weights[split:, split:], rows @ parameters.weights[:split, split:]
            self._hidden[batch] = hidden = chains.run(among, parameters.biases[split:], sweeps, inputs)
            rows = np.hstack([rows, hidden])
        elif parameters.n_hidden:
            return clamped(parameters, rows.astype(np.float64))[1](np.full(len(rows), 1 / len(rows)))
        if settings.method == "cd":
            self._free.start_from(rows := np.resize(rows, (settings.chains, parameters.n_units)))
        return _moments_of(rows)

    def set_gradient(self, done: int) -> None:
        of_data = self.data_moments(parameters := self.parameters(), done)
        self.optimizer.set_gradient(*of_data.plus(self._model_moments(parameters, done), -1), of_data.means)

    def _model_moments(self, parameters: Parameters, done: int) -> Moments:
        states = self._free.run(parameters.weights, parameters.biases, self._settings.k)
        if not self._n_scouts:
            return _moments_of(states)
        rng, n_chains = generator(self._seed, 1, done), self._settings.chains
        if done % _UPDATES_PER_JUMP == 0:
            states[:n_chains] = mirrored(parameters, states[:n_chains], rng)
            states = exchanged(states, parameters.weights, parameters.biases, _EXCHANGES, rng)
            turn, since = divmod(done // _UPDATES_PER_JUMP, _JUMPS_PER_RESTART)
            if since == 0:
                restarted = states[n_chains:][turn % 3 :: 3]
                restarted[...] = random_starts(states[: len(restarted)], rng)
            self._free.start_from(states)
        if np.isnan(entropy := self._entropy[0]):
            return _moments_of(states[:n_chains])
        on, shares = pooled(parameters, states[:n_chains], states[n_chains:], entropy, rng)
        return Moments.of_products(on.T * shares @ on)

    def heed(self, phases: Phases, rng: np.random.Generator) -> None:
        super().heed(phases, rng)
        if not phases.unseen.all():
            seen = phases.log_weights[~phases.unseen]
            self._entropy[0] = logsumexp(seen) - softmax(seen) @ own_log_weights(
                phases.states[~phases.unseen], *self.parameters()[:2]
            )


def mirrored(parameters: Parameters, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A heat-bath choice between each boolean state and its opposite, which single flips reach slowly in a magnet."""
    log_odds = (1 - 2.0 * states) @ (parameters.biases + parameters.weights.sum(axis=1) / 2)
    return states ^ (rng.logistic(size=len(states)) < log_odds)[:, None]


def _moments_of(states: np.ndarray) -> Moments:
    on = states.astype(np.float32)
    return Moments.of_products(on.T @ on / np.float64(len(on)))


def learner_for(
    start: Parameters, data: Observations, settings: Settings, rng: np.random.Generator, workers: Workers
) -> GradientAscent | LBFGS:
    if settings.optimizer == "lbfgs":
        return LBFGS(start, objective_for(settings.method, data, workers), data.means, settings)
    kind = (
        GradientAscent if settings.method not in SAMPLED_METHODS else RbmAscent if start.restricted else BoltzmannAscent
    )
    return kind(start, data, settings, rng, workers)
