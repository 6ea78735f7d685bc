"""How soon the checked estimates reach their goals on hard models: `python -m benchmarks estimates [WORD ...]`."""

from functools import partial

import numpy as np
from scipy.special import softmax

import boltzsim as bs
from benchmarks.harness import chosen, data_file, print_table
from boltzsim.core.clock import clock

CRITICAL_2D, CRITICAL_3D = 2 / np.log(1 + np.sqrt(2)), 4.511523


def log_z_row(model, kT, method, tol, truth=None, seed=1) -> list[str]:
    """The truth is exact unless it is given; "" for none."""
    model = bs.read_model(data_file(model)) if isinstance(model, str) else bs.Ising.lattice(model)
    if truth is None:
        truth = f"{bs.log_z(model, kT=kT, method='exact').log_z.item():.3f}"
    start = clock.now()
    found = bs.log_z(model, kT=kT, method=method, tol=tol, seed=seed, progress=False)
    value = f"{found.log_z.item():.3f} ± {found.log_z_err.item():.3f}"
    return [method, tol, value, truth, found.method_used.item(), f"{clock.now() - start:.1f} s"]


def thermodynamics_row() -> list[str]:
    """The 32x32 torus at 25 temperatures, against its exact density of states."""
    kT, start = np.linspace(1.5, 3.5, 25), clock.now()
    found = bs.thermodynamics(bs.Ising.lattice((32, 32)), kT=kT, method="sampling", rtol=0.005, time_limit=30, seed=1)
    taken = clock.now() - start
    levels = 4.0 * np.arange(1025) - 2048
    logs = np.load(data_file("exact/ising-entropies.npz"))["32"] - levels / kT[:, None]
    chances = softmax(logs, axis=1)
    energy = chances @ levels
    truths = {"log_z": np.logaddexp.reduce(logs, axis=1), "energy": energy}
    truths["heat_capacity"] = (chances @ levels**2 - energy**2) / kT**2
    worst = max(np.max(abs(found[name] - truth) / found[f"{name}_err"]).item() for name, truth in truths.items())
    error = f"C to {np.max((found.heat_capacity_err / found.heat_capacity).values):.2%} at worst"
    methods = ", ".join(np.unique(found.method_used))
    return ["sampling", "0.5%", error, f"all within {worst:.1f} errors", methods, f"{taken:.1f} s"]


CASES = {
    "Grids_11": partial(log_z_row, "uai/Grids_11.uai", 1, "tempering", 0.05),
    "Segmentation_11": partial(log_z_row, "uai/Segmentation_11.uai", 1, "ais", 0.05),
    "Grids_17": partial(log_z_row, "uai/Grids_17.uai", 1, "sampling", 0.2),
    "MNIST RBM, 784x15": partial(log_z_row, "rbm/mnistvh.mat", 1, "sampling", 0.05),
    "MNIST RBM, 784x500": partial(log_z_row, "rbm/mnistvh_CD25.npz", 1, "auto", 0.1, "451.28 ± 0.3 (published)"),
    "Critical 64x64 torus": partial(log_z_row, (64, 64), CRITICAL_2D, "sampling", 0.1),
    "Critical 256x256 torus": partial(log_z_row, (256, 256), CRITICAL_2D, "sampling", 1.9),
    "Critical 24x24x24 lattice": partial(log_z_row, (24, 24, 24), CRITICAL_3D, "sampling", 0.4, ""),
    "Critical 24x24x24 lattice, another seed": partial(log_z_row, (24, 24, 24), CRITICAL_3D, "sampling", 0.4, "", 2),
    "Thermodynamics of the 32x32 torus at 25 kT": thermodynamics_row,
}


def main(words: list[str]) -> None:
    header = ["Model", "Method", "Goal", "Found", "Truth", "Method used", "Time"]
    print_table(header, ([name, *CASES[name]()] for name in chosen(CASES, words)))
