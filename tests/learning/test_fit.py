"""What `fit` learns, judged by enumeration."""

import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from learning import twins
from learning.twins import BARS_AND_STRIPES, PARITY, log_likelihoods

import boltzsim as bs
from boltzsim.checkpoints import Checkpoint
from boltzsim.kernels.learning import adam
from boltzsim.learning import settings

pytestmark = pytest.mark.filterwarnings("ignore:units .* are never", "ignore:the fit of")

BM, SAMPLED = bs.BoltzmannMachine, ["cd", "pcd", "jumps", "tempering"]
ROWS, TEST_ROWS = np.split(twins.clustered(3000, np.random.default_rng(0)), [1000])


def fit(model, data=ROWS, **options):
    return bs.fit(model, data, **{"kT": 1.0, "seed": 0} | options)


def score(model, rows=ROWS, kT=1.0):
    return log_likelihoods(model, rows, kT).mean()


@pytest.fixture(scope="module")
def glass():
    """A 16-spin glass, 100,000 exact samples, and the Cramér-Rao bound on the rms error of its couplings."""
    model = bs.Ising.sherrington_kirkpatrick(16, seed=1)
    spins, chances, (i, j) = naive.all_states(model), naive.probabilities(model, 1), np.triu_indices(16, 1)
    fisher = np.cov(np.hstack([spins[:, i] * spins[:, j], spins]).T, aweights=chances, ddof=0)
    bound = np.sqrt(np.linalg.inv(100_000 * fisher).diagonal()[: len(i)].mean())
    return model, np.random.default_rng(0).choice(spins, 100_000, p=chances), bound


@pytest.mark.parametrize("options", [{}, {"method": "pseudolikelihood"}, {"method": "pcd", "updates": 1500}])
def test_the_couplings_of_a_glass_are_recovered_near_the_cramer_rao_bound(glass, options):
    model, rows, bound = glass
    found, history = fit(BM, rows, **options)
    errors = (naive.dense(found.to_ising().couplings) - model.couplings)[np.triu_indices(16, 1)]
    assert np.sqrt(np.mean(errors**2)) < 1.3 * bound
    assert history.converged and history.l2 == 0


def test_sixty_units_match_their_moments_within_the_sampling_error():
    """A magnet below its critical point, on which neither the pseudo-likelihood nor plain chains get there."""
    rows = bs.sample(bs.Ising.lattice((6, 10)), kT=2.2, n=10_000, seed=0).state.values
    found, history = fit(BM, rows, updates=4000)
    run = bs.parallel_tempering(found, kT=1, chains=32, warmup=500, draws=2000, thin=4, seed=1)
    wanted, got = twins.spin_products(rows), twins.spin_products(run.state.values.reshape(-1, 60))
    assert np.mean((got - wanted) ** 2 / ((1 - wanted**2) / len(rows))) < 1
    assert history.converged and history.l1 + history.l2 < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_an_rbm_learns_bars_and_stripes(seed):
    rbm, history = fit(bs.RBM, BARS_AND_STRIPES, n_hidden=8, seed=seed)
    log_weights = -rbm.free_energy(twins.bits(16), kT=1)
    found = log_weights[naive.state_index(BARS_AND_STRIPES)].mean() - np.logaddexp.reduce(log_weights)
    assert found > -np.log(30) - 0.02 and "patterns to learn" in history.reason.item()


def test_parity_needs_hidden_units():
    assert score(fit(BM, PARITY).model, PARITY) == pytest.approx(-np.log(8))
    for options in ({"n_hidden": 1}, {"n_hidden": 3}, {"n_hidden": 3, "method": "pcd"}):
        model = fit(BM, PARITY, **options).model
        assert score(model, PARITY) > -np.log(4) - 0.15
    assert np.count_nonzero(naive.dense(model.weights)) == 6 * 5, "every kind of coupling is trained"


@pytest.mark.parametrize("method", SAMPLED)
@pytest.mark.parametrize("model, n_hidden", [(bs.RBM, 3), (BM, 0), (BM, 2)])
def test_every_sampled_method_comes_near_the_exact_optimum(model, n_hidden, method):
    options = {"n_hidden": n_hidden, "l2": 1e-3}
    best = score(fit(model, method="exact", restarts=2, **options).model)
    found, history = fit(model, method=method, k=3, updates=1000, **options)
    assert score(found) > best - 0.06 and history.method_used == method


