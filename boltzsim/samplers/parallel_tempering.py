"""Parallel tempering (Hukushima and Nemoto 1996), with even and odd swaps in turn (Syed et al. 2022).

Replicas on a ladder of temperatures swap with their neighbours, with probability min(1, exp(Δβ ΔE)). A cold replica can
so climb to where barriers are low, and come down in another valley.
"""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core.arguments import temperatures, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.models import EnergyModel
from boltzsim.samplers.chain_run import ChainRun
from boltzsim.samplers.observers import Observables
from boltzsim.samplers.spacing import Spacing


def parallel_tempering(
    model: EnergyModel,
    *,
    kT: ArrayLike,
    ladder: ArrayLike | None = None,
    chains: int | None = None,
    draws: int = 1000,
    warmup: int = 1000,
    thin: int = 1,
    init: ArrayLike | None = None,
    clamp: Mapping[Any, int] | None = None,
    observe: Observables | None = None,
    states: bool = True,
    cluster: bool = False,
    rule: str = "heat_bath",
    seed: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Run `chains` independent ladders (4 by default) of non-reversible parallel tempering, and record each `kT`.

    By default the ladder runs from infinite temperature through every `kT`, and is tuned for equal swap rates during
    the first half of the warm-up. `ladder` fixes its temperatures, among which every `kT` must be, or as a whole number
    only how many there are. The other arguments, and the result, are those of `gibbs`. It also has the coordinates
    `ladder` (rung), hot end first, `swap_rate` (pair) and `round_trips` (chain), counted after the warm-up.
    """
    run = ChainRun.checked(model, kT, chains, 4, draws, warmup, thin, init, clamp, observe, states, cluster, rule)
    targets = run.system.betas(run.kT)
    target_betas, tune = np.unique(targets), None
    if ladder is None or isinstance(ladder, int | np.integer):
        rungs = None if ladder is None else whole_number(ladder, "ladder, as a number of rungs,", len(target_betas) + 1)

        require_memory((rungs or 0) * run.chains * (3 * model.n_units + 500), f"ladders of {rungs} rungs", "use fewer")

        def tune(spacing: Spacing) -> np.ndarray:
            return np.tile(spacing.ladder(target_betas, rungs), (run.chains, 1))

        betas = tune(Spacing.guess(run.system, target_betas[-1]))
    else:
        betas = np.tile(_fixed_ladder(ladder, run), (run.chains, 1))
    run.settings["ladder"] = None if ladder is None else np.where(np.isinf(ladder), None, ladder).tolist()  # type: ignore[call-overload]
    name = "parallel_tempering"
    replicas, variables, coords, seed = run.sample(name, betas, targets, tune, seed, checkpoint, threads, progress)
    with np.errstate(divide="ignore"):
        rung_kT = run.system.scale / replicas.betas[0]
    rung_kT[np.searchsorted(replicas.betas[0], targets)] = run.kT
    coords["ladder"] = (("rung",), rung_kT)
    coords["swap_rate"] = (("pair",), 1 - replicas.rejection_rates())
    coords["round_trips"] = (("chain",), replicas.tally("round_trips"))
    return run.result(name, variables, coords, seed)


def _fixed_ladder(ladder: ArrayLike, run: ChainRun) -> np.ndarray:
    """Scaled betas, hot end first. Infinity is allowed, so that a tuned ladder can be passed back."""
    given = np.atleast_1d(np.asarray(ladder, dtype=object))
    finite = temperatures(given[given != np.inf] if given.ndim == 1 else given, "ladder")
    for kT in np.atleast_1d(run.kT):
        if not (same := np.isclose(finite, kT, rtol=1e-9, atol=0)).any():
            raise InputError(f"kT = {kT:g} is not on the ladder; add it there, or leave ladder out to have one tuned")
        finite[same] = kT
    return np.unique(np.concatenate([[0.0] * (len(finite) < len(given)), run.system.betas(finite)]))
