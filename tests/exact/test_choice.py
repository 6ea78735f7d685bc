"""`choose`: what it recognises in the couplings, and what it refuses."""

import re
from pathlib import Path

import naive
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import boltzsim as bs
from boltzsim import exact
from boltzsim.core.clock import Deadline, OutOfTime
from boltzsim.core.threads import Workers
from boltzsim.exact import Problem, Solver, TooCostly, choice, ordering
from boltzsim.exact.ordering import find_order
from boltzsim.models.conditional import conditional


def choose(model, *request, **options):
    return exact.choose(problem_of(model), *request, **options)


def problem_of(model):
    ising = model.to_ising()
    return Problem(ising.couplings, ising.fields, np.arange(model.n_units) < model.n_visible, ising.offset)


def limits():
    return Workers(1), Deadline()


def log_z(model, kT=1.0):
    return choose(model, "log_z", 1, 60).log_z([1 / kT], *limits())[0]


def shuffled(model, seed=0):
    order = np.random.default_rng(seed).permutation(model.n_units)
    ising = model.to_ising()
    return bs.Ising(ising.graph[order][:, order], ising.fields[order], ising.offset)


def rbm_log_z(rbm, kT):
    hidden = (np.arange(2**rbm.n_hidden)[:, None] >> np.arange(rbm.n_hidden)) & 1
    inputs = (hidden @ rbm.weights + rbm.visible_bias) / kT
    return logsumexp(hidden @ rbm.hidden_bias / kT + np.logaddexp(0, inputs).sum(axis=1))


@pytest.mark.parametrize("name", naive.small_models())
def test_every_class_of_model(name):
    model = naive.small_models()[name]
    assert log_z(model, 0.8) == pytest.approx(naive.log_z(model, 0.8), abs=1e-12)


@pytest.mark.parametrize("scale", [0.01, 1, 20, 1000])
def test_a_bipartite_model_is_found_in_any_guise(scale):
    rbm = naive.random_rbm(700, 11, np.random.default_rng(0), scale)
    assert choose(shuffled(rbm), "log_z", 1, 60).name == "layer sum"
    assert log_z(shuffled(rbm), 0.9) == pytest.approx(rbm_log_z(rbm, 0.9), rel=1e-12)


def test_the_trap():
    assert log_z(bs.RBM(np.full((1, 100), 6.0), np.full(100, -1.0), [-450.0])) == pytest.approx(50.671535, abs=1e-6)


def test_uncoupled_hidden_units_are_summed_out_of_a_boltzmann_machine():
    rng = np.random.default_rng(1)
    weights = naive.random_couplings(212, rng, 0.2)
    weights[12:, 12:] = 0
    biases = rng.normal(size=212)
    visible = bs.BoltzmannMachine(weights[:12, :12], biases[:12])
    states = naive.all_states(visible)
    hidden = np.logaddexp(0, states @ weights[:12, 12:] + biases[12:]).sum(axis=1)
    expected = logsumexp(hidden - naive.energy(visible, states))
    assert log_z(bs.BoltzmannMachine(weights, biases, 12)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("shape", "options", "width"),
    [
        ((24, 24), {"boundary": "open"}, 24),
        ((20, 90), {"boundary": "open"}, 21),
        ((20, 20), {"boundary": "open", "kind": "triangular"}, 21),
        ((10, 10), {}, 21),
        ((16, 600), {"boundary": "open"}, 17),
        ((4, 4, 30), {"boundary": "open"}, 17),
    ],
)
def test_narrow_orders_are_found_for_shuffled_lattices(shape, options, width):
    model = shuffled(bs.Ising.spin_glass(shape, seed=0, **options))
    order = find_order(problem_of(model))
    assert sorted(order.units) == list(range(model.n_units))
    assert np.diff(order.starts).max() <= width


def test_a_strip_matches_its_transfer_matrix():
    model = bs.Ising.spin_glass((40, 7), seed=2, field=0.2, boundary=("open", "periodic"))
    couplings, spins = model.couplings.toarray(), naive.all_states(bs.Ising(np.zeros((7, 7)))).astype(float)
    logs = np.zeros(len(spins))
    for start in range(0, 280, 7):
        row = slice(start, start + 7)
        if start:
            logs = logsumexp(logs[:, None] + spins @ couplings[start - 7 : start, row] @ spins.T, axis=0)
        logs += (spins @ couplings[row, row] * spins).sum(axis=1) / 2 + 0.2 * spins.sum(axis=1)
    assert log_z(shuffled(model)) == pytest.approx(logsumexp(logs), rel=1e-13)


