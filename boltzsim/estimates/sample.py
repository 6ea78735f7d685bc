"""States from P(s) = exp(-E(s) / kT) / Z that are close to independent, and so fit to be a data set.

Each row's phase is drawn first, by the phases' weights, and then a state within that phase.
"""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import temperatures, whole_number
from boltzsim.core.clock import OutOfTime
from boltzsim.core.errors import InputError, WithheldWarning
from boltzsim.core.limits import require_memory
from boltzsim.core.results import FAILED, IMPRECISE
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.estimates.dispatch import Call, calling, checked_starts, exact_verdict, sampled_verdict, verdict_columns
from boltzsim.estimates.estimate import Estimate, Part
from boltzsim.estimates.estimator import Estimator
from boltzsim.estimates.independent import by_rejection, within_phase
from boltzsim.estimates.jackknife import standard_error
from boltzsim.estimates.methods.base import Stream
from boltzsim.estimates.phases.cells import annealed
from boltzsim.estimates.search import Plan
from boltzsim.exact import Solver
from boltzsim.models import DBN, EnergyModel, require_energy_model
from boltzsim.models.conditional import clamp_items

PADDING = -128
# The error of ln Z at which a method is trusted.
_TOLERANCE = 0.1
# The phases' shares are known to this part of the binomial error of `n` draws, which then grows by a sixth.
_SHARE_TOLERANCE = 0.6
# The share of the time that weighing may take. The rest is for drawing.
_WEIGHING_SHARE = 0.65


