"""Fits are judged apart from their chains. The true moments here are summed over counts of units, or over states."""

import warnings

import numpy as np
import pytest
import xarray as xr
from learning import twins
from scipy.special import expit, gammaln, logsumexp, softmax

import boltzsim as bs
from boltzsim.core import clock
from boltzsim.core.threads import Workers
from boltzsim.learning import gradients, training, verification
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.phases import balanced, weigh_phases
from boltzsim.learning.report import verdict
from boltzsim.learning.settings import Defaults, Settings

pytestmark = pytest.mark.filterwarnings("ignore:units .* are never")

BM, N = bs.BoltzmannMachine, 40
SPARSE = np.random.default_rng(0).random((4000, N)) < 0.03
CLUSTERS = twins.clustered(1000, np.random.default_rng(0))


def fit(model, data, **options):
    return bs.fit(model, data, **{"kT": 1.0, "seed": 0} | options)


@pytest.fixture
def no_sums(monkeypatch):
    monkeypatch.setattr(Defaults, "longest_sum", 0)


def with_a_spurious_mode(weight=0.23):
    """It fits SPARSE near the data, but all units on is heavier by 19 nats."""
    return BM(weight * (1 - np.eye(N)), np.full(N, -4.0))


def weight_of_the_mode(model):
    """About that of the states near all on, against those near all off."""
    return np.exp(np.diff(-model.energy([[0] * model.n_units, [1] * model.n_units]))).item()


