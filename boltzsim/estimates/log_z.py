"""The partition function Z = Σ_s exp(-E(s) / kT), as ln Z and the free energy -kT ln Z: exact, checked or withheld."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import temperatures, tolerance
from boltzsim.core.seeds import resolve_seed
from boltzsim.estimates.dispatch import (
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
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.estimates.search import Goal, Plan
from boltzsim.models import EnergyModel, require_energy_model


def log_z(
    model: EnergyModel,
    *,
    kT: ArrayLike,
    method: Any = "auto",
    tol: float = 0.05,
    time_limit: float = 60,
    starts: ArrayLike | None = None,
    rounds: Any = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """ln Z and the free energy at each `kT`, with standard errors, or NaN and the reason if a check fails.

    `method` is "auto" (exact where that fits `time_limit`, else sampling), "exact", "sampling" (whichever sampled
    method does best), "ais", "tempering" or "integration". Sampling stops when the error is within `tol` nats, or after
    `time_limit` seconds. `starts` are states, or visible parts of states such as data, to look for phases from.
    Passing a result's `method_used` and `rounds` back, with its seed and the same `kT`, repeats it bit for bit.

    The result has `log_z` and `free_energy`, each with `_err`; `log_z_lower`, a bound that holds with probability 0.999
    however badly the chains mixed; and `method_used`, `rounds`, `status` and `reason`.
    """
    model, kT, seed = require_energy_model(model), temperatures(kT), resolve_seed(seed)
    plan, tol, spins = Plan.checked(method, rounds, kT), tolerance(tol, "tol"), checked_starts(model, starts)
    with calling("log_z", model, kT, None, plan, spins, time_limit, seed, threads, progress) as call:
        columns = without_overflow(call.by_scale(partial(_answer, tol=tol)))
    variables = {name: (("kT",), column) for name, column in columns.items()}
    settings = {
        "kT": kT,
        "method": method,
        "tol": tol,
        "time_limit": time_limit,
        "rounds": rounds,
        "starts": len(spins),
    }
    return results.warn_if_withheld(results.build("log_z", variables, kT=kT, seed=seed, settings=settings))


def _answer(call: Call, tol: float) -> Columns:
    kT, exact = call.kT, call.exact
    value = call.exactly(lambda solver: exact.with_held_energy(exact.free_log_z(solver, kT), kT), "log_z")
    if value is not None:
        verdicts = [
            exact_verdict(exact.lost_digits(one) if np.isnan(each) else "") for one, each in zip(kT, value, strict=True)
        ]
        return free_energy_columns(kT, value, np.where(np.isnan(value), np.nan, 0), value) | verdict_columns(verdicts)

    def goal(problem: SamplingProblem) -> Goal:
        # More work cannot shrink the rounding error, so it is left out of the goal once it dominates.
        wanted = np.sqrt(np.maximum(tol**2 - problem.rounding**2, problem.rounding**2 / 4))
        return lambda estimate: estimate.error / wanted

    found = call.sampled(goal)
    value, error, lower = sampled_log_z(call, found)
    verdicts = [
        sampled_verdict(answer, f"the error is {each:.2g}, over tol={tol:g}" * bool(each > tol))
        for (answer, _, _), each in zip(found, error, strict=True)
    ]
    return free_energy_columns(kT, value, error, lower) | verdict_columns(verdicts)
