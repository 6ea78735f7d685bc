"""`sample`: states that are close to independent, fit to be a data set."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import temperatures, whole_number
from boltzsim.core.clock import OutOfTime
from boltzsim.core.errors import InputError, WithheldWarning
from boltzsim.core.limits import require_memory
from boltzsim.core.results import CONVERGED, EXACT, FAILED, IMPRECISE
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.estimates.dispatch import Asking, asking, checked_starts, verdicts
from boltzsim.estimates.independent import Stream, checked_streams, gibbs_pilots_within, gibbs_stream
from boltzsim.estimates.problem import Question
from boltzsim.estimates.search import Plan, search
from boltzsim.exact import Solver
from boltzsim.models import DBN, EnergyModel, Ising, require_energy_model
from boltzsim.models.conditional import clamped_spins, conditional
from boltzsim.samplers.system import System

# The error of ln Z at which a method is trusted to share the draws among the modes.
_TOLERANCE = 0.1


@dataclass
class _Draws:
    spins: np.ndarray  # ±1 over the free units
    method: str
    rounds: int = 0
    status: str = CONVERGED
    reason: str = ""


def sample(
    model: EnergyModel | DBN,
    *,
    kT: ArrayLike,
    n: int,
    clamp: Mapping[Any, int] | None = None,
    method: Any = "auto",
    time_limit: float = 60,
    starts: ArrayLike | None = None,
    rounds: Any = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """`n` equilibrium states at each `kT`, as `state` (sample, unit), in random order.

    They are exact draws where that fits `time_limit`. Otherwise they come from thinned Gibbs chains if those agree
    from every mode, or else from annealing or tempering that has passed the checks of `log_z`. `clamp` maps units to
    fixed values, which completes a partly known row. A DBN gives its bottom layer, drawn top-down.

    If time runs out, there is a warning and there are fewer than `n` rows: the `status` is "imprecise" with those that
    were drawn, or "failed" with none. The other arguments are as for `log_z`; `method` may also be "gibbs".
    """
    kT, n, seed = temperatures(kT), whole_number(n, "n"), resolve_seed(seed)
    if isinstance(model, DBN) and (clamp or starts is not None):
        raise InputError("a DBN is drawn top-down, so it takes neither clamp nor starts")
    source = model.rbms[-1] if isinstance(model, DBN) else require_energy_model(model)
    held, spins = clamped_spins(source, clamp), checked_starts(source, starts)
    plan = Plan.checked(method, rounds, kT, more=("gibbs",))
    if plan.method == "integration":
        raise InputError("method='integration' gives no independent states; use 'sampling'")
    width = max(source.n_units, model.n_visible)
    require_memory(3 * kT.size * n * width, f"{kT.size * n:,} states of {width:,} units", "ask for fewer at a time")

    with asking("sample", source, plan, time_limit, seed, threads, progress) as call:
        found = _exact_draws(call, np.atleast_1d(kT), n, held, clamp)
        if found is None:
            system = System.checked(source, kT, clamp)
            found = [_checked_draws(call, system, kT, index, n, spins) for index in range(kT.size)]

    count = min(len(draws.spins) for draws in found)
    states = np.empty((kT.size, count, source.n_units), np.int8)
    states[...] = held
    states[..., held == 0] = [draws.spins[:count] for draws in found]
    states, units = source.from_spins(states), source.units
    if isinstance(model, DBN):
        states, units = _top_down(model, states, kT, generator(seed, 1)), model.rbms[0].units[: model.n_visible]
    columns = ([getattr(draws, name) for draws in found] for name in ("method", "rounds", "status", "reason"))
    settings = {"kT": kT, "n": n, "method": method, "time_limit": time_limit, "rounds": rounds, "starts": len(spins)}
    settings["clamp"] = None if clamp is None else list(clamp.items())
    variables = {"state": (("kT", "sample", "unit"), states)} | verdicts(*columns)
    if count < n:
        reason = next(draws.reason for draws in found if len(draws.spins) == count)
        warnings.warn(f"sample gives {count:,} of the {n:,} states: {reason}", WithheldWarning, stacklevel=2)
    return results.build("sample", variables, kT=kT, units=units, seed=seed, settings=settings)


def _exact_draws(call: Asking, kT: np.ndarray, n: int, held: np.ndarray, clamp: Any) -> list[_Draws] | None:
    if held.all():
        return [_Draws(np.empty((n, 0), np.int8), EXACT, status=EXACT)] * len(kT)
    given = conditional(call.model, np.inf, clamp)
    free = replace(call, model=Ising(given.couplings, given.fields))
    rng = generator(call.seed, 0)

    def draw(solver: Solver) -> list[_Draws]:
        return [_Draws(solver.sample(1 / one, n, rng, call.workers, call.deadline), EXACT, status=EXACT) for one in kT]

    return free.exactly(draw, "sample", len(kT), n_samples=n)


def _checked_draws(call: Asking, system: System, kT: np.ndarray, index: int, n: int, starts: np.ndarray) -> _Draws:
    """At one of the temperatures, with its own seed and an even share of the time that is left."""
    own = replace(
        call,
        seed=int(generator(call.seed, 2, index).integers(2**63)),
        deadline=call.deadline.share(1 / (kT.size - index)),
    )
    question, which = own.question(system, np.atleast_1d(kT)[index], starts)
    method, rounds = call.plan.replay[index] if call.plan.replay else (call.plan.method, 0)
    nothing = np.empty((0, len(system.free)), np.int8)
    if method in ("auto", "sampling", "gibbs"):
        seconds = call.deadline.limit / kT.size * (0.5 if method == "gibbs" else 0.1)
        with suppress(OutOfTime):
            if (mixed := gibbs_stream(question, n, rounds or gibbs_pilots_within(question, seconds))) is not None:
                return _collected(question, [(1.0, mixed[0])], n, _Draws(nothing, "gibbs", mixed[1]))
        if method == "gibbs":
            return _Draws(
                nothing, method, 0, FAILED, "gibbs: chains from different starts disagree; try method='sampling'"
            )

    plan = Plan("sampling", [(method, rounds)]) if call.plan.replay else call.plan
    (answer,) = search(question, plan, which, lambda estimate: estimate.error / _TOLERANCE, among=("ais", "tempering"))
    checked, estimate = answer.attempt.method, answer.attempt.estimate
    draws = _Draws(nothing, checked.name, checked.rounds)
    if answer.problem or estimate is None:
        return replace(draws, status=FAILED, reason=answer.reason)
    return _collected(
        question, checked_streams(checked, estimate.log_z[0, 0], n, question.generator("draws")), n, draws
    )


def _collected(question: Question, parts: list[tuple[float, Stream]], n: int, draws: _Draws) -> _Draws:
    """Fill the rows in order, each from a part drawn by its share, so that stopping early favours none."""
    rng, shares = question.generator("draws", 1), np.array([share for share, _ in parts])
    owners = rng.choice(len(parts), n, p=shares / shares.sum())
    spins, open_rows = (
        np.empty((n, len(question.system.free)), np.int8),
        [np.flatnonzero(owners == k) for k in range(len(parts))],
    )
    first_open = 0
    with suppress(OutOfTime):
        while first_open < n:
            owner = owners[first_open]
            batch = next(parts[owner][1])[: len(open_rows[owner])]
            spins[open_rows[owner][: len(batch)]], open_rows[owner] = batch, open_rows[owner][len(batch) :]
            first_open = min((rows[0] for rows in open_rows if len(rows)), default=n)
    spins = rng.permutation(spins[:first_open])
    if question.system.symmetric:
        spins *= 2 * rng.integers(2, size=(first_open, 1), dtype=np.int8) - 1
    if first_open < n:
        status = IMPRECISE if first_open else FAILED
        return replace(
            draws,
            spins=spins,
            status=status,
            reason=f"time ran out after {first_open:,} states; try a longer time_limit",
        )
    return replace(draws, spins=spins)


def _top_down(dbn: DBN, top: np.ndarray, kT: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From joint states of the top RBM, (kT, sample, unit), to the bottom layer."""
    layer = top[..., : dbn.rbms[-1].n_visible]
    for rbm in dbn.rbms[-2::-1]:
        chances = np.array(
            [rbm.p_visible(hidden, kT=one) for hidden, one in zip(layer, np.atleast_1d(kT), strict=True)]
        )
        layer = (rng.random(chances.shape) < chances).view(np.int8)
    return layer
