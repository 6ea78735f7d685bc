"""Objectives with exact gradients. Each maps parameters to its mean over the rows, and to its derivatives."""

from collections.abc import Callable

import numpy as np

from boltzsim.core.threads import Workers
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Moments, Parameters
from boltzsim.learning.sums import clamped, free_moments, row_terms, softplus

Objective = Callable[[Parameters], tuple[float, Moments]]


def data_moments(parameters: Parameters, data: Observations) -> tuple[float, Moments]:
    """The mean of ln Σ_h exp(-E(v, h)) over the rows, and the moments with the visible units clamped to them."""
    if not parameters.n_hidden:
        moments = data.moments
        return float((parameters.weights * moments.pairs).sum() / 2 + parameters.biases @ moments.means), moments
    total, moments = 0.0, Moments(np.zeros(1), np.zeros(1))
    for rows, shares in data.blocks(int(row_terms(0, parameters.n_hidden, parameters.restricted))):
        log_weights, of_block = clamped(parameters, rows)
        total, moments = total + shares @ log_weights, moments.plus(of_block(shares))
    return total, moments


def likelihood(data: Observations, workers: Workers) -> Objective:
    """Its gradient is the data's moments minus the model's (Ackley, Hinton and Sejnowski 1985)."""

    def evaluate(parameters: Parameters) -> tuple[float, Moments]:
        (log_weight, of_data), (log_z, of_model) = data_moments(parameters, data), free_moments(parameters, workers)
        return log_weight - log_z, of_data.plus(of_model, -1)

    return evaluate


def pseudo_likelihood(data: Observations) -> Objective:
    """Σ_i ln P(x_i | the others) (Besag 1975), for a Boltzmann machine without hidden units."""

    def evaluate(parameters: Parameters) -> tuple[float, Moments]:
        total, across, means = 0.0, np.zeros_like(parameters.weights), np.zeros(parameters.n_units)
        for rows, shares in data.blocks():
            terms = softplus(inputs := rows @ parameters.weights + parameters.biases)
            errors = shares[:, None] * (rows - np.exp(inputs - terms))
            total += shares @ (rows * inputs - terms).sum(axis=1)
            across, means = across + rows.T @ errors, means + errors.sum(axis=0)
        return total, Moments(Moments.of_products(2 * across).pairs, means)

    return evaluate


def objective_for(method: str, data: Observations, workers: Workers) -> Objective:
    return pseudo_likelihood(data) if method == "pseudolikelihood" else likelihood(data, workers)
