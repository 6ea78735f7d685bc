"""Likelihoods and comparisons against enumeration. A bound of 4 errors is a false alarm 1 in 15,000."""

import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learning import twins
from scipy.special import logsumexp

import boltzsim as bs
from boltzsim.learning import bounds, marginals

MODELS = naive.small_models()


def random_dbn(sizes, rng):
    return bs.DBN(naive.random_rbm(below, above, rng) for below, above in zip(sizes, sizes[1:], strict=False))


@pytest.mark.parametrize("name", MODELS)
def test_each_model_gives_its_enumerated_likelihood(name):
    model = MODELS[name]
    rows = np.random.default_rng(0).integers(2, size=(30, model.n_visible))
    found = bs.log_likelihood(model, rows, kT=[2.0, 0.5])
    expected = np.array([twins.log_likelihoods(model, rows, kT) for kT in (2.0, 0.5)])
    np.testing.assert_allclose(found.log_likelihood, expected, atol=1e-10)
    np.testing.assert_allclose(found.mean_log_likelihood, expected.mean(axis=1))
    np.testing.assert_allclose(found.row_sem, expected.std(axis=1, ddof=1) / np.sqrt(30))
    assert (found.status == "exact").all() and not found.is_bound and not found.log_z_err.any()
    assert bs.log_likelihood(model, 2 * rows - 1, kT=[2.0, 0.5]).equals(found)


@given(st.integers(1, 4), st.integers(0, 7), st.sampled_from([0.15, 0.4, 1.0]), st.integers(0, 99))
def test_hidden_units_are_summed_in_whatever_groups_they_form(n_visible, n_hidden, density, seed):
    rng, n = np.random.default_rng(seed), n_visible + n_hidden
    model = bs.BoltzmannMachine(naive.random_couplings(n, rng, 2, density), rng.normal(size=n), n_visible, offset=3)
    found = bs.log_likelihood(model, twins.bits(n_visible), kT=0.7).log_likelihood
    np.testing.assert_allclose(found, np.log(twins.visible_probabilities(model, 0.7)), atol=1e-9)


def test_zero_and_huge_weights_give_the_right_numbers():
    blank = bs.RBM(np.zeros((40, 50)), np.zeros(50), np.zeros(40))
    assert bs.log_likelihood(blank, np.eye(50), kT=1).mean_log_likelihood == pytest.approx(-50 * np.log(2))
    huge = bs.RBM([[1000.0, -1000.0]], [0, 0], [0])
    found = bs.log_likelihood(huge, [[1, 0], [0, 1], [1, 1]], kT=1).log_likelihood
    np.testing.assert_allclose(found, [0, -1000, np.log(2) - 1000], atol=1e-9)


def test_hidden_units_too_many_to_sum_give_a_labelled_bound(monkeypatch):
    monkeypatch.setattr(marginals, "_LARGEST_GROUP", 3)
    model, rows = twins.random_bm(4, 7, np.random.default_rng(0), 0.7), twins.bits(4)
    found = bs.log_likelihood(model, rows, kT=1)
    slack = twins.log_likelihoods(model, rows) - found.log_likelihood.values
    assert found.is_bound and "lower bound" in found.note and (slack > 1e-6).all() and (slack < 0.5).all()


@pytest.mark.parametrize("sizes", [(5, 4, 3), (5, 4, 3, 3)])
@pytest.mark.parametrize("draws, loosest", [(1, 5.0), (256, 0.15)])
def test_a_dbn_bound_lies_under_its_enumerated_likelihood(monkeypatch, sizes, draws, loosest):
    monkeypatch.setattr(bounds, "_MOST_DRAWS", draws)
    rng = np.random.default_rng(0)
    rows = twins.drawn(network := random_dbn(sizes, rng), 1500, rng, kT=1.5)
    found = bs.log_likelihood(network, rows, kT=1.5, seed=0)
    excess = found.log_likelihood.values - twins.log_likelihoods(network, rows, 1.5)
    assert -loosest < excess.mean() < 4 * excess.std() / np.sqrt(len(rows))
    assert found.is_bound and "lower bound" in found.note


def test_a_dbn_of_one_layer_is_its_rbm():
    found = bs.log_likelihood(bs.DBN([MODELS["rbm"]]), twins.bits(4), kT=1)
    assert not found.is_bound and logsumexp(found.log_likelihood) == pytest.approx(0, abs=1e-12)


