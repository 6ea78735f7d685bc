"""`log_likelihood`, which rests on `log_z` and its checks."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import require_no_overflow, temperatures, tolerance
from boltzsim.core.clock import Deadline
from boltzsim.core.limits import require_memory
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.core.threads import Workers
from boltzsim.estimates.dispatch import checked_starts
from boltzsim.estimates.log_z import log_z
from boltzsim.estimates.search import Plan
from boltzsim.learning.bounds import bound_draws, bound_log_weights
from boltzsim.learning.huge_terms import reduced
from boltzsim.learning.marginals import Marginal
from boltzsim.learning.observations import distinct_rows
from boltzsim.models import DBN, EnergyModel, require_energy_model
from boltzsim.models.data import matching_rows

_MOST_STARTS = 1000
_BOUNDED = {
    True: "The likelihood of a deep belief network is given as a lower bound.",
    False: "The hidden units are too many to sum, so the likelihood is a lower bound.",
}


def time_left(deadline: Deadline) -> float:
    return max(deadline.remaining, deadline.limit / 10) if np.isfinite(deadline.limit) else np.inf


def mode_hints(model: EnergyModel | DBN, rows: np.ndarray, kT: float, seed: int, starts: Any = None) -> np.ndarray:
    """Visible states of the (top) energy model, in its own coding, from which `log_z` looks for modes."""
    hints = rows[generator(seed).permutation(len(rows))[:_MOST_STARTS]]
    if starts is not None:
        given = checked_starts(model.rbms[0] if isinstance(model, DBN) else model, starts)
        hints = np.concatenate([given[:, : model.n_visible] > 0, hints])
    if not isinstance(model, DBN):
        return model.from_spins(2 * hints - 1)
    for rbm in model.rbms[:-1]:
        hints = (rbm.p_hidden(hints, kT=kT) > 0.5).view(np.int8)
    return hints


def row_mean(values: np.ndarray) -> np.ndarray:
    """Along the last axis, also where their sum would overflow."""
    return (values / values.shape[-1]).sum(axis=-1)


def row_sem(values: np.ndarray) -> np.ndarray:
    """The standard error of the mean along the last axis; NaN for one row."""
    n_rows, scale = values.shape[-1], np.maximum(abs(values).max(axis=-1), 1)
    return (values / scale[..., None]).std(axis=-1) * scale / np.sqrt(n_rows - 1 or np.nan)


def log_likelihood(
    model: EnergyModel | DBN,
    data: Any,
    *,
    kT: ArrayLike,
    method: Any = "auto",
    tol: float = 0.05,
    time_limit: float = 60,
    rounds: Any = None,
    starts: ArrayLike | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """ln P(row), in nats, for each row of `data` (0/1 or ±1), with the hidden units summed out.

    ln Z comes from `log_z`, which takes the other keywords and looks for modes from the data too; where it is
    withheld, so is the likelihood. `mean_log_likelihood` has two errors: `log_z_err`, shared by all rows, and
    `row_sem`, from the finite number of rows. `is_bound` marks a lower bound: for a DBN, and for coupled hidden units
    that cannot be summed in half of `time_limit`. Named columns are matched to a labelled model's units by name.
    """
    kT, seed, deadline = temperatures(kT), resolve_seed(seed), Deadline(time_limit)
    top = reduced(model.rbms[-1] if isinstance(model, DBN) else require_energy_model(model), kT)
    Plan.checked(method, rounds, kT)
    tolerance(tol, "tol")
    rows = matching_rows(data, model.names(slice(model.n_visible)))
    require_memory(32 * kT.size * len(rows), f"{len(rows):,} likelihoods at {kT.size:,} temperatures", "use fewer")
    hints = mode_hints(model, rows, kT.min(), seed, starts)

    with Workers(threads) as workers:
        if is_deep := isinstance(model, DBN) and len(model.rbms) > 1:
            is_bound, draws = True, bound_draws(model, kT.size * len(rows))
            log_weights = np.array(
                [bound_log_weights(model, top, rows, each, draws, seed, workers) for each in kT.flat]
            )
        else:
            distinct, inverse = distinct_rows(rows)
            marginal = Marginal(top.model, kT.size * len(distinct), deadline.limit / 2)
            is_bound = marginal.is_bound
            log_weights = np.array([marginal.log_weights(distinct, each, workers)[inverse] for each in kT.flat])
            log_weights += [top.log_factors(rows, each) for each in kT.flat]
    require_no_overflow(log_weights, "the log-likelihood of a forbidden row")

    options = {"method": method, "tol": tol, "rounds": rounds, "seed": seed, "threads": threads, "progress": progress}
    z = log_z(top.model, kT=np.atleast_1d(kT), time_limit=time_left(deadline), starts=hints, **options)
    values = log_weights - z["log_z"].values[:, None]
    variables: dict[str, Any] = {
        "log_likelihood": (("kT", "row"), values),
        "mean_log_likelihood": (("kT",), row_mean(values)),
        "row_sem": (("kT",), row_sem(values)),
        "is_bound": ((), is_bound),
    }
    kept = ("log_z", "log_z_err", "log_z_lower", "method_used", "rounds", "status", "reason")
    variables |= {name: (z[name].dims, z[name].values) for name in kept}
    variables |= {name: (("kT",), z[name].values + top.log_z_shift(kT)) for name in ("log_z", "log_z_lower")}
    if is_deep:
        summed = z["status"].values == results.EXACT
        variables["status"] = (("kT",), np.where(summed, results.CONVERGED, z["status"]))
        variables["reason"] = (("kT",), np.where(summed, f"ln Z is exact; each row has {draws} draws", z["reason"]))
    settings = {"kT": kT, "method": method, "tol": tol, "time_limit": time_limit, "rounds": rounds}
    result = results.build("log_likelihood", variables, kT=kT, seed=seed, settings=settings)
    return result.assign_attrs(note=_BOUNDED[is_deep]) if is_bound else result
