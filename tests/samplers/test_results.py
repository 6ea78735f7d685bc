import json

import naive
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import boltzsim as bs
from boltzsim.samplers.diagnostics import Summary
from boltzsim.samplers.spacing import Spacing
from boltzsim.samplers.system import System

TORUS = bs.Ising.lattice((4, 4))
MARKOV = [bs.gibbs, bs.parallel_tempering]


@pytest.mark.parametrize("sampler", MARKOV)
def test_a_sequence_of_kT_adds_a_dimension_in_the_order_given(sampler):
    run = sampler(TORUS, kT=[5, 0.5, 2.5], chains=2, draws=200, init=np.ones(16), seed=1)
    assert run.state.dims == ("kT", "chain", "draw", "unit") and run.state.dtype == np.int8
    assert np.argsort(run.energy.mean(["chain", "draw"]).values).tolist() == [1, 2, 0]
    assert (run.last_state.values == run.state.values[:, :, -1]).all()
    single = sampler(TORUS, kT=2, draws=10, states=False)
    assert set(single.data_vars) == {"energy", "magnetization"} and single.r_hat.ndim == 0


def test_labels_keep_their_order_and_their_values():
    model = bs.Ising(np.zeros((3, 3)), [50, -50, 0], labels=["x10", "x2", "x1"])
    state = bs.gibbs(model, kT=1, draws=5, clamp={"x1": -1}).state
    assert state.unit.values.tolist() == ["x10", "x2", "x1"] and (state.values == [1, -1, -1]).all()


def test_all_units_may_be_clamped():
    run = bs.gibbs(bs.Ising.lattice(3), kT=1, draws=5, clamp={0: 1, 1: 1, 2: -1})
    assert (run.energy == 1).all()


@pytest.mark.parametrize("sampler", [*MARKOV, bs.ais])
def test_a_drawn_seed_is_recorded_and_repeats_the_run_on_any_threads(sampler):
    model = bs.Ising.spin_glass((6, 6), seed=1)
    first = sampler(model, kT=[1, 2], chains=20, threads=1)
    assert json.loads(first.attrs["settings"])["seed"] == first.attrs["seed"]
    xr.testing.assert_identical(first, sampler(model, kT=[1, 2], chains=20, threads=3, seed=first.attrs["seed"]))
    assert not first.equals(sampler(model, kT=[1, 2], chains=20))


@pytest.mark.parametrize("sampler", MARKOV)
@pytest.mark.parametrize("chains", [4, 11])
def test_observed_values_are_those_of_the_states(sampler, chains):
    observe = {
        "corner": lambda s: s[..., :2],
        "overlap": lambda s: (s[0] * s[1]).mean(axis=-1),
        "overlaps": lambda s: (s[:2] * s[2:4]).mean(axis=-1),
    }
    options = {"kT": [2, 3], "chains": chains, "draws": 40, "thin": 2, "seed": 1}
    run, states = sampler(TORUS, observe=observe, states=False, **options), sampler(TORUS, **options).state.values
    for name, function in observe.items():
        assert (run[name].values == [function(at_kT) for at_kT in states]).all()
    assert run.corner.dims[1:3] == ("chain", "draw") and {"overlap", "overlaps"} <= set(run.coords)


@pytest.mark.parametrize("sampler", MARKOV)
def test_ess_agrees_with_that_of_arviz_on_all_the_draws(sampler):
    from arviz_stats.base import array_stats

    run = sampler(TORUS, kT=3, chains=4, draws=4000, states=False, seed=1)
    theirs = min(array_stats.ess(run[name].values, method="mean") for name in ("energy", "magnetization"))
    assert run.ess.item() == pytest.approx(theirs, rel=0.3)


def test_ess_of_block_means_is_that_of_an_autoregressive_series():
    from scipy.signal import lfilter

    series = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(8, 50_000)))
    r_hat, ess = Summary(series).r_hat_and_ess()
    assert ess == pytest.approx(series.size * 0.1 / 1.9, rel=0.15) and r_hat < 1.002


@pytest.mark.parametrize("kT", [0.1, 1.5])
@pytest.mark.parametrize("signs", [[1], [1, 1, 1, 1], [1, 1, -1, -1]])
def test_chains_stuck_in_one_well_or_in_opposite_ones_are_not_called_mixed(kT, signs):
    run = bs.gibbs(bs.Ising.lattice((16, 16)), kT=kT, init=np.outer(signs, np.ones(256)), seed=1)
    assert run.r_hat > 2 and run.ess < 20


def test_chains_that_mix_are_called_mixed():
    for run in (bs.gibbs(TORUS, kT=5, seed=1), bs.parallel_tempering(TORUS, kT=0.2, draws=5000, seed=1)):
        assert run.r_hat < 1.01 and run.ess > 400


def test_tuning_evens_the_swap_rates_and_the_ladder_can_be_passed_back():
    model = bs.Ising.lattice((16, 16))
    run = bs.parallel_tempering(model, kT=1.5, warmup=4000, draws=3000, states=False, seed=1)
    assert run.swap_rate.min() > 0.4 and run.swap_rate.max() < 0.7 and run.round_trips.min() > 5
    again = bs.parallel_tempering(model, kT=1.5, ladder=run.ladder, draws=10)
    np.testing.assert_allclose(again.ladder, run.ladder)
    assert bs.parallel_tempering(model, kT=1.5, ladder=7, draws=10).sizes["rung"] == 7


@given(st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=8, unique=True), st.integers(8, 500))
def test_a_schedule_rises_through_every_stop_in_the_steps_given(stops, steps):
    stops = np.sort(stops)
    betas = Spacing.guess(System.checked(TORUS, np.array(1.0)), stops[-1]).spread(stops, steps)
    assert len(betas) == steps + 1 and betas[0] == 0 and (np.diff(betas) >= 0).all() and np.isin(stops, betas).all()


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        (bs.gibbs, {"kT": 0}, "above 0"),
        (bs.ais, {"kT": [1, -1]}, "above 0"),
        (bs.gibbs, {"kT": np.nan}, "finite"),
        (bs.gibbs, {"init": np.zeros(16)}, "only -1 and 1"),
        (bs.gibbs, {"init": np.ones((3, 16)), "chains": 2}, "init has shape"),
        (bs.gibbs, {"clamp": {16: 1}}, "does not have"),
        (bs.gibbs, {"clamp": {0: 0}}, "its values are"),
        (bs.gibbs, {"draws": 1.5}, "whole number"),
        (bs.gibbs, {"draws": 10**12}, "states=False"),
        (bs.gibbs, {"seed": -1}, "seed"),
        (bs.gibbs, {"observe": {"energy": np.sum}}, "already has"),
        (bs.gibbs, {"observe": {"total": np.sum}, "warmup": 10**12}, "must return"),
        (bs.parallel_tempering, {"ladder": [2, 3]}, "not on the ladder"),
        (bs.parallel_tempering, {"ladder": [1, -3]}, "above 0"),
        (bs.parallel_tempering, {"ladder": [1, "hot"]}, "real numbers"),
        (bs.ais, {"reverse_from": np.ones((4, 16)), "chains": 5}, "for each chain"),
        (bs.ais, {"reference": np.ones(16)}, "strictly inside"),
        (bs.ais, {"chains": 10**12}, "over the limit"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(sampler, options, message):
    with pytest.raises(bs.InputError, match=message):
        sampler(TORUS, **{"kT": 1} | options)


def test_a_dbn_is_refused():
    with pytest.raises(bs.InputError, match="no energy"):
        bs.gibbs(bs.DBN([naive.small_models()["rbm"]]), kT=1)
