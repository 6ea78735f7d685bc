"""The closed form against published values, exact densities of states, and elimination."""

import numpy as np
import pytest
import scipy.sparse as sp

import boltzsim as bs
from boltzsim.core.clock import Deadline
from boltzsim.core.threads import Workers
from boltzsim.exact import choose
from boltzsim.exact.elimination import Elimination
from boltzsim.exact.ordering import find_order
from boltzsim.exact.solver import Problem, Request
from boltzsim.exact.torus import Torus, torus_shape

TC = 2 / np.log(1 + np.sqrt(2))
REQUEST = Request("moments", 1, 0)


def problem_of(model):
    return Problem(model.couplings, model.fields, np.ones(model.n_units, bool))


def moments(solver, kT):
    return solver.moments(1 / np.array(kT), False, Workers(1), Deadline())


def closed_form(model, kT):
    problem = problem_of(model)
    return moments(Torus(problem, REQUEST, torus_shape(problem)), kT)


@pytest.mark.parametrize(
    ("side", "log_z", "heat_capacity"), [(16, 238.642256635133, 1.4987049594), (32, 952.648079548543, 1.8467675900)]
)
def test_at_the_critical_point(side, log_z, heat_capacity):
    solver = choose(problem_of(bs.Ising.lattice((side, side))), "moments", 3, 60)
    found = moments(solver, [TC, TC * (1 - 1e-15), TC * (1 + 1e-15)])
    np.testing.assert_allclose(found["log_z"], log_z, rtol=1e-13)
    np.testing.assert_allclose(found["energy_variance"] / (TC * side) ** 2, heat_capacity, rtol=1e-10)


@pytest.mark.parametrize(("shape", "coupling"), [((5, 5), 1), ((5, 8), 2.5), ((9, 6), 1), ((6, 8), -1)])
def test_against_elimination(shape, coupling):
    model = bs.Ising.lattice(shape, coupling)
    kT = abs(coupling) * np.concatenate([np.geomspace(0.2, 3e4, 40), [TC, 0.41, 0.42]])
    problem = problem_of(model)
    expected, found = moments(Elimination(problem, REQUEST, find_order(problem)), kT), closed_form(model, kT)
    np.testing.assert_allclose(found["log_z"], expected["log_z"], rtol=1e-13)
    np.testing.assert_allclose(found["energy"], expected["energy"], rtol=1e-9)
    np.testing.assert_allclose(found["energy_variance"], expected["energy_variance"], rtol=1e-8)


def test_extreme_temperatures():
    found = closed_form(bs.Ising.lattice((10, 10)), [1e-200, 0.05, 1e200])
    np.testing.assert_allclose(found["log_z"], [2e202, 4000 + np.log(2), 100 * np.log(2)], rtol=1e-14)
    np.testing.assert_allclose(found["energy_variance"], [0, 100 * 64 * np.exp(-160), 200], rtol=1e-12)


def test_against_the_density_of_states(data):
    log_counts = np.load(data / "exact/ising-entropies.npz")["128"]
    energies, kT = 4.0 * np.arange(len(log_counts)) - 2 * 128**2, [1.0, 2.2, TC, 2.3, 5.0]
    found = closed_form(bs.Ising.lattice((128, 128)), kT)
    for k, temperature in enumerate(kT):
        logs = log_counts - energies / temperature
        weights = np.exp(logs - logs.max())
        assert found["log_z"][k] == pytest.approx(logs.max() + np.log(weights.sum()), rel=1e-13)
        assert found["energy_variance"][k] == pytest.approx(np.cov(energies, aweights=weights, ddof=0), rel=1e-8)


def test_a_shuffled_torus_is_recognised():
    order = np.random.default_rng(0).permutation(7 * 30)
    assert torus_shape(problem_of(bs.Ising(bs.Ising.lattice((30, 7)).couplings[order][:, order]))) == (7, 30)


def rewired_torus():
    couplings = bs.Ising.lattice((8, 8)).couplings.toarray()
    for (i, j), value in {(27, 28): 0, (44, 45): 0, (27, 44): 1, (28, 45): 1}.items():
        couplings[i, j] = couplings[j, i] = value
    return bs.Ising(couplings)


@pytest.mark.parametrize(
    "model",
    [
        bs.Ising.lattice((8, 8), field=1e-9),
        bs.Ising.lattice((8, 8), boundary=("periodic", "antiperiodic")),
        bs.Ising.lattice((7, 8), coupling=-1),
        bs.Ising(sum(sp.eye_array(64, k=k) for k in (1, -1, 63, -63, 8, -8, 56, -56))),
        bs.Ising(sum(sp.eye_array(64, k=k) for k in (1, -1, 63, -63, 2, -2, 62, -62))),
        rewired_torus(),
    ],
    ids=["field", "antiperiodic", "frustrated", "helical", "ring", "rewired"],
)
def test_near_misses_are_not_taken_for_a_torus(model):
    assert torus_shape(problem_of(model)) is None
