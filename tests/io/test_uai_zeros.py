"""Zeros in UAI tables, against a sum over every state of the raw tables."""

import itertools
import re
import warnings

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import boltzsim as bs

EQUAL, OPPOSITE, IMPLIES, NOT_BOTH = [2, 0, 0, 3], [0, 2, 5, 0], [1, 2, 0, 3], [1, 2, 3, 0]


def read(folder, sizes, factors, **options):
    lines = ["MARKOV", len(sizes), *sizes, len(factors)]
    lines += [" ".join(map(str, [len(scope), *scope])) for scope, _ in factors]
    lines += [" ".join(map(str, [len(table), *table])) for _, table in factors]
    (folder / "zeros.uai").write_text("\n".join(map(str, lines)))
    return bs.read_model(folder / "zeros.uai", **options)


def weights_of_states(sizes, factors, evidence):
    weights = {}
    for x in itertools.product(*map(range, sizes)):
        weight = np.prod([np.reshape(t, [sizes[v] for v in s])[tuple(x[v] for v in s)] for s, t in factors])
        if weight and all(x[v] == value for v, value in evidence.items()):
            weights[x] = weight
    return weights


@settings(max_examples=600)
@given(st.integers(0, 2**32))
def test_zeros_are_eliminated_exactly_whenever_they_only_fix_and_tie(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    sizes, factors = [2] * rng.integers(2, 7), []
    for _ in range(rng.integers(1, 8)):
        scope = rng.permutation(len(sizes))[: rng.choice([1, 2, 2, 2, 2])].tolist()
        patterns = [[1, 1]] * 2 + [[0, 1], [1, 0]] if len(scope) == 1 else [[1] * 4] * 3 + [EQUAL, OPPOSITE, IMPLIES]
        pattern = patterns[rng.integers(len(patterns))] if rng.random() < 0.8 else rng.random(2 ** len(scope)) < 0.7
        factors.append((scope, (pattern * rng.uniform(0.1, 3, len(pattern))).tolist()))
    evidence = {int(rng.integers(len(sizes))): int(rng.integers(2))} if rng.random() < 0.3 else {}
    weights = weights_of_states(sizes, factors, evidence)
    states = np.array(list(weights), int).reshape(-1, len(sizes))
    # Variables that are tied change in the same states.
    changes = [tuple(column) for column in (states ^ states[:1]).T]
    free = [v for v, column in enumerate(changes) if any(column) and changes.index(column) == v]

    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            model = read(tmp_path_factory.getbasetemp(), sizes, factors, evidence=evidence)
    except bs.InputError as error:
        if len(weights) == 1:
            assert float(re.search(r"ln Z = (\S+) / kT", str(error))[1]) == pytest.approx(np.log(*weights.values()))
        elif weights:
            assert len(weights) < 2 ** len(free) and "just one of the four" in str(error)
        else:
            assert "Z = 0" in str(error)
        return
    assert list(model.labels or range(len(sizes))) == free and len(weights) == 2 ** len(free)
    assert naive.energy(model, states[:, free]) == pytest.approx(-np.log(list(weights.values())))
    equations = re.findall(r"x(\d+) = (1 - )?(x)?(\d+)", " ".join(str(each.message) for each in warned))
    assert [int(v) for v, *_ in equations] == [v for v in range(len(sizes)) if v not in free and v not in evidence]
    for variable, opposite, tied, other in equations:
        assert (states[:, int(variable)] == (states[:, int(other)] ^ bool(opposite) if tied else int(other))).all()


@pytest.mark.parametrize(
    ("sizes", "factors", "equations"),
    [
        ([2] * 3, [((2, 1), OPPOSITE), ((0, 2), EQUAL)], "x1 = 1 - x0, x2 = x0"),
        ([2] * 3, [((0, 1), IMPLIES), ((1, 2), IMPLIES), ((2, 0), IMPLIES)], "x1 = x0, x2 = x0"),
        ([2] * 3, [((0, 1), IMPLIES), ((0, 1), NOT_BOTH)], "x0 = 0"),
        ([2] * 3, [((1, 2), NOT_BOTH), ((0, 1), IMPLIES), ((0,), [0, 4])], None),
        ([2, 3, 2], [((0, 1, 2), range(1, 13)), ((1,), [0, 0, 7])], "x1 = 2"),
        ([2] * 3, [((0, 1, 2), [1, 0, 0, 2, 3, 0, 0, 4])], "x2 = x1"),
    ],
)
def test_ln_z_is_exact_at_every_temperature(tmp_path, sizes, factors, equations):
    weights = np.array(list(weights_of_states(sizes, factors, {}).values()), float)
    if equations is None:
        with pytest.raises(bs.InputError, match=r"ln Z = 3\.58351.* / kT; .* x0 = 1, x1 = 1, x2 = 0"):
            read(tmp_path, sizes, factors)
        return
    with pytest.warns(UserWarning, match=f": {equations}$"):
        model = read(tmp_path, sizes, factors)
    for kT in (0.1, 1, 1e30):
        terms = np.exp(-naive.energy(model, naive.all_states(model)) / kT)
        assert terms.sum() == pytest.approx((weights ** (1 / kT)).sum())


def test_a_long_chain_of_ties_ends_at_its_lowest_variable(tmp_path):
    with pytest.warns(UserWarning, match="x4999 = 1 - x0$"):
        model = read(tmp_path, [2] * 5000, [((v, v - 1), [0, 1, 1, 0]) for v in range(4999, 0, -1)])
    assert model.labels == (0,)


def test_an_entry_that_underflows_is_not_taken_for_a_zero(tmp_path):
    with pytest.raises(bs.InputError, match="too small"):
        read(tmp_path, [2, 2], [((0,), ["1e-400", 1])])
