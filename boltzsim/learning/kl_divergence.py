"""The Kullback-Leibler divergence, KL = Σ_v p(v) ln(p(v) / q(v)), summed over all visible states or else sampled.

Sampled, it is ⟨ln p*(v) - ln q*(v)⟩_p - ln Z_p + ln Z_q, where * means unnormalised. The mean and ln Z_p come from one
checked run on p, with all its phases, and ln Z_q from another, which also looks for phases where p has its own.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from boltzsim.core import results
from boltzsim.core.arguments import temperatures, tolerance
from boltzsim.core.clock import Deadline, OutOfTime
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.core.threads import Workers
from boltzsim.estimates.accumulators import Measurements
from boltzsim.estimates.dispatch import (
    Call,
    calling,
    checked_starts,
    exact_verdict,
    sampled_verdict,
    verdict_columns,
    without_overflow,
)
from boltzsim.estimates.estimate import Estimate
from boltzsim.estimates.estimator import Estimator
from boltzsim.estimates.jackknife import standard_error
from boltzsim.estimates.methods.exact_draws import ExactDraws, draws_for
from boltzsim.estimates.phases.catalogue import catalogues_of
from boltzsim.estimates.quantities import observed_allowance
from boltzsim.estimates.search import METHOD_CLASSES, SAMPLED, Plan, search, suitable_methods
from boltzsim.exact import Solver, TooCostly
from boltzsim.learning.huge_terms import reduced
from boltzsim.learning.marginals import Marginal
from boltzsim.learning.sums import numbered_states
from boltzsim.models import EnergyModel, require_energy_model
from boltzsim.models.names import order_of

_STATES_AT_ONCE = 2**16
# In `method_used`: exact solvers did what they could, and the method before it the rest. "draws" are exact ones.
_AND_EXACT = "+exact"
_MIXED_METHODS = tuple(name + _AND_EXACT for name in (*SAMPLED, "draws"))

_Row = tuple[float, float, tuple[str, int, str, str]]


class _Pair:
    """Two models of the same visible units, without their huge constants."""

    def __init__(self, p: EnergyModel, q: EnergyModel, kT: np.ndarray) -> None:
        if require_energy_model(p).n_visible != require_energy_model(q).n_visible:
            raise InputError(f"p has {p.n_visible} visible units and q has {q.n_visible}; they must be the same units")
        self.order = order_of(p.names(slice(p.n_visible)), q.names(slice(q.n_visible)), "p")
        self.p, self.q = reduced(p, kT), reduced(q, kT)
        self._marginals = Marginal(self.p.model), Marginal(self.q.model)
        for name, marginal in zip("pq", self._marginals, strict=True):
            if marginal.is_bound:
                raise InputError(f"{name} has too many coupled hidden units to sum, so its divergence is unknown")
        self.seconds_per_row = sum(marginal.seconds_per_row for marginal in self._marginals)

    def log_weights(self, rows: np.ndarray, kT: float, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
        """ln p* and ln q* of 0/1 rows in p's order. Rows that p forbids never count, by however much."""
        (of_p, of_q), others = self._marginals, rows[:, self.order]
        return of_p.log_weights(rows, kT, workers), of_q.log_weights(others, kT, workers) + self.q.log_factors(
            others, kT
        )


