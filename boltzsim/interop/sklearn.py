"""A drop-in for scikit-learn's `BernoulliRBM` that trains better and scores by true likelihood."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit

from boltzsim.core.errors import require_extra
from boltzsim.core.seeds import generator
from boltzsim.core.threads import Workers, serial_blas
from boltzsim.learning.gradients import RbmAscent, packed_rows
from boltzsim.learning.huge_terms import reduced
from boltzsim.learning.log_likelihood import log_likelihood
from boltzsim.learning.marginals import in_blocks
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.scoring import flip_log_odds
from boltzsim.learning.settings import Settings, chain_method
from boltzsim.learning.training import fresh_start, require_bounded
from boltzsim.models import RBM
from boltzsim.models.names import with_hidden_labels

_validation = require_extra("sklearn.utils.validation", "sklearn")
_TheirRBM: Any = require_extra("sklearn.neural_network", "sklearn").BernoulliRBM

_VALUES_AT_ONCE = 2**18
_PROBED_UNITS = 16


def from_sklearn(estimator: Any) -> RBM:
    """The `RBM` of a fitted `BernoulliRBM`, scikit-learn's or ours. It has the same distribution at kT = 1."""
    _validation.check_is_fitted(estimator, "components_")
    names = getattr(estimator, "feature_names_in_", None)
    labels = with_hidden_labels(None if names is None else tuple(names), len(estimator.components_))
    return RBM(estimator.components_, estimator.intercept_visible_, estimator.intercept_hidden_, labels=labels)


def _dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sp.issparse(rows) else rows


def _are_probabilities(X: Any) -> bool:
    return X.min() >= -1e-6 and X.max() <= 1 + 1e-6


def _warn_unless_probabilities(X: Any) -> None:
    """scikit-learn accepts any number, so refusing would break its users' pipelines."""
    if not _are_probabilities(X):
        warnings.warn(
            "BernoulliRBM reads values as probabilities, so those outside [0, 1] count as 0 or 1; "
            "scale them first, as MinMaxScaler does",
            stacklevel=3,
        )


def _drawn(probabilities: Any, rng: np.random.Generator) -> np.ndarray:
    return rng.random(probabilities.shape, np.float32) < _dense(probabilities)


def _means(X: Any) -> np.ndarray:
    """Of each column, as if two more rows had been seen, one all on and one all off."""
    sums = np.asarray(X.sum(axis=0, dtype=np.float64)).ravel()
    return (np.clip(sums, 0, X.shape[0]) + 1) / (X.shape[0] + 2)


