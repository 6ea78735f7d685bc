"""Estimates against one dimension, with their errors, and marks where there is no trustworthy value."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from boltzsim.core.errors import InputError
from boltzsim.core.results import FAILED, IMPRECISE
from boltzsim.plots.canvas import MARKERS, NEUTRAL, label_of, legend_label, panels, plain, series_colours

_MOST_LABELLED = 12
_MOST_LINES = 300
_MOST_MARKED = 25  # Past this many points, markers hide the line.
# Marks for points without a value, along the bottom edge, and for values to take with care.
_GAPS = {"withheld": "x", "point failed or not run": "+", "infinite": "|"}
_DOUBTS = {"imprecise": "o", "lower bound only": "^", "not mixed (R-hat over 1.05)": "s"}


def _flags(result: xr.Dataset, name: str) -> dict[str, xr.DataArray]:
    flags: dict[str, xr.DataArray] = {}
    if (status := result.get(f"{name}_status", result.get("status"))) is not None:
        flags |= {"withheld": status == FAILED, "imprecise": status == IMPRECISE}
    if "point_error" in result.coords:
        flags["point failed or not run"] = result["point_error"] != ""
    if "is_bound" in result and "likelihood" in name:
        flags["lower bound only"] = result["is_bound"]
    if "r_hat" in result.variables and "draw" in result[name].dims:
        flags["not mixed (R-hat over 1.05)"] = result["r_hat"] > 1.05
    return flags


def _summary(result: xr.Dataset, name: str, average: Sequence[str]) -> xr.Dataset:
    """`value`, `error` and the flags, on the same dimensions. One withheld value withholds its whole average."""
    value, flags = result[name].astype(float), _flags(result, name)
    flags["infinite"] = abs(value) == np.inf
    value = value.where(~flags["infinite"])
    if "padding" in result[name].attrs:
        value = value.where(result[name] != result[name].attrs["padding"])
    error_name = "log_z_err" if name == "mean_log_likelihood" else f"{name}_err"
    error = result[error_name] if error_name in result else xr.zeros_like(value)
    if name == "mean_log_likelihood" and "row_sem" in result:
        error = (error**2 + result["row_sem"] ** 2) ** 0.5
    if "draw" in value.dims:  # Draws are correlated, so the error comes from the spread between chains.
        value = value.mean("draw")
        error, average = xr.zeros_like(value), [*average, "chain"]
    if dims := [dim for dim in dict.fromkeys(average) if dim in value.dims]:
        count = np.prod([value.sizes[dim] for dim in dims])
        spread = value.std(dims, ddof=1, skipna=False) / np.sqrt(count) if count > 1 else None
        error = error.mean([dim for dim in dims if dim in error.dims]) if spread is None else spread
        value = value.mean(dims, skipna=False)
    parts = {"value": value, "error": error} | {
        label: flag.any([dim for dim in flag.dims if dim not in value.dims]) for label, flag in flags.items()
    }
    return xr.Dataset(
        {label: part.reset_coords(drop=True).broadcast_like(value).variable for label, part in parts.items()},
        {dim: result[dim].variable for dim in value.dims},
    )


def _default_x(result: xr.Dataset, dims: Sequence[str]) -> str | None:
    def preference(dim: str) -> tuple[bool, bool, bool, bool, int]:
        kind = result[dim].dtype.kind
        return result.sizes[dim] > 1, dim == "kT", kind == "f", kind in "iu", result.sizes[dim]

    return max(dims, key=preference, default=None)


def _positions(axes: Axes, coordinate: xr.DataArray) -> np.ndarray:
    """Label the x axis, and say where each value goes."""
    values = coordinate.values
    axes.set_xlabel(label_of(coordinate))
    if values.dtype.kind not in "iuf" or len(values) == 1:
        crowded = sum(len(str(value)) for value in values) > 36
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
        axes.set_xticks(range(len(values)), [plain(value, 20) for value in values], **slant)
        axes.set_xlim(-0.5, len(values) - 0.5)
        return np.arange(len(values))
    ordered = np.sort(values)
    if ordered[0] > 0 and ordered[-1] >= 20 * ordered[0] and np.median(values) < 0.3 * ordered[-1]:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif values.dtype.kind in "iu":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return values


def _draw_line(axes: Axes, x: np.ndarray, line: xr.Dataset, joined: bool, level: float, **style: Any) -> None:
    order = np.argsort(x)
    x, line = x[order], line.isel(dict.fromkeys(line.dims, order))
    value, error, colour = line["value"].values, line["error"].values, style["color"]
    shown = np.isfinite(value)
    alone = shown & ~(joined & (np.r_[False, shown[:-1]] | np.r_[shown[1:], False]))
    style |= {"markevery": list(alone) if len(x) > _MOST_MARKED else None, "markersize": 3.5 if joined else 6}
    axes.plot(x, value, linestyle="-" if joined else "none", linewidth=1.3, **style)
    if (error > 0).any():
        if joined:
            axes.fill_between(x, value - error, value + error, color=colour, alpha=0.25, linewidth=0)
        axes.errorbar(x[alone], value[alone], error[alone], fmt="none", color=colour, capsize=3)
    for label, marker in (_GAPS | _DOUBTS).items():
        if label in line and (marked := line[label].values & (shown == (label in _DOUBTS))).any():
            look: dict[str, Any] = {"marker": marker, "linestyle": "none", "markerfacecolor": "white"}
            if label in _DOUBTS:
                axes.plot(x[marked], value[marked], color=colour, **look)
            else:
                axes.plot(x[marked], level + 0 * x[marked], color=colour, transform=axes.get_xaxis_transform(), **look)
            axes.plot([], [], color=NEUTRAL, label=label, **look)


def _draw_curves(axes: Axes, data: xr.Dataset, x: str) -> None:
    """One line along `x` for each combination of the other dimensions."""
    others = [str(dim) for dim in data["value"].dims if dim != x]
    lines = list(itertools.product(*(range(data.sizes[dim]) for dim in others)))
    if len(lines) > _MOST_LINES:
        raise InputError(f"{' and '.join(others)} would make {len(lines):,} lines; select some, or pass average=")
    positions = _positions(axes, data[x])
    joined = data[x].dtype.kind in "iuf" and data.sizes[x] > 1
    # With too many lines to name each, the shortest dimension gives the colours.
    named = others if len(lines) <= _MOST_LABELLED else [min(others, key=lambda dim: data.sizes[dim])]
    colours = series_colours(data[named[0]].values if len(named) == 1 else np.full(len(lines), ""))
    for index, place in enumerate(lines):
        line = data.isel(dict(zip(others, place, strict=True)))
        series = place[others.index(named[0])] if len(named) == 1 else index
        label = ", ".join(
            plain(line[dim].item()) if data[dim].dtype.kind in "UO" else f"{plain(dim)} = {plain(line[dim].item())}"
            for dim in named
        )
        listed = series % -(-len(colours) // _MOST_LABELLED) == 0 or series == len(colours) - 1
        shift = 0 if joined else 0.4 * ((index + 0.5) / len(lines) - 0.5)
        chosen = [data[dim].attrs.get("colors", {}).get(str(line[dim].item())) for dim in named]
        style = {"color": next(filter(None, chosen), colours[series]), "marker": MARKERS[series % len(MARKERS)]}
        level = 0.03 + 0.035 * (series % 6)
        _draw_line(axes, positions + shift, line, joined, level, label=legend_label(label) if listed else "", **style)


def curves(
    result: xr.Dataset,
    names: Sequence[str],
    x: str | None = None,
    average: Sequence[str] = (),
    rows: str | None = None,
    spare: int = 0,
    into: list[Axes] | None = None,
) -> tuple[Figure, list[Axes]]:
    """A panel for each variable, in a row for each value of `rows`; and `spare` empty axes for the caller."""
    parts = [result.isel({rows: index}) for index in range(result.sizes[rows])] if rows else [result]
    count = len(parts) * len(names)
    if into is None:
        figure, all_axes = panels(count + spare, len(names) if rows and len(names) > 1 else None)
    elif len(into) == count:
        figure, all_axes = cast(Figure, into[0].figure.figure), into  # The root, for axes in a subfigure too.
    else:
        raise InputError(f"axes has {len(into)} panels, and drawing {', '.join(names)} takes {count}")
    for axes, (part, name) in zip(all_axes, itertools.product(parts, names), strict=False):
        data = _summary(part, name, average)
        along = x if x in data.dims else _default_x(data, list(map(str, data.dims)))
        if along is None:
            along = "kT" if "kT" in part.coords and part["kT"].ndim == 0 else " "
            data = data.expand_dims({along: [part["kT"].item() if along == "kT" else ""]})
        _draw_curves(axes, data, along)
        axes.set_ylabel(label_of(part[name]))
        if not np.isfinite(data["value"]).any():
            axes.set_yticks([])
        if rows:
            title = plain(part[rows].item())
            axes.set_title(title if part[rows].dtype.kind in "UO" else f"{plain(rows)} = {title}", fontsize="medium")
    return figure, all_axes[len(all_axes) - spare :]
