"""A rerun is refused after any edit that could change a point, and goes on after none."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import boltzsim as bs
from boltzsim.fingerprints import fingerprint, is_opaque

IMPORTS = """
import collections, contextlib, dataclasses, datetime, enum, functools, logging, pathlib, random, re, sys, threading
import types, typing
import networkx as nx, numba, numpy as np, pandas as pd, scipy.sparse as sp, scipy.special, scipy.stats, xarray as xr
from scipy.interpolate import CubicSpline
import boltzsim as bs
"""
WRAPS = "def times(k):\n def on(f):\n  @functools.wraps(f)\n  def g(x): return k * f(x)\n  return g\n return on\n"

# Code that defines `it`, and two things to put in place of the $.
EDITS = [
    ("class P(typing.NamedTuple):\n a: int\n def run(self): return self.a\nit = P($).run", "1", "2"),
    ("it = collections.namedtuple('P', $)(1, 2)", "'a b'", "'b a'"),
    ("class S:\n __slots__ = ('a',)\nit = S()\nit.a = $", "1", "2"),
    ("@dataclasses.dataclass(slots=True, frozen=True)\nclass S:\n a: int\nit = S($)", "1", "2"),
    (WRAPS + "it = times($)(lambda x: x)", "1", "2"),
    (WRAPS + "it = times($)(np.sin)", "1", "2"),
    ("it = pd.DataFrame([[1, 2]], columns=$)", "['a', 'b']", "['b', 'a']"),
    ("it = pd.DataFrame({'a': [1, 2], 'b': ['x', None]}, index=$)", "[0, 1]", "[1, 0]"),
    ("it = pd.Series([1, None], dtype='Int64', name=$)", "'a'", "'b'"),
    ("it = pd.Series(pd.Categorical(['a'], categories=$))", "['a', 'b']", "['b', 'a']"),
    ("it = pd.Series([1], pd.MultiIndex.from_tuples([(1, 2)], names=$))", "['a', 'b']", "['b', 'a']"),
    ("it = pd.Series([1], pd.date_range('2020', periods=1, tz=$))", "'UTC'", "None"),
    ("it = xr.DataArray([1, 2], {'unit': $})", "['a', 'b']", "['b', 'a']"),
    ("it = xr.Dataset({'a': ($, [1, 2])})", "'x'", "'y'"),
    ("it = $", "{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}"),
    ("it = $", "[1, 2]", "(1, 2)"),
    ("it = $", "1", "1.0"),
    ("it = $", "0.0", "-0.0"),
    ("it = 10**5000 + $", "0", "1"),
    ("it = {'a', 'b', ('c', frozenset('de')), $}", "1", "2"),
    ("it = np.ones(3, $)", "np.int8", "float"),
    ("it = np.zeros(1, [($, int)])", "'a'", "'b'"),
    ("it = np.ma.array([1, 2], mask=$)", "[0, 1]", "[1, 0]"),
    ("it = np.array([{'a': $}], object)", "1", "2"),
    ("it = $(np.eye(2))", "sp.csr_array", "sp.csr_matrix"),
    ("it = collections.defaultdict($)", "int", "list"),
    ("it = collections.deque([1], $)", "2", "3"),
    ("class C:\n n = $\nit = C", "1", "2"),
    ("class B:\n def f(self): return $\nclass C(B):\n def f(self): return super().f()\nit = C()", "1", "2"),
    ("n = $\nclass C:\n @property\n def f(self): return n\nit = C()", "1", "2"),
    ("class C:\n @staticmethod\n def f(): return $\n @functools.cached_property\n def g(s): ...\nit = C", "1", "2"),
    ("class C:\n def __call__(self): return self.g()\n def g(self): return $\nit = C()", "1", "2"),
    ("class C:\n def __getstate__(self): return {}\nit = C()\nit.a = $", "1", "2"),
    ("class C(dict): ...\nit = C()\nit.a = $", "1", "2"),
    ("class C(float): ...\nit = C($)", "1", "2"),
    ("class E(enum.Enum):\n A = $\nit = E.A", "1", "2"),
    ("it = dataclasses.make_dataclass('C', [('a', int, $)])", "1", "2"),
    ("@functools.lru_cache\ndef it(): return $", "1", "2"),
    ("@numba.njit(fastmath=$)\ndef it(): return 1", "True", "False"),
    ("n = $\n@numba.njit\ndef it(): return n", "1", "2"),
    ("@numba.njit($)\ndef it(x): return x", "'f4(f4)'", "'f8(f8)'"),
    ("@numba.vectorize\ndef it(x): return x + $", "1", "2"),
    ("@np.vectorize\ndef it(x): return x + $", "1", "2"),
    ("@np.errstate(all=$)\ndef it(): ...", "'raise'", "'ignore'"),
    ("@contextlib.contextmanager\ndef it(): yield $", "1", "2"),
    ("@functools.singledispatch\ndef it(x): ...\nit.register(int, lambda x: $)", "1", "2"),
    ("def it(): return it.n\nit.n = $", "1", "2"),
    ("def it(): return dict($=1)", "a", "b"),
    ("def it($): return a - b", "a, b", "b, a"),
    ("def it():\n class C:\n  m = n\n return C\nn = $", "1", "2"),
    ("m = types.ModuleType('mine')\nm.n = $\ndef it(): return getattr(m, 'n')", "1", "2"),
    ("m = types.ModuleType('mine')\nm.k = types.ModuleType('mine.k')\nm.k.n = $\ndef it(): return m.k.n", "1", "2"),
    ("it = np.random.default_rng($)", "1", "2"),
    ("it = np.random.default_rng($).normal", "1", "2"),
    ("it = random.Random($)", "1", "2"),
    ("it = scipy.stats.norm($)", "1", "2"),
    ("it = CubicSpline([0, 1], [0, $])", "1", "2"),
    ("it = $", "np.log", "np.emath.log"),
    ("it = $", "scipy.special.expit", "scipy.special.erf"),
    ("it = $", "bs.gibbs", "bs.parallel_tempering"),
    ("it = re.compile($)", "'a'", "'b'"),
    ("it = nx.$([(0, 1)])", "Graph", "DiGraph"),
    ("it = nx.Graph([(0, 1)], scale=$)", "1", "2"),
    ("it = bs.Ising.spin_glass((3, 3), seed=$).energy", "1", "2"),
    ("it = bs.DBN([bs.RBM([[1]], 0, 0, labels=['h', $])])", "'a'", "'b'"),
    ("it = [$]\nit.append(it)", "1", "2"),
    ("it = $\nfor _ in range(5000): it = [it, it]", "1", "2"),
    ("it = [logging.getLogger('a'), threading.Event(), sys.stderr, object(), ..., pathlib.Path($)]", "'a'", "'b'"),
    ("it = types.SimpleNamespace(day=datetime.date(2020, 1, $), keys={'a': 1}.keys())", "1", "2"),
]


def defined(source):
    exec(IMPORTS + source, scope := {"__name__": "__main__"})
    return scope["it"]


@pytest.mark.parametrize(("source", "first", "second"), EDITS)
def test_each_edit_is_seen_and_comments_are_not(source, first, second):
    pytest.importorskip("networkx")
    before = fingerprint(defined(source.replace("$", first)))
    assert not is_opaque(before)
    assert before == fingerprint(defined("# A remark.\n" + source.replace("$", first)))
    assert before != fingerprint(defined(source.replace("$", second)))


def test_a_new_process_has_the_same_fingerprints():
    pytest.importorskip("networkx")
    sources = [source.replace("$", first) for source, first, _ in EDITS]
    script = f"""
