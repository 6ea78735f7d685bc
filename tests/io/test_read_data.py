"""Data files as people save them."""

import gzip
import struct

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import boltzsim as bs
from boltzsim.io import source

ROWS = np.array([[0, 1, 1, 0], [1, 0, 1, 1], [1, 1, 0, 0]])
NAMES = ["x10", "x2", "x1", "y"]
BODY = "0,1,1,0\n1,0,1,1\n1,1,0,0\n"
HEADER = "x10,x2,x1,y\n"


def read(folder, contents, **options):
    (folder / "data.csv").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return bs.read_data(folder / "data.csv", **options)


def assert_table(table, rows, names):
    assert np.asarray(table).dtype == np.int8
    assert np.asarray(table).tolist() == np.asarray(rows).tolist()
    assert (list(table.columns) if isinstance(table, pd.DataFrame) else None) == names


@settings(max_examples=600)
@given(
    shape=st.tuples(st.integers(3, 12), st.integers(2, 6)),
    seed=st.integers(0, 99),
    separator=st.sampled_from([",", ";", "\t", " ", ", ", "  ", "|"]),
    words=st.sampled_from(
        [
            ("0", "1"),
            ("-1", "+1"),
            ("0.0", "1.0"),
            ("false", "True"),
            ("NO", "yes"),
            ("n", "Y"),
            ("F", "T"),
            ("0.00e+00", "1.00e+00"),
        ]
    ),
    header=st.booleans(),
    index=st.sampled_from([None, "numbers", "names"]),
    title=st.sampled_from(
        ["", "Survey of 2020: the second wave of all those made\n\n", "# made by a run of the lab rig\n"]
    ),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n"]),
    quoted=st.booleans(),
    trailing=st.booleans(),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_every_mix_of_habits_gives_the_same_rows(
    tmp_path_factory, shape, seed, separator, words, header, index, title, end, quoted, trailing, mark
):
    rows = np.random.default_rng(seed).integers(2, size=shape)
    names = [f"q{k}" for k in range(shape[1], 0, -1)]
    table = [[words[value] for value in row] for row in rows]
    if index:
        table = [[f"{'s' * (index == 'names')}{k + 1}", *row] for k, row in enumerate(table)]
    if header:
        table.insert(0, ["subject"] * bool(index) + names)
    lines = [separator.join(f'"{cell}"' if quoted else cell for cell in row) + separator * trailing for row in table]
    found = read(tmp_path_factory.getbasetemp(), mark + title + end.join(lines))
    assert_table(found, 2 * rows - 1 if "-1" in words else rows, names if header else None)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0110\r\n1011\r\n\r\n1100", None),
        ("Votes in 1994\n0110\n1011\n1100\n", None),
        ("x10 x2 x1 y\n0110\n1011\n1100\n", NAMES),
        ("0,0;1,0;1,0;0,0\n1,0;0,0;1,0;1,0\n1,0;1,0;0,0;0,0\n", None),
        ("# x10,x2,x1,y\n" + BODY, NAMES),
        ("sep=,\nTitle,,,\n,,,\n" + HEADER + BODY + ",,,\n# end\n", NAMES),
        ("Version,1,,\nExported,2020-01-01\n" + HEADER + BODY, NAMES),
        ("group a,,group b,\n" + HEADER + "-,-,-,-\n" + BODY, NAMES),
        ("Oslo, May, wave two, final\n\n" + HEADER + BODY, NAMES),
        ("2020 survey results\n" + BODY.replace(",", " "), None),
        ("0,1,2,3\n" + BODY, None),
        ("17,4,23,1\n" + BODY, [17, 4, 23, 1]),
        ('"x10" "x2" "x1" "y"\n"1" 0 1 1 0\n"2" 1 0 1 1\n"3" 1 1 0 0\n', NAMES),
        ("\tx10\tx2\tx1\ty\n7\t0\t1\t1\t0\n0\t1\t0\t1\t1\n4\t1\t1\t0\t0\n", NAMES),
        (",x10,x2,x1,y\n,0,1,1,0\n,1,0,1,1\n,1,1,0,0\n", NAMES),
        ('x10,x2,x1,y,ID\n0,1,1,0,"Li, A"\n1,0,1,1,b\n1,1,0,0,b\n', NAMES),
        ('"a, b",c d,NA,é\n' + BODY, ["a, b", "c d", "NA", "é"]),
        (pd.DataFrame(ROWS).to_csv(), None),
        (pd.DataFrame(ROWS == 1, [9, 2, 5], NAMES).to_csv(sep=";"), NAMES),
        (pd.DataFrame(ROWS, columns=NAMES).to_string(), NAMES),
        (gzip.compress((HEADER + BODY).encode()), NAMES),
    ],
)
def test_particular_layouts(tmp_path, text, names):
    assert_table(read(tmp_path, text), ROWS, names)


