"""Estimates with their jackknife: row 0 of an array uses all the data, and each other row leaves one group out."""

from dataclasses import dataclass, field

import numpy as np

# Every method splits its work into this many groups that are independent, or nearly so.
GROUPS = 32

# Student's t for so few groups, and the luck of stopping when an error happens to be low.
_WIDENING = 1.1

Sums = dict[str, np.ndarray]


def leave_one_out(sums: np.ndarray) -> np.ndarray:
    """From sums by group, along the first axis, to replicates of their total."""
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - sums])


def log_leave_one_out(log_sums: np.ndarray) -> np.ndarray:
    """The same for logarithms of sums."""
    peak = finite_peak(log_sums, axis=0)
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(leave_one_out(np.exp(log_sums - peak)), 0)) + peak


def finite_peak(logs: np.ndarray, axis: int) -> np.ndarray:
    """The largest entries, as a shift that is safe to subtract even where all are -inf."""
    return np.maximum(logs.max(axis=axis, keepdims=True), -1e300)


def log_sum(logs: np.ndarray, axis: int) -> np.ndarray:
    peak = finite_peak(logs, axis)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - peak).sum(axis=axis)) + peak.squeeze(axis)


def standard_error(replicates: np.ndarray) -> np.ndarray:
    """Infinite where one group holds all the weight."""
    with np.errstate(invalid="ignore"):
        error = _WIDENING * np.sqrt((GROUPS - 1) * replicates[1:].var(axis=0, dtype=np.float64))
    return np.where(np.isnan(error), np.inf, error)


@dataclass
class Estimate:
    """What a method knows after a round, at each of K temperatures, in the system's units."""

    log_z: np.ndarray  # replicates, (1 + GROUPS, K)
    problems: list[str]  # the check that failed, or ""
    means: Sums = field(default_factory=dict)  # replicates of the probe's quantities
    doubt: np.ndarray | float = 0.0  # error of ln Z that the replicates do not show
    shortfall: np.ndarray | float = 1.0  # how many times the work so far the failed checks seem to need
    lower: np.ndarray | float = -np.inf  # a bound on ln Z that holds however badly the chains mixed
    draws: tuple[float, float] = (1.0, 1.0)  # how many energies, and how many states, the means rest on

    @property
    def error(self) -> np.ndarray:
        return np.hypot(standard_error(self.log_z), self.doubt)

    @property
    def passed(self) -> np.ndarray:
        return np.array([not problem for problem in self.problems])

    def fail(self, where: np.ndarray, problem: str) -> None:
        """Note a failed check, where none failed before it."""
        for index in np.flatnonzero(where):
            self.problems[index] = self.problems[index] or problem

    def include(self, log_z: np.ndarray, means: Sums) -> None:
        """Add a part of the state space that this estimate left out."""
        total = np.logaddexp(self.log_z, log_z)
        share = np.exp(log_z - np.maximum(total, -1e300))
        for name, own in self.means.items():
            weight = share.reshape(share.shape + (1,) * (own.ndim - 2))
            self.means[name] = own + weight * (means[name] - own)
        self.log_z = total
