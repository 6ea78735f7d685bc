"""Ladders of replicas at fixed temperatures: the engine under Gibbs sampling and parallel tempering."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltzsim.core.threads import Workers
from boltzsim.kernels.lanes import aligned, aligned_zeros
from boltzsim.kernels.tempering import Record, Rungs, run_ladders
from boltzsim.samplers.chains import Chains, fading_pull
from boltzsim.samplers.system import System


class Ladders:
    """Independent ladders with the scaled inverse temperatures `betas`, of shape (ladder, rung), hot end first.

    With a `reference`, its pull fades from 1 at beta 0 to nothing at `join`.
    """

    def __init__(
        self,
        system: System,
        betas: np.ndarray,
        rng: np.random.Generator,
        workers: Workers,
        *,
        swapping: bool = True,
        cluster: bool = False,
        reference: np.ndarray | None = None,
        join: float = np.inf,
    ) -> None:
        self.system, self.betas, self.done = system, betas, 0
        self.n_ladders, self.n_rungs = betas.shape
        self.swapping = swapping and self.n_rungs > 1
        self.pulls = fading_pull(betas, join)
        self.chains = Chains(system, betas.size, rng, workers, team=self.n_rungs, cluster=cluster, reference=reference)
        self.chains.put("beta", betas.ravel())
        self.chains.put("pull", self.pulls.ravel())

        self._spans = [slice(span.start // self.n_rungs, span.stop // self.n_rungs) for span in self.chains.spans]
        seeds = rng.integers(2**64, size=(self.n_ladders,), dtype=np.uint64)
        self._rungs = [self._new_rungs(seeds[span]) for span in self._spans]
        self._sums = [aligned_zeros(len(block.beta), np.int32) for block in self.chains.blocks]
        self._counted = aligned_zeros(self.chains.layout.n_sites, np.int8)
        self._counted[self.chains.layout.sites[system.free < system.n_visible]] = -1
        self._held_sum = int(system.held[: system.n_visible].sum())
        self.forget()

    def _new_rungs(self, seeds: np.ndarray) -> Rungs:
        shape = (len(seeds), self.n_rungs)
        holder = aligned(np.arange(len(seeds) * self.n_rungs).reshape(shape), np.int32)
        tallies = aligned_zeros(shape, np.float64), aligned_zeros(shape, np.int64), aligned_zeros(len(seeds), np.int64)
        deepest = aligned(np.where(holder.ravel() % self.n_rungs, -1, 0), np.int32)
        return Rungs(holder, aligned(seeds), *tallies, deepest, aligned_zeros(holder.size, np.int32))

    def forget(self) -> None:
        """Start the tallies of swaps and trips afresh."""
        self.tallied_from = self.done
        for rungs in self._rungs:
            rungs.rejections[...] = rungs.arrivals[...] = rungs.round_trips[...] = 0
            rungs.highest[rungs.holder] = np.arange(self.n_rungs)

    def start_from(self, states: np.ndarray, betas: np.ndarray) -> None:
        """Start each rung from the nearest of `betas`, whose ±1 states are (beta, ladder, unit)."""
        nearest = np.round(np.interp(self.betas[0], betas, np.arange(len(betas)))).astype(np.intp)
        spins = states[nearest].swapaxes(0, 1).reshape(self.betas.size, -1)
        self.chains.start_from(self.system.free_part(spins))

    def tally(self, name: str) -> np.ndarray:
        """An array of `Rungs`, with all ladders along the first axis."""
        if name == "holder":
            pairs = zip(self._rungs, self.chains.spans, strict=True)
            return np.concatenate([rungs.holder + span.start for rungs, span in pairs])
        joined = np.concatenate([getattr(rungs, name) for rungs in self._rungs])
        return joined.reshape(self.betas.shape) if name in ("deepest", "highest") else joined

    def rejection_rates(self) -> np.ndarray:
        """For each pair of neighbouring rungs; NaN for a pair that was never offered a swap."""
        parity = np.arange(self.n_rungs - 1) % 2
        offers = (self.done + 1 - parity) // 2 - (self.tallied_from + 1 - parity) // 2
        return self.tally("rejections")[:, :-1].mean(axis=0) / np.where(offers, offers, np.nan)

    def spins(self, rungs: np.ndarray) -> np.ndarray:
        """The ±1 states now at `rungs`, of shape (rung, ladder, unit)."""
        states = self.chains.spins(self.tally("holder")[:, rungs].ravel().astype(np.intp))
        return states.reshape(self.n_ladders, len(rungs), -1).swapaxes(0, 1)

    def record(
        self,
        watched: Any,
        draws: int,
        thin: int = 1,
        *,
        all_energies: bool = False,
        magnetization: bool = False,
        states: int = 0,
        low: int = -1,
    ) -> Record:
        """Empty series for `draws` draws at the `watched` rungs, the first of them `thin` sweeps from now.

        `states` states are kept, evenly spread; it must divide `draws`.
        """
        watched = np.array(watched, np.int64)
        rungs = np.arange(self.n_rungs) if all_energies else watched
        return Record(
            rungs,
            watched,
            first_sweep=self.done + thin - 1,
            thin=thin,
            state_thin=draws // states if states else 1,
            energy=np.empty((len(rungs), self.n_ladders, draws)),
            alignment=np.empty((len(rungs), self.n_ladders, draws * (self.chains.reference is not None))),
            magnetization=np.empty((len(watched), self.n_ladders, draws * magnetization)),
            state=np.empty((len(watched), self.n_ladders, states, self.system.n_units), np.int8),
            low=low,
            places=self.chains.places,
            counted=self._counted,
            held_sum=self._held_sum,
            n_visible=self.system.n_visible,
        )

    def run(self, sweeps: int, record: Record | None = None, between: Callable[[], Any] = lambda: None) -> None:
        """Make `sweeps` sweeps, filling `record`, and call `between` about ten times a second."""
        chains, end = self.chains, self.done + sweeps
        kept = self.record([], 0) if record is None else record

        def run_block(index: int) -> None:
            arguments = self._rungs[index], self.swapping, kept, self._spans[index].start, self._sums[index]
            run_ladders(chains.layout.kernel, chains.blocks[index], *arguments, self.done, stop)

        while self.done < end:
            stop = min(end, self.done + chains.slice_sweeps)
            chains.each_block(run_block, stop - self.done)
            self.done = stop
            between()

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that is needed to go on, on any number of threads."""
        arrays = {f"chains_{name}": array for name, array in self.chains.snapshot().items()}
        arrays |= {f"rungs_{name}": self.tally(name) for name in Rungs._fields}
        return arrays | {"betas": self.betas, "counts": np.array([self.done, self.tallied_from])}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.done, self.tallied_from = map(int, arrays["counts"])
        for key, array in arrays.items():
            if key.startswith("chains_"):
                self.chains.put(key.removeprefix("chains_"), array)
        for rungs, span in zip(self._rungs, self._spans, strict=True):
            for name, own in rungs._asdict().items():
                own[...] = arrays[f"rungs_{name}"][span].reshape(own.shape)
            rungs.holder[...] -= span.start * self.n_rungs
