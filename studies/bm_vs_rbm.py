"""Boltzmann machine or RBM: which learns a physical system better, and how does that change with temperature?

(a) Data are drawn at each temperature from a ferromagnet, a glass, and a glass with half its spins unobserved. Two
pairs of models with matched parameter counts learn them, and are judged exactly, by summing over all visible states.
(b) Models trained at one temperature are then heated and cooled. With --data, this part alone runs, on your rows.
"""

import itertools
from functools import partial

import numpy as np
import xarray as xr
from common import Study, named, table

import boltzsim as bs

SHAPE = (3, 4)  # Of the observed spins.
N_VISIBLE = SHAPE[0] * SHAPE[1]
TRAINED_AT = 2.0
HEATING = [0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0]  # kT over the kT of training.


def systems():
    """Each as an Ising model whose observed spins come first."""
    double = bs.Ising.spin_glass((2 * SHAPE[0], SHAPE[1]), "bimodal", seed=1)
    sites = np.arange(double.n_units).reshape(-1, SHAPE[1])
    even_rows_first = np.concatenate([sites[::2], sites[1::2]], axis=None)
    return {
        "ferromagnet": bs.Ising.lattice(SHAPE),
        "glass": bs.Ising.spin_glass(SHAPE, "bimodal", seed=1),
        "glass, half unobserved": bs.Ising(double.couplings[even_rows_first][:, even_rows_first]),
    }


def matched_models(train, **options):
    visible, hidden = (bs.fit_matched(train, n_hidden=n_hidden, **options) for n_hidden in (0, 3))
    return {
        "visible BM": visible["BM"],
        "RBM of that size": visible["RBM"],
        "BM with 3 hidden units": hidden["BM"],
        "RBM of that larger size": hidden["RBM"],
    }


def judged(models, system, kT):
    """The divergence from the system, and the energy of the bonds between observed spins as each model sees it."""
    states = np.array(list(itertools.product([-1, 1], repeat=N_VISIBLE)))
    energies = bs.Ising(system.couplings[:N_VISIBLE, :N_VISIBLE]).energy(states)
    truth = system.to_boltzmann_machine(n_visible=N_VISIBLE)
    log_p = [bs.log_likelihood(model, states, kT=kT).log_likelihood.values for model in (truth, *models.values())]
    p = np.exp(log_p)
    energy = p @ energies
    heat_capacity = (p @ energies**2 - energy**2) / kT**2
    return {
        "kl": ("model", (log_p[0] - log_p[1:]) @ p[0]),
        "physical_energy": ("model", energy[1:]),
        "physical_heat_capacity": ("model", heat_capacity[1:]),
        "true_energy": energy[0],
        "true_heat_capacity": heat_capacity[0],
    }


def heated(models, test, kT, seed):
    temperatures = kT * np.array(HEATING)
    result = bs.compare(models, test, kT=temperatures, seed=seed)
    result = result[["log_z", "entropy", "heat_capacity", "mean_log_likelihood", "status", "n_parameters"]]
    runs = [bs.gibbs(model, kT=temperatures, draws=1000, thin=4, states=False, seed=seed) for model in models.values()]
    result["mixing_time"] = ("model", "kT"), [4 * run.energy[0].size / run.ess.clip(min=1) for run in runs]
    result["mixing_time_status"] = (
        ("model", "kT"),
        [np.where(run.r_hat < 1.05, "converged", "imprecise") for run in runs],
    )
    return result.rename(kT="heating").assign_coords(heating=HEATING)


def from_system(system, kT, repeat, seed, n_rows):
    train, test = np.split(bs.sample(system, kT=kT, n=2 * n_rows, seed=seed).state.values[:, :N_VISIBLE], 2)
    models = matched_models(train, kT=kT, l2=0.01 / n_rows, seed=seed)  # Cold data need a trace of a penalty.
    result = xr.Dataset(judged(models, system, kT), {"model": list(models)})
    return result.merge(heated(models, test, kT, seed), combine_attrs="drop_conflicts") if kT == TRAINED_AT else result


def from_rows(repeat, seed, train, test):
    return heated(matched_models(train, kT=1.0, seed=seed), test, 1.0, seed)


def show_learning(study, result):
    named(result, kT="kT of the data", kl="KL divergence from the system, nats")
    named(result, physical_energy="energy of the observed bonds", physical_heat_capacity="their variance over kT²")
    names = ["kl", "physical_energy", "physical_heat_capacity"]
    figure = bs.plot(result.drop_dims("heating"), names, average="repeat", rows="system")
    truths = result[["true_energy", "true_heat_capacity"]].mean("repeat").to_dataarray().transpose("system", ...)
    for (_, *row), pair in zip(np.reshape(figure.axes, (-1, 3)), truths, strict=True):
        for axes, truth in zip(row, pair, strict=True):
            axes.plot(truth.kT, truth, "k:")
    study.save(figure, "Learning from data drawn at each temperature (dotted: the true system)")
    for system in result.system.values:
        print(f"\nKL divergence, {system}\n{table(result.kl.sel(system=system), 'repeat')}")


def show_heating(study, result, rows=None):
    named(result, heating="kT over the kT of training", mixing_time="Gibbs sweeps per independent draw")
    named(result, entropy="joint entropy", heat_capacity="joint heat capacity")
    names = ["log_z", "entropy", "heat_capacity", "mean_log_likelihood", "mixing_time"]
    figure = bs.plot(result, names, x="heating", average="repeat", rows=rows)
    for axes in figure.axes[len(names) - 1 :: len(names)]:
        axes.set_yscale("log")
    study.save(figure, "Trained models, heated and cooled", "_heated")


def main():
    study = Study(__doc__, "rows of 0/1 to train on, for part (b) alone")
    repeats = range(2 if study.quick else 5)
    if study.data_file:
        train, test = study.read_data()
        result = study.scan(partial(from_rows, train=train, test=test), {"repeat": repeats})
        show_heating(study, result)
        print(f"\nTest log-likelihood\n{table(result.mean_log_likelihood.T, 'repeat')}")
        return
    kT = [TRAINED_AT, 3.0, 4.0] if study.quick else [1.0, 1.5, TRAINED_AT, 2.5, 3.0, 4.0]
    result = study.scan(partial(from_system, n_rows=40_000), {"system": systems(), "kT": kT, "repeat": repeats})
    show_heating(study, result.sel(kT=TRAINED_AT), rows="system")
    show_learning(study, result)


if __name__ == "__main__":
    main()
