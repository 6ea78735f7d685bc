"""`log_z`: the partition function, exact, checked or withheld."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import positive_number, temperatures
from boltzsim.core.seeds import resolve_seed
from boltzsim.estimates.dispatch import (
    asking,
    checked_starts,
    exact_verdicts,
    free_energy_variables,
    sampled_log_z,
    sampled_verdicts,
)
from boltzsim.estimates.search import Plan, search
from boltzsim.models import EnergyModel, require_energy_model
from boltzsim.samplers.system import System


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
    `time_limit` seconds. `starts` are states, or visible parts of states such as data, to hunt for modes from.
    Passing a result's `method_used` and `rounds` back, with its seed and the same `kT`, repeats it bit for bit.

    The result has `log_z` and `free_energy`, each with `_err`; `log_z_lower`, a bound that holds with probability 0.999
    however badly the chains mixed; and `method_used`, `rounds`, `status` and `reason`.
    """
    model, kT, seed = require_energy_model(model), temperatures(kT), resolve_seed(seed)
    plan, tol, spins = Plan.checked(method, rounds, kT), positive_number(tol, "tol"), checked_starts(model, starts)
    with asking("log_z", model, plan, time_limit, seed, threads, progress) as call:
        betas = 1 / np.atleast_1d(kT)
        value = call.exactly(lambda solver: solver.log_z(betas, call.workers, call.deadline), "log_z", kT.size)
        if value is not None:
            variables = free_energy_variables(kT, value, np.zeros(kT.size), value) | exact_verdicts(kT.size)
        else:
            question, which = call.question(System.checked(model, kT), kT, spins)
            # More work cannot shrink the rounding error, so it is left out of the goal once it dominates.
            wanted = np.sqrt(np.maximum(tol**2 - question.rounding**2, question.rounding**2 / 4))
            answers = search(question, plan, which, lambda estimate: estimate.error / wanted)
            value, error, lower = sampled_log_z(question, answers, which, kT)
            shortcomings = [f"the error is {found:.2g}, over tol={tol:g}" * bool(found > tol) for found in error]
            variables = free_energy_variables(kT, value, error, lower) | sampled_verdicts(answers, shortcomings)
    settings = {
        "kT": kT,
        "method": method,
        "tol": tol,
        "time_limit": time_limit,
        "rounds": rounds,
        "starts": len(spins),
    }
    return results.warn_if_withheld(results.build("log_z", variables, kT=kT, seed=seed, settings=settings))
