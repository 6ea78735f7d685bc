"""Sampled values are compared within 5.5 of their errors: over all comparisons, a false alarm once in 500 runs."""

import naive
import numpy as np
import pytest

import boltzsim as bs

MODELS = naive.small_models()
OBSERVE = {"pair": lambda states: 3 * states[..., :2]}


def by_enumeration(model, kT, allowed=slice(None)):
    states, p = naive.all_states(model)[allowed].astype(float), naive.probabilities(model, kT)[allowed]
    log_z, p = naive.log_z(model, kT) + np.log(p.sum()), p / p.sum()
    energy, m = naive.energy(model, states), np.where(states[:, : model.n_visible] > 0, 1, -1).mean(axis=1)
    pair = OBSERVE["pair"](states)
    return {
        "log_z": log_z,
        "free_energy": -kT * log_z,
        "energy": p @ energy,
        "entropy": -p @ np.log(p),
        "heat_capacity": p @ (energy - p @ energy) ** 2 / kT**2,
        "magnetization": p @ m,
        "abs_magnetization": p @ abs(m),
        "susceptibility": model.n_visible * (p @ m**2 - (p @ abs(m)) ** 2) / kT,
        "binder": 1 - p @ m**4 / (3 * (p @ m**2) ** 2),
        "unit_mean": p @ states,
        "correlation": states.T @ (p[:, None] * states),
        "pair": p @ pair,
        "pair_variance": p @ pair**2 - (p @ pair) ** 2,
    }


def assert_close(found, truths):
    for name, truth in truths.items():
        assert (abs(found[name] - truth) <= 5.5 * found[f"{name}_err"] + 1e-7).all(), name


@pytest.mark.parametrize("method", ["exact", "ais", "tempering", "integration"])
@pytest.mark.parametrize("name", MODELS)
def test_every_quantity_matches_enumeration(name, method):
    found = bs.thermodynamics(MODELS[name], kT=[2, 0.8], method=method, observe=OBSERVE, correlations=True, seed=1)
    for kT in (2, 0.8):
        assert_close(found.sel(kT=kT), by_enumeration(MODELS[name], kT))
    assert (found.status == ("exact" if method == "exact" else "converged")).all()
    assert (found.heat_capacity_err <= 0.01 * found.heat_capacity).all() and found.unit_mean_err.max() < 0.03
    assert ("joint" in found.attrs.get("note", "")) == (name in ("bm", "rbm"))


@pytest.mark.parametrize("method", ["ais", "tempering"])
def test_errors_are_as_large_as_the_scatter_between_seeds(method):
    """Errors are widened by a tenth, so honest scores have a root mean square of 0.94. Over 150 seeds it leaves
    (0.74, 1.15) once in 3,000 runs for each quantity."""
    model = bs.Ising.lattice((4, 4), field=0.05)
    truths, options = by_enumeration(model, 2), {"kT": 2, "method": method, "rounds": 5 if method == "ais" else 7}
    runs = [bs.thermodynamics(model, seed=seed, **options) for seed in range(150)]
    for name in ("energy", "entropy", "heat_capacity", "magnetization", "binder"):
        scores = [((run[name] - truths[name]) / run[f"{name}_err"]).item() for run in runs]
        assert 0.74 < np.sqrt(np.mean(np.square(scores))) < 1.15, name


@pytest.mark.parametrize("method", ["exact", "ais", "tempering", "integration"])
def test_clamp_gives_conditional_averages(method):
    model, clamp = MODELS["bm"], {0: 1, 5: 0}
    states = naive.all_states(model)
    allowed = (states[:, [0, 5]] == [1, 0]).all(axis=1)
    found = bs.thermodynamics(model, kT=1, clamp=clamp, method=method, observe=OBSERVE, correlations=True, seed=1)
    assert_close(found, by_enumeration(model, 1, allowed))


def test_a_frozen_large_torus_is_answered_by_plain_chains_and_can_be_repeated():
    lattice = bs.Ising.lattice((64, 64))
    found = bs.thermodynamics(lattice, kT=0.1, method="gibbs", rounds=1, seed=1)
    assert found.status == "converged" and found.abs_magnetization == 1 and found.energy == -8192


