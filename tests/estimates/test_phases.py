"""Models with several phases or stiff groups, against sums over their groups' magnetizations.

Values are compared within 4.5 of their errors: over all comparisons, a false alarm about once in 300 runs.
"""

import warnings

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import logsumexp
from scipy.stats import chisquare

import boltzsim as bs
from benchmarks import calibration, hard_models
from benchmarks.phase_zoo import AVERAGES, solved
from boltzsim.estimates.phases.strata import Strata

CASES = {"first order": hard_models.first_order(), "metamagnet": hard_models.metamagnet()}


def scores(found, truth):
    assert found.status != "failed", found.reason.item()
    return {
        name: abs(found[name] - truth[name]).item() / found[f"{name}_err"].item() for name in truth.keys() & AVERAGES
    }


@pytest.mark.parametrize("name", CASES)
def test_a_light_phase_enters_every_average(name):
    case = CASES[name]
    found = bs.thermodynamics(case.model, kT=case.kT, method="ais", rounds=7, seed=1)
    assert max(scores(found, case.truth).values()) < 4.5
    assert found.heat_capacity_err < 0.1 * found.heat_capacity


def test_without_strata_that_comparison_fails(monkeypatch):
    monkeypatch.setattr(Strata, "update", lambda *arguments: None)
    case = CASES["first order"]
    found = bs.thermodynamics(case.model, kT=case.kT, method="ais", rounds=7, seed=1)
    assert scores(found, case.truth)["heat_capacity"] > 20


@pytest.mark.parametrize(("method", "rounds"), [("ais", 8), ("tempering", 9)])
def test_an_rbm_with_a_light_mode(method, rounds):
    found = bs.thermodynamics(hard_models.light_rbm().model, kT=1, method=method, rounds=rounds, seed=1)
    assert scores(found, {"heat_capacity": 10.157})["heat_capacity"] < 4.5 and found.heat_capacity_err < 0.3


def test_integration_weighs_two_equal_wells():
    model = hard_models.equal_wells(14).model
    found = bs.thermodynamics(model, kT=3.5, method="integration", rounds=7, seed=1)
    assert abs(found.magnetization) < 4.5 * found.magnetization_err and abs(found.magnetization) < 0.5
    assert found.abs_magnetization > 0.8


def test_a_one_hot_group_beside_a_warm_glass_is_drawn_in_its_shares():
    """A false alarm once in 10,000 runs."""
    glass, costs = bs.Ising.sherrington_kirkpatrick(100, seed=1, field=0.5).to_boltzmann_machine(), np.arange(4.0)
    model = bs.BoltzmannMachine(block_diag(glass.weights, -100 * (1 - np.eye(4))), np.r_[glass.biases, 50 - costs])
    counts = bs.sample(model, kT=2, n=2000, seed=1).state.values[:, -4:].sum(axis=0)
    assert chisquare(counts, 2000 * np.exp(-costs / 2 - logsumexp(-costs / 2))).pvalue > 1e-4


def test_an_rbm_of_three_memories_is_right_through_its_melting():
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (3, 120))
    rbm = bs.RBM(2 * signs, -1, -np.logaddexp(0, 2 * signs - 1).sum(axis=1) + 120 * np.logaddexp(0, -1))
    kT = [0.9, 1, 1.1, 1.5]
    found = bs.thermodynamics(rbm, kT=kT, method="ais", rounds=8, seed=1)
    for one in kT:
        assert max(scores(found.sel(kT=one), solved(rbm, one).truth).values()) < 4.5


def test_starts_reach_both_terms_of_a_divergence():
    model, kT, planted = hard_models.wishart()
    uniform = bs.Ising(np.zeros((200, 200)))
    found = bs.kl_divergence(model, uniform, kT=kT, starts=planted, method="ais+exact", rounds=14, seed=1)
    assert abs(found.kl - 136.55) < 4.5 * found.kl_err + 0.01 < 0.5


def test_a_cell_that_two_phases_share_is_weighed_in_both():
    """A rigid pair can sit either way. Its two phases differ in so few units that their cells join."""
    case = calibration.case_of("heavy_tailed_tree", 0)
    with warnings.catch_warnings(action="ignore"):
        runs = [bs.thermodynamics(case.model, kT=case.kT, method="integration", rounds=6, seed=k) for k in range(8)]
    scores = [abs(run.log_z - case.truth["log_z"]) / run.log_z_err for run in runs if run.status != "failed"]
    assert len(scores) >= 2 and max(scores) < 4.5


def test_a_cell_whose_run_covers_a_corner_of_it_does_not_overrule_unmixed_chains():
    """The triangular antiferromagnet's ground states are one phase, too wide to be annealed from one set of means."""
    key = "frustrated_triangles", 5
    runs = [calibration.trials(key, ["tempering"] * 4, ["thermodynamics"], rounds=rounds) for rounds in (6, 10)]
    scores = [row["score"] for rows in runs for row in rows if row.get("quantity") == "log_z"]
    assert len(scores) >= 4 and max(scores) < 4.5
