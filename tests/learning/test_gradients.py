"""Gradients against finite differences of objectives that are summed state by state."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learning.twins import log_likelihoods, random_bm
from scipy.special import expit
from scipy.stats import chisquare, t

import boltzsim as bs
from boltzsim.core.threads import Workers
from boltzsim.kernels.learning.exchanges import exchanged
from boltzsim.learning import gradients, objectives, sums
from boltzsim.learning.gradients import learner_for
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Moments, Parameters
from boltzsim.learning.phases import weigh_phases
from boltzsim.learning.settings import Settings

FALSE_ALARM = 1e-4


def random_parameters(n_visible, n_hidden, restricted, rng, scale=0.7):
    make = naive.random_rbm if restricted else random_bm
    return Parameters.of(make(n_visible, n_hidden, rng, scale), 1.0)


def pseudo_likelihoods(model, rows):
    flipped = rows[:, None] ^ np.eye(model.n_units, dtype=int)
    return -np.logaddexp(0, naive.energy(model, rows)[:, None] - naive.energy(model, flipped)).sum(axis=1)


def assert_matches_finite_differences(objective, twin, parameters, rng):
    value, (pairs, means) = objective(parameters)
    assert value == pytest.approx(twin(parameters.model()), abs=1e-10)
    way = random_parameters(parameters.n_visible, parameters.n_hidden, parameters.restricted, rng)
    up, down = (
        twin(
            way._replace(
                weights=parameters.weights + h * way.weights, biases=parameters.biases + h * way.biases
            ).model()
        )
        for h in (1e-5, -1e-5)
    )
    slope = parameters.share * (pairs * way.weights).sum() + means @ way.biases
    assert slope == pytest.approx((up - down) / 2e-5, abs=1e-6)


@given(st.integers(1, 6), st.integers(0, 5), st.booleans(), st.integers(0, 99))
def test_the_exact_gradient_matches_finite_differences(n_visible, n_hidden, restricted, seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.integers(2, size=(20, n_visible), dtype=np.int8), rng.random(20)
    assert_matches_finite_differences(
        objectives.likelihood(Observations.of(rows, weights), Workers(1)),
        lambda model: np.average(log_likelihoods(model, rows), weights=weights),
        random_parameters(n_visible, n_hidden, restricted and n_hidden > 0, rng),
        rng,
    )


@pytest.mark.parametrize("restricted", [False, True])
def test_so_does_that_of_a_model_too_large_for_one_table(monkeypatch, restricted):
    monkeypatch.setattr(sums, "_LARGEST_TABLE", 4)
    monkeypatch.setattr(sums, "TERMS_AT_ONCE", 40)
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(20, 6), dtype=np.int8)
    objective, parameters = (
        objectives.likelihood(Observations.of(rows), Workers(1)),
        random_parameters(6, 4, restricted, rng),
    )
    assert_matches_finite_differences(objective, lambda model: log_likelihoods(model, rows).mean(), parameters, rng)


@given(st.integers(1, 8), st.integers(0, 99))
def test_the_pseudo_likelihood_gradient_matches_finite_differences(n, seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.integers(2, size=(20, n), dtype=np.int8), rng.random(20)
    assert_matches_finite_differences(
        objectives.pseudo_likelihood(Observations.of(rows, weights)),
        lambda model: np.average(pseudo_likelihoods(model, rows), weights=weights),
        random_parameters(n, 0, False, rng),
        rng,
    )


def sampled_p_value(method, n_hidden, restricted):
    """Of the worst entry of the mean sampled gradient against the exact one, corrected for their number."""
    rng = np.random.default_rng(1)
    parameters, workers = random_parameters(5, n_hidden, restricted, rng), Workers(1)
    data = Observations.of((rng.random((40, 5)) < 0.3).view(np.int8), rng.random(40))
    # A chain that starts from the data needs many sweeps to forget them.
    settings = Settings(method, "adam", 1, 0.0, 30 if method == "cd" else 2, batch_size=96, chains=64)
    learner = learner_for(parameters, data, settings, rng, workers)
    learner.heed(weigh_phases(parameters, data, 1e6, 100, rng, workers), rng)
    exact, errors = objectives.likelihood(data, workers)(parameters)[1], []
    for done in range(41 * 12):
        learner.set_gradient(done)
        errors.append(np.concatenate([part.ravel() for part in Moments(*learner.optimizer.gradient()).plus(exact, -1)]))
    blocks = np.reshape(errors, (41, 12, -1)).mean(axis=1)[1:]
    scores = blocks.mean(axis=0) / (blocks.std(axis=0, ddof=1) / np.sqrt(len(blocks)) + 1e-7)
    return 2 * len(scores) * t.sf(abs(scores).max(), len(blocks) - 1)


@pytest.mark.parametrize("method", ["cd", "pcd", "jumps", "tempering"])
@pytest.mark.parametrize("n_hidden, restricted", [(4, True), (19, True), (0, False), (3, False), (9, False)])
def test_the_sampled_gradient_averages_to_the_exact_one(method, n_hidden, restricted):
    assert sampled_p_value(method, n_hidden, restricted) > FALSE_ALARM


def test_that_check_catches_jumps_that_ignore_the_energy(monkeypatch):
    monkeypatch.setattr(gradients, "mirrored", lambda _, states, rng: states ^ (rng.random((len(states), 1)) < 0.5))
    assert sampled_p_value("jumps", 0, False) < FALSE_ALARM


@pytest.mark.parametrize("method, is_right", [("jumps", True), ("tempering", True), ("pcd", False)])
def test_jumps_and_tempering_weigh_modes_that_plain_chains_never_leave(method, is_right):
    rbm = bs.RBM(np.full((1, 12), 6.0), np.full(12, -3.0), [-36.0 + 1.5])
    data = Observations.of(np.repeat([[0], [1]], 12, axis=1).astype(np.int8))
    settings, workers = Settings(method, "adam", 1, 0.0, 1, batch_size=64, chains=256), Workers(1)
    learner, gaps = learner_for(Parameters.of(rbm, 1.0), data, settings, np.random.default_rng(0), workers), []
    for done in range(300):
        learner.set_gradient(done)
        gaps.append(Moments(*learner.optimizer.gradient()).means[-1])
    assert (abs(np.mean(gaps[100:]) - (0.5 - expit(1.5))) < 0.03) == is_right


@pytest.mark.parametrize("optimizer", ["adam", "momentum"])
@pytest.mark.parametrize("n_hidden, restricted", [(18, True), (2, False)])
def test_a_compiled_step_is_the_plain_rule_on_centred_parameters(optimizer, n_hidden, restricted):
    rng, rate, l2 = np.random.default_rng(0), 0.05, 0.3
    parameters, means = random_parameters(19, n_hidden, restricted, rng), rng.random(19)
    data = Observations.of((rng.random((9, 19)) < means).view(np.int8))
    learner = learner_for(parameters, data, Settings("exact", optimizer, l2=l2), rng, Workers(1))
    gaps = Moments(*random_parameters(19, n_hidden, restricted, rng)[:2])
    learner.optimizer.set_gradient(*gaps)
    learner.optimizer.step(rate, 1)

    centres, left, right = parameters.typical_means(data.means), parameters.left, parameters.right
    slope = gaps.pairs - np.outer(centres[left], gaps.means[right]) - np.outer(gaps.means[left], centres[right])
    rule = np.sign if optimizer == "adam" else np.array
    moves = rate * rule(slope - l2 * parameters.weights) * (parameters.weights != 0)
    biases = parameters.biases + rate * rule(gaps.means) - parameters._replace(weights=moves).inputs(centres)
    np.testing.assert_allclose(learner.parameters().weights, parameters.weights + moves, atol=1e-4)
    np.testing.assert_allclose(learner.parameters().biases, biases, atol=1e-4)


@pytest.mark.parametrize("n_units", [7, 18])
def test_exchanges_reach_the_distribution_among_states_with_as_many_units_on(n_units):
    rng = np.random.default_rng(0)
    model, pairs = random_bm(n_units, 0, rng, 0.7), np.transpose(np.triu_indices(n_units, 1))
    states = np.eye(n_units, dtype=bool)[pairs].any(axis=1)
    ends = exchanged(np.tile(states[0], (40_000, 1)), model.weights, model.biases, 40, rng)
    counts, chances = (ends @ states.T.astype(int) == 2).sum(axis=0), np.exp(-naive.energy(model, states.astype(int)))
    assert (ends.sum(axis=1) == 2).all() and chisquare(counts, 40_000 * chances / chances.sum()).pvalue > FALSE_ALARM
