"""The options and the files that all studies share. Copy this file along with a study."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np

import boltzsim as bs


class Study:
    """One run of a script: its options, its HDF5 file and its figures."""

    def __init__(self, description, data_help=None):
        self.parser = parser = argparse.ArgumentParser(description=description.partition("\n")[0])
        parser.add_argument("--quick", action="store_true", help="a small version, which takes seconds")
        parser.add_argument("--out", type=Path, default=Path("results"), metavar="FOLDER", help="default: results")
        parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler; default: this machine's cores")
        if data_help:
            parser.add_argument("--data", type=Path, metavar="FILE", help=data_help)
        options = parser.parse_args()
        self.quick, self.folder, self.scheduler = options.quick, options.out, options.scheduler
        self.data_file = getattr(options, "data", None)
        parts = [Path(sys.argv[0]).stem, self.data_file and self.data_file.stem, self.quick and "quick"]
        self.name = "_".join(filter(None, parts))

    def read_data(self):
        """The rows of --data as 0/1, split at random: four fifths to train on, and a fifth to test."""
        try:
            rows = np.random.default_rng(0).permutation(np.asarray(bs.read_data(self.data_file)) > 0).astype(np.int8)
        except bs.InputError as error:
            self.parser.error(str(error))
        if len(rows) < 25:
            self.parser.error(f"{self.data_file} has {len(rows)} rows, and training and testing need 25 or more")
        return rows[len(rows) // 5 :], rows[: len(rows) // 5]

    def scan(self, function, grid):
        """Run the grid into the study's file. Started again, it does only what is missing."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{self.name}.h5"
        try:
            with self._executor() as executor:
                result = bs.scan(function, grid, out=path, executor=executor, seed=1)
        except bs.InputError as error:
            self.parser.error(str(error))
        print(f"Results: {path.resolve()}")
        return result

    def _executor(self):
        if self.scheduler:
            from distributed import Client

            return Client(self.scheduler)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        return nullcontext() if self.quick else ProcessPoolExecutor(cores)

    def save(self, figure, title, suffix=""):
        path = self.folder / f"{self.name}{suffix}.png"
        figure.suptitle(title)
        figure.savefig(path)
        print(f"Figure: {path.resolve()}")


def named(result, **long_names):
    """The result with axis labels for `bs.plot`."""
    for name, long_name in long_names.items():
        result[name].attrs["long_name"] = long_name
    return result


def table(values, over):
    """Mean ± standard error along `over`, as text. One withheld value withholds its mean."""
    mean = values.mean(over, skipna=False).to_series()
    error = values.std(over, ddof=1, skipna=False).to_series() / np.sqrt(values.sizes[over])
    cells = mean.map("{:.4f}".format) + " ± " + error.map("{:.4f}".format)
    return (cells.unstack(sort=False) if cells.index.nlevels > 1 else cells).to_string()
