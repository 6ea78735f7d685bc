"""Annealed importance sampling, forwards and backwards."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import real_array, temperatures, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.progress import progress_bar
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.core.threads import Workers
from boltzsim.kernels.annealing import anneal
from boltzsim.kernels.lanes import aligned_zeros
from boltzsim.models import EnergyModel
from boltzsim.models.names import by_name, states_at_temperatures
from boltzsim.samplers.chains import Chains, fading_pull
from boltzsim.samplers.spacing import Spacing
from boltzsim.samplers.system import System


def reference_log_z(system: System, reference: np.ndarray | None) -> float:
    """ln Z of the independent units at beta 0."""
    return len(system.free) * np.log(2) if reference is None else float(np.logaddexp(reference, -reference).sum())


class Annealer:
    """Carries started chains along `betas` and `pulls`, one sweep at each entry but the first.

    `trace[k]` becomes each chain's log weight, relative to the start, on reaching the entry `marks[k]`.
    """

    def __init__(self, chains: Chains, betas: np.ndarray, pulls: np.ndarray, marks: np.ndarray) -> None:
        self.chains, self.position = chains, 0
        self._betas, self._pulls = np.ascontiguousarray(betas), np.ascontiguousarray(pulls)
        self._slots = np.full(len(betas), -1, np.int32)
        self._slots[marks] = np.arange(len(marks))
        self._log_weights = [aligned_zeros(span.stop - span.start, np.float64) for span in chains.spans]
        self.trace = np.zeros((len(marks), chains.replicas))

    def run_to(self, end: int, between: Callable[[], Any] = lambda: None) -> None:
        chains = self.chains

        def run_block(index: int) -> None:
            path = slice(self.position, stop + 1)
            anneal(
                chains.layout.kernel,
                chains.blocks[index],
                self._betas[path],
                self._pulls[path],
                self.position,
                self._log_weights[index],
                self._slots[path],
                self.trace,
                chains.spans[index].start,
            )

        while self.position < end:
            stop = min(end, self.position + chains.slice_sweeps)
            chains.each_block(run_block, stop - self.position)
            self.position = stop
            between()


def ais(
    model: EnergyModel,
    *,
    kT: ArrayLike,
    chains: int | None = None,
    steps: int = 1000,
    reverse_from: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    cluster: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Anneal `chains` chains (256 by default) from independent units to `kT` in `steps` sweeps.

    The mean of exp(`log_weight`) is an unbiased estimate of Z, and nothing here checks it: `log_z` does. Several `kT`
    are visited on one pass. `reference` gives the mean of each independent unit, in the model's coding; by default
    they are uniform. With `reverse_from`, equilibrium states of shape (chain, unit) or (kT, chain, unit), the chains
    run the other way, and the estimate is of 1 / Z. The coordinate `last_state` is where the chains ended.
    """
    system, kT, seed = System.of(model), temperatures(kT), resolve_seed(seed)
    targets = system.betas(kT)
    stops, which = np.unique(targets, return_inverse=True)
    steps = whole_number(steps, "steps", len(stops))
    fields = None if reference is None else _reference_fields(model, reference)
    starts = (
        None
        if reverse_from is None
        else _checked_starts(model, states_at_temperatures(reverse_from, kT), kT.size, chains)
    )
    chains = whole_number(256 if chains is None else chains, "chains") if starts is None else starts.shape[1]
    size = 40 * steps + kT.size * chains * (model.n_units + 8)
    require_memory(size, f"{steps:,} steps of {chains:,} chains", "use fewer steps or chains")
    log_weight, last = np.empty((kT.size, chains)), np.empty((kT.size, chains, model.n_units), np.int8)
    spacing, passes = Spacing.guess(system, stops[-1]), 1 if starts is None else kT.size

    with Workers(threads) as workers, progress_bar(progress, "ais") as report:

        def between() -> None:
            report((index + annealer.position / steps) / passes)

        for index in range(passes):
            rng = generator(seed, index)
            replicas = Chains(system, chains, rng, workers, cluster=cluster, reference=fields)
            if starts is None:
                betas = spacing.spread(stops, steps)
                marks = np.searchsorted(betas, stops)
                replicas.start_independent(rng)
                annealer = Annealer(replicas, betas, fading_pull(betas, stops[0]), marks)
                for stop, mark in enumerate(marks):
                    annealer.run_to(mark, between)
                    log_weight[which == stop], last[which == stop] = annealer.trace[stop], replicas.spins()
            else:
                betas = spacing.spread(targets[index : index + 1], steps)[::-1]
                replicas.start_from(starts[index])
                annealer = Annealer(replicas, betas, fading_pull(betas, betas[0]), np.array([steps]))
                annealer.run_to(steps, between)
                log_weight[index], last[index] = annealer.trace[0], replicas.spins()

    constant = reference_log_z(system, fields) - system.offset / kT.reshape(-1, 1)
    settings = {"kT": kT, "chains": chains, "steps": steps, "reverse": starts is not None, "cluster": bool(cluster)}
    return results.build(
        "ais",
        {"log_weight": (("kT", "chain"), log_weight + (constant if starts is None else -constant))},
        coords={
            "chain": (("chain",), np.arange(chains)),
            "last_state": (("kT", "chain", "unit"), model.from_spins(last)),
        },
        kT=kT,
        units=model.units,
        seed=seed,
        settings=settings | {"reference": "uniform" if fields is None else "given"},
    )


def _reference_fields(model: EnergyModel, reference: ArrayLike) -> np.ndarray:
    means, (low, high) = real_array(by_name(reference, model.names(), "reference"), "reference"), model.values
    if means.shape != (model.n_units,) or not ((low < means) & (means < high)).all():
        raise InputError(f"reference must give each of the {model.n_units} units a mean strictly inside {model.values}")
    # Rounded as the kernels will, so that the reference's ln Z is that of the distribution they use.
    return (0.5 * np.log((means - low) / (high - means))).astype(np.float32).astype(np.float64)


def _checked_starts(model: EnergyModel, reverse_from: ArrayLike, n_kT: int, chains: int | None) -> np.ndarray:
    spins = model.to_spins(reverse_from, "reverse_from")
    starts = spins.reshape((1,) * (3 - spins.ndim) + spins.shape)
    if starts.ndim != 3 or len(starts) != n_kT or starts.size == 0 or chains not in (None, starts.shape[1]):
        raise InputError(
            f"reverse_from must hold an equilibrium state for each chain at each kT, so (kT, chain, unit) = "
            f"({n_kT}, {chains or 'any'}, {model.n_units}), but it has shape {spins.shape}"
        )
    return starts
