"""Finds and weighs the phases of a model under training, for a set amount of work and without the training chains.

For any partition of the states into cells, Z = Σ Z_c. Chains relax from the data and from random starts, and the
cells are the clusters between which they do not move. New chains are annealed (Neal 2001) from independent units with
each cluster's means, and give Z_c by the weights of those that end in c. Nothing here is checked, so it steers a fit
and can condemn one, but never calls one converged.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import logit, logsumexp, softmax

from boltzsim.core.threads import Workers
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.samplers.ais import reference_log_z
from boltzsim.samplers.replicas import Replicas
from boltzsim.samplers.system import FullWeights

FEWEST_STEPS, FEWEST_CHAINS = 64, 128
_MOST_CHAINS = 8192
_FEWEST_RELAXED, _MOST_RELAXED = 512, 2048
_DISTRUST = 3.0  # nats off the mean log weight of a single chain, which may have been lucky
_SLOW = 0.5  # The autocorrelation, over an eighth of the annealing's sweeps, of a direction that counts as slow.


class Phases(NamedTuple):
    """Annealed 0/1 states, whose weights add up to Z."""

    states: np.ndarray
    log_weights: np.ndarray
    unseen: np.ndarray  # whether each lies in a cell that no row of the data relaxes to
    steps: int
    variance: float  # of the log weights within a cell
    slow: np.ndarray  # (direction, visible unit): along these the phases differ, and chains do not move
    drift: np.ndarray  # how far along each of those the data move as they relax within their phases

    @property
    def log_z(self) -> float:
        return float(logsumexp(self.log_weights))

    @property
    def shares(self) -> np.ndarray:
        return softmax(self.log_weights)

    @property
    def effective_size(self) -> float:
        return float(1 / np.square(self.shares).sum())


def random_starts(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Boolean states of every density from all off to all on; every third is the opposite of one of `states`."""
    starts = rng.random(states.shape) < rng.uniform(-0.1, 1.1, (len(states), 1))
    starts[::3] = states[::3] == 0
    return starts


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Squared, as (point, centre)."""
    return np.square(points).sum(axis=1)[:, None] - 2 * points @ centres.T + np.square(centres).sum(axis=1)


def _members(points: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `most` clusters by k-means, as 0/1 (cluster, point). Its seeds favour points far from all earlier ones."""
    seeds, gaps = [0], np.square(points - points[0]).sum(axis=1, dtype=np.float64)
    while len(seeds) < most and gaps.max() > 1e-9:
        seeds.append(int(rng.choice(len(points), p=gaps**2 / np.square(gaps).sum())))
        gaps = np.minimum(gaps, np.square(points - points[seeds[-1]]).sum(axis=1))
    centres = points[seeds]
    for _ in range(5):
        nearest = _distances(points, centres).argmin(axis=1)
        members = (nearest == np.unique(nearest)[:, None]).astype(points.dtype)
        centres = members @ points / members.sum(axis=1, keepdims=True)
    return members


