"""Models with phases that chains miss, at default settings: `python -m benchmarks.hard_models [SEEDS] [WORD ...]`.

Each row gives the worst miss over the seeds and quantities, in errors.
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax

import boltzsim as bs
from benchmarks.harness import chosen, print_machine, print_table
from benchmarks.phase_zoo import AVERAGES, Case, Groups, solved
from boltzsim.core.clock import clock


def first_order():
    return Groups([300, 100], np.array([[0, 2], [2, 10]]) / 400, [0.6, -0.79]).case(1)


def metamagnet():
    return Groups([200, 200], np.array([[2, -1], [-1, 2]]) / 400, [0.505, 0.505]).case(0.4)


def light_rbm():
    rbm = bs.RBM(np.full((40, 100), 0.15), np.full(100, -0.5), np.full(40, -12.872))
    return Case(rbm, 1, {"heat_capacity": 10.157})


def equal_wells(side=16):
    """A shift by half a side reverses every field."""
    half = 0.2 * np.random.default_rng(0).normal(size=side**3 // 2)
    return Case(bs.Ising.lattice((side,) * 3, field=np.r_[half, -half]), 3.5, {"magnetization": 0})


def wishart():
    """The model, kT, and the planted state that holds nearly all the weight but that no search finds."""
    rng = np.random.default_rng(0)
    planted, noise = rng.choice([-1, 1], 200), rng.normal(size=(200, 150))
    factors = np.sqrt(200 / 199) * (noise - np.outer(planted, planted @ noise) / 200)
    couplings = -factors @ factors.T / 200 * (1 - np.eye(200))
    return bs.Ising((couplings + couplings.T) / 2), 0.175, planted


def averages(build, seed, **options):
    case = build()
    found = bs.thermodynamics(case.model, kT=case.kT, seed=seed, **options)
    return found, [(found[name] - case.truth[name]) / found[f"{name}_err"] for name in case.truth.keys() & AVERAGES]


def heated_rbm():
    """Trained on three clusters. It is small enough to be summed, so the run must be told to sample."""
    rng = np.random.default_rng(0)
    rows = (rng.random((3, 150)) < 0.4)[rng.choice(3, 900, p=[0.5, 0.3, 0.2])] ^ (rng.random((900, 150)) < 0.1)
    return solved(bs.fit(bs.RBM, rows, n_hidden=12, kT=1, method="pcd", updates=1000, l2=0, seed=0).model, 1.5)


def antiferromagnet(seed):
    """In a uniform field all sites are alike, so each unit's mean is the magnetization."""
    found = bs.thermodynamics(bs.Ising.lattice((16,) * 3, -1, 0.5), kT=3.5, seed=seed)
    return found, ((found.unit_mean - found.magnetization) / found.unit_mean_err).values[:2]


def one_hot_beside_glass(seed):
    glass = bs.Ising.sherrington_kirkpatrick(1000, seed=1, field=np.random.default_rng(0).normal(size=1000))
    glass, costs = glass.to_boltzmann_machine(), np.arange(4.0)
    model = bs.BoltzmannMachine(block_diag(glass.weights, -100 * (1 - np.eye(4))), np.r_[glass.biases, 50 - costs])
    found, chances = bs.sample(model, kT=2, n=2000, seed=seed), softmax(-costs / 2)
    return found, (found.state.values[:, -4:].mean(axis=0) - chances) / np.sqrt(chances * (1 - chances) / 2000)


def projection_net(seed):
    """As a plain matrix. The truth is the same model's ln Z with its patterns known."""
    net = bs.Hopfield(np.random.default_rng(0).choice([-1, 1], (60, 200)), rule="projection")
    found, known = bs.log_z(bs.Ising(net.couplings), kT=0.23, seed=seed), bs.log_z(net, kT=0.23, seed=seed)
    assert known.log_z > logsumexp(-net.energy(net.patterns) / 0.23) + np.log(2)
    return found, [(found.log_z - known.log_z) / np.hypot(found.log_z_err, known.log_z_err)]


def wishart_divergence(seed):
    """The truth is from plain long runs: the glass has ln Z = 421.99 and E / kT = -361.9, the planted phase 426.32 and
    -425.08."""
    model, kT, planted = wishart()
    found = bs.kl_divergence(model, bs.Ising(np.zeros((200, 200))), kT=kT, starts=planted, seed=seed)
    return found, [(found.kl - 136.55) / np.hypot(found.kl_err, 0.02)]


CASES = {
    "400 spins near a first-order transition": partial(averages, first_order),
    "A metamagnet": partial(averages, metamagnet),
    "An RBM with a light mode": partial(averages, light_rbm),
    "An RBM trained on three clusters, heated": partial(averages, heated_rbm, method="sampling"),
    "16³ with two equal wells": partial(averages, equal_wells),
    "A 16³ antiferromagnet in a field": antiferromagnet,
    "Samples of a one-hot group beside a glass": one_hot_beside_glass,
    "ln Z of a projection-rule net": projection_net,
    "KL of a Wishart model, given its planted state": wishart_divergence,
}


def row(name, seeds):
    runs, start = [], clock.now()
    for seed in range(seeds):
        found, scores = CASES[name](seed)
        runs.append((found.status.item(), np.max(np.abs(np.array(scores, float)))))
    statuses, worst = zip(*runs, strict=True)
    counts = (f"{seeds - statuses.count('failed')} of {seeds}", statuses.count("converged"))
    return [name, *counts, f"{np.nanmax(worst):.1f}", f"{(clock.now() - start) / seeds:.1f} s"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine()
    seeds, *words = sys.argv[1:] or ["10"]
    header = ["Model", "Answered", "Converged", "Worst miss", "Mean time"]
    print_table(header, (row(name, int(seeds)) for name in chosen(CASES, words)))