@pytest.mark.parametrize("shape", ["chain", "tree", "star", "pairs"])
def test_large_forests(shape):
    rng, n = np.random.default_rng(0), 200_000
    children = np.arange(1, n, 2 if shape == "pairs" else 1)
    parents = {"tree": rng.integers(children), "star": 0 * children}.get(shape, children - 1)
    bonds = rng.normal(size=len(children))
    once = sp.csr_array((bonds, (children, parents)), shape=(n, n))
    found = choose(bs.Ising(once + once.T), "moments", 1, 60).moments([1.0], False, *limits())
    assert found["log_z"][0] == pytest.approx(n * np.log(2) + np.log(np.cosh(bonds)).sum(), rel=1e-11)
    assert found["energy"][0] == pytest.approx(-bonds @ np.tanh(bonds), rel=1e-11)
    assert found["energy_variance"][0] == pytest.approx(((bonds / np.cosh(bonds)) ** 2).sum(), rel=1e-11)


@given(st.lists(st.integers(1, 15), min_size=2, max_size=8), st.integers(0, 1000))
def test_parts_add_up(sizes, seed):
    rng = np.random.default_rng(seed)
    parts = [bs.Ising(naive.random_couplings(n, rng), rng.normal(size=n)) for n in sizes]
    whole = bs.Ising(sp.block_diag([part.couplings for part in parts]), np.concatenate([p.fields for p in parts]), 3)
    assert log_z(shuffled(whole)) == pytest.approx(sum(naive.log_z(part, 1) for part in parts) - 3, rel=1e-12)


def test_each_part_gets_its_own_solver():
    parts = [
        bs.Ising.sherrington_kirkpatrick(22, seed=0),
        bs.Ising.lattice((50, 50)),
        naive.random_rbm(90, 14, np.random.default_rng(0)).to_ising(),
        bs.Ising.spin_glass((15, 15), seed=0, boundary="open"),
        bs.Ising([[0]], [2.0]),
    ]
    fields, offset = np.concatenate([part.fields for part in parts]), sum(part.offset for part in parts)
    whole = shuffled(bs.Ising(sp.block_diag([part.graph for part in parts]), fields, offset))
    assert log_z(whole) == pytest.approx(sum(map(log_z, parts)), rel=1e-12)
    assert not choose(whole, "log_z", 1, 60).can_sample


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bs.Ising.sherrington_kirkpatrick(45, seed=0), r"about [\d,]+ s, over the time limit of 60 s.*2\^45"),
        (naive.random_rbm(100, 70, np.random.default_rng(0)), r"years.*2\^70"),
        (bs.Ising.spin_glass((300, 300), seed=0), r"2\^90000 states, and no order"),
        (bs.Ising.sherrington_kirkpatrick(2001, seed=0), r"over 2\^60"),
    ],
)
def test_refusals_state_the_cost(model, message):
    with pytest.raises(TooCostly, match=message):
        choose(model, "log_z", 1, 60)


def test_a_large_random_graph_is_refused_without_a_search(monkeypatch):
    monkeypatch.delattr(ordering, "greedy_order")
    once = sp.triu(sp.random_array((20_000, 20_000), density=2e-4, random_state=np.random.default_rng(0)), 1)
    with pytest.raises(TooCostly, match="no order"):
        choose(bs.Ising(once + once.T), "log_z", 1, 60)


@pytest.mark.parametrize(
    "model", [naive.random_rbm(784, 28, np.random.default_rng(0), 0.1), bs.Ising.sherrington_kirkpatrick(39, seed=0)]
)
def test_a_known_temperature_extends_the_reach(model):
    assert choose(model, "log_z", 1, 60, max_beta=1).seconds <= 60
    with pytest.raises(TooCostly):
        choose(model, "log_z", 1, 60, max_beta=1e4)


def test_the_memory_limit(monkeypatch):
    monkeypatch.setattr(choice, "memory_limit", lambda: 2 * 10**8)
    with pytest.raises(TooCostly, match="GB, over the memory limit"):
        choose(bs.Ising.spin_glass((24, 24), seed=0, boundary="open"), "log_z", 1, 60)