def _slow_directions(before: np.ndarray, after: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Along these, chains remember where they were: time-lagged components (Molgedey and Schuster 1994).

    They are sought among the differences of cluster means, which are few enough for noise not to pass for memory.
    """
    members = _members(after, int(np.sqrt(len(after) / 4)), rng)
    centres = (members @ (before + after) / (2 * members.sum(axis=1, keepdims=True))).astype(np.float64)
    axes, sizes, _ = np.linalg.svd((centres - centres[0]).T, full_matrices=False)
    if not (axes := axes[:, sizes > 1e-3]).size:
        return axes.T
    spread = np.cov(np.hstack([before @ axes, after @ axes]).T).reshape(2, axes.shape[1], 2, -1)
    # A direction in which hardly anything varies holds no phase.
    same_time = spread[0, :, 0] + spread[1, :, 1] + 0.01 * np.eye(axes.shape[1])
    memory, mixtures = eigh(spread[0, :, 1] + spread[1, :, 0], same_time)
    return (axes @ mixtures[:, memory > _SLOW]).T


def weigh_phases(
    parameters: Parameters, data: Observations, work: float, steps: int, rng: np.random.Generator, workers: Workers
) -> Phases:
    """Anneal for `steps` sweeps, with as many chains as make about `work` sweeps in all."""
    n_chains, split = int(np.clip(work / steps, FEWEST_CHAINS, _MOST_CHAINS)), parameters.n_visible
    system, n_relaxed = FullWeights(*parameters[:2]), int(np.clip(n_chains, _FEWEST_RELAXED, _MOST_RELAXED))
    rows = data.rows[data.draw(n_rows := 3 * n_relaxed // 4, rng)]
    across = parameters.weights if parameters.restricted else parameters.weights[:split, split:]
    inputs = rows @ across + parameters.biases[split:]
    starts = np.hstack([rows > 0, rng.logistic(size=inputs.shape) < inputs])
    chains = Replicas(system, np.ones((n_relaxed, 1)), rng, workers)
    chains.set_states(2 * np.vstack([starts, random_starts(starts[: n_relaxed - n_rows], rng)]).view(np.int8) - 1)

    def relaxed() -> np.ndarray:
        chains.sweep(min(steps // 8, 300))
        return (chains.states()[0] > 0).astype(np.float32)

    early, late = relaxed(), relaxed()
    slow = _slow_directions(early[:, :split], late[:, :split], rng)
    # Splitting a phase does no harm and merging two does, so there are clusters to spare.
    members = _members(late[:, :split] @ slow.T, len(slow) + 1 + min(2 * len(slow), 4), rng)
    sizes = members.sum(axis=1, keepdims=True)
    # Half of the chains are shared out evenly, and half as the relaxed ones are.
    each = np.ceil(n_chains / 2 * (1 / len(members) + sizes[:, 0] / n_relaxed)).astype(int)
    references = zip((members @ late + 0.5) / (sizes + 1), each, strict=True)
    ends = [_annealed(system, means, count, steps, rng, workers) for means, count in references]
    states, log_weights = (np.concatenate(part) for part in zip(*ends, strict=True))
    cells = _distances(states[:, :split] @ slow.T, members @ late[:, :split] @ slow.T / sizes).argmin(axis=1)

    # Each reference whose chains reach a cell estimates its Z. They count by their number times the lower bound that
    # their mean log weight gives, which is highest for the reference that fits the cell best.
    routes = np.unique(np.arange(len(members)).repeat(each) * len(members) + cells, return_inverse=True)[1]
    counts = np.bincount(routes)[routes]
    typical = np.bincount(routes, log_weights)[routes] / counts
    says = typical + np.log(counts) - _DISTRUST / np.sqrt(counts)
    spreads, log_weights = np.square(log_weights - typical), log_weights + np.log(counts / each.repeat(each))
    for own in cells == np.unique(cells)[:, None]:
        says[own] -= logsumexp(says[own])
        # No chain may hold over 1 / √n of its cell (Ionides 2008): a small bias for a far smaller variance.
        shares = log_weights[own] + says[own]
        log_weights[own] = np.minimum(shares, logsumexp(shares) - np.log(own.sum()) / 2)
    variance = np.average(spreads, weights=np.exp(says) * np.bincount(cells)[cells])
    # The sweeps work in ±1 spins, whose energy is measured from its mean over all states.
    log_weights += parameters.share * parameters.weights.sum() / 4 + parameters.biases.sum() / 2
    unseen = members[:, :n_rows].sum(axis=1)[cells] == 0
    drift = slow @ (early[:n_rows, :split] - rows).mean(axis=0)
    return Phases(states, log_weights, unseen, steps, float(variance), slow, drift)


def _annealed(
    system: FullWeights, means: np.ndarray, n_chains: int, steps: int, rng: np.random.Generator, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    reference, evenly = (logit(means) / 2).astype(np.float64), np.linspace(0, 1, steps + 1)
    chains = Replicas(system, np.zeros((n_chains, 1)), rng, workers, reference=reference)
    chains.draw_from_reference(rng)
    betas = evenly * (1 + evenly) / 2  # Strong couplings start to act early.
    log_weights = chains.anneal(betas, 1 - betas, [-1])[0] + reference_log_z(system, reference)  # type: ignore[arg-type]
    return chains.states()[0] > 0, log_weights


def balanced(parameters: Parameters, phases: Phases, data: Observations) -> tuple[Parameters, Phases]:
    """Shift the visible biases along the slow directions, so that each phase gets the weight that it has in the data.

    The likelihood is concave in that shift, and the annealed states only need reweighting, so Newton's method finds
    it. It is left out where its gain is no more than the noise of the weights would give.
    """
    if not len(phases.slow):
        return parameters, phases
    features, wanted = phases.states[:, : parameters.n_visible] @ phases.slow.T, phases.slow @ data.means
    # An RBM's phases lie a little off their data. Matching the plain means would make up for that with wrong weights.
    wanted = wanted + phases.drift * parameters.restricted
    features, shift, ridge = features - wanted, np.zeros(len(wanted)), 1 / len(features)

    def loss(shift: np.ndarray) -> float:
        return logsumexp(phases.log_weights + features @ shift) - phases.log_z + ridge * shift @ shift / 2

    for _ in range(50):
        shares = softmax(phases.log_weights + features @ shift)
        mean = shares @ features
        spread = (features - mean).T * shares @ (features - mean) + ridge * np.eye(len(shift))
        step = np.linalg.solve(spread, mean + ridge * shift)
        shift = min((shift - step / 4**k for k in range(8)), key=loss)
        if abs(step).max() < 1e-4:
            break
    shifted = phases._replace(log_weights=phases.log_weights + (features + wanted) @ shift)
    if -loss(shift) <= len(shift) / (2 * max(phases.effective_size, shifted.effective_size)):
        return parameters, phases
    biases = parameters.biases + np.pad(shift @ phases.slow, (0, parameters.n_hidden))
    return parameters._replace(biases=biases), shifted