from boltzsim.fingerprints import fingerprint
for source in {sources!r}:
    exec({IMPORTS!r} + source, scope := {{"__name__": "__main__"}})
    print(fingerprint(scope["it"]))
"""
    run = subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "1"}, capture_output=True)
    here = {source: fingerprint(defined(source)) for source in sources}
    assert dict(zip(sources, run.stdout.decode().splitlines(), strict=True)) == here


@pytest.mark.parametrize(
    ("source", "use"),
    [
        ("it = pd.DataFrame({'a': [1, 2], 'b': ['x', 'y']})", lambda it: (it.loc[1], it.a.sum(), repr(it))),
        ("it = bs.Ising.lattice(4)", lambda it: it.to_boltzmann_machine()),
        ("it = nx.path_graph(3)", lambda it: (it.adj, it.degree)),
        ("@functools.cache\ndef it(x): return x", lambda it: it(1)),
        ("@numba.njit\ndef it(x): return x", lambda it: it(1)),
    ],
)
def test_use_changes_no_fingerprint(source, use):
    pytest.importorskip("networkx")
    before = fingerprint(it := defined(source))
    use(it)
    assert fingerprint(it) == before


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.sampled_from([0.0, 1.0, "", "1", "list", b"1"]),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.sampled_from("ab"), inner),
)


@given(st.lists(VALUES, min_size=10, max_size=10))
def test_plain_values_share_a_fingerprint_only_if_they_read_the_same(values):
    padded = [["x" * 100, value] for value in values]
    assert len(set(map(fingerprint, padded))) == len(set(map(repr, padded)))


def reading(x, seed, source):
    return {"value": x}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("rows = (k for k in 'ab')\ndef it(): return rows", r"source holds an object of type generator \(rows\)"),
        ("def it(): return eval('n')", "cannot be compared"),
        ("it = np.frompyfunc(lambda x: x, 1, 1)", "type ufunc"),
    ],
)
def test_something_opaque_is_named_on_every_rerun(tmp_path, source, cause):
    run = partial(bs.scan, partial(reading, source=defined(source)), {"x": [1]}, out=tmp_path / "scan.h5")
    first = run()
    for _ in range(2):
        with pytest.raises(bs.InputError, match=f"{cause}.*allow_edits"):
            run()
        assert run(allow_edits=True).identical(first)


def test_an_edit_is_seen_beside_what_the_function_itself_changes(tmp_path):
    source = "class C:\n def __init__(s): s.n, s.k = 0, $\n def run(s, x, seed):\n  s.n += 1\n  return {'y': s.k}"
    run = partial(bs.scan, grid={"x": [1]}, out=tmp_path / "scan.h5")
    same = defined(source.replace("$", "1") + "\nit = C")
    run((used := same()).run)
    run(used.run)
    run(same().run)
    with pytest.raises(bs.InputError, match="self differs"):
        run(defined(source.replace("$", "2") + "\nit = C")().run)


def test_an_import_inside_the_function_is_followed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(n):
        (tmp_path / "own_settings.py").write_text(f"n = {n}")
        function = defined("def it(x, seed):\n import wave\n from own_settings import n\n return {'y': n}")
        try:
            return bs.scan(function, {"x": [1]}, out=tmp_path / "scan.h5")
        finally:
            del sys.modules["own_settings"]

    assert run(1).identical(run(1))
    with pytest.raises(bs.InputError, match="own_settings.n was 1 and is now 2"):
        run(2)


def test_values_on_an_axis_are_compared_while_the_grid_narrows_and_widens(tmp_path):
    def run(shapes=((1, 2),), **columns):
        tables = {label: pd.DataFrame({name: [1]}) for label, name in columns.items()}
        return bs.scan(lambda source, shape, seed: {"y": 1}, {"source": tables, "shape": shapes}, out=tmp_path / "s.h5")

    run(one="a")
    run(two="b")
    run(two="b", shapes=np.array([[1.0, 2.0]]))
    run(one="a", two="b")
    with pytest.raises(bs.InputError, match="source='one' differs"):
        run(one="c")


def test_a_function_on_an_axis_can_be_vouched_for_but_other_values_cannot(tmp_path):
    def run(rule, size, **options):
        grid = {"rule": {"mine": rule}, "size": {"small": size}}
        return bs.scan(lambda rule, size, seed: {"y": rule(size)}, grid, out=tmp_path / "scan.h5", **options).y.item()

    assert run(lambda x: x + x, 3) == 6
    with pytest.raises(bs.InputError, match="rule='mine' differs.*allow_edits"):
        run(lambda x: 2 * x, 3)
    with pytest.raises(bs.InputError, match="holds another scan.*size='small' differs"):
        run(lambda x: 2 * x, 4, allow_edits=True)
    assert run(lambda x: 2 * x, 3, allow_edits=True) == run(lambda x: 2 * x, 3) == 6
