"""Whether default fits are right: `python -m benchmarks.fits [WORD ...]`.

The words are "visible", "trees", "honesty", "digits" and "speed".
"""

import gzip
import sys
import warnings
from collections import Counter
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import logsumexp

import boltzsim as bs
from benchmarks.harness import chosen, data_file, print_machine, print_table, seconds
from benchmarks.learning import timed, train_and_test
from boltzsim.core.threads import Workers, serial_blas
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.phases import weigh_phases
from boltzsim.learning.settings import Defaults

BM, QUIET = bs.BoltzmannMachine, {"kT": 1, "progress": False}
FILES = {
    "zebrafish": ("Oscillateur_Zebrafish.mat", {}),
    "example50": ("example50.mat", {"orientation": "columns"}),
    "SCOTUS": ("SCOTUS_n9_N895_Data.dat", {}),
    "lsat6": ("lsat6.csv", {}),
}


@cache
def split(name):
    """Training and test rows. Where there is one file, every fifth row is held out."""
    if name in FILES:
        rows = np.asarray(bs.read_data(data_file(f"binary/{FILES[name][0]}"), **FILES[name][1]))
    elif name.startswith("bfi"):
        answers = pd.read_csv(data_file("binary/bfi.csv")).iloc[:, 1:26].dropna().to_numpy()
        rows = answers > 3 if name == "bfi" else (answers[..., None] == np.arange(1, 7)).reshape(len(answers), -1)
    else:
        return [np.asarray(part) for part in train_and_test(name)]
    held = np.arange(len(rows)) % 5 == 0
    return rows[~held].astype(np.int8), rows[held].astype(np.int8)


def chow_liu(train, test):
    """The test likelihood of the best tree (Chow and Liu 1968), with half an observation added to each cell."""
    states = np.stack([1 - train, train]).astype(float)
    joint = (np.einsum("ari,brj->abij", states, states, optimize=True) + 0.5) / (len(train) + 2)
    single = joint.sum(axis=1)[:, :, 0]
    pointwise = np.log(joint / single[:, None, :, None] / single[None, :, None, :])
    i, j = minimum_spanning_tree(np.triu(-1 - (joint * pointwise).sum(axis=(0, 1)), 1)).nonzero()
    return (np.log(single[test, np.arange(test.shape[1])]).sum() + pointwise[test[:, i], test[:, j], i, j].sum()) / len(
        test
    )


def scored(name, seeds):
    train, test = split(name)
    runs = [timed(bs.fit, BM, train, seed=seed, **QUIET) for seed in seeds]
    found = [bs.log_likelihood(fit.model, test, tol=0.03, seed=0, **QUIET) for fit, _ in runs]
    scores = [each.mean_log_likelihood.item() for each in found]
    statuses = ", ".join(
        f"{count} {status}" for status, count in Counter(f.history.status.item() for f, _ in runs).items()
    )
    return (
        name,
        f"{chow_liu(train, test):.3f}",
        f"{np.min(scores):.3f}",
        f"{np.max(scores):.3f}",
        f"{max(t for _, t in runs):.0f}",
        statuses,
    )


def visible():
    return (scored(name, range(5)) for name in ("accidents", "zebrafish", "dna"))


def trees():
    return (scored(name, [0]) for name in ("lsat6", "SCOTUS", "nltcs", "bfi", "example50", "mushrooms", "bfi one-hot"))


def _bits(n):
    return ((np.arange(2**n)[:, None] >> np.arange(n)) & 1).astype(float)


