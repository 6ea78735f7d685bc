"""Huge terms, extreme scales and shuffled names, thrown at the public calls. Sampled values get 5 errors."""

import warnings
from fractions import Fraction

import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from histograms import FALSE_ALARM, p_value
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import boltzsim as bs
from boltzsim.estimates.dispatch import checked_starts

KINDS = st.sampled_from(["ising", "bm", "rbm"])
SEEDS = st.integers(0, 10**6)
NAMES = list("fbdcae")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def changed(model, **changes):
    return type(model)(**model.arguments() | changes)


def scaled(model, factor):
    return changed(model, **{k: factor * v for k, v in model.arguments().items() if k not in ("labels", "n_visible")})


def with_bias(model, unit, bias):
    if isinstance(model, bs.RBM):
        biases = np.append(model.visible_bias, model.hidden_bias)
        biases[unit] = bias
        return bs.RBM(model.weights, *np.split(biases, [model.n_visible]))
    name = "fields" if isinstance(model, bs.Ising) else "biases"
    return changed(model, **{name: np.where(np.arange(6) == unit, bias, getattr(model, name))})


def rational_energies(model):
    """Of every state, with no rounding at all."""
    own = model.to_boltzmann_machine() if isinstance(model, bs.RBM) else model
    pairs, singles = (own.couplings, own.fields) if isinstance(own, bs.Ising) else (own.weights, own.biases)
    terms = np.triu(naive.dense(pairs)) + np.diag(singles)
    return [
        Fraction(own.offset)
        - sum(Fraction(terms[i, j]) * int(x[i] * (x[j] if i < j else 1)) for i, j in np.argwhere(terms))
        for x in naive.all_states(model)
    ]


def truths(model, kT):
    energies = rational_energies(model)
    excess = np.array([float(min((energy - min(energies)) / Fraction(kT), 10**6)) for energy in energies])
    p = np.exp(-excess) / np.exp(-excess).sum()
    with np.errstate(over="ignore"):
        log_z = np.log(np.exp(-excess).sum()) - np.float64(min(max(min(energies), -1.7e308), 1.7e308)) / kT
    capacity, entropy = p @ (excess - p @ excess) ** 2, np.log(np.exp(-excess).sum()) + p @ excess
    return {"log_z": log_z, "entropy": entropy, "heat_capacity": capacity, "unit_mean": p @ naive.all_states(model)}, p


def check_thermodynamics(model, kT, method, must_answer):
    with warnings.catch_warnings(action="ignore", category=bs.WithheldWarning):
        found = bs.thermodynamics(model, kT=kT, method=method, rounds=None if method == "auto" else 4, seed=1)
    assert found.status != "failed" or found.reason != "" and not must_answer, found.reason.item()
    for name, truth in truths(model, kT)[0].items():
        if found.status != "failed" or found[name].notnull().all():
            assert (abs(found[name] - truth) <= 5 * found[f"{name}_err"] + 1e-6 * np.maximum(abs(truth), 1)).all(), name


def check_draws(states, chances):
    counts = np.bincount(naive.state_index(states), minlength=len(chances))
    tails = np.minimum(binom.cdf(counts, len(states), chances), binom.sf(counts - 1, len(states), chances))
    assert tails.min() > FALSE_ALARM / 100


def check_ground_state(model, must_answer):
    with warnings.catch_warnings(action="ignore", category=bs.WithheldWarning):
        found, energies = bs.ground_state(model, seed=0), rational_energies(model)
    assert energies[naive.state_index(found.state.values)] == min(energies) if found.proven else not must_answer


def test_a_forbidden_value_leaves_the_other_unit_as_it_is():
    model = bs.BoltzmannMachine([[0, 1], [1, 0]], [-1e20, 1])
    assert bs.log_z(model, kT=1).log_z == pytest.approx(np.log1p(np.e), rel=1e-14)
    assert bs.log_z(model, kT=[1, 1e25]).log_z.values == pytest.approx([np.log1p(np.e), np.log(4)], rel=1e-5)
    assert bs.log_z(model, kT=1, method="sampling", tol=0.002, seed=0).log_z == pytest.approx(np.log1p(np.e), abs=0.01)
    assert bs.ground_state(model).energy == -1 and bs.ground_state(model).proven


