"""Shares the time among the sampled methods, and keeps the best checked answer at each temperature.

Each method's forecast is the time that it would need in all: its time so far, times the square of its error over the
one wanted. The next round goes to the method with the best forecast.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from boltzsim.core.arguments import one_of, whole_number
from boltzsim.core.clock import Deadline, OutOfTime
from boltzsim.core.errors import InputError
from boltzsim.estimates import checks
from boltzsim.estimates.estimate import Estimate
from boltzsim.estimates.estimator import Estimator
from boltzsim.estimates.methods.ais import Annealing
from boltzsim.estimates.methods.gibbs import Gibbs
from boltzsim.estimates.methods.integration import FEWEST_UNITS_TO_INTEGRATE, Integration
from boltzsim.estimates.methods.tempering import Tempering
from boltzsim.estimates.phases.catalogue import catalogues_of
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.samplers.spacing import MOST_RUNGS, Spacing

METHOD_CLASSES: dict[str, Any] = {kind.name: kind for kind in (Gibbs, Annealing, Tempering, Integration)}
SAMPLED = tuple(name for name, kind in METHOD_CLASSES.items() if kind.gives_log_z)
METHODS = ("auto", "exact", "sampling", *SAMPLED)
# However poor its forecast, a method keeps this share of the time, since forecasts can be wrong.
_LEAST_SHARE = 0.08

# From an estimate to its error over the one wanted, at each temperature.
Goal = Callable[[Estimate], np.ndarray]


class Rounds(Protocol):
    """An `Estimator`, or something that is made of several."""

    name: str
    rounds: int
    least_work: float  # in first rounds

    @property
    def restarted(self) -> bool: ...

    @property
    def next_seconds(self) -> float: ...

    def prepare(self) -> None: ...

    def run_round(self, may_be_last: bool) -> Estimate: ...


@dataclass
class Answer:
    """What speaks for one temperature. `problem` says why it is withheld, if it is."""

    estimator: Any
    estimate: Estimate | None
    problem: str
    excess: float = np.inf  # the goal's ratio
    more_work: float = np.inf  # how many times the work so far it seems to need yet
    seconds: float = 1.0  # of that work, estimated for one core, so that a repeat gives the same reason

    @property
    def advice(self) -> str:
        if not (more := max(self.more_work * self.seconds, 0.1)) < 1e5:
            return "try a much longer time_limit, or a higher kT"
        amount = f"{'at least' if self.problem else 'about'} {float(f'{more:.1g}'):g} s"
        return f"try a longer time_limit: it needs {amount} more of one core"

    @property
    def reason(self) -> str:
        return self.problem and f"{self.estimator.name}: {self.problem}; {self.advice}"


class _Attempt:
    """One estimator's progress."""

    def __init__(self, estimator: Rounds, n_targets: int) -> None:
        self.estimator, self.spent, self._estimated = estimator, 0.0, 0.0
        self.pace = 1.0  # seconds taken for each one estimated
        self.answers = [Answer(estimator, None, "there was no time for a single round")] * n_targets

    def run_round(self, goal: Goal, deadline: Deadline, may_be_last: bool = True) -> None:
        self.estimator.prepare()
        estimated, start = self.estimator.next_seconds, deadline.elapsed
        estimate = self.estimator.run_round(may_be_last)
        excess, taken = goal(estimate), deadline.elapsed - start
        # A round that had a search or a first weighing to do says little of the next.
        self.pace = min(taken / estimated, 3 * self.pace)
        self.spent += self.pace * estimated
        self._estimated += estimated
        precision = np.where(np.isfinite(excess), np.square(np.minimum(excess, 1e50)), 1)
        factor = np.where(estimate.passed, precision, np.minimum(precision, 30) + 2 * estimate.shortfall)
        for k, old in enumerate(self.answers):
            # A method that has moved to better temperatures needs two rounds to pass again. Its answer stands.
            if old.estimate is not None and not old.problem and estimate.problems[k] and self.estimator.restarted:
                gap = estimate.log_z[0, k] - old.estimate.log_z[0, k]
                if np.isfinite(gap) and not checks.exceeds(abs(gap), estimate.error[k], old.estimate.error[k]):
                    continue
            self.answers[k] = Answer(
                self.estimator, estimate, estimate.problems[k], excess[k], factor[k] - 1, self._estimated
            )

    @property
    def next_seconds(self) -> float:
        return self.estimator.next_seconds * self.pace

    def forecast(self, k: int) -> float:
        if not self.estimator.rounds:
            return self.estimator.least_work * self.next_seconds
        return self.spent * (1 + self.answers[k].more_work)