class _Draws(NamedTuple):
    spins: np.ndarray  # ±1, over all units
    verdict: tuple[str, int, str, str]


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
    from every phase, or else from annealing or tempering that has passed the checks of `log_z`, with each phase in
    its share. `clamp` maps units to fixed values, which completes a partly known row. A DBN gives its bottom layer,
    drawn top-down.

    If time runs out, there is a warning and there are fewer than `n` rows: the `status` is "imprecise" with those that
    were drawn, or "failed" with none. A temperature with fewer rows than another is padded with -128. The other
    arguments are as for `log_z`; `method` may also be "gibbs".
    """
    kT, n, seed = temperatures(kT), whole_number(n, "n"), resolve_seed(seed)
    if isinstance(model, DBN) and (clamp_items(clamp) or starts is not None):
        raise InputError("a DBN is drawn top-down, so it takes neither clamp nor starts")
    source = model.rbms[-1] if isinstance(model, DBN) else require_energy_model(model)
    plan, spins = Plan.checked(method, rounds, kT, more=("gibbs",)), checked_starts(source, starts)
    if "integration" in (plan.method, *(name for name, _ in plan.replay or ())):
        raise InputError("method='integration' gives no independent states; use 'sampling'")
    width = max(source.n_units, model.n_visible)
    require_memory(3 * kT.size * n * width, f"{kT.size * n:,} states of {width:,} units", "ask for fewer at a time")

    with calling("sample", source, kT, clamp, plan, spins, time_limit, seed, threads, progress) as call:
        found = call.by_scale(partial(_answer, n=n))["draws"]

    units = model.rbms[0].units[: model.n_visible] if isinstance(model, DBN) else model.units
    states, rng = (
        np.full((kT.size, max(len(draws.spins) for draws in found), len(units)), PADDING, np.int8),
        generator(seed, 1),
    )
    for rows, draws, one in zip(states, found, kT.flat, strict=True):
        drawn = source.from_spins(draws.spins)
        rows[: len(drawn)] = _top_down(model, drawn, one, rng) if isinstance(model, DBN) else drawn
    variables: dict[str, Any] = {"state": (("kT", "sample", "unit"), states)}
    variables |= {
        name: (("kT",), column) for name, column in verdict_columns([draws.verdict for draws in found]).items()
    }
    settings = {"kT": kT, "n": n, "method": method, "time_limit": time_limit, "rounds": rounds, "starts": len(spins)}
    result = results.build(
        "sample", variables, kT=kT, units=units, seed=seed, settings=settings | {"clamp": clamp_items(clamp)}
    )
    if len((fewest := min(found, key=lambda draws: len(draws.spins))).spins) < n:
        message = f"sample gives {len(fewest.spins):,} of the {n:,} states: {fewest.verdict[3]}"
        warnings.warn(message, WithheldWarning, stacklevel=2)
        result["state"].attrs |= {"padding": PADDING} if len(fewest.spins) < states.shape[1] else {}
    return result


def _answer(call: Call, n: int) -> dict[str, np.ndarray]:
    found = np.empty(len(call.kT), object)
    exact = call.exactly(partial(_exact_draws, call, n), "sample", n_samples=n)
    # The hottest goes first, and each takes an even share of the time that is left, so a hopeless one costs no other.
    for done, index in enumerate(np.argsort(-call.kT, kind="stable")):
        if exact is None:
            seed = int(generator(call.seed, 2, index).integers(2**63))
            found[index] = _checked_draws(
                call.at([index], seed=seed, deadline=call.deadline.share(1 / (len(found) - done))), n
            )
        else:
            found[index] = exact[index]
    return {"draws": found}


def _exact_draws(call: Call, n: int, solver: Solver) -> list[_Draws]:
    exact, rng, found = call.exact, generator(call.seed, 0), []
    for at in call.kT[:, None]:
        is_sound = at[0] >= exact.resolved_kT or exact.moments(exact.solver("moments", at), at)[1][0]
        spins = exact.sample(solver, at[0], n, rng) if is_sound else np.empty((0, len(call.given.free)), np.int8)
        found.append(_Draws(call.given.completed(spins), exact_verdict("" if is_sound else exact.lost_digits(at[0]))))
    return found


def _checked_draws(call: Call, n: int) -> _Draws:
    """At one temperature."""
    if not len(call.given.free):
        return _Draws(np.tile(call.given.held, (n, 1)), exact_verdict())

    def excess(estimate: Estimate) -> np.ndarray:
        variance = estimate.shares[0] * (1 - estimate.shares[0]) + 1 / n
        errors = np.hypot(standard_error(estimate.shares), estimate.unchecked[0] * np.sqrt(variance))
        return np.maximum(
            np.max(errors / np.sqrt(variance / n), axis=0) / _SHARE_TOLERANCE, estimate.error / _TOLERANCE
        )

    whole, call.deadline = call.deadline, call.deadline.share(_WEIGHING_SHARE)
    ((answer, problem, _),) = call.sampled(lambda _: excess, among=("gibbs", "ais", "tempering"))
    verdict = sampled_verdict(
        answer, "the phases' shares are less precise than so many states call for" * bool(answer.excess > 1)
    )
    if answer.problem or answer.estimate is None or problem is None:
        return _Draws(np.empty((0, len(call.given.held)), np.int8), verdict)
    problem.deadline, start = whole, whole.elapsed
    spins = _collected(answer.estimator, answer.estimate, n)
    if len(spins) < n:
        more = f"about {(whole.elapsed - start) * (n / len(spins) - 1):,.1f} s longer" if len(spins) else "longer"
        reason = f"time ran out after {len(spins):,} states; try a time_limit that is {more}"
        verdict = (*verdict[:2], IMPRECISE if len(spins) else FAILED, reason)
    return _Draws(call.given.completed(spins), verdict)


def _collected(estimator: Estimator, estimate: Estimate, n: int) -> np.ndarray:
    """Fill the rows in order, each from a part drawn by its share, so that stopping early favours none."""
    problem, shares = estimator.problem, estimate.shares[0, :, 0]
    rng = problem.generator("draws")
    owners = rng.choice(len(shares), n, p=shares / shares.sum())
    open_rows = [np.flatnonzero(owners == k) for k in range(len(shares))]
    streams = [_rest_stream(estimator, estimate, len(open_rows[0]), rng)]
    streams += [_part_stream(part, len(rows), rng) for part, rows in zip(estimate.parts, open_rows[1:], strict=True)]
    spins, first_open = np.empty((n, problem.n_free), np.int8), 0
    with suppress(OutOfTime):
        while first_open < n:
            owner = owners[first_open]
            batch = next(streams[owner])[: len(open_rows[owner])]
            spins[open_rows[owner][: len(batch)]], open_rows[owner] = batch, open_rows[owner][len(batch) :]
            first_open = min((rows[0] for rows in open_rows if len(rows)), default=n)
    spins = rng.permutation(spins[:first_open])
    return spins * (2 * rng.integers(2, size=(first_open, 1), dtype=np.int8) - 1) if problem.system.symmetric else spins


def _rest_stream(estimator: Estimator, estimate: Estimate, wanted: int, rng: np.random.Generator) -> Stream:
    """A light rest may be seldom visited, so the states at hand serve if there are plenty of them."""
    rest = estimate.rest
    if estimate.parts and (rest.effective[0] >= 4 * wanted or estimate.unchecked[0, 0] >= estimate.shares[0, 0, 0]):
        chances = rest.weights[0] / rest.weights[0].sum()
        yield rest.spins(0, estimator.problem.n_free)[rng.choice(len(rest), wanted, p=chances)]
    yield from (rows[estimate.in_rest(0, rows)] for rows in estimator.method.stream(wanted, rng))


def _part_stream(part: Part, wanted: int, rng: np.random.Generator) -> Stream:
    """Chains from the stratum's states may leak out of its cell in time. They are then annealed afresh instead."""
    catalogue, weighing = part.catalogue, part.weighing
    for rows in within_phase(catalogue.problem, part.population, wanted, weighing.steps, rng) or ():
        if (inside := part.counts(0, rows)).mean() < 0.5:
            break
        yield rows[inside]

    def fresh(chains: int) -> Any:
        return part.split.cells.inside(part.leader, annealed(catalogue, weighing.means, weighing.steps, chains, rng))

    yield from by_rejection(catalogue.problem, fresh, rng)


def _top_down(dbn: DBN, top: np.ndarray, kT: float, rng: np.random.Generator) -> np.ndarray:
    """From joint states of the top RBM to the bottom layer."""
    layer = top[:, : dbn.rbms[-1].n_visible]
    for rbm in dbn.rbms[-2::-1]:
        layer = (rng.random((len(layer), rbm.n_visible)) < rbm.p_visible(layer, kT=kT)).view(np.int8)
    return layer
