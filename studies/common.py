"""The options and the files that all studies share. Copy this file along with a study."""

import argparse
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import boltzsim as bs
from boltzsim.core.threads import resolve_threads

# How a known answer is drawn: broad and pale, behind the measurements.
REFERENCE = {"color": "0.8", "linewidth": 5, "solid_capstyle": "round", "zorder": 0}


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
        if len(rows) < 25 or rows.shape[1] < 2:
            self.parser.error(f"a study needs 25 rows and 2 columns or more, and {self.data_file} has {rows.shape}")
        return rows[len(rows) // 5 :], rows[: len(rows) // 5]

    def scan(self, function, grid):
        """Run the grid into the study's file. Started again, it does only what is missing."""
        path = self.folder / f"{self.name}.h5"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._executor() as executor:
                result = bs.scan(function, grid, out=path, executor=executor, seed=1)
        except (bs.InputError, OSError) as error:
            self.parser.error(str(error))
        except KeyboardInterrupt:
            sys.exit("Stopped. The same command goes on from the finished points.")
        if result.n_failed:
            sys.exit(f"{result.n_failed} points failed. The others are in {path}; the same command tries these again.")
        print(f"Results: {path.resolve()}")
        return result

    def _executor(self):
        if not self.scheduler:
            return nullcontext() if self.quick else _process_pool()
        try:
            from distributed import Client

            return Client(self.scheduler)
        except ImportError:
            self.parser.error('--scheduler needs Dask: pip install "boltzsim[dask]"')
        except ValueError as error:
            self.parser.error(f"--scheduler takes an address such as tcp://host:8786 ({error})")

    def save(self, figure, title, suffix="", columns=6):
        """Write a figure, with one legend under its panels unless it has some already."""
        if not (figure.legends or any(axes.get_legend() for axes in figure.axes)):
            entries = {}
            for axes in figure.axes:
                handles, labels = axes.get_legend_handles_labels()
                entries |= dict(zip(labels, handles, strict=True))
            figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False)
        path = self.folder / f"{self.name}{suffix}.png"
        figure.suptitle(title, fontsize="x-large")
        figure.savefig(path)
        print(f"Figure: {path.resolve()}")


@contextmanager
def _process_pool():
    """A worker for each core. None outlives the study, be it stopped by Ctrl-C or killed."""
    with ProcessPoolExecutor(resolve_threads(None), initializer=_end_with_parent) as pool:
        try:
            yield pool
        except BaseException:
            # Before Python 3.12, a pool that loses its workers trips over its cancelled tasks, and says so at length.
            threading.excepthook = lambda _: None
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise


def _end_with_parent():
    threading.Thread(target=lambda: (multiprocessing.parent_process().join(), os._exit(1)), daemon=True).start()


def panels(rows, columns, size=(3.7, 2.9), **options):
    """A figure and its grid of axes, for `bs.plot(..., axes=)`."""
    figure = Figure((size[0] * columns, size[1] * rows + 0.8), dpi=110, layout="constrained")
    grid = figure.subplots(rows, columns, **options)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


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