@given(KINDS, SEEDS, st.integers(0, 5), st.sampled_from([-1, 1]), st.sampled_from([1, 2, 3, 4, 6, 9, 12, 20, 100, 307]))
def test_a_unit_that_its_bias_fixes_is_right_at_any_size_of_that_bias(kind, seed, unit, sign, power):
    base = naive.small_models(seed)[kind]
    model = with_bias(base, unit, sign * 10.0**power)
    chances = truths(model, 1.5)[1]
    for method in ("auto", "ais"):
        check_thermodynamics(model, 1.5, method, must_answer=method == "auto" or power > 3)
    check_ground_state(model, must_answer=True)
    for method in ("auto", "sampling"):
        check_draws(bs.sample(model, kT=1.5, n=1000, method=method, seed=seed).state.values, chances)
    for sampler in (bs.gibbs, bs.parallel_tempering):
        check_draws(sampler(model, kT=1.5, chains=200, warmup=200, draws=1, seed=seed).state.values[:, 0], chances)
    weights = bs.ais(model, kT=1.5, steps=300, seed=seed).log_weight.values
    assert np.median(weights) == pytest.approx(truths(model, 1.5)[0]["log_z"], rel=1e-9, abs=0.5)
    if kind == "ising":
        expected = chances[chances > 0] @ np.log(chances[chances > 0] / naive.probabilities(base, 1.5)[chances > 0])
        assert bs.kl_divergence(model, base, kT=1.5).kl == pytest.approx(expected, abs=1e-9)


@given(
    st.sampled_from(["ising", "bm"]),
    SEEDS,
    st.sampled_from([-1, 1]),
    st.sampled_from([3, 5, 7, 9, 12, 15, 18, 100, 308]),
)
def test_a_huge_coupling_is_right_or_refused_with_the_cause(kind, seed, sign, power):
    base, name = naive.small_models(seed)[kind], {"ising": "couplings", "bm": "weights"}[kind]
    pairs = getattr(base, name).copy()
    pairs[1, 2] = pairs[2, 1] = sign * 10.0**power
    model, is_penalty = changed(base, **{name: pairs}), kind == "bm" and sign < 0
    chances = truths(model, 1)[1]

    def drawn(method):
        with warnings.catch_warnings(action="ignore", category=bs.WithheldWarning):
            found = bs.sample(model, kT=1, n=500, method=method, rounds=None if method == "auto" else 5, seed=seed)
        check_draws(found.state.values, chances)

    checks = [
        lambda: check_thermodynamics(model, 1, "auto", is_penalty),
        lambda: check_thermodynamics(model, 1, "ais", False),
    ]
    checks += [lambda: check_ground_state(model, is_penalty), lambda: drawn("auto"), lambda: drawn("ais")]
    checks += [
        lambda: check_draws(bs.parallel_tempering(model, kT=1, chains=100, draws=1, seed=seed).state[:, 0], chances)
    ]
    for check in checks:
        try:
            check()
        except bs.InputError as error:
            assert not is_penalty and "a term of size" in str(error)


@given(KINDS, SEEDS, st.sampled_from([-290, -200, -40, 40, 200, 280]))
def test_scaling_the_energy_and_kT_together_changes_nothing(kind, seed, power):
    base, kT = naive.small_models(seed)[kind], 10.0**power
    model, other = scaled(base, kT), naive.small_models(seed + 1)[kind]
    for method in ("auto", "ais"):
        check_thermodynamics(model, 2 * kT, method, must_answer=method == "auto")
    check_ground_state(model, must_answer=True)
    assert p_value(base, 1, bs.sample(model, kT=kT, n=2000, seed=seed).state.values) > FALSE_ALARM
    run, plain = (bs.gibbs(each, kT=2 * at, draws=200, seed=seed) for each, at in ((model, kT), (base, 1)))
    assert run.r_hat == pytest.approx(plain.r_hat.item(), rel=0.01)
    assert bs.kl_divergence(model, scaled(other, kT), kT=kT).kl == pytest.approx(
        bs.kl_divergence(base, other, kT=1).kl.item()
    )
    rows = naive.all_states(base)[:9, : base.n_visible]
    np.testing.assert_allclose(
        *(bs.log_likelihood(each, rows, kT=at).log_likelihood for each, at in ((model, kT), (base, 1)))
    )