def test_the_mode_that_annealing_misses_is_weighed():
    trap = bs.RBM(np.full((1, 100), 6.0), np.full(100, -1.0), [-450.0])
    found = bs.log_likelihood(trap, np.ones((3, 100)), kT=1, method="sampling", seed=0)
    assert abs(found.mean_log_likelihood - (50 - 50.671535)) < 4 * found.log_z_err + 1e-6


def test_a_withheld_ln_z_withholds_the_likelihood():
    glass, options = bs.Ising.sherrington_kirkpatrick(200, seed=0), {"kT": 0.05, "method": "ais", "rounds": 2}
    with pytest.warns(bs.WithheldWarning):
        found = bs.log_likelihood(glass, np.eye(200)[:3], seed=0, **options)
    assert found.status == "failed" and found.log_likelihood.isnull().all() and found.reason.item()


def test_named_columns_are_matched_by_name():
    model = bs.Ising(MODELS["ising"].couplings, MODELS["ising"].fields, labels=list("fedcba"))
    table = pd.DataFrame(twins.bits(6), columns=list("fedcba"))
    found = bs.log_likelihood(model, table[list("acebdf")], kT=1).log_likelihood
    np.testing.assert_allclose(found, np.log(naive.probabilities(model, 1)))
    with pytest.raises(bs.InputError, match="nothing named 'a'"):
        bs.log_likelihood(model, table.rename(columns={"a": "z"}), kT=1)


def test_clamping_completes_a_partly_known_row():
    model = MODELS["bm"]
    states = bs.sample(model, kT=1, n=20_000, clamp={0: 1, 2: 0}, seed=0).state.values[:, :4]
    chances = twins.visible_probabilities(model) * (twins.bits(4)[:, [0, 2]] == [1, 0]).all(axis=1)
    np.testing.assert_allclose(states.mean(axis=0), chances @ twins.bits(4) / chances.sum(), atol=2 / np.sqrt(20_000))


def test_compare_gives_each_model_its_own_numbers_and_the_paired_difference():
    rng = np.random.default_rng(0)
    models = {"BM": MODELS["bm"], "RBM": MODELS["rbm"], "DBN": random_dbn((4, 3, 2), rng)}
    rows = rng.integers(2, size=(50, 4))
    found = bs.compare(models, rows, kT=[2.0, 0.5], seed=0)
    assert found.n_parameters.values.tolist() == [21, 14, 27] and found.is_bound.values.tolist() == [0, 0, 1]
    assert found.energy.sel(model="DBN").isnull().all() and "together" in found.note
    for name in ("BM", "RBM"):
        model, own = models[name], found.sel(model=name, kT=0.5)
        energies, chances = naive.energy(model, naive.all_states(model)), naive.probabilities(model, 0.5)
        scores = twins.log_likelihoods(model, rows, 0.5)
        differences = scores - twins.log_likelihoods(models["BM"], rows, 0.5)
        expected = {
            "mean_log_likelihood": scores.mean(),
            "likelihood_difference": differences.mean(),
            "likelihood_difference_err": differences.std(ddof=1) / np.sqrt(50),
            "free_energy": -0.5 * naive.log_z(model, 0.5),
            "energy": chances @ energies,
            "entropy": -chances @ np.log(chances),
            "heat_capacity": np.cov(energies, aweights=chances, ddof=0).item() / 0.25,
        }
        assert {key: own[key].item() for key in expected} == pytest.approx(expected)
    with pytest.raises(bs.InputError, match="dict from names to models"):
        bs.compare(list(models.values()), rows, kT=1)


@pytest.mark.parametrize("n_hidden, counts", [(0, [36, 35]), (2, [55, 53])])
def test_matched_models_have_about_as_many_parameters(n_hidden, counts):
    rows = twins.clustered(600, np.random.default_rng(0))
    found = bs.compare(bs.fit_matched(rows, kT=2, n_hidden=n_hidden, restarts=1, seed=0), rows, kT=[1, 2, 4])
    assert found.n_parameters.to_series().to_dict() == dict(zip(["BM", "RBM"], counts, strict=True))
    assert (found.mean_log_likelihood.idxmax("kT") == 2).all()
