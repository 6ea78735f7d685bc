"""What are the free energy and the overlap distribution of the 3D Gaussian spin glass, averaged over disorder?

Each sample of the bonds gets a checked ln Z, and parallel tempering with independent ladders, whose states give the
overlap q. For Gaussian bonds, U / n = -3 (1 - q_link) / kT holds in equilibrium only, which tests the runs.
"""

from functools import partial

import numpy as np
import xarray as xr
from common import Study, named, table

import boltzsim as bs

KT = [0.7, 0.95, 1.2, 1.6, 2.0]  # The transition is near 0.95.
EDGES = np.linspace(0, 1, 17)


def overlaps(states, links):
    """Spin and link overlap between pairs of ladders."""
    agreement = states[::2] * states[1::2]
    return np.stack([agreement.mean(-1), (agreement[..., links[0]] * agreement[..., links[1]]).mean(-1)], axis=-1)


def one_sample(side, realization, seed, sweeps):
    glass = bs.Ising.spin_glass((side,) * 3, seed=realization)
    observe = {"q": partial(overlaps, links=glass.couplings.nonzero())}
    total = sweeps[side]
    options = {"chains": 4, "warmup": total // 2, "draws": 200, "thin": total // 200, "states": False}
    run = bs.parallel_tempering(glass, kT=KT, observe=observe, seed=seed, **options)
    q, q_link = np.moveaxis(run.q.values.reshape(len(KT), -1, 2), -1, 0)
    # |q| takes few values on a small lattice, so each is spread over its own interval before it is binned.
    spread = np.abs(np.abs(q) + np.random.default_rng(seed).uniform(-1, 1, q.shape) / glass.n_units)
    density = [np.histogram(each.clip(max=1), EDGES, density=True)[0] for each in spread]
    energy = run.energy.mean(["chain", "draw"]) / glass.n_units
    z = bs.log_z(glass, kT=KT, method="sampling", tol=0.2, time_limit=600, seed=seed)
    variables = {
        "free_energy": z.free_energy / glass.n_units,
        "status": z.status,
        "energy": energy,
        "imbalance": energy + 3 * (1 - q_link.mean(axis=1)) / KT,
        "q2": ("kT", (q**2).mean(axis=1)),
        "density": (("kT", "q"), density),
    }
    return xr.Dataset(variables, {"q": (EDGES[1:] + EDGES[:-1]) / 2})


def main():
    study = Study(__doc__)
    sweeps, samples = ({4: 1000}, 4) if study.quick else ({4: 4000, 5: 8000, 6: 16_000}, 200)
    result = study.scan(partial(one_sample, sweeps=sweeps), {"side": list(sweeps), "realization": range(samples)})
    named(result, free_energy="free energy per spin", q2="mean squared overlap", density="P(|q|)", q="overlap |q|")
    named(result, imbalance="U / n + 3 (1 - q_link) / kT, which is 0 in equilibrium")

    figure = bs.plot(result, ["free_energy", "q2", "imbalance"], average="realization")
    study.save(figure, f"The 3D Gaussian glass, averaged over {samples} samples")
    figure = bs.plot(result.sel(kT=[0.7, 0.95, 1.6]), "density", x="q", average="realization", rows="kT")
    study.save(figure, "The overlap distribution", "_overlap")
    for name in ("free_energy", "q2", "imbalance"):
        print(f"\n{result[name].long_name}\n{table(result[name], 'realization')}")


if __name__ == "__main__":
    main()
