"""Where to put temperatures: evenly in thermodynamic length, L(β) = ∫ σ_E dβ (Crooks 2007).

σ_E is the standard deviation of the energy. Neighbours at equal distances in L overlap alike, which gives a tempering
ladder equal swap rates, and annealing weights their least variance.
"""

from dataclasses import dataclass

import numpy as np

from boltzsim.samplers.system import System

# Rungs this far apart refuse a little under half of their swaps, which is near the best for round trips.
RUNG_DISTANCE = 0.9
MOST_RUNGS = 256

# Length added for each factor of e in 1 / kT, so that a frozen stretch is not crossed in one jump.
_LENGTH_PER_E_FOLD = 0.2


@dataclass(frozen=True)
class Spacing:
    """The length from beta 0 to each of the rising `betas`."""

    betas: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def guess(system: System, coldest: float) -> Spacing:
        """From the spread of the energy at infinite temperature, fading as the units freeze."""
        knee = 1.5 * system.typical_beta
        betas = knee * np.expm1(np.linspace(0, np.log1p(coldest / knee), 257))
        betas[-1] = coldest
        return Spacing.measured(system, betas, np.diff(np.sqrt(sum(system.squares)) * knee * np.arctan(betas / knee)))

    @staticmethod
    def measured(system: System, betas: np.ndarray, distances: np.ndarray) -> Spacing:
        """From the distances between neighbouring `betas`."""
        floor = _LENGTH_PER_E_FOLD * np.diff(np.log1p(betas / system.typical_beta))
        return Spacing(betas, np.concatenate([[0], np.cumsum(np.maximum(distances, floor))]))

    @staticmethod
    def from_rejections(system: System, betas: np.ndarray, rates: np.ndarray) -> Spacing:
        """Normal energies at a distance d refuse a share erf(d / 2) of swaps."""
        from scipy.special import erfinv

        return Spacing.measured(system, betas, 2 * erfinv(np.minimum(rates, 0.999)))

    @property
    def total(self) -> float:
        return float(self.lengths[-1])

    def at(self, betas: np.ndarray) -> np.ndarray:
        return np.interp(betas, self.betas, self.lengths)

    def spread(self, target_betas: np.ndarray, steps: int) -> np.ndarray:
        """Betas from 0 through the rising, positive `target_betas` in `steps` steps, at least one for each."""
        lengths = self.at(np.concatenate([[0], target_betas]))
        spare, gaps = max(steps - len(target_betas), 0), np.diff(lengths)
        # Each stretch gets one step, and the rest go where one step is too long.
        wanted = np.cumsum(np.maximum(gaps * steps / max(lengths[-1], 1e-300) - 1, 0) + 1e-9)
        ends = np.arange(1, len(target_betas) + 1) + np.round(spare * wanted / wanted[-1]).astype(np.intp)
        betas = np.interp(np.interp(np.arange(ends[-1] + 1), [0, *ends], lengths), self.lengths, self.betas)
        betas[0], betas[ends] = 0, target_betas
        return np.maximum.accumulate(betas)

    def ladder(self, target_betas: np.ndarray, rungs: int | None = None) -> np.ndarray:
        """Rungs from beta 0 through `target_betas`: by default as many as good swap rates need."""
        if rungs is None:
            needed = np.ceil(np.diff(self.at(np.concatenate([[0], target_betas]))) / RUNG_DISTANCE)
            rungs = min(int(np.maximum(needed, 1).sum()) + 1, MOST_RUNGS + len(target_betas))
        return self.spread(target_betas, rungs - 1)
