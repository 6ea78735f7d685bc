"""Boltzmann machine or RBM: which learns a physical system better, and how does that change with temperature?

(a) Data are drawn at each temperature from a ferromagnet, a glass, and a glass with half its spins unobserved. Two
pairs of models with matched parameter counts learn them, and are judged exactly, by summing over all visible states.
(b) Models trained at one temperature are then heated and cooled. With --data, this part alone runs, on your rows.
"""

import itertools
from functools import partial

import numpy as np
import xarray as xr
from common import REFERENCE, Study, named, panels, table

import boltzsim as bs

N_VISIBLE = 12
STATES = np.array(list(itertools.product([-1, 1], repeat=N_VISIBLE)))
N_ROWS = 40_000
TRAINED_AT = 2.0
HEATING = [0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0]  # kT over the kT of training.
COLOURS = ["#56B4E9", "#E69F00", "#005A9C", "#C4450A"]  # Blue for BMs and orange for RBMs; the larger are darker.


def systems():
    """Each as an Ising model whose observed spins come first."""
    double = bs.Ising.spin_glass((6, 4), "bimodal", seed=1)
    checkerboard = np.argsort(np.indices((6, 4)).sum(axis=0).ravel() % 2, kind="stable")
    return {
        "ferromagnet": bs.Ising.lattice((3, 4)),
        "glass": bs.Ising.spin_glass((3, 4), "bimodal", seed=1),
        "glass, half unobserved": bs.Ising(double.couplings[checkerboard][:, checkerboard]),
    }


def matched_models(train, **options):
    pairs = [bs.fit_matched(train, n_hidden=n_hidden, seeds=1, **options) for n_hidden in (0, 6)]
    return {f"{kind}, {model.n_hidden or 'no'} hidden": model for pair in pairs for kind, model in pair.items()}


def judged(models, truth, kT):
    """Each model's divergence from the system, and the system's energy and heat capacity if that model drew its spins.

    Unobserved spins follow their true distribution, given the others. The mean and the variance of the energy over
    them are derivatives in 1 / kT of the log weight of the observed state.
    """
    step = 1e-3
    near = bs.log_likelihood(truth, STATES, kT=1 / (1 / kT + np.array([-step, 0, step])))
    hotter, here, colder = (near.log_likelihood + near.log_z).transpose("kT", ...).values
    mean, variance = (hotter - colder) / (2 * step), (hotter - 2 * here + colder) / step**2
    log_p = np.array([bs.log_likelihood(model, STATES, kT=kT).log_likelihood for model in (truth, *models.values())])
    p = np.exp(log_p)
    energy = p @ mean
    heat_capacity = (p @ (variance + mean**2) - energy**2) / kT**2
    return {
        "kl": ("model", (log_p[0] - log_p[1:]) @ p[0]),
        "physical_energy": ("model", energy[1:]),
        "physical_heat_capacity": ("model", heat_capacity[1:]),
        "true_energy": energy[0],
        "true_heat_capacity": heat_capacity[0],
    }


def heated(models, test, kT, sweeps, seed):
    kT = kT * np.array(HEATING)
    result = bs.compare(models, test, kT=kT, seed=seed)
    result = result[["log_z", "entropy", "heat_capacity", "mean_log_likelihood", "status", "n_parameters"]]
    # Exchanging a hidden unit's 0 and 1 shifts all energies. Measured from their mean, ln Z does not depend on that.
    result["log_z"] = result.log_z + np.outer([model.to_ising().offset for model in models.values()], 1 / kT)
    runs = [bs.gibbs(model, kT=kT, draws=sweeps, states=False, seed=seed) for model in models.values()]
    result["mixing_time"] = ("model", "kT"), [run.energy[0].size / run.ess.clip(min=1) for run in runs]
    mixed = [run.r_hat < 1.05 for run in runs]  # Where not, the time is only a lower bound.
    result["mixing_time_status"] = ("model", "kT"), np.where(mixed, "converged", "imprecise")
    return result.rename(kT="heating").assign_coords(heating=HEATING)


