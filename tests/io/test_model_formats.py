"""Conventions and round trips of every model format."""

import gzip
import json

import dimod
import naive
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from dimod.serialization import coo

import boltzsim as bs

# E = -2 s1 s2 - 0.5 s1, worked out on paper for (-,-), (+,-), (-,+), (+,+).
ENERGIES = np.array([-1.5, 1.5, 2.5, -2.5])
POTENTIALS = " ".join(repr(float(p)) for p in np.exp(-ENERGIES[[0, 2, 1, 3]]))
TERM_FORMATS = ["qubo", "ising", "coo", "coo-spin", "coo-binary", "json", "bqm"]


def energies(model):
    return naive.energy(model, naive.all_states(model))


def read(tmp_path, contents, name="model.txt", **options):
    (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return bs.read_model(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("format", "text", "shift"),
    [
        ("ising", "1 2 -2\n1 1 -0.5\n", 0),
        ("ising", "2 2\n2 1 -2\n1 1 -0.5\n", 0),
        ("coo-spin", "0 1 -1.5\n1 0 -0.5\n0 0 -5e-1\n", 0),
        (None, "# vartype=SPIN\n0 1 -2\n0 0 -0.5", 0),
        (None, "# vartype=BINARY\n0 1 -8\n0 0 3\n1 1 4\n", 1.5),
        ("biqmac", "2 3\n1 2 -4\n1 1 3\n2 2 4\n", 1.5),
        ("coo-binary", "0 1 -8\n0 0 3\n1 1 4\n", 1.5),
        (None, "c two units\np qubo 0 2 2 1\n0 0 3\n1 1 4\nc couplers\n0 1 -8\n", 1.5),
        (None, f"MARKOV\n2\n2 2\n1\n2 0 1\n\n4\n{POTENTIALS}\n", 0),
    ],
)
def test_two_spins_have_the_energies_worked_out_on_paper(tmp_path, format, text, shift):
    assert energies(read(tmp_path, text, format=format)) == pytest.approx(ENERGIES + shift)
    assert energies(read(tmp_path, text, format=format, negate=True)) == pytest.approx(-ENERGIES - shift)


def test_a_cut_is_half_of_the_total_weight_less_the_energy(tmp_path):
    triangle = read(tmp_path, "3 3 \n1 2 5\n3 2 -1\n1 3 2\n", format="maxcut")
    assert (6 - triangle.energy([1, -1, -1])) / 2 == 5 + 2
    assert read(tmp_path, "3 2\n1 2\n2 3\n", format="maxcut") == read(tmp_path, "3 2\n1 2 1\n2 3 1", format="maxcut")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1 2 -2\r\n1 1 -.5\r\n",
        "1 2 -2\r1 1 -0.5",
        "My glass\n\ni,j,J\n1,2,-2\n,,\n1,1,-0.5,\n",
        "% comment\n 1\t2\t-2 # bond\n  \n#\n1 1 -0.5 \n\n",
        "1.000e+00 2.000e+00 -2.000e+00\n1.0 1.0 -5E-1\n",
        '"i","j","J"\n"1","2","-2"\n"1","1","\N{MINUS SIGN}0.5"\n',
        "1;2;-2\n1;1;-0.5\n",
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_edge_lists_as_people_save_them(tmp_path, text, pack):
    assert energies(read(tmp_path, pack(text.encode()), format="ising")).tolist() == ENERGIES.tolist()


def test_only_the_units_that_occur_exist_unless_a_header_counts_them(tmp_path):
    assert read(tmp_path, "1 2 1\n2 3 1\n", format="ising").n_units == 3
    assert read(tmp_path, "9 2 1\n2 4 1\n", format="ising").labels == (2, 4, 9)
    assert read(tmp_path, "1 2 1\n", format="coo-spin").labels == (1, 2)
    assert read(tmp_path, "5 1\n2 3 1\n", format="maxcut").n_units == 5


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        (None, "2 1\n1 2 1\n", r"maxcut .*E = \+Σ w s s.*biqmac .*ising .*coo-spin .*coo-binary"),
        ("gset", "2 1\n1 2 1\n", "format must be one of"),
        ("maxcut", " \n", "empty"),
        ("maxcut", "3 2\n1 2 1\n", "line 1 .* promises 2 .* has 1; the file may be truncated"),
        ("maxcut", "3 1\n1 2 1\n2 3 1\n", "line 1 .* promises 1 .* has 2"),
        ("maxcut", "3 2\n0 1 1\n1 2 1\n", "line 2 .* from 1 to 3"),
        ("maxcut", "3 1\n\n2 2 1\n", "line 3 .* no loops.*'biqmac'.*'ising'"),
        ("biqmac", "2 2\n1 2 1\n2 1 1\n", "line 3 .* same pair"),
        ("biqmac", "2 1\n1 2 1e308\n", "line 2 .* finite"),
        ("ising", "# vartype=BINARY\n1 2 1\n", "line 1 .* SPIN"),
        ("ising", "1;2;0,5\n", "line 1 .* decimal comma"),
        ("ising", "1\t2\t1\n1\t3\t-0,5\n", "line 2 .* decimal comma"),
        ("maxcut", "1 2 1\n2 3 1\n", "line 1 .* format='ising'.*'coo-spin'.*'coo-binary'"),
        ("maxcut", "3 2\n1 2 1\n2 3\n", "line 3 .* three numbers"),
        ("ising", "1 2 1\n0 1 1\n", "line 2 .* counts from 1.*'coo-spin'.*'coo-binary'"),
        ("ising", "1 2 1\n2 3 1\n2 1 1\n", "line 3 .* line 1 has the same pair"),
        ("ising", "J,i,j\n3,1,2\n", "line 1 .* order"),
        ("ising", "weight,i,j\n3,1,2\n", "line 1 .* order"),
        ("ising", "1,2,1\n,2,3,1\n", "line 2 .* three numbers"),
        ("ising", "1 2 nan\n", "line 1 .* finite"),
        ("ising", "1 2.5 1\n", "line 1 .* whole"),
        ("ising", "1 2 0,5\n", "line 1 .* three numbers"),
        ("ising", "x 2 1\n1 3 1\n", "line 1 .* three numbers"),
        ("ising", "1 2 1\n".encode("utf-16"), "line 1 is not UTF-8"),
        ("coo", "0 1 1\n", "coo-spin"),
        ("coo-spin", "# vartype=BINARY\n0 1 1\n", "line 1 .* SPIN"),
        ("qubo", "p qubo 0 2 1 1\n0 0 1\n", "line 1 .* 1 coupler lines"),
        ("qubo", "p qubo 0 2 0 1\n1 2 1\n", "line 2 .* from 0 to 1"),
        ("uai", "MARKOV\n1\n3\n0\n", "line 3: variable 0 has 3 states"),
        ("uai", "MARKOV\n3\n2 2 2\n1\n3 0 1 2\n", "line 5: factor 0 joins 3"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2\n0\n1\n", "line 8: every variable .* ln Z = 0.0 / kT"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2\n0,5 1\n", "line 7: .* decimal comma"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2\n1 -1\n", "line 7: .* not negative"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2\n1\n", "line 7: .* truncated"),
        ("uai", "MARKOV\n1\n2\n1\n1 0\n2\n1 1\n1\n", "line 8: expected the end"),
        ("json", "{\n1", "line 2"),
        ("json", "[]", "dimod"),
        ("bqm", "DIMODBQM", "dimod"),
        ("npz", "PK", "npz"),
        ("mat", "MATLAB 7.3 MAT-file", "MATLAB 7.3"),
        ("ising", gzip.compress(b"1 2 1\n")[:-3], "truncated"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, format, text, message):
    with pytest.raises(bs.InputError, match=f"(?s)model.txt: .*{message}"):
        read(tmp_path, text, format=format)


def test_a_path_that_is_not_a_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent.uai"):
        with pytest.raises(bs.InputError, match="cannot be read"):
            bs.read_model(path)


@pytest.mark.filterwarnings("ignore:.*hidden units")
@pytest.mark.parametrize("kind", ["ising", "hopfield", "bm", "rbm"])
@pytest.mark.parametrize("format", TERM_FORMATS)
def test_conversion_keeps_every_energy_or_refuses(tmp_path, kind, format):
    model, path = naive.small_models()[kind], tmp_path / "model.gz"
    path.write_text("old")
    try:
        bs.write_model(model, path, format)
    except bs.InputError as error:
        assert "offset" in str(error) and path.read_text() == "old" and format not in ("json", "bqm")
        bs.write_model(model, path, format, drop_offset=True)
        assert np.ptp(energies(bs.read_model(path)) - energies(model)) < 1e-12
    else:
        assert energies(bs.read_model(path)) == pytest.approx(energies(model), abs=1e-12)
    assert path.read_bytes()[:2] == b"\x1f\x8b"


@pytest.mark.parametrize("labels", [None, ["x10", "x2", "é #1", "x1"], [2, 0, 3, 1], [7, 1, 3, 90], [-1, 0, 1, 2]])
@pytest.mark.parametrize("format", [*TERM_FORMATS, "h5"])
def test_every_format_reads_back_what_it_wrote(tmp_path, format, labels):
    upper = sp.csr_array(([1e-12, 1 / 3, -1e22], ([0, 0, 1], [1, 2, 2])), shape=(4, 4))
    kind = bs.BoltzmannMachine if format in ("qubo", "coo-binary") else bs.Ising
    model = kind(upper + upper.T, [0.1, -1e-12, 0, 0], labels=labels)
    bs.write_model(model, tmp_path / "model", format)
    assert bs.read_model(tmp_path / "model") == model


def test_biqmac_lists_half_of_each_pair(tmp_path):
    machine, path = bs.BoltzmannMachine([[0, 3, 0], [3, 0, 0], [0, 0, 0]], [0, -1, 0]), tmp_path / "q.sparse"
    bs.write_model(machine, path, "biqmac")
    assert path.read_text() == "3 2\n2 2 1\n1 2 -1.5\n"
    assert bs.read_model(path, "biqmac") == machine


def test_maxcut_refuses_fields_and_says_that_it_drops_labels(tmp_path):
    path = tmp_path / "graph"
    with pytest.raises(bs.InputError, match="cannot hold fields"):
        bs.write_model(bs.Ising.lattice(4, field=0.1), path, "maxcut")
    assert not list(tmp_path.iterdir())
    with pytest.warns(UserWarning, match="no labels"):
        bs.write_model(bs.Ising.lattice(3, -1, boundary="open", labels=list("abc")), path, "maxcut")
    assert path.read_text() == "3 2\n1 2 1\n2 3 1\n"
    glass = bs.Ising.spin_glass((3, 3), seed=1, coupling=1e-12)
    bs.write_model(glass, path, "maxcut")
    assert bs.read_model(path, "maxcut") == glass


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [("m.txt", None, "does not tell"), ("m.uai", None, "cannot write 'uai'"), ("m.npz", None, "only an RBM")],
)
def test_a_format_that_cannot_be_written_is_refused(tmp_path, name, format, message):
    with pytest.raises(bs.InputError, match=message):
        bs.write_model(bs.Ising.lattice(3), tmp_path / name, format)
    assert not list(tmp_path.iterdir())


