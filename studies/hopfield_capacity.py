"""How many patterns can a Hopfield net retrieve, and how does temperature lower that number?

Stored patterns are given back as cues, and one counts as retrieved if it ends at an overlap above 0.9. The capacity is
the load, in patterns per unit, at which half of them do. For Hebb's rule in an infinite net at kT = 0 it is 0.138.
"""

from functools import partial

import numpy as np
import xarray as xr
from common import Study, named

import boltzsim as bs

KT = [0.0, 0.2, 0.3, 0.4, 0.5]


def retrieval(load, realization, seed, n_units, n_cues):
    patterns = np.random.default_rng(realization).choice([-1, 1], (round(load * n_units), n_units))
    net, cues = bs.Hopfield(patterns), patterns[:n_cues]
    overlaps = bs.recall(net, cues, kT=KT, seed=seed).overlap.values.diagonal(axis1=1, axis2=2)
    return xr.Dataset({"retrieved": ("kT", (overlaps > 0.9).mean(1)), "overlap": ("kT", overlaps.mean(1))}, {"kT": KT})


def capacity(retrieved):
    """The load at which the share of retrieved cues first falls through one half."""
    load, share = retrieved["load"].values, retrieved.values
    after = np.argmax(share < 0.5)
    if after == 0 or np.isnan(share).any():
        return np.nan
    return np.interp(0.5, share[[after, after - 1]], load[[after, after - 1]])


def main():
    study = Study(__doc__)
    n_units, step, samples = (400, 3, 2) if study.quick else (2000, 1, 6)
    grid = {"load": np.arange(1, 23, step) / 100, "realization": range(samples)}
    result = study.scan(partial(retrieval, n_units=n_units, n_cues=32), grid)
    named(result, load="load, patterns per unit", retrieved="share of cues retrieved", overlap="mean final overlap")

    figure = bs.plot(result, ["retrieved", "overlap"], x="load", average="realization")
    study.save(figure, f"Hebbian retrieval with {n_units} units")
    for kT in KT:
        each = [capacity(result.retrieved.sel(kT=kT, realization=k)) for k in range(samples)]
        pooled = capacity(result.retrieved.sel(kT=kT).mean("realization", skipna=False))
        print(f"kT = {kT}: capacity {pooled:.3f} ± {np.std(each, ddof=1) / np.sqrt(samples):.3f}")


if __name__ == "__main__":
    main()
