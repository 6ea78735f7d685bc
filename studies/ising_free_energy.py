"""Does sampling give the Ising model's exact thermodynamics, and its critical temperature in 2D and 3D?

Free energy, energy, entropy and heat capacity of a torus are sampled and set against the closed form. Tc is where the
Binder cumulants of the two largest lattices cross.
"""

from functools import partial

import numpy as np
import xarray as xr
from common import Study, named

import boltzsim as bs

KNOWN_TC = {2: 2.269185, 3: 4.511523}  # Only to report the difference.
WINDOWS = {2: np.linspace(2.24, 2.30, 5).round(3), 3: np.linspace(4.46, 4.56, 5).round(3)}
QUANTITIES = ["free_energy", "energy", "entropy", "heat_capacity"]


def thermodynamics(side, method, rtol, seed):
    torus, kT = bs.Ising.lattice((side, side)), np.linspace(1.6, 3.2, 17).round(1)
    result = bs.thermodynamics(torus, kT=kT, method=method, rtol=rtol, time_limit=600, seed=seed)
    return result[[*QUANTITIES, *(f"{name}_err" for name in QUANTITIES), "status"]]


def moments(side, dimension, draws, seed):
    """<m²> and <m⁴> of each chain. Cluster moves keep the chains quick at the critical point."""
    lattice, kT = bs.Ising.lattice((side,) * dimension), WINDOWS[dimension]
    run = bs.gibbs(lattice, kT=kT, chains=16, warmup=200, draws=draws, cluster=True, states=False, seed=seed)
    return xr.Dataset({f"m{power}": (run.magnetization**power).mean("draw") for power in (2, 4)})


def run_part(part, seed):
    return part(seed=seed)


def binder(m2, m4):
    return 1 - m4 / (3 * m2**2)


def crossing(cumulants):
    """Where the last two sizes cross: the root of a parabola through their difference that is nearest the middle."""
    kT, difference = cumulants.kT.values, (cumulants.isel(side=-1) - cumulants.isel(side=-2)).values
    roots = np.polynomial.Polynomial.fit(kT, difference, 2).roots()
    root = roots[np.abs(roots - kT.mean()).argmin()]
    return root.real if root.imag == 0 and kT[0] <= root.real <= kT[-1] else np.nan


def jackknife(function, m2, m4):
    """A function of the means over chains, and its standard error from leaving out one chain at a time."""
    n = m2.sizes["chain"]
    others = [function(*((m.sum("chain") - m.isel(chain=k, drop=True)) / (n - 1) for m in (m2, m4))) for k in range(n)]
    return function(m2.mean("chain"), m4.mean("chain")), np.sqrt(n - 1) * np.std(others, axis=0)


def main():
    study = Study(__doc__)
    side, rtol = (8, 0.05) if study.quick else (32, 0.02)
    sides = {2: [8, 16], 3: [4, 8]} if study.quick else {2: [16, 32, 64], 3: [8, 16, 24]}
    draws = {2: 1000, 3: 500} if study.quick else {2: 20_000, 3: 6000}
    parts = {f"{d}D {n}": partial(moments, n, d, draws[d]) for d in (3, 2) for n in sides[d][::-1]}
    parts |= {method: partial(thermodynamics, side, method, rtol) for method in ("sampling", "exact")}
    result = study.scan(run_part, {"part": parts})

    torus = result.sel(part=["sampling", "exact"]).dropna("kT", how="all", subset=["energy"])
    study.save(bs.plot(torus, QUANTITIES), f"The {side} × {side} torus, sampled and exact")
    for name in QUANTITIES:
        sampled, exact = torus.sel(part="sampling"), torus.sel(part="exact")
        worst = abs((sampled[name] - exact[name]) / sampled[f"{name}_err"]).max(skipna=False)
        print(f"{name}: at worst {worst:.1f} standard errors from the exact value")

    for d in (2, 3):
        runs = result.sel(part=[f"{d}D {n}" for n in sides[d]], kT=WINDOWS[d])
        runs = runs.rename(part="side").assign_coords(side=sides[d])
        cumulant, error = jackknife(binder, runs.m2, runs.m4)
        tc, tc_error = jackknife(lambda m2, m4: crossing(binder(m2, m4)), runs.m2, runs.m4)
        print(f"{d}D: Tc = {tc:.4f} ± {tc_error:.4f}, {tc / KNOWN_TC[d] - 1:+.3%} from {KNOWN_TC[d]}")
        curves = xr.Dataset({"binder": cumulant, "binder_err": (cumulant.dims, error)})
        figure = bs.plot(named(curves, binder="Binder cumulant"))
        figure.axes[0].axvline(KNOWN_TC[d], color="grey", linestyle=":")
        study.save(figure, f"{d}D: Tc = {tc:.4f} ± {tc_error:.4f} (dotted: {KNOWN_TC[d]})", f"_binder_{d}d")


if __name__ == "__main__":
    main()
