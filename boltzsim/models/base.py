"""What all models share: they are immutable values, defined by their constructors' arguments."""

from functools import partial
from typing import TYPE_CHECKING, Any

import scipy.sparse as sp


class Model:
    """An immutable value, defined by its constructor's arguments."""

    _arguments: dict[str, Any]

    def _define(self, **arguments: Any) -> None:
        self.__dict__["_arguments"] = arguments
        self.__dict__.update({name: value for name, value in arguments.items() if not sp.issparse(value)})

    def arguments(self) -> dict[str, Any]:
        """The keywords that build an equal model."""
        return {name: getattr(self, name) for name in self._arguments}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # A sparse matrix is handed out in a new wrapper: adding an entry swaps its arrays, read-only or not.
            if name in self.__dict__.get("_arguments", ()):
                return sp.csr_array(self._arguments[name])
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"models are immutable; build a new {type(self).__name__} to change {name}")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or type(other) is not type(self):
            return NotImplemented
        return all(_equal(value, other._arguments[name]) for name, value in self._arguments.items())

    def __hash__(self) -> int:
        return hash((type(self), *(getattr(value, "shape", value) for value in self._arguments.values())))

    def __reduce__(self) -> tuple[Any, tuple[()]]:
        return partial(type(self), **self._arguments), ()


def _equal(a: Any, b: Any) -> bool:
    if not hasattr(a, "shape"):
        return a == b
    return a.shape == b.shape and (a != b).sum() == 0