def _one_pass(X: Any, batch_size: int, rng: np.random.Generator) -> Callable[[int], np.ndarray]:
    """The batches of a pass over the rows in random order, drawn many at a time."""
    order = np.resize(rng.permutation(X.shape[0]), (-(-X.shape[0] // batch_size), batch_size))
    together = max(1, _VALUES_AT_ONCE // (batch_size * X.shape[1]))

    @lru_cache(maxsize=1)
    def group(index: int) -> np.ndarray:
        packed = packed_rows(_drawn(X[order[index * together : (index + 1) * together].ravel()], rng))
        return packed.reshape(-1, batch_size, packed.shape[1])

    return lambda index: group(index // together)[index % together]


class _InPasses(RbmAscent):
    """Takes its batches from passes over rows of probabilities."""

    def __init__(self, start: Parameters, X: Any, starts: np.ndarray, settings: Settings, *running: Any) -> None:
        self._starts, self._per_pass = starts, -(-X.shape[0] // settings.batch_size)
        self._pass = lru_cache(maxsize=1)(lambda _: _one_pass(X, settings.batch_size, running[0]))
        columns: Any = SimpleNamespace(means=_means(X))
        super().__init__(start, columns, settings, *running)

    def _first_states(self, rng: np.random.Generator) -> np.ndarray:
        return self._starts

    def _packed_batch(self, done: int) -> np.ndarray:
        return self._pass(done // self._per_pass)(done % self._per_pass)


class BernoulliRBM(_TheirRBM):
    """scikit-learn's `BernoulliRBM`, with the same arguments, attributes and methods, and `score`.

    Training starts from the data's means, shuffles the rows, centres the gradient, lets the persistent chains jump
    between modes, and in `fit` lowers the learning rate linearly to 0. Values between 0 and 1 are probabilities, from
    which the visible units are drawn afresh for each batch.
    """

    h_samples_: np.ndarray

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train from a fresh start, in `n_iter` passes over the rows of `X`."""
        self._validate_params()
        X = _validation.validate_data(self, X, accept_sparse="csr", dtype=(np.float64, np.float32))
        return self._train(X, self._generator(_validation.check_random_state(self.random_state)))

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one update at the full learning rate, with all of `X` as the batch."""
        if is_first := not hasattr(self, "components_"):
            self._validate_params()
        # The range is checked below, which finds what is not finite as well.
        X = _validation.validate_data(
            self, X, accept_sparse="csr", dtype=np.float64, reset=is_first, ensure_all_finite=False
        )
        if not _are_probabilities(X):
            _validation.assert_all_finite(X, input_name="X")
            _warn_unless_probabilities(X)
        if not hasattr(self, "random_state_"):
            self.random_state_ = _validation.check_random_state(self.random_state)
        if is_first:
            self._keep(
                self._fresh_start(X, self._generator(self.random_state_)),
                np.zeros((self.batch_size, self.n_components)),
            )
        self._step(_dense(X).clip(0, 1))
        return self

    def _step(self, rows: np.ndarray) -> None:
        """Persistent contrastive divergence, centred on the batch. One step is not worth the kernels' set-up."""
        weights, a, b = self.components_, self.intercept_visible_, self.intercept_hidden_
        uniform = self.random_state_.random_sample
        on = expit(self.h_samples_ @ weights + a)
        visible = np.concatenate([rows, on])
        visible = (uniform(visible.shape) < visible).astype(weights.dtype)
        hidden = expit(visible @ weights.T + b)
        self.h_samples_ = (uniform(self.h_samples_.shape) < hidden[len(rows) :]).astype(weights.dtype)
        shares = np.full(len(visible), -self.learning_rate / len(on), weights.dtype)
        shares[: len(rows)] = self.learning_rate / len(rows)
        v_centre, h_centre = visible.sum(axis=0) / len(visible), hidden.sum(axis=0) / len(visible)
        visible -= v_centre
        hidden -= h_centre
        a += (shares * (1 - hidden @ h_centre)) @ visible
        b += (shares * (1 - visible @ v_centre)) @ hidden
        weights += (hidden.T * shares) @ visible

    def _keep(self, parameters: Parameters, hidden: np.ndarray) -> None:
        self.components_ = parameters.weights.T.astype(hidden.dtype, order="C")
        self.intercept_visible_, self.intercept_hidden_ = np.split(
            parameters.biases.astype(hidden.dtype), [parameters.n_visible]
        )
        self.h_samples_, self._n_features_out = hidden, parameters.n_hidden

    def _fresh_start(self, X: Any, rng: np.random.Generator) -> Parameters:
        # Plain gradient steps are slow to leave small weights, and sparse hidden units give features that are too
        # small for a classifier with its default penalty.
        shape = Parameters.blank(X.shape[1], self.n_components, True)
        spread = 2 / np.sqrt(max(shape.weights.shape))
        return fresh_start(shape, _means(X), spread, rng, hidden_on=self.n_components / 2)

    @staticmethod
    def _generator(state: np.random.RandomState) -> np.random.Generator:
        return generator(int(state.randint(2**31)))

    def _train(self, X: Any, rng: np.random.Generator) -> Self:
        _warn_unless_probabilities(X)
        start, batch_size, passes = self._fresh_start(X, rng), min(self.batch_size, X.shape[0]), self.n_iter
        starts = _drawn(X[rng.integers(X.shape[0], size=self.batch_size)], rng)
        per_pass = -(-X.shape[0] // batch_size)
        rate = float(self.learning_rate)
        settings = Settings(chain_method(start), "momentum", passes * per_pass, rate, 1, batch_size, len(starts))
        with Workers() as workers, serial_blas:
            learner = _InPasses(start, X, starts, settings, rng, workers)
            for done in range(settings.updates):
                learner.update(done, done / settings.updates)
                if self.verbose and settings.updates > 1 and (done + 1) % per_pass == 0:
                    number, value = (done + 1) // per_pass, _pseudo_likelihoods(learner.parameters(), X).mean()
                    print(f"[{type(self).__name__}] Iteration {number}, pseudo-likelihood = {value:.2f}")
            parameters = learner.parameters()
            require_bounded(parameters, start, settings.updates, settings)
            hidden = _drawn(expit(learner.chains() @ parameters.weights + parameters.biases[parameters.right]), rng)
        self._keep(parameters, hidden.astype(X.dtype))
        return self

    def _checked(self, X: Any) -> Any:
        _validation.check_is_fitted(self)
        return _validation.validate_data(self, X, accept_sparse="csr", reset=False)

    def score_samples(self, X: Any) -> np.ndarray:
        """The pseudo-likelihood of each row, as in scikit-learn, but from up to 16 units and the same at every call."""
        X = self._checked(X)
        rbm = from_sklearn(self)
        # A fixed hidden unit's huge input would swamp the others in a sum over the layer.
        hidden_bias = reduced(rbm, np.ones(1)).model.hidden_bias
        return _pseudo_likelihoods(Parameters.of(RBM(rbm.weights, rbm.visible_bias, hidden_bias), 1.0), X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows, with a checked ln Z; NaN, and a warning, if that is withheld."""
        _warn_unless_probabilities(X := self._checked(X))
        rows = _drawn(X, generator(0))
        found = log_likelihood(from_sklearn(self), rows, kT=1.0, tol=0.1, time_limit=30, seed=0, progress=False)
        return found["mean_log_likelihood"].item()


def _pseudo_likelihoods(parameters: Parameters, X: Any) -> np.ndarray:
    """n times the mean of ln P(v_i | the others) over evenly spaced units, the first chosen by the row's own values."""
    n = parameters.n_visible
    probed, keys = min(n, _PROBED_UNITS), generator(0).integers(2**31, size=n)

    def of_block(indices: np.ndarray) -> np.ndarray:
        rows = _dense(X[indices]).astype(np.float64)
        units = (((rows > 0.5) @ keys)[:, None] + np.arange(probed) * n // probed) % n
        return n * log_expit(flip_log_odds(parameters, rows, units)).mean(axis=1)

    with Workers() as workers:
        return in_blocks(of_block, np.arange(X.shape[0]), parameters.n_units, workers)
