import pytest
from hypothesis import given
from hypothesis import strategies as st

import boltzsim as bs
from boltzsim.cli import numbers, values


def test_temperatures_are_those_that_a_person_would_type():
    assert values.temperatures("2") == 2
    assert values.temperatures("3, 1,2") == [3, 1, 2]
    assert values.temperatures("1:4:31") == [float(f"{k // 10}.{k % 10}") for k in range(10, 41)]
    assert values.temperatures("3e-9:1e-9:3,5") == [3e-9, 2e-9, 1e-9, 5]


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("ising:4x3", bs.Ising.lattice((4, 3))),
        ("ising:5,coupling=-1,field=0.5", bs.Ising.lattice(5, -1, 0.5)),
        (
            "ising:4X4,boundary=open/periodic,kind=triangular",
            bs.Ising.lattice((4, 4), 1, 0, ["open", "periodic"], "triangular"),
        ),
        ("glass:2x3x4", bs.Ising.spin_glass((2, 3, 4), seed=0)),
        ("glass:3x3,seed=7,disorder=bimodal", bs.Ising.spin_glass((3, 3), "bimodal", seed=7)),
        ("sk:9,seed=2", bs.Ising.sherrington_kirkpatrick(9, seed=2)),
    ],
)
def test_built_in_models(text, model):
    assert values.built_in(text) == model


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (390.07716647, 0, "390.07716647"),
        (-0.0, 0, "0.00000000"),
        (1.5e-12, 0, "1.50000000e-12"),
        (390.07716, 0.0312, "390.077 ± 0.031"),
        (1.23456, 0.0996, "1.23 ± 0.10"),
        (-0.0001, 0.25, "0.00 ± 0.25"),
        (60928.4, 123, "60930 ± 120"),
        (1.23456e-12, 2.2e-15, "1.2346e-12 ± 2.2e-15"),
    ],
)
def test_digits_follow_the_error(value, error, text):
    assert numbers.with_error(value, error) == text


@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e3), st.integers(-30, 30))
def test_rounding_costs_at_most_a_twentieth_of_the_error(value, error, power):
    value, error = value * 10.0**power, error * 10.0**power
    shown = [float(part) for part in numbers.with_error(value, error).split(" ± ")]
    assert shown == pytest.approx([value, error], rel=0, abs=0.051 * error)


def test_a_narrow_terminal_gets_every_digit_in_several_tables():
    keys, columns = [["kT", "1", "2.5"]], [["a", "1.5 ± 0.2", "10.25 ± 0.03"], ["status", "exact", "converged"]]
    assert numbers.table(keys, columns, 80).split("\n") == [
        " kT             a  status",
        "  1    1.5 ± 0.2   exact",
        "2.5  10.25 ± 0.03  converged",
    ]
    assert numbers.table(keys, columns, 20).endswith("± 0.03\n\n kT  status\n  1  exact\n2.5  converged")
