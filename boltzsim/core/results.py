"""The schema of every result: what its variables mean, and the attributes that it carries."""

import json
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from boltzsim._version import __version__
from boltzsim.core.errors import WithheldWarning

EXACT, CONVERGED, IMPRECISE, FAILED = "exact", "converged", "imprecise", "failed"

LONG_NAMES = {
    "kT": "temperature kT",
    # Samplers
    "energy": "energy",
    "magnetization": "magnetization per visible unit",
    "state": "state",
    "last_state": "last state of each chain",
    "r_hat": "worst R-hat of the recorded series",
    "ess": "worst effective sample size of the recorded series",
    "ladder": "kT of each rung",
    "swap_rate": "share of swaps accepted with the next colder rung",
    "round_trips": "trips from the hot end to the cold end and back",
    "log_weight": "log importance weight",
    # Questions
    "log_z": "ln Z",
    "log_z_lower": "lower bound on ln Z, with probability 0.999",
    "free_energy": "free energy",
    "entropy": "entropy",
    "heat_capacity": "heat capacity",
    "abs_magnetization": "absolute magnetization per visible unit",
    "susceptibility": "susceptibility",
    "binder": "Binder cumulant",
    "unit_mean": "mean of each unit",
    "correlation": "mean product of two units",
    "proven": "whether the state is a proven ground state",
    "overlap": "overlap with each pattern",
    "converged": "whether the run converged",
    "method_used": "method used",
    "rounds": "rounds of sampling",
    "status": "exact, converged, imprecise or failed",
    "reason": "why the value is imprecise or withheld",
    # Scans
    "point_seed": "seed given to each point",
    "point_error": "why a point is missing",
    # Learning
    "log_likelihood": "log-likelihood of each row, in nats",
    "mean_log_likelihood": "mean log-likelihood, in nats per row",
    "row_sem": "standard error of the mean over rows, in nats",
    "is_bound": "whether the likelihood is only a lower bound",
    "kl": "KL divergence, in nats",
    "likelihood_difference": "mean log-likelihood minus the first model's, in nats per row",
    "fit_status": "status of the fit that made the model: converged, imprecise, failed or unknown",
    "n_parameters": "number of couplings and biases",
    "update": "updates made",
    "pseudo_likelihood": "log pseudo-likelihood, in nats per training row",
    "train_log_likelihood": "log-likelihood, in nats per training row",
    "validation_log_likelihood": "log-likelihood, in nats per validation row",
    "trained_layer": "layer under training",
    "l1": "L1 penalty on the couplings",
    "l2": "L2 penalty on the couplings",
    "best_update": "update whose model was kept",
    "moment_gap": "largest difference between a moment of the data and the model's",
}

Variables = Mapping[str, tuple[tuple[str, ...], Any]]


class Fit(NamedTuple):
    """A trained model and the record of its training."""

    model: Any
    history: xr.Dataset


def build(
    kind: str,
    variables: Variables,
    *,
    coords: Variables | None = None,
    kT: np.ndarray | None = None,
    units: np.ndarray | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any],
) -> xr.Dataset:
    """Label the output of the public call named `kind`.

    Variables and coordinates are `name: (dimensions, values)`. Callers always work along a "kT" dimension; it is
    dropped here when `kT` is 0-d. `units` names the "unit" and "other_unit" dimensions, where they occur.
    """
    single = kT is not None and kT.ndim == 0

    def labelled(name: str, dims: tuple[str, ...], values: Any) -> xr.Variable:
        values = np.asarray(values)
        if single and "kT" in dims:
            values, dims = values.squeeze(dims.index("kT")), tuple(dim for dim in dims if dim != "kT")
        described = LONG_NAMES.get(name.removesuffix("_err").removesuffix("_seed_sd"))
        if described and name.endswith("_seed_sd"):
            described = f"standard deviation between training seeds of {described}"
        if described and name.endswith("_err"):
            described = f"standard error of {described}"
        attrs = {"long_name": described} if described else {}
        return xr.Variable(dims, values, attrs | ({"units": "nats"} if "in nats" in (described or "") else {}))

    coords = dict(coords or {})
    if kT is not None:
        coords["kT"] = (("kT",), np.atleast_1d(kT))
    if units is not None:
        used = {dim for dims, _ in (*variables.values(), *coords.values()) for dim in dims}
        coords |= {dim: ((dim,), units) for dim in ("unit", "other_unit") if dim in used}
    attrs: dict[str, Any] = {"kind": kind, "boltzsim_version": __version__}
    if seed is not None:
        attrs["seed"] = seed
    attrs["settings"] = json.dumps({**settings, "seed": seed}, default=lambda value: np.asarray(value).tolist())
    return xr.Dataset(
        {name: labelled(name, *entry) for name, entry in variables.items()},
        {name: labelled(name, *entry) for name, entry in coords.items()},
        attrs,
    )


def warn_if_withheld(result: xr.Dataset) -> xr.Dataset:
    """Raise one warning for all the failed estimates of a public call, and hand its result on."""
    failed = np.atleast_1d(result["status"].values == FAILED)
    if failed.any():
        reason = np.atleast_1d(result["reason"].values)[failed][0]
        count = f"{failed.sum()} of {failed.size} estimates" if failed.size > 1 else "the estimate"
        warnings.warn(f"{result.attrs['kind']} withheld {count}: {reason}", WithheldWarning, stacklevel=3)
    return result
