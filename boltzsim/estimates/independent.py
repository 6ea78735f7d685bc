"""Two ways to independent draws: thinning chains that mix, and rejection sampling of annealed chains.

Rejection keeps a chain of weight w with probability w / w_max, so the states that are kept need no weights.
"""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from boltzsim.estimates import checks
from boltzsim.estimates.jackknife import GROUPS
from boltzsim.estimates.mixing import pilot, pilot_draws, sweeps_between_draws
from boltzsim.estimates.population import Population
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.samplers.replicas import Replicas

# The share of the weight that rejection may cut off the heaviest chains.
_CLIPPED_WEIGHT = 0.005


def thinned(problem: SamplingProblem, replicas: Replicas, thin: int, wanted: int) -> Iterator[np.ndarray]:
    """States of the coldest rung, `thin` sweeps apart."""
    most = min(0.3 / (thin * replicas.sweep_seconds), 2**24 / replicas.n_ladders / problem.system.n_units)
    draws = int(np.clip(most, 1, -(-wanted // replicas.n_ladders)))
    while True:
        record = replicas.new_record([replicas.n_rungs - 1], draws, thin, states=draws)
        replicas.sweep(draws * thin, record, problem.deadline.check)
        yield problem.system.free_part(record.state[0]).swapaxes(0, 1).reshape(-1, problem.n_free)


def thinned_when_mixed(
    problem: SamplingProblem, replicas: Replicas, directions: np.ndarray, wanted: int, most_sweeps: float
) -> Iterator[np.ndarray] | None:
    """Pilot runs, each twice as long as the last, find the thinning. None if that takes over `most_sweeps`."""
    for thin in (2**k for k in count()):
        if thin * pilot_draws(replicas.n_ladders) > most_sweeps:
            break
        evidence = pilot(problem, replicas, np.array([replicas.n_rungs - 1]), thin, directions)
        if not checks.judge(evidence, 1)[0]:
            return thinned(problem, replicas, sweeps_between_draws(evidence["time_per_block"][0], thin), wanted)
    return None


def within_phase(
    problem: SamplingProblem, population: Population, wanted: int, steps: int, rng: np.random.Generator
) -> Iterator[np.ndarray] | None:
    """Plain chains from weighted states, if they mix for less than annealing `wanted` chains by `steps` would cost."""
    spins, weights, chains = population.spins(0, problem.n_free), population.weights[0], 2 * GROUPS
    replicas = problem.replicas(np.full((chains, 1), problem.target_betas[0]), rng, local=True)
    starts = spins[rng.choice(len(spins), chains, p=weights / weights.sum())]
    replicas.set_states(starts)
    return thinned_when_mixed(problem, replicas, starts[:4], wanted, wanted * steps / chains / 2)


def by_rejection(
    problem: SamplingProblem, fresh: Callable[[int], Population], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """`fresh(chains)` anneals new chains. The first batch sets w_max."""
    chains, ceiling = 8 * GROUPS, None
    while True:
        population = fresh(chains)
        if ceiling is None and population.counted[0]:
            weights = np.sort(population.weights[0])[::-1]
            clipped = np.cumsum(weights) - weights * np.arange(1, chains + 1)
            ceiling = population.log_weight.max() + np.log(weights[clipped <= _CLIPPED_WEIGHT * weights.sum()][-1])
        chances = np.exp(np.minimum(population.log_weight[0] - (ceiling or 0.0), 0))
        yield population.spins(0, problem.n_free)[rng.random(chains) < chances]
