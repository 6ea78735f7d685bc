"""Likelihoods by listing every state, and small data sets whose best score is known."""

import naive
import numpy as np
from scipy.special import expit

import boltzsim as bs


def bits(n):
    """All rows of n units, in the order of `naive.state_index`."""
    return (np.arange(2**n)[:, None] >> np.arange(n)) & 1


PARITY = bits(3)[bits(3).sum(axis=1) % 2 == 0]
BARS_AND_STRIPES = np.unique(np.concatenate([np.repeat(bits(4), 4, axis=1), np.tile(bits(4), 4)]), axis=0)


def random_bm(n_visible, n_hidden, rng, scale=1.0):
    n = n_visible + n_hidden
    return bs.BoltzmannMachine(naive.random_couplings(n, rng, scale), rng.normal(0, scale, n), n_visible)


def visible_probabilities(model, kT=1.0):
    """Of each row of `bits(n_visible)`."""
    if not isinstance(model, bs.DBN):
        return naive.probabilities(model, kT).reshape(-1, 2**model.n_visible).sum(axis=0)
    chances = visible_probabilities(model.rbms[-1], kT)
    for rbm in model.rbms[-2::-1]:
        on = expit((bits(rbm.n_hidden) @ rbm.weights + rbm.visible_bias) / kT)[:, None]
        chances = chances @ np.where(bits(rbm.n_visible), on, 1 - on).prod(axis=2)
    return chances


def log_likelihoods(model, rows, kT=1.0):
    return np.log(visible_probabilities(model, kT)[naive.state_index(rows)])


def drawn(model, n, rng, kT=1.0):
    """Exact 0/1 samples of the visible units."""
    return rng.choice(bits(model.n_visible), n, p=visible_probabilities(model, kT))


def clustered(n, rng, width=8, noise=0.1):
    """Noisy copies of three fixed prototypes."""
    prototypes = np.arange(width) % np.array([[2], [3], [4]]) == 0
    return (prototypes[rng.integers(3, size=n)] ^ (rng.random((n, width)) < noise)).astype(int)


def spin_products(rows):
    """Mean products of the columns as ±1, with their means on the diagonal."""
    spins = np.where(np.asarray(rows) > 0, 1.0, -1.0)
    products = spins.T @ spins / len(spins)
    np.fill_diagonal(products, spins.mean(axis=0))
    return products
