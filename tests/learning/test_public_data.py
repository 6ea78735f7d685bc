"""The defaults on public data sets, scored exactly."""

import numpy as np
import pytest
from learning import twins

import boltzsim as bs


@pytest.mark.parametrize("name, least", [("nltcs", -6.04), ("mushrooms", -15.2), ("dna", -96.8)])
def test_sixteen_hidden_units_need_no_tuning(data, name, least):
    train, test = (bs.read_data(data / "binary" / f"{name}.{part}.data") for part in ("train", "test"))
    found = bs.log_likelihood(bs.fit(bs.RBM, train, n_hidden=16, kT=1, seed=0).model, test, kT=1)
    assert found.status == "exact" and found.mean_log_likelihood >= least


def test_nor_do_they_on_mnist(data):
    path = data / "binary" / "randomly_binarized_mnist.mat"
    train, test = (bs.read_data(path, array=name, orientation="columns") for name in ("x_trn", "x_tst"))
    found = bs.log_likelihood(bs.fit(bs.RBM, train, n_hidden=16, kT=1, seed=0).model, test, kT=1)
    assert found.status == "exact" and found.mean_log_likelihood >= -142.5


@pytest.mark.parametrize("name", ["SCOTUS_n9_N895_Data.dat", "lsat6.csv"])
def test_a_visible_model_matches_every_mean_and_pair(data, name):
    rows = np.asarray(bs.read_data(data / "binary" / name))
    model, history = bs.fit(bs.BoltzmannMachine, rows, kT=1)
    spins, chances = 2 * twins.bits(model.n_units) - 1, twins.visible_probabilities(model)
    products = spins.T @ (chances[:, None] * spins)
    np.fill_diagonal(products, chances @ spins)
    np.testing.assert_allclose(products, twins.spin_products(rows), atol=1e-3)
    assert history.converged and history.l2 == 0
