import pickle

import naive
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import boltzsim as bs

MODELS = naive.small_models()
PAIR = np.array([[0, 1.0], [1, 0]])


@pytest.mark.parametrize(
    "model",
    [
        bs.Ising(2 * PAIR, [0.5, -1]),
        bs.Ising(sp.coo_matrix(2 * PAIR), [0.5, -1]),
        bs.BoltzmannMachine(8 * PAIR, [-3, -6], offset=-2.5),
        bs.Ising(2 * PAIR, [0.5, -1]).to_boltzmann_machine(),
        bs.BoltzmannMachine(8 * PAIR, [-3, -6], offset=-2.5).to_ising(),
    ],
)
def test_two_spins_have_the_energies_worked_out_on_paper(model):
    # E = -2 s t - s / 2 + t, for (s, t) = (-, -), (+, -), (-, +), (+, +).
    assert model.energy(naive.all_states(model)).tolist() == [-2.5, 0.5, 3.5, -1.5]


def test_the_same_two_spins_as_an_rbm_differ_only_by_the_offset():
    rbm = bs.RBM([[8]], [-3], [-6])
    assert (rbm.energy(naive.all_states(rbm)) - 2.5).tolist() == [-2.5, 0.5, 3.5, -1.5]


@given(st.integers(0, 10**6), st.sampled_from(list(MODELS)))
def test_energies_match_a_double_loop_and_survive_conversion(seed, kind):
    model = naive.small_models(seed)[kind]
    states = naive.all_states(model)
    expected = naive.energy(model, states)
    for form in (model, model.to_ising(), model.to_boltzmann_machine(), model.to_boltzmann_machine(2).to_ising()):
        np.testing.assert_allclose(form.energy(naive.all_states(form)), expected, atol=1e-12)
    assert model.to_boltzmann_machine().n_visible == model.n_visible


@pytest.mark.parametrize("model", [*MODELS.values(), bs.Ising.lattice((3, 3), labels=list("abcdefghi"))])
def test_models_are_values(model):
    copy = pickle.loads(pickle.dumps(model))
    assert copy == model and hash(copy) == hash(model) and copy != naive.small_models(1)["ising"]
    with pytest.raises(AttributeError, match="immutable"):
        model.labels = None
    for array in copy.arguments().values():
        if hasattr(array, "shape"):
            with pytest.raises(ValueError, match="read-only"):
                (array.data if sp.issparse(array) else array)[0] = 1


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_a_model_shares_no_array_with_its_maker_or_its_reader():
    couplings, lattice = PAIR.copy(), bs.Ising.lattice(5)
    model = bs.Ising(couplings)
    couplings *= 2
    assert model.couplings[0, 1] == 1
    lattice.couplings.resize(6, 6)
    assert lattice == bs.Ising.lattice(5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bs.Ising([[0, 1], [0, 0]]), r"symmetric.*M \+ M.T"),
        (lambda: bs.Ising(sp.csr_array([[0, 1], [0, 0]])), "symmetric"),
        (lambda: bs.Ising(np.eye(2)), "zero diagonal"),
        (lambda: bs.Ising(PAIR * np.nan), "finite"),
        (lambda: bs.Ising(sp.csr_array([[0, np.inf], [np.inf, 0]])), "finite"),
        (lambda: bs.Ising(PAIR, [0, np.inf]), r"fields\[1\] is inf"),
        (lambda: bs.Ising(PAIR, [1, 2, 3]), r"shape \(2,\)"),
        (lambda: bs.Ising(PAIR * 1j), "real numbers"),
        (lambda: bs.Ising(np.zeros((2, 3))), "square"),
        (lambda: bs.Ising(PAIR, labels=["a", 1]), "all strings or all integers"),
        (lambda: bs.Ising(PAIR, labels=["a", "a"]), "repeated"),
        (lambda: bs.Ising(PAIR).energy([0, 1]), "only -1 and 1"),
        (lambda: bs.BoltzmannMachine(PAIR, [0, 0], 3), "only 2 units"),
        (lambda: bs.RBM(np.ones((3, 2)), np.ones(3), np.ones(2)), "weights.T"),
        (lambda: bs.Hopfield([[1, 0, -1]]), "only 0 and 1"),
        (lambda: bs.Hopfield([[1, 0]], "oja"), "one of"),
        (lambda: bs.DBN([MODELS["rbm"], MODELS["rbm"]]), "2 hidden units"),
        (lambda: bs.Ising.lattice((3, 4), kind="honeycomb"), "even length"),
        (lambda: bs.Ising.lattice((10**6, 10**6)), "over the limit"),
        (lambda: bs.Ising.lattice((3, 3), boundary=["open"]), "each of the 2 axes"),
        (lambda: MODELS["rbm"].p_hidden([0, 0, 0, 0], kT=0), "above 0"),
    ],
)
def test_bad_models_are_refused_with_the_cause(build, message):
    with pytest.raises(bs.InputError, match=message):
        build()


