import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr

import boltzsim as bs
from boltzsim.models.data import binary_rows

ROWS = np.array([[0, 1, 1], [1, 0, 1]])
NAMES = ["x10", "x2", "x1"]
STATE = xr.DataArray(2 * ROWS - 1, {"unit": NAMES}, ("sample", "unit"))


@pytest.mark.parametrize(
    "data",
    [
        *(ROWS.astype(kind) for kind in (bool, np.uint8, np.int8, np.float32, object)),
        2 * ROWS - 1,
        ROWS.tolist(),
        np.asfortranarray(ROWS),
        sp.csr_array(ROWS),
        pd.DataFrame(ROWS),
        pd.DataFrame(ROWS).astype({0: bool, 1: "Int8", 2: float}),
    ],
)
def test_every_coding_gives_the_same_rows(data):
    rows, labels = binary_rows(data)
    assert (rows.tolist(), rows.dtype, rows.flags.c_contiguous, labels) == (ROWS.tolist(), np.int8, True, None)
    assert not np.shares_memory(rows, data) if isinstance(data, np.ndarray) else rows.flags.writeable


@pytest.mark.parametrize("data", [pd.DataFrame(ROWS, columns=NAMES), STATE, STATE.T, STATE.to_dataset(name="state")])
def test_column_names_become_labels_in_their_order(data):
    rows, labels = binary_rows(data)
    assert (rows.tolist(), labels) == (ROWS.tolist(), tuple(NAMES))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.empty((0, 3)), "empty"),
        ([], "empty"),
        ([0, 1], r"shape \(row, unit\)"),
        ([[0, 1], [1]], "row 1 has 1"),
        ([[0, 1], [np.nan, 1]], "missing value in row 1, column 0"),
        ([[0, 1], [1, None]], "missing value in row 1, column 1"),
        (np.ma.masked_equal([[0, 9]], 9), "missing value in row 0, column 1"),
        (pd.DataFrame({"a": [0, 1], "b": pd.array([1, None], "Int8")}), "missing value in row 1, column 'b'"),
        ([[1, 0], [-1, 1]], "row 0, column 1 is 0 and row 1, column 0 is -1"),
        ([[0, 0.5]], "row 0, column 1 is 0.5.*threshold"),
        (np.array([[1, 255]], np.uint8), "row 0, column 1 is 255"),
        (pd.DataFrame({"a": [0, 1], "b": [1, "yes"]}), "row 1, column 'b' is 'yes'"),
        (pd.DataFrame([[0, 1]], columns=["a", "a"]), "'a' is repeated"),
        ("train.csv", "read_data"),
    ],
)
def test_bad_data_names_its_place(data, message):
    with pytest.raises(bs.InputError, match=message):
        binary_rows(data)
