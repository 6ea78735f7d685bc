"""The parameters under training, in one shape for both kinds of model. Training always works at kT = 1."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from boltzsim.models import RBM, BoltzmannMachine
from boltzsim.models.parameters import Labels


class Moments(NamedTuple):
    """Mean products and means of 0/1 units, shaped as the weights and biases; or differences of them."""

    pairs: np.ndarray
    means: np.ndarray

    @staticmethod
    def of_products(products: np.ndarray) -> Moments:
        """From the mean products of all units, which hold the means on their diagonal."""
        pairs = (products + products.T) / 2
        np.fill_diagonal(pairs, 0)
        return Moments(pairs, products.diagonal().copy())

    def plus(self, other: Moments, times: float = 1.0) -> Moments:
        return Moments(self.pairs + times * other.pairs, self.means + times * other.means)

    def worst(self) -> float:
        return float(max(np.abs(self.pairs).max(initial=0), np.abs(self.means).max()))


class Parameters(NamedTuple):
    """Of an RBM or a Boltzmann machine.

    `weights` joins the `left` units to the `right` ones: visible to hidden if `restricted`, else all to all.
    """

    weights: np.ndarray
    biases: np.ndarray
    n_visible: int
    restricted: bool

    @classmethod
    def blank(cls, n_visible: int, n_hidden: int, restricted: bool) -> Parameters:
        n_units = n_visible + n_hidden
        shape = (n_visible, n_hidden) if restricted else (n_units, n_units)
        return cls(np.zeros(shape), np.zeros(n_units), n_visible, restricted)

    @classmethod
    def of(cls, model: RBM | BoltzmannMachine, kT: float) -> Parameters:
        if isinstance(model, RBM):
            biases = np.concatenate([model.visible_bias, model.hidden_bias])
            return cls(np.ascontiguousarray(model.weights.T) / kT, biases / kT, model.n_visible, True)
        weights = model.weights.toarray() if sp.issparse(model.weights) else model.weights
        return cls(weights / kT, model.biases / kT, model.n_visible, False)

    def model(self, kT: float = 1.0, labels: Labels = None, excess: np.ndarray | float = 0.0) -> RBM | BoltzmannMachine:
        """The model that has this distribution at `kT`, with `excess` added to its biases."""
        weights, biases = kT * self.weights, kT * self.biases + excess
        if self.restricted:
            return RBM(weights.T, biases[self.left], biases[self.right], labels=labels)
        return BoltzmannMachine(weights, biases, self.n_visible, labels=labels)

    def with_values(self, weights: np.ndarray, biases: np.ndarray) -> Parameters:
        return Parameters(weights, biases, self.n_visible, self.restricted)

    @property
    def n_units(self) -> int:
        return len(self.biases)

    @property
    def n_hidden(self) -> int:
        return self.n_units - self.n_visible

    @property
    def left(self) -> slice:
        return slice(0, len(self.weights))

    @property
    def right(self) -> slice:
        return slice(self.n_visible if self.restricted else 0, None)

    @property
    def share(self) -> float:
        """How much of a coupling each entry of `weights` is: a symmetric matrix lists every pair twice."""
        return 1.0 if self.restricted else 0.5

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.n_visible, self.n_hidden, self.restricted)

    def inputs(self, states: np.ndarray) -> np.ndarray:
        """What each unit gets from the others, for one value of each unit."""
        if self.restricted:
            return np.concatenate([self.weights @ states[self.right], states[self.left] @ self.weights])
        return self.weights @ states

    def typical_means(self, visible_means: np.ndarray) -> np.ndarray:
        """Those, followed by a guess at the hidden units' own."""
        inputs = self.biases + self.inputs(np.append(visible_means, np.full(self.n_hidden, 0.5)))
        return np.append(visible_means, expit(inputs[self.n_visible :]))

    def penalty(self, l1: np.ndarray | float, l2: np.ndarray | float) -> float:
        return self.share * float(np.sum(l1 * np.abs(self.weights) + l2 / 2 * np.square(self.weights)))


def count_parameters(n_visible: int, n_hidden: int, restricted: bool) -> int:
    n_units = n_visible + n_hidden
    return n_units + (n_visible * n_hidden if restricted else n_units * (n_units - 1) // 2)