@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize("optimizer", ["adam", "momentum"])
def test_every_optimizer_reaches_the_one_optimum_of_a_visible_model(optimizer, centered):
    options = {"method": "exact", "l1": 0.01, "l2": 0.02}
    found, best = fit(BM, optimizer=optimizer, centered=centered, **options).model, fit(BM, **options).model
    np.testing.assert_allclose(naive.dense(found.weights), naive.dense(best.weights), atol=0.01)


def test_the_penalised_optimum_is_that_of_the_documented_objective():
    l1, l2, kT = 0.01, 0.02, 2.0
    model, history = fit(BM, l1=l1, l2=l2, kT=kT)
    states, (i, j) = twins.bits(8), np.triu_indices(8, 1)
    gaps = ROWS.T @ ROWS / len(ROWS) - states.T @ (naive.probabilities(model, kT)[:, None] * states)
    weights, pulls = naive.dense(model.weights)[i, j] / kT, gaps[i, j]
    assert 0 < (weights == 0).sum() < len(weights) and abs(pulls[weights == 0]).max() <= l1
    np.testing.assert_allclose((pulls - l2 * weights - l1 * np.sign(weights))[weights != 0], 0, atol=1e-5)
    assert history.moment_gap == pytest.approx(abs(gaps).max()) and (history.l1, history.l2) == (l1, l2)


@pytest.mark.parametrize("model, n_hidden, method", [(bs.RBM, 3, "pcd"), (BM, 1, "auto"), (bs.DBN, [3, 2], "auto")])
def test_each_temperature_gives_the_same_distribution(model, n_hidden, method):
    options = {"n_hidden": n_hidden, "method": method, "updates": 200, "restarts": 1}
    scores = [score(fit(model, kT=kT, **options).model, kT=kT) for kT in (0.5, 1, 2, 0.3)]
    assert np.ptp(scores) < 1e-9 and scores[0] > -4.5


@pytest.mark.parametrize("model, n_hidden", [(bs.RBM, 8), (BM, 0)])
@pytest.mark.parametrize("n_rows", [12, 30])
def test_the_defaults_do_not_overfit_a_small_sample(model, n_hidden, n_rows):
    rows, options = ROWS[:n_rows], {"n_hidden": n_hidden, "restarts": 1}
    chosen, history = fit(model, rows, **options)
    assert history.l1 + history.l2 > 1e-3
    assert score(chosen, TEST_ROWS) > max(-8 * np.log(2), score(fit(model, rows, l2=1e-5, **options).model, TEST_ROWS))


@pytest.mark.parametrize("exactly", [True, False])
def test_training_stops_when_the_validation_rows_get_worse(monkeypatch, exactly):
    if not exactly:
        monkeypatch.setattr(settings.Defaults, "longest_sum", 0)
    rbm, history = fit(bs.RBM, ROWS[:20], n_hidden=8, method="pcd", updates=6000, l2=0, validation=TEST_ROWS)
    curve = history.validation_log_likelihood
    assert curve.idxmax() == history.best_update < history["update"][-1] < 6000
    assert curve.max() == pytest.approx(score(rbm, TEST_ROWS), abs=1e-9 if exactly else 0.1)
    assert "stopped early" in history.reason.item()


def test_the_history_is_that_of_the_model():
    rbm, history = fit(bs.RBM, n_hidden=3, method="pcd", updates=1500)
    curve = history.train_log_likelihood.values
    assert curve[-1] == pytest.approx(score(rbm)) and curve[-1] > curve[0] + 0.3
    assert history["update"][-1] == history.best_update == 1500 and history.converged
    log_p, states = np.log(twins.visible_probabilities(rbm)), naive.state_index(ROWS)[:, None]
    terms = -8 * np.logaddexp(0, log_p[states ^ (1 << np.arange(8))] - log_p[states])
    assert history.pseudo_likelihood[-1] == pytest.approx(terms.mean(), abs=4 * terms.std() / np.sqrt(1000))