def test_the_weights_of_the_phases_are_those_of_a_sum_over_counts():
    model, on = with_a_spurious_mode(0.205), np.arange(N + 1)
    by_count = gammaln(N + 1) - gammaln(on + 1) - gammaln(N - on + 1) + 0.205 * on * (on - 1) / 2 - 4 * on
    data = Observations.of(SPARSE.view(np.int8))
    phases = weigh_phases(Parameters.of(model, 1), data, 4e5, 200, np.random.default_rng(0), Workers(1))
    error = phases.effective_size**-0.5
    assert error < 0.04 and abs(phases.log_z - logsumexp(by_count)) < 4 * error
    assert abs(phases.shares[phases.unseen].sum() - softmax(by_count)[N // 2 :].sum()) < 2 * error


def test_a_planted_spurious_mode_is_caught_although_no_chain_visits_it(monkeypatch):
    monkeypatch.setattr(training, "_n_searches", lambda *_: 0)
    with pytest.warns(bs.WithheldWarning, match="failed.*worse than independent units"):
        model, history = fit(with_a_spurious_mode(), SPARSE, method="pseudolikelihood", updates=1, learning_rate=1e-9)
    assert history.status == "failed" and not history.converged and "learning_rate" in history.reason.item()
    assert not np.any(model.weights) and np.allclose(expit(model.biases), SPARSE.mean(axis=0))


@pytest.mark.parametrize("method", ["pcd", "jumps"])
def test_training_finds_that_mode_and_removes_it(monkeypatch, method):
    monkeypatch.setattr(gradients, "mirrored", lambda _, states, rng: states)
    model, history = fit(with_a_spurious_mode(), SPARSE, method=method, updates=600, l2=0.01)
    assert history.status == "converged" and history.best_update == 600 and weight_of_the_mode(model) < 0.01


def test_scouts_keep_bursty_data_from_growing_a_mode():
    rng = np.random.default_rng(0)
    rows = rng.random((6000, 60)) < np.minimum(0.008 * np.exp(rng.normal(0, 1.5, (6000, 1))), 0.5)
    model, history = fit(BM, rows, updates=1500, l1=2e-4)
    found = bs.thermodynamics(model, kT=1, starts=[[0] * 60, [1] * 60], method="ais", rounds=9, seed=0)
    assert history.status != "failed" and abs(found.unit_mean - rows.mean(axis=0)).max() < 0.01


def test_balancing_gives_two_phases_the_weights_that_they_have_in_the_data():
    rng = np.random.default_rng(0)
    rbm = bs.RBM(np.full((1, N), 5.0), np.full(N, -2.5), [-2.5 * N + 6])
    data = Observations.of(((np.arange(2000)[:, None] < 600) ^ (rng.random((2000, N)) < expit(-2.5))).view(np.int8))
    start = Parameters.of(rbm, 1)
    found = balanced(start, weigh_phases(start, data, 4e5, 100, rng, Workers(1)), data)[0]
    visible = found.biases[:N]
    log_odds = found.biases[N] + (np.logaddexp(0, visible + 5) - np.logaddexp(0, visible)).sum()
    assert abs(expit(log_odds) - 0.3) < 0.04


def test_a_fitted_rbm_gives_well_separated_clusters_their_shares(no_sums):
    rng, shares = np.random.default_rng(0), [0.6, 0.3, 0.1]
    prototypes = rng.random((3, 100)) < 0.5
    rows = prototypes[np.repeat(range(3), np.multiply(shares, 2000).astype(int))] ^ (rng.random((2000, 100)) < 0.05)
    rbm = fit(bs.RBM, rows, n_hidden=6, method="pcd", updates=20_000, l2=1e-3).model
    inputs = twins.bits(6) @ rbm.weights + rbm.visible_bias
    chances = softmax(twins.bits(6) @ rbm.hidden_bias + np.logaddexp(0, inputs).sum(axis=1))
    np.testing.assert_allclose(
        np.bincount((inputs @ (2 * prototypes.T - 1)).argmax(axis=1), chances), shares, atol=0.04
    )


@pytest.mark.parametrize("model, n_hidden", [(bs.RBM, 3), (BM, 0), (BM, 2), (BM, 15)])
def test_a_checked_estimate_reports_the_true_gap(monkeypatch, model, n_hidden):
    options = {"n_hidden": n_hidden, "method": "cd", "updates": 300, "l2": 0.03}
    summed = fit(model, CLUSTERS, **options)
    monkeypatch.setattr(Defaults, "longest_sum", 0)
    history = fit(summed.model, CLUSTERS, **options | {"updates": 1, "learning_rate": 1e-12}).history
    assert summed.history.moment_gap_err == 0 < history.moment_gap_err < 0.02
    assert abs(history.moment_gap - summed.history.moment_gap) < 4 * history.moment_gap_err


def test_a_model_that_is_too_costly_to_check_is_never_converged():
    rows = twins.clustered(300, np.random.default_rng(0), width=300, noise=0.3)
    history = fit(bs.RBM, rows, n_hidden=200, updates=200).history
    assert history.status == "imprecise" and "time_limit" in history.reason.item()


def test_one_hot_groups_mix_and_are_spared_the_penalty():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([3] * 4, size=10)
    levels = (rng.random((3000, 10, 1)) > chances.cumsum(axis=1)).sum(axis=2)
    train, test = np.split((levels[..., None] == np.arange(4)).reshape(3000, -1), [1000])
    model, history = fit(BM, train, updates=2500)
    found = bs.log_likelihood(model, test, kT=1, seed=0, method="ais", rounds=9).mean_log_likelihood
    assert found > np.log(chances[range(10), levels[1000:]]).sum(axis=1).mean() - 0.25
    assert history.status != "failed" and "60 pairs of columns that exclude each other" in history.reason.item()


def test_a_sparse_model_gets_l1_and_a_dense_one_l2():
    ring, glass = bs.Ising.lattice(22, coupling=0.8), bs.Ising.sherrington_kirkpatrick(22, seed=0)
    sparse, dense = (fit(BM, bs.sample(model, kT=1, n=1000, seed=0)).history for model in (ring, glass))
    assert sparse.l1 > 0 == sparse.l2 and dense.l2 > 0 == dense.l1


def test_rows_that_occur_twice_change_nothing_and_are_held_out_together():
    rows = twins.clustered(60, np.random.default_rng(0), width=14, noise=0.4)
    assert fit(BM, np.tile(rows, (2, 1))).model == fit(BM, rows).model
    rest, held = Observations.of(np.vstack([rows, rows[:45]]).astype(np.int8)).split(0.2, np.random.default_rng(0))
    assert not set(map(bytes, rest.rows)) & set(map(bytes, held.rows))


@pytest.fixture
def ticking(monkeypatch):
    """A clock that moves a millisecond with each update, and at no other time."""
    now, update = [0.0], gradients.GradientAscent.update

    def timed(*arguments):
        now[0] += 1e-3
        return update(*arguments)

    monkeypatch.setattr(clock.clock, "now", lambda: now[0])
    monkeypatch.setattr(gradients.GradientAscent, "update", timed)
    return now


def test_a_time_limit_shortens_the_schedule_and_does_not_cut_it_off(ticking):
    history = fit(bs.RBM, CLUSTERS, n_hidden=3, method="pcd", updates=10**6, l2=1e-3, time_limit=3).history
    assert 1.5 < ticking[0] <= 3 and history.converged


def test_spare_time_goes_into_a_fit_that_has_not_converged(ticking, monkeypatch):
    for name in ("fewest_updates", "most_updates"):
        monkeypatch.setattr(Defaults, name, 100)
    short, long = (fit(BM, CLUSTERS, method="pcd", l2=0, time_limit=limit).history for limit in (None, 10))
    assert short.status == "imprecise" and long.best_update > 100 and ticking[0] < 10.1
    assert long.train_log_likelihood.sel(update=long.best_update) > short.train_log_likelihood[-1]


def test_without_a_time_limit_the_clock_does_not_matter(no_sums, monkeypatch):
    plain, ticks = fit(BM, CLUSTERS, method="jumps", updates=200), iter(range(0, 10**15, 1000))
    monkeypatch.setattr(clock.clock, "now", lambda: next(ticks))
    xr.testing.assert_identical(fit(BM, CLUSTERS, method="jumps", updates=200).history, plain.history)


def test_compare_ranks_nothing_on_a_failed_fit(tmp_path):
    rows = twins.clustered(500, np.random.default_rng(0), noise=0.01)
    with warnings.catch_warnings(action="ignore"):
        sound, failed = fit(BM, rows), fit(BM, rows, method="pcd", updates=1)
    bs.save(failed, tmp_path / "fit.h5")
    for entry in (failed, failed.model, bs.load(tmp_path / "fit.h5")):
        with pytest.warns(bs.WithheldWarning, match="the fit of 'b' failed"):
            found = bs.compare({"a": sound, "b": entry, "c": BM(**sound.model.arguments())}, rows, kT=1)
        assert found.fit_status.values.tolist() == ["converged", "failed", "unknown"]
        assert (
            found.likelihood_difference.isnull().values.tolist() == [False, True, False] and found.status[1] == "failed"
        )
    with pytest.warns(bs.WithheldWarning):
        assert bs.compare({"b": failed, "a": sound}, rows, kT=1).likelihood_difference.isnull().all()


def test_matched_models_bring_their_status_and_their_spread_between_seeds():
    options = {"kT": 1, "method": "pcd", "updates": 400, "l2": 1e-3}
    found = bs.compare(bs.fit_matched(CLUSTERS, seeds=12, seed=0, **options), CLUSTERS, kT=1)
    fits = [bs.fit(bs.RBM, CLUSTERS, n_hidden=3, seed=seed, **options) for seed in range(100, 112)]
    spread = np.std([twins.log_likelihoods(each.model, CLUSTERS).mean() for each in fits], ddof=1)
    # Two spreads of 12 normal values differ by a factor of 4 once in 15,000 times.
    assert 1 / 4 < found.mean_log_likelihood_seed_sd[1] / spread < 4 and "unknown" not in found.fit_status
    assert found.likelihood_difference_seed_sd[1] == pytest.approx(np.hypot(*found.mean_log_likelihood_seed_sd.values))
    assert "not measured" in bs.compare(bs.fit_matched(CLUSTERS, seeds=1, seed=0, **options), CLUSTERS, kT=1).note


def test_a_narrow_mode_that_the_weighing_misses_fails_a_fit_that_is_too_costly_to_check(monkeypatch, no_sums):
    """The hidden unit holds all visible ones on, with 10 nats more weight than the rest has."""
    trap = bs.RBM(np.full((1, N), 12.0), np.full(N, -3.5), [-8.5 * N + 11])
    plain = Parameters.of(bs.RBM(np.zeros((1, N)), np.full(N, -3.5), [-50.0]), 1)
    monkeypatch.setattr(verification, "weigh_phases", lambda _, *arguments: weigh_phases(plain, *arguments))
    monkeypatch.setattr(verification, "_COST_OF_CHECKS", 1e9)
    monkeypatch.setattr(verification, "_FULL_CHECKS_FROM", 1e-9)
    data, settings = Observations.of(SPARSE.view(np.int8)), Settings("pcd", "adam", 1, 1e-3, 1, 128, 128)
    for parameters, status in ((Parameters.of(trap, 1), "failed"), (plain, "imprecise")):
        measured = verification.verified(
            parameters, data, settings, np.random.default_rng(0), Workers(1), clock.Deadline()
        )
        found, reason = verdict(measured, data, settings)
        assert found == status and ("narrow mode" in reason) == (status == "failed")
