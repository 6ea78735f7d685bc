"""A lower bound on the likelihood of a deep belief network, from draws up through its layers."""

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers, serial_blas
from boltzsim.learning.huge_terms import Reduced
from boltzsim.learning.marginals import Marginal
from boltzsim.learning.sums import SECONDS_PER_TERM, TERMS_AT_ONCE, row_terms
from boltzsim.models import DBN

_MOST_DRAWS = 256
_SECONDS = 5.0


def _log_probability(states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Of 0/1 states, under independent units with these inputs."""
    return log_expit((2 * states - 1) * inputs).sum(axis=-1)


def bound_draws(network: DBN, n_rows: int) -> int:
    """As many draws for each row as take a few seconds in all."""
    seconds = SECONDS_PER_TERM * sum(
        3 * rbm.n_units + 2 * row_terms(rbm.n_visible, rbm.n_hidden, True) for rbm in network.rbms
    )
    return int(np.clip(_SECONDS / (seconds * n_rows), 1, _MOST_DRAWS))


def bound_log_weights(
    network: DBN, top: Reduced, rows: np.ndarray, kT: float, draws: int, seed: int, workers: Workers
) -> np.ndarray:
    """ln of the mean of P*(v, h) / Q(h | v) over draws from Q, the upward pass; P* lacks the top RBM's 1 / Z.

    That mean is unbiased for P*(v), so its logarithm lies below ln P*(v) on average, and nears it with more draws
    (Burda, Grosse and Salakhutdinov 2016). One draw gives the variational bound of Hinton, Osindero and Teh.
    """
    step = max(1, TERMS_AT_ONCE // (draws * min(1024, max(rbm.n_units for rbm in network.rbms))))

    @np.errstate(over="ignore")
    def of_block(start: int) -> np.ndarray:
        rng, below, log_ratios = generator(seed, start), rows[start : start + step, None], 0.0
        for rbm in network.rbms[:-1]:
            up = (below @ rbm.weights.T + rbm.hidden_bias) / kT
            above = (rng.random((len(below), draws, rbm.n_hidden)) < expit(up)).astype(np.float64)
            log_ratios += _log_probability(below, (above @ rbm.weights + rbm.visible_bias) / kT)
            log_ratios -= _log_probability(above, up)
            below = above
        below = below.reshape(-1, top.model.n_visible)
        at_top = Marginal(top.model).log_weights(below, kT, Workers(1)) + top.log_factors(below, kT)
        return logsumexp(log_ratios + at_top.reshape(-1, draws), axis=1) - np.log(draws)

    with serial_blas:
        return np.concatenate(workers.map(of_block, range(0, len(rows), step)))
