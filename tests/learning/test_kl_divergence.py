"""Divergences against enumeration. A bound of 4 errors is a false alarm 1 in 15,000."""

import naive
import numpy as np
import pytest
from learning import twins

import boltzsim as bs

MODELS = naive.small_models()


def enumerated_kl(p, q, kT):
    p, q = twins.visible_probabilities(p, kT), twins.visible_probabilities(q, kT)
    return p @ np.log(p / q)


@pytest.mark.parametrize("p, q", [("bm", "rbm"), ("rbm", "bm"), ("ising", "hopfield"), ("rbm", "rbm")])
def test_the_divergence_is_summed_or_sampled(p, q):
    p, q = MODELS[p], MODELS[q]
    summed = bs.kl_divergence(p, q, kT=[1, 3])
    np.testing.assert_allclose(summed.kl, [enumerated_kl(p, q, kT) for kT in (1, 3)], atol=1e-12)
    sampled = bs.kl_divergence(p, q, kT=1, method="sampling", seed=0)
    assert sampled.status == "converged" and abs(sampled.kl - summed.kl[0]) <= 4 * sampled.kl_err <= 0.2


def test_the_divergence_needs_the_same_units_and_an_affordable_sum():
    with pytest.raises(bs.InputError, match="same units"):
        bs.kl_divergence(MODELS["rbm"], MODELS["ising"], kT=1)
    with pytest.raises(bs.InputError, match="would take"):
        bs.kl_divergence(*[bs.Ising.lattice((8, 8))] * 2, kT=1, method="exact")


def test_hidden_units_too_many_to_sum_are_refused():
    model = twins.random_bm(4, 30, np.random.default_rng(0), 0.7)
    with pytest.raises(bs.InputError, match="too many coupled hidden units"):
        bs.kl_divergence(model, model, kT=1)
