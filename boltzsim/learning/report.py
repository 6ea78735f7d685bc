"""The convergence report: how far the trained model's moments are from the data's, and what that means."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from boltzsim.core.threads import Workers
from boltzsim.learning import objectives
from boltzsim.learning.gradients import learner_for
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Moments, Parameters
from boltzsim.learning.settings import SAMPLED_METHODS, Settings, chain_method
from boltzsim.learning.sums import exact_seconds
from boltzsim.learning.training import TRAIN, UPDATE, TrainingRun, TrainingTask
from boltzsim.models.parameters import Labels

_EXACT_SECONDS = 1.0
_EXACT_TOLERANCE, _SAMPLED_TOLERANCE = 1e-3, 1e-2
_WORDS = {
    (1, 1): "on together",
    (0, 0): "off together",
    (1, 0): "on and off respectively",
    (0, 1): "off and on respectively",
}


class Report(NamedTuple):
    method_used: str
    l1: float
    l2: float
    best_update: int
    moment_gap: float
    converged: bool
    reason: str


def measure_gaps(
    parameters: Parameters, data: Observations, settings: Settings, rng: np.random.Generator, workers: Workers
) -> tuple[Moments, float]:
    """The data's moments minus the model's, and about the largest error in one of them."""
    if exact_seconds(parameters, len(data.rows)) <= _EXACT_SECONDS:
        return objectives.likelihood(data, workers)(parameters)[1], 0.0
    settings = replace(settings, method="tempering" if settings.method == "tempering" else chain_method(parameters))
    learner: Any = learner_for(parameters, data, replace(settings, optimizer="adam"), rng, workers)
    length = int(np.clip(min(settings.updates / 20, 1e8 / parameters.weights.size), 100, 1000))
    thirds = [Moments(np.zeros_like(parameters.weights), np.zeros_like(parameters.biases))] * 3
    for done in range(3 * length):
        learner.set_gradient(done)
        thirds[done // length] = thirds[done // length].plus(Moments(*learner.optimizer.gradient()), 1 / (2 * length))
    _, first, second = thirds
    return first.plus(second), first.plus(second, -1).worst()


def _residual(gaps: Moments, parameters: Parameters, settings: Settings, constant: np.ndarray) -> float:
    """The largest derivative of the penalised objective, leaving out the units of constant columns."""
    pairs, means = gaps.pairs - settings.l2 * parameters.weights, gaps.means.copy()
    pairs -= np.where(
        parameters.weights, settings.l1 * np.sign(parameters.weights), np.clip(pairs, -settings.l1, settings.l1)
    )
    pairs[constant] = means[constant] = 0
    if not parameters.restricted:
        pairs[:, constant] = 0
    return Moments(pairs, means).worst()


def infinite_couplings(task: TrainingTask, labels: Labels) -> str:
    """Words for the pairs whose maximum-likelihood coupling does not exist, if there are any."""
    if task.shape.restricted or not len(missing := task.data.missing_patterns):
        return ""
    i, j, a, b = missing[0].tolist()
    names = labels or range(task.shape.n_visible)
    others = len(np.unique(missing[:, :2], axis=0)) - 1
    never = f"units {names[i]!r} and {names[j]!r} are never {_WORDS[a, b]}"
    more = f" (nor for {others:,} more {'pair' if others == 1 else 'pairs'})" if others else ""
    return f"{never}, so no finite coupling between them fits the data{more}"


def report_on(
    run: TrainingRun, task: TrainingTask, settings: Settings, labels: Labels, rng: np.random.Generator, workers: Workers
) -> Report:
    data, parameters, update = task.data, run.parameters, int(run.kept[UPDATE])
    gaps, noise = measure_gaps(parameters, data, settings, rng, workers)
    # Chains that are still drifting must not excuse a gap of any size.
    allowance = min(noise, 2 * _SAMPLED_TOLERANCE)
    slopes, tolerance = gaps, _EXACT_TOLERANCE + allowance
    if settings.method == "pseudolikelihood":
        slopes, tolerance = objectives.pseudo_likelihood(data)(parameters)[1], _EXACT_TOLERANCE
    elif settings.method in SAMPLED_METHODS:
        # Two standard errors of the data's own least certain moment.
        tolerance = max(_SAMPLED_TOLERANCE, data.size**-0.5) + allowance
    residual = _residual(slopes, parameters, settings, data.constant_columns)
    converged, notes = residual <= tolerance, []
    if update < run.records[-1, UPDATE]:
        notes.append(f"stopped early: the validation rows scored best at update {update:,}")
    elif not converged:
        worse = run.kept[TRAIN] < run.records[0, TRAIN]
        notes.append(
            f"the gradient is still {residual:.3g}, over {tolerance:.3g}"
            + (f", though the chains measure it only to ±{noise:.2g}; " if noise > allowance else "; ")
            + ("the likelihood fell, so try a smaller learning_rate" if worse else "try more updates")
            + (', a larger k or method="tempering"' if settings.method in ("cd", "pcd", "jumps") else "")
        )
    if infinite := infinite_couplings(task, labels):
        penalised = settings.l1 > 0 or settings.l2 > 0
        converged = converged and penalised
        notes.append(
            f"{infinite}: " + ("the penalty sets its size" if penalised else "its size is arbitrary without l2")
        )
    if not data.is_sample and len(data.rows) < 2**parameters.n_visible:
        notes.append("the rows were taken for patterns to learn by heart, not for a sample")
    if len(constant := data.constant_columns):
        named = ", ".join(repr(labels[column] if labels else int(column)) for column in constant[:5])
        notes.append(f"constant columns, which say nothing of their couplings: {named}{', ...' * (len(constant) > 5)}")
    return Report(settings.method, settings.l1, settings.l2, update, gaps.worst(), converged, "; ".join(notes))
