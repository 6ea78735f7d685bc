"""Measures a trained model without its training chains: its likelihood, and how far its moments are from the data's.

A small model is summed. A larger one first gets the weights of its phases put right, and then goes to
`thermodynamics`, which finds and weighs the phases afresh and checks what it gives.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from boltzsim.core.clock import Deadline
from boltzsim.core.errors import InputError, WithheldWarning
from boltzsim.core.results import FAILED
from boltzsim.core.threads import Workers
from boltzsim.estimates.log_z import log_z
from boltzsim.estimates.thermodynamics import thermodynamics
from boltzsim.learning.gradients import BoltzmannAscent
from boltzsim.learning.marginals import Marginal
from boltzsim.learning.objectives import data_moments, likelihood
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Moments, Parameters
from boltzsim.learning.phases import FEWEST_CHAINS, FEWEST_STEPS, Phases, balanced, weigh_phases
from boltzsim.learning.settings import SAMPLED_METHODS, Defaults, Settings, sweep_seconds, training_seconds
from boltzsim.learning.sums import SECONDS_PER_TERM, clamped, exact_seconds, row_terms, softplus
from boltzsim.learning.training import pin_constant_columns

_ROUNDS = 0.04, 0.08, 0.16, 0.72  # shares of the work of weighing the phases
_MOST_CHAINS = 12_000  # in all rounds; they give the weight of a phase to about 0.01
_MOST_STEPS = 400  # and one for each unit. More chains then gain more, since a phase's own valleys differ in weight.
_CHECKING_CHAINS, _MORE_FOR_PHASES = 4000, 4
_COST_OF_CHECKS = 10  # A checked estimate, with its search and its strata, against plain annealing of those chains.
_SWEEPS_OF_A_FIRST_ROUND, _GROWTH = 12_000, 1.6  # The estimates' annealing has made about this × growth^rounds sweeps.
_WORTH_BALANCING = 0.5  # seconds of training
_FEWEST_ROWS, _CLAMPED_PASSES, _MOST_SUMMED_HIDDEN = 2048, 16, 14
_WEIGHING_IS_CHEAP, _CHECK_IS_CHEAP = 0.25, 3.0  # seconds that these may take after any fit
_FULL_CHECKS_FROM = 5.0  # seconds of training


class Measured(NamedTuple):
    parameters: Parameters
    log_likelihood: float
    log_likelihood_err: float
    gaps: Moments  # the data's moments minus the model's
    gap_errors: Moments
    unchecked: str = ""  # why these are only rough, if they are
    missed: float = 0.0  # nats by which a rigorous bound on ln Z is over that of the phases behind rough values


def _everywhere(error: float) -> Moments:
    return Moments(np.full(1, error), np.full(1, error))


def independent_units(shape: Parameters, data: Observations) -> Measured:
    """The model that any fit has to beat."""
    biases = np.pad(logit(np.clip(data.means, 1e-9, 1 - 1e-9)), (0, shape.n_hidden))
    parameters = pin_constant_columns(shape.with_values(np.zeros_like(shape.weights), biases), data)
    visible, pairs = parameters.biases[: shape.n_visible], np.zeros_like(shape.weights)
    means = expit(visible)
    if not shape.restricted:
        pairs[: len(means), : len(means)] = data.moments.pairs - Moments.of_products(np.outer(means, means)).pairs
    gaps = Moments(pairs, np.pad(data.means - means, (0, shape.n_hidden)))
    return Measured(parameters, float(visible @ data.means - softplus(visible).sum()), 0.0, gaps, _everywhere(0))


def verified(
    parameters: Parameters,
    data: Observations,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
    deadline: Deadline,
) -> Measured:
    """The parameters that come back may have had their phases balanced."""
    trained = training_seconds(parameters, data, settings)
    seconds = max(Defaults.checking_share * trained * min(1, trained / _FULL_CHECKS_FROM), _WEIGHING_IS_CHEAP)
    seconds = min(seconds, max(deadline.remaining, 0) / 2)
    is_summed = exact_seconds(parameters, len(data.rows)) <= min(Defaults.longest_sum, max(deadline.remaining, 0.1))
    candidates, may_shift = [parameters], settings.method in SAMPLED_METHODS
    # A summed model needs no annealing unless chains trained it, and for long enough to pay for it.
    if not is_summed or (may_shift and trained > _WORTH_BALANCING):
        parameters, phases = _with_phases_balanced(parameters, data, seconds, may_shift, rng, workers)
        candidates += [parameters] * (parameters is not candidates[0])
    if is_summed:
        objective = likelihood(data, workers)
        found = [
            Measured(each, value, 0.0, gaps, _everywhere(0))
            for each, (value, gaps) in zip(candidates, map(objective, candidates), strict=True)
        ]
        return max(found, key=lambda measured: measured.log_likelihood)

    log_weight, weight_err, of_data, data_err = _data_side(parameters, data, seconds / 20, rng, workers)
    sweeps = _CHECKING_CHAINS * phases.steps * max(1, phases.variance)
    needed = _COST_OF_CHECKS * sweeps * sweep_seconds(parameters)
    unchecked = f"checking the model would take about {needed:.0f} s more"
    if needed <= (deadline.remaining if np.isfinite(deadline.limit) else max(seconds, _CHECK_IS_CHEAP)):
        # Each chain stays in one phase, so it takes many to measure their weights as finely as the verdict needs.
        sweeps *= np.clip(_CHECK_IS_CHEAP / needed, 1, _MORE_FOR_PHASES) if len(phases.slow) else 1
        estimate = _estimate(parameters, data, sweeps, rng, workers, deadline)
        if not isinstance(estimate, str):
            total, total_err, of_model, errors = estimate
            errors = Moments(np.hypot(errors.pairs, data_err), np.hypot(errors.means, data_err))
            return Measured(
                parameters, log_weight - total, np.hypot(total_err, weight_err), of_data.plus(of_model, -1), errors
            )
        unchecked = f"the check of the model was withheld ({estimate})"
    noise = phases.effective_size**-0.5
    gaps, errors = of_data.plus(_moments(parameters, phases), -1), _everywhere(np.hypot(noise / 2, data_err))
    bound = _lower_bound(parameters, data, rng, workers) if trained >= _FULL_CHECKS_FROM else -np.inf
    total, error = max(phases.log_z, bound), np.hypot(noise, weight_err)
    return Measured(parameters, log_weight - total, error, gaps, errors, unchecked, total - phases.log_z)


def _lower_bound(parameters: Parameters, data: Observations, rng: np.random.Generator, workers: Workers) -> float:
    """On ln Z, from a search for modes. Training can carve one so narrow that no annealed chain ends in it."""
    options: dict[str, Any] = {"seed": int(rng.integers(2**53)), "threads": workers.threads, "progress": False}
    with warnings.catch_warnings(action="ignore", category=WithheldWarning):
        found = log_z(
            parameters.model(),
            kT=1.0,
            method="ais",
            rounds=1,
            starts=data.rows[data.draw(_FEWEST_ROWS, rng)],
            **options,
        )
    return found["log_z_lower"].item()


def _with_phases_balanced(
    parameters: Parameters,
    data: Observations,
    seconds: float,
    may_shift: bool,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Parameters, Phases]:
    """Weighs and balances in rounds of growing work, since a phase that is far too light is weighed only roughly.

    Each round says how many steps bring the variance of the log weights to about 1, where annealing pays best.
    """
    work, longest = seconds / sweep_seconds(parameters), _MOST_STEPS + parameters.n_units
    steps = longest // 2
    for share in _ROUNDS:
        steps = int(np.clip(min(steps, share * work / FEWEST_CHAINS), FEWEST_STEPS, longest))
        phases = weigh_phases(parameters, data, share * min(work, _MOST_CHAINS * steps), steps, rng, workers)
        if may_shift:
            parameters, phases = balanced(parameters, phases, data)
        if not (may_shift and len(phases.slow)) or work < 4 * FEWEST_CHAINS * FEWEST_STEPS / _ROUNDS[1]:
            break
        steps = max(3 * steps // 4, int(1.5 * steps * phases.variance))
    return parameters, phases


def _moments(parameters: Parameters, phases: Phases) -> Moments:
    if parameters.restricted:
        return clamped(parameters, phases.states[:, : parameters.n_visible].astype(np.float64))[1](phases.shares)
    return Moments.of_products(phases.states.T * phases.shares @ phases.states)


def _data_side(
    parameters: Parameters, data: Observations, seconds: float, rng: np.random.Generator, workers: Workers
) -> tuple[float, float, Moments, float]:
    """The mean log weight of the rows and their moments, each with its error: where there are many, from a sample."""
    is_sampled = not parameters.restricted and parameters.n_hidden > _MOST_SUMMED_HIDDEN
    terms = row_terms(parameters.n_visible, 0 if is_sampled else parameters.n_hidden, parameters.restricted)
    n_rows, noise = max(_FEWEST_ROWS, 0 if is_sampled else int(seconds / SECONDS_PER_TERM / terms)), 0.0
    if parameters.n_hidden and len(data.rows) > n_rows:
        data, noise = Observations.of(data.rows[data.draw(n_rows, rng)]), n_rows**-0.5
    if not (is_sampled or noise):
        log_weight, moments = data_moments(parameters, data)
        return log_weight, 0.0, moments, 0.0
    marginal = Marginal(parameters.model(), len(data.rows), 1.0)
    log_weights = marginal.log_weights(data.rows, 1.0, workers)
    log_weight = float(data.weights @ log_weights)
    # A mean-field bound can be short by about a nat.
    error = float(np.hypot(noise * log_weights.std(), marginal.is_bound / 3))
    if not is_sampled:
        return log_weight, error, data_moments(parameters, data)[1], noise / 2
    chains = BoltzmannAscent(
        parameters, data, Settings("pcd", "adam", k=1, batch_size=_FEWEST_ROWS, chains=1), rng, workers
    )
    moments = Moments(np.zeros(1), np.zeros(1))
    for done in range(2 * _CLAMPED_PASSES):
        moments = moments.plus(chains.data_moments(parameters, done), (done >= _CLAMPED_PASSES) / _CLAMPED_PASSES)
    return log_weight, error, moments, np.hypot(noise, (_FEWEST_ROWS * _CLAMPED_PASSES) ** -0.5) / 2


def _estimate(
    parameters: Parameters,
    data: Observations,
    sweeps: float,
    rng: np.random.Generator,
    workers: Workers,
    deadline: Deadline,
) -> tuple[float, float, Moments, Moments] | str:
    """ln Z and the model's moments, each with its errors; or why they are withheld."""
    effort: dict[str, Any] = {"rtol": 0.03, "time_limit": max(deadline.remaining, 0.1)}
    if not np.isfinite(deadline.limit):
        rounds = np.log(sweeps / _SWEEPS_OF_A_FIRST_ROUND) / np.log(_GROWTH)
        effort = {"method": "ais", "rounds": round(rounds)}
    try:
        with warnings.catch_warnings(action="ignore", category=WithheldWarning):
            found = thermodynamics(
                parameters.model(),
                kT=1.0,
                correlations=True,
                starts=data.rows[data.draw(_FEWEST_ROWS // 2, rng)],
                seed=int(rng.integers(2**53)),
                threads=workers.threads,
                progress=False,
                **effort,
            )
    except InputError as error:
        return str(error)
    if found["status"] == FAILED and found["correlation"].isnull().any() | found["log_z"].isnull():
        return found["reason"].item()

    def moments(suffix: str) -> Moments:
        pairs = Moments.of_products(found[f"correlation{suffix}"].values).pairs
        return Moments(pairs[parameters.left, parameters.right], found[f"unit_mean{suffix}"].values)

    return found["log_z"].item(), found["log_z_err"].item(), moments(""), moments("_err")
