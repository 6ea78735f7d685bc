"""`kl_divergence`: summed over all visible states where that is affordable, and else sampled."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from boltzsim.core import results
from boltzsim.core.arguments import one_of, positive_number, temperatures
from boltzsim.core.clock import Deadline
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.core.threads import Workers
from boltzsim.estimates.dispatch import checked_starts
from boltzsim.estimates.log_z import log_z
from boltzsim.estimates.sample import sample
from boltzsim.estimates.search import METHODS
from boltzsim.learning.log_likelihood import row_sem, time_left
from boltzsim.learning.marginals import Marginal
from boltzsim.learning.sums import numbered_states
from boltzsim.models import EnergyModel, require_energy_model
from boltzsim.models.names import order_of

_STATES_AT_ONCE = 2**16
_FEWEST_SAMPLES, _FIRST_SAMPLES, _MOST_SAMPLED_UNITS = 100, 2000, 2e8
_RANKS = [results.EXACT, results.CONVERGED, results.IMPRECISE, results.FAILED]


def worst_verdict(*estimates: xr.Dataset) -> tuple[str, str]:
    """The status and the reason of the least trustworthy of some single estimates."""
    worst = max(estimates, key=lambda estimate: _RANKS.index(estimate["status"].item()))
    return worst["status"].item(), worst["reason"].item()


class _Pair:
    """Two models of the same visible units."""

    def __init__(self, p: EnergyModel, q: EnergyModel) -> None:
        self.p, self.q = require_energy_model(p), require_energy_model(q)
        if p.n_visible != q.n_visible:
            raise InputError(f"p has {p.n_visible} visible units and q has {q.n_visible}; they must be the same units")
        self.order = order_of(p.names(slice(p.n_visible)), q.names(slice(q.n_visible)), "p")
        self._marginals = Marginal(p), Marginal(q)
        for name, marginal in zip("pq", self._marginals, strict=True):
            if marginal.is_bound:
                raise InputError(f"{name} has too many coupled hidden units to sum, so its divergence is unknown")
        self.seconds_per_row = sum(marginal.seconds_per_row for marginal in self._marginals)

    def log_weights(self, rows: np.ndarray, kT: float, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
        of_p, of_q = self._marginals
        return of_p.log_weights(rows, kT, workers), of_q.log_weights(rows[:, self.order], kT, workers)


def _summed(pair: _Pair, kT: float, workers: Workers) -> dict[str, Any]:
    n, blocks = pair.p.n_visible, []
    for start in range(0, 2**n, _STATES_AT_ONCE):
        rows = numbered_states(n, start, min(start + _STATES_AT_ONCE, 2**n), np.int8)
        of_p, of_q = pair.log_weights(rows, kT, workers)
        norm = logsumexp(of_p)
        blocks.append((norm, logsumexp(of_q), np.sum(np.exp(of_p - norm) * (of_p - of_q))))
    norms_p, norms_q, differences = np.transpose(blocks)
    kl = np.sum(np.exp(norms_p - logsumexp(norms_p)) * differences) - logsumexp(norms_p) + logsumexp(norms_q)
    return {"kl": max(kl, 0.0), "kl_err": 0.0, "method_used": results.EXACT, "status": results.EXACT, "reason": ""}


def _sampled(
    pair: _Pair, kT: float, starts: Any, deadline: Deadline, workers: Workers, shared: dict[str, Any], **asked: Any
) -> dict[str, Any]:
    """The mean of ln p* - ln q* over samples of p, and the two ln Z; each of the three gets half of `tol`."""
    p, q, tol = pair.p, pair.q, asked["tol"]
    seeds = iter(generator(asked.pop("seed")).integers(2**53, size=4).tolist())

    def drawn(n: int, share: float) -> tuple[xr.Dataset, np.ndarray, np.ndarray]:
        samples = sample(p, kT=kT, n=n, time_limit=time_left(deadline) * share, seed=next(seeds), **shared)
        rows = (samples["state"].values[:, : p.n_visible] > 0).view(np.int8)
        return samples, rows, np.subtract(*pair.log_weights(rows, kT, workers))

    samples, rows, differences = drawn(_FIRST_SAMPLES, 1 / 4)
    first_seconds, asked["tol"], estimates = deadline.elapsed, tol / 2, [samples]
    for model, hints, left in ((p, starts, 3), (q, q.from_spins(2 * rows[:, pair.order] - 1), 2)):
        seconds = time_left(deadline) / left
        estimates.append(log_z(model, kT=kT, starts=hints, time_limit=seconds, seed=next(seeds), **asked, **shared))
    status, reason = worst_verdict(*estimates)
    if status == results.FAILED or len(rows) < _FEWEST_SAMPLES:
        return {"kl": np.nan, "kl_err": np.nan, "method_used": "sampling", "status": results.FAILED, "reason": reason}

    wanted = min(1.2 * differences.var() / (tol / 2) ** 2, _MOST_SAMPLED_UNITS / p.n_units) - len(rows)
    if (more := int(min(wanted, len(rows) * deadline.remaining / first_seconds))) > 0:
        differences = np.concatenate([differences, drawn(more, 1)[2]])
    _, of_p, of_q = estimates
    kl = differences.mean() - of_p["log_z"].item() + of_q["log_z"].item()
    error = np.linalg.norm([row_sem(differences), of_p["log_z_err"].item(), of_q["log_z_err"].item()])
    status = results.CONVERGED if error <= tol else results.IMPRECISE
    reason = "" if error <= tol else f"the error is {error:.2g}, over tol={tol:g}; try a longer time_limit"
    return {"kl": kl, "kl_err": error, "method_used": "sampling", "status": status, "reason": reason}


def kl_divergence(
    p: EnergyModel,
    q: EnergyModel,
    *,
    kT: ArrayLike,
    method: str = "auto",
    tol: float = 0.05,
    time_limit: float = 60,
    starts: ArrayLike | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """`kl` = Σ_v p(v) ln(p(v) / q(v)) over the visible units, with both models at `kT`, and its error `kl_err`.

    The models may differ in class, coding and hidden units; labelled units are matched by name. The sum is exact where
    it fits `time_limit`. Otherwise it is a mean over samples of `p`, with each ln Z from `log_z`, which takes `method`
    and, for `p`, `starts`.
    """
    pair, kT, seed, deadline = _Pair(p, q), temperatures(kT), resolve_seed(seed), Deadline(time_limit)
    settings = {"kT": kT, "method": one_of(method, "method", METHODS), "tol": positive_number(tol, "tol")}
    seconds = 2.0 ** min(p.n_visible, 500) * pair.seconds_per_row * kT.size
    is_summed = method in ("auto", "exact") and seconds <= min(deadline.limit, 1e5)
    if method == "exact" and not is_summed:
        raise InputError(
            f"summing over {p.n_visible} visible units would take about {seconds:.2g} s, over the time limit of "
            f'{deadline.limit:g} s; method="auto" samples instead'
        )
    checked_starts(p, starts)
    found, shared = [], {"threads": threads, "progress": progress}
    with Workers(threads) as workers:
        for index, each in enumerate(kT.flat):
            if is_summed:
                found.append(_summed(pair, each, workers))
            else:
                share = Deadline(time_left(deadline) / (kT.size - index))
                found.append(_sampled(pair, each, starts, share, workers, shared, method=method, tol=tol, seed=seed))
    variables = {name: (("kT",), [point[name] for point in found]) for name in found[0]}
    return results.build("kl_divergence", variables, kT=kT, seed=seed, settings=settings | {"time_limit": time_limit})
