"""Equilibrium averages, ⟨f⟩ = Σ_s f(s) exp(-E(s) / kT) / Z, with their errors, from one run for all temperatures.

Whatever an exact solver can sum is taken from it. The rest comes from its exact draws, or else from sampling.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import temperatures, tolerance
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.results import CONVERGED, EXACT
from boltzsim.core.seeds import resolve_seed
from boltzsim.estimates.accumulators import Measurements
from boltzsim.estimates.dispatch import (
    VERDICTS,
    Call,
    Columns,
    calling,
    checked_starts,
    exact_verdict,
    free_energy_columns,
    sampled_log_z,
    sampled_verdict,
    verdict_columns,
    without_overflow,
)
from boltzsim.estimates.estimate import Estimate
from boltzsim.estimates.estimator import Estimator
from boltzsim.estimates.methods.exact_draws import ExactDraws, draws_for
from boltzsim.estimates.phases.catalogue import catalogues_of
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.estimates.quantities import (
    MAGNETIC,
    THERMAL,
    Quantities,
    heat_capacity_of,
    in_own_units,
    state_quantities,
    state_values,
    thermal_quantities,
    unknown,
)
from boltzsim.estimates.search import SAMPLED, Goal, Plan
from boltzsim.exact import Solver
from boltzsim.models import EnergyModel, require_energy_model
from boltzsim.models.conditional import clamp_items
from boltzsim.samplers.observers import Observables, checked_observables

_NAMES = ("log_z", "free_energy", *THERMAL, *MAGNETIC, "unit_mean", "correlation")
_TAKEN = (*_NAMES, *(f"{name}_err" for name in _NAMES), *VERDICTS, "log_z_lower", "kT", "unit", "other_unit")
# A frozen system's heat capacity has no relative error to speak of, so sampling stops at rtol times this.
_SMALL_HEAT_CAPACITY = 0.05
_MOST_ROUNDS_OF_DRAWS = 8


def thermodynamics(
    model: EnergyModel,
    *,
    kT: ArrayLike,
    method: Any = "auto",
    rtol: float = 0.01,
    time_limit: float = 60,
    observe: Observables | None = None,
    correlations: bool = False,
    clamp: Mapping[Any, int] | None = None,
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
    `name_variance`. Sampling stops when the heat capacity's relative error is within `rtol`. With `clamp`, which maps
    units to fixed values, all averages are conditional on those. The other arguments, and `status`, are as for `log_z`.
    """
    model, kT, seed = require_energy_model(model), temperatures(kT), resolve_seed(seed)
    plan = Plan.checked(method, rounds, kT, more=() if rounds is None else ("gibbs",))
    rtol, spins = tolerance(rtol, "rtol"), checked_starts(model, starts)
    derived = [
        name + end for name in checked_observables(observe, ()) for end in ("_err", "_variance", "_variance_err")
    ]
    observe = checked_observables(observe, (*_TAKEN, *derived))
    require_memory(48 * kT.size * model.n_units**2 * bool(correlations), "the correlations", "leave them out")

    with calling("thermodynamics", model, kT, clamp, plan, spins, time_limit, seed, threads, progress) as call:
        measurements = Measurements(model, call.given, observe, bool(correlations))
        if measurements.across_chains and plan.method == "ais":
            name = min(measurements.across_chains)
            raise InputError(f"observe[{name!r}] combines chains, which annealing weighs unequally; use another method")
        columns = without_overflow(call.by_scale(partial(_answer, measurements=measurements, rtol=rtol)))

    variables = {}
    for name, column in columns.items():
        base, units = name.removesuffix("_err"), {"unit_mean": ("unit",), "correlation": ("unit", "other_unit")}
        own = tuple(f"{base.removesuffix('_variance')}_dim_{axis}" for axis in range(column.ndim - 1))
        variables[name] = (("kT", *units.get(base, own)), column)
    settings = {"kT": kT, "method": method, "rtol": rtol, "time_limit": time_limit, "rounds": rounds}
    settings |= {
        "observe": list(observe),
        "correlations": bool(correlations),
        "starts": len(spins),
        "clamp": clamp_items(clamp),
    }
    result = results.build("thermodynamics", variables, kT=kT, units=model.units, seed=seed, settings=settings)
    if model.n_hidden:
        result.attrs["note"] = "Energy, entropy and heat capacity are those of the joint system, hidden units included."
    return results.warn_if_withheld(result)


class _Table:
    """The values so far, by quantity and kT. Later ones only fill the gaps."""

    def __init__(self, measurements: Measurements, n_kT: int) -> None:
        self.quantities = unknown(measurements, n_kT)
        self.log_z, self.log_z_err, self.lower = np.full((3, n_kT), np.nan)
        self.lacking, self.is_summed = list(self.quantities), False
        self.verdicts = [exact_verdict()] * n_kT

    def fill(self, found: Quantities, rows: Any, sources: Any) -> None:
        for name in found.keys() & set(self.lacking):
            for whole, part in zip(self.quantities[name], found[name], strict=True):
                whole[rows] = part[sources]


