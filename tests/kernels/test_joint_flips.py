"""Joint flips of stiff groups, against enumeration."""

import histograms
import naive
import numpy as np
import pytest
from scipy.linalg import block_diag

import boltzsim as bs
from boltzsim.core.threads import Workers
from boltzsim.models.conditional import conditional
from boltzsim.samplers.replicas import Replicas
from boltzsim.samplers.system import System


def stiff_model(penalty):
    """Five units of which one is on, a tied pair and a free unit, with soft couplings between all."""
    rng = np.random.default_rng(0)
    soft = np.triu(rng.normal(0, 0.7, (8, 8)), 1)
    stiff = penalty * block_diag(-2 * (1 - np.eye(5)), 2 * (1 - np.eye(2)), 0)
    return bs.BoltzmannMachine(stiff + soft + soft.T, penalty * np.r_[np.ones(5), -1, -1, 0] + rng.normal(size=8))


def swept(model, joint):
    system = System(conditional(model, 1.0))
    betas = np.full((8000, 1), system.betas(np.ones(1))[0])
    stiff_from = 2 / betas[0, 0] if joint else np.inf
    replicas = Replicas(system, betas, np.random.default_rng(1), Workers(1), stiff_from=stiff_from)
    replicas.set_states(np.tile(np.int8([1, -1, -1, -1, -1, 1, 1, 1]), (8000, 1)))
    replicas.sweep(60)
    return model.from_spins(replicas.states()[0]), system.scale * replicas.energies()[:, 0] + system.offset


@pytest.mark.parametrize("penalty", [30, 3000])
def test_chains_from_one_state_reach_the_distribution_and_keep_their_energies(penalty):
    model = stiff_model(penalty)
    states, energies = swept(model, joint=True)
    assert histograms.p_value(model, 1, states) > histograms.FALSE_ALARM
    assert energies == pytest.approx(naive.energy(model, states), abs=1e-4 * penalty)


def test_single_flips_do_not():
    model = stiff_model(30)
    assert histograms.p_value(model, 1, swept(model, joint=False)[0]) < histograms.FALSE_ALARM
