"""Outlines: the fingerprints of boltzsim 0.1.0, which are part of the file format and must never change.

The keys of points, and so their seeds, are made from the outlines of their labels. A scan that 0.1.0 stored knows its
function by outline alone. An outline misses some things, such as the names of a table's columns, and lists them.
"""

import dataclasses
import datetime
import dis
import hashlib
import json
import logging
import sys
import threading
from argparse import Namespace
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp

from boltzsim.fingerprints import outer_reads, own_members
from boltzsim.models import Model

_LONGEST_SHOWN = 60
_SEEN_WHOLE = (list, tuple, set, frozenset, dict, Counter, OrderedDict, np.ndarray, np.memmap)
_SHOWN_WHOLE = (
    *(complex, range, slice, Fraction, Decimal, datetime.date, datetime.time, datetime.timedelta, type(...)),
    *(np.dtype, np.ufunc, type(np.sum), logging.Logger, type(threading.Lock()), type(threading.RLock())),
)
# Members of a class whose work shows in the attributes of its objects, or that `dataclass` writes.
_SEEN_MEMBERS = {"__init__", "__post_init__", "__repr__", "__eq__", "__hash__", "__match_args__", "__replace__"}
_SEEN_MEMBERS |= {"__dataclass_fields__", "__dataclass_params__", "__setattr__", "__delattr__", "__static_attributes__"}


