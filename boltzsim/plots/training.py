"""Learning curves."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from boltzsim.plots.canvas import COLOURS, MARKERS, NEUTRAL, panels

_PANELS = {
    "log-likelihood, nats per row": {
        "train_log_likelihood": "training rows",
        "validation_log_likelihood": "held-out rows",
    },
    "log-pseudo-likelihood, nats per row": {"pseudo_likelihood": "training rows"},
}


def learning_curves(history: xr.Dataset) -> Figure:
    drawn = {
        quantity: present
        for quantity, series in _PANELS.items()
        if (present := {name: label for name, label in series.items() if name in history})
    }
    figure, all_axes = panels(len(drawn))
    updates = history["update"].values
    layers = history["trained_layer"].values if "trained_layer" in history.variables else np.zeros(len(updates))
    for axes, (quantity, series) in zip(all_axes, drawn.items(), strict=True):
        for name, label in series.items():
            held_out = name.startswith("validation")
            for layer in np.unique(layers):
                shown = (layers == layer) & np.isfinite(history[name].values)
                values, look = history[name].values[shown], MARKERS[held_out] + "-"
                axes.plot(updates[shown], values, look, color=COLOURS[held_out], markersize=2.5, label=label)
        for start in updates[1:][np.diff(layers) != 0]:
            axes.axvline(start, color=NEUTRAL, linewidth=0.6, label="next layer")
        if "best_update" in history and history["best_update"].ndim == 0:
            axes.axvline(history["best_update"].item(), color=NEUTRAL, linestyle=":", label="model kept")
        axes.set(xlabel="update", ylabel=quantity)
    return figure
