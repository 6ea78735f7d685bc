"""How many patterns can a Hopfield net retrieve, and how does temperature lower that number?

Stored patterns are given back as cues, and one counts as retrieved if it ends at an overlap above 0.9. The capacity is
the load, in patterns per unit, at which half of them do. Replica theory gives it for an infinite net: 0.138 at kT = 0.
"""

import numpy as np
import xarray as xr
from common import REFERENCE, Study, named, panels, table

import boltzsim as bs

KT = [0.0, 0.2, 0.3, 0.4, 0.5]
RETRIEVED = 0.9
N_CUES = 32


def retrieval(n_units, load, realization, seed):
    patterns = np.random.default_rng(realization).choice([-1, 1], (round(load * n_units), n_units))
    recalled = bs.recall(bs.Hopfield(patterns), patterns[:N_CUES], kT=KT, seed=seed)
    overlaps = recalled.overlap.values.diagonal(axis1=1, axis2=2)
    return {"kT": KT, "retrieved": ("kT", (overlaps > RETRIEVED).mean(1)), "overlap": ("kT", overlaps.mean(1))}


def halfway(share, load):
    """The load at which the share of retrieved cues first falls through one half."""
    after = np.argmax(share < 0.5)
    return np.interp(0.5, share[[after, after - 1]], load[[after, after - 1]]) if after else np.nan


def infinite_capacity(kT):
    """By the replica-symmetric equations, with y as the signal over the noise in a unit's field."""
    beta, z = 1 / max(kT, 0.01), np.linspace(-6, 6, 1201)
    weights, y = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum(), np.geomspace(1.5, 30, 150)[:, None]
    m = np.ones_like(y)
    for _ in range(30):
        spin = np.tanh(beta * m * (1 + z / y))
        m, q = spin @ weights[:, None], spin**2 @ weights[:, None]
    load = (m / y * (1 - beta * (1 - q))) ** 2 / q
    return load[m > RETRIEVED].max(initial=0)


def main():
    study = Study(__doc__)
    sizes, step, samples = ([200, 600], 3, 2) if study.quick else ([300, 1000, 3000], 1, 4)
    loads = np.arange(2, 27 if study.quick else 25, step) / 100
    result = study.scan(retrieval, {"n_units": sizes[::-1], "load": loads, "realization": range(samples)})
    result = result.sortby("n_units").rename(n_units="units")
    result["capacity"] = xr.apply_ufunc(
        halfway, result.retrieved, result["load"], input_core_dims=[["load"]] * 2, vectorize=True
    )
    named(result, load="load, patterns per unit", capacity="capacity, patterns per unit")
    named(result, retrieved="share of cues retrieved", overlap="mean final overlap")

    figure, (shares, overlaps, capacities) = panels(1, 3, (4.0, 3.2))
    bs.plot(result.isel(units=-1), ["retrieved", "overlap"], x="load", average="realization", axes=[shares, overlaps])
    bs.plot(result, "capacity", x="kT", average="realization", axes=capacities)
    smooth = np.linspace(0, KT[-1], 11)
    capacities.plot(smooth, list(map(infinite_capacity, smooth)), label="infinite net, theory", **REFERENCE)
    for axes in (shares, overlaps):
        axes.set_title(f"{sizes[-1]} units", fontsize="medium")
    capacities.legend(frameon=False)
    figure.legend(*shares.get_legend_handles_labels(), loc="outside lower left", ncols=len(KT), frameon=False)
    study.save(figure, "Hebbian retrieval over load and temperature")
    print(f"\nCapacity\n{table(result.capacity, 'realization')}")
    print("Infinite net:", *(f"{infinite_capacity(kT):.4f}" for kT in KT))


if __name__ == "__main__":
    main()
