"""Errors by the jackknife (Efron 1982), over G groups of data that are independent or nearly so.

An array of replicates has 1 + G rows: row 0 is a value from all the data, and each other row leaves one group out. Any
function of replicates gives replicates, whose standard error is √((G - 1) × the variance of those G rows).
"""

import numpy as np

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


def share_of(log_part: np.ndarray, log_whole: np.ndarray) -> np.ndarray:
    """0 where both are -inf, and never infinite."""
    return np.exp(np.minimum(log_part - np.maximum(log_whole, -1e300), 100))


def standard_error(replicates: np.ndarray) -> np.ndarray:
    """Infinite where one group holds all the weight."""
    with np.errstate(invalid="ignore"):
        error = _WIDENING * np.sqrt((GROUPS - 1) * replicates[1:].var(axis=0, dtype=np.float64))
    return np.where(np.isnan(error), np.inf, error)
