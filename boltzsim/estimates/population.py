"""Weighted states at each temperature."""

from dataclasses import dataclass

import numpy as np

from boltzsim.estimates.jackknife import GROUPS, finite_peak, log_leave_one_out, log_sum

_NORMAL_DECILE = 1.2816


def pack(spins: np.ndarray) -> np.ndarray:
    return np.packbits(spins > 0, axis=-1)


@dataclass(frozen=True)
class Population:
    """The weights add up to an estimate of Z, or of a part of it. State i belongs to group i mod GROUPS."""

    log_weight: np.ndarray  # (K, N); -inf for a state that does not count
    packed: np.ndarray  # (K, N, bytes): the free units, one bit each

    @staticmethod
    def joined(parts: list["Population"], shares: np.ndarray | None = None) -> "Population":
        """Parts of Z side by side; or, with `shares` that add up to 1, an average of estimates of the whole."""
        shifts = np.zeros(len(parts)) if shares is None else np.log(shares)
        log_weight = np.concatenate(
            [part.log_weight + shift for part, shift in zip(parts, shifts, strict=True)], axis=1
        )
        return Population(log_weight, np.concatenate([part.packed for part in parts], axis=1))

    def only(self, kept: np.ndarray) -> "Population":
        return Population(np.where(kept, self.log_weight, -np.inf), self.packed)

    def spins(self, stop: int, n_units: int) -> np.ndarray:
        return 2 * np.unpackbits(self.packed[stop], axis=-1, count=n_units).view(np.int8) - 1

    def log_z(self) -> np.ndarray:
        """Replicates, of shape (1 + GROUPS, K)."""
        by_group = log_sum(self.log_weight.reshape(len(self.log_weight), -1, GROUPS), axis=1)
        replicates = log_leave_one_out(by_group.T)
        replicates[1:] += np.log(GROUPS / (GROUPS - 1))
        return replicates

    def weights(self) -> np.ndarray:
        """Scaled to a largest of 1 at each temperature."""
        return np.exp(self.log_weight - finite_peak(self.log_weight, axis=1))

    def effective_share(self) -> np.ndarray:
        """The effective sample size, as a share of all the states."""
        weights = self.weights()
        return weights.mean(axis=1) ** 2 / np.maximum(np.square(weights).mean(axis=1), 1e-300)

    def counted_share(self) -> np.ndarray:
        return np.isfinite(self.log_weight).mean(axis=1)

    def log_variance(self) -> np.ndarray:
        """The variance of normal log weights that are as uneven as these. Only the heavier half has a say, since
        chains that fell into a poor well simply don't count."""
        ranked = np.sort(self.log_weight, axis=1)[:, ::-1]
        count, rows = np.isfinite(ranked).sum(axis=1), np.arange(len(ranked))
        high, middle = (np.maximum(ranked[rows, count // part], -1e150) for part in (10, 2))
        share = np.maximum(self.effective_share(), 1e-9) / np.maximum(self.counted_share(), 1e-9)
        return np.maximum(np.square((high - middle) / _NORMAL_DECILE), -np.log(share))

    def plausible_log_z(self) -> np.ndarray:
        """How high ln Z may be, even if the weights are too uneven to show it."""
        return self.log_z()[0] + self.log_variance()
