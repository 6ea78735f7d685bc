"""R-hat and effective sample size, at a bounded cost and without comfort for chains that never moved."""

import numpy as np

# ArviZ costs as much per draw as a large sweep, so it gets at most this many block means from each chain.
_MOST_BLOCKS = 256
_FEWEST_DRAWS = 4

# A series that varies by less than this share of its size has only been rounded.
_STILL = 1e-6


def is_still(series: np.ndarray) -> np.ndarray:
    """For each chain of a (chain, draw) series, whether it never changed."""
    low, high = series.min(axis=-1), series.max(axis=-1)
    return high - low <= _STILL * np.maximum(abs(low), abs(high))


def r_hat_and_ess(series: np.ndarray, mirrored: bool = False) -> tuple[float, float]:
    """Split R-hat and the ESS of the mean of a (chain, draw) series; NaN if it is too short or never varies.

    `mirrored` says that the series and its negative are equally likely. Each chain is then compared with its mirror
    image too, which shows up chains that all stayed in one of two wells.
    """
    from arviz_stats.base import array_stats

    chains, draws = series.shape
    if draws < _FEWEST_DRAWS or not np.isfinite(series).all():
        return np.nan, np.nan
    if is_still(series.reshape(1, -1))[0]:
        return np.nan, np.nan
    size = -(-draws // _MOST_BLOCKS)
    series = series[:, draws % size :] / abs(series).max()
    means = series.reshape(chains, -1, size).mean(axis=2) if size > 1 else series
    copies = 1 + mirrored
    if mirrored:
        means = np.concatenate([means, -means])
    elif chains == 1:
        means = means[:, means.shape[1] % 2 :].reshape(2, -1)
    within = means.var(axis=1).mean()
    if within == 0:
        return (np.inf, 0.0) if means.var() else (1.0, float(series.size))
    # Both figures are brought back from the scale of block means to that of draws.
    excess = (float(array_stats.rhat(means, method="split")) ** 2 - 1) * within / series.var(axis=1).mean()
    spread = np.square(series).mean() if mirrored else series.var()
    ess = float(array_stats.ess(means, method="mean")) / copies * spread / means.var()
    return float(np.sqrt(1 + excess)), float(ess)


def worst_mixing(
    energy: np.ndarray, magnetization: np.ndarray, others: list[np.ndarray], symmetric: bool, round_trips: int = 0
) -> tuple[float, float]:
    """The largest R-hat and smallest ESS over (chain, draw) series at one temperature.

    A chain whose energy and magnetization never changed is frozen, unless fresh replicas kept arriving
    (`round_trips`, of the slowest ladder) and simply found the same state.
    """
    if energy.shape[1] < _FEWEST_DRAWS:
        return np.nan, np.nan
    if not round_trips and (is_still(energy) & is_still(magnetization)).any():
        return np.inf, 0.0
    found = [r_hat_and_ess(magnetization, symmetric), *map(r_hat_and_ess, [energy, *others])]
    known = [pair for pair in found if not np.isnan(pair).any()] or [(1.0, float(round_trips * len(energy)))]
    return max(r_hat for r_hat, _ in known), min(ess for _, ess in known)