def kl_divergence(
    p: EnergyModel,
    q: EnergyModel,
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
    """`kl` = Σ_v p(v) ln(p(v) / q(v)), in nats, over the visible units with both models at `kT`, and `kl_err`.

    The models may differ in class, coding and hidden units; labelled units are matched by name. The sum is exact where
    it fits `time_limit`, and else sampled under the checks of `log_z`. `starts` are states of `p`, or their visible
    parts, from which to look for the phases of both. The other arguments, and `status`, are as for `log_z`.
    """
    kT, seed, tol = temperatures(kT), resolve_seed(seed), tolerance(tol, "tol")
    pair, spins = _Pair(p, q, kT), checked_starts(p, starts)
    plan = Plan.checked(method, rounds, kT, more=() if rounds is None else _MIXED_METHODS)
    exact_seconds = Deadline(time_limit).limit / kT.size / 3
    seconds = 2.0 ** min(p.n_visible, 500) * pair.seconds_per_row * kT.size

    with calling("kl_divergence", pair.p.model, kT, None, plan, spins, time_limit, seed, threads, progress) as call:
        is_summed = plan.method in ("auto", "exact") and seconds <= min(call.deadline.limit, 1e5)
        if plan.method == "exact" and not is_summed:
            raise InputError(
                f"summing over {p.n_visible} visible units would take about {seconds:.2g} s, over the time limit of "
                f'{call.deadline.limit:g} s; method="auto" samples instead'
            )
        rows: list[Any] = [None] * kT.size
        for done, index in enumerate(np.argsort(-call.kT, kind="stable")):
            own = call.at([index], deadline=call.deadline.share(1 / (kT.size - done)))
            rows[index] = (
                np.nan,
                np.nan,
                ("ais", 0, results.FAILED, "there was no time to start; try a longer time_limit"),
            )
            with suppress(OutOfTime):
                rows[index] = _summed(pair, own) if is_summed else _sampled(pair, own, tol, exact_seconds)

    values, errors, verdicts = zip(*rows, strict=True)
    columns = without_overflow({"kl": np.array(values), "kl_err": np.array(errors)} | verdict_columns(list(verdicts)))
    settings = {
        "kT": kT,
        "method": method,
        "tol": tol,
        "time_limit": time_limit,
        "rounds": rounds,
        "starts": len(spins),
    }
    variables = {name: (("kT",), column) for name, column in columns.items()}
    return results.warn_if_withheld(results.build("kl_divergence", variables, kT=kT, seed=seed, settings=settings))


def _summed(pair: _Pair, call: Call) -> _Row:
    n, blocks = call.model.n_visible, []
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, 2**n, _STATES_AT_ONCE):
            rows = numbered_states(n, start, min(start + _STATES_AT_ONCE, 2**n), np.int8)
            of_p, of_q = pair.log_weights(rows, call.kT[0], call.workers)
            chances = np.exp(of_p - (norm := logsumexp(of_p)))
            blocks.append((norm, logsumexp(of_q), np.sum(chances * (of_p - of_q), where=chances > 0)))
        norms_p, norms_q, differences = np.transpose(blocks)
        shares = np.exp(norms_p - logsumexp(norms_p))
        kl = np.sum(shares * differences, where=shares > 0) - logsumexp(norms_p) + logsumexp(norms_q)
    return max(kl, 0.0), 0.0, exact_verdict()


class _Divergence:
    """The runs on p and on q as one estimator of KL. Each round goes to the one that fails, or has the larger error."""

    def __init__(self, name: str, of_p: Estimator, of_q: Estimator | None, constant: float) -> None:
        self.name, self.rounds, self._constant = name, 0, constant
        self._sides, self._next = [of_p, of_q] if of_q else [of_p], 0
        self.least_work = max(side.least_work for side in self._sides)
        self._terms: dict[int, Estimate] = {}

    @property
    def restarted(self) -> bool:
        return any(side.restarted for side in self._sides)

    @property
    def next_seconds(self) -> float:
        return self._sides[self._next].next_seconds

    def prepare(self) -> None:
        for side in self._sides:
            side.prepare()

    def run_round(self, may_be_last: bool) -> Estimate:
        """Every round measures, since the errors decide where the next one goes."""
        for index, side in enumerate(self._sides):
            if index == self._next or not self.rounds:
                estimate = side.run_round()
                self._terms[index] = estimate if index else _without_log_z_q(side, estimate)
        self.rounds, terms = self.rounds + 1, list(self._terms.values())
        needs = [
            (not term.passed[0], term.error[0] * term.passed[0], -side.rounds)
            for term, side in zip(terms, self._sides, strict=True)
        ]
        self._next = needs.index(max(needs))
        # The two runs are independent, so q's errors add in squares.
        return replace(
            terms[self._next],
            log_z=terms[0].log_z + sum(term.log_z[0] for term in terms[1:]) + self._constant,
            systematic_error=np.linalg.norm([terms[0].systematic_error, *(term.error for term in terms[1:])], axis=0),
            rounding=sum(term.rounding for term in terms),  # type: ignore[arg-type]
        )


