"""Every kernel on models that span several of its vectors, tiles and bands, and end part-way through one."""

import naive
import numpy as np
import pytest
import scipy.sparse as sp

import boltzsim as bs
from boltzsim.kernels.sweeps import registry
from boltzsim.kernels.sweeps.layout import Work
from boltzsim.samplers.system import System

rng = np.random.default_rng(0)
ODD_GLASS = bs.Ising.spin_glass((7, 21), seed=1, field=rng.normal(0, 0.3, (7, 21)))
WHOLE = bs.Ising.spin_glass((5, 31), "bimodal", seed=2, coupling=0.4, field=0.4)
SHUFFLE = rng.permutation(ODD_GLASS.n_units)
SHUFFLED = bs.Ising(ODD_GLASS.couplings[SHUFFLE][:, SHUFFLE], ODD_GLASS.fields[SHUFFLE])
CASES = [
    ("sparse", SHUFFLED),
    ("gathered", SHUFFLED),
    ("clustered gathered", SHUFFLED),
    ("clustered banded", ODD_GLASS),
    ("clustered whole", WHOLE),
    *(("tiny", bs.Ising.spin_glass(shape, seed=3, field=0.2)) for shape in [(3, 3), (3, 5), (5, 6)]),
    ("banded", ODD_GLASS),
    ("whole", WHOLE),
    ("dense", SHUFFLED),
    ("bipartite", naive.random_rbm(150, 9, rng, 0.3)),
    ("bipartite", naive.random_rbm(9, 150, rng, 0.3)),
]


def couplings_of(model):
    return System.checked(model, np.array(1.0)).couplings


@pytest.mark.parametrize(("kernel", "model"), [case for case in CASES if "clustered" not in case[0]])
def test_a_cold_sweep_is_the_plain_greedy_one(force_kernel, kernel, model):
    force_kernel(kernel)
    ising, sites = model.to_ising(), registry.LAYOUTS[kernel].build(couplings_of(model)).sites
    order = np.argsort(sites)
    if kernel == "bipartite":
        order = np.roll(order, model.n_hidden)
    if kernel == "tiny":
        colours = registry.LAYOUTS[kernel].build(couplings_of(model)).kernel.colours.tolist()
        order = [unit for colour in colours for unit in order.tolist() if colour >> unit & 1]
    spins = np.random.default_rng(1).choice([-1, 1], (19, model.n_units)).astype(np.int8)
    run = bs.gibbs(model, kT=1e-12, init=model.from_spins(spins), warmup=0, draws=3, seed=1)
    couplings = naive.dense(ising.couplings)
    for draw in range(3):
        for unit in order:
            spins[:, unit] = np.sign(spins @ couplings[unit] + ising.fields[unit])
        assert (run.state.values[:, draw] == model.from_spins(spins)).all()


@pytest.mark.parametrize("rule", ["heat_bath", "metropolis"])
@pytest.mark.parametrize(("kernel", "model"), CASES)
def test_mean_energy_and_spins_match_the_exact_ones(force_kernel, kernel, model, rule):
    """Within 5.5 standard errors of 128 chains, so about 160 comparisons raise a false alarm once in 30,000."""
    exact = bs.thermodynamics(model, kT=2, method="exact", rtol=0.1)
    force_kernel(kernel)
    run = bs.gibbs(model, kT=2, chains=128, warmup=100, draws=300, rule=rule, seed=1)
    for series, truth in ((run.energy, exact.energy), (run.state, exact.unit_mean)):
        means = series.mean("draw")
        assert (abs(means.mean("chain") - truth) < 5.5 * means.std("chain") / np.sqrt(127)).all()


@pytest.mark.parametrize("rule", ["heat_bath", "metropolis"])
@pytest.mark.parametrize(("kernel", "model"), CASES)
def test_after_many_swaps_each_energy_and_magnetization_is_that_of_its_state(force_kernel, kernel, model, rule):
    force_kernel(kernel)
    ladder = [2, 2.1, 2.2]
    run = bs.parallel_tempering(model, kT=ladder, ladder=ladder, chains=3, warmup=0, draws=300, rule=rule, seed=1)
    assert (run.swap_rate > 0.3).all()
    np.testing.assert_allclose(run.energy, naive.energy(model, run.state.values), atol=2e-4)
    visible = np.where(run.state.values[..., : model.n_visible] > 0, 1, -1)
    np.testing.assert_allclose(run.magnetization, visible.mean(axis=-1), atol=1e-12)


