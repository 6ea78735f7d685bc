"""Does layer-wise pretraining still help against plain backpropagation with ReLU, as labels get scarce?

A DBN learns from all training images without their labels. Its weights then start a logistic network, which meets
networks of the same shape from Glorot's random start, on the same few labels. Each split uses the one of three weight
decays that did best on the other splits. Needs `pip install "boltzsim[sklearn]"`.
"""

import itertools
import warnings
from functools import partial

import numpy as np
import xarray as xr
from common import REFERENCE, Study, named, panels, table
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import boltzsim as bs

LAYERS = [100, 50]
DECAYS = [1e-4, 1e-2, 1.0]
NETWORKS = {"ReLU": ("relu", False), "logistic": ("logistic", False), "logistic, pretrained": ("logistic", True)}


def trained(activation, decay, dbn, images, labels, epochs, seed):
    options = {"learning_rate_init": 0.01, "n_iter_no_change": epochs, "random_state": seed % 2**32}
    network = MLPClassifier(LAYERS, activation, alpha=decay, max_iter=1, warm_start=True, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Every network gets the same number of epochs.
        network.fit(images, labels)  # One epoch, so that the network has weights to replace.
        for index, rbm in enumerate(dbn.rbms if dbn else []):
            network.coefs_[index], network.intercepts_[index] = rbm.weights.T.copy(), rbm.hidden_bias.copy()
        return network.set_params(max_iter=epochs).fit(images, labels)


def one_split(repeat, seed, images, labels, counts, updates, epochs):
    parts = train_test_split(images, labels, test_size=0.3, stratify=labels, random_state=repeat)
    train, test, train_labels, test_labels = parts
    grey = np.tile(train, (8, 1))
    draws = np.random.default_rng(seed).random(grey.shape) < grey  # A grey level is a pixel's chance to be on.
    dbn = bs.fit(bs.DBN, draws, n_hidden=LAYERS, kT=1, method="pcd", updates=updates, l2=1e-4, seed=seed).model
    # Each class's first image, then each one's second, and so on: every count of labels is balanced.
    rank = [(train_labels[:index] == label).sum() for index, label in enumerate(train_labels)]
    order = np.argsort(rank, kind="stable")
    axes = {"network": list(NETWORKS), "decay": DECAYS, "labels": [n for n in counts if n <= len(train)]}
    errors = xr.DataArray(np.nan, list(axes.items()), name="error")
    for name, decay, count in itertools.product(*axes.values()):
        (activation, pretrained), known = NETWORKS[name], order[:count]
        network = trained(activation, decay, pretrained and dbn, train[known], train_labels[known], epochs, seed)
        errors.loc[name, decay, count] = 1 - network.score(test, test_labels)
    return errors


def main():
    study = Study(__doc__, "rows of 0/1 whose last column is the class, in place of scikit-learn's digits")
    if study.data_file:
        rows = np.concatenate(study.read_data())
        images, labels = rows[:, :-1].astype(float), rows[:, -1]
        if np.bincount(labels, minlength=2).min() < 5:
            study.parser.error(f"the last column of {study.data_file} is the class, and each needs 5 rows or more")
    else:
        digits = load_digits()
        images, labels = digits.data / 16, digits.target
    counts, repeats = ([10, 100], 2) if study.quick else ([10, 20, 50, 100, 300, 1000], 20)
    effort = {"updates": 500, "epochs": 60} if study.quick else {"updates": 5000, "epochs": 150}
    split = partial(one_split, images=images, labels=labels, counts=counts, **effort)
    errors = study.scan(split, {"repeat": range(repeats)}).error
    on_the_others = errors.sum("repeat", skipna=False) - errors
    errors = errors.sel(decay=on_the_others.idxmin("decay")).drop_vars("decay")
    gain = errors.sel(network="ReLU", drop=True) - errors.sel(network="logistic, pretrained", drop=True)
    result = xr.Dataset({"error": errors, "gain": gain})
    named(result, labels="labelled images", error="test error", gain="error of ReLU minus pretrained")

    figure, axes = panels(1, 2, (4.8, 3.3))
    bs.plot(result, ["error", "gain"], x="labels", average="repeat", axes=axes)
    axes[0].set_ylim(0)
    for artist in (*axes[1].lines, *axes[1].collections):
        artist.set_color("black")
    axes[1].axhline(0, label="no gain", **REFERENCE)
    study.save(figure, f"Pretraining against backpropagation alone, over {repeats} splits")
    for name in ("error", "gain"):
        print(f"\n{result[name].long_name}\n{table(result[name].T, 'repeat')}")


if __name__ == "__main__":
    main()
