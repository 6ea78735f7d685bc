"""Seeded models whose ln Z an exact solver can give, from easy to hostile."""

import numpy as np

import boltzsim as bs

# kT over the root mean square of the local fields: from a paramagnet to far below freezing.
COLDNESS = (2.0, 1.0, 0.6, 0.35, 0.15, 0.05)


def _symmetric(rng, n, scale):
    upper = np.triu(rng.normal(0, scale, (n, n)), 1)
    return upper + upper.T


def glass_2d(rng, seed):
    side = int(rng.integers(6, 15))
    return bs.Ising.spin_glass((side, side), "gaussian", seed=seed, boundary="open", field=rng.choice([0, 0.3]))


def bimodal_2d(rng, seed):
    return bs.Ising.spin_glass(rng.integers(5, 9, 2), "bimodal", seed=seed, kind=rng.choice(["square", "triangular"]))


def ferromagnet(rng, seed):
    return bs.Ising.lattice((int(rng.integers(6, 33)),) * 2)


def glass_3d(rng, seed):
    shape = (4, 4, int(rng.integers(3, 9)))
    return bs.Ising.spin_glass(shape, seed=seed, boundary=["periodic", "periodic", "open"])


def dense_glass(rng, seed):
    return bs.Ising.sherrington_kirkpatrick(int(rng.integers(16, 31)), seed=seed, field=rng.choice([0, 0.1]))


def random_fields(rng, seed):
    shape = tuple(rng.integers(8, 15, 2))
    return bs.Ising.lattice(shape, field=rng.normal(0, rng.uniform(0.3, 2), shape), boundary="open")


def hopfield(rng, seed):
    patterns = rng.choice([-1, 1], (rng.integers(1, 7), rng.integers(18, 31)))
    return bs.Hopfield(patterns, rng.choice(["hebb", "storkey", "projection"]))


def boltzmann_machine(rng, seed):
    n = int(rng.integers(16, 29))
    return bs.BoltzmannMachine(_symmetric(rng, n, 1), rng.normal(0, 1, n), n // 2)


def random_rbm(rng, seed):
    weights = rng.normal(0, 1, (rng.integers(6, 19), rng.integers(20, 180)))
    centred = rng.random() < 0.5
    return bs.RBM(weights, *(rng.normal(0, 1, len(w)) - centred * w.sum(axis=1) / 2 for w in (weights.T, weights)))


def trained_rbm(rng, seed):
    """Fitted to noisy copies of a few prototypes, which leaves well-separated modes of unequal weight."""
    prototypes = rng.random((rng.integers(2, 9), rng.integers(16, 100))) < rng.uniform(0.2, 0.5)
    rows = prototypes[rng.integers(len(prototypes), size=500)]
    rows ^= rng.random(rows.shape) < rng.uniform(0.05, 0.25)
    options = {"method": "pcd", "updates": 400, "l2": 0, "seed": seed, "progress": False}
    return bs.fit(bs.RBM, rows, n_hidden=int(rng.integers(4, 15)), kT=1, **options).model


def trap(rng, seed):
    """Hidden units that each guard a narrow mode, which holds anything from nearly all the weight to nearly none."""
    n_hidden, each, strength = int(rng.integers(1, 4)), int(rng.integers(15, 66)), rng.uniform(3, 7)
    shared = rng.random() < 0.3
    weights = strength * (
        np.full((n_hidden, each), 1 / n_hidden) if shared else np.kron(np.eye(n_hidden), np.ones(each))
    )
    weights *= rng.uniform(0.9, 1.1, weights.shape)
    groups = weights.sum(axis=0, keepdims=True) if shared else weights
    # At these biases a hidden unit is on, or all of them together are, exactly half the time.
    level = -(np.logaddexp(0, groups - 1) - np.logaddexp(0, -1)).sum(axis=1) / (n_hidden if shared else 1)
    model = bs.RBM(weights, -1, level + rng.choice([-10, -2, 0, 0, 2, 20], n_hidden))
    ising = model.to_ising()
    signs = rng.choice([-1, 1], model.n_units)
    disguised = bs.Ising(ising.couplings * np.outer(signs, signs), ising.fields * signs, ising.offset)
    return (model, ising, disguised)[seed % 3]


FAMILIES = [
    *(glass_2d, bimodal_2d, ferromagnet, glass_3d, dense_glass, random_fields),
    *(hopfield, boltzmann_machine, random_rbm, trained_rbm, trap),
]


def temperature(family, model, number):
    """Consecutive numbers go from hot to cold."""
    if family in (trap, trained_rbm):
        return (1, 1, 1, 1.5, 0.7, 0.3)[number % 6]
    ising = model.to_ising()
    return COLDNESS[number % 6] * np.sqrt(((ising.graph**2).sum() + (ising.fields**2).sum()) / model.n_units)
