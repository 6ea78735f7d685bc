"""Huge terms, extreme scales and shuffled names."""

import naive
import numpy as np
import pandas as pd
import pytest
from learning import twins

import boltzsim as bs
from boltzsim.interop.sklearn import BernoulliRBM

BM, ROWS = bs.BoltzmannMachine, twins.bits(4)
DATA = twins.clustered(300, np.random.default_rng(0), width=4)
MODELS = {
    "rbm": naive.random_rbm(4, 3, np.random.default_rng(0)),
    "bm": twins.random_bm(4, 3, np.random.default_rng(0)),
}
MODELS["ising"] = twins.random_bm(4, 0, np.random.default_rng(0)).to_ising()


def with_bias(model, unit, bias):
    name = {bs.RBM: "hidden_bias" if unit >= 4 else "visible_bias", BM: "biases", bs.Ising: "fields"}[type(model)]
    biases = getattr(model, name).copy()
    biases[unit % 4 if isinstance(model, bs.RBM) else unit] = bias
    return type(model)(**model.arguments() | {name: biases})


def scaled(model, by):
    if isinstance(model, bs.DBN):
        return bs.DBN(scaled(rbm, by) for rbm in model.rbms)
    kept = ("labels", "n_visible")
    return type(model)(**{name: value if name in kept else by * value for name, value in model.arguments().items()})


def likelihoods(model, rows=ROWS, kT=1.0):
    return bs.log_likelihood(model, rows, kT=kT, seed=0).log_likelihood.values


@pytest.mark.parametrize("bias", [1e20, -1e20, 8e307, -8e307])
@pytest.mark.parametrize("name, unit", [("rbm", 1), ("rbm", 5), ("bm", 1), ("bm", 5), ("ising", 1)])
def test_a_bias_that_fixes_its_unit_may_have_any_size(name, unit, bias):
    model = with_bias(MODELS[name], unit, bias)
    expected = twins.log_likelihoods(with_bias(model, unit, 60 * np.sign(bias)), ROWS)
    expected[expected < -40] = -abs(bias) * np.ptp(model.values)
    found = bs.log_likelihood(model, ROWS, kT=1)
    np.testing.assert_allclose(found.log_likelihood, expected, rtol=1e-12, atol=1e-10)
    assert found.status == "exact" and np.isfinite([found.mean_log_likelihood, found.row_sem]).all()
    assert bias < 0 or found.log_z == pytest.approx(bias)


def test_an_offset_changes_only_ln_z():
    shifted = BM(**MODELS["bm"].arguments() | {"offset": 1e300})
    found = bs.compare({"plain": MODELS["bm"], "shifted": shifted}, ROWS, kT=[1, 2], seed=0)
    np.testing.assert_allclose(found.likelihood_difference, 0, atol=1e-12)
    np.testing.assert_allclose(found.log_z.sel(model="shifted"), [-1e300, -5e299])


def test_a_dbn_takes_huge_biases_in_every_layer():
    top = naive.random_rbm(3, 2, np.random.default_rng(1))

    def network(bias):
        return bs.DBN([with_bias(MODELS["rbm"], 0, bias), bs.RBM(top.weights, top.visible_bias, [bias, 0])])

    np.testing.assert_allclose(likelihoods(network(1e20))[1::2], likelihoods(network(60))[1::2], atol=1e-10)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("name", [*MODELS, "dbn"])
def test_scaling_the_energy_and_kT_together_changes_no_likelihood(name, scale):
    model = MODELS.get(name) or bs.DBN([MODELS["rbm"], naive.random_rbm(3, 2, np.random.default_rng(1))])
    np.testing.assert_allclose(likelihoods(scaled(model, scale), kT=scale), likelihoods(model), atol=1e-10)


@pytest.mark.parametrize("call", [bs.log_likelihood, bs.fit, lambda m, rows, kT: bs.compare({"m": m}, rows, kT=kT)])
@pytest.mark.parametrize("model, kT", [(MODELS["rbm"], 1e-200), (BM(1e18 * (1 - np.eye(4)), np.full(4, -1e18)), 1)])
def test_what_would_lose_its_digits_is_refused(call, model, kT):
    with pytest.raises(bs.InputError, match="digits would be lost"):
        call(model, ROWS, kT=kT)


def test_a_pair_that_is_forbidden_gets_its_penalty():
    found = likelihoods(BM([[0, -1e18], [-1e18, 0]], [0, np.log(2)]), twins.bits(2))
    np.testing.assert_allclose(found, [*np.log([0.25, 0.25, 0.5]), -1e18])


@pytest.mark.parametrize("kT", [1e-200, 1e200])
def test_a_fit_at_an_extreme_kT_is_the_same_fit(kT):
    plain, extreme = (bs.fit(bs.RBM, DATA, kT=each, n_hidden=2, l2=0.01, restarts=1, seed=0).model for each in (1, kT))
    np.testing.assert_allclose(likelihoods(extreme, kT=kT), likelihoods(plain), atol=1e-9)


@pytest.mark.parametrize("method", ["exact", "pcd"])
def test_a_fit_goes_on_from_a_fixed_unit_and_keeps_it_fixed(method):
    start, options = with_bias(MODELS["rbm"], 5, 1e308), {"kT": 1, "l2": 0.01, "updates": 2000, "seed": 0}
    found = bs.fit(start, DATA, method=method, **options).model
    assert found.hidden_bias[1] == 1e308 and likelihoods(found, DATA).mean() > likelihoods(start, DATA).mean() + 0.3
    with pytest.raises(bs.InputError, match="forbids rows of the data"):
        bs.fit(with_bias(start, 0, -1e20), DATA, **options)


def test_the_scikit_learn_class_takes_a_fixed_hidden_unit():
    def scores(bias):
        estimator = BernoulliRBM(3, random_state=0).fit(DATA)
        estimator.intercept_hidden_[0] = bias
        return [estimator.score(DATA), *estimator.score_samples(ROWS)]

    np.testing.assert_allclose(scores(1e20), scores(60), atol=1e-9)


def test_likelihoods_say_nats_and_take_any_tolerance():
    found = bs.compare({"m": MODELS["rbm"]}, ROWS, kT=1, tol=1e200, rtol=1e-200)
    for variable in (found.mean_log_likelihood, found.likelihood_difference_err, found.row_sem):
        assert variable.units == "nats" and "nats" in variable.long_name


@pytest.mark.parametrize("model, n_hidden", [(bs.RBM, 2), (bs.DBN, [3, 2])])
def test_named_arguments_may_come_in_any_order(model, n_hidden):
    table = pd.DataFrame(DATA, columns=list("dcba"), index=np.arange(300) + 7)
    weights, shuffled = pd.Series(np.arange(300) % 3, table.index), table[list("badc")]
    options = {"kT": 1, "n_hidden": n_hidden, "l2": 0.01, "updates": 30, "restarts": 1, "seed": 0}
    found = bs.fit(model, table, validation=shuffled, sample_weight=weights[::-1], **options).model
    assert found == bs.fit(model, table, validation=DATA, sample_weight=weights.values, **options).model
    assert bs.fit(found, shuffled, **options).model == bs.fit(found, DATA, **options).model
    scores = [bs.log_likelihood(found, rows, starts=rows, kT=1, seed=0) for rows in (shuffled, DATA)]
    assert scores[0].equals(scores[1])
    with pytest.raises(bs.InputError, match="nothing named 'a'"):
        bs.log_likelihood(found, table, starts=table.rename(columns={"a": "z"}), kT=1)
