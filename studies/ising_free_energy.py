"""Does sampling give the Ising model's exact thermodynamics, and its critical temperature in 2D and 3D?

Free energy, energy, entropy and heat capacity of a torus are sampled and set against the closed form. Tc is where the
Binder cumulants of the two largest lattices cross.
"""

from functools import partial

import numpy as np
import xarray as xr
from common import REFERENCE, Study, named, panels

import boltzsim as bs

KNOWN_TC = {2: 2.269185, 3: 4.511523}  # Only to report the difference.
WINDOWS = {2: np.arange(223, 230) / 100, 3: np.arange(447, 454) / 100}
KT = np.arange(16, 33) / 10
QUANTITIES = ["free_energy", "energy", "entropy", "heat_capacity"]


def thermodynamics(side, method, rtol, seed):
    torus = bs.Ising.lattice((side, side))
    result = bs.thermodynamics(torus, kT=KT, method=method, rtol=rtol, time_limit=600, seed=seed)
    per_spin = result[[*QUANTITIES, *(f"{name}_err" for name in QUANTITIES)]] / torus.n_units
    return per_spin.assign(status=result.status)


def moments(side, dimension, draws, seed):
    """<m²> and <m⁴> of each chain. Cluster moves keep the chains quick at the critical point."""
    lattice, kT = bs.Ising.lattice((side,) * dimension), WINDOWS[dimension]
    run = bs.gibbs(lattice, kT=kT, chains=16, warmup=10 * side, draws=draws, cluster=True, states=False, seed=seed)
    return xr.Dataset({f"m{power}": (run.magnetization**power).mean("draw") for power in (2, 4)})


def run_part(part, seed):
    return part(seed=seed)


def binder(m2, m4):
    return 1 - m4 / (3 * m2**2)


def crossing(cumulants):
    """Where the last two sizes cross: the root of a cubic through their difference, if the window holds just one."""
    kT, difference = cumulants.kT.values, (cumulants.isel(side=-1) - cumulants.isel(side=-2)).values
    roots = np.polynomial.Polynomial.fit(kT, difference, 3).roots()
    inside = roots.real[(roots.imag == 0) & (kT[0] <= roots.real) & (roots.real <= kT[-1])]
    return inside[0] if len(inside) == 1 else np.nan


def jackknife(function, m2, m4):
    """A function of the means over chains, and its standard error from leaving out one chain at a time."""
    n = m2.sizes["chain"]
    others = [function(*((m.sum("chain") - m.isel(chain=k, drop=True)) / (n - 1) for m in (m2, m4))) for k in range(n)]
    return function(m2.mean("chain"), m4.mean("chain")), np.sqrt(n - 1) * np.std(others, axis=0)


def show_torus(study, result, side):
    sampled, exact = (result.sel(part=method, kT=KT, drop=True) for method in ("sampling", "exact"))
    figure, (values, deviations) = panels(2, 4, (3.0, 2.3), sharex=True, height_ratios=[2, 1])
    bs.plot(sampled.expand_dims(method=["sampled"]), QUANTITIES, axes=values)
    for name, above, below in zip(QUANTITIES, values, deviations, strict=True):
        scores = (sampled[name] - exact[name]) / sampled[f"{name}_err"]
        bs.plot(scores.rename("deviation / error"), axes=below)
        above.plot(KT, exact[name], label="exact", **REFERENCE)
        above.set(xlabel="", ylabel=f"{name.replace('_', ' ')} per spin")
        below.axhline(0, **REFERENCE)
        worst, error = abs(scores).max(skipna=False), sampled[f"{name}_err"].max(skipna=False)
        print(f"{name}: at worst {worst:.1f} standard errors from exact; the largest error is {error:.1e} a spin")
    study.save(figure, f"The {side} × {side} torus")


def show_crossings(study, result, sides):
    figure, row = panels(1, 2, (4.8, 3.4))
    for axes, (d, known) in zip(row, KNOWN_TC.items(), strict=True):
        runs = result.sel(part=[f"{d}D {n}" for n in sides[d]], kT=WINDOWS[d])
        runs = runs.rename(part="side").assign_coords(side=sides[d])
        cumulant, error = jackknife(binder, runs.m2, runs.m4)
        tc, tc_error = jackknife(lambda m2, m4: crossing(binder(m2, m4)), runs.m2, runs.m4)
        print(f"{d}D: Tc = {tc:.4f} ± {tc_error:.4f}, {tc / known - 1:+.3%} from {known}")
        curves = xr.Dataset({"binder": cumulant, "binder_err": (cumulant.dims, error)})
        bs.plot(named(curves, binder="Binder cumulant"), axes=axes)
        axes.axvline(known, label=f"known Tc, {known}", **REFERENCE)
        axes.set_title(f"{d}D: Tc = {tc:.4f} ± {tc_error:.4f}")
        axes.legend(frameon=False, loc="lower left")
    study.save(figure, "The critical temperature from Binder crossings", "_binder")


def main():
    study = Study(__doc__)
    side, rtol = (8, 0.05) if study.quick else (32, 0.02)
    sides = {2: [8, 24], 3: [6, 12]} if study.quick else {2: [16, 32, 64], 3: [6, 12, 24]}
    draws = {2: 1000, 3: 600} if study.quick else {2: 20_000, 3: 9000}
    parts = {f"{d}D {n}": partial(moments, n, d, draws[d]) for d in (3, 2) for n in sides[d][::-1]}
    parts |= {method: partial(thermodynamics, side, method, rtol) for method in ("sampling", "exact")}
    result = study.scan(run_part, {"part": parts})
    show_torus(study, result, side)
    show_crossings(study, result, sides)


if __name__ == "__main__":
    main()