def from_system(system, kT, repeat, seed, updates, sweeps):
    train, test = np.split(bs.sample(system, kT=kT, n=2 * N_ROWS, seed=seed).state.values[:, :N_VISIBLE], 2)
    # Cold data never show some pairs of values, and need a trace of a penalty.
    models = matched_models(train, kT=kT, method="exact", updates=updates, restarts=1, l2=0.01 / N_ROWS, seed=seed)
    truth = system.to_boltzmann_machine(n_visible=N_VISIBLE)
    result = xr.Dataset(judged(models, truth, kT), {"model": list(models)})
    if kT == TRAINED_AT:
        result = result.merge(heated(models, test, kT, sweeps, seed), combine_attrs="drop_conflicts")
        drifts = [bs.kl_divergence(truth, model, kT=kT * np.array(HEATING)).kl for model in models.values()]
        result["heated_kl"] = ("model", "heating"), drifts
    return result


def from_rows(repeat, seed, train, test, updates, sweeps):
    return heated(matched_models(train, kT=1.0, updates=updates, seed=seed), test, 1.0, sweeps, seed)


def coloured(result):
    counts = result.n_parameters.max([dim for dim in result.n_parameters.dims if dim != "model"])
    labels = [f"{model} ({count:.0f} parameters)" for model, count in counts.to_series().items()]
    return result.assign_coords(model=("model", labels, {"colors": dict(zip(labels, COLOURS, strict=True))}))


def by_system(result, names, x, logarithmic):
    """A column for each system and a row for each variable."""
    figure, grid = panels(len(names), result.sizes["system"], (3.6, 2.3), sharex=True)
    bs.plot(result, names, x=x, average="repeat", rows="system", axes=grid.T)
    for name, row in zip(names, grid, strict=True):
        for axes in row:
            if name in logarithmic:
                axes.set_yscale("log")
                axes.sharey(row[0])
            axes.set_title(axes.get_title() * (name == names[0]), fontweight="bold")
            axes.set(xlabel=axes.get_xlabel() * (name == names[-1]), ylabel=axes.get_ylabel() * (axes is row[0]))
        row[0].autoscale()
    figure.align_ylabels()
    return figure, grid


def show_learning(study, result):
    result["excess"] = result.physical_energy - result.true_energy
    named(result, kT="temperature of the data, kT", kl="KL from the system, nats")
    named(result, excess="energy minus the true one", physical_heat_capacity="heat capacity")
    figure, grid = by_system(coloured(result), ["kl", "excess", "physical_heat_capacity"], "kT", ["kl"])
    for (_, energy, capacity), system in zip(grid.T, result.system.values, strict=True):
        energy.axhline(0, **REFERENCE)
        capacity.plot(result.kT, result.true_heat_capacity.sel(system=system)[:, 0], label="the system", **REFERENCE)
        print(f"KL divergence in nats: {system}\n{table(result.kl.sel(system=system), 'repeat')}\n")
    study.save(figure, "Boltzmann machines against RBMs, on data drawn at each temperature", columns=3)


def show_heating(study, result):
    named(result, heating="kT over the kT of training", log_z="ln Z", mean_log_likelihood="test log-likelihood")
    named(result, entropy="joint entropy", heat_capacity="joint heat capacity", mixing_time="mixing time, sweeps")
    names = ["log_z", "entropy", "heat_capacity", "mean_log_likelihood", "mixing_time"]
    if study.data_file:
        figure = bs.plot(coloured(result), names, x="heating", average="repeat")
        figure.axes[-1].set_yscale("log")
        print(f"\nTest log-likelihood\n{table(result.mean_log_likelihood.T, 'repeat')}")
    else:
        named(result, heated_kl="KL from the heated system")
        figure, _ = by_system(coloured(result), [*names, "heated_kl"], "heating", ["mixing_time", "heated_kl"])
    study.save(figure, "Trained models, heated and cooled", "_heated", columns=3)


def main():
    study = Study(__doc__, "rows of 0/1 to train on, for part (b) alone")
    grid = {"repeat": range(2 if study.quick else 6)}
    if study.data_file:
        train, test = study.read_data()
        effort = {"updates": 80, "sweeps": 1000} if study.quick else {"updates": None, "sweeps": 20_000}
        show_heating(study, study.scan(partial(from_rows, train=train, test=test, **effort), grid))
        return
    kT = [1.0, TRAINED_AT, 4.0] if study.quick else [1.0, 1.3, 1.6, TRAINED_AT, 2.4, 2.8, 3.4, 4.0]
    effort = {"updates": 80, "sweeps": 1000} if study.quick else {"updates": 1000, "sweeps": 50_000}
    result = study.scan(partial(from_system, **effort), {"system": systems(), "kT": kT} | grid)
    show_learning(study, result)
    show_heating(study, result.sel(kT=TRAINED_AT))


if __name__ == "__main__":
    main()
