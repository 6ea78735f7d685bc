"""Each solver against a plain list of all states."""

import naive
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

import boltzsim as bs
from boltzsim.core.clock import Deadline
from boltzsim.core.threads import Workers
from boltzsim.exact import elimination
from boltzsim.exact.elimination import Elimination
from boltzsim.exact.enumeration import Enumeration
from boltzsim.exact.layer_sum import LayerSum, find_layer
from boltzsim.exact.ordering import MAX_WIDTH
from boltzsim.exact.parts import Parts
from boltzsim.exact.solver import Problem, Request
from boltzsim.kernels.graphs.min_fill import greedy_order

REQUEST = Request("moments", 1, np.inf, correlations=True)
BUILDERS = {
    "enumeration": lambda problem: Enumeration(problem, REQUEST),
    "layer": lambda problem: LayerSum(problem, REQUEST, find_layer(problem)),
    "elimination": lambda problem: Elimination(problem, REQUEST, greedy_order(problem.graph, MAX_WIDTH)),
}
each_solver = pytest.mark.parametrize("kind", BUILDERS)


def limits(threads=1):
    return Workers(threads), Deadline()


def problem_of(model):
    ising = model.to_ising()
    return Problem(ising.couplings, ising.fields, np.arange(model.n_units) < model.n_visible, ising.offset)


def listed(model, beta):
    """Every average, by listing the states."""
    states = naive.all_states(model)
    spins, energies = np.where(states > 0, 1.0, -1.0), naive.energy(model, states)
    excess = energies - energies.min()
    weights = np.exp(-beta * excess)
    p, up = weights / weights.sum(), (spins[:, : model.n_visible] > 0).sum(axis=1)
    return {
        "log_z": np.log(weights.sum()) - beta * energies.min(),
        "energy": p @ energies,
        "energy_variance": p @ (excess - p @ excess) ** 2,
        "unit_mean": p @ spins,
        "correlation": spins.T * p @ spins,
        "count_up": np.bincount(up, p),
    }


def assert_solves(solver, model, betas):
    found = solver.moments(betas, True, *limits())
    log_z = solver.log_z(betas, *limits())
    for k, beta in enumerate(betas):
        expected = listed(model, beta)
        assert found.keys() == expected.keys()
        assert log_z[k] == pytest.approx(expected["log_z"], rel=1e-12, abs=1e-11)
        assert found["energy_variance"][k] == pytest.approx(expected.pop("energy_variance"), rel=1e-8, abs=1e-24)
        np.testing.assert_allclose(found["count_up"][k], expected.pop("count_up"), rtol=0, atol=5e-11)
        for name, value in expected.items():
            np.testing.assert_allclose(found[name][k], value, rtol=1e-11, atol=1e-9, err_msg=name)
    lowest = naive.energy(model, naive.all_states(model)).min()
    ground = model.from_spins(solver.ground(*limits()))
    assert naive.energy(model, ground) == pytest.approx(lowest, rel=1e-13, abs=1e-13)


def random_machine(n, density, seed, scale=1.0):
    rng = np.random.default_rng(seed)
    weights = naive.random_couplings(n, rng, scale, density)
    return bs.BoltzmannMachine(weights, rng.normal(0, scale, n), int(rng.integers(1, n + 1)), scale * rng.normal())


@each_solver
@given(n=st.integers(1, 14), density=st.sampled_from([0, 0.2, 0.5, 1]), seed=st.integers(0, 10**6))
def test_random_models_from_hot_to_very_cold(kind, n, density, seed):
    model = random_machine(n, density, seed)
    assert_solves(BUILDERS[kind](problem_of(model)), model, [1e-3, 1.0, 30.0, 1e4])


@each_solver
def test_many_batches_and_wide_tables(kind):
    model = random_machine(18, 0.9, 1)
    solver = BUILDERS[kind](problem_of(model))
    solver._batch = solver._tally_batch = 3
    assert_solves(solver, model, [0.7, 2000.0])


@each_solver
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_scaling_energy_and_temperature_together_changes_nothing(kind, scale):
    plain, scaled = (BUILDERS[kind](problem_of(random_machine(12, 0.5, 2, size))) for size in (1, scale))
    expected, found = plain.moments([2.0], True, *limits()), scaled.moments([2 / scale], True, *limits())
    for name, value in expected.items():
        power = {"energy": 1, "energy_variance": 2}.get(name, 0)
        np.testing.assert_allclose(found[name] / scale**power, value, rtol=1e-10, atol=1e-12)
    assert (plain.ground(*limits()) == scaled.ground(*limits())).all()