def _planted(kind, n, size, rng):
    if kind == "clusters":
        prototypes = rng.random((rng.integers(2, 6), n)) < 0.4
        return prototypes[rng.choice(len(prototypes), size, p=rng.dirichlet([2] * len(prototypes)))] ^ (
            rng.random((size, n)) < rng.uniform(0.02, 0.2)
        )
    if kind == "bursts":
        return rng.random((size, n)) < 0.02 * np.exp(rng.normal(0, 1.2, (size, 1)))
    if kind == "one-hot":
        levels = np.clip(np.round(1.5 + rng.normal(size=(size, 1)) + rng.normal(size=(size, n // 4))), 0, 3)
        return (levels[..., None] == np.arange(4)).reshape(size, -1)
    glass = bs.Ising.sherrington_kirkpatrick(n, seed=int(rng.integers(1000)))
    return bs.sample(glass, kT=rng.uniform(0.4, 1.5), n=size, seed=0, threads=1).state.values > 0


def true_gap(model, rows):
    """By listing the hidden states of an RBM, or all states of a Boltzmann machine."""
    rows = rows.astype(float)
    if isinstance(model, bs.RBM):
        hidden = _bits(model.n_hidden)
        inputs = hidden @ model.weights + model.visible_bias
        log_p = hidden @ model.hidden_bias + np.logaddexp(0, inputs).sum(axis=1)
        sides = (
            (1 / len(rows), rows, model.p_hidden(rows, kT=1)),
            (np.exp(log_p - logsumexp(log_p)), model.p_visible(hidden, kT=1), hidden),
        )
        data, own = (np.c_[v, np.ones(len(v))].T * p @ np.c_[h, np.ones(len(h))] for p, v, h in sides)
        return abs(data - own).max()
    states = _bits(model.n_units)
    log_p = -model.energy(states)
    own = np.exp(log_p - logsumexp(log_p))
    by_visible = own.reshape(-1, 2**model.n_visible)
    seen = np.bincount((rows @ 2 ** np.arange(model.n_visible)).astype(int), minlength=2**model.n_visible) / len(rows)
    return abs(states.T * ((by_visible * seen / by_visible.sum(axis=0)).ravel() - own) @ states).max()


def honesty(n_fits=208):
    """Sums are denied to three fits in four, so that they are trained and verified as large models are."""
    tallies, usual = {}, Defaults.longest_sum
    for index in range(n_fits):
        rng, source = np.random.default_rng(index), ("clusters", "bursts", "one-hot", "glass", "real")[index % 5]
        kind, n_hidden, n = ((BM, 0, 16), (bs.RBM, 8, 24), (BM, 3, 12))[index % 3]
        size, is_summed = int(rng.choice([200, 1000, 5000])), index % 4 == 0
        if source == "real":
            rows = split(rng.choice(["nltcs", "mushrooms", "accidents", "dna", "zebrafish", "bfi"]))[0][:size]
            rows = rows[:, (first := rng.integers(max(1, rows.shape[1] - n))) : first + n]
        else:
            rows = _planted(source, n, size, rng)
        Defaults.longest_sum = usual * is_summed
        options = {} if is_summed else {"method": "jumps", "updates": 2000}
        model, history = bs.fit(kind, rows, n_hidden=n_hidden, seed=index, **options, **QUIET)
        Defaults.longest_sum = usual
        gap, tally = true_gap(model, rows), tallies.setdefault(("summed" if is_summed else "sampled"), Counter())
        tally.update(["fits", history.status.item()])
        tally["false"] += bool(history.converged and gap > 3 * history.moment_gap + 0.01)
    for name, tally in tallies.items():
        yield name, *(tally[key] for key in ("fits", "converged", "imprecise", "failed", "false"))


def digits(sizes=(100, 200, 500), seeds=range(3)):
    """A one is a state that is nearer to the mean one than to the mean zero. Fresh annealing gives their share."""
    labels = np.frombuffer(
        gzip.decompress(data_file("binary/t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8
    )
    rows = np.asarray(bs.read_data(data_file("binary/t10k-images-idx3-ubyte.gz"), threshold=127))[labels < 2]
    zero, one = (rows[labels[labels < 2] == digit].mean(axis=0) for digit in (0, 1))

    def is_one(states):
        return states[..., :784] @ (one - zero) > (one @ one - zero @ zero) / 2

    for n_hidden in sizes:
        for seed in seeds:
            fit, taken = timed(bs.fit, bs.RBM, rows, n_hidden=n_hidden, seed=seed, **QUIET)
            with serial_blas:
                phases = weigh_phases(
                    Parameters.of(fit.model, 1), Observations.of(rows), 6e6, 1500, np.random.default_rng(1), Workers(1)
                )
            share = phases.shares @ (ones := is_one(phases.states))
            row = (
                n_hidden,
                seed,
                f"{taken:.0f}",
                f"{is_one(rows).mean():.3f}",
                f"{share:.3f} ± {np.linalg.norm(phases.shares * (ones - share)):.3f}",
            )
            score, scoring = timed(bs.log_likelihood, fit.model, rows, kT=1, seed=0, progress=False)
            yield *row, f"{score.mean_log_likelihood.item():.2f} ± {score.log_z_err.item():.2f}", f"{scoring:.0f}"


def _feed(estimator, batches):
    for batch in batches:
        estimator.partial_fit(batch)


def speed():
    from sklearn.neural_network import BernoulliRBM as Theirs

    from boltzsim.interop.sklearn import BernoulliRBM as Ours

    images = train_and_test("MNIST")[0]
    for n_rows, passes in ((6400, 20), (64_000, 2)):
        rows = np.resize(images, (n_rows, 784))
        X = rows.astype(np.float32)
        own = seconds(
            lambda rows=rows: bs.fit(bs.RBM, rows, n_hidden=500, kT=1, updates=1000, seed=0, progress=False), 2
        )
        peer = seconds(lambda X=X, passes=passes: Theirs(500, batch_size=128, n_iter=passes).fit(X), 2)
        yield f"1,000 updates of 784x500 on {n_rows:,} rows", f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.1f}x"
    for n_visible, n_hidden in ((16, 8), (64, 64), (784, 256)):
        batches = np.split(images[:3000, 392 - n_visible // 2 : 392 + n_visible // 2].astype(float), 300)
        own, peer = (seconds(partial(_feed, kind(n_hidden), batches), 5) for kind in (Ours, Theirs))
        yield (
            f"300 partial_fits of {n_visible}x{n_hidden} on 10 rows",
            f"{own:.3f}",
            f"{peer:.3f}",
            f"{peer / own:.2f}x",
        )


_SCORES = ["Data", "Chow-Liu tree", "Visible BM, worst", "Best", "Longest fit, s", "Status"]
TABLES = {
    "visible": (visible, _SCORES),
    "trees": (trees, _SCORES),
    "honesty": (honesty, ["Verified", "Fits", "Converged", "Imprecise", "Failed", "Converged with a hidden gap"]),
    "digits": (digits, ["Hidden", "Seed", "Fit, s", "Ones in the data", "In the model", "Likelihood", "Scoring, s"]),
    "speed": (speed, ["Work", "Ours, s", "scikit-learn, s", "Ratio"]),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    print_machine()
    for name in chosen(TABLES, sys.argv[1:]):
        print_table(TABLES[name][1], TABLES[name][0]())
