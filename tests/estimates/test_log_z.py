"""Sampled values are compared within 4 of their errors: a false alarm about once in 10,000 comparisons."""

import warnings

import naive
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import boltzsim as bs
from benchmarks import zoo
from boltzsim.core.clock import Deadline
from boltzsim.core.threads import Workers
from boltzsim.estimates.estimator import Estimator
from boltzsim.estimates.methods import integration
from boltzsim.estimates.phases.catalogue import catalogues_of
from boltzsim.estimates.problem import SamplingProblem
from boltzsim.models.conditional import conditional
from boltzsim.samplers.system import System

SAMPLED = ["ais", "tempering", "integration", "sampling"]
GLASS = bs.Ising.spin_glass((8, 8), seed=1, field=0.1)


def trap(hidden_bias=-450.0):
    return bs.RBM(np.full((1, 100), 6.0), -np.ones(100), [hidden_bias])


def trap_log_z(hidden_bias):
    return np.logaddexp(100 * np.logaddexp(0, -1), hidden_bias + 100 * np.logaddexp(0, 5))


def assert_right(found, truth):
    assert (found.status != "failed").all(), found.reason.values
    assert (abs(found.log_z - truth) <= 4 * found.log_z_err + 1e-9).all()
    assert (found.log_z_lower <= truth + 1e-9).all()


@pytest.mark.parametrize("method", ["auto", *SAMPLED])
@pytest.mark.parametrize("name", naive.small_models())
def test_every_method_matches_enumeration_at_several_kT(name, method):
    model, kT = naive.small_models()[name], [2, 0.7, 1, 2]
    found = bs.log_z(model, kT=kT, method=method, tol=0.02, seed=1)
    assert_right(found, np.array([naive.log_z(model, one) for one in kT]))
    assert (found.status == ("exact" if method == "auto" else "converged")).all() and (found.log_z_err <= 0.02).all()
    np.testing.assert_allclose(found.free_energy, -found.kT * found.log_z)
    np.testing.assert_allclose(found.free_energy_err, found.kT * found.log_z_err)


@pytest.mark.parametrize(
    ("name", "method", "truth"),
    [
        ("uai/Grids_11.uai", "tempering", 390.07716647),
        ("uai/Segmentation_11.uai", "ais", -55.25304418),
        ("uai/DBN_14.uai", "sampling", 348.04816949),
        ("rbm/mnistvh.mat", "sampling", 215.1384055253),
    ],
)
def test_public_files_get_their_known_answers(data, name, method, truth):
    found = bs.log_z(bs.read_model(data / name), kT=1, method=method, time_limit=300, seed=1)
    assert_right(found, truth)
    assert found.status == "converged"


def test_an_integral_keeps_its_answer_while_it_moves_to_finer_nodes(monkeypatch):
    monkeypatch.setattr(Estimator, "_update", lambda *_: None)
    moves, move_to = [], integration.Integration._move_to
    monkeypatch.setattr(integration.Integration, "_move_to", lambda *given: moves.append(move_to(*given)))
    conclude = integration.Integration._conclude

    def refining_late(method, population):
        monkeypatch.setattr(integration, "_MOST_INTERVALS", 2 if method._rounds < 10 else 5)
        return conclude(method, population)

    monkeypatch.setattr(integration, "_FIRST_INTERVALS", 2)
    monkeypatch.setattr(integration.Integration, "_conclude", refining_late)
    found = [bs.log_z(bs.Ising.lattice((12, 12)), kT=2, method="integration", rounds=n, seed=1) for n in (11, 12, 15)]
    assert len(moves) == 3 + 4 + 4 and all(each.status != "failed" for each in found)
    assert found[1].log_z == found[0].log_z and found[2].log_z_err < found[0].log_z_err / 2


def test_a_large_critical_lattice_is_integrated_with_cluster_moves():
    kT = 2 / np.log(1 + np.sqrt(2))
    found = bs.log_z(bs.Ising.lattice((64, 64)), kT=kT, method="integration", tol=0.4, time_limit=300, seed=1)
    assert_right(found, 3808.672283419809)
    assert found.rounds < 9


@pytest.mark.parametrize("method", SAMPLED)
@pytest.mark.parametrize("hidden_bias", [-450, -469.345, -480])
def test_the_trap_is_right(hidden_bias, method):
    rounds = None if method == "sampling" else 8
    assert_right(bs.log_z(trap(hidden_bias), kT=1, method=method, rounds=rounds, seed=1), trap_log_z(hidden_bias))


@pytest.mark.parametrize("seed", range(9))
def test_sampling_answers_the_traps_family(seed):
    model = zoo.trap(np.random.default_rng(seed), seed)
    assert_right(bs.log_z(model, kT=[1, 1.3], method="sampling", seed=1), bs.log_z(model, kT=[1, 1.3]).log_z)


@pytest.mark.parametrize("seed", range(4))
def test_each_of_many_hidden_units_guards_a_mode_that_is_found(seed):
    rng = np.random.default_rng(seed)
    weights = rng.choice([-6.0, 6.0], (12, 100))
    model = bs.RBM(weights, 0, rng.normal(0, 1, 12) - (np.logaddexp(0, weights) - np.log(2)).sum(axis=1))
    assert_right(bs.log_z(model, kT=1, method="sampling", seed=1), bs.log_z(model, kT=1).log_z)


