"""`thermodynamics`: equilibrium averages with their errors, from one run for all temperatures."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import positive_number, temperatures
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.results import CONVERGED
from boltzsim.core.seeds import resolve_seed
from boltzsim.estimates.accumulators import Probe
from boltzsim.estimates.dispatch import (
    Asking,
    asking,
    checked_starts,
    exact_verdicts,
    free_energy_variables,
    sampled_log_z,
    sampled_verdicts,
)
from boltzsim.estimates.exact_averages import ExactAverages, exact_averages
from boltzsim.estimates.jackknife import Estimate
from boltzsim.estimates.quantities import MAGNETIC, THERMAL, Quantities, state_quantities, thermal_quantities, unknown
from boltzsim.estimates.search import Plan, search
from boltzsim.models import EnergyModel, require_energy_model
from boltzsim.samplers.observers import Observables, checked_observables
from boltzsim.samplers.system import System

_NAMES = ("log_z", "free_energy", *THERMAL, *MAGNETIC, "unit_mean", "correlation")
_TAKEN = (*_NAMES, *(f"{name}_err" for name in _NAMES), *exact_verdicts(0), "log_z_lower", "kT", "unit", "other_unit")

# A frozen system's heat capacity has no relative error to speak of, so sampling stops at rtol times this.
_SMALL_HEAT_CAPACITY = 0.05


def thermodynamics(
    model: EnergyModel,
    *,
    kT: ArrayLike,
    method: Any = "auto",
    rtol: float = 0.01,
    time_limit: float = 60,
    observe: Observables | None = None,
    correlations: bool = False,
    starts: ArrayLike | None = None,
    rounds: Any = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Equilibrium averages at each `kT`, each with its standard error as `_err`, or NaN if a check fails.

    The totals are `log_z`, `free_energy`, `energy`, `entropy` and `heat_capacity`; with hidden units they are those of
    the joint system. `magnetization`, `abs_magnetization`, `susceptibility` (n var(|m|) / kT) and `binder` are of the
    visible units as ±1. `unit_mean` and, if asked for, `correlation` (the mean of x_i x_j) are in the model's coding.
    Each function in `observe` gets (chain, draw, unit) batches, and adds its mean as `name` and its variance as
    `name_variance`. Sampling stops when the heat capacity's relative error is within `rtol`. The other arguments, and
    `status`, are as for `log_z`.
    """
    model, kT, seed = require_energy_model(model), temperatures(kT), resolve_seed(seed)
    plan, rtol, spins = Plan.checked(method, rounds, kT), positive_number(rtol, "rtol"), checked_starts(model, starts)
    derived = [
        f"{name}{ending}"
        for name in checked_observables(observe, ())
        for ending in ("_err", "_variance", "_variance_err")
    ]
    probe = Probe(model, checked_observables(observe, (*_TAKEN, *derived)), bool(correlations), kT.size)
    if probe.across_chains and plan.method == "ais":
        name = min(probe.across_chains)
        raise InputError(f"observe[{name!r}] combines chains, which annealing weighs unequally; use another method")
    require_memory(48 * kT.size * model.n_units**2 * probe.correlations, "the correlations", "leave them out")

    with asking("thermodynamics", model, plan, time_limit, seed, threads, progress) as call:
        known = exact_averages(call, np.atleast_1d(kT), probe, rtol)
        if known is not None and (not known.missing or plan.method == "exact"):
            quantities, variables = known.quantities, _exact_variables(known, kT)
        else:
            quantities, variables = _sampled(call, kT, probe, rtol, spins, known)

    for name, (value, error) in quantities.items():
        units = {"unit_mean": ("unit",), "correlation": ("unit", "other_unit")}
        own = tuple(f"{name.removesuffix('_variance')}_dim_{axis}" for axis in range(value.ndim - 1))
        dims = ("kT", *units.get(name, own))
        variables |= {name: (dims, value), f"{name}_err": (dims, error)}
    variables |= {name: variables.pop(name) for name in exact_verdicts(0)}
    settings = {"kT": kT, "method": method, "rtol": rtol, "time_limit": time_limit, "rounds": rounds}
    settings |= {"observe": list(probe.shapes), "correlations": probe.correlations, "starts": len(spins)}
    result = results.build("thermodynamics", variables, kT=kT, units=model.units, seed=seed, settings=settings)
    if model.n_hidden:
        result.attrs["note"] = "Energy, entropy and heat capacity are those of the joint system, hidden units included."
    return results.warn_if_withheld(result)


def _exact_variables(known: ExactAverages, kT: np.ndarray) -> dict[str, Any]:
    variables = free_energy_variables(kT, known.log_z, np.zeros(kT.size), known.log_z) | exact_verdicts(kT.size)
    if known.missing:
        variables["reason"] = (("kT",), [f"the closed form gives no {', '.join(known.missing)}"] * kT.size)
    if known.sampled:
        variables["status"] = (("kT",), [CONVERGED] * kT.size)
        variables["reason"] = (("kT",), [f"all is exact but {', '.join(known.sampled)}, from exact samples"] * kT.size)
    return variables


def _sampled(
    call: Asking, kT: np.ndarray, probe: Probe, rtol: float, starts: np.ndarray, known: ExactAverages | None
) -> tuple[Quantities, dict[str, Any]]:
    """By Monte Carlo, but for what is `known` from a closed form."""
    probe.require_memory()
    system = System.checked(call.model, kT)
    question, which = call.question(system, kT, starts, probe)

    def goal(estimate: Estimate) -> np.ndarray:
        if not estimate.means:
            return np.full(len(question.stops), np.inf)
        value, error = thermal_quantities(question, estimate)["heat_capacity"]
        return error / (rtol * np.maximum(value, _SMALL_HEAT_CAPACITY))

    answers = search(question, call.plan, which, goal)
    quantities = unknown(probe, kT.size)
    for attempt in {id(answer.attempt): answer.attempt for answer in answers if not answer.problem}.values():
        estimate = attempt.estimate
        assert estimate is not None
        rows = np.array([answer.attempt is attempt and not answer.problem for answer in answers])
        found = thermal_quantities(question, estimate)
        found |= state_quantities(
            probe, estimate.means, estimate.draws, system.scale / question.stops, system.symmetric
        )
        for name, pair in found.items():
            for whole, part in zip(quantities[name], pair, strict=True):
                whole[rows] = part[which[rows]]

    value, error, lower = sampled_log_z(question, answers, which, kT)
    if known is not None:
        shown = ~np.isnan(value)
        value[shown], error[shown], lower = known.log_z[shown], 0, known.log_z
        for name in THERMAL:
            quantities[name][0][shown], quantities[name][1][shown] = known.quantities[name][0][shown], 0
    shortcomings = [
        f"the heat capacity is {capacity:.3g} ± {spread:.2g}, short of rtol={rtol:g}" * bool(spread > rtol * capacity)
        for capacity, spread in zip(*quantities["heat_capacity"], strict=True)
    ]
    return quantities, free_energy_variables(kT, value, error, lower) | sampled_verdicts(answers, shortcomings)
