"""What `scan(..., out=)` costs for each point, and whether that grows with the grid."""

import tempfile
import time
from pathlib import Path

import xarray as xr

import boltzsim as bs


def trivial(x, y, seed):
    return xr.Dataset({"value": x * y})


def main():
    bs.scan(trivial, {"x": [0], "y": [0]})
    print(f"{'points':>8} {'ms a point':>12} {'ms a point, rerun':>19} {'file, MB':>10}")
    for n_points in (1_000, 10_000, 40_000):
        with tempfile.TemporaryDirectory() as folder:
            out, seconds = Path(folder) / "scan.h5", []
            for _ in range(2):
                start = time.perf_counter()
                bs.scan(trivial, {"x": range(n_points // 100), "y": range(100)}, out=out, seed=1, progress=False)
                seconds.append(time.perf_counter() - start)
            first, again = (1000 * each / n_points for each in seconds)
            print(f"{n_points:8,} {first:12.3f} {again:19.3f} {out.stat().st_size / 1e6:10.2f}")


if __name__ == "__main__":
    main()
