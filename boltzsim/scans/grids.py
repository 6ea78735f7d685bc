"""The points of a scan: their values, labels, keys and seeds."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping
from operator import length_hint
from typing import Any, NamedTuple, Self

import numpy as np

from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.fingerprints import by_value
from boltzsim.scans.outlines import Outline

RESERVED = ("seed", "point_seed", "point_error")


class Tick(NamedTuple):
    """One value of an axis. Its key is the same for 1 and 1.0; `content` outlines what the label stands for."""

    key: str
    label: bool | int | float | str
    content: str


class Grid:
    """Named axes. The key of a point depends on its values alone, not on the order of axes or on other points."""

    def __init__(self, axes: dict[str, list[Tick]]) -> None:
        self.axes = axes
        self.shape = tuple(map(len, axes.values()))

    def keys(self) -> Iterator[str]:
        """In C order."""
        entries = [[f"{json.dumps(name)}:{tick.key}" for tick in ticks] for name, ticks in self.axes.items()]
        return ("{" + ",".join(sorted(point)) + "}" for point in itertools.product(*entries))

    def coordinate(self, name: str) -> np.ndarray:
        labels = [tick.label for tick in self.axes[name]]
        kinds = {float if type(label) is int else type(label) for label in labels}
        values = np.array(labels)
        return values if len(kinds) == 1 and values.dtype.kind != "O" else np.array(list(map(str, labels)))

    def changed_labels(self, stored: Self) -> list[str]:
        """The `value_names` of labels that stand for something else than they did."""
        before = {(name, tick.key): tick.content for name, ticks in stored.axes.items() for tick in ticks}
        return [
            _value_of(name, tick)
            for name, ticks in self.axes.items()
            for tick in ticks
            if before.get((name, tick.key), tick.content) != tick.content
        ]

    def value_names(self) -> set[str]:
        return {_value_of(name, tick) for name, ticks in self.axes.items() for tick in ticks}

    def named_values(self, values: Mapping[str, list[Any]]) -> dict[str, Any]:
        """Those of the axes' `values` that are more than their labels, under their `value_names`."""
        named = {}
        for name, ticks in self.axes.items():
            for tick, value in zip(ticks, values[name], strict=True):
                is_label = tick.content == tick.key
                if not (is_label and type(value) in (bool, int, float, str, type(None))):
                    named[_value_of(name, tick)] = by_value(value) if is_label else value
        return named

    def including(self, stored: Self) -> Grid:
        """This grid, with the stored values that it lacks."""
        axes = {}
        for name, ticks in self.axes.items():
            old, new = ({tick.key: tick for tick in each} for each in (stored.axes[name], ticks))
            axes[name] = ticks if old.keys() <= new.keys() else list((old | new).values())
        return Grid(axes)


def _value_of(name: str, tick: Tick) -> str:
    """In words that do not change with the way in which a label is written, as 1 or as 1.0."""
    is_short_list = tick.key.startswith("[")
    return f"the value of {name}={tick.key if is_short_list else repr(by_value(tick.label))}"


def point_seed(seed: int, key: str) -> int:
    """53 bits, like a drawn seed, so that a float or JSON holds it."""
    return int.from_bytes(hashlib.sha256(f"{seed} {key}".encode()).digest()[:8], "big") >> 11


def parse_grid(grid: Any) -> tuple[Grid, dict[str, list[Any]]]:
    """The grid, and the values that the function gets along each axis."""
    if not isinstance(grid, Mapping) or not grid or not all(isinstance(name, str) for name in grid):
        raise InputError("grid must be a dict from parameter names to lists of values, such as {'size': [8, 16]}")
    axes, values = {}, {}
    for name, given in grid.items():
        if name in RESERVED:
            raise InputError(f"scan sets {name!r} itself; call that axis something else, such as 'realization'")
        if isinstance(given, str | bytes | set | frozenset) or not np.iterable(given):
            raise InputError(f"grid[{name!r}] must be a list of values, not {given!r}")
        _require_room(length_hint(given))
        labels = [_plain(label) for label in (np.asarray(given) if hasattr(given, "dims") else given)]
        values[name] = list(given.values()) if isinstance(given, Mapping) else labels
        axes[name] = [_tick(name, label, value) for label, value in zip(labels, values[name], strict=True)]
        if not labels:
            raise InputError(f"grid[{name!r}] is empty")
        if len({tick.key for tick in axes[name]}) < len(labels) or len(set(map(str, labels))) < len(labels):
            raise InputError(f"grid[{name!r}] repeats a value; for repeated runs add an axis, such as 'repeat'")
    parsed = Grid(axes)
    _require_room(math.prod(parsed.shape))
    return parsed, values


def _require_room(n_points: int) -> None:
    require_memory(2000 * n_points, f"a scan of {n_points:,} points", "use a coarser grid")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _text(name: str, value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return "(" + ", ".join(_text(name, item) for item in value) + ")"
    if value is None or isinstance(value, str | int | float | np.generic):
        return str(value)
    if isinstance(value, type):
        return value.__name__
    raise InputError(
        f"grid[{name!r}] holds a {type(value).__name__}, which cannot label an axis; "
        "give that axis as a dict, {'a name': value, ...}"
    )


def _tick(name: str, label: Any, value: Any) -> Tick:
    if isinstance(label, float) and math.isnan(label):
        raise InputError(f"grid[{name!r}] holds NaN")
    shown = label if isinstance(label, str | int | float) else _text(name, label)
    return Tick(key := Outline(label).text, shown, key if value is label else Outline(value).text)
