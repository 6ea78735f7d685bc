"""Slow, obvious twins that share no code with the package: they read only a model's constructor arguments."""

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

import boltzsim as bs


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def all_states(model):
    """Every state in the model's coding. Row k has unit i on where bit i of k is set."""
    bits = (np.arange(2**model.n_units)[:, None] >> np.arange(model.n_units)) & 1
    return np.array(model.values, np.int8)[bits]


def state_index(states):
    """The row of `all_states` that each state is."""
    states = np.asarray(states)
    return (states > 0) @ (1 << np.arange(states.shape[-1]))


def energy(model, states):
    x = np.asarray(states, float)
    if isinstance(model, bs.RBM):
        v, h = x[..., : model.n_visible], x[..., model.n_visible :]
        return -v @ model.visible_bias - h @ model.hidden_bias - ((h @ model.weights) * v).sum(-1)
    if isinstance(model, bs.Hopfield):
        x, pairs, singles, offset = np.where(x > 0, 1.0, -1.0), model.couplings, np.zeros(model.n_units), 0
    elif isinstance(model, bs.Ising):
        pairs, singles, offset = dense(model.couplings), model.fields, model.offset
    else:
        pairs, singles, offset = dense(model.weights), model.biases, model.offset
    result = offset - x @ singles
    for i, j in zip(*np.nonzero(np.triu(pairs)), strict=True):
        result = result - pairs[i, j] * x[..., i] * x[..., j]
    return result


def log_z(model, kT):
    return logsumexp(-energy(model, all_states(model)) / kT)


def probabilities(model, kT):
    """The probability of each row of `all_states`."""
    log_weights = -energy(model, all_states(model)) / kT
    return np.exp(log_weights - logsumexp(log_weights))


def random_couplings(n, rng, scale=1.0, density=1.0):
    upper = np.triu(rng.normal(0, scale, (n, n)) * (rng.random((n, n)) < density), 1)
    return upper + upper.T


def random_rbm(n_visible, n_hidden, rng, scale=1.0):
    return bs.RBM(*(rng.normal(0, scale, shape) for shape in [(n_hidden, n_visible), n_visible, n_hidden]))


def small_models(seed=0):
    """One model of each class, of six units."""
    rng = np.random.default_rng(seed)
    return {
        "ising": bs.Ising(random_couplings(6, rng, 0.6), rng.normal(0, 0.4, 6), 1.5),
        "hopfield": bs.Hopfield(rng.integers(2, size=(3, 6))),
        "bm": bs.BoltzmannMachine(random_couplings(6, rng), rng.normal(size=6), 4, -0.5),
        "rbm": random_rbm(4, 2, rng),
    }