@given(KINDS, SEEDS, st.sampled_from([1e-299, 1e-200, 1e-20, 1e-12, 1e-7, 1e12, 1e200, 1e299]))
def test_extreme_temperatures_are_right_or_withheld(kind, seed, kT):
    model = naive.small_models(seed)[kind]
    for method in ("auto", "ais", "tempering", "integration"):
        check_thermodynamics(model, kT, method, must_answer=method == "auto" and kT > 1e-250)
    check_draws(bs.sample(model, kT=kT, n=100, seed=seed).state.values, truths(model, kT)[1])
    for sampler in (bs.gibbs, bs.parallel_tempering):
        assert np.isfinite(sampler(model, kT=kT, warmup=50, draws=5, seed=seed).energy).all()


def test_degenerate_ground_states_are_drawn_evenly_however_cold():
    ring = bs.Ising.lattice(5, -0.1)
    check_draws(bs.sample(ring, kT=1e-200, n=5000, seed=0).state.values, truths(ring, 1e-200)[1])
    assert bs.thermodynamics(ring, kT=1e-200).entropy == pytest.approx(np.log(10), abs=1e-6)


@pytest.mark.parametrize("method", ["exact", "ais", "tempering"])
@pytest.mark.parametrize(("centre", "size"), [(1e9, 1), (0, 1e-100), (-1e120, 1e110)])
def test_an_observable_keeps_its_variance_beside_any_constant(method, centre, size):
    model = naive.small_models()["ising"]
    mean = naive.probabilities(model, 2) @ naive.all_states(model)[:, 0]
    found = bs.thermodynamics(model, kT=2, method=method, observe={"x": lambda s: centre + size * s[..., 0]}, seed=0)
    assert abs(found.x - centre - size * mean) <= 5 * found.x_err + 1e-5 * size < 0.1 * size
    assert abs(found.x_variance / size**2 - (1 - mean**2)) <= 5 * found.x_variance_err / size**2 + 1e-5


@pytest.mark.parametrize("method", ["exact", "ais"])
@pytest.mark.parametrize("n_units", [6, 25])
def test_an_observable_that_returns_nan_is_refused(method, n_units):
    with pytest.raises(bs.InputError, match="'x'.* not finite"):
        bs.thermodynamics(
            bs.Ising.lattice(n_units), kT=2, method=method, observe={"x": lambda s: np.where(s[..., 0] > 0, np.nan, 1)}
        )


@pytest.mark.parametrize("method", ["auto", "sampling"])
@pytest.mark.parametrize("value", [1e-200, 1e200, np.inf, 10**400])
def test_any_positive_tolerance_works(method, value):
    model, options = bs.Ising.lattice((5, 5), field=0.1), {"kT": 5, "method": method, "time_limit": 0.2, "seed": 0}
    with warnings.catch_warnings(action="ignore", category=bs.WithheldWarning):
        assert bs.log_z(model, tol=value, **options).log_z_lower > 0
        assert bs.thermodynamics(model, rtol=value, observe={"x": lambda s: s[..., 0]}, **options).log_z_lower > 0


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (bs.log_z, {"kT": 10**400}, "too large"),
        (bs.gibbs, {"kT": 1e-310}, "too small"),
        (bs.ais, {"kT": 1e-250}, "too small"),
        (bs.parallel_tempering, {"kT": 1, "ladder": 10**9}, "over the limit"),
    ],
)
def test_numbers_out_of_range_are_refused(call, options, message):
    with pytest.raises(bs.InputError, match=message):
        call(bs.Ising.lattice((3, 3)), **options)


def test_names_decide_which_unit_is_which():
    rbm = bs.RBM([[5, -5]], [0, 0], [0], labels=["a", "b", "h"])
    assert rbm.p_hidden(pd.DataFrame({"b": [0], "a": [1]}), kT=1).item() == pytest.approx(0.9933, abs=1e-4)


def named(values, names, order, form):
    """Rows, or their first, with these names, shuffled."""
    order = [k for k in order if k < len(names)]
    table = pd.DataFrame(values, columns=names).iloc[:, order]
    if form == "array":
        return xr.DataArray(table.values.T, {"unit": list(table.columns)}, ("unit", "row"))
    return table if form == "table" else [row for _, row in table.iterrows()]


