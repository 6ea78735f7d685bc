"""`compare`: the likelihoods and thermodynamics of named models, side by side."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import temperatures, tolerance
from boltzsim.core.clock import Deadline
from boltzsim.core.errors import InputError, WithheldWarning
from boltzsim.core.seeds import resolve_seed
from boltzsim.estimates.thermodynamics import thermodynamics
from boltzsim.learning.huge_terms import reduced
from boltzsim.learning.log_likelihood import log_likelihood, mode_hints, row_mean, row_sem, time_left
from boltzsim.learning.parameters import count_parameters
from boltzsim.learning.provenance import Provenance, of_history, provenance_of
from boltzsim.models import DBN, RBM, BoltzmannMachine, EnergyModel, Model
from boltzsim.models.data import matching_rows

_THERMAL = ("energy", "entropy", "heat_capacity", "magnetization", "abs_magnetization", "susceptibility", "binder")
_FROM_LIKELIHOOD = ("mean_log_likelihood", "row_sem", "log_z", "log_z_err")
_SPREAD = ("mean_log_likelihood", "energy", "entropy", "heat_capacity")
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


def _with_provenance(entry: Any) -> tuple[Any, Provenance]:
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], xr.Dataset):
        return entry[0], of_history(entry[1])
    return entry, provenance_of(entry) if isinstance(entry, Model) else Provenance()


def _seed_spreads(runs: list[list[dict[str, np.ndarray]]]) -> dict[str, np.ndarray]:
    """From the columns of each model under each of its seeds. NaN for a model that has only one."""
    spreads = {
        f"{name}_seed_sd": np.array(
            [row_sem(np.transpose([run[name] for run in own])) * np.sqrt(len(own)) for own in runs]
        )
        for name in _SPREAD
    }
    own = spreads["mean_log_likelihood_seed_sd"]
    return spreads | {"likelihood_difference_seed_sd": np.vstack([0 * own[:1], np.hypot(own[1:], own[0])])}


def _without_failed_fits(table: dict[str, np.ndarray], fits: dict[str, Provenance]) -> list[str]:
    """Withholds each difference that rests on a failed fit, and gives the reasons."""
    reasons = []
    for index, (name, fit) in enumerate(fits.items()):
        if fit.status == results.FAILED:
            reasons.append(f"the fit of {name!r} failed, so nothing is ranked against it: {fit.reason}")
            rows = index or slice(None)
            table["status"][rows], table["reason"][rows] = results.FAILED, reasons[-1]
            for column in (column for column in table if column.startswith("likelihood_difference")):
                table[column][rows] = np.nan
    return reasons


def compare(
    models: Mapping[str, EnergyModel | DBN | results.Fit],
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

    A model may be given as the pair that `fit` returns. `fit_status` is known for such a pair, and for a model straight
    from `fit` or `fit_matched`. A difference that rests on a failed fit is withheld. Where `fit_matched` trained with
    several seeds, the variables `*_seed_sd` give the standard deviation between them.
    """
    entries = {name: _with_provenance(entry) for name, entry in models.items()} if isinstance(models, Mapping) else {}
    if not entries or not all(isinstance(k, str) and isinstance(m, Model) for k, (m, _) in entries.items()):
        raise InputError('models must be a dict from names to models, as in {"BM": bm, "RBM": rbm}')
    kT, seed, deadline = temperatures(kT), resolve_seed(seed), Deadline(time_limit)
    tol, rtol = tolerance(tol, "tol"), tolerance(rtol, "rtol")
    plain, fits = [model for model, _ in entries.values()], {name: fit for name, (_, fit) in entries.items()}
    for name, (model, _) in entries.items():
        matching_rows(data, model.names(slice(model.n_visible)), f"data for {name!r}")
        reduced(model.rbms[-1] if isinstance(model, DBN) else model, kT)
    shared: dict[str, Any] = {"kT": np.atleast_1d(kT), "method": method, "threads": threads, "progress": progress}
    n_models = sum(1 + len(fit.repeats) for fit in fits.values())
    likelihoods: list[xr.Dataset] = []

    def measured(model: Any) -> dict[str, np.ndarray]:
        # Errors of ln Z add as independent ones, so each model has a seed of its own.
        index, thermal = len(likelihoods), None
        shared["seed"], calls_left = seed + index, 2 * ((len(plain) if index < len(plain) else n_models) - index)
        if not isinstance(model, DBN):
            hints = mode_hints(model, matching_rows(data, model.names(slice(model.n_visible))), kT.min(), seed)
            thermal = thermodynamics(
                model, rtol=rtol, time_limit=time_left(deadline) / calls_left, starts=hints, **shared
            )
        seconds = time_left(deadline) / (calls_left - 1)
        likelihoods.append(log_likelihood(model, data, tol=tol, time_limit=seconds, **shared))
        return _columns(likelihoods[-1], thermal, likelihoods[0])

    columns = [measured(model) for model in plain]
    table = {
        name: np.array([each[name] for each in columns], object if name in ("status", "reason") else None)
        for name in columns[0]
    }
    notes = {likelihood.attrs["note"] for likelihood in likelihoods if "note" in likelihood.attrs}
    # The other seeds get what time is left, if that is about enough.
    if n_models > len(plain) and deadline.remaining > deadline.elapsed:
        with warnings.catch_warnings(action="ignore", category=WithheldWarning):
            table |= _seed_spreads(
                [[own, *map(measured, fit.repeats)] for own, fit in zip(columns, fits.values(), strict=True)]
            )
    elif len(plain) > 1 and all(fit.status != Provenance().status for fit in fits.values()):
        notes.add("The errors leave out the spread between training seeds, which was not measured.")
    for reason in _without_failed_fits(table, fits):
        warnings.warn(f"compare: {reason}", WithheldWarning, stacklevel=2)

    variables: dict[str, Any] = {name: (("model", "kT"), values.tolist()) for name, values in table.items()}
    variables["is_bound"] = (("model",), [likelihood["is_bound"].item() for likelihood in likelihoods[: len(plain)]])
    variables["n_parameters"] = (("model",), [_n_parameters(model) for model in plain])
    variables["fit_status"] = (("model",), [fit.status for fit in fits.values()])
    settings = {"kT": kT, "method": method, "tol": tol, "rtol": rtol, "time_limit": time_limit}
    coords = {"model": (("model",), list(models))}
    result = results.build("compare", variables, coords=coords, kT=kT, seed=seed, settings=settings)
    if any(isinstance(model, EnergyModel) and model.n_hidden for model in plain):
        notes.add("Energy, entropy and heat capacity are those of the visible and hidden units together.")
    return result.assign_attrs(note=" ".join(sorted(notes))) if notes else result
