"""Pictures of states, filters and matrices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from boltzsim.core.arguments import whole_number
from boltzsim.core.errors import InputError
from boltzsim.models import DBN, RBM, BoltzmannMachine, Hopfield, Model
from boltzsim.plots.canvas import label_of, panels, plain

_MOST_TILES = 64
_MOST_GROUPS = 10
_MOST_ROWS = 400
_MOST_PIXELS = 400
_MOST_TICKS = 24
_PANEL = (5.2, 4.2)


def _tile_shape(n_units: int, shape: Any) -> tuple[int, ...] | None:
    """The picture's (rows, columns): as given, or a square if the units make one. Units past it are left out."""
    if shape is None:
        return (math.isqrt(n_units),) * 2 if math.isqrt(n_units) ** 2 == n_units >= 16 else None
    sides = tuple(whole_number(side, "each side of shape") for side in (shape if np.iterable(shape) else [shape]))
    if len(sides) != 2 or math.prod(sides) > n_units:
        raise InputError(f"shape must be (rows, columns) for at most the {n_units} units, not {shape}")
    return sides


def _mosaic(rows: np.ndarray, shape: tuple[int, ...], across: int | None) -> np.ndarray:
    """The rows as tiles, with NaN between them."""
    across = across or min(len(rows), math.ceil(math.sqrt(len(rows) * shape[0] / shape[1])))
    down, gap = math.ceil(len(rows) / across), 1 + max(shape) // 24
    tiles = np.full((down * across, shape[0] + gap, shape[1] + gap), np.nan, np.float32)
    tiles[: len(rows), :-gap, :-gap] = rows[:, : math.prod(shape)].reshape(-1, *shape)
    mosaic = tiles.reshape(down, across, *tiles.shape[1:]).swapaxes(1, 2).reshape(down * (shape[0] + gap), -1)
    return np.pad(mosaic, (gap, 0), constant_values=np.nan)


