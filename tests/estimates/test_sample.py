from itertools import islice

import naive
import numpy as np
import pytest
import xarray as xr
from histograms import FALSE_ALARM, p_value

import boltzsim as bs
from boltzsim.core.clock import OutOfTime
from boltzsim.estimates.methods import gibbs

MODELS = naive.small_models()
METHODS = ["auto", "gibbs", "ais", "tempering"]
# Its couplings are too weak for a stiff group, which would be turned over as one.
TWO_WELLS = bs.Ising((np.ones((14, 14)) - np.eye(14)) / 3, 0.023)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", MODELS)
def test_states_pass_for_independent_draws(name, method):
    found = bs.sample(MODELS[name], kT=[1, 2], n=10_000, method=method, seed=1)
    assert found.state.dims == ("kT", "sample", "unit") and found.sizes["sample"] == 10_000
    assert (found.method_used == method.replace("auto", "exact")).all()
    for kT in (1, 2):
        assert p_value(MODELS[name], kT, found.state.sel(kT=kT).values) > FALSE_ALARM


def test_counts_scatter_as_those_of_independent_draws_where_plain_chains_are_stuck():
    """The variance of 40 binomial counts leaves (0.4, 2) times its own about once in 2,000 runs."""
    runs = [bs.sample(TWO_WELLS, kT=0.7, n=400, method="sampling", seed=seed) for seed in range(40)]
    assert "gibbs" not in {run.method_used.item() for run in runs}
    ups, chance = (
        np.array([(run.state[:, 0] > 0).sum() for run in runs]),
        naive.probabilities(TWO_WELLS, 0.7)[1::2].sum(),
    )
    variance = 400 * chance * (1 - chance)
    assert abs(ups.mean() - 400 * chance) < 4 * np.sqrt(variance / 40) and 0.4 < ups.var(ddof=1) / variance < 2


def test_gibbs_alone_is_withheld_where_it_is_stuck():
    with pytest.warns(bs.WithheldWarning, match="0 of the 10 states"):
        found = bs.sample(TWO_WELLS, kT=0.7, n=10, method="gibbs", rounds=5, seed=1)
    assert found.status == "failed" and found.sizes["sample"] == 0


def test_both_wells_of_a_cold_ferromagnet_are_drawn():
    found = bs.sample(bs.Ising.lattice((12, 12)), kT=1.8, n=1000, method="sampling", seed=1)
    assert abs((found.state.mean("unit") > 0).mean() - 0.5) < 4 * 0.5 / np.sqrt(1000)


def test_a_trap_with_half_the_weight_gives_half_the_states():
    found = bs.sample(bs.RBM(np.full((1, 100), 6.0), -1, [-469.345]), kT=1, n=1000, method="sampling", seed=1)
    assert abs(found.state[:, -1].mean() - 0.5) < 4 * np.hypot(0.5 / np.sqrt(1000), 0.01)


@pytest.mark.parametrize("method", METHODS)
def test_clamp_completes_a_row(method):
    model, free = MODELS["ising"], [0, 2, 3, 4]
    states = bs.sample(model, kT=1, n=5000, clamp={1: -1, 5: 1}, method=method, seed=1).state.values
    fields = model.fields - model.couplings[1] + model.couplings[5]
    assert (states[:, [1, 5]] == [-1, 1]).all()
    assert p_value(bs.Ising(model.couplings[np.ix_(free, free)], fields[free]), 1, states[:, free]) > FALSE_ALARM


def test_a_dbn_with_tied_weights_draws_the_visible_layer_of_its_rbm():
    rbm = MODELS["rbm"]
    dbn = bs.DBN([rbm, bs.RBM(rbm.weights.T, rbm.hidden_bias, rbm.visible_bias)])
    visible = bs.sample(dbn, kT=0.8, n=20_000, seed=1).state.values
    hidden = np.random.default_rng(0).random((20_000, 2)) < rbm.p_hidden(visible, kT=0.8)
    assert p_value(rbm, 0.8, np.hstack([visible, hidden])) > FALSE_ALARM


def test_running_out_of_time_gives_the_states_so_far_and_says_so(monkeypatch):
    def three_batches(problem, replicas, thin, wanted):
        yield from islice(thinned(problem, replicas, thin, 320), 3)
        raise OutOfTime

    thinned = gibbs.thinned
    monkeypatch.setattr(gibbs, "thinned", three_batches)
    with pytest.warns(bs.WithheldWarning, match="960 of the 1,000,000 states: time ran out .* s longer"):
        found = bs.sample(MODELS["ising"], kT=2, n=10**6, method="gibbs", seed=1)
    assert found.sizes["sample"] == 960 and found.status == "imprecise"
    assert p_value(MODELS["ising"], 2, found.state.values) > FALSE_ALARM


@pytest.mark.parametrize(("method", "rounds"), [("gibbs", 2), ("ais", 4), ("tempering", 5)])
def test_a_hopeless_kT_does_not_cost_an_easy_one_its_samples(method, rounds, tmp_path):
    glass = bs.Ising.spin_glass((16, 16), seed=1, boundary="open")
    with pytest.warns(bs.WithheldWarning, match="0 of the 50 states"):
        found = bs.sample(glass, kT=[0.05, 5], n=50, method=method, rounds=rounds, seed=1)
    assert found.status.values.tolist() == ["failed", "converged"] and (abs(found.state.sel(kT=5)) == 1).all()
    assert (found.state.sel(kT=0.05) == found.state.attrs["padding"]).all()
    bs.to_csv(found, tmp_path / "rows.csv")
    assert (bs.read_data(tmp_path / "rows.csv", drop=["kT", "sample"]) == found.state.sel(kT=5).values).all(axis=None)


@pytest.mark.parametrize("kT", [0.7, 20])
def test_method_used_and_rounds_repeat_a_run(kT):
    first = bs.sample(TWO_WELLS, kT=kT, n=50, method="sampling", threads=1)
    options = {"method": first.method_used, "rounds": first.rounds, "seed": first.attrs["seed"]}
    xr.testing.assert_equal(first, bs.sample(TWO_WELLS, kT=kT, n=50, threads=3, **options))


@pytest.mark.parametrize(("options", "message"), [({"n": 0}, "n must"), ({"n": 10**13}, "over the limit")])
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(bs.InputError, match=message):
        bs.sample(TWO_WELLS, kT=1, **options)
