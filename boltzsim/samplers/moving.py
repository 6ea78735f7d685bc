"""Ladders whose model changes between sweeps, as it does in training."""

import numpy as np

from boltzsim.core.threads import Workers
from boltzsim.kernels.chains import Layout, restart
from boltzsim.kernels.flips import bipartite_cycles, bipartite_layout, dense_cycles, dense_layout
from boltzsim.samplers.ladders import Ladders
from boltzsim.samplers.system import System


class _MovingSystem(System):
    """0/1 units at kT = 1 under a full matrix of weights: all to all, or one layer to the other."""

    def __init__(self, weights: np.ndarray, biases: np.ndarray) -> None:
        self.n_units = self.n_visible = len(biases)
        self.held, self.free = np.zeros(self.n_units, np.int8), np.arange(self.n_units)
        self.weights, self.biases = weights, biases
        self._layered = len(weights) < len(biases)

    def costs(self, replicas: int, *, cluster: bool = False, pulled: bool = False) -> dict[str, float]:
        if self._layered:
            return {"bipartite": bipartite_cycles(len(self.weights), self.weights.shape[1], replicas)}
        return {"dense": dense_cycles(self.n_units, replicas)}

    def layout(self, name: str = "") -> Layout:
        couplings = self.weights / 4
        if not self._layered:
            return dense_layout(couplings, self.biases / 2 + couplings.sum(axis=1))
        totals = np.concatenate([couplings.sum(axis=1), couplings.sum(axis=0)])
        return bipartite_layout(couplings, self.biases / 2 + totals, self.free >= len(couplings))


class MovingLadders:
    """`n_ladders` ladders of `n_rungs`, from independent 0/1 units with the given `means` down to the model.

    With one rung they are plain Gibbs chains. `weights` has a row for every unit, or for those of the first layer.
    """

    def __init__(
        self,
        weights: np.ndarray,
        means: np.ndarray,
        n_ladders: int,
        n_rungs: int,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._system = _MovingSystem(weights, np.zeros(len(means)))
        betas = np.tile(np.linspace(1, 0, n_rungs)[::-1], (n_ladders, 1))
        reference = np.arctanh(np.clip(2 * means - 1, -0.98, 0.98)) if n_rungs > 1 else None
        self._ladders = Ladders(self._system, betas, rng, workers, reference=reference, join=1.0)
        self.snapshot, self.restore = self._ladders.snapshot, self._ladders.restore

    def start_from(self, states: np.ndarray) -> None:
        """Put every rung of each ladder in that ladder's 0/1 state."""
        self._ladders.chains.start_from(np.repeat(2 * states.astype(np.int8) - 1, self._ladders.n_rungs, axis=0))

    def run(self, weights: np.ndarray, biases: np.ndarray, sweeps: int, inputs: np.ndarray | None = None) -> np.ndarray:
        """Sweep under these parameters, and return the 0/1 states at the cold end.

        `inputs` adds to the biases of each Gibbs chain alone, for fewer sweeps than REFRESH_PERIOD.
        """
        ladders, chains = self._ladders, self._ladders.chains
        self._system.weights, self._system.biases = weights, biases
        chains.layout = self._system.layout()
        chains.each_block(lambda index: restart(chains.layout.kernel, chains.blocks[index]), sweeps=1)
        if inputs is not None:
            # A refresh would wipe them, so the count starts again.
            ladders.done = 0
            for block, span in zip(chains.blocks, chains.spans, strict=True):
                block.inputs[:, chains.layout.sites] += inputs[span] / 2
        ladders.run(sweeps)
        return ladders.spins(np.array([ladders.n_rungs - 1]))[0] > 0