@pytest.mark.parametrize(("shape", "kT", "log_z"), [((2, 2), 1, 8.695158), ((4, 4), 2.5, 14.561093)])
def test_tori_have_their_known_partition_functions(shape, kT, log_z):
    assert naive.log_z(bs.Ising.lattice(shape), kT) == pytest.approx(log_z, abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "degree", "triangles"), [("square", 4, 0), ("triangular", 6, 96), ("honeycomb", 3, 0)]
)
def test_lattices_have_their_neighbours(kind, degree, triangles):
    bonds = bs.Ising.lattice((6, 8), kind=kind).couplings.toarray()
    assert (bonds.sum(axis=1) == degree).all()
    assert np.trace(bonds @ bonds @ bonds) == 6 * triangles


def test_boundaries_act_on_their_own_axis_and_sites_are_in_c_order():
    bonds = bs.Ising.lattice((3, 4), 2, boundary=["open", "antiperiodic"]).couplings.toarray()
    assert {site: bond for site, bond in enumerate(bonds[0]) if bond} == {1: 2, 3: -2, 4: 2}


def test_one_seed_gives_the_same_bonds_whatever_the_field_and_boundary():
    closed = bs.Ising.spin_glass((4, 5), seed=3).couplings.toarray()
    opened = bs.Ising.spin_glass((4, 5), seed=3, boundary="open", field=0.3).couplings.toarray()
    assert np.count_nonzero(opened) == 62 and (opened == closed * (opened != 0)).all()
    assert set(bs.Ising.spin_glass((4, 5), "bimodal", seed=3).couplings.data) == {-1, 1}


def test_sherrington_kirkpatrick_couplings_have_variance_one_over_n():
    upper = bs.Ising.sherrington_kirkpatrick(200, seed=1).couplings[np.triu_indices(200, 1)]
    assert 200 * upper.var() == pytest.approx(1, abs=4 * np.sqrt(2 / len(upper)))


def test_hopfield_rules_follow_their_definitions():
    patterns, n = np.random.default_rng(0).choice([-1, 1], (3, 7)), 7
    storkey = np.zeros((n, n))
    for xi in patterns:
        without = np.array([[storkey[i] @ xi - storkey[i, j] * xi[j] for j in range(n)] for i in range(n)])
        storkey = (storkey + (np.outer(xi, xi) - xi[:, None] * without.T - without * xi) / n) * (1 - np.eye(n))
    expected = {
        "hebb": patterns.T @ patterns / n,
        "storkey": storkey,
        "projection": np.linalg.pinv(patterns) @ patterns,
    }
    for rule, couplings in expected.items():
        for coded in (patterns, patterns > 0):
            np.testing.assert_allclose(bs.Hopfield(coded, rule).couplings, couplings * (1 - np.eye(n)), atol=1e-12)


def test_300_int8_patterns_do_not_overflow():
    assert bs.Hopfield(np.ones((300, 4), np.int8)).couplings[0, 1] == 75


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("dtype", [bool, np.uint8, float])
def test_rbm_conditionals_and_free_energy_match_the_joint_energy(scale, dtype):
    rbm, kT = naive.random_rbm(3, 2, np.random.default_rng(0), scale), 0.7
    states = naive.all_states(rbm).reshape(4, 8, 5)
    logs = -naive.energy(rbm, states) / kT
    visible, hidden = states[0, :, :3].astype(dtype), states[:, 0, 3:].astype(dtype)
    np.testing.assert_allclose(rbm.free_energy(visible, kT=kT), -kT * logsumexp(logs, axis=0))
    np.testing.assert_allclose(
        rbm.p_hidden(visible, kT=kT), np.exp(logs - logsumexp(logs, axis=0)).T @ hidden, atol=1e-12
    )
    given_hidden = np.exp(logs - logsumexp(logs, axis=1, keepdims=True))
    np.testing.assert_allclose(rbm.p_visible(hidden, kT=[kT, 1])[0], given_hidden @ visible, atol=1e-12)