def test_starts_lead_to_a_mode_that_no_random_descent_finds():
    # The ground state is hidden among 50 other directions that the couplings favour nearly as much.
    rng = np.random.default_rng(0)
    secret = rng.choice([-1.0, 1.0], 120)
    others = np.linalg.qr(np.column_stack([secret, rng.normal(size=(120, 50))]))[0][:, 1:]
    couplings = 8 * (others @ others.T + 1.02 * np.outer(secret, secret) / 120)
    model = bs.Ising(couplings - np.diag(couplings.diagonal()))
    with warnings.catch_warnings(action="ignore"):
        blind, told = (bs.log_z(model, kT=0.05, method="ais", rounds=1, starts=s, seed=1) for s in (None, [secret]))
    assert blind.log_z_lower < -model.energy(secret) / 0.05 - 10 < told.log_z_lower - 9


@given(st.integers(0, 10**6), st.sampled_from(list(naive.small_models())), st.sampled_from([1e-3, 0.3, 1, 30]))
def test_the_mean_field_floor_never_passes_the_truth(seed, name, kT):
    model = naive.small_models(seed)[name]
    stops = np.array([3 * kT, kT])
    system = System(conditional(model, np.inf))
    problem = SamplingProblem(system, system.betas(stops), 0, Workers(1), Deadline(), np.empty((0, 6)))
    truth = np.array([naive.log_z(model, one) for one in stops])
    floor = catalogues_of(problem)[-1].modes(0).bounds(problem.target_betas) - system.offset / stops
    assert (floor <= truth + 1e-5 / stops).all() and (floor > truth - 6 * np.log(2)).all()


@pytest.mark.parametrize(("method", "rounds"), [("ais", 3), ("tempering", 3), ("integration", 5)])
def test_vanished_overlap_is_withheld_and_not_given_a_small_error(method, rounds):
    model = bs.Ising.spin_glass((16, 16), seed=1, boundary="open")
    with pytest.warns(bs.WithheldWarning, match=method):
        found = bs.log_z(model, kT=0.1, method=method, rounds=rounds, seed=1)
    assert np.isnan(found.log_z) and "try" in found.reason.item()
    assert found.log_z_lower < bs.log_z(model, kT=0.1).log_z


@pytest.mark.parametrize(("method", "rounds"), [("ais", 8), ("tempering", 7), ("tempering", 9), ("integration", 9)])
def test_a_hopeless_kT_does_not_cost_an_easy_one_its_answer(method, rounds):
    model = bs.Ising.spin_glass((16, 16), seed=1, boundary="open")
    with pytest.warns(bs.WithheldWarning, match="1 of 2"):
        found = bs.log_z(model, kT=[0.05, 5], method=method, rounds=rounds, seed=1)
    assert_right(found.sel(kT=5), bs.log_z(model, kT=5).log_z)


def test_an_error_over_tol_is_labelled_imprecise():
    found = bs.log_z(GLASS, kT=2, method="ais", tol=1e-4, rounds=6, seed=1)
    assert found.status == "imprecise" and "tol" in found.reason.item()
    assert_right(found, bs.log_z(GLASS, kT=2).log_z)


def test_no_time_at_all_gives_only_the_bound():
    with pytest.warns(bs.WithheldWarning, match="time"):
        found = bs.log_z(bs.Ising.spin_glass((30, 30, 30), seed=1), kT=1, time_limit=1e-6)
    assert found.log_z_lower >= 27_000 * np.log(2) and found.status == "failed"


def test_method_used_and_rounds_repeat_a_run_on_any_threads():
    first = bs.log_z(GLASS, kT=[0.5, 3], method="sampling", threads=1)
    options = {"method": first.method_used, "rounds": first.rounds, "seed": first.attrs["seed"]}
    xr.testing.assert_equal(first, bs.log_z(GLASS, kT=[0.5, 3], threads=3, **options))


@pytest.mark.parametrize("method", ["exact", "sampling"])
def test_weights_of_a_thousand_give_a_finite_right_free_energy(method):
    rng = np.random.default_rng(0)
    model = bs.RBM(rng.choice([-1000, 1000], (4, 6)), rng.normal(size=6), rng.normal(size=4))
    assert_right(bs.log_z(model, kT=1, method=method, seed=1), naive.log_z(model, 1))


@pytest.mark.parametrize("method", SAMPLED)
@pytest.mark.parametrize("model", [bs.RBM(np.zeros((3, 4)), 0, 0), bs.Ising([[0]], 0.5)])
def test_trivial_models_are_answered(model, method):
    assert_right(bs.log_z(model, kT=1, method=method, seed=1), naive.log_z(model, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kT": 0}, "above 0"),
        ({"method": "best"}, "one of"),
        ({"tol": 0}, "tol"),
        ({"time_limit": -1}, "time_limit"),
        ({"rounds": 3}, "method_used"),
        ({"starts": np.zeros(64)}, "only -1 and 1"),
        ({"starts": [[1, 1], [1]]}, "starts"),
        ({"method": "exact", "model": bs.Ising.sherrington_kirkpatrick(80, seed=1)}, "80"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(bs.InputError, match=message):
        bs.log_z(**{"model": GLASS, "kT": 1} | options)
