"""`compare`: the likelihoods and thermodynamics of named models, side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import temperatures, tolerance
from boltzsim.core.clock import Deadline
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import resolve_seed
from boltzsim.estimates.thermodynamics import thermodynamics
from boltzsim.learning.huge_terms import reduced
from boltzsim.learning.log_likelihood import log_likelihood, mode_hints, row_mean, row_sem, time_left
from boltzsim.learning.parameters import count_parameters
from boltzsim.models import DBN, RBM, BoltzmannMachine, EnergyModel, Model
from boltzsim.models.data import matching_rows

_THERMAL = ("energy", "entropy", "heat_capacity", "magnetization", "abs_magnetization", "susceptibility", "binder")
_FROM_LIKELIHOOD = ("mean_log_likelihood", "row_sem", "log_z", "log_z_err")
_BEST_FIRST = (results.EXACT, results.CONVERGED, results.IMPRECISE, results.FAILED)


def _n_parameters(model: EnergyModel | DBN) -> int:
    """Couplings and biases; of a sparse matrix, those that are stored."""
    if isinstance(model, DBN):
        # Only the top layer's hidden biases are part of the distribution.
        return sum(rbm.weights.size + rbm.n_visible for rbm in model.rbms) + model.rbms[-1].n_hidden
    couplings = model.weights if isinstance(model, RBM | BoltzmannMachine) else model.to_ising().couplings
    if sp.issparse(couplings):
        return sp.csr_array(couplings).nnz // 2 + model.n_units
    return count_parameters(model.n_visible, model.n_hidden, isinstance(model, RBM))


def _columns(likelihood: xr.Dataset, thermal: xr.Dataset | None, first: xr.Dataset) -> dict[str, np.ndarray]:
    """One model's values along kT."""
    kT = likelihood["kT"].values
    columns = {name: likelihood[name].values for name in _FROM_LIKELIHOOD}
    differences = likelihood["log_likelihood"].values - first["log_likelihood"].values
    z_errors = np.hypot(columns["log_z_err"], first["log_z_err"].values) * (likelihood is not first)
    columns |= {
        "likelihood_difference": row_mean(differences),
        "likelihood_difference_err": np.hypot(row_sem(differences), z_errors),
        "free_energy": -kT * columns["log_z"],
        "free_energy_err": kT * columns["log_z_err"],
    }
    for name in (name + suffix for name in _THERMAL for suffix in ("", "_err")):
        columns[name] = np.full(len(kT), np.nan) if thermal is None else thermal[name].values
    estimates = [likelihood] if thermal is None else [likelihood, thermal]
    verdicts = [zip(estimate["status"].values, estimate["reason"].values, strict=True) for estimate in estimates]
    worst = [max(each, key=lambda verdict: _BEST_FIRST.index(verdict[0])) for each in zip(*verdicts, strict=True)]
    status, reason = np.transpose(worst)
    return columns | {"method_used": likelihood["method_used"].values, "status": status, "reason": reason}


def compare(
    models: Mapping[str, EnergyModel | DBN],
    data: Any,
    *,
    kT: ArrayLike,
    method: str = "auto",
    tol: float = 0.05,
    rtol: float = 0.01,
    time_limit: float = 120,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """The thermodynamics of named models and their likelihood of `data`, along `model` and `kT`.

    `likelihood_difference` is each model's `mean_log_likelihood` minus the first's. It is taken row by row, so its
    error leaves out the spread between rows that both share. `status` is the worse of the likelihood's and the
    thermodynamics'. A DBN has no energy, so its thermodynamics are NaN, and its `log_z` is that of its top RBM.
    """
    named = isinstance(models, Mapping) and all(isinstance(k, str) and isinstance(m, Model) for k, m in models.items())
    if not named or not models:
        raise InputError('models must be a dict from names to models, as in {"BM": bm, "RBM": rbm}')
    kT, seed, deadline = temperatures(kT), resolve_seed(seed), Deadline(time_limit)
    tol, rtol = tolerance(tol, "tol"), tolerance(rtol, "rtol")
    hints = []
    for name, model in models.items():
        rows = matching_rows(data, model.names(slice(model.n_visible)), f"data for {name!r}")
        reduced(model.rbms[-1] if isinstance(model, DBN) else model, kT)
        hints.append(mode_hints(model, rows, kT.min(), seed))

    shared: dict[str, Any] = {"kT": np.atleast_1d(kT), "method": method, "threads": threads, "progress": progress}
    likelihoods, columns = [], []
    for index, model in enumerate(models.values()):
        # Errors of ln Z add as independent ones, so each model has a seed of its own.
        shared["seed"], calls_left = seed + index, 2 * (len(models) - index)
        thermal = None
        if not isinstance(model, DBN):
            seconds = time_left(deadline) / calls_left
            thermal = thermodynamics(model, rtol=rtol, time_limit=seconds, starts=hints[index], **shared)
        seconds = time_left(deadline) / (calls_left - 1)
        likelihoods.append(log_likelihood(model, data, tol=tol, time_limit=seconds, **shared))
        columns.append(_columns(likelihoods[-1], thermal, likelihoods[0]))

    variables: dict[str, Any] = {name: (("model", "kT"), [each[name] for each in columns]) for name in columns[0]}
    variables["is_bound"] = (("model",), [likelihood["is_bound"].item() for likelihood in likelihoods])
    variables["n_parameters"] = (("model",), [_n_parameters(model) for model in models.values()])
    settings = {"kT": kT, "method": method, "tol": tol, "rtol": rtol, "time_limit": time_limit}
    coords = {"model": (("model",), list(models))}
    result = results.build("compare", variables, coords=coords, kT=kT, seed=seed, settings=settings)
    notes = {likelihood.attrs["note"] for likelihood in likelihoods if "note" in likelihood.attrs}
    if any(isinstance(model, EnergyModel) and model.n_hidden for model in models.values()):
        notes.add("Energy, entropy and heat capacity are those of the visible and hidden units together.")
    return result.assign_attrs(note=" ".join(sorted(notes))) if notes else result
