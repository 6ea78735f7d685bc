"""The samplers against their peers, through the public API: `python -m benchmarks sampling [WORD ...]`.

The word `--alone` leaves the peers out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.sparse as sp

import boltzsim as bs
from benchmarks import peers
from benchmarks.harness import chosen, data_file, per_second, print_table

CRITICAL = {2: 2.269185, 3: 4.511523}


@dataclass
class Case:
    name: str
    ours: Callable[[], float]
    peers: dict[str, Callable[[], float]]
    target: float = 2


def gibbs_rate(model, kT, chains, thin=1, **options) -> float:
    options = {"kT": kT, "chains": chains, "warmup": 0, "thin": thin, "states": False, "seed": 1} | options
    # Stored states would fill the memory in a longer call.
    duration = 0.1 if options["states"] else 0.5 + min(model.n_units / 4e5, 3)
    draws = per_second(lambda n: bs.gibbs(model, draws=n, **options), duration, start=4)
    return draws * thin * chains * np.size(kT) * (model.n_units - len(options.get("clamp", ())))


def fair_rate(model, kT, chains, **options) -> float:
    """The peers record nothing. We record every sweep, but only every hundredth of a model that is tiny."""
    return gibbs_rate(model, kT, chains, thin=100 if model.n_units < 30 else 1, **options)


def tempering_rate(model, ladder, chains) -> float:
    options = {"kT": ladder[0], "ladder": ladder, "chains": chains, "warmup": 0, "states": False, "seed": 1}
    draws = per_second(lambda n: bs.parallel_tempering(model, draws=n, **options), 0.4, start=4)
    return draws * chains * len(ladder) * model.n_units


def ais_rate(model, chains) -> float:
    return per_second(lambda n: bs.ais(model, kT=1, chains=chains, steps=n, seed=1), start=4) * chains * model.n_units


def _name(what, chains, shape=()) -> str:
    return f"{what.format('x'.join(map(str, shape)))}, {chains:,} chain{'s' * (chains > 1)}"


def ferromagnet(shape, chains, target=2, note="", **options) -> Case:
    kT = CRITICAL[len(shape)]
    rivals = {"mcising": lambda: peers.mcising(shape, kT, chains)}
    name = _name("Gibbs, {} ferromagnet" + note, chains, shape)
    return Case(name, lambda: fair_rate(bs.Ising.lattice(shape), kT, chains, **options), rivals, target)


def clusters(shape, chains, target=2) -> Case:
    kT = CRITICAL[len(shape)]
    rivals = {
        "mcising": lambda: peers.mcising(shape, kT, chains, "swendsen_wang"),
        "peapods": lambda: peers.peapods(shape, "ferro", [kT], chains, cluster_update_interval=1),
    }
    name = _name("Cluster sweeps, {} ferromagnet", chains, shape)
    return Case(name, lambda: fair_rate(bs.Ising.lattice(shape), kT, chains, cluster=True), rivals, target)


def general(what, build, kT, chains, target=2) -> Case:
    model = cache(build)
    rivals = {"dwave-samplers": lambda: peers.dwave(model(), kT, chains)}
    return Case(_name(f"Gibbs, {what}", chains), lambda: fair_rate(model(), kT, chains), rivals, target)


def glass(shape, disorder, chains, target=2) -> Case:
    what = f"{'x'.join(map(str, shape))} {'±J' if disorder == 'bimodal' else 'Gaussian'} glass"
    case = general(what, lambda: bs.Ising.spin_glass(shape, disorder, seed=1), 1.5, chains, target)
    case.peers["peapods"] = lambda: peers.peapods(shape, disorder, [1.5], chains)
    return case


def dense(n, kT, chains, target=2) -> Case:
    return general(
        f"{n:,} dense spins at kT {kT}", lambda: bs.Ising.sherrington_kirkpatrick(n, seed=1), kT, chains, target
    )


def tempering(shape, rungs, chains, target=2) -> Case:
    ladder = np.geomspace(0.9, 2.5, rungs)
    rivals = {"peapods": lambda: peers.peapods(shape, "gaussian", ladder, chains, pt_interval=1)}
    name = f"Tempering, {'x'.join(map(str, shape))} glass, {rungs} rungs, {chains} ladder{'s' * (chains > 1)}"
    return Case(name, lambda: tempering_rate(bs.Ising.spin_glass(shape, seed=1), ladder, chains), rivals, target)


def rbm(what, build, chains, target=2) -> Case:
    model = cache(build)
    rivals = {
        "scikit-learn": lambda: peers.sklearn_gibbs(model(), chains),
        "rbms": lambda: peers.rbms_gibbs(model(), chains),
    }
    return Case(_name(f"Gibbs, {what}", chains), lambda: fair_rate(model(), 1, chains), rivals, target)


def random_rbm(visible, hidden, chains) -> Case:
    weights = np.random.default_rng(1).normal(0, visible**-0.5, (hidden, visible))
    return rbm(f"random {visible}x{hidden} RBM", lambda: bs.RBM(weights, 0, 0), chains)


def random_graph(n, degree, hubs=False):
    """With hubs, one end of each edge follows a power law."""
    rng = np.random.default_rng(1)
    first, second = rng.integers(n, size=(2, n * degree // 2))
    first = (n * rng.random(len(first)) ** 4).astype(int) if hubs else first
    once = sp.csr_array((rng.normal(size=len(first)) * (first != second), (first, second)), shape=(n, n))
    return bs.Ising(once + once.T)


@cache
def mnist():
    return bs.read_model(data_file("rbm/mnistvh_CD25.npz"))


def cases() -> list[Case]:
    return [
        ferromagnet((64, 64), 32, 10),
        ferromagnet((64, 64), 128, 30),
        *(ferromagnet((64, 64), chains) for chains in (1, 3, 17, 1000)),
        *(ferromagnet(shape, chains) for shape in [(3, 3), (63, 63), (2048, 2048)] for chains in (1, 17)),
        ferromagnet((3, 3), 3),
        ferromagnet((64, 64), 32, note=", states stored", states=True),
        ferromagnet((64, 64), 32, note=", a tenth clamped", clamp=dict.fromkeys(range(0, 4096, 10), 1)),
        ferromagnet((1024, 1024), 32),
        ferromagnet((24, 24, 24), 128, 30),
        glass((16, 16, 16), "gaussian", 32, 15),
        glass((16, 16, 16), "gaussian", 128, 20),
        glass((16, 16, 16), "bimodal", 128, 30),
        glass((16, 16, 16), "gaussian", 1),
        glass((7, 7, 7), "bimodal", 3),
        glass((100, 100, 100), "gaussian", 32),
        general("random graph of 4,096 units", lambda: random_graph(4096, 6), 1.5, 32, 15),
        *(general("random graph of 4,096 units", lambda: random_graph(4096, 6), 1.5, chains) for chains in (1, 3)),
        general("graph of 50,000 units with hubs", lambda: random_graph(50_000, 8, hubs=True), 1.5, 17),
        general("graph of 50,000 units with hubs", lambda: random_graph(50_000, 8, hubs=True), 1.5, 1),
        dense(512, 1, 32, 8),
        *(dense(n, kT, chains) for n, chains in [(32, 1), (32, 17), (512, 1), (4096, 17)] for kT in (2, 0.3)),
        rbm("the MNIST RBM", mnist, 128, 5),
        rbm("the MNIST RBM", mnist, 1),
        *(random_rbm(*size) for size in [(16, 8, 1000), (200, 100, 17), (2000, 2000, 128)]),
        Case(
            "AIS, the MNIST RBM, 128 chains",
            lambda: ais_rate(mnist(), 128),
            {"rbms": lambda: peers.rbms_ais(mnist(), 128)},
            5,
        ),
        tempering((16, 16, 16), 32, 2, 30),
        tempering((6, 6, 6), 32, 2, 30),
        tempering((8, 8, 8), 5, 1),
        tempering((10, 10), 200, 3),
        clusters((64, 64), 32, 2.5),
        clusters((64, 64), 1),
    ]


def row(case: Case, alone: bool) -> list[str]:
    ours = case.ours()
    if alone:
        return [case.name, f"{ours / 1e6:,.0f}", "", "", ""]
    rate, name = max((measure(), name) for name, measure in case.peers.items())
    return [case.name, f"{ours / 1e6:,.0f}", f"{rate / 1e6:,.1f} ({name})", f"{ours / rate:.1f}x", f"{case.target}x"]


def main(arguments: list[str]) -> None:
    by_name = {case.name: case for case in cases()}
    names = chosen(by_name, [word for word in arguments if word != "--alone"])
    rows = (row(by_name[name], "--alone" in arguments) for name in names)
    print_table(["Work", "M updates/s", "Best peer", "Ratio", "Target"], rows)
