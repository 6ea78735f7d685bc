import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import boltzsim as bs

FORMULAS = ["=1+1", "+a", "-b", "@c", " =d", "e\r=f", "plain"]


def cells(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("kT", [2.0, [2.0, 1.0]])
def test_a_row_for_each_temperature_with_every_digit(tmp_path, kT):
    result = bs.thermodynamics(bs.Ising.lattice((2, 3), field=0.1), kT=kT)
    bs.to_csv(result, tmp_path / "t.csv.gz")
    table = pd.read_csv(tmp_path / "t.csv.gz", dtype=str)
    assert table.columns[0] == "kT" and "unit_mean" not in table
    for name in ("kT", "energy", "log_z", "status"):
        assert table[name].tolist() == list(map(str, np.atleast_1d(result[name]).tolist()))


def test_labels_stay_text_and_numbers_stay_numbers(tmp_path):
    result = xr.Dataset({"=mean": ("unit", [-1.5] * 6 + [np.nan])}, {"unit": FORMULAS})
    bs.to_csv(result, tmp_path / "t.csv")
    header, *rows = cells(tmp_path / "t.csv")
    assert header == ["unit", "'=mean"]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-b", "'@c", "' =d", "e\n=f", "plain"]
    assert [row[1] for row in rows] == ["-1.5"] * 6 + [""]
    bs.to_csv(bs.sample(bs.Ising.lattice(7, labels=FORMULAS), kT=1, n=2, seed=0), tmp_path / "s.csv")
    assert cells(tmp_path / "s.csv")[0][:3] == ["sample", "'=1+1", "'+a"]


@pytest.mark.parametrize("labels", [None, ["x10", "x2", "x1"], [5, 1, 0]])
@pytest.mark.parametrize("n", [1, 2, 50])
def test_states_read_back_as_data(tmp_path, labels, n):
    ring = bs.Ising.lattice(3, labels=labels)
    drawn, run = bs.sample(ring, kT=5, n=n, seed=0), bs.gibbs(ring, kT=5, chains=2, draws=n, warmup=0, seed=0)
    bs.to_csv(drawn, tmp_path / "drawn.csv")
    bs.save(drawn, tmp_path / "drawn.h5")
    bs.to_csv(run["state"], tmp_path / "run.csv")
    for name, result in [("drawn.csv", drawn), ("drawn.h5", drawn), ("run.csv", run)]:
        rows = bs.read_data(tmp_path / name)
        assert np.asarray(rows).tolist() == result["state"].values.reshape(-1, 3).tolist()
        assert (list(rows.columns) if labels else getattr(rows, "columns", None)) == labels


def test_a_refused_export_leaves_the_old_file(tmp_path):
    (tmp_path / "t.csv").write_text("old")
    huge = xr.Dataset({name: (name.upper(), np.zeros(10**5)) for name in "abc"})
    for result, variables, message in [
        (huge, "d", "the result has"),
        (huge, list("abc"), "limit"),
        (3, None, "Dataset"),
    ]:
        with pytest.raises(bs.InputError, match=message):
            bs.to_csv(result, tmp_path / "t.csv", variables)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