DIMOD = {
    "coo": (lambda bqm: coo.dumps(bqm, vartype_header=True).encode(), lambda raw: coo.loads(raw.decode())),
    "json": (
        lambda bqm: json.dumps(bqm.to_serializable()).encode(),
        lambda raw: dimod.BQM.from_serializable(json.loads(raw)),
    ),
    "bqm": (lambda bqm: bqm.to_file().read(), dimod.BQM.from_file),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("format", DIMOD)
def test_energies_agree_with_dimod_in_both_directions(tmp_path, format, vartype, seed):
    rng, (dump, load) = np.random.default_rng(seed), DIMOD[format]
    names = rng.permutation(20)[:6].tolist()
    pairs = {(u, v): rng.normal() for u in names for v in names if u < v and rng.random() < 0.6}
    theirs = dimod.BQM({u: rng.normal() for u in names}, pairs, 0 if format == "coo" else 2.5, vartype)
    model = read(tmp_path, dump(theirs))
    states = naive.all_states(model)
    assert energies(model) == pytest.approx(load(dump(theirs)).energies((states, model.labels)), abs=1e-12)

    tiny = type(model)(1e-9 * naive.random_couplings(6, rng), 1e-9 * rng.normal(size=6), labels=names)
    bs.write_model(tiny, tmp_path / "ours", format)
    assert load((tmp_path / "ours").read_bytes()).energies((states, names)) == pytest.approx(energies(tiny), abs=1e-21)


def test_dimod_files_with_an_index_out_of_range_are_refused(tmp_path):
    document = dimod.BQM.from_ising({}, {(0, 1): 1}).to_serializable() | {"quadratic_tail": [10**9]}
    with pytest.raises(bs.InputError, match="from 0 to 1"):
        read(tmp_path, json.dumps(document))
    whole = dimod.BQM.from_ising({}, {(0, 1): 1}).to_file().read()
    with pytest.raises(bs.InputError, match="damaged"):
        read(tmp_path, whole[:-12] + b"\xff" * 4 + whole[-8:])


def test_uai_evidence_conditions_factors_of_any_size(tmp_path):
    rng = np.random.default_rng(0)
    sizes, scopes = [2, 3, 2, 2, 1], [(2, 1, 0), (3, 2), (1,), (0, 4), (2, 3), ()]
    tables = [rng.uniform(0.1, 3, [sizes[v] for v in scope]) for scope in scopes]
    tables[2][0] = 0
    lines = ["BAYES", 5, *sizes, len(scopes), *(f"{len(s)} {' '.join(map(str, s))}" for s in scopes)]
    text = "\n".join(map(str, lines + [f"{t.size} {' '.join(map(repr, t.ravel().tolist()))}" for t in tables]))
    with pytest.raises(bs.InputError, match="3 states"):
        read(tmp_path, text, "net.uai")

    model = read(tmp_path, text, "net.uai", evidence={1: 2})
    assert model.labels == (0, 2, 3)
    for x, energy in zip(naive.all_states(model), energies(model), strict=True):
        value = [x[0], 2, x[1], x[2], 0]
        factors = [table[tuple(value[v] for v in scope)] for table, scope in zip(tables, scopes, strict=True)]
        assert energy == pytest.approx(-np.log(factors).sum())
    for evidence in ("1 1 2", "1\n1 1 2\n"):
        (tmp_path / "net.uai.evid").write_text(evidence)
        assert bs.read_model(tmp_path / "net.uai") == model
    for evidence, message in [(False, "3 states"), ({1: 3}, "does not have"), ({1: 0}, "holds 0")]:
        with pytest.raises(bs.InputError, match=message):
            bs.read_model(tmp_path / "net.uai", evidence=evidence)
    (tmp_path / "net.uai.evid").write_text("2 1 2")
    with pytest.raises(bs.InputError, match="net.uai.evid: line 1: .* truncated"):
        bs.read_model(tmp_path / "net.uai")


def test_rbm_arrays_are_oriented_by_name_or_shape_and_never_by_guess(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "rbm.npz"
    oblong, square = naive.random_rbm(4, 2, rng), naive.random_rbm(3, 3, rng)
    for weights in (oblong.weights, oblong.weights.T):
        np.savez(path, W=weights, a=oblong.visible_bias, b=oblong.hidden_bias)
        assert bs.read_model(path) == oblong
    arrays = {"vishid": square.weights.T, "visbiases": square.visible_bias, "hidbiases": square.hidden_bias}
    scipy.io.savemat(tmp_path / "rbm.mat", arrays)
    assert bs.read_model(tmp_path / "rbm.mat") == square
    assert energies(bs.read_model(tmp_path / "rbm.mat", negate=True)) == pytest.approx(-energies(square))
    labelled = bs.RBM(square.weights, 1e-12, square.hidden_bias, labels=["x10", "x2", "x1", "a", "b", "c"])
    bs.write_model(labelled, path)
    assert bs.read_model(path) == labelled
    for arrays, message in [
        ({"W": square.weights, "a": np.ones(3), "b": np.ones(3)}, "square"),
        ({"W": square.weights, "a": np.ones(4), "b": np.ones(3)}, "does not fit"),
        ({"W": oblong.weights * np.nan, "a": np.ones(4), "b": np.ones(2)}, "finite"),
        ({"W": square.weights, "b": np.ones(3), "c": np.ones(3)}, "must be named"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(bs.InputError, match=message):
            bs.read_model(path)


def test_one_of_several_stored_models_is_picked_by_name(tmp_path):
    models, path = naive.small_models(), tmp_path / "models.h5"
    bs.save(models, path)
    assert bs.read_model(path, name="rbm") == models["rbm"]
    with pytest.raises(bs.InputError, match="pick one"):
        bs.read_model(path)
