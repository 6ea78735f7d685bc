import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from learning import twins
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import BernoulliRBM as Theirs
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from boltzsim.interop.sklearn import BernoulliRBM, from_sklearn

ROWS = twins.clustered(600, np.random.default_rng(0)).astype(float)
INDEPENDENT = np.log(np.where(ROWS, ROWS.mean(axis=0), 1 - ROWS.mean(axis=0))).sum(axis=1).mean()


def fitted(rows=ROWS, kind=BernoulliRBM, **options):
    return kind(4, random_state=0, **options).fit(rows)


@pytest.mark.filterwarnings("ignore:BernoulliRBM reads values", "ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_the_estimator_checks():
    check_estimator(BernoulliRBM())


@pytest.mark.parametrize("dtype", [np.float32, np.float64, bool])
def test_it_has_their_arguments_attributes_and_methods(dtype):
    table = pd.DataFrame(ROWS.astype(dtype), columns=list("abcdefgh"))
    ours, theirs = fitted(table, n_iter=1), fitted(table, Theirs, n_iter=1)
    assert BernoulliRBM().get_params() == Theirs().get_params()
    for name in (name for name in vars(theirs) if name.endswith("_")):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
    assert ours.components_.dtype == theirs.components_.dtype
    for method, data in (("transform", table), ("score_samples", table), ("gibbs", ROWS), ("gibbs", ROWS[0])):
        assert getattr(ours, method)(data).shape == getattr(theirs, method)(data).shape
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    assert from_sklearn(ours).labels[:8] == tuple("abcdefgh")


def test_score_is_the_true_likelihood_and_beats_theirs():
    ours = fitted()
    assert ours.score(ROWS) == pytest.approx(twins.log_likelihoods(from_sklearn(ours), ROWS).mean())
    assert ours.score(ROWS) > twins.log_likelihoods(from_sklearn(fitted(kind=Theirs)), ROWS).mean()
    assert ours.score(ROWS) > INDEPENDENT + 0.15


def test_score_samples_is_the_pseudo_likelihood():
    ours = fitted()
    log_p, states = np.log(twins.visible_probabilities(from_sklearn(ours))), np.arange(256)[:, None]
    expected = -np.logaddexp(0, log_p[states ^ (1 << np.arange(8))] - log_p[states]).sum(axis=1)
    np.testing.assert_allclose(ours.score_samples(twins.bits(8)), expected)


def test_their_fitted_model_becomes_the_same_rbm():
    theirs = fitted(kind=Theirs, n_iter=2)
    np.testing.assert_allclose(from_sklearn(theirs).p_hidden(ROWS, kT=1), theirs.transform(ROWS))
    np.testing.assert_allclose(from_sklearn(theirs).free_energy(ROWS, kT=1), theirs._free_energy(ROWS))
    with pytest.raises(NotFittedError):
        from_sklearn(Theirs())


def test_partial_fit_learns_and_goes_on_after_pickling():
    ours = BernoulliRBM(4, learning_rate=0.3, batch_size=30, random_state=0)
    for batch in np.split(np.tile(ROWS, (20, 1)), 400):
        ours.partial_fit(batch)
    assert ours.score(ROWS) > INDEPENDENT + 0.15
    copy = pickle.loads(pickle.dumps(ours))
    np.testing.assert_array_equal(copy.partial_fit(ROWS[:7]).components_, ours.partial_fit(ROWS[:7]).components_)


def test_values_between_0_and_1_are_probabilities_and_others_get_a_warning():
    levels = np.linspace(0.1, 0.8, 8)
    chances = twins.visible_probabilities(from_sklearn(fitted(np.tile(levels, (600, 1)))))
    np.testing.assert_allclose(chances @ twins.bits(8), levels, atol=0.05)
    with pytest.warns(UserWarning, match=r"outside \[0, 1\]"):
        fitted(255 * ROWS, n_iter=1)


def test_sparse_rows_train_as_dense_ones(capsys):
    np.testing.assert_array_equal(fitted(sp.csr_array(ROWS), verbose=1).components_, fitted().components_)
    assert "Iteration 10, pseudo-likelihood = -" in capsys.readouterr().out


def test_a_grid_search_needs_no_scorer():
    search = GridSearchCV(BernoulliRBM(4, random_state=0), {"learning_rate": [1e-4, 0.1]}, cv=2).fit(ROWS)
    assert search.best_params_ == {"learning_rate": 0.1} and search.best_score_ > INDEPENDENT


def test_its_features_serve_a_classifier_as_well_as_theirs():
    images, digits = load_digits(return_X_y=True)

    def accuracy(kind):
        pipeline = make_pipeline(kind(32, n_iter=30, random_state=0), LogisticRegression(max_iter=500))
        return pipeline.fit(images[:1300] / 16, digits[:1300]).score(images[1300:] / 16, digits[1300:])

    assert accuracy(BernoulliRBM) > max(0.85, accuracy(Theirs) - 0.02)
