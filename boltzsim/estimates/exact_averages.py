"""Thermodynamics from an exact solver, with exact samples for whatever it cannot sum."""

from dataclasses import dataclass

import numpy as np

from boltzsim.core.seeds import generator
from boltzsim.core.threads import serial_blas
from boltzsim.estimates.accumulators import Probe, Tally
from boltzsim.estimates.dispatch import Asking
from boltzsim.estimates.jackknife import GROUPS, Sums
from boltzsim.estimates.quantities import Quantities, state_quantities, state_values, unknown
from boltzsim.exact import Solver

# Up to this many units, the user's functions are applied to every state.
_MOST_LISTED_UNITS = 20
_BATCH_ENTRIES = 2**22
_MOST_SAMPLES = 10**7


@dataclass
class ExactAverages:
    log_z: np.ndarray
    quantities: Quantities
    missing: list[str]  # left as NaN, since the solver gives neither them nor states
    sampled: list[str]  # estimated from exact samples


def exact_averages(call: Asking, kT: np.ndarray, probe: Probe, rtol: float) -> ExactAverages | None:
    """None if the plan or the time limit rules out the exact solvers."""
    # The variance of normal values has a relative error of sqrt(2 / n).
    n_samples = GROUPS**2 * int(np.ceil(min(2 / rtol**2, _MOST_SAMPLES) / GROUPS**2))
    symmetric = not call.model.to_ising().fields.any()

    def solve(solver: Solver) -> ExactAverages:
        moments = solver.moments(1 / kT, probe.correlations, call.workers, call.deadline)
        moments["m"] = moments["unit_mean"][:, : call.model.n_visible].mean(axis=1)
        if (chances := moments.pop("count_up", None)) is not None:
            m = np.linspace(-1, 1, chances.shape[1])
            moments |= {"abs_m": chances @ abs(m), "m2": chances @ m**2, "m4": chances @ m**4}
        if probe.observers and not probe.across_chains and call.model.n_units <= _MOST_LISTED_UNITS:
            moments |= _observed_on_every_state(call, kT, probe, moments["log_z"])
        values = state_values(probe, moments, kT, symmetric)
        values["energy"], values["heat_capacity"] = moments["energy"], moments["energy_variance"] / kT / kT
        values["entropy"] = np.maximum(moments["log_z"] + moments["energy"] / kT, 0)
        quantities = unknown(probe, len(kT))
        lacking = [name for name in quantities if name not in values]
        quantities |= {name: (value, np.zeros_like(value)) for name, value in values.items()}
        if not lacking or not solver.can_sample:
            return ExactAverages(moments["log_z"], quantities, lacking, [])
        probe.require_memory()
        for index in range(len(kT)):
            found = state_quantities(
                probe, *_sampled_means(call, solver, probe, kT[index], n_samples), kT[index], symmetric
            )
            for name in lacking:
                quantities[name][0][index], quantities[name][1][index] = found[name][0][0], found[name][1][0]
        return ExactAverages(moments["log_z"], quantities, [], lacking)

    return call.exactly(solve, "moments", len(kT), correlations=probe.correlations, n_samples=n_samples)


def _observed_on_every_state(call: Asking, kT: np.ndarray, probe: Probe, log_z: np.ndarray) -> Sums:
    model = call.model
    sums: Sums = {}
    step = _BATCH_ENTRIES // max(model.n_units, len(kT))
    for start in range(0, 2**model.n_units, step):
        call.deadline.check()
        bits = np.arange(start, min(start + step, 2**model.n_units))[:, None] >> np.arange(model.n_units) & 1
        states = np.array(model.values, np.int8)[bits]
        chances = np.exp(-model.energy(states) / kT[:, None] - log_z[:, None])
        for observer in probe.observers:
            values = observer(states[None])[0].astype(np.float64)
            for key, powers in ((f"observed {observer.name}", values), (f"squared {observer.name}", values**2)):
                with serial_blas:
                    sums[key] = sums.get(key, 0) + np.tensordot(chances, powers, 1)
    return sums


def _sampled_means(
    call: Asking, solver: Solver, probe: Probe, kT: float, n_samples: int
) -> tuple[Sums, tuple[float, float]]:
    model, tally, weights = call.model, Tally(probe), np.ones((1, GROUPS))
    rng = generator(call.seed, int(np.float64(kT).view(np.uint64)))
    # Drawing has a fixed cost, so one call serves as many batches as memory allows.
    size = n_samples // GROUPS
    at_once = int(np.clip(16 * _BATCH_ENTRIES // (size * model.n_units), 1, GROUPS))
    for first in range(0, GROUPS, at_once):
        count = min(at_once, GROUPS - first)
        spins = solver.sample(1 / kT, count * size, rng, call.workers, call.deadline)
        for batch, states in enumerate(spins.reshape(count, 1, GROUPS, -1, model.n_units), first):
            call.deadline.check()
            tally.add_magnetization(states[..., : model.n_visible].mean(axis=-1), weights, 0)
            tally.add_states(states, weights, (batch + 0.5) / GROUPS)
    return Tally.means([tally])
