import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.text import Text

import boltzsim as bs
from boltzsim.core import results

LATTICE = bs.Ising.lattice((4, 4))
RNG = np.random.default_rng(0)
ROWS = RNG.integers(2, size=(40, 16))
RBM = bs.RBM(RNG.normal(size=(3, 16)), 0, 0)
DBN = bs.DBN([RBM, bs.RBM(np.ones((2, 3)), 0, 0)])
HOPFIELD = bs.Hopfield(ROWS[:2])
SHORT = {"draws": 50, "warmup": 50, "seed": 1}


def drawn(figure):
    """All the text in the figure, once it has been rendered."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return " | ".join(text.get_text().replace("\n", " ") for text in figure.findobj(Text))


def scanned(side, seed):
    return bs.gibbs(bs.Ising.lattice((side, side)), kT=[3, 4], draws=20, seed=seed)


CASES = {
    "gibbs": (lambda: bs.gibbs(LATTICE, kT=3, observe={"both": lambda s: s[0, :, 0] * s[1, :, 0]}, **SHORT), "both"),
    "gibbs, frozen": (lambda: bs.gibbs(LATTICE, kT=0.01, chains=1, **SHORT), "not shown to have mixed"),
    "gibbs across kT": (lambda: bs.gibbs(LATTICE, kT=[0.5, 3], **SHORT), "not mixed"),
    "tempering": (lambda: bs.parallel_tempering(LATTICE, kT=2, **SHORT), "swaps accepted"),
    "tempering across kT": (lambda: bs.parallel_tempering(LATTICE, kT=[2, 3], **SHORT), "round trips"),
    "ais": (lambda: bs.ais(LATTICE, kT=2, steps=20, seed=1), "effective sample size"),
    "ais across kT": (lambda: bs.ais(LATTICE, kT=[2, 3], steps=20, seed=1), "effective share"),
    "log_z": (lambda: bs.log_z(LATTICE, kT=2), "ln Z"),
    "thermodynamics": (lambda: bs.thermodynamics(RBM, kT=[1, 2]), "joint"),
    "sample": (lambda: bs.sample(LATTICE, kT=2, n=100, seed=1), "first 64 of 100"),
    "ground_state": (lambda: bs.ground_state(LATTICE), "energy -32: a proven"),
    "recall": (lambda: bs.recall(HOPFIELD, ROWS[:3], kT=0, seed=1), "overlap"),
    "log_likelihood": (lambda: bs.log_likelihood(RBM, ROWS, kT=1), "rows"),
    "log_likelihood across kT": (lambda: bs.log_likelihood(RBM, ROWS, kT=[1, 2]), "mean log-likelihood"),
    "kl_divergence": (lambda: bs.kl_divergence(LATTICE, RBM, kT=[1, 2]), "KL divergence"),
    "compare": (lambda: bs.compare({"mine": RBM, "yours": LATTICE}, ROWS, kT=1, seed=1), "yours"),
    "fit": (lambda: bs.fit(bs.RBM, ROWS, n_hidden=2, kT=1, updates=20, validation=ROWS, seed=1), "held-out rows"),
    "DBN fit": (lambda: bs.fit(bs.DBN, ROWS, n_hidden=[3, 2], kT=1, updates=20, seed=1), "next layer"),
    "scan": (lambda: bs.scan(scanned, {"side": [2, 3]}, seed=1), "side = 3"),
    "models": (lambda: {"stack": DBN, "net": HOPFIELD, "lattice": LATTICE}, "stack, layer 2"),
    "DataFrame": (lambda: pd.DataFrame(ROWS[:, :2], columns=["left", "right"]), "right"),
}


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_thing_gets_its_own_labelled_figure(name):
    make, expected = CASES[name]
    figure = bs.plot(make())
    assert expected in drawn(figure)
    for axes in figure.axes:
        assert axes.images or axes.get_ylabel()
        assert axes.get_xlabel() or axes.get_label() == "<colorbar>"


def estimates(values, statuses):
    variables = {"log_z": values, "log_z_err": [0.5] * len(values), "status": statuses}
    kT = np.array([4.0, 1, 2, 3])
    return results.build("log_z", {name: (("kT",), each) for name, each in variables.items()}, kT=kT, settings={})


def marked(axes, marker):
    return [x for line in axes.lines if line.get_marker() == marker for x in line.get_xdata()]


def test_curves_are_sorted_banded_and_marked_where_withheld():
    figure = bs.plot(estimates([40, 10, np.nan, 30], ["imprecise", "exact", "failed", "converged"]))
    (axes,) = figure.axes
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), [[1, 10], [2, np.nan], [3, 30], [4, 40]])
    band = np.concatenate([path.vertices for path in axes.collections[0].get_paths()])
    assert {(3, 29.5), (4, 40.5)} <= set(map(tuple, band))
    assert marked(axes, "x") == [2]
    assert "withheld" in drawn(figure)
    assert "imprecise" in drawn(figure)
    assert marked(bs.plot(estimates([np.nan] * 4, ["failed"] * 4)).axes[0], "x") == [1, 2, 3, 4]
    assert marked(bs.plot(estimates([np.inf, 1, 2, 3], ["exact"] * 4)).axes[0], "|") == [4]


def test_an_average_has_the_error_of_its_mean_and_is_withheld_with_any_of_its_values():
    first = estimates([4, 1, np.nan, 3], ["exact", "exact", "failed", "exact"])
    both = xr.concat([first, estimates([8, 5, 6, 7], ["exact"] * 4)], "sample")
    (axes,) = bs.plot(both, average="sample").axes
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), [3, np.nan, 5, 6])
    np.testing.assert_allclose(axes.collections[0].get_paths()[-1].vertices[:, 1].max(), 8)
    assert marked(axes, "x") == [2]
    assert [axes.get_title() for axes in bs.plot(both, rows="sample").axes] == ["sample = 0", "sample = 1"]


def test_curves_go_into_the_callers_axes():
    figure = Figure()
    left, right = figure.subfigures(1, 2)[1].subplots(1, 2)
    assert bs.plot(bs.log_z(LATTICE, kT=[1, 2.5]), ["free_energy", "log_z"], axes=[right, left]) is figure
    np.testing.assert_allclose(left.lines[0].get_ydata(), [32.698721, 14.561093], atol=1e-6)
    assert right.get_ylabel() == "free energy"
    assert not figure.legends


def test_a_dimension_may_choose_the_colours_of_its_lines():
    names = ("model", ["a", "b"], {"colors": {"b": "red"}})
    result = xr.Dataset({"y": (("model", "kT"), np.ones((2, 2)))}, {"model": names, "kT": [1, 2]})
    assert [line.get_color() for line in bs.plot(result).axes[0].lines] == ["#0072B2", "red"]


def test_tiles_hold_the_states_and_the_filters():
    picture = bs.plot(ROWS[:1, :6], shape=(2, 3)).axes[0].images[0].get_array()
    np.testing.assert_array_equal(picture[1:3, 1:4], ROWS[0, :6].reshape(2, 3))
    filters = bs.plot(RBM).axes[0].images[0].get_array()
    np.testing.assert_allclose(filters[1:5, 6:10], RBM.weights[1].reshape(4, 4), rtol=1e-6)
    last = bs.plot(bs.gibbs(LATTICE, kT=[1.5, 2.5], **SHORT), "last_state").axes[0]
    assert [label.get_text() for label in last.get_yticklabels()] == ["1.5", "2.5"]


def test_a_huge_matrix_is_drawn_small_with_its_signs():
    image = bs.plot(bs.Ising.lattice((300, 300), coupling=-2)).axes[0].images[0].get_array()
    assert image.shape == (400, 400)
    assert (image.diagonal() == -2).all()


def test_users_text_stays_text():
    names = [r"$\oops$", "_hidden"]
    result = xr.Dataset({"$a^$": (("$m^$", "kT"), np.ones((2, 2)))}, {"$m^$": names, "kT": [1, 2]})
    assert "_hidden" in drawn(bs.plot(result))
    assert r"\$\oops\$" in drawn(bs.plot(result, x="$m^$", rows="kT"))
    assert r"\$\oops\$" in drawn(bs.plot({names[0]: bs.Ising(1 - np.eye(2), labels=names)}))


def test_a_figure_needs_no_pyplot_and_shows_in_a_notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    before = dict(dict.items(matplotlib.rcParams))
    assert bs.plot(LATTICE)._repr_png_().startswith(b"\x89PNG")
    assert dict(dict.items(matplotlib.rcParams)) == before


@pytest.mark.parametrize(
    ("thing", "options", "cause"),
    [
        ("z.h5", {}, "plot takes"),
        (np.full((2, 2), 0.5), {}, "plot takes"),
        (LATTICE, {"x": "kT"}, "apply to a result"),
        (xr.Dataset({"a": 1}), {"axes": "left"}, "a matplotlib Axes"),
        (xr.Dataset({"a": 1}), {"axes": Figure().subplots(2)}, "has 2 panels, and drawing a takes 1"),
        (RBM, {"shape": (5, 5)}, "at most the 16 units"),
        (xr.Dataset({"a": "text"}), {}, "no numbers"),
        (xr.Dataset({"a": 1}), {"variables": "b"}, "one of 'a'"),
        (xr.Dataset({"a": ("kT", [1])}), {"average": "sample"}, "one of 'kT'"),
        (xr.Dataset({"a": (("kT", "sample"), np.ones((2, 999)))}), {}, "999 lines"),
    ],
)
def test_bad_input(thing, options, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.plot(thing, **options)