def _answer(call: Call, measurements: Measurements, rtol: float) -> Columns:
    table, draws = _Table(measurements, len(call.kT)), draws_for(rtol)
    summed = partial(_summed, call, measurements, table, draws)
    request: dict[str, Any] = {"correlations": measurements.correlations, "n_samples": draws}
    # Plain chains only ever run beside a closed form, which a repeat of their run needs again.
    if any(name == "gibbs" for name, _ in call.plan.replay or ()):
        solver: Solver | None = summed(call.exact.solver("moments", call.kT, seconds=1.0 * len(call.kT), **request))
    else:
        solver = call.exactly(summed, "moments", **request)
    if solver is None or table.lacking and call.plan.method != "exact":
        _sampled(call, measurements, table, rtol, has_log_z=table.is_summed)
    elif table.lacking:
        note = f"the closed form gives no {', '.join(table.lacking)}"
        table.verdicts = [(*verdict[:3], verdict[3] or note) for verdict in table.verdicts]
    columns = free_energy_columns(call.kT, table.log_z, table.log_z_err, table.lower)
    for name, (value, error) in table.quantities.items():
        columns |= {name: value, f"{name}_err": np.where(np.isnan(value), np.nan, error)}
    return columns | verdict_columns(table.verdicts)


def _summed(call: Call, measurements: Measurements, table: _Table, draws: int, solver: Solver) -> Solver:
    """Enter what the solver sums, and then what its draws give."""
    kT, exact = call.kT, call.exact
    means, is_sound = exact.moments(solver, kT, measurements.correlations)
    means |= exact.observed_on_every_state(measurements, kT)
    with np.errstate(over="ignore"):
        values = state_values(measurements, means, kT, call.given.symmetric) | {name: means[name] for name in THERMAL}
    table.fill(
        in_own_units(measurements, {name: (value, np.zeros_like(value)) for name, value in values.items()}),
        is_sound,
        is_sound,
    )
    table.log_z, table.log_z_err, table.lower = (
        means["log_z"],
        np.where(np.isnan(means["log_z"]), np.nan, 0),
        means["log_z"],
    )
    is_sound &= ~np.isnan(table.log_z)
    table.verdicts = [
        exact_verdict("" if sound else exact.lost_digits(one)) for one, sound in zip(kT, is_sound, strict=True)
    ]
    table.lacking, table.is_summed = [name for name in table.lacking if name not in values], True
    if table.lacking and solver.can_sample:
        measurements.require_memory(1)
        for index in np.flatnonzero(is_sound):
            problem = call.problem(np.maximum(kT[index : index + 1], exact.resolved_kT), measurements)[0]
            problem.seed += int(kT[index].view(np.uint64))
            estimator = Estimator(ExactDraws(problem, catalogues_of(problem), exact, solver, draws))
            estimate = estimator.run_round()
            # Only a light phase that the draws miss calls for more rounds, in which it is weighed.
            while (
                estimate.problems[0] or estimate.unchecked[1, 0] > 0.01
            ) and estimator.rounds < _MOST_ROUNDS_OF_DRAWS:
                estimate = estimator.run_round()
            if estimate.passed[0]:
                table.fill(state_quantities(problem, estimate), index, 0)
            note = f"all is exact but {', '.join(table.lacking)}, from exact samples"
            table.verdicts[index] = (
                (EXACT, 0, CONVERGED, note) if estimate.passed[0] else exact_verdict(estimate.problems[0])
            )
        table.lacking = []
    return solver


def _sampled(call: Call, measurements: Measurements, table: _Table, rtol: float, has_log_z: bool) -> None:
    """Enter what is still lacking, by Monte Carlo."""
    measurements.require_memory(len(call.kT))

    def goal(problem: SamplingProblem) -> Goal:
        def excess(estimate: Estimate) -> np.ndarray:
            if not estimate.means:
                return np.full(len(problem.target_betas), np.inf)
            value, error, measured = heat_capacity_of(problem, estimate)
            return np.where(value > _SMALL_HEAT_CAPACITY, error, measured) / (
                rtol * np.maximum(value, _SMALL_HEAT_CAPACITY)
            )

        return excess

    found = call.sampled(goal, measurements, ("gibbs", *SAMPLED) if has_log_z else SAMPLED)
    for estimate, problem in {
        id(a.estimate): (a.estimate, problem) for a, problem, _ in found if not a.problem
    }.values():
        assert estimate is not None and problem is not None
        rows = [
            index for index, (answer, _, _) in enumerate(found) if answer.estimate is estimate and not answer.problem
        ]
        with np.errstate(over="ignore"):
            quantities = thermal_quantities(problem, estimate) | state_quantities(problem, estimate)
        table.fill(quantities, rows, [found[index][2] for index in rows])
    if not has_log_z:
        table.log_z, table.log_z_err, table.lower = sampled_log_z(call, found)
    for index, (capacity, error) in enumerate(zip(*table.quantities["heat_capacity"], strict=True)):
        short = f"the heat capacity is {capacity:.3g} ± {error:.2g}, short of rtol={rtol:g}" * bool(
            error > rtol * capacity
        )
        if not has_log_z or table.verdicts[index][2] == EXACT:
            table.verdicts[index] = sampled_verdict(found[index][0], short)
