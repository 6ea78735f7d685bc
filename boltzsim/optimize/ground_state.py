"""The lowest energy of a model: proven where an exact solver is cheap, else the best that annealing finds."""

import threading
import warnings
from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np
import xarray as xr

from boltzsim import exact
from boltzsim.core import results
from boltzsim.core.arguments import one_of, real_number, whole_number
from boltzsim.core.clock import Deadline, OutOfTime
from boltzsim.core.errors import InputError, WithheldWarning
from boltzsim.core.progress import progress_bar
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.core.threads import Workers
from boltzsim.models import EnergyModel, require_energy_model
from boltzsim.models.conditional import Conditional, conditional
from boltzsim.optimize.simulated_annealing import Found, SimulatedAnnealing

_RUNS_PER_ROUND = 2
# The first round gets about this many seconds, within these numbers of sweeps.
_FIRST_SECONDS, _FIRST_SWEEPS = 1.3e-3, (12, 80)
_GROWTH = 1.5
_MAX_ROUNDS = 60
# With a target, annealing gets this many seconds before an exact solver is looked for, unless the model is tiny.
_HEAD_START = 0.1
_TINY = 24
# float64 keeps 16 digits, so beside a term this many times larger, another keeps only about 5.
_SWAMPING_RATIO = 1e10


