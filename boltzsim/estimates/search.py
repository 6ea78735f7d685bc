"""Shares the time among the sampled methods, and keeps the best checked answer at each temperature."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from boltzsim.core.arguments import one_of, whole_number
from boltzsim.core.clock import OutOfTime
from boltzsim.core.errors import InputError
from boltzsim.estimates.jackknife import Estimate
from boltzsim.estimates.methods.ais import ByAnnealing
from boltzsim.estimates.methods.integration import MANY_UNITS, ByIntegration
from boltzsim.estimates.methods.tempering import ByTempering
from boltzsim.estimates.problem import Method, Question
from boltzsim.samplers.spacing import MOST_RUNGS, Spacing

SAMPLED: dict[str, Any] = {kind.name: kind for kind in (ByAnnealing, ByTempering, ByIntegration)}
METHODS = ("auto", "exact", "sampling", *SAMPLED)

# However poor its forecast, a method keeps this share of the time, since forecasts can be wrong.
_LEAST_SHARE = 0.08

# No method finishes in much less than this many times its first round.
_FIRST_ROUNDS_TO_FINISH = 20

# From an estimate to its error over the one wanted, at each temperature.
Goal = Callable[[Estimate], np.ndarray]


@dataclass
class Attempt:
    """One method's progress."""

    method: Method
    estimate: Estimate | None = None
    excess: Any = np.inf  # the goal's ratio at each temperature
    spent: float = 0.0
    pace: float = 1.0  # seconds taken for each one estimated

    def run_round(self, goal: Goal) -> None:
        deadline, estimated = self.method.question.deadline, self.method.next_seconds
        self.method.question.modes  # noqa: B018  Hunted first, so that it does not count as this method's time.
        start = deadline.elapsed
        self.estimate = self.method.run_round()
        self.excess = goal(self.estimate)
        taken = deadline.elapsed - start
        self.spent, self.pace = self.spent + taken, taken / estimated

    def forecast(self, pending: np.ndarray) -> float:
        """The seconds that it would have taken in all by the time it reached the goal."""
        if self.estimate is None:
            return _FIRST_ROUNDS_TO_FINISH * self.method.next_seconds
        precision = np.where(np.isfinite(self.excess), np.square(self.excess), 1)
        factor = np.where(self.estimate.passed, precision, np.minimum(precision, 30) + 2 * self.estimate.shortfall)
        return self.spent * float(factor[pending].max())


@dataclass
class Answer:
    """The attempt that speaks for one temperature, and why it is withheld, if it is."""

    attempt: Attempt
    problem: str

    @property
    def reason(self) -> str:
        if not self.problem:
            return ""
        return f"{self.attempt.method.name}: {self.problem}; try a longer time_limit, another method or a higher kT"


@dataclass(frozen=True)
class Plan:
    """The checked `method` and `rounds` of a call. With `rounds`, there is a method and a count for each kT."""

    method: str
    replay: list[tuple[str, int]] | None = None

    @staticmethod
    def checked(method: Any, rounds: Any, kT: np.ndarray, more: tuple[str, ...] = ()) -> "Plan":
        names = [one_of(name, "method", (*METHODS, *more)) for name in np.ravel(np.asarray(method, object))]
        if rounds is None or set(names) == {"exact"}:
            if len(set(names)) != 1:
                raise InputError("method must be one name, unless rounds is given too")
            return Plan(names[0])
        counts = [whole_number(count, "rounds", 0) for count in np.ravel(np.asarray(rounds, object))]
        if not set(names) <= {*SAMPLED, *more} or not {len(names), len(counts)} <= {1, kT.size}:
            raise InputError("rounds repeats a run: pass that result's rounds, and its method_used as method")
        return Plan(
            "sampling", list(zip(names * (kT.size // len(names)), counts * (kT.size // len(counts)), strict=True))
        )


def suitable_methods(question: Question) -> list[str]:
    system = question.system
    # Annealed chains carry weights, which a function of several chains at once would mix up.
    names = [] if question.probe and question.probe.across_chains else ["ais"]
    if Spacing.guess(system, question.stops[-1]).total < MOST_RUNGS / 2 or not names:
        names.append("tempering")
    large = len(system.free) >= MANY_UNITS and system.graph.nnz <= 32 * len(system.free)
    return names + ["integration"] * (large and "ais" in names)


def search(
    question: Question, plan: Plan, which: np.ndarray, goal: Goal, among: Collection[str] = tuple(SAMPLED)
) -> list[Answer]:
    """An answer for each kT, where `which` gives the stop of each."""
    if plan.replay is not None:
        attempts = {pair: Attempt(SAMPLED[pair[0]](question)) for pair in set(plan.replay)}
        for (_, rounds), attempt in attempts.items():
            for _ in range(rounds):
                attempt.run_round(goal)
        return [_best([attempts[pair]], stop) for pair, stop in zip(plan.replay, which, strict=True)]

    names = [plan.method] if plan.method in SAMPLED else suitable_methods(question)
    running = [Attempt(SAMPLED[name](question)) for name in names if name in among]
    while True:
        answers = [_best(running, stop) for stop in range(len(question.stops))]
        pending = np.array([bool(a.problem) or a.attempt.excess[stop] > 1 for stop, a in enumerate(answers)])
        if not pending.any() or (chosen := _next(running, pending, question)) is None:
            break
        try:
            chosen.run_round(goal)
        except OutOfTime:
            break
    return [answers[stop] for stop in which]


def _next(attempts: list[Attempt], pending: np.ndarray, question: Question) -> Attempt | None:
    """The most promising attempt whose next round fits, or None if no such round could help."""
    time_left = question.deadline.remaining + 0.04 * question.deadline.limit

    def seconds(attempt: Attempt) -> float:
        return attempt.method.next_seconds * attempt.pace

    fitting = [a for a in attempts if seconds(a) < time_left or len(attempts) == 1 and a.estimate is None]
    spent = sum(attempt.spent for attempt in attempts)
    starved = [attempt for attempt in fitting if attempt.spent + seconds(attempt) < _LEAST_SHARE * spent]
    # Far from the goal, the forecast of a method that still fails is too hopeful to outbid one that passes.
    passing = [a for a in fitting if a.estimate is not None and a.estimate.passed[pending].all()]
    return min(starved or passing or fitting, key=lambda a: (a.forecast(pending), seconds(a)), default=None)


def _best(attempts: list[Attempt], stop: int) -> Answer:
    known = [(attempt, attempt.estimate) for attempt in attempts if attempt.estimate is not None]
    if not known:
        return Answer(attempts[0], "there was no time for a single round")
    passing = [(attempt, estimate) for attempt, estimate in known if estimate.passed[stop]]
    if not passing:
        attempt, estimate = max(known, key=lambda pair: pair[0].spent)
        return Answer(attempt, estimate.problems[stop])
    best, estimate = min(passing, key=lambda pair: pair[0].excess[stop])
    value, error = estimate.log_z[0, stop], estimate.error[stop] + best.method.question.rounding[stop]
    for other, theirs in passing:
        if abs(theirs.log_z[0, stop] - value) > 4 * np.hypot(theirs.error[stop], error):
            return Answer(best, f"the estimate disagrees with that of {other.method.name}")
    return Answer(best, "")