class Outline:
    """The `text` of a value, and the kinds of thing in it that the text has `missed`."""

    def __init__(self, value: Any) -> None:
        self.missed: list[str] = []
        self.holds_code = False
        text = json.dumps(self._described(value, ()))
        self.text = text if len(text) <= _LONGEST_SHOWN else "#" + hashlib.sha256(text.encode()).hexdigest()[:24]

    def _described(self, value: Any, parents: tuple[int, ...]) -> Any:
        """A stand-in that JSON can hold."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            return int(value)
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) in parents:
            return "..."
        inner = partial(self._described, parents=(*parents, id(value)))
        if isinstance(value, np.ndarray | list | tuple | set | frozenset | Mapping):
            if type(value) not in _SEEN_WHOLE or (isinstance(value, np.ndarray) and value.dtype.names):
                self.missed.append(f"all of a {type(value).__name__}")
            return _container(value, inner)
        if isinstance(value, Model):
            self.missed += _missed_members(value)
            return [type(value).__name__, inner(value.arguments())]
        if sp.issparse(value):
            matrix = sp.csr_array(value)
            return inner([matrix.shape, matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)])
        if isinstance(value, CodeType):
            self.holds_code = True
            return [[step.opname, inner(step.argval)] for step in dis.get_instructions(value) if step.opname != "NOP"]
        if isinstance(value, type | ModuleType):
            if isinstance(value, type) and not _is_installed(value.__module__):
                self.missed.append(f"the code of the class {value.__name__}")
            return value.__name__
        if isinstance(value, partial | MethodType) or (callable(value) and not _is_installed(_module_of(value))):
            return inner(outlined_parts(value, self.missed))
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            self.missed += _missed_members(value, fields)
            return inner(fields)
        if hasattr(value, "__array__"):
            self.missed.append(f"the labels of a {type(value).__name__}")
            return inner(np.asarray(value))
        if isinstance(value, Enum):
            if not _is_installed(type(value).__module__):
                self.missed.append(f"the value of {value}")
            return str(value)
        if isinstance(value, SimpleNamespace | Namespace) or not _is_installed(type(value).__module__):
            self.missed += _missed_members(value)
            return inner(getattr(value, "__dict__", None))
        if type(value).__module__.startswith("networkx.") and hasattr(value, "adj"):
            return inner([list(value.nodes(data=True)), list(value.edges(data=True))])
        if isinstance(value, PurePath | bytes):
            return str(value)
        if not (isinstance(value, _SHOWN_WHOLE) or _is_plain_function(value)):
            self.missed.append(f"the state of a {type(value).__name__}")
        return _name(value) if "0x" in (text := repr(value)) else text


def _container(value: Any, inner: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.size <= 64 or value.dtype.kind == "O":
            return inner(value.tolist())
        raw = np.ascontiguousarray(value).view(np.uint8).data
        return [value.dtype.str, value.shape, hashlib.sha256(raw).hexdigest()]
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, Mapping):
        return sorted(([inner(key), inner(item)] for key, item in value.items()), key=lambda pair: str(pair[0]))
    return sorted(json.dumps(inner(item)) for item in value)


def outlined_parts(function: Any, missed: list[str]) -> dict[str, Any]:
    """The parts of a function that 0.1.0 took outlines of. What they leave out is added to `missed`."""
    if isinstance(function, partial):
        bound = {f"argument {name}": value for name, value in function.keywords.items()}
        names = {"the list of bound arguments": [function.args, sorted(bound)]}
        return outlined_parts(function.func, missed) | bound | names
    if isinstance(function, MethodType):
        missed += _missed_members(function.__self__, called=function.__name__)
        if _is_installed(type(function.__self__).__module__):
            missed.append(f"the state of a {type(function.__self__).__name__}")
        return outlined_parts(function.__func__, missed) | {"self": getattr(function.__self__, "__dict__", None)}
    if hasattr(function, "__wrapped__"):
        if not (hasattr(function, "cache_info") or hasattr(function, "py_func") or _is_installed(_module_of(function))):
            missed.append(f"the wrapper around {_name(function)}")
        return outlined_parts(function.__wrapped__, missed)
    if not isinstance(function, FunctionType):
        if isinstance(call := type(function).__call__, FunctionType):
            return outlined_parts(MethodType(call, function), missed)
        if not _is_plain_function(function):
            missed.append(f"the code of {_name(function)}")
        return {"it": _name(function)}
    read = _names(function.__code__, "LOAD_GLOBAL")
    outer = {name: function.__globals__[name] for name in read if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            outer[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    for name, module in list(outer.items()):
        if _is_users_module(module):
            used = vars(module).keys() & _names(function.__code__, "LOAD_ATTR", "LOAD_METHOD")
            outer |= {f"{name}.{attribute}": vars(module)[attribute] for attribute in used}
    if not _is_installed(_module_of(function)):
        missed += [name for name, value in outer_reads(function) if name not in outer or _is_users_module(value)]
        missed += [f"{function.__name__}.{name}" for name in vars(function)]
    defaults = [function.__defaults__, function.__kwdefaults__]
    return {
        "the function's code": function.__code__,
        "the list of defaults": defaults,
        "the list of bound arguments": [],
        **outer,
    }


def _missed_members(value: Any, seen: Mapping[str, Any] | None = None, called: str = "") -> list[str]:
    """The methods, class attributes and slots of the user's classes, which do not show among an object's attributes."""
    attributes = getattr(value, "__dict__", {})
    seen = attributes if seen is None else seen
    classes = [kind for kind in type(value).__mro__ if not _is_installed(kind.__module__)]
    names = {name for kind in classes for name in own_members(kind)} | set(attributes)
    if isinstance(value, type) or (classes and isinstance(value, tuple | list | dict)):
        return [f"all of {_name(value)}"]
    return [f"{type(value).__name__}.{name}" for name in sorted(names - {*seen, called} - _SEEN_MEMBERS)]


def _is_plain_function(value: Any) -> bool:
    """Whether it is a library's function that holds no data."""
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | None)
    return isinstance(value, FunctionType) and "<locals>" not in value.__qualname__


def _is_users_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and not _is_installed(value.__name__)


def _is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and (
        package == "boltzsim" or package in sys.stdlib_module_names or "-packages" in file
    )


def _module_of(function: Any) -> str:
    return getattr(function, "__module__", None) or type(function).__module__


def _name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _names(code: CodeType, *opnames: str) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in opnames:
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _names(instruction.argval, *opnames)
