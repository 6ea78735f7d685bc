"""Families that were written after the estimator's design was fixed, so that it could not be tuned to them."""

import numpy as np
import scipy.sparse as sp

import boltzsim as bs
from benchmarks.phase_zoo import Groups, minority_odds, solved


def _from_upper(upper, fields):
    upper = sp.triu(upper, 1)
    return bs.Ising(upper + upper.T, fields)


def ferrimagnet(rng, seed):
    """Two unequal sublattices that oppose each other, in a field that nearly balances their two orders."""
    sizes = rng.integers(30, 250, 2)
    across = -rng.uniform(1.6, 3) / np.sqrt(sizes.prod())
    return Groups(sizes, [[0, across], [across, 0]], [rng.uniform(0.05, 0.4), 0]).tilt(1, 1, minority_odds(rng)).case(1)


def three_magnets(rng, seed):
    """Three ferromagnets that frustrate each other, which gives up to eight wells."""
    sizes = rng.integers(20, 60, 3)
    couplings = np.triu(rng.normal(0, 1.5, (3, 3)) / np.outer(sizes, sizes), 1)
    couplings += couplings.T + np.diag(rng.uniform(1.2, 2.5, 3) / sizes)
    return Groups(sizes, couplings, rng.normal(0, 1, 3) / sizes).case(1)


def curie_weiss(rng, seed):
    """From above its critical point to far below, in a field that leaves one well light."""
    n, kT = int(rng.integers(50, 900)), rng.choice([0.5, 0.8, 0.92, 1, 1.1])
    return Groups([n], [[1 / n]], [rng.uniform(0, 5) / n]).case(kT)


def deep_machine(rng, seed):
    """Three layers, of which the top one switches the other two."""
    sizes = np.array([rng.integers(40, 120), rng.integers(20, 50), rng.integers(8, 25)])
    couplings = np.diag(rng.uniform(1.4, 2.4, 2) / np.sqrt(sizes[1:] * sizes[:-1]), 1)
    groups = Groups(sizes, couplings + couplings.T, [rng.uniform(-0.5, 0.5), rng.uniform(-0.2, 0.2), 0])
    return groups.tilt(2, 1, minority_odds(rng)).case(1, visible=1)


def assignment(rng, seed):
    """A permutation as a QUBO: the one-hot rows and columns overlap."""
    n, penalty = int(rng.integers(4, 6)), rng.choice([3, 8, 25])
    clash = np.kron(np.eye(n), 1 - np.eye(n)) + np.kron(1 - np.eye(n), np.eye(n))
    return solved(
        bs.BoltzmannMachine(-2 * penalty * clash, 2 * penalty - rng.uniform(0, 4, n * n)), rng.uniform(0.7, 2)
    )


def hard_core_gas(rng, seed):
    """Weighted independent sets of a strip."""
    graph = bs.Ising.lattice((int(rng.integers(5, 10)), int(rng.integers(6, 40))), boundary="open").graph
    return solved(
        bs.BoltzmannMachine(-rng.choice([8, 40]) * graph, rng.normal(rng.uniform(0, 2), 0.5, graph.shape[0])), 1
    )


def number_partition(rng, seed):
    numbers = rng.uniform(0.2, 1, int(rng.integers(16, 27)))
    return solved(_from_upper(-np.outer(numbers, numbers), 0), rng.choice([0.05, 0.2, 1]))


def frustrated_triangles(rng, seed):
    """The triangular antiferromagnet, which has an entropy even at kT = 0."""
    shape = (int(rng.integers(5, 10)), int(rng.integers(6, 30)))
    model = bs.Ising.lattice(shape, -1, rng.choice([0, 0.5, 2]), kind="triangular", boundary="open")
    return solved(model, rng.choice([0.3, 0.6, 1.2]))


def heavy_tailed_tree(rng, seed):
    """Couplings of all sizes, so that no gap parts the stiff ones from the soft."""
    n = int(rng.integers(40, 400))
    children, sizes = np.arange(1, n), np.clip(rng.standard_t(2.5, n - 1), -12, 12)
    upper = sp.csr_array((sizes, (rng.integers(children), children)), (n, n))
    return solved(_from_upper(upper, rng.normal(0, 0.5, n)), rng.uniform(1, 3))


def communities(rng, seed):
    """A chain of small ferromagnetic cliques with weak links, each of which can point either way."""
    size, count = int(rng.integers(5, 10)), int(rng.integers(2, 12))
    within = np.kron(np.eye(count), np.ones((size, size))) * rng.uniform(1.2, 3) / size
    links = np.kron(np.eye(count, k=1), np.eye(size)) * rng.normal(0, 0.15, (size * count, 1))
    return solved(_from_upper(within + links, rng.normal(0, 0.1, size * count)), 1)


def memory_rbm(rng, seed):
    """A hidden unit for each stored pattern, with biases that give the patterns unequal weights."""
    patterns = rng.choice([-1, 1], (rng.integers(2, 9), rng.integers(30, 200)))
    weights = patterns * rng.uniform(0.8, 2.5)
    level = -(np.logaddexp(0, weights) - np.log(2)).sum(axis=1)
    return solved(bs.RBM(weights, 0, level + rng.normal(0, 3, len(level))), 1)


def walled_strip(rng, seed):
    """Over 2,000 units between opposite fields on the two long edges, so that an interface wanders along them."""
    field = np.zeros((6, int(rng.integers(340, 600))))
    field[0], field[-1] = rng.uniform(0.3, 1) * np.array([1, -1])
    return solved(bs.Ising.lattice(field.shape, field=field, boundary="open"), rng.uniform(1.9, 3))


FAMILIES = [
    *(ferrimagnet, three_magnets, curie_weiss, deep_machine, assignment, hard_core_gas),
    *(number_partition, frustrated_triangles, heavy_tailed_tree, communities, memory_rbm, walled_strip),
]
