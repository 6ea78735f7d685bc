"""Matching by name: the one place where a DataFrame, Series or DataArray is put into a model's order."""

from collections import Counter
from collections.abc import Sequence
from itertools import count, islice
from numbers import Integral
from typing import Any

import numpy as np

from boltzsim.core.errors import InputError

# The names along one axis: labels, or the `range` of indices of units that have none.
Names = Sequence[Any]


def split_names(value: Any, last_dims: Sequence[str] = ("unit",)) -> tuple[Any, list[Names | None]]:
    """The bare values, and the names along each of their axes; an empty list for a plain array.

    A result stands for its `state`. Those of `last_dims` that a DataArray has become its last axes.
    """
    if "state" in getattr(value, "data_vars", ()):
        value = value["state"]
    if hasattr(value, "dims") and hasattr(value, "variable"):
        value = value.transpose(..., *(dim for dim in last_dims if dim in value.dims))
        return value.values, [value[dim].values.tolist() if dim in value.coords else None for dim in value.dims]
    if hasattr(value, "axes") and hasattr(value, "to_numpy"):
        return value.to_numpy(), [axis.tolist() for axis in value.axes]
    if isinstance(value, list | tuple) and value and all(hasattr(row, "to_numpy") for row in value):
        first = split_names(value[0])[1][-1:]
        if first and first[0] is not None:
            return [by_name(row, first[0], "a row") for row in value], [None] * value[0].ndim + first
    return value, []


def is_numbering(names: Names | None) -> bool:
    """Whether these are no names, or just the 0, 1, 2, ... that pandas gives by default."""
    return names is None or list(names) == list(range(len(names)))


def order_of(given: Names | None, wanted: Names, name: str) -> list[int] | slice:
    """Where each of `wanted` stands among `given`. Names are compared as text, as they come back from a file.

    Position decides only where one side has no names to go by.
    """
    if given is None or list(given) == list(wanted):
        return slice(None)
    place, known = {str(label): k for k, label in enumerate(given)}, set(map(str, wanted))
    if place.keys() == known and len(given) == len(wanted):
        return [place[str(label)] for label in wanted]
    if is_numbering(given) or isinstance(wanted, range):
        return slice(None)
    if len(place) < len(given):
        raise InputError(f"{name} has the name {Counter(map(str, given)).most_common(1)[0][0]!r} more than once")
    faults = [f"has nothing named {label!r}" for label in wanted if str(label) not in place][:1]
    faults += [f"has the unknown name {label!r}" for label in given if str(label) not in known][:1]
    raise InputError(
        f"{name} {' and '.join(faults)}; the names expected start {list(wanted[:3])}. "
        "Rename or drop what differs, or pass a bare array to match by position"
    )


def by_name(value: Any, wanted: Names, name: str, last_dims: Sequence[str] = ("unit",)) -> Any:
    """The bare values, with their last axis in the order of `wanted`."""
    values, axes = split_names(value, last_dims)
    return np.asarray(values)[..., order_of(axes[-1], wanted, name)] if axes else values


def states_at_temperatures(states: Any, kT: np.ndarray) -> Any:
    """A DataArray of states as (kT, chain, unit), in the order of `kT` if it has those very temperatures."""
    if "kT" not in getattr(states, "dims", ()):
        return states
    if "kT" in states.indexes and sorted(set(kT.flat)) == sorted(states.indexes["kT"]):
        states = states.sel(kT=np.atleast_1d(kT))
    return (states if len(states.dims) > 2 else states.expand_dims("chain")).transpose("kT", ...)


def carried_names(*axes: Names | None) -> tuple[Any, ...] | None:
    """The labels that arguments bring to a new model: the names of the first axis that has any."""
    names = next((names for names in axes if names is not None and not is_numbering(names)), None)
    if names is None:
        return None
    numbered = all(isinstance(label, Integral) and not isinstance(label, bool) for label in names)
    return tuple(names if numbered else map(str, names))


def with_hidden_labels(labels: Names | None, n_hidden: int) -> Any:
    """The visible units' labels, followed by new ones for the hidden units."""
    if labels is None:
        return None
    taken = set(labels)
    names = (f"h{k}" if isinstance(labels[0], str) else k for k in count())
    return (*labels, *islice((name for name in names if name not in taken), n_hidden))