@dataclass(frozen=True)
class Plan:
    """The checked `method` and `rounds` of a call. With `rounds`, there is a method and a count for each kT."""

    method: str
    replay: list[tuple[str, int]] | None = None

    @staticmethod
    def checked(method: Any, rounds: Any, kT: np.ndarray, more: tuple[str, ...] = ()) -> Plan:
        names = [one_of(name, "method", (*METHODS, *more)) for name in np.ravel(np.asarray(method, object))]
        if rounds is None or set(names) == {"exact"}:
            if len(set(names)) != 1:
                raise InputError("method must be one name, unless rounds is given too")
            return Plan(names[0])
        counts = [whole_number(count, "rounds", 0) for count in np.ravel(np.asarray(rounds, object))]
        if not set(names) <= {*SAMPLED, "exact", *more} or not {len(names), len(counts)} <= {1, kT.size}:
            raise InputError("rounds repeats a run: pass that result's rounds, and its method_used as method")
        return Plan(
            "sampling", list(zip(names * (kT.size // len(names)), counts * (kT.size // len(counts)), strict=True))
        )

    def at(self, indices: Any) -> Plan:
        """For some of the temperatures."""
        replay = self.replay and [self.replay[index] for index in indices]
        return Plan("exact") if replay and {name for name, _ in replay} == {"exact"} else Plan(self.method, replay)


def estimators_for(problem: SamplingProblem) -> Callable[[str], Estimator]:
    """Makes a method's estimator, by name. They all share what is found of the phases."""
    catalogues = catalogues_of(problem)
    return lambda name: Estimator(METHOD_CLASSES[name](problem, catalogues))


def suitable_methods(problem: SamplingProblem, among: Collection[str] = SAMPLED) -> list[str]:
    # Annealed chains carry weights, which a function of several chains at once would mix up.
    if problem.measurements and problem.measurements.across_chains:
        return ["tempering"]
    suits = {
        "tempering": Spacing.guess(problem.system, problem.target_betas[-1]).total < MOST_RUNGS / 2,
        "integration": problem.n_free >= FEWEST_UNITS_TO_INTEGRATE and problem.is_sparse,
    }
    return [name for name in among if suits.get(name, True)]


def search(
    make: Callable[[str], Rounds], names: list[str], plan: Plan, which: np.ndarray, goal: Goal, deadline: Deadline
) -> list[Answer]:
    """An answer for each kT, where `which` gives its target. Without a method in the plan, those of `names` compete."""
    n_targets = int(which.max()) + 1
    if plan.replay is not None:
        replays = {pair: _Attempt(make(pair[0]), n_targets) for pair in set(plan.replay)}
        for (_, rounds), attempt in replays.items():
            for done in range(rounds):
                attempt.run_round(goal, deadline, may_be_last=done == rounds - 1)
        return [replays[pair].answers[target] for pair, target in zip(plan.replay, which, strict=True)]

    attempts = [_Attempt(make(name), n_targets) for name in ([plan.method] if plan.method in METHOD_CLASSES else names)]
    while True:
        answers = [_best(attempts, target) for target in range(n_targets)]
        pending = [target for target, answer in enumerate(answers) if answer.problem or answer.excess > 1]
        if not pending or (chosen := _next(attempts, pending, deadline)) is None:
            break
        try:
            chosen.run_round(goal, deadline)
        except OutOfTime:
            break
    return [answers[target] for target in which]


def _next(attempts: list[_Attempt], pending: list[int], deadline: Deadline) -> _Attempt | None:
    """The most promising attempt whose next round fits, or None if there is none."""
    time_left, spent = deadline.remaining + 0.04 * deadline.limit, sum(attempt.spent for attempt in attempts)
    for attempt in attempts:
        if not attempt.estimator.rounds:
            attempt.pace = min((other.pace for other in attempts if other.estimator.rounds), default=1.0)
    fitting = [a for a in attempts if a.next_seconds < time_left or len(attempts) == 1 and not a.estimator.rounds]
    starved = [a for a in fitting if a.spent + a.next_seconds < _LEAST_SHARE * spent]
    # The temperatures that can be finished in time choose, so that a hopeless one does not cost them their answers.
    hopeful = [k for k in pending if any(a.forecast(k) - a.spent < time_left for a in fitting)] or pending
    # Far from the goal, the forecast of a method that still fails is too hopeful to outbid one that passes.
    passing = [a for a in fitting if not any(a.answers[k].problem for k in hopeful)]
    # The same holds against one that passes its own checks, and waits only for the phases, which all of them must.
    waiting = [a for a in fitting if (last := a.answers[hopeful[0]].estimate) and last.method_passes[hopeful].all()]
    candidates = starved or passing or waiting or fitting

    def prospect(attempt: _Attempt) -> tuple[float, float]:
        return max(attempt.forecast(k) * _lag(attempt, attempts, k) for k in hopeful), attempt.next_seconds

    return min(candidates, key=prospect, default=None)


def _lag(attempt: _Attempt, attempts: list[_Attempt], k: int) -> float:
    """Unmixed chains can give far too low a ln Z with a small error. By how many nats it trails another, or 1."""
    own, others = attempt.answers[k].estimate, [other.answers[k].estimate for other in attempts]
    if own is None or own.passed[k] or attempt.estimator.name == "gibbs":
        return 1.0
    floors = [e.log_z[0, k] - 2 * e.error[k] for e in others if e and not (e.may_overshoot or e.passed[k])]
    return float(np.fmax.reduce([1.0, *(floor - own.log_z[0, k] for floor in floors)]))


def _best(attempts: list[_Attempt], k: int) -> Answer:
    passing = [
        (a.answers[k], estimate) for a in attempts if not a.answers[k].problem and (estimate := a.answers[k].estimate)
    ]
    if not passing:
        return max(attempts, key=lambda attempt: attempt.spent).answers[k]
    best, own = min(passing, key=lambda pair: pair[0].excess)
    for other, rival in passing:
        if "gibbs" not in (best.estimator.name, other.estimator.name):
            error = np.hypot(own.error[k], rival.error[k]) + own.rounding[k]
            if problem := checks.judge({"rival_gap": rival.log_z[0, k] - own.log_z[0, k], "rival_error": error}, 1)[0]:
                return replace(best, problem=problem, more_work=1)
    return best
