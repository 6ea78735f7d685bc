"""What `scan(..., out=)` costs for each point, and whether that grows with the grid."""

import tempfile
from functools import partial
from pathlib import Path

import xarray as xr

import boltzsim as bs
from benchmarks.harness import chosen, print_table, seconds


def trivial(x, y, seed):
    return xr.Dataset({"value": x * y})


def row(n_points):
    with tempfile.TemporaryDirectory() as folder:
        out, grid = Path(folder) / "scan.h5", {"x": range(n_points // 100), "y": range(100)}
        run = partial(bs.scan, trivial, grid, out=out, seed=1, progress=False)
        first, again = (f"{1000 * seconds(run) / n_points:.3f}" for _ in range(2))
        return f"{n_points:,}", first, again, f"{out.stat().st_size / 1e6:.2f}"


def main(words):
    row(100)
    sizes = map(int, chosen(["1_000", "10_000", "100_000"], words))
    print_table(["Points", "ms a point", "ms a point on a rerun", "File, MB"], map(row, sizes))
