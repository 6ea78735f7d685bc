"""Split R-hat and the effective sample size (Vehtari et al. 2021), from block means so that their cost is bounded.

R-hat² is the variance of all draws over that within a half-chain, and nears 1 as chains mix. ESS = draws / τ, where τ
is the integrated autocorrelation time. Chains that never moved would pass both tests, so they are looked for first.
"""

import numpy as np

from boltzsim.kernels.sweeps.block_means import summarise

# ArviZ costs as much per draw as a large sweep, so it gets block means: about this many, within bounds for each chain.
_BLOCKS_IN_ALL, _FEWEST_BLOCKS, _MOST_BLOCKS = 4096, 32, 256
_FEWEST_DRAWS = 4

# A series that varies by less than this share of its size has only been rounded.
_STILL = 3e-7


class Summary:
    """What the diagnostics need of a (chain, draw) series, measured from `origin`, and of about the size `unit`.

    `mirrored` says that the series and its negative are equally likely. Each chain is then compared with its mirror
    image too, which shows up chains that all stayed in one of two wells.
    """

    def __init__(self, series: np.ndarray, origin: float = 0.0, mirrored: bool = False, unit: float = 1.0) -> None:
        if not 1e-100 < unit < 1e100:
            series, origin = series / unit, origin / unit
        chains, self.draws = series.shape
        self._mirrored = mirrored
        size = -(-self.draws // int(np.clip(_BLOCKS_IN_ALL // chains, _FEWEST_BLOCKS, _MOST_BLOCKS)))
        means, squares = np.empty((chains, self.draws // size)), np.empty(chains)
        summarise(np.require(series, np.float64, ["C", "W"]), size, means, squares)
        self._variances = np.maximum(squares - means.mean(axis=1) ** 2, 0)
        self._means = means + (series[:, -1:] - origin)
        self.still = np.sqrt(squares) <= _STILL * abs(self._means[:, -1])

    @staticmethod
    def of_any_size(series: np.ndarray) -> Summary:
        """For a user's observable, whose changes may be tiny beside its size, or whose squares may overflow."""
        with np.errstate(invalid="ignore"):
            last = float(series[0, -1])
            return Summary(series, last, unit=float(abs(series[:, ::16] - last).max()) or abs(last) or 1.0)

    def r_hat_and_ess(self) -> tuple[float, float]:
        """Split R-hat and the ESS of the mean; NaN if the series is too short, is not finite or never varies."""
        from arviz_stats.base import array_stats

        means, centres = self._means, self._means.mean(axis=1)
        spread = self._variances.mean() + centres.var()
        if self.draws < _FEWEST_DRAWS or not _STILL * abs(centres).max() < np.sqrt(spread) < np.inf:
            return np.nan, np.nan
        if self._mirrored:
            means, spread = np.concatenate([means, -means]), spread + centres.mean() ** 2
        elif len(means) == 1:
            means = means[:, means.shape[1] % 2 :].reshape(2, -1)
        within, between = means.var(axis=1).mean(), means.var()
        if within == 0 or self.still.all():
            return (np.inf, 0.0) if between else (1.0, float(len(centres) * self.draws))
        # ArviZ takes a series of tiny values for a constant.
        means = means / np.sqrt(between)
        # Both figures are brought back from the scale of block means to that of draws.
        excess = (float(array_stats.rhat(means, method="split")) ** 2 - 1) * within / self._variances.mean()
        ess = float(array_stats.ess(means, method="mean")) / (1 + self._mirrored) * spread / between
        return float(np.sqrt(1 + excess)), float(ess)


def worst_mixing(
    energy: Summary, magnetization: Summary, others: list[Summary], round_trips: int
) -> tuple[float, float]:
    """The largest R-hat and smallest ESS over the series at one temperature.

    A chain whose energy and magnetization never changed is frozen, unless fresh replicas kept arriving
    (`round_trips`, of the slowest ladder) and simply found the same state.
    """
    if energy.draws < _FEWEST_DRAWS:
        return np.nan, np.nan
    if not round_trips and (energy.still & magnetization.still).any():
        return np.inf, 0.0
    found = [summary.r_hat_and_ess() for summary in (energy, magnetization, *others)]
    known = [pair for pair in found if not np.isnan(pair).any()] or [(1.0, float(round_trips * len(energy.still)))]
    return max(r_hat for r_hat, _ in known), min(ess for _, ess in known)
