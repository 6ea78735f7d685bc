"""Short texts that tell whether a stored run had the same settings as this one."""

import dis
import hashlib
import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp

from boltzsim.models import Model

_LONGEST_SHOWN = 60


def fingerprint(value: Any) -> str:
    """The value as text if that is short, else a digest. It is the same in every process, and for a list, a tuple
    and an array of the same few numbers. Of a library's other objects, what their repr shows counts."""
    text = json.dumps(_described(value, ()))
    return text if len(text) <= _LONGEST_SHOWN else "#" + hashlib.sha256(text.encode()).hexdigest()[:24]


def differences(stored: Mapping[str, str], given: Mapping[str, str]) -> str:
    """Which of the stored fingerprints have changed, in words; empty if none."""
    changes = []
    for name, old in stored.items():
        if (new := given.get(name, "absent")) != old:
            changes.append(f"{name} differs" if "#" in (old[0], new[0]) else f"{name} was {old} and is now {new}")
    return "; ".join(changes)


def function_parts(function: Any) -> dict[str, Any]:
    """What decides a function's output: its code, its bound arguments and the outer variables that it reads."""
    if isinstance(function, partial):
        bound = {f"argument {name}": value for name, value in function.keywords.items()}
        return function_parts(function.func) | bound | {"the list of bound arguments": [function.args, sorted(bound)]}
    if isinstance(function, MethodType):
        return function_parts(function.__func__) | {"self": getattr(function.__self__, "__dict__", None)}
    if hasattr(function, "__wrapped__"):
        return function_parts(function.__wrapped__)
    if not isinstance(function, FunctionType):
        call = type(function).__call__
        return function_parts(MethodType(call, function)) if isinstance(call, FunctionType) else {"it": _name(function)}
    read = _names(function.__code__, "LOAD_GLOBAL")
    outer = {name: function.__globals__[name] for name in read if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            outer[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    for name, module in list(outer.items()):
        if isinstance(module, ModuleType) and not _is_installed(module.__name__):
            used = vars(module).keys() & _names(function.__code__, "LOAD_ATTR", "LOAD_METHOD")
            outer |= {f"{name}.{attribute}": vars(module)[attribute] for attribute in used}
    defaults = [function.__defaults__, function.__kwdefaults__]
    return {
        "the function's code": function.__code__,
        "the list of defaults": defaults,
        "the list of bound arguments": [],
        **outer,
    }


def _is_installed(module: str) -> bool:
    """Whether the module is a library's. The user's own functions and objects count in full, a library's by name."""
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


def _described(value: Any, parents: tuple[int, ...]) -> Any:
    """A stand-in that JSON can hold."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in parents:
        return "..."
    inner = partial(_described, parents=(*parents, id(value)))
    if isinstance(value, np.ndarray):
        if value.size <= 64 or value.dtype.kind == "O":
            return inner(value.tolist())
        raw = np.ascontiguousarray(value).view(np.uint8).data
        return [value.dtype.str, value.shape, hashlib.sha256(raw).hexdigest()]
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(inner(item)) for item in value)
    if isinstance(value, Mapping):
        return sorted(([inner(key), inner(item)] for key, item in value.items()), key=lambda pair: str(pair[0]))
    if isinstance(value, Model):
        return [type(value).__name__, inner(value.arguments())]
    if sp.issparse(value):
        matrix = sp.csr_array(value)
        return inner([matrix.shape, matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)])
    if isinstance(value, CodeType):  # By instruction, so that comments, docstrings and line numbers do not count.
        return [[step.opname, inner(step.argval)] for step in dis.get_instructions(value) if step.opname != "NOP"]
    if isinstance(value, type | ModuleType):
        return value.__name__
    if isinstance(value, partial | MethodType) or (callable(value) and not _is_installed(_module_of(value))):
        return inner(function_parts(value))
    if is_dataclass(value):
        return inner({field.name: getattr(value, field.name) for field in fields(value)})
    if hasattr(value, "__array__"):
        return inner(np.asarray(value))
    if isinstance(value, Enum):
        return str(value)
    if isinstance(value, SimpleNamespace | Namespace) or not _is_installed(type(value).__module__):
        return inner(getattr(value, "__dict__", None))
    if type(value).__module__.startswith("networkx.") and hasattr(value, "adj"):
        return inner([list(value.nodes(data=True)), list(value.edges(data=True))])
    if isinstance(value, PurePath | bytes):
        return str(value)
    return _name(value) if "0x" in (text := repr(value)) else text  # An address differs between processes.
