"""States with importance weights w at each temperature: Σ w estimates Z, and Σ w f(s) / Σ w the mean of f."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from boltzsim.estimates.jackknife import GROUPS, finite_peak, log_leave_one_out, log_sum

_NORMAL_DECILE = 1.2816


def pack(spins: np.ndarray) -> np.ndarray:
    return np.packbits(spins > 0, axis=-1)


@dataclass(frozen=True)
class Population:
    """Arrays are (temperature, state). State i belongs to the jackknife's group i mod GROUPS."""

    log_weight: np.ndarray  # -inf for a state that does not count
    energy: np.ndarray
    packed: np.ndarray  # with a last axis of bytes: the free units, one bit each

    @staticmethod
    def pooled(parts: list[Population], shares: Any) -> Population:
        """The average of several estimates of one Z, in proportion to `shares`."""
        shifts = np.log(shares) - np.log(np.sum(shares))
        columns = [
            (part.log_weight + shift, part.energy, part.packed) for part, shift in zip(parts, shifts, strict=True)
        ]
        return Population(*(np.concatenate(column, axis=1) for column in zip(*columns, strict=True)))

    def __len__(self) -> int:
        return self.log_weight.shape[1]

    def __getitem__(self, index: Any) -> Population:
        return Population(self.log_weight[index], self.energy[index], self.packed[index])

    def only(self, kept: np.ndarray) -> Population:
        return replace(self, log_weight=np.where(kept, self.log_weight, -np.inf))

    def compacted(self) -> Population:
        """Without most of the states that do not count. The others stay in their groups."""
        by_group = np.isinf(self.log_weight).reshape(len(self.energy), -1, GROUPS)
        rows = np.argsort(by_group, axis=1, kind="stable")[:, : max((~by_group).sum(axis=1).max(), 1)]
        return self[np.arange(len(rows))[:, None], (rows * GROUPS + np.arange(GROUPS)).reshape(len(rows), -1)]

    def spins(self, temperature: int, n_units: int) -> np.ndarray:
        return 2 * np.unpackbits(self.packed[temperature], axis=-1, count=n_units).view(np.int8) - 1

    @cached_property
    def log_z(self) -> np.ndarray:
        """Replicates."""
        replicates = log_leave_one_out(log_sum(self.log_weight.reshape(len(self.log_weight), -1, GROUPS), axis=1).T)
        replicates[1:] += np.log(GROUPS / (GROUPS - 1))
        return replicates

    @cached_property
    def weights(self) -> np.ndarray:
        """Scaled to a largest of 1 at each temperature."""
        return np.exp(self.log_weight - finite_peak(self.log_weight, axis=1))

    @cached_property
    def effective(self) -> np.ndarray:
        """The effective sample size, (Σ w)² / Σ w² (Kong 1992)."""
        return self.weights.sum(axis=1) ** 2 / np.maximum(np.square(self.weights).sum(axis=1), 1)

    @cached_property
    def counted(self) -> np.ndarray:
        return np.isfinite(self.log_weight).sum(axis=1)

    @cached_property
    def log_variance(self) -> np.ndarray:
        """The variance of normal log weights that are as uneven as these.

        Only the heavier half has a say, since chains that fell into a poor valley simply do not count.
        """
        ranked, rows = np.sort(self.log_weight, axis=1)[:, ::-1], np.arange(len(self.log_weight))
        high, middle = (np.maximum(ranked[rows, self.counted // part], -1e150) for part in (10, 2))
        by_size = np.log(np.maximum(self.counted, 1) / np.maximum(self.effective, 1))
        return np.maximum(np.square((high - middle) / _NORMAL_DECILE), by_size)

    @property
    def plausible_log_z(self) -> np.ndarray:
        """How high ln Z may be if the weights are too uneven to show it: a lognormal's mean over its median."""
        return self.log_z[0] + self.log_variance / 2

    @property
    def evidence(self) -> dict[str, np.ndarray]:
        return {"effective_chains": self.effective, "chains": self.counted}
