"""What all figures share: panels, colours and labels."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^Dv<>p"
NEUTRAL = "#444444"


class NotebookFigure(Figure):
    """Unknown to pyplot, so that it needs no display and is freed when dropped; a notebook still shows it."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def panels(count: int, columns: int | None = None, size: tuple[float, float] = (4.0, 3.0)) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, row by row."""
    columns = columns or (2 if count == 4 else min(count, 3))
    rows = math.ceil(count / columns)
    figure = NotebookFigure((max(size[0] * columns, 5.5), size[1] * rows + 0.7), dpi=110, layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plain(text: Any, width: int = 36) -> str:
    """A user's text or number as it is, never as mathtext; long text is wrapped."""
    text = f"{text:.6g}" if isinstance(text, float | np.floating) else str(text)
    return "\n".join(textwrap.wrap(text, width, max_lines=3, placeholder="…")).replace("$", r"\$")


def label_of(array: xr.DataArray) -> str:
    return plain(array.attrs.get("long_name") or str(array.name).replace("_", " "))


def series_colours(labels: np.ndarray) -> Sequence[Any]:
    """Distinct colours for names and for a few numbers; for more numbers, a ramp from dark to light."""
    if labels.dtype.kind in "iuf" and len(labels) > 3:
        return list(colormaps["viridis"](0.88 * labels.argsort().argsort() / (len(labels) - 1)))
    return [COLOURS[index % len(COLOURS)] for index in range(len(labels))]


def add_legend(figure: Figure) -> None:
    """One legend under the panels, with each label once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= {label: handle for label, handle in zip(labels, handles, strict=True) if label not in entries}
    # The marks for doubtful points have no data of their own, and go last.
    entries = dict(
        sorted(entries.items(), key=lambda entry: isinstance(entry[1], Line2D) and not np.size(entry[1].get_xdata()))
    )
    if entries:
        widest = max(len(line) for label in entries for line in label.split("\n"))
        columns = max(1, min(len(entries), int(figure.get_figwidth() / (0.6 + 0.075 * widest))))
        figure.set_figheight(figure.get_figheight() + 0.22 * (math.ceil(len(entries) / columns) - 1))
        layout: dict[str, Any] = {"loc": "outside lower center", "ncols": columns, "frameon": False}
        figure.legend(entries.values(), entries, **layout)


def legend_label(text: str) -> str:
    """matplotlib would leave out a label that starts with an underscore."""
    return " " + text if text.startswith("_") else text
