"""Time for `ground_state` to reach known cuts, against dwave-samplers' annealer: `python -m benchmarks ground`.

Our time is the whole call on a fresh model, over 20 seeds. The peer's is its time spent sampling for each read that
reaches the cut, at its default temperatures and best sweep count, divided by the number of cores.
"""

import numpy as np

import boltzsim as bs
from benchmarks.harness import CORES, data_file, print_table, seconds
from boltzsim.interop.dimod import to_bqm

CUTS = {"G1.txt": 11624, "G11.txt": 564, "G48.txt": 6000, "g05_60.0": 536, "t2g10_5555": 6049461, "G14.txt": 3062}
PEER_SWEEPS = {"G1.txt": (500, 1000, 2000, 4000), "G11.txt": (500, 1000, 2000, 4000)}
PEER_SWEEPS_IN_ALL = 400_000
SEEDS = 20


def time_to_target(model, target, seed):
    fresh, found = bs.Ising(model.couplings), []
    taken = seconds(lambda: found.append(bs.ground_state(fresh, target=target, seed=seed, progress=False)))
    return taken if found[0].energy <= target else np.inf


def dwave(model, target, sweeps):
    from dwave.samplers import SimulatedAnnealingSampler

    options = {"num_sweeps": sweeps, "num_reads": PEER_SWEEPS_IN_ALL // sweeps, "seed": 1}
    reads = SimulatedAnnealingSampler().sample(to_bqm(model), **options)
    hits = (reads.record.energy <= target).sum()
    return reads.info["timing"]["sampling_ns"] / 1e9 / CORES / hits if hits else np.inf, sweeps, hits


def rows():
    for name, cut in CUTS.items():
        model = bs.read_model(data_file("instances") / name, format="maxcut")
        target = -model.couplings.sum() / 2 - 2 * cut
        time_to_target(model, target, SEEDS)
        times = np.array([time_to_target(model, target, seed) for seed in range(SEEDS)])
        peer = "", ""
        if name in PEER_SWEEPS:
            taken, sweeps, hits = min(dwave(model, target, sweeps) for sweeps in PEER_SWEEPS[name])
            peer = f"{taken * 1e3:.0f} ({sweeps} sweeps, {hits} hits)", f"{taken / times.mean():.1f}x"
        yield name, cut, f"{times.mean() * 1e3:.1f}", f"{times.max() * 1e3:.1f}", *peer


def main(_words):
    print_table(["Graph", "Cut", "Ours, mean ms", "Ours, worst ms", "dwave-samplers, ms", "Ratio"], rows())
