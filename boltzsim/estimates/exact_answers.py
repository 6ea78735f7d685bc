"""Answers from the exact solvers, and whether float64 has kept their digits.

Rounding moves an energy by about 1e-16 of its terms, and so a log-probability by that over kT. Far below the terms, kT
is replaced by the lowest that is still resolved. That is right if the system has frozen there, into ground states that
are degenerate by symmetry or by whole-number arithmetic, and not by rounding.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from boltzsim import exact
from boltzsim.core.clock import Deadline
from boltzsim.core.threads import Workers, serial_blas
from boltzsim.estimates.accumulators import Measurements
from boltzsim.estimates.checks import COARSEST_EXACT_ROUNDING
from boltzsim.estimates.jackknife import Sums
from boltzsim.models.conditional import Conditional

_EPSILON = 2.0**-53
_COLDEST_BETA = 1e250
# Up to this many free units, the user's functions are applied to every state.
_MOST_LISTED_UNITS = 20
_BATCH_ENTRIES = 2**22


@dataclass
class ExactModel:
    """A model's free units before the solvers, in units of energy in which nothing overflows or underflows."""

    given: Conditional
    workers: Workers
    deadline: Deadline

    @cached_property
    def _scale(self) -> float:
        largest = self.given.largest
        return 1.0 if largest == 0 or 1e-20 < largest < 1e20 else float(2.0 ** np.round(np.log2(largest)))

    @cached_property
    def _problem(self) -> exact.Problem:
        return exact.Problem.of(self.given, self._scale)

    @property
    def resolved_kT(self) -> float:
        return self.given.largest * _EPSILON / COARSEST_EXACT_ROUNDING

    def _betas(self, kT: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.minimum(self._scale / kT, _COLDEST_BETA)

    def solver(self, task: str, kT: np.ndarray, seconds: float = np.inf, **request: Any) -> exact.Solver:
        """Raises `exact.TooCostly` if there is none within the time limit."""
        return exact.choose(
            self._problem, task, len(kT), min(seconds, self.deadline.limit), max_beta=self._betas(kT).max(), **request
        )

    def lost_digits(self, kT: float) -> str:
        return (
            f"a term of size {self.given.largest:.3g} is too large beside kT = {kT:.3g} for float64 to keep the "
            "digits that matter; use a smaller penalty (50 kT forbids a state well enough) or a higher kT"
        )

    def free_log_z(self, solver: exact.Solver, kT: np.ndarray) -> np.ndarray:
        """Without the energy of the held units."""
        return solver.log_z(self._betas(kT), self.workers, self.deadline)

    def with_held_energy(self, free_log_z: np.ndarray, kT: np.ndarray) -> np.ndarray:
        """ln Z, or NaN where its terms cancel so far that their rounding shows."""
        with np.errstate(over="ignore", invalid="ignore"):
            value = free_log_z - self.given.held_energy / kT
            rounding = _EPSILON * sum(float(abs(terms).sum()) for terms in self.given.terms) / kT
        is_sound = (rounding <= COARSEST_EXACT_ROUNDING * np.maximum(abs(value), 1)) & (self._betas(kT) < _COLDEST_BETA)
        return np.where(is_sound | (self.given.largest == 0), value, np.nan)

    def sample(self, solver: exact.Solver, kT: float, n: int, rng: np.random.Generator) -> np.ndarray:
        return solver.sample(self._scale / max(kT, self.resolved_kT, 1e-300), n, rng, self.workers, self.deadline)

    def moments(self, solver: exact.Solver, kT: np.ndarray, correlations: bool = False) -> tuple[Sums, np.ndarray]:
        """Means over all units as ±1, with the thermal quantities; and at which temperatures they can be trusted."""
        given, betas = self.given, self._betas(np.maximum(kT, self.resolved_kT)) * (self.given.largest > 0)
        found = solver.moments(betas, correlations, self.workers, self.deadline)
        entropy, capacity = (
            np.maximum(found["log_z"] + betas * found["energy"], 0),
            betas * found["energy_variance"] * betas,
        )
        is_sound, too_cold = np.ones(len(kT), bool), kT < self.resolved_kT
        if too_cold.any():
            is_single = entropy < np.log(2) * given.symmetric + 1e-4
            is_sound = ~too_cold | (capacity < 1e-9) & (is_single | self._has_whole_terms())
            found["log_z"][too_cold] = self.free_log_z(solver, kT[too_cold])
        means = {
            "log_z": self.with_held_energy(found["log_z"], kT),
            "energy": self._scale * found["energy"] + given.held_energy,
            "entropy": entropy,
            "heat_capacity": capacity * ~too_cold,
            "unit_mean": given.completed(found["unit_mean"]),
        }
        means["m"] = means["unit_mean"][:, : given.n_visible].mean(axis=1)
        if (chances := found.get("count_up")) is not None:
            free = np.arange(chances.shape[1])
            m = (2 * free - free[-1] + int(given.held[: given.n_visible].sum())) / given.n_visible
            means |= {"abs_m": chances @ abs(m), "m2": chances @ m**2, "m4": chances @ m**4}
            means["abs_m_variance"] = np.maximum(np.sum(chances * (abs(m) - means["abs_m"][:, None]) ** 2, axis=1), 0)
        if "correlation" in found:
            means["correlation"] = means["unit_mean"][:, :, None] * means["unit_mean"][:, None, :]
            means["correlation"][:, given.free[:, None], given.free] = found["correlation"]
        return means, is_sound

    def _has_whole_terms(self) -> bool:
        sizes = abs(np.concatenate([terms.ravel() for terms in self.given.terms]))
        ratios = sizes / sizes[sizes > 0].min()
        return bool(ratios.max() < 1e6 and (abs(ratios - np.round(ratios)) <= 8 * _EPSILON * ratios).all())

    def observed_on_every_state(self, measurements: Measurements, kT: np.ndarray) -> Sums:
        """The centred observables' means, and those of their squares; nothing if there are too many states."""
        problem, n = self._problem, len(self.given.free)
        if not measurements.observers or measurements.across_chains or n > _MOST_LISTED_UNITS:
            return {}
        step = max(1, _BATCH_ENTRIES // max(len(self.given.held), len(kT)))
        batches = [np.arange(start, min(start + step, 2**n)) for start in range(0, 2**n, step)]

        def spins(numbers: np.ndarray) -> np.ndarray:
            self.deadline.check()
            return (2 * (numbers[:, None] >> np.arange(n) & 1) - 1).astype(np.int8)

        with serial_blas:
            energies = np.concatenate(
                [-np.sum(s * (s @ problem.couplings / 2 + problem.fields), axis=1) for s in map(spins, batches)]
            )
            energies -= energies.min()
            measurements.centre_on(self.given.completed(spins(np.argsort(energies, kind="stable")[:88])))
            betas, sums, norms = self._betas(np.maximum(kT, self.resolved_kT))[:, None], {}, 0.0
            for numbers in batches:
                weights = np.exp(-betas * energies[numbers])
                # A function need not be defined on states that never occur.
                numbers, weights = numbers[weights.any(axis=0)], weights[:, weights.any(axis=0)]
                norms += weights.sum(axis=1)
                for observer in measurements.observers if len(numbers) else ():
                    values = measurements.observed(observer, self.given.completed(spins(numbers))[None])[0]
                    for key, powers in ((f"observed {observer.name}", values), (f"squared {observer.name}", values**2)):
                        sums[key] = sums.get(key, 0) + np.tensordot(weights, powers, 1)
        return {key: (total.T / norms).T for key, total in sums.items()}
