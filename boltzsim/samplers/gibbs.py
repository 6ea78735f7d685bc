"""Gibbs sampling (Geman and Geman 1984): each unit in turn is redrawn given the others.

By heat bath, a spin in the local field f becomes +1 with probability 1 / (1 + exp(-2 f / kT)).
"""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.models import EnergyModel
from boltzsim.samplers.chain_run import ChainRun
from boltzsim.samplers.observers import Observables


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
    rule: str = "heat_bath",
    seed: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Run independent chains at each `kT`, for `warmup + draws * thin` sweeps.

    `chains` is 8 by default, or as many as `init` has. `init` is one state, one for each chain, or one for each kT and
    chain, in the model's coding; by default chains start at random. `clamp` maps units to the values that they keep.
    `observe` maps names to functions of (chain, draw, unit) batches, whose values are recorded. `cluster=True` adds a
    Swendsen-Wang update to each sweep. `rule` is "heat_bath" or "metropolis". With `checkpoint`, a run that is started
    again goes on from that file.

    The result has `energy` and `magnetization` (chain, draw), `state` unless `states=False`, and the coordinates
    `last_state`, `r_hat` and `ess`. Frozen chains get an R-hat of infinity.
    """
    run = ChainRun.checked(model, kT, chains, 8, draws, warmup, thin, init, clamp, observe, states, cluster, rule)
    betas = np.repeat(run.system.betas(run.kT), run.chains)[:, None]
    _, variables, coords, seed = run.sample("gibbs", betas, None, None, seed, checkpoint, threads, progress)
    return run.result("gibbs", variables, coords, seed)
