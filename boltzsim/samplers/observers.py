"""The user's own observables: functions that are applied to batches of states."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from boltzsim.core.errors import InputError

Observables = Mapping[str, Callable[[np.ndarray], Any]]

# States that are held at once for the user's functions, which often copy them as floats.
BATCH_BYTES = 2**22


def checked_observables(observe: Any, taken: Collection[str]) -> Observables:
    if observe is None:
        return {}
    if not isinstance(observe, Mapping) or not all(isinstance(k, str) and callable(f) for k, f in observe.items()):
        raise InputError('observe must map names to functions of the states, as in {"first": lambda s: s[..., 0]}')
    if clash := [name for name in observe if name in taken]:
        raise InputError(f"observe uses the name {clash[0]!r}, which the result already has; choose another")
    return observe


class Observer:
    """Applies one function to (chain, draw, unit) batches.

    Its values may be (chain, draw, ...), (draw, ...) for something that the chains share, or (any, draw, ...) for
    pairs of chains. The first batch tells which, so it must not have as many draws as chains.
    """

    def __init__(self, name: str, function: Callable[[np.ndarray], Any]) -> None:
        self.name, self._function = name, function
        self.draw_axis: int | None = None

    def __call__(self, states: np.ndarray) -> np.ndarray:
        batch = states.view()
        batch.flags.writeable = False
        values, draws = np.asarray(self._function(batch)), states.shape[1]
        if self.draw_axis is None:
            self.draw_axis = int(values.shape[:2] == states.shape[:2] or values.shape[:1] != (draws,))
        if values.dtype.kind not in "biuf" or values.shape[self.draw_axis : self.draw_axis + 1] != (draws,):
            raise InputError(
                f"observe[{self.name!r}] got states of shape (chain, draw, unit) = {states.shape} and must return real "
                f"numbers of shape (chain, draw, ...) or (draw, ...), not {values.dtype} of shape {values.shape}"
            )
        return values

    def dims(self, shape: tuple[int, ...], chains: int) -> tuple[str, ...]:
        """Names for the axes of its values."""
        lead = ("draw",) if self.draw_axis == 0 else ("chain" if shape[0] == chains else f"{self.name}_pair", "draw")
        return lead + tuple(f"{self.name}_dim_{axis}" for axis in range(len(shape) - len(lead)))


def first_batch_size(chains: int) -> int:
    """A number of draws that the count of chains, or of their pairs, is unlikely to equal."""
    return next(size for size in (11, 13, 17) if size not in (chains, chains // 2, chains - 1))
