"""`gibbs` and `parallel_tempering`."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core.arguments import temperatures, whole_number
from boltzsim.core.errors import InputError
from boltzsim.models import EnergyModel
from boltzsim.samplers.observers import Observables
from boltzsim.samplers.runs import Run
from boltzsim.samplers.spacing import Spacing


def gibbs(
    model: EnergyModel,
    *,
    kT: ArrayLike,
    chains: int | None = None,
    draws: int = 1000,
    warmup: int = 1000,
    thin: int = 1,
    init: ArrayLike | None = None,
    clamp: Mapping[Any, int] | None = None,
    observe: Observables | None = None,
    states: bool = True,
    cluster: bool = False,
    seed: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Run independent heat-bath chains at each `kT`, for `warmup + draws * thin` sweeps.

    `chains` is 8 by default, or as many as `init` has. `init` is one state, one for each chain, or one for each kT and
    chain, in the model's coding; by default chains start at random. `clamp` maps units to the values that they keep.
    `observe` maps names to functions of (chain, draw, unit) batches, whose values are recorded. `cluster=True` adds a
    Swendsen-Wang update to each sweep. With `checkpoint`, a run that is started again goes on from that file.

    The result has `energy` and `magnetization` (chain, draw), `state` unless `states=False`, and the coordinates
    `last_state`, `r_hat` and `ess`. Frozen chains get an R-hat of infinity.
    """
    run = Run.checked(model, kT, chains, 8, draws, warmup, thin, init, clamp, observe, states, cluster)
    betas = np.repeat(run.system.betas(run.kT), run.chains)[:, None]
    _, variables, coords, seed = run.sample("gibbs", betas, None, None, seed, checkpoint, threads, progress)
    return run.result("gibbs", variables, coords, seed)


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
    run = Run.checked(model, kT, chains, 4, draws, warmup, thin, init, clamp, observe, states, cluster)
    targets = run.system.betas(run.kT)
    stops, tune = np.unique(targets), None
    if ladder is None or isinstance(ladder, int | np.integer):
        rungs = None if ladder is None else whole_number(ladder, "ladder, as a number of rungs,", len(stops) + 1)

        def tune(spacing: Spacing) -> np.ndarray:
            return np.tile(spacing.ladder(stops, rungs), (run.chains, 1))

        betas = tune(Spacing.guess(run.system, stops[-1]))
    else:
        betas = np.tile(_fixed_ladder(ladder, run), (run.chains, 1))
    run.settings["ladder"] = None if ladder is None else np.where(np.isinf(ladder), None, ladder).tolist()  # type: ignore[call-overload]
    name = "parallel_tempering"
    ladders, variables, coords, seed = run.sample(name, betas, targets, tune, seed, checkpoint, threads, progress)
    with np.errstate(divide="ignore"):
        rung_kT = run.system.scale / ladders.betas[0]
    rung_kT[np.searchsorted(ladders.betas[0], targets)] = run.kT
    coords["ladder"] = (("rung",), rung_kT)
    coords["swap_rate"] = (("pair",), 1 - ladders.rejection_rates())
    coords["round_trips"] = (("chain",), ladders.tally("round_trips"))
    return run.result(name, variables, coords, seed)


def _fixed_ladder(ladder: ArrayLike, run: Run) -> np.ndarray:
    """Scaled betas, hot end first. Infinity is allowed, so that a tuned ladder can be passed back."""
    given = np.atleast_1d(np.asarray(ladder, dtype=object))
    finite = temperatures(given[given != np.inf] if given.ndim == 1 else given, "ladder")
    for kT in np.atleast_1d(run.kT):
        if not (same := np.isclose(finite, kT, rtol=1e-9, atol=0)).any():
            raise InputError(f"kT = {kT:g} is not on the ladder; add it there, or leave ladder out to have one tuned")
        finite[same] = kT
    return np.unique(np.concatenate([[0.0] * (len(finite) < len(given)), run.system.betas(finite)]))
