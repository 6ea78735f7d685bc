"""Runs that are stopped part-way. Run under boltzsim 0.1.0 and Python 3.11, this wrote `version_0_1/`.

Under Python 3.14 it wrote the scans in `python_3_14/` within it.
The scans know these functions by their bytecode, so leave them as they are.
"""

import functools
import logging
import multiprocessing
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

import boltzsim as bs
from boltzsim.checkpoints import Checkpoint

LOG = logging.getLogger("study")
CALLS = []
RING = bs.Ising.lattice(4)


@dataclass
class Effort:
    draws: int = 3


EFFORT = Effort()


def shifted(value, by=0.5):
    return value + by


def ordinary(x, shape, family, model, seed, scale):
    if x == 3 and (stop := os.environ.get("STOP")):
        if stop == "killed":
            os._exit(0)
        raise KeyboardInterrupt
    CALLS.append(x)
    LOG.debug(f"at {x!r}: {[k for k in shape if k in {1, 2}][::-1]}", stacklevel=1)
    return {"value": shifted(scale * x) + np.prod(shape) + EFFORT.draws + RING.n_units + model.n_units, "given": seed}


ORDINARY = functools.partial(ordinary, scale=2)
GRID = {"x": [1, 2.5, 3], "shape": [(2, 3)], "family": [bs.RBM], "model": {"ring": RING}}


class Pair(NamedTuple):
    a: int
    b: int

    def run(self, x, seed):
        return {"value": self.a * x}


def times(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(x, seed):
            return {"value": factor * function(x, seed)["value"]}

        return wrapper

    return decorate


def first_column(x, seed, table):
    return {"value": x * table["a"].iloc[0]}


TABLE = pd.DataFrame({"a": [2], "b": [3]})
# Scans of which 0.1.0 did not see everything.
UNSEEN = {
    "named_tuple": (Pair(2, 3).run, {"x": [1]}),
    "wrapper": (times(2)(lambda x, seed: {"value": x}), {"x": [1]}),
    "table": (functools.partial(first_column, table=TABLE), {"x": [1]}),
    "table_on_axis": (first_column, {"x": [1], "table": {"mine": TABLE}}),
}

ROWS = np.random.default_rng(0).integers(2, size=(60, 1)) ^ (np.random.default_rng(1).random((60, 5)) < 0.25)
SHORT = {"chains": 2, "warmup": 8, "draws": 40, "seed": 1}
OBSERVE = {"first": lambda s: s[..., 0], "q": lambda s: s[0, :, :2] * s[1, :, :2]}
FIT = functools.partial(bs.fit, data=ROWS, kT=2, seed=1)
# Each run, with the step at which it is stopped.
RUNS = {
    "gibbs": (functools.partial(bs.gibbs, RING, kT=2, **SHORT), 8),
    "warming_up": (functools.partial(bs.gibbs, RING, kT=2, **SHORT), 1),
    "tempering": (functools.partial(bs.parallel_tempering, RING, kT=[3, 1], observe=OBSERVE, **SHORT), 3),
    "rbm": (functools.partial(FIT, bs.RBM, n_hidden=2, method="pcd", updates=64, l2=0, chains=16), 49),
    "hidden_bm": (functools.partial(FIT, bs.BoltzmannMachine, n_hidden=1, method="exact", l2=0.01, restarts=1), 12),
    "restarts": (functools.partial(FIT, bs.RBM, n_hidden=2, method="exact", l2=0.01, restarts=3), None),
    "dbn": (functools.partial(FIT, bs.DBN, n_hidden=[3, 3, 3], method="cd", updates=16, l2=0), None),
    "penalty": (functools.partial(FIT, bs.BoltzmannMachine, method="pseudolikelihood"), None),
}


def run_until(name, path):
    """Leave the checkpoint of the run as it is at its stopping step. A run that has none returns its result."""
    from boltzsim.samplers.replicas import Replicas

    (run, stop), steps = RUNS[name], []

    def save_and_stop(self, get_arrays):
        steps.append(None)
        if len(steps) == stop:
            self.save(get_arrays())
            raise KeyboardInterrupt

    slices = patch.object(Replicas, "slice_sweeps", 4)
    with patch.object(Checkpoint, "save_if_due", save_and_stop), slices, suppress(KeyboardInterrupt):
        return run(checkpoint=path)


def scan_until(stop, path):
    os.environ["STOP"] = stop
    with suppress(KeyboardInterrupt):
        bs.scan(ORDINARY, GRID, out=path, seed=7)


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    for stop in ("", "stopped", "killed"):
        process = multiprocessing.Process(target=scan_until, args=(stop, folder / f"scan_{stop or 'finished'}.h5"))
        process.start()
        process.join()
    for name, (function, grid) in UNSEEN.items():
        bs.scan(function, grid, out=folder / f"scan_{name}.h5", seed=7)
    for name, (run, _) in RUNS.items():
        run_until(name, folder / f"checkpoint_{name}.h5")
        bs.save(run(), folder / f"result_{name}.h5")
