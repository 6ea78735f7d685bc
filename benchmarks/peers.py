"""Each peer's unit updates a second, at its fastest settings, with its set-up left out.

A peer that uses one core is counted once for each core that the chains could fill.
"""

import numpy as np
import scipy.sparse as sp

from benchmarks.harness import CORES, long_enough, per_second, seconds

DURATION = 0.25


def _marginal_rate(work) -> float:
    """Steps a second once the fixed cost of a call is taken out."""
    work(1)
    fixed = seconds(lambda: work(1), repeats=2)
    steps, taken = long_enough(work, max(DURATION, 3 * fixed), start=2)
    return (steps - 1) / (taken - fixed)


def mcising(shape, kT, chains, algorithm="metropolis") -> float:
    from mcising._core import IsingSimulation

    simulation = IsingSimulation(shape[0], 1.0, 0.0, 0.0, 0.0, 1, algorithm, {2: "square", 3: "cubic"}[len(shape)])
    sweeps = per_second(lambda n: simulation.sweep(n, temperature=kT), DURATION)
    return sweeps * simulation.num_sites * min(chains, CORES)


def dwave(model, kT, chains) -> float:
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    ising = model.to_ising()
    upper = sp.triu(ising.graph).tocoo()
    bqm = dimod.BQM.from_numpy_vectors(-ising.fields, (upper.row, upper.col, -upper.data), 0, "SPIN")

    def run(sweeps):
        schedule = {"beta_schedule_type": "custom", "beta_schedule": [1 / kT], "num_sweeps_per_beta": sweeps}
        SimulatedAnnealingSampler().sample(bqm, num_reads=1, seed=1, **schedule)

    return _marginal_rate(run) * model.n_units * min(chains, CORES)


def peapods(shape, couplings, ladder, chains, **moves) -> float:
    """It has its own threads. Nearly all sweeps count as warm-up, in which it measures nothing."""
    from peapods import Ising

    simulation = Ising(shape, couplings, np.array(ladder, np.float32), n_replicas=chains)
    sweeps = per_second(lambda n: simulation.sample(n + 1, warmup_ratio=n / (n + 1.5), **moves), DURATION)
    return sweeps * np.prod(shape) * len(ladder) * chains


def sklearn_gibbs(rbm, chains) -> float:
    from sklearn.neural_network import BernoulliRBM

    peer = BernoulliRBM(rbm.n_hidden, random_state=0)
    arrays = (array.astype(np.float32) for array in (rbm.weights, rbm.visible_bias, rbm.hidden_bias))
    peer.components_, peer.intercept_visible_, peer.intercept_hidden_ = arrays

    def run(sweeps):
        visible = np.zeros((chains, rbm.n_visible), np.float32)
        for _ in range(sweeps):
            visible = peer.gibbs(visible).astype(np.float32)

    return per_second(run, DURATION) * chains * rbm.n_units


def _rbms_model(rbm):
    import torch
    from rbms.bernoulli_bernoulli.classes import BBRBM

    arrays = (np.array(array, np.float32, order="C") for array in (rbm.weights.T, rbm.visible_bias, rbm.hidden_bias))
    return BBRBM(*map(torch.from_numpy, arrays))


def rbms_gibbs(rbm, chains) -> float:
    peer = _rbms_model(rbm)
    start = peer.init_chains(chains)
    return per_second(lambda sweeps: peer.sample_state(start, sweeps), DURATION, start=4) * chains * rbm.n_units


def rbms_ais(rbm, chains) -> float:
    from rbms.partition_function.ais import compute_partition_function_ais

    peer = _rbms_model(rbm)
    steps = per_second(lambda n: compute_partition_function_ais(chains, n + 1, peer), 2 * DURATION, start=4)
    return steps * chains * rbm.n_units