def test_exact_values_stay_when_the_sampled_ones_fail():
    with pytest.warns(bs.WithheldWarning):
        found = bs.thermodynamics(bs.Ising.lattice((40, 40)), kT=2.269, method="gibbs", rounds=1, seed=1)
    assert found.status == "failed" and np.isnan(found.binder) and found.heat_capacity_err == 0 and found.log_z > 0


@pytest.mark.parametrize("method", ["exact", "sampling"])
def test_an_overlap_between_chains_has_the_mean_of_independent_replicas(method):
    model = MODELS["ising"]
    observe = {"q": lambda s: (s[0] * s[1]).mean(axis=-1), "rolled": lambda s: (s * np.roll(s, 1, 0)).mean(axis=-1)}
    found, truths = bs.thermodynamics(model, kT=1, method=method, observe=observe, seed=1), by_enumeration(model, 1)
    mean = np.mean(truths["unit_mean"] ** 2)
    assert_close(found, {"q": mean, "rolled": mean, "q_variance": np.mean(truths["correlation"] ** 2) - mean**2})
    assert found.status == "converged" and 0 < found.rolled_err < 0.02
    with pytest.raises(bs.InputError, match="combines chains"):
        bs.thermodynamics(model, kT=1, method="ais", observe=observe)


def test_the_torus_matches_its_density_of_states(data):
    kT, levels = np.linspace(1.5, 3.5, 9), 4.0 * np.arange(257) - 512
    logs = np.load(data / "exact/ising-entropies.npz")["16"] - levels / kT[:, None]
    log_z = np.logaddexp.reduce(logs, axis=1)
    p = np.exp(logs - log_z[:, None])
    truths = {"log_z": log_z, "energy": p @ levels, "heat_capacity": (p @ levels**2 - (p @ levels) ** 2) / kT**2}
    for method in ("sampling", "auto"):
        found = bs.thermodynamics(bs.Ising.lattice((16, 16)), kT=kT, method=method, time_limit=300, seed=1)
        assert_close(found, truths)
        assert (found.status == "converged").all() and np.isfinite(found.binder).all()
    assert (found.energy_err == 0).all()


def test_a_missed_mode_with_half_the_weight_enters_every_average():
    model, kT = bs.RBM(np.full((1, 100), 6.0), -1, [-469.345]), [1, 1.02, 3]
    found, exact = (bs.thermodynamics(model, kT=kT, method=method, seed=1) for method in ("sampling", "exact"))
    assert_close(found, {name: exact[name] for name in ("log_z", "energy", "entropy", "heat_capacity", "unit_mean")})


def test_a_frozen_system_ends_early_with_errors_that_cover_the_unseen_excitations():
    model = bs.Ising.lattice((3, 3), field=0.5)
    found = bs.thermodynamics(model, kT=0.5, method="tempering", time_limit=np.inf, seed=1)
    truths = by_enumeration(model, 0.5)
    assert_close(found, {name: truths[name] for name in truths if "pair" not in name and name != "correlation"})
    assert found.status == "imprecise" and found.heat_capacity_err > 0


def test_a_failed_check_withholds_every_quantity():
    with pytest.warns(bs.WithheldWarning):
        found = bs.thermodynamics(bs.Ising.spin_glass((12, 12), seed=1), kT=0.1, method="tempering", rounds=2, seed=1)
    shown = {name for name, values in found.items() if values.dtype == float and values.notnull().any()}
    assert shown == {"log_z_lower"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": {"entropy": abs}}, "already has"),
        ({"observe": {"a": abs, "a_err": abs}}, "already has"),
        ({"observe": {"a": np.sum}}, "must return"),
        ({"observe": 3}, "must map"),
        ({"rtol": -1}, "rtol"),
        ({"correlations": True, "model": bs.Ising.lattice((600, 600))}, "correlations"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(bs.InputError, match=message):
        bs.thermodynamics(**{"model": MODELS["ising"], "kT": 1} | options)
