"""`plot`: which figure suits what."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boltzsim.core.arguments import one_of
from boltzsim.core.errors import InputError
from boltzsim.models import Model
from boltzsim.plots import chains, images, training
from boltzsim.plots.canvas import add_legend, label_of, panels, plain
from boltzsim.plots.curves import curves

_MOST_PANELS = 36
_USUAL = {
    "log_z": ["log_z", "free_energy"],
    "thermodynamics": ["free_energy", "energy", "entropy", "heat_capacity", "abs_magnetization", "susceptibility"],
    "compare": ["mean_log_likelihood", "likelihood_difference", "log_z", "energy", "entropy", "heat_capacity"],
    "log_likelihood": ["mean_log_likelihood"],
}
_BOOKKEEPING = ("rounds", "log_z_lower", "row_sem", "is_bound")
_STATES = ("state", "last_state")


def plot(
    result: Any,
    variables: str | Sequence[str] | None = None,
    *,
    x: str | None = None,
    average: str | Sequence[str] = (),
    rows: str | None = None,
    shape: tuple[int, int] | None = None,
    axes: Any = None,
) -> Figure:
    """A matplotlib Figure that suits a result, a scan, a fit, a model, a dict of models or an array of states.

    Estimates are drawn against `x` (by default kT) with a band of one standard error, a line for each value of the
    other dimensions, and a cross where a value is withheld. `variables` chooses the panels. `average` names
    dimensions to average over, such as disorder: the band is then the error of that mean, and one withheld value
    withholds it. `rows` names a dimension whose values get a row of panels each. `axes` are matplotlib Axes of your
    own to draw the curves into, one for each panel, row by row; the legend is then left to you.

    States and filters are drawn as tiles of `shape` (rows, columns), by default square if the units allow.
    The figure needs no display; write it with `savefig`.
    """
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], xr.Dataset):
        result = result[1]
    if isinstance(result, xr.DataArray):
        variables = [str(result.name or "value")]
        result = result.drop_vars(variables, errors="ignore").to_dataset(name=variables[0])
    own = None if axes is None else np.ravel(np.array(axes, object)).tolist()
    if own is not None and not (own and all(isinstance(each, Axes) for each in own)):
        raise InputError("axes must be a matplotlib Axes, or a list or an array of them")
    if isinstance(result, xr.Dataset):
        figure = _of_dataset(result, _listed(variables), x, _listed(average), rows, shape, own)
    elif variables or x or average or rows or own:
        raise InputError(f"variables, x, average, rows and axes apply to a result, not to a {type(result).__name__}")
    elif isinstance(result, Model):
        figure = images.models({type(result).__name__: result}, shape)
    elif isinstance(result, Mapping) and result and all(isinstance(model, Model) for model in result.values()):
        figure = images.models(result, shape)
    elif np.ndim(result) and np.size(result) and np.isin(result, (-1, 0, 1)).all():
        figure = images.states(_as_rows(result), shape)
    else:
        raise InputError(f"plot takes a result, a fit, models or binary states, not this {type(result).__name__}")
    if not own:
        add_legend(figure)
    return figure


def _as_rows(states: Any) -> xr.DataArray:
    labels = {"unit": list(map(str, states.columns))} if hasattr(states, "columns") else None
    return xr.DataArray(np.asarray(states).reshape(-1, np.shape(states)[-1]), labels, ("row", "unit"))


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _usual_variables(result: xr.Dataset) -> list[str]:
    kind = result.attrs.get("point_kind", result.attrs.get("kind"))
    if usual := [name for name in _USUAL.get(str(kind), ()) if name in result]:
        return usual
    return [
        str(name)
        for name, variable in result.variables.items()
        if variable.dtype.kind in "biuf"
        and (name in result.data_vars or ("draw" in variable.dims and name != "draw"))
        and not (str(name).endswith("_err") or name in _BOOKKEEPING or {"unit", "cue"} & set(variable.dims))
    ][:9]


def _of_dataset(
    result: xr.Dataset,
    chosen: list[str],
    x: str | None,
    average: list[str],
    rows: str | None,
    shape: Any,
    own: list[Axes] | None,
) -> Figure:
    numeric = [str(name) for name, variable in result.variables.items() if variable.dtype.kind in "biuf"]
    for name in chosen:
        one_of(name, "each of variables", [name for name in numeric if name not in result.dims])
    for role, dims in {"x": _listed(x), "average": average, "rows": _listed(rows)}.items():
        for dim in dims:
            one_of(dim, role, list(map(str, result.dims)))
    if 0 in result.sizes.values():
        result = result.drop_dims([dim for dim, size in result.sizes.items() if size == 0])
    result = result.assign_coords({dim: result[dim].values for dim in result.dims if dim not in result.coords})
    if result.sizes.get("kT") == 1 and "kT" not in (x, rows, *average):
        result = result.isel(kT=0)
    if not (x or average or rows or own) and (figure := _special_figure(result, chosen, shape)):
        return figure
    names = chosen or _usual_variables(result)
    if not names:
        raise InputError("the result holds no numbers to draw against its dimensions; choose some with variables=")
    if own:
        return curves(result, names, x, average, rows, into=own)[0]
    if rows and len(names) * result.sizes[rows] > _MOST_PANELS:
        raise InputError(f"rows={rows!r} would make {len(names) * result.sizes[rows]} panels; select some first")
    if not chosen and "draw" in result.dims:
        return chains.means(result, names, x, average, rows)
    figure = curves(result, names, x, average, rows)[0]
    if "note" in result.attrs:
        figure.suptitle(plain(result.attrs["note"], int(12 * figure.get_figwidth())), fontsize="medium")
    return figure


def _special_figure(result: xr.Dataset, chosen: list[str], shape: Any) -> Figure | None:
    """The figure of a result that is not best shown as curves."""
    names = chosen or _usual_variables(result)
    if len(chosen) == 1 and (array := result[chosen[0]]).dims == ("unit", "other_unit"):
        figure, (axes,) = panels(1, size=(5.2, 4.2))
        images.draw_matrix(axes, array.values, label_of(array), ("unit", "unit"), array["unit"].values)
        return figure
    if len(chosen) == 1 and chosen[0] in _STATES:
        return _states(result, chosen[0], shape)
    if names and "draw" in result.dims and "kT" not in result.dims and result.attrs.get("kind") != "scan":
        series = [name for name in names if "draw" in result[name].dims]
        return chains.traces(result, series) if series and (series == names or not chosen) else None
    if chosen:
        return None
    if "log_weight" in result and "chain" in result["log_weight"].dims:
        return chains.weights(result)
    if "pseudo_likelihood" in result and result["pseudo_likelihood"].dims == ("update",):
        return training.learning_curves(result)
    if "log_likelihood" in result and "mean_log_likelihood" in result and result["log_likelihood"].ndim == 1:
        return chains.row_likelihoods(result) if result["mean_log_likelihood"].notnull() else None
    if "state" in result and "draw" not in result.dims and (result.attrs.get("kind") != "scan" or not names):
        return _states(result, "state", shape)
    return None


def _states(result: xr.Dataset, name: str, shape: Any) -> Figure:
    with_overlap = "overlap" in result and result["overlap"].dims == ("cue", "pattern")
    figure = images.states(result[name], shape, spare=with_overlap)
    if with_overlap:
        images.draw_matrix(figure.axes[1], result["overlap"].values, "overlap", ("cue", "pattern"))
    if "proven" in result and result["proven"].ndim == 0:
        verdict = "a proven ground state" if result["proven"] else "the lowest found, not proven"
        figure.suptitle(f"energy {result['energy'].item():.10g}: {verdict}")
    elif "status" in result and (result["status"] == "failed").any():
        figure.suptitle("these states failed their checks")
    return figure
