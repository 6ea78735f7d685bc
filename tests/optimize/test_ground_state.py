import signal
import threading

import naive
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import boltzsim as bs
from boltzsim.models.conditional import conditional
from boltzsim.optimize.simulated_annealing import SimulatedAnnealing


def lowest(model):
    return naive.energy(model, naive.all_states(model)).min()


@pytest.mark.parametrize("method", ["auto", "annealing"])
@pytest.mark.parametrize("name", naive.small_models())
def test_every_class_of_model(name, method):
    model = naive.small_models()[name]
    found = bs.ground_state(model, method=method, rounds=3 if method == "annealing" else None, seed=0)
    assert float(found.energy) == pytest.approx(lowest(model), abs=1e-12)
    assert float(found.energy) == pytest.approx(naive.energy(model, found.state.values), abs=1e-12)
    assert found.state.dtype == np.int8 and set(found.state.values) <= set(model.values)
    assert bool(found.proven) == (method == "auto") == (found.method_used == "exact")


@given(n=st.integers(1, 12), density=st.sampled_from([0, 0.2, 1]), seed=st.integers(0, 10**6))
def test_annealing_solves_small_models(n, density, seed):
    rng = np.random.default_rng(seed)
    model = bs.Ising(naive.random_couplings(n, rng, density=density), rng.normal(size=n), rng.normal())
    assert float(bs.ground_state(model, rounds=5, seed=seed).energy) == pytest.approx(lowest(model), abs=1e-12)


def hard_cases():
    rng = np.random.default_rng(0)
    return {
        "grid": bs.Ising.spin_glass((14, 14), seed=0, boundary="open", field=0.1),
        "dense": bs.Ising.sherrington_kirkpatrick(28, seed=0),
        "rbm": naive.random_rbm(300, 16, rng),
        "trap": bs.RBM(np.full((1, 100), 6.0), np.full(100, -1.0), [-450.0]),
    }


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("name", hard_cases())
def test_annealing_reaches_the_proven_energy_at_any_scale(name, scale):
    ising = hard_cases()[name].to_ising()
    model = bs.Ising(ising.couplings * scale, ising.fields * scale, ising.offset * scale)
    proven = bs.ground_state(model, method="exact", time_limit=60)
    found = bs.ground_state(model, method="annealing", target=proven.energy, rounds=14, seed=0)
    assert float(found.energy) == pytest.approx(float(proven.energy), rel=1e-12)
    assert found.rounds < 14 and not found.proven


@pytest.mark.parametrize(
    "model",
    [bs.Ising.sherrington_kirkpatrick(333, seed=0, field=0.2), naive.random_rbm(400, 330, np.random.default_rng(0))],
)
def test_dense_models_end_in_a_local_minimum_with_the_energy_they_report(model):
    annealing, ising = SimulatedAnnealing(conditional(model, 0)), model.to_ising()
    energy, spins = annealing.run(100, np.random.default_rng(0), lambda: None)
    assert energy + ising.offset == pytest.approx(model.energy(model.from_spins(spins)), rel=1e-12)
    assert (spins * (ising.couplings @ spins + ising.fields)).min() > -1e-4


def test_chains_share_their_best_regions():
    """No single chain gets all of 300 separate glasses right."""
    parts = [bs.Ising.spin_glass((4, 4), seed=seed) for seed in range(300)]
    model = bs.Ising(sp.block_diag([part.couplings for part in parts]))
    found = bs.ground_state(model, rounds=5, seed=0)
    assert float(found.energy) == pytest.approx(float(bs.ground_state(model, method="exact").energy), rel=1e-12)


def test_a_hopfield_net_falls_into_a_pattern():
    net = bs.Hopfield(np.random.default_rng(0).choice([-1, 1], (3, 400)), rule="projection")
    found = bs.ground_state(net, rounds=4, seed=0)
    assert abs(net.patterns @ found.state.values.astype(int)).max() == 400


def test_an_unfrustrated_model_is_proven_at_any_size():
    signs = np.random.default_rng(0).choice([-1, 1], 40**3)
    gauge = sp.diags_array(signs.astype(float))
    couplings = gauge @ abs(bs.Ising.spin_glass((40, 40, 40), seed=0).couplings) @ gauge
    fields = np.zeros(len(signs))
    fields[[5, 77]] = -signs[[5, 77]]
    found = bs.ground_state(bs.Ising(couplings, fields))
    assert found.proven and (found.state == -signs).all()
    fields[77] *= -1
    with pytest.raises(bs.InputError, match="out of reach"):
        bs.ground_state(bs.Ising(couplings, fields), method="exact")


@pytest.mark.parametrize(
    "model", [bs.Ising.spin_glass((8, 8, 8), seed=0), bs.Ising.sherrington_kirkpatrick(400, seed=0)]
)
def test_a_timed_run_repeats_on_any_number_of_threads(model):
    first = bs.ground_state(model, time_limit=0.1, threads=2)
    for threads in 1, 5:
        again = bs.ground_state(
            model, method=first.method_used, rounds=first.rounds, seed=first.attrs["seed"], threads=threads
        )
        assert again.equals(first)


def test_a_target_stops_the_same_round_on_any_number_of_threads():
    model = bs.Ising.spin_glass((8, 8, 8), seed=0)
    target = bs.ground_state(model, rounds=4, seed=0).energy
    one, many = (bs.ground_state(model, target=target, seed=0, time_limit=100, threads=threads) for threads in (1, 12))
    assert one.equals(many) and one.energy == target and one.rounds <= 4


def test_an_unreachable_target_ends_in_a_proof():
    found = bs.ground_state(bs.Ising.spin_glass((7, 7), seed=0), target=-1e9, time_limit=100)
    assert found.proven


def test_there_is_an_answer_however_short_the_time():
    found = bs.ground_state(bs.Ising.spin_glass((8, 8, 8), seed=0), time_limit=1e-9)
    assert found.rounds == 1 and found.energy < -700


def test_ctrl_c_ends_an_endless_search():
    model = bs.Ising.spin_glass((8, 8, 8), seed=0)
    bs.ground_state(model, rounds=1)
    threading.Timer(0.3, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        bs.ground_state(model, rounds=60, threads=2)


def test_labels_are_kept():
    found = bs.ground_state(bs.Ising(np.zeros((3, 3)), [1, -1, 1], labels=["x10", "x2", "x1"]))
    assert found.state.to_series().to_dict() == {"x10": 1, "x2": -1, "x1": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "tabu"}, "method must be"),
        ({"rounds": 0}, "rounds must be"),
        ({"rounds": 1000}, "60 or fewer"),
        ({"target": np.nan}, "target must be finite"),
        ({"time_limit": 0}, "time_limit must be"),
        ({"time_limit": np.inf, "method": "annealing"}, "never end"),
        ({"time_limit": np.inf}, "out of reach"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(bs.InputError, match=message):
        bs.ground_state(bs.Ising.spin_glass((10, 10, 10), seed=0), **options)


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("G1.txt", 11624),
        ("G11.txt", 564),
        ("G14.txt", 3062),
        ("G48.txt", 6000),
        ("g05_60.0", 536),
        ("t2g10_5555", 6049461),
    ],
)
def test_known_cuts(data, name, cut):
    model = bs.read_model(data / "instances" / name, format="maxcut")
    target = -model.couplings.sum() / 2 - 2 * cut
    assert bs.ground_state(model, target=target, time_limit=60, seed=0).energy <= target


def test_a_dense_unfrustrated_model_is_proven_too():
    found = bs.ground_state(bs.Ising(1 - np.eye(2100), -1))
    assert found.proven and (found.state == -1).all()