@each_solver
def test_degenerate_frustrated_model_keeps_its_tiny_variance(kind):
    model = bs.Ising.lattice((3, 4), coupling=-1000, kind="triangular")
    solver = BUILDERS[kind](problem_of(model))
    assert_solves(solver, model, [1e-3, 1.0, 100.0])
    variance = listed(model, 0.01)["energy_variance"]
    assert 0 < variance < 1e-8
    assert solver.moments([0.01], False, *limits())["energy_variance"][0] == pytest.approx(variance, rel=1e-8, abs=0)


@each_solver
@pytest.mark.parametrize("n", [1, 4, 12])
def test_no_visible_units(kind, n):
    model = random_machine(n, 0.5, 6)
    problem = problem_of(model)
    solver = BUILDERS[kind](Problem(problem.couplings, problem.fields, np.zeros(n, bool), problem.offset))
    found = solver.moments([0.7], True, *limits())
    for name, value in (listed(model, 0.7) | {"count_up": [1]}).items():
        np.testing.assert_allclose(found[name][0], value, rtol=1e-11, atol=1e-12, err_msg=name)
    plain = BUILDERS[kind](problem)
    assert naive.energy(model, model.from_spins(solver.ground(*limits()))) == pytest.approx(
        naive.energy(model, model.from_spins(plain.ground(*limits())))
    )
    assert solver.sample(1.0, 5, np.random.default_rng(0), *limits()).shape == (5, n)


def test_elimination_in_segments(monkeypatch):
    monkeypatch.setattr(elimination, "SEGMENT_ENTRIES", 40)
    model = bs.Ising.spin_glass((3, 5), seed=1, field=0.3)
    solver = BUILDERS["elimination"](problem_of(model))
    assert len(solver._segments) > 4
    assert_solves(solver, model, [1.0])


def in_parts():
    rng = np.random.default_rng(3)
    shuffle = rng.permutation(9)
    couplings = sp.block_diag([naive.random_couplings(3, rng) for _ in BUILDERS]).toarray()[shuffle][:, shuffle]
    model = bs.BoltzmannMachine(couplings, rng.normal(size=9), 5, 2.0)
    problem = problem_of(model)
    groups = [np.flatnonzero(shuffle // 3 == k) for k in range(3)]
    parts = [(units, build(problem.subset(units))) for units, build in zip(groups, BUILDERS.values(), strict=True)]
    return model, Parts(problem, REQUEST, parts)


def test_parts_combine():
    model, solver = in_parts()
    assert_solves(solver, model, [0.5, 50.0])


def fit_of_histogram(spins, model, kT):
    """The p-value of a chi-squared test over all states, with the rare ones pooled."""
    expected = naive.probabilities(model, kT) * len(spins)
    counts = np.bincount(naive.state_index(spins), minlength=len(expected))
    rare = expected < 10
    expected, counts = (
        np.append(expected[~rare], expected[rare].sum() + 1e-9),
        np.append(counts[~rare], counts[rare].sum()),
    )
    return chi2.sf(((counts - expected) ** 2 / expected).sum(), len(counts) - 1)


@pytest.mark.parametrize("kind", [*BUILDERS, "parts"])
def test_samples_follow_the_distribution(kind):
    """Each case raises a false alarm once in 10,000 seeds, and notices a temperature that is 10% off."""
    model = random_machine(13, 0.9, 4)
    model, solver = in_parts() if kind == "parts" else (model, BUILDERS[kind](problem_of(model)))
    spins = solver.sample(1.0, 100_000, np.random.default_rng(0), *limits())
    assert spins.dtype == np.int8 and set(np.unique(spins)) == {-1, 1}
    assert fit_of_histogram(spins, model, 1.0) > 1e-4
    assert fit_of_histogram(spins[:20_000], model, 1.0) > 1e-4
    assert fit_of_histogram(spins, model, 1.1) < 1e-4


@each_solver
def test_very_cold_samples_cover_the_ground_states_evenly(kind):
    model = bs.Ising.lattice((3, 4), coupling=-1000, kind="triangular")
    spins = BUILDERS[kind](problem_of(model)).sample(1.0, 20_000, np.random.default_rng(0), *limits())
    assert fit_of_histogram(spins, model, 1.0) > 1e-4


def test_enumeration_weighs_degenerate_ground_states_at_any_temperature():
    model = bs.Ising(np.eye(7) - 1)
    spins = BUILDERS["enumeration"](problem_of(model)).sample(1e20, 20_000, np.random.default_rng(0), *limits())
    assert fit_of_histogram(spins, model, 0.01) > 1e-4


@each_solver
def test_threads_do_not_change_the_bits(kind):
    solver = BUILDERS[kind](problem_of(random_machine(21, 0.95, 5)))
    solver._batch = 16

    def results(threads):
        samples = solver.sample(1.0, 3000, np.random.default_rng(0), *limits(threads))
        return samples, solver.log_z([1.0], *limits(threads)), solver.moments([1.0], False, *limits(threads))

    np.testing.assert_equal(results(1), results(3))
