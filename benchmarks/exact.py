"""Exact ln Z through `log_z`, against dwave-samplers' tree decomposition and rbms: `python -m benchmarks exact`.

dwave-samplers uses one core, so its time is divided by the number of cores. Every answer is checked against the peer's.
"""

import resource
import sys

import numpy as np

import boltzsim as bs
from benchmarks.harness import CORES, data_file, print_table, seconds
from boltzsim.exact.ordering import find_order
from boltzsim.exact.solver import Problem
from boltzsim.interop.dimod import to_bqm


def grid(side):
    return bs.Ising.spin_glass((side, side), seed=0, boundary="open")


def ours(model, repeats):
    """Seconds and ln Z. Each call gets a fresh copy, so that nothing kept on a model is reused."""
    copies, found = [type(model)(**model.arguments()) for _ in range(repeats)], []
    taken = seconds(lambda: found.append(bs.log_z(copies.pop(), kT=1, progress=False)), repeats)
    assert found[0].status == "exact"
    return taken, float(found[0].log_z)


def dwave(model, order):
    from dwave.samplers import TreeDecompositionSampler

    bqm, found = to_bqm(model), []
    options = {"elimination_order": list(order), "marginals": False, "num_reads": 1}
    taken = seconds(lambda: found.append(TreeDecompositionSampler().sample(bqm, **options)))
    return taken / CORES, found[0].info["log_partition_function"]


def rbms(model):
    """In float32, and in batches that stay in the cache, which is quicker than its single call."""
    import torch
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.partition_function.exact import compute_partition_function_rbm

    arrays = model.weights.T, model.visible_bias, model.hidden_bias
    peer = BBRBM(*(torch.tensor(array.copy(), dtype=torch.float32) for array in arrays))
    states = (torch.arange(2**model.n_hidden)[:, None] >> torch.arange(model.n_hidden) & 1).float()
    found = []

    def run(batch):
        found.append(np.logaddexp.reduce([compute_partition_function_rbm(peer, part) for part in states.split(batch)]))

    return min(seconds(lambda batch=batch: run(batch)) for batch in (256, 1024, 4096)), found[0]


def against_peers():
    dense, square, rng = bs.Ising.sherrington_kirkpatrick(24, seed=0), grid(18), np.random.default_rng(0)
    rbm = bs.RBM(rng.normal(0, 0.1, (20, 784)), rng.normal(size=784), rng.normal(size=20))
    best_order = find_order(Problem(square.couplings, square.fields, np.ones(square.n_units, bool))).units.tolist()
    for name, model, peer, solve in [
        ("24 dense spins", dense, "dwave-samplers", lambda: dwave(dense, range(24))),
        ("open 18x18 grid", square, "dwave-samplers, given the row order", lambda: dwave(square, range(18 * 18))),
        ("open 18x18 grid", square, "dwave-samplers, given our order", lambda: dwave(square, best_order)),
        ("784x20 RBM", rbm, "rbms", lambda: rbms(rbm)),
    ]:
        (taken, value), (peer_taken, peer_value) = ours(model, 7), solve()
        assert abs(value - peer_value) < 1e-5 * abs(value), (name, value, peer_value)
        yield name, f"{taken * 1e3:.1f}", peer, f"{peer_taken * 1e3:.0f}", f"{peer_taken / taken:.0f}x"


def reach():
    files = sorted(data_file("uai").glob("*.uai"))
    models = {"16 dense spins": bs.Ising.sherrington_kirkpatrick(16, seed=0)}
    models |= {path.name: bs.read_model(path) for path in files}
    models |= {"36 dense spins": bs.Ising.sherrington_kirkpatrick(36, seed=0), "open 24x24 grid": grid(24)}
    for name, model in models.items():
        taken, value = ours(model, 2)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        yield name, f"{value:.8f}", f"{taken:.4f}", f"{peak / 1e9:.2f}"


def main(_words):
    print_table(["Model", "ln Z", "Seconds", "Peak GB of the process so far"], reach())
    print_table(["Model", "Ours, ms", "Peer", "Peer, ms", "Ratio"], against_peers())
