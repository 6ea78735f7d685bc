import sys
import unittest

import dimod
import dimod.testing
import naive
import numpy as np
import pytest
from scipy.stats import chisquare

import boltzsim as bs
from boltzsim.interop.dimod import BoltzmannSampler, from_bqm, to_bqm


@dimod.testing.load_sampler_bqm_tests(BoltzmannSampler)
class TestDimodsOwnChecks(unittest.TestCase):
    def test_api(self):
        dimod.testing.assert_sampler_api(BoltzmannSampler())


@pytest.mark.parametrize("kind", ["ising", "hopfield", "bm", "rbm"])
def test_a_model_keeps_every_energy_in_dimod_and_back(kind):
    model = naive.small_models()[kind]
    states = naive.all_states(model)
    bqm = to_bqm(model)
    assert bqm.energies((states, range(6))) == pytest.approx(naive.energy(model, states))
    assert naive.energy(from_bqm(bqm), states) == pytest.approx(naive.energy(model, states))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, object])
def test_labels_keep_their_order_and_their_values(dtype):
    bqm = dimod.BQM("SPIN", dtype=dtype)
    bqm.add_linear_from({"x10": 10, "x2": 2, "x1": 1})
    bqm.add_quadratic("x1", "x10", 0.5)
    model = from_bqm(bqm)
    assert (model.labels, model.fields.tolist(), model.couplings[0, 2]) == (("x10", "x2", "x1"), [-10, -2, -1], -0.5)
    assert to_bqm(model) == bqm and list(to_bqm(model).variables) == ["x10", "x2", "x1"]


@pytest.mark.parametrize(("names", "labels"), [([(0, 1), "a"], ("(0, 1)", "a")), ([1, "1"], ("1", "'1'"))])
def test_other_names_become_distinct_text(names, labels):
    assert from_bqm(dimod.BQM({}, {tuple(names): 1}, 0, "BINARY")).labels == labels


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_reads_follow_the_boltzmann_distribution(vartype):
    bqm = dimod.BQM({"z": 0.7, (1, 2): -0.3, 0: 0.15}, {("z", 0): -1.0, ((1, 2), 0): 0.8}, 5, vartype)
    reads = BoltzmannSampler().sample(bqm, kT=1.5, num_reads=20_000, seed=0)
    levels = np.sort(dimod.ExactSolver().sample(bqm).record.energy)
    counts = [np.isclose(reads.record.energy, level).sum() for level in levels]

    def p_value(kT):
        return chisquare(counts, 20_000 * np.exp(-levels / kT) / np.exp(-levels / kT).sum()).pvalue

    # A false alarm in 1 of 1,000 seeds.
    assert p_value(1.5) > 1e-3 > max(p_value(1.0), p_value(-1.5))
    assert reads.info["seed"] == 0 and reads == BoltzmannSampler().sample(bqm, kT=1.5, num_reads=20_000, seed=0)


def test_an_unknown_parameter_warns_as_dimod_asks():
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning):
        assert len(BoltzmannSampler().sample_ising({0: 1}, {}, num_reads=3, annealing_time=20)) == 3


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "dimod", None)
    with pytest.raises(ImportError, match=r'pip install "boltzsim\[dimod\]"'):
        bs.write_model(bs.Ising.lattice(3), tmp_path / "ring.bqm")
    assert not list(tmp_path.iterdir())