def test_the_stated_reach_fits_the_default_limit():
    for model in bs.Ising.sherrington_kirkpatrick(36, seed=0), bs.Ising.spin_glass((24, 24), seed=0, boundary="open"):
        assert choose(model, "log_z", 1, 60).memory < 4e9


@pytest.mark.parametrize(
    "model", [bs.Ising.sherrington_kirkpatrick(40, seed=0), bs.Ising.spin_glass((23, 60), seed=0, boundary="open")]
)
def test_the_deadline_stops_a_sum(model):
    with pytest.raises(OutOfTime):
        choose(model, "log_z", 1, np.inf).log_z([1.0], Workers(1), Deadline(1e-3))


@pytest.mark.parametrize("couplings", [np.zeros((0, 0)), sp.csr_array((0, 0))], ids=["dense", "sparse"])
def test_a_problem_with_no_units_has_one_state(couplings):
    problem, betas = Problem(couplings, np.zeros(0), np.zeros(0, bool), 3.0), np.array([0.5, 2.0])
    found = exact.choose(problem, "moments", 2, 60, correlations=True).moments(betas, True, *limits())
    expected = {"log_z": -3 * betas, "energy": [3, 3], "energy_variance": [0, 0], "count_up": [[1], [1]]}
    np.testing.assert_equal(found, expected | {"unit_mean": np.zeros((2, 0)), "correlation": np.zeros((2, 0, 0))})
    assert exact.choose(problem, "log_z", 2, 60).log_z(betas, *limits()) == pytest.approx(-3 * betas)
    assert exact.choose(problem, "ground", 1, 60).ground(*limits()).shape == (0,)
    sampler = exact.choose(problem, "sample", 1, 60, n_samples=7)
    assert sampler.sample(1.0, 7, np.random.default_rng(0), *limits()).shape == (7, 0)


@pytest.mark.parametrize("n_hidden", [3, 40])
def test_an_rbm_with_every_visible_unit_clamped(n_hidden):
    rbm = naive.random_rbm(4, n_hidden, np.random.default_rng(0))
    problem = Problem.of(conditional(rbm, 1.0, dict.fromkeys(range(4), 1)))
    inputs = rbm.weights.sum(axis=1) + rbm.hidden_bias
    found = exact.choose(problem, "moments", 1, 60).moments([1.0], False, *limits())
    np.testing.assert_allclose(found["count_up"], [[1]])
    np.testing.assert_allclose(found["unit_mean"][0], np.tanh(inputs / 2), atol=1e-12)
    assert exact.choose(problem, "log_z", 1, 60).log_z([1.0], *limits()) == pytest.approx(np.logaddexp(0, inputs).sum())
    assert (exact.choose(problem, "ground", 1, 60).ground(*limits()) == np.sign(inputs)).all()


def test_a_solver_is_added_by_one_registration(monkeypatch):
    class CurieWeiss(Solver):
        name, size, tasks, seconds, memory = "Curie-Weiss", "n + 1 levels", ("log_z",), 0.0, 0.0

        @classmethod
        def offer(cls, problem, request, seconds_to_beat):
            return cls(problem) if (problem.degrees == len(problem) - 1).all() else None

    monkeypatch.setattr(choice, "SOLVERS", [*choice.SOLVERS, CurieWeiss])
    complete = bs.Ising(1 - np.eye(100))
    assert choose(complete, "log_z", 1, 60).name == "Curie-Weiss"
    assert choose(bs.Ising.lattice((6, 6)), "log_z", 1, 60).name == "closed form"
    with pytest.raises(TooCostly):
        choose(complete, "moments", 1, 60)


def test_planning_stops_at_the_part_that_passes_the_limit():
    part = bs.Ising.sherrington_kirkpatrick(45, seed=0).graph
    with pytest.raises(TooCostly, match=r"2\^45 states, counting only some"):
        choose(bs.Ising(sp.block_diag([part, part])), "log_z", 1, 60)


def test_the_solvers_know_nothing_of_vectors():
    for path in Path(exact.__file__).parent.glob("*.py"):
        assert not re.search(r"kernels\.simd|\b(lane|chunk|strip|scratch|block)s?\b", path.read_text(), re.I), path
