"""Gradients against finite differences of objectives that are summed state by state."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learning.twins import log_likelihoods, random_bm
from scipy.special import expit
from scipy.stats import t

import boltzsim as bs
from boltzsim.core.threads import Workers
from boltzsim.learning import gradients, objectives
from boltzsim.learning.adam import Descent
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Machine, Moments
from boltzsim.learning.settings import Settings

FALSE_ALARM = 1e-4


def random_machine(n_visible, n_hidden, restricted, rng, scale=0.7):
    make = naive.random_rbm if restricted else random_bm
    return Machine.of(make(n_visible, n_hidden, rng, scale), 1.0)


def pseudo_likelihoods(model, rows):
    flipped = rows[:, None] ^ np.eye(model.n_units, dtype=int)
    return -np.logaddexp(0, naive.energy(model, rows)[:, None] - naive.energy(model, flipped)).sum(axis=1)


def assert_matches_finite_differences(objective, twin, machine, rng):
    value, (pairs, means) = objective(machine)
    assert value == pytest.approx(twin(machine.model()), abs=1e-10)
    way = random_machine(machine.n_visible, machine.n_hidden, machine.restricted, rng)
    up, down = (
        twin(way._replace(weights=machine.weights + h * way.weights, biases=machine.biases + h * way.biases).model())
        for h in (1e-5, -1e-5)
    )
    slope = machine.share * (pairs * way.weights).sum() + means @ way.biases
    assert slope == pytest.approx((up - down) / 2e-5, abs=1e-6)


@given(st.integers(1, 6), st.integers(0, 5), st.booleans(), st.integers(0, 99))
def test_the_exact_gradient_matches_finite_differences(n_visible, n_hidden, restricted, seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.integers(2, size=(20, n_visible), dtype=np.int8), rng.random(20)
    assert_matches_finite_differences(
        objectives.likelihood(Observations.of(rows, weights), Workers(1)),
        lambda model: np.average(log_likelihoods(model, rows), weights=weights),
        random_machine(n_visible, n_hidden, restricted and n_hidden > 0, rng),
        rng,
    )


@pytest.mark.parametrize("restricted", [False, True])
def test_so_does_that_of_a_model_too_large_for_one_table(monkeypatch, restricted):
    monkeypatch.setattr(objectives, "_LARGEST_TABLE", 4)
    monkeypatch.setattr(objectives, "TERMS_AT_ONCE", 40)
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(20, 6), dtype=np.int8)
    objective, machine = objectives.likelihood(Observations.of(rows), Workers(1)), random_machine(6, 4, restricted, rng)
    assert_matches_finite_differences(objective, lambda model: log_likelihoods(model, rows).mean(), machine, rng)


@given(st.integers(1, 8), st.integers(0, 99))
def test_the_pseudo_likelihood_gradient_matches_finite_differences(n, seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.integers(2, size=(20, n), dtype=np.int8), rng.random(20)
    assert_matches_finite_differences(
        objectives.pseudo_likelihood(Observations.of(rows, weights)),
        lambda model: np.average(pseudo_likelihoods(model, rows), weights=weights),
        random_machine(n, 0, False, rng),
        rng,
    )


def sampled_p_value(method, n_hidden, restricted):
    """Of the worst entry of the mean sampled gradient against the exact one, corrected for their number."""
    rng = np.random.default_rng(1)
    machine, workers = random_machine(5, n_hidden, restricted, rng), Workers(1)
    data = Observations.of((rng.random((40, 5)) < 0.3).view(np.int8), rng.random(40))
    # A chain that starts from the data needs many sweeps to forget them.
    settings = Settings(method, "adam", 1, 0.0, 30 if method == "cd" else 2, batch_size=96, chains=64)
    descent = Descent(machine, data.means, settings, workers)
    gradient = gradients.sampled_gradient(descent, data, settings, rng, workers)
    exact, errors = objectives.likelihood(data, workers)(machine)[1], []
    for done in range(41 * 12):
        gradient.measure(done)
        errors.append(np.concatenate([part.ravel() for part in descent.gaps().plus(exact, -1)]))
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
    descent = Descent(Machine.of(rbm, 1.0), data.means, settings, workers)
    gradient, gaps = gradients.sampled_gradient(descent, data, settings, np.random.default_rng(0), workers), []
    for done in range(300):
        gradient.measure(done)
        gaps.append(descent.gaps().means[-1])
    assert (abs(np.mean(gaps[100:]) - (0.5 - expit(1.5))) < 0.03) == is_right


@pytest.mark.parametrize("optimizer", ["adam", "momentum"])
@pytest.mark.parametrize("n_hidden, restricted", [(18, True), (2, False)])
def test_a_compiled_step_is_the_plain_rule_on_centred_parameters(optimizer, n_hidden, restricted):
    rng, rate, l2 = np.random.default_rng(0), 0.05, 0.3
    machine, means = random_machine(19, n_hidden, restricted, rng), rng.random(19)
    descent = Descent(machine, means, Settings("pcd", optimizer, 1, rate, 1, 1, 1, l2=l2), Workers(1))
    gaps = Moments(*random_machine(19, n_hidden, restricted, rng)[:2])
    descent.set_gaps(gaps)
    descent.step(rate, 1)

    centres, left, right = machine.typical_means(means), machine.left, machine.right
    slope = gaps.pairs - np.outer(centres[left], gaps.means[right]) - np.outer(gaps.means[left], centres[right])
    rule = np.sign if optimizer == "adam" else np.array
    moves = rate * rule(slope - l2 * machine.weights) * (machine.weights != 0)
    biases = machine.biases + rate * rule(gaps.means) - machine._replace(weights=moves).inputs(centres)
    np.testing.assert_allclose(descent.machine().weights, machine.weights + moves, atol=1e-4)
    np.testing.assert_allclose(descent.machine().biases, biases, atol=1e-4)
