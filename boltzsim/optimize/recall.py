"""Recall in a Hopfield net (Hopfield 1982): from a cue, one unit at a time follows its local field."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from boltzsim.core import results
from boltzsim.core.arguments import temperatures, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.core.progress import progress_bar
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.core.threads import Workers, serial_blas
from boltzsim.kernels.sweeps.hopfield import settle
from boltzsim.models import Hopfield
from boltzsim.samplers.replicas import Replicas
from boltzsim.samplers.system import System

_COLD_SWEEPS, _WARM_SWEEPS = 1000, 100
_TIE = 1e-9  # Of the largest coupling: smaller fields are rounding.
_PRODUCTS_AT_ONCE = 2**26
_LOOKS = 16


def _quench(
    net: Hopfield, cues: np.ndarray, sweeps: int, seed: int, workers: Workers, report: Callable[[float], None]
) -> tuple[np.ndarray, np.ndarray]:
    couplings, spins, moved = net.couplings, cues.copy(), np.ones(len(cues), bool)
    tie, step = _TIE * np.abs(couplings).max(), int(np.clip(_PRODUCTS_AT_ONCE / couplings.size, 1, 4096))
    wave = step * workers.threads

    def run(start: int) -> None:
        rows, rng = slice(start, start + step), generator(seed)
        fields = spins[rows] @ couplings
        for _ in range(sweeps):
            settle(couplings, spins[rows], fields, rng.permutation(net.n_units), tie, moved[rows])
            if not moved[rows].any():
                break
        moved[rows] = (spins[rows] * fields < -tie).any(axis=1)

    for first in range(0, len(cues), wave):
        workers.map(run, range(first, min(first + wave, len(cues)), step))
        report(min(1, (first + wave) / len(cues)))
    return spins, ~moved


def _warm(
    net: Hopfield,
    cues: np.ndarray,
    kT: float,
    sweeps: int,
    seed: int,
    workers: Workers,
    report: Callable[[float], None],
) -> tuple[np.ndarray, np.ndarray]:
    """A cue has converged if no overlap moved by more than its thermal noise between the last two quarters."""
    system = System.checked(net, np.array(kT))
    chains = Replicas(system, np.full((len(cues), 1), system.betas(np.array(kT))[0]), generator(seed), workers)
    chains.set_states(cues)
    quarters = np.zeros((2, *cues.shape), np.int8)
    for look, stop in enumerate(np.linspace(sweeps / 2, sweeps, 2 * _LOOKS).round()):
        chains.sweep(int(stop) - chains.done, between=lambda: report(chains.done / sweeps))
        quarters[look // _LOOKS] += chains.states()[0]
    drift = np.abs(_overlaps(net, quarters[1] - quarters[0])).max(axis=1) / _LOOKS
    return chains.states()[0], (drift <= 2 / np.sqrt(net.n_units)) & (sweeps >= 4 * _LOOKS)


def _overlaps(net: Hopfield, spins: np.ndarray) -> np.ndarray:
    return spins @ np.where(net.patterns > 0, 1.0, -1.0).T / net.n_units


def recall(
    hopfield: Hopfield,
    cues: ArrayLike,
    *,
    kT: ArrayLike,
    sweeps: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Update one unit at a time from each cue (a row, coded as the patterns are), and give the final `state`.

    `overlap` is its mean product with each pattern, as ±1. At `kT=0` units follow their fields in random order and keep
    their value on a tie, and `converged` says that a fixed point was reached within `sweeps` (1000). Above 0 the net
    makes `sweeps` (100) heat-bath sweeps, and `converged` says that the overlaps had stopped drifting, which takes at
    least 64 sweeps to tell.
    """
    if not isinstance(hopfield, Hopfield):
        raise InputError(f"recall needs a Hopfield net, not {type(hopfield).__name__}")
    kT, seed = temperatures(kT, allow_zero=True), resolve_seed(seed)
    sweeps = None if sweeps is None else whole_number(sweeps, "sweeps")
    spins = np.ascontiguousarray(np.atleast_2d(hopfield.to_spins(cues, "cues")))
    if spins.ndim != 2 or not len(spins):
        raise InputError(f"cues must have the shape (cue, unit) and not be empty, not {spins.shape}")
    size = len(spins) * ((2 * kT.size + 12) * hopfield.n_units + 16 * kT.size * len(hopfield.patterns))
    require_memory(size, f"recall of {len(spins):,} cues", "use fewer cues at a time")

    ends: list[tuple[np.ndarray, np.ndarray]] = []
    with Workers(threads) as workers, progress_bar(progress, "recall") as report, serial_blas:

        def advance(fraction: float) -> None:
            report((len(ends) + fraction) / kT.size)

        for each in kT.flat:
            if each == 0:
                ends.append(_quench(hopfield, spins, sweeps or _COLD_SWEEPS, seed, workers, advance))
            else:
                ends.append(_warm(hopfield, spins, each, sweeps or _WARM_SWEEPS, seed, workers, advance))
        states, converged = map(np.array, zip(*ends, strict=True))
        overlaps = np.array([_overlaps(hopfield, state) for state in states])
    variables = {
        "state": (("kT", "cue", "unit"), hopfield.from_spins(states)),
        "overlap": (("kT", "cue", "pattern"), overlaps),
        "converged": (("kT", "cue"), converged),
    }
    settings = {"kT": kT, "sweeps": sweeps}
    return results.build("recall", variables, kT=kT, units=hopfield.units, seed=seed, settings=settings)
