"""What `log_z`, `thermodynamics` and `sample` share: try an exact solver, else sample, and label the result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boltzsim import exact
from boltzsim.core.arguments import real_array
from boltzsim.core.clock import Deadline, OutOfTime
from boltzsim.core.errors import InputError
from boltzsim.core.progress import progress_bar
from boltzsim.core.results import CONVERGED, EXACT, FAILED, IMPRECISE
from boltzsim.core.threads import Workers
from boltzsim.estimates.accumulators import Measurements
from boltzsim.estimates.checks import COARSEST_ROUNDING
from boltzsim.estimates.exact_answers import ExactModel
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.estimates.search import SAMPLED, Answer, Goal, Plan, estimators_for, search, suitable_methods
from boltzsim.models import EnergyModel, Hopfield
from boltzsim.models.conditional import Conditional, conditional
from boltzsim.models.names import split_names
from boltzsim.models.parameters import checked_states
from boltzsim.samplers.system import System

# Arrays with the temperatures along their first axis.
Columns = dict[str, np.ndarray]
VERDICTS = ("method_used", "rounds", "status", "reason")
_FLOAT32_EPSILON = 2.0**-24
_COLDEST_SAMPLED_BETA = 1e12


class ShownDeadline(Deadline):
    """Moves the progress bar whenever the work looks at the clock."""

    report: Callable[..., None]

    def check(self) -> None:
        self.report(self.elapsed / self.limit)
        super().check()

    def share(self, fraction: float) -> ShownDeadline:
        """A deadline for a part of the work, after a share of the time that is left."""
        part = ShownDeadline(max(self.remaining, 1e-3) * fraction)
        part.report = lambda _: self.check()
        return part


@dataclass
class Call:
    """One call of a question, with its clock running, at the temperatures `kT`."""

    model: EnergyModel
    kT: np.ndarray
    clamp: Any
    plan: Plan
    starts: np.ndarray
    seed: int
    workers: Workers
    deadline: ShownDeadline

    def __post_init__(self) -> None:
        self.given: Conditional = conditional(self.model, self.kT, self.clamp)
        self.exact = ExactModel(self.given, self.workers, self.deadline)

    def at(self, indices: Any, **changes: Any) -> Call:
        return replace(self, kT=self.kT[indices], plan=self.plan.at(indices), **changes)

    def by_scale(self, answer: Callable[[Call], Columns]) -> Columns:
        """`answer(self)`; but in two calls where a huge term fixes a unit at the colder temperatures only."""
        kT = self.kT
        if (
            self.given.largest < 1e4 * kT.min()
            or self.given.largest < 10 * conditional(self.model, kT.min(), self.clamp).largest
        ):
            return answer(self)
        is_cold = kT <= np.sqrt(kT.min()) * np.sqrt(kT.max()) * (1 - 1e-9)
        halves = np.flatnonzero(~is_cold), np.flatnonzero(is_cold)
        hot = self.at(halves[0], deadline=self.deadline.share(0.5)).by_scale(answer)
        cold = self.at(halves[1], deadline=self.deadline.share(1)).by_scale(answer)
        return {name: np.concatenate([hot[name], cold[name]])[np.argsort(np.concatenate(halves))] for name in hot}

    def exactly[T](self, solve: Callable[[exact.Solver], T], task: str, **request: Any) -> T | None:
        """The exact answer if the plan allows one and it fits the time, else None."""
        if self.plan.method not in ("auto", "exact") and len(self.given.free):
            return None
        try:
            return solve(self.exact.solver(task, self.kT, **request))
        except exact.TooCostly:
            if self.plan.method == "exact":
                raise
        except OutOfTime:
            if self.plan.method == "exact":
                raise InputError(f"the exact answer took longer than time_limit={self.deadline.limit:g}") from None
        return None

    def problem(self, kT: np.ndarray, measurements: Measurements | None = None) -> tuple[SamplingProblem, np.ndarray]:
        """The problem for the sampled methods, and the target of each kT in it."""
        system = System.of(self.given)
        betas, which = np.unique(system.betas(kT), return_inverse=True)
        starts = system.free_part(self.starts)
        return SamplingProblem(system, betas, self.seed, self.workers, self.deadline, starts, measurements), which

    def beyond_float32(self, for_states: bool) -> np.ndarray:
        """The temperatures that cannot be sampled. Rounding counts in the error of ln Z, but it would bias states."""
        system = System.of(self.given)
        rounding = _FLOAT32_EPSILON * self.given.largest * (for_states and not system.whole)
        return (system.betas(self.kT) > _COLDEST_SAMPLED_BETA) & (self.given.largest > 0) | (
            rounding > COARSEST_ROUNDING * self.kT
        )

    def sampled(
        self,
        goal: Callable[[SamplingProblem], Goal],
        measurements: Measurements | None = None,
        among: tuple[str, ...] = SAMPLED,
    ) -> list[tuple[Answer, SamplingProblem | None, int]]:
        """For each kT: its answer, and the problem and target that this belongs to."""
        usable = np.flatnonzero(~self.beyond_float32(measurements is not None or "gibbs" in among))
        reason = f"the samplers work in float32, which cannot resolve kT beside a term of size {self.given.largest:.3g}"
        found: list[Any] = [(Answer(None, None, reason), None, 0)] * len(self.kT)
        if len(usable):
            problem, which = self.problem(self.kT[usable], measurements)
            names = suitable_methods(problem, among)
            answers = search(estimators_for(problem), names, self.plan.at(usable), which, goal(problem), self.deadline)
            for index, answer, target in zip(usable, answers, which, strict=True):
                found[index] = answer, problem, target
        return found


@contextmanager
def calling(
    name: str,
    model: EnergyModel,
    kT: np.ndarray,
    clamp: Any,
    plan: Plan,
    starts: np.ndarray,
    time_limit: float,
    seed: int,
    threads: int | None,
    progress: bool | None,
) -> Iterator[Call]:
    deadline = ShownDeadline(time_limit)
    if plan.replay is not None:
        deadline.limit = np.inf
    with Workers(threads) as workers, progress_bar(progress, name) as deadline.report:
        yield Call(model, np.atleast_1d(kT), clamp, plan, starts, seed, workers, deadline)


def checked_starts(model: EnergyModel, starts: Any) -> np.ndarray:
    """±1 rows to look for phases from, with 0 for hidden units that are not given. A Hopfield net adds its patterns."""
    rows = [np.empty((0, model.n_units), np.int8)]
    if starts is not None:
        bare = split_names(starts)[0]
        shape = (bare if isinstance(bare, np.ndarray) else real_array(bare, "starts")).shape
        width = model.n_visible if shape[-1:] == (model.n_visible,) else model.n_units
        given = checked_states(starts, "starts", model.names(slice(width)), model.values).reshape(-1, width)
        rows.append(np.pad(np.where(given > 0, np.int8(1), np.int8(-1)), [(0, 0), (0, model.n_units - width)]))
    if isinstance(model, Hopfield):
        rows.append(model.to_spins(model.patterns))
    return np.concatenate(rows)


def verdict_columns(rows: list[tuple[str, int, str, str]]) -> Columns:
    """The variables that say how each estimate was made."""
    return dict(zip(VERDICTS, map(np.array, zip(*rows, strict=True)), strict=True))


def exact_verdict(problem: str = "") -> tuple[str, int, str, str]:
    return EXACT, 0, FAILED if problem else EXACT, problem


def sampled_verdict(answer: Answer, shortcoming: str) -> tuple[str, int, str, str]:
    """`shortcoming` says how the error misses the tolerance, or is "" if it does not."""
    if answer.estimator is None:
        return "ais", 0, FAILED, answer.problem
    # A run that the clock stopped short of its goal is not converged, even if the error shown is small enough.
    timed_out = answer.excess > 1
    shortcoming = (
        (shortcoming or "time ran out short of the tolerance") + f"; {answer.advice}" if timed_out else shortcoming
    )
    status = FAILED if answer.problem else IMPRECISE if shortcoming else CONVERGED
    return answer.estimator.name, answer.estimator.rounds, status, answer.reason or shortcoming


def sampled_log_z(call: Call, found: list[tuple[Answer, SamplingProblem | None, int]]) -> tuple[np.ndarray, ...]:
    """ln Z, its error and its lower bound at each kT. NaN where withheld."""
    value, error = np.full((2, len(found)), np.nan)
    # Uniform spins have a mean energy of 0, so their entropy is a bound even if there was no time for anything.
    lower = np.full(len(found), len(call.given.free) * np.log(2))
    for index, (answer, _, target) in enumerate(found):
        if (estimate := answer.estimate) is not None:
            lower[index] = max(lower[index], estimate.lower[target])
            if not answer.problem:
                value[index] = estimate.log_z[0, target]
                error[index] = np.hypot(estimate.error, estimate.rounding)[target]
    with np.errstate(over="ignore"):
        shift = (call.given.offset + call.given.held_energy) / call.kT
    return value - shift, np.hypot(error, 2.0**-52 * shift), lower - shift - 2.0**-52 * abs(shift)


def free_energy_columns(kT: np.ndarray, value: np.ndarray, error: np.ndarray, lower: np.ndarray) -> Columns:
    with np.errstate(over="ignore"):
        columns = {"log_z": value, "log_z_err": error, "log_z_lower": lower}
        return columns | {"free_energy": -kT * value, "free_energy_err": kT * error}


def without_overflow(columns: Columns) -> Columns:
    """Withhold each value that is past the largest float, with its error."""
    status, reason = (columns[name].astype(object) for name in ("status", "reason"))
    for name in [name for name in columns if f"{name}_err" in columns]:
        if (lost := np.isinf(columns[name]) | np.isinf(columns[f"{name}_err"])).any():
            columns[name], columns[f"{name}_err"] = (
                np.where(lost, np.nan, columns[key]) for key in (name, f"{name}_err")
            )
            rows = lost.reshape(len(lost), -1).any(axis=1) & (status != FAILED)
            status[rows], reason[rows] = FAILED, f"{name} overflows: it is past 1e308, the largest float"
    return columns | {"status": status.astype(str), "reason": reason.astype(str)}