@pytest.mark.parametrize(("kernel", "model"), CASES)
def test_threads_and_thinning_do_not_change_the_bits(force_kernel, kernel, model):
    force_kernel(kernel)
    options = {"kT": 1.5, "chains": 37, "warmup": 5, "seed": 4}
    full = bs.gibbs(model, draws=300, threads=1, **options)
    thinned = bs.gibbs(model, draws=100, thin=3, threads=3, **options)
    for name in ("energy", "magnetization", "state"):
        assert (thinned[name].values == full[name].values[:, 2::3]).all()
    assert len(np.unique(full.state.values[:, -50:], axis=0)) == 37


@pytest.mark.parametrize(("kernel", "model"), [case for case in CASES if "whole" not in case[0]])
def test_annealing_from_a_reference_finds_the_exact_ln_z(force_kernel, kernel, model):
    truth = bs.log_z(model, kT=2, method="exact").log_z.item()
    force_kernel(kernel)
    reference = np.random.default_rng(2).uniform(0.3, 0.6, model.n_units)
    weights = np.exp(bs.ais(model, kT=2, steps=600, reference=reference, seed=1).log_weight.values - truth)
    assert abs(weights.mean() - 1) < 4.5 * weights.std() / 16 < 0.3


def test_a_graph_that_outgrows_the_cache_gives_the_same_bits_as_its_small_part(force_kernel):
    force_kernel("sparse")
    copies = 2**17 // SHUFFLED.n_units + 1
    large = bs.Ising(sp.block_diag([SHUFFLED.couplings] * copies), np.tile(SHUFFLED.fields, copies))
    spins = np.random.default_rng(1).choice([-1, 1], (3, SHUFFLED.n_units))
    small, whole = (
        bs.gibbs(model, kT=1e-12, init=np.tile(spins, n), warmup=0, draws=3)
        for model, n in [(SHUFFLED, 1), (large, copies)]
    )
    assert (whole.state.values == np.tile(small.state.values, copies)).all()
    np.testing.assert_allclose(whole.energy, copies * small.energy, rtol=1e-6)


def test_ties_in_the_upper_random_bits_keep_rare_flips_at_their_chance(force_kernel):
    # A chance of 2**-17 is decided wholly by the lower 16 bits. Poisson counts: 4.5 standard deviations.
    force_kernel("whole")
    model, kT = bs.Ising(sp.csr_array((4096, 4096)), 1.0), 2 / (17 * np.log(2))
    run = bs.gibbs(model, kT=kT, chains=4, warmup=0, draws=8000, states=False, seed=1)
    assert ((run.energy + 4096) / 2).sum().item() == pytest.approx(1000, abs=4.5 * np.sqrt(1000))


@pytest.mark.parametrize(
    ("model", "chains", "kernel"),
    [
        (bs.Ising.lattice((64, 64)), 1, "whole"),
        (bs.Ising.lattice((64, 64)).to_boltzmann_machine(), 32, "whole"),
        (bs.Ising.spin_glass((32, 32), seed=1), 1, "banded"),
        (bs.Ising.lattice((3, 3)), 1, "tiny"),
        (bs.Ising(naive.random_couplings(500, rng, density=0.01)), 1, "gathered"),
        (bs.Ising.sherrington_kirkpatrick(300, seed=1), 32, "dense"),
        (naive.random_rbm(300, 200, rng).to_ising(), 32, "bipartite"),
        (naive.small_models()["rbm"], 1000, "sparse"),
    ],
)
def test_the_kernel_follows_the_couplings_and_not_the_class(model, chains, kernel):
    assert registry.cheapest(couplings_of(model), Work(chains))[0] is registry.LAYOUTS[kernel]