@pytest.mark.parametrize(
    ("text", "rows", "names"),
    [
        ("1\n0\n1\n", [[1], [0], [1]], None),
        ("on\n1\n0\n", [[1], [0]], ["on"]),
        ("0,1\n1,1\n", [[0, 1], [1, 1]], None),
        ("Title\n0,1\n1,0\n", [[0, 1], [1, 0]], None),
        ("".join(f"{k * 7 % 9},1\n" for k in range(9)), [[1]] * 9, None),
        ("y\n1\n0\n", [[1], [0]], ["y"]),
        ("T,F\n1,0\n0,0\n", [[1, 0], [0, 0]], ["T", "F"]),
        ("x,y\nyes,no\nno,no\n", [[1, 0], [0, 0]], ["x", "y"]),
        ("Y,N\nyes,no\nno,no\n", [[1, 0], [1, 0], [0, 0]], None),
        ("yes,no", [[1, 0]], None),
        ("e,1\nf,0\ng,1\n", [[1], [0], [1]], None),
        ("1,0,1", [[1, 0, 1]], None),
        ("a,b\n1,0", [[1, 0]], ["a", "b"]),
        (",0,1\n0,1,1\n1,0,1\n", [[1, 1], [0, 1]], None),
        ("id,b\n1,0\n1,1\n0,1\n", [[1, 0], [1, 1], [0, 1]], ["id", "b"]),
    ],
)
def test_tiny_tables_lose_no_row_or_column(tmp_path, text, rows, names):
    assert_table(read(tmp_path, text), rows, names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "line 1 .* no row"),
        ("on,off\noff,off\n", "line 2 .*0/1"),
        ("yes,no\nno,maybe\nno,no\nno,no\n", "line 2, column 2 is 'maybe'"),
        ('0,1\n1,1,"a\nb"\n0,0\n', "line 2 .*quoted cell"),
        ("1;2;0,5\n", "decimal comma"),
        ("1 0 1\n1 0 0,5\n0 0 1\n", "line 2, column 3 .*decimal comma"),
        ("Q 1,Q 2,note\n0,1,\n1,1,late\n1,0,\n", "column 'note' is missing; drop="),
        (HEADER + "0,1,,0\n" + BODY, "missing value in line 2, column 'x1'"),
        ("NA,NA,NA,NA\n" + BODY, "missing value in line 1, column 1"),
        ("c,a,b\n,0,1\n,1,1\n,1,0\n", "missing value in line 2, column 'c'"),
        ("a\tb\n\t1\n1\t0\n0\t1\n", "missing value in line 2, column 'a'"),
        (",1,1,0\n" + BODY, "missing value in line 1, column 1"),
        (BODY + "#N/A,1,1,0\n", "missing value in line 4, column 1"),
        (HEADER + BODY + "\n0,1,1,\n", "line 6 .* column 'y' is missing"),
        ("a,b,c,d,e\n0,1,1,0,\n1,0,1,1,\n", "line 2 .* column 'e' is missing"),
        ("a,b,c\n" + BODY + BODY, "line 1 .* names 3 columns, but the rows have 4"),
        ("0,1\n" + BODY, "line 1 .* 2 values where the table has 4"),
        (BODY + "0,1", "line 4 .* 2 values where the table has 4"),
        ("0,1,1,0\n1,0", "line 2 .* 2 values where the table has 4"),
        (BODY + "0,1,1,0,1\n" + BODY, "line 4 .* 5 values"),
        ("0110\n101\n1100\n", "line 2 .* 3 values"),
        ("01x0\n1011\n1100\n", "line 1, column 3 is 'x'"),
        ("x,1,1,0\n" + BODY, "line 1, column 1 is 'x'"),
        (HEADER + BODY + HEADER + BODY, "line 5, column 'x10' is 'x10'"),
        (BODY + "1,-1,1,1\n", "line 1, column 1 is 0 and line 4, column 2 is -1"),
        (BODY + "1,0.9999999,1,1\n", "line 4, column 2 is 0.9999999; .*threshold.*draw"),
        ("0,2,1,0\n" + BODY, "line 1, column 2 is 2"),
        ("2,3,1,0\n0,7,1,1\n", "line 2, .* is 7"),
        ("0,1,2\n1,0,1\n", "header_line=1"),
        ("a,b,c,d\n" + HEADER + BODY, "lines 1 and 2 could each be the header"),
        ("a,b,a,c\n" + BODY, "'a' is repeated"),
        ((HEADER + BODY).encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_names_its_line_and_column(tmp_path, text, message):
    with pytest.raises(bs.InputError, match=f"data.csv: .*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("title", ["", "Survey,Oslo\n"])
@pytest.mark.parametrize("empty", [",,", ""])
@pytest.mark.parametrize("noted", [0, 4, 5, 6])
def test_a_header_over_mostly_empty_columns_is_kept(tmp_path, separator, title, empty, noted):
    rows = np.tile(ROWS[:, :2], (2, 1))
    body = "".join(f"{a},{b}{',came late,no show' if k == noted else empty}\n" for k, (a, b) in enumerate(rows))
    text = f"{title}Q 1,Q 2,note,2nd note\n{body}".replace(",", separator)
    assert_table(read(tmp_path, text, drop=["note", "2nd note"]), rows, ["Q 1", "Q 2"])


def test_options_settle_what_a_file_leaves_unclear(tmp_path):
    assert_table(read(tmp_path, "a,b,c,d\n" + HEADER + BODY, header_line=2), ROWS, NAMES)
    assert_table(read(tmp_path, HEADER + "a,b,c,d\n" + BODY, header_line=1), ROWS, NAMES)
    assert_table(read(tmp_path, HEADER + BODY, header_line=0), ROWS, None)
    assert_table(read(tmp_path, "3 4\n" + BODY.replace(",", " "), skip_lines=1), ROWS, None)
    assert_table(read(tmp_path, "0,1\n1,1\n", header_line=1), [[1, 1]], None)
    assert_table(read(tmp_path, (HEADER + BODY).encode("utf-16"), encoding="utf-16"), ROWS, NAMES)
    assert_table(read(tmp_path, "a,class,b\n1,cat,0\n0,cat,7\n", drop=["class", 3]), [[1], [0]], ["a"])
    assert_table(read(tmp_path, BODY, orientation="columns"), ROWS.T, None)
    with pytest.raises(bs.InputError, match="no column 'z'"):
        read(tmp_path, HEADER + BODY, drop="z")


def test_blocks_change_neither_the_rows_nor_the_line_of_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK", 20)
    assert_table(read(tmp_path, HEADER + (BODY + "\n" + BODY * 3) * 30), np.tile(ROWS, (120, 1)), NAMES)
    with pytest.raises(bs.InputError, match="line 1, column 1 is 0 and line 311, column 1 is -1"):
        read(tmp_path, BODY * 100 + "1,1,1,1\n" * 9 + "\n-1,1,1,1\n")


def test_array_files(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(ROWS == 1))
    np.save(tmp_path / "images.npy", ROWS.reshape(3, 2, 2).astype(">f4"))
    np.savez_compressed(tmp_path / "a.npz", train=2 * ROWS - 1, test=ROWS.T)
    scipy.io.savemat(tmp_path / "a.mat", {"x": sp.csc_array(ROWS * 1.0), "note": "text"}, do_compression=True)
    (tmp_path / "idx").write_bytes(gzip.compress(struct.pack(">4I", 2051, 3, 2, 2) + bytes(ROWS.ravel().tolist())))
    for name in ("a.npy", "images.npy", "idx"):
        assert_table(bs.read_data(tmp_path / name), ROWS, None)
    assert_table(bs.read_data(tmp_path / "a.npz", array="train"), 2 * ROWS - 1, None)
    assert_table(bs.read_data(tmp_path / "a.npz", array="test", orientation="columns"), ROWS, None)
    assert_table(bs.read_data(tmp_path / "a.mat", orientation="rows", drop=1), ROWS[:, 1:], None)
    with pytest.raises(bs.InputError, match="'train', 'test'.*array="):
        bs.read_data(tmp_path / "a.npz")
    with pytest.raises(bs.InputError, match="orientation="):
        bs.read_data(tmp_path / "a.mat")


def test_levels_are_binarised_only_on_request(tmp_path):
    levels = np.tile([0, 255, 51, 204], (4000, 1))
    np.save(tmp_path / "grey.npy", levels)
    np.savetxt(tmp_path / "grey.txt", levels, "%d")
    with pytest.raises(bs.InputError, match="sample 1, column 2 is 255.*threshold.*draw"):
        bs.read_data(tmp_path / "grey.npy")
    assert_table(bs.read_data(tmp_path / "grey.txt", threshold=51), levels > 51, None)
    drawn = bs.read_data(tmp_path / "grey.npy", draw=255, seed=1)
    # Four standard errors: a false alarm in 1 of 8,000 seeds.
    assert (abs(drawn.mean(axis=0) - [0, 1, 0.2, 0.8]) <= np.array([0, 0, 4, 4]) * 0.4 / 4000**0.5).all()
    assert_table(bs.read_data(tmp_path / "grey.txt", draw=255, seed=1), drawn, None)
    assert (bs.read_data(tmp_path / "grey.npy", draw=255, seed=2) != drawn).any()
    for options, message in [({"draw": 255}, "seed"), ({"draw": 1, "seed": 0}, "column 2 is 255, not a level")]:
        with pytest.raises(bs.InputError, match=message):
            bs.read_data(tmp_path / "grey.npy", **options)
    with pytest.raises(bs.InputError, match="line 2, column 1 is missing"):
        read(tmp_path, "0.5,0.2\nnan,0.1\n", threshold=0.3)
