import naive
import numpy as np
import pytest
from histograms import FALSE_ALARM, ais_p_value, gibbs_p_value, p_value, tempering_p_value

import boltzsim as bs

MODELS = naive.small_models() | {
    "odd ring": bs.Ising.lattice(5, 0.6),
    "frustrated": bs.Ising.lattice((2, 3), -0.5, 0.5, "open", "triangular"),
}
KERNELS = [("sparse", "ising"), ("banded", "bm"), ("whole", "frustrated"), ("dense", "bm"), ("bipartite", "rbm")]
KERNELS += [("gathered", "bm"), ("tiny", "frustrated"), ("clustered gathered", "bm"), ("clustered whole", "frustrated")]
LADDER = [1, 1.5, 3]


@pytest.mark.parametrize("cluster", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_every_sampler_matches_enumeration_on_every_model(name, cluster):
    assert gibbs_p_value(MODELS[name], 1.5, cluster=cluster) > FALSE_ALARM
    assert tempering_p_value(MODELS[name], LADDER, cluster=cluster) > FALSE_ALARM
    assert ais_p_value(MODELS[name], 1.5, cluster=cluster) > FALSE_ALARM


@pytest.mark.parametrize("rule", ["heat_bath", "metropolis"])
@pytest.mark.parametrize(("kernel", "name"), KERNELS)
def test_every_sampler_matches_enumeration_on_every_kernel(force_kernel, kernel, name, rule):
    force_kernel(kernel)
    assert gibbs_p_value(MODELS[name], 1.5, rule=rule) > FALSE_ALARM
    assert tempering_p_value(MODELS[name], LADDER, rule=rule) > FALSE_ALARM
    assert ais_p_value(MODELS[name], 1.5, rule=rule) > FALSE_ALARM


@pytest.mark.parametrize("kernel", ["sparse", "banded", "whole", "dense", "gathered", "tiny"])
@pytest.mark.parametrize(("rule", "down", "up"), [("heat_bath", 0.268941, 0.731059), ("metropolis", 0.344887, 0.9375)])
def test_a_lone_spin_flips_as_its_rule_says(force_kernel, kernel, rule, down, up):
    """A flip against the field costs 1 kT. Within 4.5 binomial errors: one false alarm in 6,000 runs."""
    force_kernel(kernel)
    states = bs.gibbs(bs.Ising(np.zeros((20, 20)), 1), kT=2, rule=rule, draws=2000, seed=1).state.values
    before, flipped = states[:, :-1], states[:, 1:] != states[:, :-1]
    for value, chance in ((1, down), (-1, up)):
        trials = flipped[before == value]
        assert abs(trials.mean() - chance) < 4.5 * np.sqrt(chance * (1 - chance) / len(trials))


def test_a_tuned_ladder_matches_enumeration_where_plain_chains_are_stuck():
    model = bs.Ising(np.ones((6, 6)) - np.eye(6), 0.03)
    options = {"kT": 0.5, "chains": 3000, "warmup": 200, "draws": 1, "init": np.ones(6), "seed": 1}
    assert p_value(model, 0.5, bs.parallel_tempering(model, **options).state.values[:, 0]) > FALSE_ALARM
    assert p_value(model, 0.5, bs.gibbs(model, **options).state.values[:, 0]) < 1e-100


def test_cluster_updates_cross_between_wells():
    assert gibbs_p_value(bs.Ising(np.ones((6, 6)) - np.eye(6), 0.03), 0.5, cluster=True, init=np.ones(6)) > FALSE_ALARM


@pytest.mark.parametrize("rule", ["heat_bath", "metropolis"])
@pytest.mark.parametrize("kernel", ["sparse", "clustered whole", "banded", "whole", "dense", "gathered", "tiny"])
def test_without_couplings_one_chain_visits_every_state_evenly(force_kernel, kernel, rule):
    force_kernel(kernel)
    model = bs.Ising(np.zeros((5, 5)))
    run = bs.gibbs(model, kT=1, chains=1, draws=20_000, rule=rule, seed=1)
    assert p_value(model, 1, run.state.values[0]) > FALSE_ALARM


@pytest.mark.parametrize("scale", [1e-6, 1e6, 1e-60, 1e60])
def test_scaling_the_energy_and_kT_leaves_the_distribution(scale):
    base = MODELS["ising"]
    model = bs.Ising(base.couplings * scale, base.fields * scale, base.offset * scale)
    assert gibbs_p_value(model, 1.5 * scale) > FALSE_ALARM
    assert tempering_p_value(model, [kT * scale for kT in LADDER]) > FALSE_ALARM
    assert ais_p_value(model, 1.5 * scale) > FALSE_ALARM


@pytest.mark.parametrize("sampler", [bs.gibbs, bs.parallel_tempering])
def test_clamped_chains_follow_the_conditional_distribution(sampler):
    model = MODELS["bm"]
    run = sampler(model, kT=1, chains=4000, warmup=100, draws=1, clamp={0: 1, 4: 0}, seed=1)
    states, free = run.state.values[:, 0], [1, 2, 3, 5]
    assert (states[:, [0, 4]] == [1, 0]).all()
    conditional = bs.BoltzmannMachine(model.weights[np.ix_(free, free)], (model.biases + model.weights[0])[free])
    assert p_value(conditional, 1, states[:, free]) > FALSE_ALARM
    np.testing.assert_allclose(run.energy[:, 0], naive.energy(model, states), atol=1e-4)
    np.testing.assert_allclose(run.magnetization[:, 0], 2 * states[:, :4].mean(axis=1) - 1)


@pytest.mark.parametrize("reference", [None, np.full(6, 0.3)])
@pytest.mark.parametrize("name", ["ising", "rbm"])
def test_annealing_is_unbiased_for_z_forwards_and_for_its_inverse_backwards(name, reference):
    """Within 4.5 standard errors, so each comparison is a false alarm once in 150,000."""
    model, kT, chains, rng = MODELS[name], [3, 1.5], 20_000, np.random.default_rng(0)
    truth = np.array([[naive.log_z(model, one)] for one in kT])
    starts = [rng.choice(naive.all_states(model), chains, p=naive.probabilities(model, one)) for one in kT]
    forwards = bs.ais(model, kT=kT, chains=chains, steps=6, reference=reference, seed=1)
    backwards = bs.ais(model, kT=kT, steps=6, reverse_from=starts, reference=reference, seed=1)
    for ratios in (np.exp(forwards.log_weight.values - truth), np.exp(backwards.log_weight.values + truth)):
        errors = ratios.std(axis=1) / np.sqrt(chains)
        assert (abs(ratios.mean(axis=1) - 1) < 4.5 * errors).all() and errors.max() < 0.01