def ground_state(
    model: EnergyModel,
    *,
    time_limit: float = 10,
    target: float | None = None,
    method: str = "auto",
    rounds: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """The lowest `energy` found, its `state`, and whether it is `proven` to be the lowest there is.

    `method` is "auto" (exact where that fits `time_limit`, else annealing), "exact" or "annealing". Annealing goes on
    for up to `time_limit` seconds, or until it reaches an energy of `target` or below. With a target, "auto" anneals
    briefly first, since that is often far quicker than a proof. Passing a result's `method_used` and `rounds` back,
    with its seed, repeats it; `rounds` then takes the place of the time limit.
    """
    model, seed, deadline = require_energy_model(model), resolve_seed(seed), Deadline(time_limit)
    method = one_of(method, "method", ("auto", "exact", "annealing"))
    target = None if target is None else real_number(target, "target")
    rounds = None if rounds is None else whole_number(rounds, "rounds", 0 if method == "exact" else 1)
    if rounds is not None and rounds > _MAX_ROUNDS:
        raise InputError(f"rounds must be {_MAX_ROUNDS} or fewer, not {rounds}: each is half as long again as the last")
    if deadline.limit == np.inf and method == "annealing" and target is None and rounds is None:
        raise InputError("annealing would never end: give a finite time_limit, a target or rounds")

    given = conditional(model, 0.0)
    swamping = given.swamping(_SWAMPING_RATIO, 0.0)
    if swamping and method == "exact":
        raise InputError(f"no ground state can be proven: {swamping}")

    with Workers(threads) as workers, progress_bar(progress, "ground state") as report:
        search = _Search(given, target, seed, workers, deadline if rounds is None else Deadline(), report)
        proven = None
        if method == "exact":
            proven = search.proof()
        elif method == "auto" and rounds is None:
            proven = search.proof_if_needed()
        if proven is None:
            search.anneal(rounds or _MAX_ROUNDS)

    if swamping:
        warnings.warn(f"the state may not be the lowest: {swamping}", WithheldWarning, stacklevel=2)
    state = model.from_spins(given.completed(search.best.spins if proven is None else proven))
    variables = {
        "energy": ((), model.energy(state)),
        "state": (("unit",), state),
        "proven": ((), proven is not None and not swamping),
        "method_used": ((), "annealing" if proven is None else "exact"),
        "rounds": ((), search.rounds if proven is None else 0),
    }
    settings = {"time_limit": time_limit, "target": target, "method": method, "rounds": rounds}
    return results.build("ground_state", variables, units=model.units, seed=seed, settings=settings)


class _Search:
    """Rounds of annealing, each longer than the last. `best` depends only on the seed and the number of `rounds`."""

    def __init__(
        self,
        given: Conditional,
        target: float | None,
        seed: int,
        workers: Workers,
        deadline: Deadline,
        report: Callable[..., None],
    ) -> None:
        self._given, self._seed, self._workers, self._deadline, self._report = given, seed, workers, deadline, report
        self.best, self.rounds = Found(np.inf, np.empty(0, np.int8)), 0
        self._enough, self._offset = -np.inf, given.offset + given.held_energy
        if target is not None:
            # The target may be the same sum, rounded in another order.
            self._enough = target - self._offset + 1e-12 * (abs(target) + abs(given.offset))
        self._seconds_per_sweep = 0.0

    @cached_property
    def _annealing(self) -> SimulatedAnnealing:
        return SimulatedAnnealing(self._given)

    def _sweeps(self, round_: int) -> int:
        return int(np.clip(_FIRST_SECONDS / self._annealing.seconds, *_FIRST_SWEEPS) * _GROWTH**round_)

    def proof(self) -> np.ndarray:
        solver = exact.choose(exact.Problem.of(self._given), "ground", 1, self._deadline.limit)
        try:
            return solver.ground(self._workers, self._deadline)
        except OutOfTime:
            limit = self._deadline.limit
            raise exact.TooCostly(f"the exact ground state took longer than the time limit of {limit:g} s") from None

    def proof_if_needed(self) -> np.ndarray | None:
        """None if it costs too much, or if a short anneal reaches the target."""
        if self._enough > -np.inf and len(self._given.free) > _TINY:
            first_round = _RUNS_PER_ROUND * self._annealing.seconds * self._sweeps(0)
            self.anneal(int(np.searchsorted(first_round * np.cumsum(_GROWTH ** np.arange(_MAX_ROUNDS)), _HEAD_START)))
            if self.best.energy <= self._enough:
                return None
        try:
            return self.proof()
        except exact.TooCostly:
            if self._deadline.limit == np.inf and self._enough == -np.inf:
                raise
            return None

    def anneal(self, rounds: int) -> None:
        """Go on until there are `rounds` in all, the target is reached, or the next round would not end in time."""
        while self.rounds < rounds and self.best.energy > self._enough:
            at_once = range(self.rounds, min(rounds, self.rounds + max(1, self._workers.threads // _RUNS_PER_ROUND)))
            spare = self._deadline.remaining + 0.05 * self._deadline.limit
            wave = [k for k in at_once if k == 0 or self._sweeps(k) * self._seconds_per_sweep < spare]
            if not wave:
                return
            started = self._deadline.elapsed
            runs = self._runs(wave)
            self._seconds_per_sweep = (self._deadline.elapsed - started) / self._sweeps(wave[-1])
            for first in range(0, len(runs), _RUNS_PER_ROUND):
                finished = [found for found in runs[first : first + _RUNS_PER_ROUND] if found]
                if len(finished) < _RUNS_PER_ROUND or self.best.energy <= self._enough:
                    return
                self.best = reduce(self._annealing.better, [self.best, *finished] if self.rounds else finished)
                self.rounds += 1

    def _runs(self, rounds: list[int]) -> list[Found | None]:
        """None for each run that time cut short. The first round always ends, so that there is an answer."""
        annealing, stopped = self._annealing, threading.Event()

        def run(job: tuple[int, int]) -> Found | None:
            def check() -> None:
                self._report(
                    self._deadline.elapsed / self._deadline.limit, f"energy {self.best.energy + self._offset:.10g}"
                )
                if stopped.is_set():
                    raise OutOfTime
                if job[0] > 0:
                    self._deadline.check()

            try:
                return annealing.run(self._sweeps(job[0]), generator(self._seed, *job), check)
            except OutOfTime:
                return None

        try:
            return self._workers.map(run, [(k, index) for k in rounds for index in range(_RUNS_PER_ROUND)])
        finally:
            # On Ctrl-C the pool waits for the runs under way.
            stopped.set()
