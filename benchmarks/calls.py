"""Every public call and command on a small, a medium and a large input: `python -m benchmarks calls [WORD ...]`.

A call gets a model that it has never seen, so its time includes all set-up. Compilation is left out.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from functools import cache

import numpy as np

import boltzsim as bs
from benchmarks.harness import chosen, print_table, seconds
from boltzsim.core.clock import clock


def glass(*shape):
    return lambda: bs.Ising.spin_glass(shape, seed=5, boundary="open")


def sk(n):
    return lambda: bs.Ising.sherrington_kirkpatrick(n, seed=5)


def rbm(visible, hidden):
    return lambda: bs.RBM(np.random.default_rng(5).normal(0, visible**-0.5, (hidden, visible)), -0.5, 0.1)


@cache
def rows(count, width):
    """Noisy copies of ten prototypes."""
    rng = np.random.default_rng(5)
    return ((rng.random((10, width)) < 0.3)[rng.integers(10, size=count)] ^ (rng.random((count, width)) < 0.1)) * 1


def hopfield(n):
    return lambda: bs.Hopfield(np.random.default_rng(5).integers(2, size=(n // 10, n)))


def draws(*shape):
    return lambda: bs.gibbs(glass(*shape)(), kT=2, warmup=0, seed=1)


GLASSES = {"4x4": glass(4, 4), "30x30": glass(30, 30), "45x45x45": glass(45, 45, 45)}
HARDER = {"4x4": glass(4, 4), "7x7x7": glass(7, 7, 7), "40x40": glass(40, 40)}
DENSE = {"16 dense": sk(16), "300 dense": sk(300), "3,000 dense": sk(3000)}
RBMS = {"10x6": rbm(10, 6), "150x60": rbm(150, 60), "900x700": rbm(900, 700)}
DATA = {f"{n:,} rows of {w}": lambda n=n, w=w: rows(n, w) for n, w in [(200, 8), (3000, 40), (20_000, 200)]}
FEWER = dict(list(DATA.items())[:2])
SHAPES = {"4x4": (4, 4), "100x100": (100, 100), "700x700": (700, 700)}
RESULTS = {"0.3 MB": draws(4, 4), "7 MB": draws(30, 30), "180 MB": draws(150, 150)}


def saved(build):
    return lambda: bs.save(build(), "stored.h5")


def written(shape):
    return lambda: bs.write_model(glass(*shape)(), "model.txt", "ising")


def table(build):
    return lambda: np.savetxt("rows.csv", build(), "%d", ",")


def each(wrap, inputs):
    return {size: wrap(build) for size, build in inputs.items()}


# What is timed, and what builds its argument at each size.
CALLS = {
    "spin_glass": (lambda shape: glass(*shape)(), each(lambda shape: lambda: shape, SHAPES)),
    "energy of 100 states": (lambda model: model.energy(np.ones((100, model.n_units), np.int8)), GLASSES),
    "gibbs, defaults": (lambda model: bs.gibbs(model, kT=2), GLASSES),
    "gibbs, dense": (lambda model: bs.gibbs(model, kT=2, draws=100, warmup=100), DENSE),
    "gibbs, RBM": (lambda model: bs.gibbs(model, kT=1, draws=100, warmup=100), RBMS),
    "parallel_tempering, defaults": (lambda model: bs.parallel_tempering(model, kT=1.5), HARDER),
    "ais, defaults": (lambda model: bs.ais(model, kT=1.5), HARDER),
    "log_z": (lambda model: bs.log_z(model, kT=1.5, seed=1), HARDER),
    "log_z, RBM": (lambda model: bs.log_z(model, kT=1, seed=1), RBMS),
    "log_z at 200 kT": (lambda model: bs.log_z(model, kT=np.linspace(1.5, 4, 200), seed=1), HARDER),
    "thermodynamics": (lambda model: bs.thermodynamics(model, kT=1.5, seed=1), HARDER),
    "sample, 1,000 states": (lambda model: bs.sample(model, kT=1.5, n=1000, seed=1), HARDER),
    "ground_state, 5 rounds": (lambda model: bs.ground_state(model, rounds=5, seed=1), GLASSES),
    "recall of every pattern": (
        lambda net: bs.recall(net, net.patterns, kT=0, seed=1),
        {f"{n:,} units": hopfield(n) for n in (16, 300, 3000)},
    ),
    "fit, RBM": (lambda data: bs.fit(bs.RBM, data, n_hidden=data.shape[1] // 2, kT=1, seed=1), DATA),
    "fit, BM": (lambda data: bs.fit(bs.BoltzmannMachine, data, n_hidden=0, kT=1, seed=1), FEWER),
    "log_likelihood, 1,000 rows": (lambda model: bs.log_likelihood(model, rows(1000, model.n_visible), kT=1), RBMS),
    "kl_divergence": (lambda model: bs.kl_divergence(model, bs.Ising(model.couplings / 2), kT=1.5, seed=1), HARDER),
    "fit_matched and compare": (
        lambda data: bs.compare(bs.fit_matched(data, kT=1, seed=1), data, kT=[0.8, 1, 2], seed=1),
        FEWER,
    ),
    "save": (lambda result: bs.save(result, "stored.h5"), RESULTS),
    "load": (lambda _: bs.load("stored.h5"), each(saved, RESULTS)),
    "plot": (lambda result: bs.plot(result).savefig("figure.png"), RESULTS),
    "to_csv": (lambda result: bs.to_csv(result, "table.csv"), RESULTS),
    "write_model": (lambda model: bs.write_model(model, "model.txt", "ising"), each(lambda s: glass(*s), SHAPES)),
    "read_model": (lambda _: bs.read_model("model.txt", "ising"), each(written, SHAPES)),
    "read_data": (lambda _: bs.read_data("rows.csv"), each(table, DATA)),
}

COMMANDS = [
    "--help",
    "logz glass:4x4 --kT 1",
    "logz glass:7x7x7 --kT 1.5 --seed 1 --out z.h5",
    "thermo ising:32x32 --kT 1.5:3.5:21 --seed 1 --out thermo.h5",
    "sample glass:5x5 --kT 1.5 -n 2000 --seed 1 --out rows.csv",
    "ground glass:8x8x8 --rounds 5 --seed 1",
    "fit rows.csv --kT 1 --n-hidden 8 --seed 1 --out rbm.h5",
    "likelihood rbm.h5 rows.csv --kT 1",
    "compare rows.csv --kT 0.5:2:7 --seed 1",
    "show thermo.h5",
    "plot thermo.h5 --out thermo.png",
    "convert glass:300x300 model.txt --to ising",
]


def readable(taken: float) -> str:
    return f"{taken * 1e3:.2g} ms" if taken < 0.01 else f"{taken * 1e3:.0f} ms" if taken < 1 else f"{taken:.1f} s"


def best_seconds(call, build) -> float:
    """The best of up to five timings."""
    times = []
    while len(times) < 5 and sum(times) < 2:
        argument = build()
        start = clock.now()
        call(argument)
        times.append(clock.now() - start)
    return min(times)


def call_rows(names: list[str]) -> Iterator[list[str]]:
    for name in names:
        call, inputs = CALLS[name]
        cells = [f"{size}: {readable(best_seconds(call, build))}" for size, build in inputs.items()]
        yield [name, *cells, *[""] * (3 - len(cells))]


def command_rows(commands: list[str], environment: dict[str, str]) -> Iterator[list[str]]:
    for command in commands:
        words = [sys.executable, "-m", "boltzsim", *command.split()]
        taken = seconds(lambda words=words: subprocess.run(words, env=environment, capture_output=True, check=True), 2)
        yield [f"`boltzsim {command}`", readable(taken)]


def main(words: list[str]) -> None:
    environment = os.environ | {"PYTHONPATH": os.getcwd()}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print_table(["Call", "Small", "Medium", "Large"], call_rows(chosen(CALLS, words)))
        if not words or "commands" in words:
            print_table(["Command", "From start to exit"], command_rows(COMMANDS, environment))
            with tempfile.TemporaryDirectory() as empty:
                words = [sys.executable, "-m", "boltzsim", *COMMANDS[2].split()]
                fresh = environment | {"NUMBA_CACHE_DIR": empty}
                taken = seconds(lambda: subprocess.run(words, env=fresh, capture_output=True, check=True))
            print(f"| `boltzsim {COMMANDS[2]}`, compiling | {readable(taken)} |")