def test_a_fit_that_is_cut_short_says_so():
    history = fit(bs.RBM, n_hidden=3, updates=2, l2=0, restarts=1).history
    assert not history.converged and history.moment_gap > 0.01 and "more updates" in history.reason.item()


def test_going_on_from_a_model_starts_there_and_keeps_its_labels():
    first = fit(bs.RBM, pd.DataFrame(ROWS, columns=list("hgfedcba")), kT=2, n_hidden=3, updates=5, restarts=1).model
    second, history = fit(first, pd.DataFrame(ROWS[:, ::-1], columns=list("abcdefgh")), kT=2)
    assert history.train_log_likelihood[0] == pytest.approx(score(first, kT=2))
    assert score(second, kT=2) > score(first, kT=2) + 0.01
    assert second.labels == first.labels == (*"hgfedcba", "h0", "h1", "h2")


def test_whole_weights_are_repeats_and_neither_order_nor_coding_matters():
    counts, options = np.random.default_rng(0).integers(4, size=len(ROWS)), {"n_hidden": 2, "updates": 50, "k": 2}
    repeated = np.repeat(ROWS, counts, axis=0)[::-1]
    weighted = fit(bs.RBM, sample_weight=counts, **options).model
    for same in (repeated, 2.0 * repeated - 1, repeated.astype(bool), repeated.astype(np.uint8)):
        assert fit(bs.RBM, same, **options).model == weighted
    assert fit(bs.RBM, **options).model != weighted


def test_all_states_weighted_by_their_probabilities_give_the_model_back():
    model = twins.random_bm(6, 0, np.random.default_rng(0))
    found = fit(BM, twins.bits(6), sample_weight=naive.probabilities(model, 1)).model
    np.testing.assert_allclose(naive.dense(found.weights), model.weights, atol=1e-3)


def test_a_second_layer_raises_the_likelihood_of_a_narrow_first_one():
    network, history = fit(bs.DBN, n_hidden=[3, 4], method="cd", updates=1500, l2=0.03)
    deeper = fit(bs.DBN([network.rbms[0], network.rbms[1]]), l2=1e-4).model
    assert [rbm.weights.shape for rbm in deeper.rbms] == [(3, 8), (4, 3)]
    assert score(deeper) > score(network) and history.converged.dims == ("layer",)
    assert set(history.trained_layer.values) == {0, 1} and deeper.transform(ROWS, kT=1).shape == (1000, 4)


@pytest.mark.parametrize("method", SAMPLED)
@pytest.mark.parametrize("model, n_hidden", [(bs.RBM, 20), (BM, 10)])
def test_a_seed_gives_the_same_bits_on_any_threads_and_after_an_interruption(
    monkeypatch, tmp_path, model, n_hidden, method
):
    monkeypatch.setattr(adam, "_THREADED_WEIGHTS", 0)
    monkeypatch.setattr(settings.Defaults, "longest_sum", 0)
    rows = twins.clustered(50, np.random.default_rng(0), width=35)
    options = {"n_hidden": n_hidden, "method": method, "updates": 9, "l2": 0.01}
    whole, history = fit(model, rows, threads=1, seed=None, **options)
    options |= {"seed": int(history.attrs["seed"]), "threads": 3, "checkpoint": tmp_path / "fit.h5"}
    steps = iter(range(100))

    def interrupt(checkpoint, state):
        if next(steps) == 5:
            checkpoint.save(state())
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save_if_due", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(model, rows, **options)
    resumed = fit(model, rows, **options)
    assert resumed.model == whole and next(steps) == 9
    xr.testing.assert_identical(resumed.history, history)


@pytest.mark.parametrize(
    "n_visible, n_hidden, restricted, method",
    [(9, 4, True, "exact"), (100, 16, True, "jumps"), (100, 500, True, "pcd"), (20, 0, False, "exact")]
    + [(40, 0, False, "jumps"), (200, 0, False, "jumps"), (8, 3, False, "exact"), (40, 10, False, "jumps")],
)
def test_auto_chooses_by_size(n_visible, n_hidden, restricted, method):
    data = settings.Observations.of(np.random.default_rng(0).integers(2, size=(3000, n_visible), dtype=np.int8))
    shape = settings.Parameters.blank(n_visible, n_hidden, restricted)
    assert settings.resolve(settings.Settings(), shape, data, is_fresh=True).method == method
