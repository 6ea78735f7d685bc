"""Traces and diagnostics of the samplers."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boltzsim.plots.canvas import COLOURS, NEUTRAL, label_of, panels, plain
from boltzsim.plots.curves import curves

_MOST_CHAINS = 4
_MOST_DRAWS = 1000


def _histogram(axes: Axes, values: np.ndarray) -> None:
    values = values[np.isfinite(values)].astype(float)
    axes.locator_params("x", nbins=5)
    levels = np.unique(values.round(9))
    if len(levels) < 2:
        axes.hist(values.round(9), 1, color=COLOURS[0])
        return
    # A lattice's energies are evenly spaced, and bins that hold unequal numbers of levels would show false peaks.
    gap, span = np.diff(levels).min(), levels[-1] - levels[0]
    width = gap * np.ceil(span / gap / min(50, 2 * np.sqrt(len(values))))
    edges = levels[0] - gap / 2 + width * np.arange(int((span + gap / 2) / width) + 2)
    axes.hist(values, edges.tolist(), color=COLOURS[0])


def _draw_ladder(rates: Axes, trips: Axes, result: xr.Dataset) -> None:
    rates.plot(np.arange(result.sizes["pair"]) + 0.5, result["swap_rate"], "o-", color=COLOURS[0], markersize=3.5)
    rungs = np.unique(np.linspace(0, result.sizes["rung"] - 1, 6).round().astype(int))
    rates.set_xticks(rungs, [f"{kT:.3g}".replace("inf", "∞") for kT in result["ladder"].values[rungs]])
    rates.set(xlabel=f"kT along the {result.sizes['rung']} rungs", ylabel="share of swaps accepted", ylim=(0, 1.03))
    trips.bar(np.arange(result.sizes["chain"]), result["round_trips"], color=COLOURS[0])
    trips.set(xlabel="ladder", ylabel="round trips", ylim=(0, max(1, 1.05 * int(result["round_trips"].max()))))
    for axis in (trips.xaxis, trips.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _has_ladder(result: xr.Dataset) -> bool:
    dims = {"swap_rate": ("pair",), "ladder": ("rung",), "round_trips": ("chain",)}
    return all(name in result.variables and result[name].dims == dims[name] for name in dims)


def traces(result: xr.Dataset, names: Sequence[str]) -> Figure:
    """At one temperature: the first chains of each series, beside the histogram of all."""
    figure, axes = panels(2 * (len(names) + _has_ladder(result)), 2, (4.6, 2.4))
    for name, trace, histogram in zip(names, axes[::2], axes[1::2], strict=False):
        series = result[name].transpose(..., "draw").values.reshape(-1, result.sizes["draw"])
        shown = slice(None, None, -(-result.sizes["draw"] // _MOST_DRAWS))
        for chain, values in enumerate(series[:_MOST_CHAINS]):
            label = f"chain {chain}" if result[name].dims == ("chain", "draw") else ""
            draws, look = result["draw"].values[shown], "o" if len(values) == 1 else "-"
            trace.plot(draws, values[shown], look, color=COLOURS[chain], linewidth=0.7, alpha=0.8, label=label)
        trace.set(xlabel="draw", ylabel=plain(result[name].attrs.get("long_name", name), 22))
        _histogram(histogram, series.ravel())
        histogram.set(xlabel=label_of(result[name]), ylabel="draws, all chains")
    if _has_ladder(result):
        _draw_ladder(axes[-2], axes[-1], result)
    if "r_hat" in result.variables:
        r_hat, ess = result["r_hat"].item(), result["ess"].item()
        verdict = "" if r_hat <= 1.05 else ": not shown to have mixed"
        figure.suptitle(f"{_at(result)}R-hat {r_hat:.3f}, effective sample size {ess:,.0f}{verdict}")
    return figure


def _at(result: xr.Dataset) -> str:
    return f"kT = {plain(result['kT'].item())}: " if "kT" in result.coords else ""


def means(result: xr.Dataset, names: Sequence[str], x: str | None, average: Sequence[str], rows: str | None) -> Figure:
    """At several temperatures: the mean of each series, the effective sample size, and the ladder."""
    if rows or "ess" not in result.variables:
        return curves(result, names, x, average, rows)[0]
    result = result.assign(effective_sample_size=(result["ess"].dims, result["ess"].values))
    figure, spare = curves(result, [*names, "effective_sample_size"], x, average, spare=2 * _has_ladder(result))
    if spare:
        _draw_ladder(spare[0], spare[1], result)
    return figure


def weights(result: xr.Dataset) -> Figure:
    """AIS: how uneven the weights are, and whether their average has settled."""
    logs = result["log_weight"]
    relative = xr.apply_ufunc(np.exp, logs - logs.max("chain"))
    share = relative.sum("chain") ** 2 / (relative**2).sum("chain") / result.sizes["chain"]
    if logs.ndim > 1:
        summaries = {
            "ln of the mean weight": logs.max("chain") + np.log(relative.mean("chain")),
            "standard deviation of the log weights": logs.std("chain"),
            "effective share of the chains": share,
        }
        return curves(
            xr.Dataset({name: each.drop_attrs(deep=False) for name, each in summaries.items()}), list(summaries)
        )[0]
    figure, (histogram, running) = panels(2)
    counts = np.arange(1, len(logs) + 1)
    estimates = np.logaddexp.accumulate(logs.values) - np.log(counts)
    _histogram(histogram, logs.values)
    histogram.axvline(estimates[-1], color=NEUTRAL, linestyle="--", label="ln of the mean weight")
    histogram.set(xlabel=label_of(logs), ylabel="chains")
    running.plot(counts, estimates, color=COLOURS[0])
    running.axhline(estimates[-1], color=NEUTRAL, linestyle="--")
    running.set(xlabel="chains averaged", ylabel="ln of the mean weight")
    figure.suptitle(f"{_at(result)}effective sample size {share.item():.0%} of {len(logs)} chains")
    return figure


def row_likelihoods(result: xr.Dataset) -> Figure:
    figure, (axes,) = panels(1)
    _histogram(axes, result["log_likelihood"].values)
    bound = " (a lower bound)" if result.get("is_bound", False) else ""
    mean = result["mean_log_likelihood"].item()
    axes.axvline(mean, color=NEUTRAL, linestyle="--", label=f"mean {mean:.5g}{bound}")
    axes.set(xlabel=label_of(result["log_likelihood"]) + bound, ylabel="rows")
    return figure