@given(
    SEEDS,
    st.permutations(range(6)),
    st.sampled_from(["table", "array", "series"]),
    st.sampled_from([NAMES, [3, 0, 5, 1, 4, 2]]),
)
def test_every_call_matches_states_by_name(seed, order, form, names):
    models, rng = naive.small_models(seed), np.random.default_rng(seed)
    rbm, net = changed(models["rbm"], labels=names), changed(models["hopfield"], labels=names)
    rows, cues = rng.integers(2, size=(16, 6)), rng.choice(net.values, (3, 6))
    options = {"kT": 1, "seed": seed}
    calls = [
        (rbm.energy, rows),
        (lambda v: rbm.p_hidden(v, kT=1), rows[:, :4]),
        (lambda v: rbm.free_energy(v, kT=1), rows[:, :4]),
        (lambda v: bs.DBN([rbm]).transform(v, kT=1), rows[:, :4]),
        (lambda v: bs.log_likelihood(rbm, v, **options).log_likelihood, rows[:, :4]),
        (lambda v: bs.fit(rbm, v, updates=2, l2=0.1, **options).model.weights, rows[:, :4]),
        (lambda s: bs.recall(net, s, kT=0, seed=seed).state, cues),
        (lambda s: bs.gibbs(rbm, init=s, warmup=0, draws=1, **options).state, rows),
        (lambda s: bs.parallel_tempering(rbm, init=s, warmup=0, draws=1, **options).state, rows),
        (lambda s: bs.ais(rbm, reverse_from=s, steps=2, **options).log_weight, rows),
        (lambda s: checked_starts(rbm, s), rows),
        (lambda v: checked_starts(rbm, v), rows[:, :4]),
    ]
    for call, values in calls:
        np.testing.assert_array_equal(call(named(values, names[: values.shape[1]], order, form)), call(values))
        with pytest.raises(bs.InputError, match="unknown name 'zz'"):
            call(named(values, ["zz", *names[1 : values.shape[1]]], order, form))
    np.testing.assert_array_equal(
        rbm.p_visible(named(rows[:, 4:], names[4:], order, form), kT=1), rbm.p_visible(rows[:, 4:], kT=1)
    )
    means = pd.Series(rng.uniform(0.1, 0.9, 6), names)
    first, second = (bs.ais(rbm, reference=each, steps=2, **options) for each in (means.iloc[order], means.values))
    assert first.log_weight.equals(second.log_weight)
    clamp = xr.DataArray([1, 0], {"unit": [names[3], names[0]]})
    assert (bs.sample(rbm, n=3, clamp=clamp, **options).state[:, [3, 0]] == [1, 0]).all()


@given(SEEDS, st.permutations(range(6)), st.permutations(range(6)))
def test_every_model_matches_its_parameters_by_name(seed, first, second):
    models = {kind: changed(model, labels=NAMES) for kind, model in naive.small_models(seed).items()}
    ising, bm, rbm, net = (models[kind] for kind in ("ising", "bm", "rbm", "hopfield"))

    def vector(values, names=NAMES):
        return pd.Series(values, names).iloc[[k for k in second if k < len(names)]]

    pairs = pd.DataFrame(ising.couplings, NAMES, NAMES)
    assert bs.Ising(pairs.iloc[first], vector(ising.fields), ising.offset) == ising
    assert bs.Ising(pairs.iloc[first, second], vector(ising.fields), ising.offset, labels=NAMES) == ising
    assert bs.BoltzmannMachine(pd.DataFrame(bm.weights, NAMES, NAMES), vector(bm.biases), 4, bm.offset) == bm
    weights = pd.DataFrame(rbm.weights, NAMES[4:], NAMES[:4])
    assert bs.RBM(weights, vector(rbm.visible_bias, NAMES[:4]), vector(rbm.hidden_bias, NAMES[4:])) == rbm
    assert bs.Hopfield(pd.DataFrame(net.patterns, columns=NAMES).iloc[:, first], labels=NAMES) == net
    assert (bs.Ising.lattice((2, 3), field=vector(ising.fields), labels=NAMES).fields == ising.fields).all()
    with pytest.raises(bs.InputError, match="unknown name 'zz'"):
        bs.Ising(pairs, vector(ising.fields, [*NAMES[:5], "zz"]))


def test_starting_states_follow_their_named_temperatures_and_axes():
    model = naive.small_models()["ising"]
    last, options = bs.gibbs(model, kT=[1, 9], seed=0).last_state, {"kT": [1, 9], "warmup": 0, "draws": 1, "seed": 0}
    shuffled = last.isel(kT=[1, 0], unit=[3, 0, 5, 1, 4, 2]).transpose("unit", "chain", "kT")
    assert bs.gibbs(model, init=shuffled, **options).state.equals(bs.gibbs(model, init=last.values, **options).state)