def _without_log_z_q(side: Estimator, estimate: Estimate) -> Estimate:
    """The estimate with the mean log ratio less ln Z_p in place of its ln Z."""
    if not estimate.means or (measurements := side.problem.measurements) is None:
        return estimate
    centre, size = measurements.centres["log_ratio"], measurements.sizes["log_ratio"]
    mean, square = (estimate.means[f"{kind} log_ratio"] for kind in ("observed", "squared"))
    allowance = size * observed_allowance(estimate) * np.sqrt(np.maximum(square[0] - mean[0] ** 2, 0))
    # In units of its size, so that the error of a huge ratio does not overflow.
    error = np.hypot(
        size * standard_error(mean - estimate.log_z / size), np.hypot(estimate.systematic_error, allowance)
    )
    return replace(
        estimate, log_z=np.broadcast_to(centre + size * mean[0] - estimate.log_z[0], mean.shape), systematic_error=error
    )


def _cheap_solver(call: Call, task: str, seconds: float, **request: Any) -> Solver | None:
    with suppress(TooCostly):
        return call.exact.solver(task, call.kT, seconds, **request)
    return None


def _sampled(pair: _Pair, call: Call, tol: float, exact_seconds: float) -> _Row:
    kT, n_visible = call.kT[0], call.model.n_visible

    def log_ratio(states: np.ndarray) -> np.ndarray:
        rows = (states[..., :n_visible] > 0).view(np.int8).reshape(-1, n_visible)
        return np.subtract(*pair.log_weights(rows, kT, call.workers)).reshape(states.shape[:-1])

    problem, which = call.problem(call.kT, Measurements(call.model, call.given, {"log_ratio": log_ratio}, False))
    catalogues = catalogues_of(problem)
    of_p = np.vstack([call.starts, call.given.completed(catalogues[0].directions.astype(np.int8))])[:, :n_visible]
    starts = checked_starts(pair.q.model, pair.q.model.from_spins(of_p[:, pair.order]))
    other = replace(call, model=pair.q.model, starts=starts, seed=int(generator(call.seed, 1).integers(2**63)))
    of_q = other.problem(other.kT)[0]
    their_catalogues = catalogues_of(of_q)

    mixes = call.plan.method == "auto" or any(name in _MIXED_METHODS for name, _ in call.plan.replay or ())
    draws = _cheap_solver(call, "sample", exact_seconds, n_samples=draws_for(0.01)) if mixes else None
    sums = _cheap_solver(other, "log_z", exact_seconds) if mixes else None
    constant = call.given.offset / kT
    constant += other.exact.free_log_z(sums, other.kT)[0] if sums else -other.given.offset / kT
    constant += (call.given.held_energy - other.given.held_energy) / kT

    def make(name: str) -> _Divergence:
        kind: Any = METHOD_CLASSES.get(name.removesuffix(_AND_EXACT))
        first = (
            ExactDraws(problem, catalogues, call.exact, draws, draws_for(0.05)) if draws else kind(problem, catalogues)
        )
        return _Divergence(name, Estimator(first), None if sums else Estimator(kind(of_q, their_catalogues)), constant)

    names = ["draws"] if draws and sums else suitable_methods(of_q if draws else problem)
    names = [name + _AND_EXACT * bool(draws or sums) for name in names]
    (answer,) = search(make, names, call.plan, which, lambda estimate: estimate.error / tol, call.deadline)
    if answer.problem or answer.estimate is None:
        return np.nan, np.nan, sampled_verdict(answer, "")
    error = np.hypot(answer.estimate.error, answer.estimate.rounding)[0]
    return (
        answer.estimate.log_z[0, 0],
        error,
        sampled_verdict(answer, f"the error is {error:.2g}, over tol={tol:g}" * bool(error > tol)),
    )
