"""Input that must work, or be refused with its cause."""

import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from learning import twins

import boltzsim as bs
from boltzsim.learning.observations import Observations

BM = bs.BoltzmannMachine
ROWS = twins.clustered(200, np.random.default_rng(0), width=5, noise=0.2)
RBM = naive.random_rbm(5, 2, np.random.default_rng(0))
CALLS = {
    "fit": lambda data: bs.fit(RBM, data, kT=1),
    "validation": lambda data: bs.fit(bs.RBM, ROWS, kT=1, n_hidden=2, validation=data),
    "log_likelihood": lambda data: bs.log_likelihood(RBM, data, kT=1),
    "compare": lambda data: bs.compare({"RBM": RBM}, data, kT=1),
}


def with_cell(value):
    rows = ROWS.astype(float)
    rows[7, 3] = value
    return rows


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "data, message",
    [
        (ROWS[:0], "is empty"),
        (ROWS[:, :4], "4 columns, but the model has 5"),
        (ROWS.T, "transpose it"),
        (ROWS[0], r"shape \(row, unit\)"),
        (with_cell(np.nan), "missing value in row 7, column 3"),
        (pd.DataFrame(with_cell(np.nan), columns=list("abcde")), "missing value in row 7, column 'd'"),
        (with_cell(-1), "mixes 0/1 with ±1.*row 7, column 3 is -1"),
        (with_cell(0.5), "row 7, column 3 is 0.5.*threshold"),
    ],
)
def test_bad_data_are_refused_with_the_place(call, data, message):
    with pytest.raises(bs.InputError, match=message):
        CALLS[call](data)


@pytest.mark.parametrize(
    "model, options, message",
    [
        (bs.Ising, {}, "fit a BoltzmannMachine"),
        (bs.RBM, {}, "n_hidden"),
        (bs.DBN, {"n_hidden": 3}, "each hidden layer"),
        (RBM, {"n_hidden": 3}, "leave it out"),
        (bs.RBM, {"n_hidden": 10**12}, "fewer units"),
        (BM, {"n_hidden": 60, "method": "exact"}, "would take"),
        (RBM, {"method": "pseudolikelihood"}, "without hidden units"),
        (RBM, {"method": "gibbs"}, "method"),
        (RBM, {"method": "cd", "optimizer": "lbfgs"}, "lbfgs"),
        (RBM, {"kT": [1, 2]}, "kT"),
        (RBM, {"l2": -1}, "l2 must be 0 or more"),
        (RBM, {"learning_rate": 0}, "above 0"),
        (RBM, {"updates": 0}, "updates"),
        (RBM, {"sample_weight": [1, 2]}, "one entry for each row"),
        (RBM, {"sample_weight": np.arange(200) - 1}, "row 0 is -1"),
        (RBM, {"sample_weight": np.zeros(200)}, "0 for every row"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(bs.InputError, match=message):
        bs.fit(model, ROWS, **{"kT": 1} | options)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("rate", [1e6, 1e300])
@pytest.mark.parametrize("method", ["pcd", "tempering", "exact"])
@pytest.mark.parametrize("model", [bs.RBM, BM])
def test_a_fit_that_diverges_stops_with_a_message(model, method, rate):
    with pytest.raises(bs.InputError, match="diverged.*learning_rate"):
        bs.fit(model, ROWS, kT=1, n_hidden=2, method=method, learning_rate=rate, l2=0, seed=0)


@pytest.mark.parametrize("model, n_hidden", [(bs.RBM, 2), (BM, 0), (BM, 1)])
def test_constant_columns_are_named_and_keep_half_an_observation_of_doubt(model, n_hidden):
    table = pd.DataFrame(ROWS, columns=list("abcde")).assign(off=0, on=1)
    found, history = bs.fit(model, table, kT=1, n_hidden=n_hidden, l2=0.01, restarts=1, seed=0)
    means = twins.visible_probabilities(found) @ twins.bits(7)
    np.testing.assert_allclose(means, [*ROWS.mean(axis=0), 0.5 / 201, 200.5 / 201], atol=2e-4)
    assert history.converged and "'off', 'on'" in history.reason.item()


@pytest.mark.parametrize("l2", [None, 0])
def test_units_that_are_never_on_together_are_named(l2):
    table = pd.DataFrame(ROWS, columns=list("abcde")).assign(d=ROWS[:, 3] * (1 - ROWS[:, 1]))
    with pytest.warns(UserWarning, match="'b' and 'd' are never on together, so no finite coupling"):
        model, history = bs.fit(BM, table, kT=1, l2=l2, seed=0)
    assert "never on together" in history.reason.item() and history.converged == (l2 is None)
    assert -100 < model.weights[1, 3] < -5


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=7)))
def test_missing_patterns_are_those_of_a_plain_count(rows):
    changing = [k for k in range(rows.shape[1]) if len(set(rows[:, k])) == 2]
    pairs = [(i, j, a, b) for i in changing for j in changing for a in (0, 1) for b in (0, 1) if i < j]
    missing = {(i, j, a, b) for i, j, a, b in pairs if not ((rows[:, i] == a) & (rows[:, j] == b)).any()}
    assert set(map(tuple, Observations.of(rows.view(np.int8)).missing_patterns.tolist())) == missing


@pytest.mark.parametrize(
    "rows, is_sample",
    [
        (ROWS[:8], False),
        (ROWS[:9], True),
        (np.tile(np.unique(ROWS, axis=0)[:12], (2, 1)), True),
        (np.tile(np.unique(ROWS, axis=0)[:12], (5, 1)), False),
        (twins.BARS_AND_STRIPES, False),
        (np.eye(12), False),
        (np.concatenate([ROWS[:20], 1 - ROWS[:20]]), True),
    ],
)
def test_a_list_of_patterns_is_told_from_a_sample(rows, is_sample):
    assert Observations.of(rows.astype(np.int8)).is_sample == is_sample


@pytest.mark.filterwarnings("ignore:units .* are never")
@given(arrays(bool, st.tuples(st.integers(1, 14), st.integers(1, 5))), st.sampled_from([(bs.RBM, 2), (BM, 0), (BM, 1)]))
def test_any_tiny_table_is_fitted_no_worse_than_by_coin_flips(rows, kind):
    model = bs.fit(kind[0], rows, kT=1, n_hidden=kind[1], restarts=1, seed=0).model
    assert twins.log_likelihoods(model, rows).mean() > -rows.shape[1] * np.log(2) - 1e-4
