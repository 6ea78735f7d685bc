"""What recording, size and threads do to the speed of Gibbs sampling: `python -m benchmarks scaling [WORD ...]`."""

import numpy as np

import boltzsim as bs
from benchmarks.harness import chosen, per_second, print_table
from benchmarks.sampling import CRITICAL, gibbs_rate, mnist, random_graph
from boltzsim.core.threads import Workers
from boltzsim.samplers.replicas import Replicas
from boltzsim.samplers.system import System


def bare_rate(model, kT, chains) -> float:
    """Updates a second of the compiled loop alone, with nothing set up, recorded or labelled."""
    system, rng = System.checked(model, np.array(kT)), np.random.default_rng(1)
    with Workers() as workers:
        replicas = Replicas(system, np.repeat(system.betas(np.array(kT)), chains)[:, None], rng, workers)
        replicas.draw_from_reference(rng)
        return per_second(replicas.sweep, 0.3) * replicas.betas.size * model.n_units


def against_bare(build, kT, chains, **options):
    def rates():
        model = build()
        return gibbs_rate(model, kT, chains, **options), bare_rate(model, kT, chains)

    return "the bare kernel", rates


def large_against_small(build, large, small):
    return "4,096 units", lambda: tuple(gibbs_rate(build(shape), 2.5, 32) for shape in (large, small))


def two_against_one(build, kT, chains):
    def rates():
        model = build()
        return tuple(gibbs_rate(model, kT, chains, threads=n) for n in (2, 1))

    return "one thread", rates


def torus(side=64):
    return bs.Ising.lattice((side, side))


def glass(shape=(16, 16, 16)):
    return bs.Ising.spin_glass(shape, seed=1)


CASES = {
    "64x64, recording every sweep": against_bare(torus, CRITICAL[2], 32),
    "64x64, every 100th": against_bare(torus, CRITICAL[2], 32, thin=100),
    "64x64, storing every state": against_bare(torus, CRITICAL[2], 32, states=True),
    "16x16x16 glass, storing every state": against_bare(glass, 1.5, 32, states=True),
    "64x64, observing every state": against_bare(torus, CRITICAL[2], 32, observe={"first": lambda s: s[..., 0]}),
    "3x3, 1 chain, recording every sweep": against_bare(lambda: torus(3), CRITICAL[2], 1),
    "3x3, 17 chains, recording every sweep": against_bare(lambda: torus(3), CRITICAL[2], 17),
    "32x32 at 200 kT, 3 chains each": against_bare(lambda: torus(32), np.linspace(1.5, 3.5, 200), 3),
    "1024x1024 ferromagnet": large_against_small(bs.Ising.lattice, (1024, 1024), (64, 64)),
    "100x100x100 Gaussian glass": large_against_small(glass, (100, 100, 100), (16, 16, 16)),
    "Random graph of a million units": large_against_small(lambda n: random_graph(n, 6), 10**6, 4096),
    "Two threads, 64x64": two_against_one(torus, CRITICAL[2], 128),
    "Two threads, 16x16x16 glass": two_against_one(glass, 1.5, 128),
    "Two threads, the MNIST RBM": two_against_one(mnist, 1, 128),
}


def row(name: str) -> list[str]:
    baseline, rates = CASES[name]
    ours, theirs = rates()
    return [name, f"{ours / 1e6:,.0f}", f"{theirs / 1e6:,.0f} ({baseline})", f"{ours / theirs:.2f}"]


def main(words: list[str]) -> None:
    print_table(["Gibbs sampling", "M updates/s", "Against", "Ratio"], map(row, chosen(CASES, words)))
