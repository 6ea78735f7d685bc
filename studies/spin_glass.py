"""What are the free energy and the overlap distribution of the 3D Gaussian spin glass, averaged over disorder?

Each sample of the bonds gets a checked ln Z, and parallel tempering with independent ladders, whose states give the
overlap q. Two numbers vanish in equilibrium, and so test the runs: the drift of <q²> between their halves, and, for
Gaussian bonds, U / n + 3 (1 - q_link) / kT.
"""

from functools import partial

import numpy as np
import xarray as xr
from common import REFERENCE, Study, named, panels, table

import boltzsim as bs

KT = [0.7, 0.95, 1.2, 1.6, 2.0]  # The transition is near 0.95.
EDGES = np.linspace(0, 1, 17)
DRAWS = 500


def overlaps(states, links):
    """Spin and link overlap between pairs of ladders."""
    agreement = states[::2] * states[1::2]
    return np.stack([agreement.mean(-1), (agreement[..., links[0]] * agreement[..., links[1]]).mean(-1)], axis=-1)


def one_sample(side, realization, seed, sweeps):
    glass = bs.Ising.spin_glass((side,) * 3, seed=realization)
    observe = {"q": partial(overlaps, links=glass.couplings.nonzero())}
    options = {"chains": 4, "warmup": sweeps[side] // 2, "draws": DRAWS, "thin": sweeps[side] // DRAWS, "states": False}
    run = bs.parallel_tempering(glass, kT=KT, observe=observe, seed=seed, **options)
    q, q_link = np.moveaxis(run.q.values, -1, 0)  # Each is (kT, pair, draw).
    # |q| takes few values on a small lattice, so each is spread over its own interval before it is binned.
    spread = np.abs(np.abs(q) + np.random.default_rng(seed).uniform(-1, 1, q.shape) / glass.n_units)
    early, late = (np.mean(half**2, axis=(1, 2)) for half in np.split(q, 2, axis=-1))
    energy = run.energy.values.mean(axis=(1, 2)) / glass.n_units
    z = bs.log_z(glass, kT=KT, method="sampling", tol=0.3, time_limit=600, seed=seed)
    variables = {
        "free_energy": z.free_energy / glass.n_units,
        "free_energy_status": z.status,
        "energy": ("kT", energy),
        "q2": ("kT", (early + late) / 2),
        "density": (("kT", "q"), [np.histogram(each.clip(max=1), EDGES, density=True)[0] for each in spread]),
        "near_zero": ("kT", (spread < 0.2).mean(axis=(1, 2))),
        "drift": ("kT", late - early),
        "imbalance": ("kT", energy + 3 * (1 - q_link.mean(axis=(1, 2))) / KT),
        "round_trips": run.round_trips.values.min(),
    }
    return xr.Dataset(variables, {"q": (EDGES[1:] + EDGES[:-1]) / 2})


def main():
    study = Study(__doc__)
    sweeps, samples = ({3: 500, 4: 1000}, 12) if study.quick else ({4: 4000, 6: 8000, 8: 16_000}, 100)
    result = study.scan(partial(one_sample, sweeps=sweeps), {"side": list(sweeps), "realization": range(samples)})
    named(result, free_energy="free energy per spin", q2="mean squared overlap", density="P(|q|)", q="overlap |q|")
    named(result, near_zero="weight of |q| < 0.2", drift="drift of <q²>", imbalance="U / n + 3 (1 - q_link) / kT")

    figure, (top, bottom) = panels(2, 3)
    bs.plot(result, ["free_energy", "q2", "imbalance"], average="realization", axes=top)
    top[-1].axhline(0, label="equilibrium", **REFERENCE)
    bs.plot(result.sel(kT=[0.7, 0.95, 1.6]), "density", x="q", average="realization", rows="kT", axes=bottom)
    study.save(figure, f"The 3D Gaussian glass, averaged over {samples} samples")
    for name in ("free_energy", "q2", "near_zero", "drift", "imbalance"):
        print(f"\n{result[name].long_name}\n{table(result[name], 'realization')}")
    print(f"\nWithheld estimates: {result.n_withheld}. Fewest round trips of a ladder: {result.round_trips.min():.0f}")


if __name__ == "__main__":
    main()
