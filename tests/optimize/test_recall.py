import histograms
import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import boltzsim as bs

RULES = ["hebb", "storkey", "projection"]


def patterns_and_cues(n_patterns, n_units=1000, noise=0.1):
    rng = np.random.default_rng(0)
    patterns = rng.choice(np.array([-1, 1], np.int8), (n_patterns, n_units))
    return patterns, np.where(rng.random(patterns.shape) < noise, -patterns, patterns)


@pytest.mark.parametrize(
    "rule, n_patterns, least, most", [("hebb", 100, 0.99, 1), ("hebb", 200, 0, 0.45), ("storkey", 200, 0.99, 1)]
)
def test_recall_works_below_the_capacity_and_fails_above_it(rule, n_patterns, least, most):
    patterns, cues = patterns_and_cues(n_patterns)
    found = bs.recall(bs.Hopfield(patterns, rule), cues, kT=0, seed=0)
    assert least <= found.overlap.values.diagonal().mean() <= most and found.converged.all()


def test_the_projection_rule_keeps_every_pattern_at_half_a_pattern_a_unit():
    patterns, _ = patterns_and_cues(500)
    found = bs.recall(bs.Hopfield(patterns, "projection"), patterns, kT=0, seed=0)
    np.testing.assert_array_equal(found.state, patterns)


@given(st.sampled_from(RULES), st.integers(2, 12), st.integers(1, 6), st.booleans(), st.integers(0, 99))
def test_a_quench_goes_downhill_to_a_state_that_no_flip_lowers(rule, n_units, n_patterns, as_bits, seed):
    rng, values = np.random.default_rng(seed), [0, 1] if as_bits else [-1, 1]
    patterns = rng.choice(values, (n_patterns, n_units))
    patterns[0, :2] = values
    net, cues = bs.Hopfield(patterns, rule), rng.choice(values, (5, n_units))
    found = bs.recall(net, cues, kT=0, seed=seed)
    ends = found.state.values
    flipped = np.where(np.eye(n_units, dtype=bool), sum(values) - ends[:, None], ends[:, None])
    assert found.converged.all() and set(ends.flat) <= set(values)
    assert (naive.energy(net, ends) <= naive.energy(net, cues) + 1e-9).all()
    assert (naive.energy(net, flipped) >= naive.energy(net, ends)[:, None] - 1e-9).all()
    np.testing.assert_allclose(found.overlap, 2 * (ends[:, None] == patterns).mean(axis=2) - 1, atol=1e-12)


def test_two_negatively_coupled_units_do_not_cycle():
    found = bs.recall(bs.Hopfield([[1, -1]]), [1, 1], kT=0, seed=0)
    assert found.converged.all() and found.state.sum() == 0


def test_a_run_that_is_cut_short_has_not_converged():
    patterns, cues = patterns_and_cues(200)
    assert not bs.recall(bs.Hopfield(patterns), cues[:10], kT=[0, 0.1], sweeps=1, seed=0).converged.any()


def test_the_overlap_above_zero_follows_mean_field_theory():
    patterns, cues = patterns_and_cues(2)
    found = bs.recall(bs.Hopfield(patterns), np.repeat(cues[:1], 64, axis=0), kT=[0.6, 0, 2], seed=0)
    expected = [brentq(lambda m: np.tanh(m / 0.6) - m, 0.1, 1), 1, 0]
    np.testing.assert_allclose(found.overlap.isel(pattern=0).mean("cue"), expected, atol=0.025)
    assert found.converged.all()


def test_long_warm_runs_end_in_equilibrium():
    net = naive.small_models()["hopfield"]
    found = bs.recall(net, np.ones((8000, 6)), kT=0.8, seed=0)
    assert histograms.p_value(net, 0.8, found.state.values) > histograms.FALSE_ALARM


def test_the_threads_do_not_change_the_result():
    patterns, cues = patterns_and_cues(200)
    one, three = (bs.recall(bs.Hopfield(patterns), cues, kT=[0, 0.3], sweeps=8, seed=1, threads=n) for n in (1, 3))
    assert one.equals(three)


@pytest.mark.parametrize(
    "cues, kT, message",
    [([[1, -1]], 0, "3"), ([[1, 0, 1]], 0, "cues"), (np.empty((0, 3)), 0, "empty"), ([1, 1, 1], -1, "kT")],
)
def test_bad_input_is_refused(cues, kT, message):
    with pytest.raises(bs.InputError, match=message):
        bs.recall(bs.Hopfield([[1, -1, 1]]), cues, kT=kT)
    with pytest.raises(bs.InputError, match="needs a Hopfield net"):
        bs.recall(bs.Ising.lattice((3,)), cues, kT=kT)