def _label_units(axis: Any, name: str, labels: Any) -> None:
    axis.set_label_text(name)
    if labels is not None and len(labels) <= _MOST_TICKS:
        upright = axis.axis_name == "x" and max(len(str(label)) for label in labels) > 2
        axis.set_ticks(range(len(labels)), [plain(label, 20) for label in labels], rotation=90 * upright)
    else:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _draw_rows(
    axes: Axes, rows: np.ndarray, row_name: str, shape: Any, labels: Any, across: int | None = None, **style: Any
) -> Any:
    """Each row as a tile if it has a shape, else as a line of pixels. With `across` tiles a line, all are shown."""
    tile = _tile_shape(rows.shape[1], shape)
    shown = rows if across else rows[: min(_MOST_TILES, 1 + 2**22 // rows.shape[1]) if tile else _MOST_ROWS]
    count = f"first {len(shown)} of {len(rows):,}" if len(shown) < len(rows) else f"{len(rows)}"
    if tile:
        axes.set(xticks=[], yticks=[], xlabel=f"{tile[0]} × {tile[1]} tiles, one for each {row_name} ({count})")
        axes.spines[:].set_visible(False)
        return axes.imshow(_mosaic(shown, tile, across), **style)
    _label_units(axes.xaxis, "unit", labels)
    _label_units(axes.yaxis, f"{row_name} ({count})", None)
    return axes.imshow(shown, aspect="auto", **style)


def _draw_states(
    axes: Axes, states: np.ndarray, row_name: str, shape: Any, labels: Any, across: int | None = None
) -> None:
    colours = colormaps["gray_r"].with_extremes(bad="#9ecae1")
    # Padding is left blank.
    _draw_rows(
        axes, np.where(states < -1, np.nan, states > 0), row_name, shape, labels, across, cmap=colours, vmin=0, vmax=1
    )
    values = {"1": "black", "−1" if (states == -1).any() else "0": "white"}
    patches = [Patch(facecolor=colour, edgecolor="black", label=value) for value, colour in values.items()]
    axes.legend(handles=patches, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handlelength=1)


def _signed(values: np.ndarray) -> dict[str, Any]:
    """Blue below zero and red above, white at zero."""
    reach = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0
    return {"cmap": colormaps["RdBu_r"].with_extremes(bad="#888888"), "vmin": -reach, "vmax": reach}


def _strongest_in_blocks(matrix: Any, block: int) -> np.ndarray:
    """A large matrix at the size of a picture, in which one strong coupling stays visible."""
    entries = sp.coo_array(matrix)
    highest, lowest = np.zeros((2, *(-(-side // block) for side in matrix.shape)))
    np.maximum.at(highest, (entries.row // block, entries.col // block), entries.data)
    np.minimum.at(lowest, (entries.row // block, entries.col // block), entries.data)
    return np.where(highest >= -lowest, highest, lowest)


def draw_matrix(axes: Axes, matrix: Any, value_name: str, names: tuple[str, str], labels: Any = None) -> None:
    rows, columns = matrix.shape
    if (block := -(-max(rows, columns) // _MOST_PIXELS)) > 1:
        matrix, value_name = _strongest_in_blocks(matrix, block), f"{value_name}, strongest in each block"
    matrix = matrix.toarray() if sp.issparse(matrix) else matrix
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = axes.imshow(matrix, extent=extent, aspect="equal" if rows == columns else "auto", **_signed(matrix))
    _label_units(axes.yaxis, names[0], labels)
    _label_units(axes.xaxis, names[1], labels)
    axes.figure.colorbar(image, ax=axes, label=value_name, shrink=0.8)


def _draw_model(axes: Axes, model: Any, shape: Any, is_bottom: bool) -> None:
    if isinstance(model, Hopfield):
        _draw_states(axes, model.patterns, "pattern", shape, model.labels)
    elif isinstance(model, RBM) and model.n_hidden:
        labels = model.labels and model.labels[: model.n_visible]
        if is_bottom:
            image = _draw_rows(axes, model.weights, "hidden unit", shape, labels, **_signed(model.weights))
            axes.figure.colorbar(image, ax=axes, label="weight", shrink=0.8)
        else:
            draw_matrix(axes, model.weights, "weight", ("unit above", "unit below"))
    elif isinstance(model, BoltzmannMachine | RBM):
        draw_matrix(axes, model.to_boltzmann_machine().weights, "weight", ("unit", "unit"), model.labels)
    else:
        draw_matrix(axes, model.couplings, "coupling", ("unit", "unit"), model.labels)


def models(named: Mapping[str, Model], shape: Any) -> Figure:
    """An RBM's filters, a Hopfield net's patterns, or a coupling matrix; a DBN gets a panel for each layer."""
    parts: list[tuple[str, Model, bool]] = []
    for name, model in named.items():
        if isinstance(model, DBN):
            parts += [(f"{name}, layer {index + 1}", rbm, index == 0) for index, rbm in enumerate(model.rbms)]
        else:
            parts.append((name, model, True))
    figure, all_axes = panels(len(parts), size=_PANEL)
    for axes, (title, model, is_bottom) in zip(all_axes, parts, strict=True):
        _draw_model(axes, model, shape, is_bottom)
        axes.set_title(plain(title))
    return figure


def states(array: xr.DataArray, shape: Any, spare: int = 0) -> Figure:
    """States with the units last. With several dimensions before them, the first is named down the side."""
    figure, (axes, *_) = panels(1 + spare, size=_PANEL)
    *lead, unit = map(str, array.dims)
    labels = array[unit].values
    if len(lead) < 2:
        _draw_states(axes, np.atleast_2d(array.values), lead[0] if lead else "state", shape, labels)
        return figure
    array = array[:: -(-len(array) // _MOST_GROUPS)]
    groups = array.values.reshape(len(array), -1, len(labels))
    groups = groups[:, np.linspace(0, groups.shape[1] - 1, min(groups.shape[1], _MOST_GROUPS)).astype(int)]
    _draw_states(axes, groups.reshape(-1, len(labels)), "state", shape, labels, groups.shape[1])
    middles = (np.arange(len(groups)) + 0.5) * (axes.get_ylim()[0] + 0.5) / len(groups) - 0.5
    axes.set_yticks(middles, [plain(value, 20) for value in array[lead[0]].values])
    axes.set_ylabel(label_of(array[lead[0]]))
    return figure
