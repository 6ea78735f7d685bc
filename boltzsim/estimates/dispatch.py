"""The steps that `log_z`, `thermodynamics` and `sample` have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from boltzsim import exact
from boltzsim.core.arguments import real_array
from boltzsim.core.clock import Deadline, OutOfTime
from boltzsim.core.errors import InputError
from boltzsim.core.progress import progress_bar
from boltzsim.core.results import CONVERGED, EXACT, FAILED, IMPRECISE
from boltzsim.core.threads import Workers
from boltzsim.estimates.accumulators import Probe
from boltzsim.estimates.problem import Question
from boltzsim.estimates.search import Answer, Plan
from boltzsim.models import EnergyModel, Hopfield
from boltzsim.models.names import split_names
from boltzsim.models.parameters import checked_states
from boltzsim.samplers.system import System

T = TypeVar("T")


class _ShownDeadline(Deadline):
    """Moves the progress bar whenever the work looks at the clock."""

    report: Callable[..., None]

    def check(self) -> None:
        self.report(self.elapsed / self.limit)
        super().check()

    def share(self, fraction: float) -> "_ShownDeadline":
        """A deadline for a part of the work, after a share of the time that is left."""
        part = _ShownDeadline(max(self.remaining, 1e-3) * fraction)
        part.report = lambda _: self.check()
        return part


@dataclass
class Asking:
    """One call of a question, with its clock running."""

    model: EnergyModel
    plan: Plan
    seed: int
    workers: Workers
    deadline: _ShownDeadline

    def exactly(self, solve: Callable[[exact.Solver], T], task: str, n_kT: int, **request: Any) -> T | None:
        """The exact answer if the plan allows one and it fits the time, else None."""
        if self.plan.method not in ("auto", "exact"):
            return None
        try:
            return solve(exact.choose(self.exact_problem(), task, n_kT, self.deadline.limit, **request))
        except exact.TooCostly:
            if self.plan.method == "exact":
                raise
        except OutOfTime:
            if self.plan.method == "exact":
                raise InputError(f"the exact answer took longer than time_limit={self.deadline.limit:g}") from None
        return None

    def exact_problem(self) -> exact.Problem:
        ising = self.model.to_ising()
        return exact.Problem(
            ising.couplings, ising.fields, np.arange(ising.n_units) < self.model.n_visible, ising.offset
        )

    def question(
        self, system: System, kT: np.ndarray, starts: np.ndarray, probe: Probe | None = None
    ) -> tuple[Question, np.ndarray]:
        """The question for the sampled methods, and the stop of each kT in it."""
        stops, which = np.unique(system.betas(kT), return_inverse=True)
        question = Question(system, stops, self.seed, self.workers, self.deadline, system.free_part(starts), probe)
        return question, which


@contextmanager
def asking(
    name: str, model: EnergyModel, plan: Plan, time_limit: float, seed: int, threads: int | None, progress: bool | None
) -> Iterator[Asking]:
    deadline = _ShownDeadline(time_limit)
    if plan.replay is not None:
        deadline.limit = np.inf
    with Workers(threads) as workers, progress_bar(progress, name) as deadline.report:
        yield Asking(model, plan, seed, workers, deadline)


def checked_starts(model: EnergyModel, starts: Any) -> np.ndarray:
    """±1 rows to hunt for modes from, with 0 for hidden units that are not given. A Hopfield net adds its patterns."""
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


def exact_verdicts(n_kT: int) -> dict[str, Any]:
    return verdicts([EXACT] * n_kT, [0] * n_kT, [EXACT] * n_kT, [""] * n_kT)


def sampled_verdicts(answers: list[Answer], shortcomings: list[str]) -> dict[str, Any]:
    """`shortcomings` says, for each kT, how the error misses the tolerance, or is "" if it does not."""
    pairs = list(zip(answers, shortcomings, strict=True))
    return verdicts(
        [answer.attempt.method.name for answer in answers],
        [answer.attempt.method.rounds for answer in answers],
        [FAILED if answer.problem else IMPRECISE if short else CONVERGED for answer, short in pairs],
        [answer.reason or short for answer, short in pairs],
    )


def verdicts(*columns: list[Any]) -> dict[str, Any]:
    """The variables that say how each estimate was made, from a list for each."""
    return {
        name: (("kT",), column)
        for name, column in zip(("method_used", "rounds", "status", "reason"), columns, strict=True)
    }


def sampled_log_z(
    question: Question, answers: list[Answer], which: np.ndarray, kT: np.ndarray
) -> tuple[np.ndarray, ...]:
    """ln Z, its error and its lower bound at each kT, with the offset. NaN where withheld."""
    value, error = np.full((2, len(answers)), np.nan)
    # Uniform spins have a mean energy of 0, so their entropy is a bound even if there was no time for anything.
    lower = np.full(len(answers), len(question.system.free) * np.log(2))
    for index, (answer, stop) in enumerate(zip(answers, which, strict=True)):
        if (estimate := answer.attempt.estimate) is not None:
            lower[index] = max(lower[index], np.broadcast_to(estimate.lower, len(question.stops))[stop])
            if not answer.problem:
                value[index], error[index] = estimate.log_z[0, stop], np.hypot(estimate.error, question.rounding)[stop]
    shift = question.system.offset / np.atleast_1d(kT)
    return value - shift, error, lower - shift


def free_energy_variables(kT: np.ndarray, value: np.ndarray, error: np.ndarray, lower: np.ndarray) -> dict[str, Any]:
    columns = {"log_z": value, "log_z_err": error, "log_z_lower": lower}
    columns |= {"free_energy": -kT * value, "free_energy_err": kT * error}
    return {name: (("kT",), column) for name, column in columns.items()}
