"""A slice of the calibration, by rounds and not by the clock.

Scores within one case go together, so each quantity is judged apart. With honest errors, 9 or more of 42 values lie
beyond 1.96 once in 5,000 runs.
"""

import pandas as pd
import pytest

from benchmarks.calibration import trials
from boltzsim.estimates import quantities

FAMILIES = ["glass_2d", "dense_glass", "random_fields", "boltzmann_machine", "random_rbm", "communities", "heated_bm"]


def totals(method, rounds, each):
    keys = [(family, 6 * number + number % 3) for family in FAMILIES for number in range(each)]
    table = pd.DataFrame([row for key in keys for row in trials(key, [method], ["thermodynamics"], rounds=rounds)])
    return table[~table.quantity.isin(["unit_mean", "correlation"])].groupby("quantity").score


@pytest.mark.parametrize(("method", "rounds"), [("ais", 5), ("tempering", 6)])
def test_errors_cover_the_misses(method, rounds):
    for quantity, scores in totals(method, rounds, 6):
        assert len(scores) >= 25 and (scores > 1.96).sum() < 9 and scores.max() < 5, quantity
        assert (scores > 1).any(), quantity


def test_errors_that_are_too_small_are_caught(monkeypatch):
    sound = quantities.standard_error
    monkeypatch.setattr(quantities, "standard_error", lambda replicates: sound(replicates) / 4)
    assert (totals("ais", 5, 6).get_group("energy") > 1.96).sum() >= 9
