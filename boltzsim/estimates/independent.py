"""Turning chains into draws that are close to independent."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import numpy as np

from boltzsim.core.threads import serial_blas
from boltzsim.estimates.jackknife import GROUPS
from boltzsim.estimates.methods.ais import ByAnnealing
from boltzsim.estimates.methods.tempering import ByTempering
from boltzsim.estimates.phases.strata import Cover
from boltzsim.estimates.population import Population, pack
from boltzsim.estimates.problem import Method, Question
from boltzsim.samplers.diagnostics import Summary
from boltzsim.samplers.replicas import Replicas, independent_spins, sweep_seconds

# Endless batches of ±1 rows over the free units.
Stream = Iterator[np.ndarray]

_PILOT_DRAWS = 256
_RANDOM_DIRECTIONS = 6

# Draws are spaced by this many integrated autocorrelation times, which leaves a correlation under 2%.
_SPACING = 2.0

# The share of the weight that rejection may cut off the heaviest chains.
_CLIPPED_WEIGHT = 0.005


def _slowness(question: Question, replicas: Replicas, thin: int, rng: np.random.Generator) -> tuple[float, float]:
    """R-hat, and the autocorrelation time in draws, of the slowest of: the energy, the magnetization, the overlaps with
    the heaviest modes and some random directions. Overlaps of a symmetric system count without their sign."""
    system, n_units = question.system, len(question.system.free)
    directions = [
        np.ones((1, n_units)),
        question.modes.means[:8],
        independent_spins(rng, _RANDOM_DIRECTIONS, n_units, None),
    ]
    columns = np.concatenate(directions).astype(np.float32).T
    batch = int(2 ** np.clip(np.log2(2**23 / (replicas.n_ladders * system.n_units)) // 1, 0, np.log2(_PILOT_DRAWS)))
    series = []
    for _ in range(_PILOT_DRAWS // batch):
        record = replicas.new_record([replicas.n_rungs - 1], batch, thin, states=batch)
        replicas.sweep(batch * thin, record, question.deadline.check)
        with serial_blas:
            overlaps = system.free_part(record.state[0]) @ columns
        series.append(np.dstack([record.energy[0], abs(overlaps) if system.symmetric else overlaps]))
    found = np.array([Summary(one).r_hat_and_ess() for one in np.moveaxis(np.concatenate(series, axis=1), 2, 0)])
    r_hat, ess = np.nan_to_num(found[:, 0], nan=1), np.nan_to_num(found[:, 1], nan=np.inf)
    return r_hat.max(), replicas.n_ladders * _PILOT_DRAWS / max(ess.min(), 1)


def _thinned(question: Question, replicas: Replicas, thin: int, wanted: int) -> Stream:
    most = min(0.3 / (thin * replicas.sweep_seconds), 2**24 / replicas.n_ladders / question.system.n_units)
    draws = int(np.clip(most, 1, -(-wanted // replicas.n_ladders)))
    while True:
        record = replicas.new_record([replicas.n_rungs - 1], draws, thin, states=draws)
        replicas.sweep(draws * thin, record, question.deadline.check)
        yield question.system.free_part(record.state[0]).swapaxes(0, 1).reshape(-1, len(question.system.free))


def _spacing(question: Question, replicas: Replicas, thin: int, rng: np.random.Generator) -> int | None:
    """The sweeps between independent draws, or None if a pilot run with this thinning is too short to tell."""
    r_hat, time = _slowness(question, replicas, thin, rng)
    return int(np.ceil(_SPACING * max(time, 1) * thin)) if r_hat < 1.03 and time < 8 else None


def gibbs_stream(question: Question, wanted: int, most_pilots: int) -> tuple[Stream, int] | None:
    """Plain chains, if those that start in each mode and those that start at random soon agree.

    Also gives the number of pilot runs that this took.
    """
    system, rng, means = question.system, question.generator("gibbs"), question.modes.means
    chains = GROUPS * (1 + len(means) // GROUPS)
    replicas = Replicas(
        system, np.full((chains, 1), question.stops[0]), rng, question.workers, cluster=question.cluster
    )
    starts = independent_spins(rng, chains, len(system.free), None)
    starts[: len(means)] = np.where(rng.uniform(-1, 1, means.shape) < means, 1, -1)
    replicas.set_states(starts)
    replicas.sweep(_PILOT_DRAWS // 4, between=question.deadline.check)
    for pilots in range(1, most_pilots + 1):
        if (thin := _spacing(question, replicas, 2 ** (pilots - 1), rng)) is not None:
            return _thinned(question, replicas, thin, wanted), pilots
    return None


def gibbs_pilots_within(question: Question, seconds: float) -> int:
    """How many pilot runs, each twice as long as the last, take about this long."""
    first = _PILOT_DRAWS * sweep_seconds(question.system, 2 * GROUPS, cluster=question.cluster)
    return int(np.clip(np.log2(seconds / first + 1), 1, 10))


def _accepted(question: Question, fresh: Callable[[int], Population], rng: np.random.Generator) -> Stream:
    """Annealed chains, each kept with a chance in proportion to its weight."""
    chains, ceiling = 8 * GROUPS, None
    while True:
        population = fresh(chains)
        log_weight = population.log_weight[0] + np.log(chains)
        if ceiling is None:
            weights = np.sort(population.weights()[0])[::-1]
            clipped = np.cumsum(weights) - weights * np.arange(1, chains + 1)
            ceiling = log_weight.max() + np.log(weights[clipped <= _CLIPPED_WEIGHT * weights.sum()][-1])
        yield population.spins(0, len(question.system.free))[rng.random(chains) < np.exp(log_weight - ceiling)]


def _outside(cover: Cover, stream: Stream) -> Stream:
    for rows in stream:
        yield rows[np.isfinite(cover.outside(Population(np.zeros((1, len(rows))), pack(rows)[None])).log_weight[0])]


def checked_streams(method: Method, log_z: float, wanted: int, rng: np.random.Generator) -> list[tuple[float, Stream]]:
    """A stream for each part of the state space that a checked method knows, with its share of the weight."""
    question = method.question

    def from_ladders() -> Stream:
        assert isinstance(method, ByTempering) and method.ladders is not None
        thin = next(filter(None, (_spacing(question, method.ladders, 2**k, rng) for k in count())))
        yield from _thinned(question, method.ladders, thin, wanted)

    assert isinstance(method, ByAnnealing | ByTempering)
    cover = method.cover
    if isinstance(method, ByTempering):
        main = from_ladders()
    else:
        main = _accepted(question, lambda chains: method.fresh_population(chains, rng), rng)
    parts = [
        (float(np.exp(part.log_z()[0, 0] - log_z)), _accepted(question, partial(cover.fresh_part, rank, rng=rng), rng))
        for rank, part in cover.added_parts().items()
    ]
    return [(max(1 - sum(share for share, _ in parts), 0), _outside(cover, main)), *parts]
