"""Each public file gives its known answer, or its refusal, through the command line and so through Python."""

import numpy as np
import pytest
from scipy.special import logsumexp

import boltzsim as bs

LOG_Z = {
    "uai/Grids_11.uai": 390.07716647,
    "uai/Grids_12.uai": 697.88120553,
    "uai/Grids_15.uai": 671.73925701,
    "uai/Grids_17.uai": 3020.95447087,
    "uai/DBN_11.uai": 134.77183233,
    "uai/DBN_14.uai": 348.04816949,
    "uai/Segmentation_11.uai": -55.25304418,
    "uai/Segmentation_12.uai": -23.68720706,
    "rbm/mnistvh.mat": 215.1384055253,
}


@pytest.mark.parametrize("name", LOG_Z)
def test_ln_z(run, data, name):
    (row,) = run("logz --kT 1 --json", data / name).json
    assert (row["log_z"], row["status"]) == (pytest.approx(LOG_Z[name], abs=1e-6), "exact")


@pytest.mark.parametrize(
    ("name", "options", "key", "answer"),
    [
        ("G1.txt", "--format maxcut --target-cut 11624", "cut", 11624),
        ("G11.txt", "--format maxcut --target-cut 564", "cut", 564),
        ("G48.txt", "--format maxcut --target-cut 6000", "cut", 6000),
        ("g05_60.0", "--format maxcut --target-cut 536", "cut", 536),
        ("t2g10_5555", "--format maxcut --target-cut 6049461", "cut", 6049461),
        ("chimera128_001.txt", "--format ising --target -210.9333", "energy", -210.933334),
        ("bqp50-1.sparse", "--format biqmac --target -2098", "energy", -2098),
        ("bqp50_1.qubo", "--negate --target -2098", "maximum", 2098),
    ],
)
def test_optimum(run, data, name, options, key, answer):
    (row,) = run(f"ground --json --seed 0 --time-limit 60 {options}", data / "instances" / name).json
    assert row[key] == pytest.approx(answer, abs=1e-6)


def test_two_libraries_give_the_same_qubo(data):
    theirs = bs.read_model(data / "instances/bqp50_1.qubo", negate=True)
    assert bs.read_model(data / "instances/bqp50-1.sparse", "biqmac") == theirs


def test_there_is_no_phantom_unit(data):
    assert bs.read_model(data / "instances/chimera128_001.txt", "ising").n_units == 128
    assert bs.read_model(data / "instances/G14.txt", "maxcut").n_units == 800


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("nltcs.train.data", {}, (16181, 16)),
        ("nltcs.test.data", {}, (3236, 16)),
        ("mushrooms.train.data", {}, (2000, 112)),
        ("mushrooms.test.data", {}, (5624, 112)),
        ("dna.train.data", {}, (1600, 180)),
        ("dna.test.data", {}, (1186, 180)),
        ("SCOTUS_n9_N895_Data.dat", {}, (895, 9)),
        ("example50.mat", {"orientation": "columns"}, (40000, 50)),
        ("lsat6.csv", {}, (1000, 5)),
        ("t10k-images-idx3-ubyte.gz", {"threshold": 127}, (10000, 784)),
        ("randomly_binarized_mnist.mat", {"array": "x_tst", "orientation": "columns"}, (10000, 784)),
    ],
)
def test_data_sets(run, data, name, options, shape):
    assert bs.read_data(data / "binary" / name, **options).shape == shape
    flags = " ".join(f"--{option} {value}" for option, value in options.items())
    (row,) = run(f"likelihood ising:{shape[1]},coupling=0 --kT 1 --json {flags}", data / "binary" / name).json
    assert row["log_likelihood"] == pytest.approx([-shape[1] * np.log(2)] * shape[0])


def test_the_published_rbm_gives_the_published_likelihood_on_the_test_digits(data):
    rbm = bs.read_model(data / "rbm/mnistvh_CD25.npz")
    digits = bs.read_data(data / "binary/randomly_binarized_mnist.mat", array="x_tst", orientation="columns")
    upright = digits.reshape(-1, 28, 28).transpose(0, 2, 1).reshape(-1, 784)
    assert -rbm.free_energy(upright, kT=1).mean() - 451.28 == pytest.approx(-86.35, abs=0.01)


def test_the_built_in_torus_is_the_one_of_the_tabulated_entropies(run, data):
    entropies = np.load(data / "exact/ising-entropies.npz")["16"]
    expected = logsumexp(entropies - (4 * np.arange(257) - 512) / 2.2)
    assert run("logz ising:16x16 --kT 2.2 --json").json[0]["log_z"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("command", "name", "message"),
    [
        ("logz", "uai/refuse/CSP_12.uai", "has 4 states"),
        ("logz", "uai/refuse/Promedus_24.uai", "joins 3 variables"),
        ("logz", "instances/G1.txt", "--format maxcut"),
        ("logz", "instances/chimera128_001.txt", "E = +Σ J s s + Σ h s"),
        ("logz", "instances/bqp50-1.sparse", "--format biqmac"),
        ("logz --format maxcut", "instances/bqp50-1.sparse", "'biqmac'"),
        ("compare", "binary/example50.mat", "shape (50, 40000)"),
        ("logz", "exact/ising-entropies.npz", "must be named"),
        ("compare", "binary/t10k-images-idx3-ubyte.gz", "--threshold"),
        ("compare", "binary/t10k-labels-idx1-ubyte.gz", "shape (10000,)"),
        ("compare", "binary/randomly_binarized_mnist.mat", "['x_trn', 'x_tst']"),
        ("compare --array x_trn", "binary/randomly_binarized_mnist.mat", "--orientation"),
    ],
)
def test_refusals(run, data, command, name, message):
    done = run(f"{command} --kT 1", data / name)
    assert done.status == 2 and message in done.err
