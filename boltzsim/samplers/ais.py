"""Annealed importance sampling (Neal 2001), forwards and backwards.

A chain starts from independent units, whose Z_0 is known, and makes one sweep at each of a series of distributions p_k
that ends at the model. Its weight is w = Z_0 Π p*_k(s_k) / p*_{k-1}(s_k), where * means unnormalised and s_k is its
state before sweep k. The mean of w is Z however poorly the chains mix. Run backwards from equilibrium, it gives 1 / Z
(Grosse, Ghahramani and Adams 2015).
"""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import one_of, real_array, require_no_overflow, temperatures, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.progress import progress_bar
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.core.threads import Workers
from boltzsim.models import EnergyModel
from boltzsim.models.names import by_name, states_at_temperatures
from boltzsim.samplers.replicas import RULES, Replicas, reference_weights
from boltzsim.samplers.spacing import Spacing
from boltzsim.samplers.system import System


def reference_log_z(system: System, reference: np.ndarray | None) -> float:
    """ln Z of the independent units at beta 0."""
    return len(system.free) * np.log(2) if reference is None else float(np.logaddexp(reference, -reference).sum())


def ais(
    model: EnergyModel,
    *,
    kT: ArrayLike,
    chains: int | None = None,
    steps: int = 1000,
    reverse_from: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    cluster: bool = False,
    rule: str = "heat_bath",
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Anneal `chains` chains (256 by default) from independent units to `kT` in `steps` sweeps.

    The mean of exp(`log_weight`) is an unbiased estimate of Z, and nothing here checks it: `log_z` does. Several `kT`
    are visited on one pass. `reference` gives the mean of each independent unit, in the model's coding; by default
    they are uniform. With `reverse_from`, equilibrium states of shape (chain, unit) or (kT, chain, unit), the chains
    run the other way, and the estimate is of 1 / Z. The coordinate `last_state` is where the chains ended.
    `cluster` and `rule` are as for `gibbs`.
    """
    kT, seed, rule = temperatures(kT), resolve_seed(seed), one_of(rule, "rule", RULES)
    system = System.checked(model, kT)
    if system.scale / 1e200 > kT.min():
        raise InputError(
            f"kT = {kT.min():g} is too small beside energies of {system.scale:g}: the weights would overflow"
        )
    targets = system.betas(kT)
    target_betas, which = np.unique(targets, return_inverse=True)
    steps = whole_number(steps, "steps", len(target_betas))
    fields = None if reference is None else system.free_part(_reference_fields(model, reference))
    starts = (
        None
        if reverse_from is None
        else _checked_starts(model, states_at_temperatures(reverse_from, kT), kT.size, chains)
    )
    chains = whole_number(256 if chains is None else chains, "chains") if starts is None else starts.shape[1]
    size = 40 * steps + kT.size * chains * (model.n_units + 8)
    require_memory(size, f"{steps:,} steps of {chains:,} chains", "use fewer steps or chains")
    log_weight, last = np.empty((kT.size, chains)), np.empty((kT.size, chains, model.n_units), np.int8)
    spacing, passes = Spacing.guess(system, target_betas[-1]), 1 if starts is None else kT.size

    with Workers(threads) as workers, progress_bar(progress, "ais") as report:

        def between() -> None:
            report((index + replicas.done / steps) / passes)

        for index in range(passes):
            rng = generator(seed, index)
            replicas = Replicas(
                system, np.zeros((chains, 1)), rng, workers, rule=rule, cluster=cluster, reference=fields
            )
            if starts is None:
                betas = spacing.spread(target_betas, steps)
                replicas.draw_from_reference(rng)
                weights = reference_weights(betas, target_betas[0])
                for stop, mark in enumerate(np.searchsorted(betas, target_betas)):
                    leg = slice(replicas.done, mark + 1)
                    log_weight[which == stop] = replicas.anneal(betas[leg], weights[leg], [-1], between)
                    last[which == stop] = replicas.states()
            else:
                betas = spacing.spread(targets[index : index + 1], steps)[::-1]
                replicas.set_states(system.free_part(starts[index]))
                log_weight[index] = replicas.anneal(betas, reference_weights(betas, betas[0]), [-1], between)
                last[index] = replicas.states()

    with np.errstate(over="ignore"):
        constant = require_no_overflow(reference_log_z(system, fields) - system.offset / kT.reshape(-1, 1), "ln Z")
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
        settings=settings | {"rule": rule, "reference": "uniform" if fields is None else "given"},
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
