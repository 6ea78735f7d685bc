"""Training, against scikit-learn's `BernoulliRBM`: `python -m benchmarks learning [WORD ...]`.

The words are "defaults", "tuned", "inverse", "sweeps" and "sums". Times are whole calls of `fit`, with its check.
"""

import time
from functools import cache, partial

import numpy as np

import boltzsim as bs
from benchmarks.harness import chosen, data_file, print_table, seconds
from boltzsim.core.clock import Deadline
from boltzsim.core.threads import Workers, serial_blas
from boltzsim.learning.gradients import PersistentChains, learner_for
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.settings import Settings
from boltzsim.learning.sums import free_moments, solver_for
from boltzsim.learning.training import fresh_start

SEEDS = range(3)
# The best by test likelihood among rates of 0.003, 0.01, 0.03 and 0.1, batches of 10 and 100, and runs of up to 4 s.
TUNED = {
    "nltcs": {"learning_rate": 0.03, "batch_size": 100, "n_iter": 200},
    "mushrooms": {"learning_rate": 0.1, "batch_size": 100, "n_iter": 1000},
}


@cache
def train_and_test(name):
    if name == "MNIST":
        path = data_file("binary/randomly_binarized_mnist.mat")
        return [bs.read_data(path, array=array, orientation="columns") for array in ("x_trn", "x_tst")]
    return [bs.read_data(data_file(f"binary/{name}.{part}.data")) for part in ("train", "test")]


def exact_score(rbm, name):
    return bs.log_likelihood(rbm, train_and_test(name)[1], kT=1, method="exact").mean_log_likelihood.item()


def timed(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def ours(name, seeds=SEEDS, **options):
    """The worst score and the longest time of an RBM with 16 hidden units."""
    train = train_and_test(name)[0]
    runs = [timed(bs.fit, bs.RBM, train, n_hidden=16, kT=1, seed=seed, progress=False, **options) for seed in seeds]
    return min(exact_score(fit.model, name) for fit, _ in runs), max(taken for _, taken in runs)


def theirs(name, **options):
    from sklearn.neural_network import BernoulliRBM

    from boltzsim.interop.sklearn import from_sklearn

    peer, taken = timed(BernoulliRBM(16, random_state=0, **options).fit, train_and_test(name)[0].astype(float))
    return exact_score(from_sklearn(peer), name), taken


def defaults():
    for name in ("nltcs", "mushrooms", "dna", "MNIST"):
        score, taken = ours(name, SEEDS[:1] if name == "MNIST" else SEEDS)
        yield name, f"{score:.2f}", f"{taken:.1f}", f"{theirs(name)[0]:.2f}"


def tuned():
    for name, settings in TUNED.items():
        target, peer = theirs(name, **settings)
        for updates in (500, 1000, 2000, 4000, 8000, 16_000):
            score, taken = ours(name, updates=updates, l2=0)
            if score >= target:
                break
        yield name, f"{target:.3f}", f"{peer:.2f}", f"{score:.3f}", updates, f"{taken:.2f}", f"{peer / taken:.1f}x"


def spin_moments(rows):
    spins = np.where(rows > 0, np.float32(1), np.float32(-1))
    return np.append(spins.mean(axis=0), (spins.T @ spins / len(spins))[np.triu_indices(spins.shape[1], 1)])


def inverse():
    """The fitted model's moments come from 100,000 samples, whose own noise is 0.32 of the data's."""
    rows = bs.sample(bs.Ising.sherrington_kirkpatrick(60, seed=1), kT=0.7, n=10_000, seed=0).state.values
    fit, taken = timed(bs.fit, bs.BoltzmannMachine, rows, kT=1, seed=0, progress=False)
    wanted, found = spin_moments(rows), spin_moments(bs.sample(fit.model, kT=1, n=100_000, seed=0).state.values)
    errors = (found - wanted) / np.sqrt((1 - wanted**2) / len(rows))
    yield "SK, 60 spins, kT = 0.7", f"{taken:.1f}", f"{np.sqrt(np.mean(errors**2)):.2f}", f"{abs(errors).max():.1f}"


def shared_sweeps():
    """An update of an RBM on its own sweeps, against one on the samplers' sweeps with BLAS for the products."""
    for name, n_hidden in (("mushrooms", 16), ("MNIST", 500)):
        rows, rng = train_and_test(name)[0][:6400], np.random.default_rng(0)
        options = {"n_hidden": n_hidden, "method": "pcd", "updates": 500, "l2": 0, "seed": 0}
        start, data = Parameters.of(bs.fit(bs.RBM, rows, kT=1, **options).model, 1), Observations.of(rows)
        learner = learner_for(start, data, Settings("pcd", "adam", 1, 1e-4, 1, 128, 128), rng, Workers(1))
        chains = PersistentChains(start.weights, start.typical_means(data.means), 128, 1, rng, Workers(1))
        chains.start_from(np.pad(rows[:128], [(0, 0), (0, n_hidden)]))

        def shared(learner=learner, chains=chains, rows=rows):
            weights, biases = learner.optimizer.parameters(np.float32)
            on = np.vstack([rows[:128], chains.run(weights, biases, 1)[:, : len(weights)]]).astype(np.float32)
            hidden = 0.5 + 0.5 * np.tanh((on @ weights + biases[len(weights) :]) / 2)
            on[128:] *= -1
            learner.optimizer.set_gradient(on.T @ hidden, np.append(on.sum(axis=0), hidden.sum(axis=0)))
            learner.optimizer.step(1e-9, 1)

        with serial_blas:
            own, other = seconds(partial(learner.update, 1, 0), 50), seconds(shared, 50)
        yield f"{rows.shape[1]}x{n_hidden}", f"{own * 1e3:.3f}", f"{other * 1e3:.3f}", f"{other / own:.1f}x"


def small_sums():
    """The model's side of one exact gradient."""
    for n_visible, n_hidden, restricted in ((9, 0, False), (14, 0, False), (16, 4, True), (112, 8, True)):
        start = fresh_start(
            Parameters.blank(n_visible, n_hidden, restricted), np.full(n_visible, 0.5), 0.3, np.random.default_rng(0)
        )

        def solved(start=start):
            return solver_for(start, "moments").moments(np.ones(1), True, Workers(1), Deadline())

        with serial_blas:
            own, other = seconds(partial(free_moments, start, Workers(1)), 20), seconds(solved, 20)
        yield repr(start.model()), f"{own * 1e3:.3f}", f"{other * 1e3:.3f}", f"{other / own:.1f}x"


TABLES = {
    "sweeps": (shared_sweeps, ["RBM", "Own sweeps, ms an update", "Shared sweeps", "Ratio"]),
    "sums": (small_sums, ["Model", "Own sum, ms", "boltzsim.exact", "Ratio"]),
    "defaults": (defaults, ["Data", "Ours, worst of 3 seeds (MNIST: 1)", "Longest, s", "scikit-learn's defaults"]),
    "tuned": (tuned, ["Data", "scikit-learn, tuned", "s", "Ours, worst of 3 seeds", "updates", "s", "Ratio"]),
    "inverse": (inverse, ["10,000 samples of", "s", "Moments' gap in sampling errors, rms", "Worst"]),
}


def main(words):
    ours("nltcs", [0], updates=10)  # Compiles.
    for name in chosen(TABLES, words):
        rows, header = TABLES[name]
        print_table(header, rows())
