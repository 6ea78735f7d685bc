"""Short texts that tell whether a stored run had the same settings as this one.

Two values get one fingerprint only if their types and all their contents agree. Contents are what pickle would store,
and for the user's own functions and classes their code and all that it reads. A library's are known by name. A value
that cannot be looked into is *opaque*, and `differences` never takes it to be unchanged.
"""

import copyreg
import dis
import hashlib
import importlib.util
import inspect
import io
import logging
import random
import sys
import sysconfig
import threading
from collections.abc import Collection, Iterator, Mapping, MappingView
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from itertools import pairwise, takewhile
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

from boltzsim.models import Model

ABSENT = "absent"
_LONGEST_SHOWN = 60
_DIGEST, _OPAQUE = "#", "?"

_ATOMS = {type(None), bool, int, float, complex, str, range, Fraction, Decimal}  # Their repr is exact.
_WITHOUT_DATA = (logging.Logger, logging.Handler, type(threading.Lock()), type(threading.RLock()))
# A function that calls `np.random.rand` does not read these by name, and SciPy's distributions merely point to one.
_GLOBAL_GENERATORS = (np.random.mtrand._rand, random.random.__self__)  # type: ignore[attr-defined]
# Documentation, type hints and Python's own caches, in a class, a module or a function.
_BOOKKEEPING = {
    *("__doc__", "__module__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__firstlineno__"),
    *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__", "__orig_bases__"),
    *("__qualname__", "__signature__", "__classdictcell__"),
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__warningregistry__"),
}
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_READING_BY_TEXT = ("eval", "exec", "globals", "__import__")
_CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_STORING_THE_LINE = "STORE_NAME", "__firstlineno__"
_IMMUTABLE_TYPE = 1 << 8  # The flag of a class that is written in C.


class _Opaque(NamedTuple):
    """Stands for something that cannot be looked into."""

    what: str


def fingerprint(value: Any) -> str:
    """The value as text if that is short, else a digest, or a mark that it is opaque. The same in every process."""
    if _is_literal(value) and len(text := repr(value)) <= _LONGEST_SHOWN:
        return text
    return _digest(value)


def by_value(value: Any) -> Any:
    """For arguments where 1 is 1.0, and a list, a tuple and a 1-d array of the same numbers are one."""
    if isinstance(value, np.generic) or (type(value) is np.ndarray and value.ndim <= 1 and value.size <= 10_000):
        value = value.tolist()
    if type(value) in (list, tuple):
        return list(map(by_value, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def differences(stored: Mapping[str, str], given: Mapping[str, str]) -> str:
    """Which of the fingerprints have changed or are opaque, in words; empty if none."""
    changes = []
    for name in {**stored, **given}:
        old, new = stored.get(name, ABSENT), given.get(name, ABSENT)
        if is_opaque(new):
            changes.append(f"{name} holds {new[1:]}, which cannot be compared")
        elif new != old:
            is_shown = not {old[0], new[0]} & {_DIGEST, _OPAQUE}
            changes.append(f"{name} was {old} and is now {new}" if is_shown else f"{name} differs")
    return "; ".join(changes)


def is_opaque(text: str) -> bool:
    return text.startswith(_OPAQUE)


def function_parts(function: Any) -> dict[str, Any]:
    """What decides a function's output, in parts that a message can name."""
    if type(function) is partial and not isinstance(function.func, partial):
        bound = {f"argument {name}": value for name, value in function.keywords.items()}
        return function_parts(function.func) | bound | {"the list of bound arguments": [function.args, list(bound)]}
    if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
        return function_parts(function.__func__) | {"the method's self": function.__self__}
    if not (isinstance(function, FunctionType) and _is_users(function)):
        return {"the function": function}
    return {
        "the function's code": function.__code__,
        "the list of defaults": [function.__defaults__, function.__kwdefaults__],
        "the list of the function's attributes": own_members(function),
        **dict(outer_reads(function)),
    }


def outer_reads(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The closure variables, globals and imports that it reads. Of the user's modules, the attributes that it names."""
    closure = _closure(function)
    for steps in _instruction_lists(function.__code__):
        for index, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, names = (before.argval for before in steps[index - 2 : index])
                yield from _imported("." * level + step.argval, names, function.__globals__.get("__package__"))
            elif step.opname in _LOADS:
                name, scope = step.argval, closure if "DEREF" in step.opname else function.__globals__
                if name in scope:
                    following = map(steps.__getitem__, range(index + 1, len(steps)))
                    attributes = takewhile(lambda after: after.opname in ("LOAD_ATTR", "LOAD_METHOD"), following)
                    yield _within_modules(name, scope[name], [after.argval for after in attributes])
                elif name in _READING_BY_TEXT:
                    yield f"the call of {name}", _Opaque("whatever it names")


def own_members(holder: type | ModuleType | FunctionType) -> dict[str, Any]:
    """What is defined in a class or a module, or set on a function."""
    return {name: member for name, member in sorted(vars(holder).items()) if name not in _BOOKKEEPING}


def is_installed(name: str) -> bool:
    """Whether the module of this name is Python's or a library's, and not the user's own."""
    package = name.partition(".")[0]
    if package in ("__main__", "boltzsim"):
        return package == "boltzsim"
    file = getattr(sys.modules.get(name), "__file__", None) or getattr(sys.modules.get(package), "__file__", None)
    return _is_library_file(file) if file else package in sys.stdlib_module_names


def _is_library_file(file: str) -> bool:
    return "-packages" in file or file in ("built-in", "frozen") or file.startswith(_PYTHONS_FOLDERS)


_PYTHONS_FOLDERS = (sysconfig.get_path("stdlib"), f"{sys.base_prefix}\\DLLs")


def _is_users(function: FunctionType) -> bool:
    return not is_installed(function.__globals__.get("__name__", "__main__"))  # `wraps` overwrites `__module__`.


def _closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            variables[name] = cell.cell_contents
    return variables


def _instruction_lists(code: CodeType) -> Iterator[list[dis.Instruction]]:
    yield [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instruction_lists(constant)


def _within_modules(name: str, value: Any, attributes: list[str]) -> tuple[str, Any]:
    for attribute in attributes:
        if not isinstance(value, ModuleType) or is_installed(value.__name__) or attribute not in vars(value):
            break
        name, value = f"{name}.{attribute}", vars(value)[attribute]
    return name, value


def _imported(name: str, members: tuple[str, ...] | None, package: str | None) -> Iterator[tuple[str, Any]]:
    """What an import inside a function takes from the user's modules. A library is not imported for this."""
    with suppress(Exception):  # The function would fail in the same way.
        name = importlib.util.resolve_name(name, package)
        if (top := name.partition(".")[0]) in sys.modules:
            if is_installed(top):
                return
        elif not (spec := importlib.util.find_spec(top)) or _is_library_file(
            spec.origin or str(spec.submodule_search_locations)
        ):
            return
        module = __import__(name, fromlist=members or ())
        if not members:
            yield f"the module {top}", module
        for member in members or ():
            yield f"the imported {name}.{member}", getattr(module, member)


def _is_literal(value: Any, depth: int = 3) -> bool:
    """Whether it is a few atoms in plain containers."""
    if type(value) in (list, tuple, dict) and depth and len(value) <= _LONGEST_SHOWN // 3:
        items = [*value, *value.values()] if type(value) is dict else value
        return all(_is_literal(item, depth - 1) for item in items)
    return type(value) in _ATOMS and not (type(value) is int and value.bit_length() > 4 * _LONGEST_SHOWN)


def _digest(root: Any, into_sets: bool = True) -> str:
    """Hashes all that can be reached from `root`, each object once, so cycles and depth do no harm."""
    digest, pending = hashlib.sha256(), [(root, "")]
    seen: dict[int, tuple[int, Any]] = {}  # It holds on to the objects, or their ids could be used again.
    while pending:
        value, name = pending.pop()
        if isinstance(value, _Opaque):
            return _OPAQUE + value.what
        if id(value) in seen:
            digest.update(f"again {seen[id(value)][0]};".encode())
            continue
        try:
            label, contents = _opened(value, into_sets)
        except Exception:  # Objects refuse to be pickled in many ways.
            return f"{_OPAQUE}an object of type {type(value).__name__}" + (f" ({name})" if name else "")
        # Whether equal tuples or models are one object is an accident.
        if contents and not isinstance(value, tuple | frozenset | Model | CodeType):
            seen[id(value)] = len(seen), value
        digest.update(f"{len(label)} {len(contents)} {label}".encode(errors="backslashreplace"))
        if isinstance(contents, dict):
            for key, item in contents.items():
                pending += [(item, key if isinstance(key, str) else name), (key, name)]
        else:
            pending += [(item, name) for item in contents]
    return _DIGEST + digest.hexdigest()[:24]


def _opened(value: Any, into_sets: bool) -> tuple[str, Collection[Any]]:
    """A label and the objects inside, which together leave nothing of `value` out."""
    kind = type(value)
    if kind in _ATOMS:
        return hex(value) if kind is int else repr(value), ()
    if kind in (bytes, bytearray):
        return f"{kind.__name__} {hashlib.sha256(value).hexdigest()}", ()
    if kind in (list, tuple):
        return (repr(value), ()) if set(map(type, value)) <= {float, str} else (kind.__name__, list(value))
    if kind in (dict, MappingProxyType):
        return "dict", dict(value)
    if kind in (set, frozenset):
        # Their own order changes from process to process.
        return kind.__name__, sorted(value, key=partial(_digest, into_sets=False)) if into_sets else _atoms_in(value)
    if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
        label = f"{kind.__name__} {value.dtype!r} {value.shape}"
        if value.dtype.hasobject:
            return label, [value.tolist()]
        return f"{label} {hashlib.sha256(np.ravel(value).view(np.uint8).data).hexdigest()}", ()
    if isinstance(value, np.dtype):
        return repr(value), ()
    if isinstance(value, _WITHOUT_DATA) or any(value is generator for generator in _GLOBAL_GENERATORS):
        return kind.__name__, ()
    if isinstance(value, io.IOBase) and (value is sys.stdout or value is sys.stderr or _is_for_writing(value)):
        return "output", ()
    if (code := _opened_code(value)) is not None:
        return code
    # A class of the user's may keep things out of its pickle.
    attributes = None if is_installed(kind.__module__) else object.__getstate__(value)
    return "object", [kind, attributes, *_state(value)]


def _atoms_in(values: Collection[Any]) -> list[str]:
    return sorted(repr(value) for value in values if type(value) in _ATOMS)


def _is_for_writing(stream: io.IOBase) -> bool:
    mode = str(getattr(stream, "mode", "r"))
    return "r" not in mode and "+" not in mode


def _library_name(value: Any) -> str | None:
    """The name by which a library offers this very object, if it does."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    for module in (getattr(value, "__module__", None), "numpy", "scipy.special"):  # A ufunc may name no module.
        if isinstance(module, str) and isinstance(name, str) and module in sys.modules and is_installed(module):
            found = reduce(
                lambda holder, part: inspect.getattr_static(holder, part, None), name.split("."), sys.modules[module]
            )
            if found is value or (isinstance(value, type) and value.__flags__ & _IMMUTABLE_TYPE):
                # Our own calls move between files from one version to the next.
                return f"{'boltzsim' if module.startswith('boltzsim.') else module}.{name}"
    return None


def _opened_code(value: Any) -> tuple[str, Collection[Any]] | None:
    """As `_opened`, for functions, classes and modules; None for anything else."""
    if isinstance(value, CodeType):  # By instruction, so that comments, docstrings and line numbers do not count.
        steps = next(_instruction_lists(value))
        # A class body stores the number of its first line.
        lines = [step for step, after in pairwise(steps) if (after.opname, after.argval) == _STORING_THE_LINE]
        steps = [step for step in steps if step not in lines]
        operations = [(step.opname, None if step.opcode in dis.hasconst else step.arg) for step in steps]
        names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
        calling = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags & _CALLING_FLAGS
        constants = [value.co_consts[step.arg or 0] for step in steps if step.opcode in dis.hasconst]
        return repr([operations, names, calling, value.co_exceptiontable]), constants
    if isinstance(value, ModuleType):
        if is_installed(value.__name__):
            return f"module {value.__name__}", ()
        return "module", own_members(value)
    if isinstance(value, FunctionType) and _is_users(value):
        return f"function {value.__name__}", function_parts(value)
    if callable(value) and (name := _library_name(value)):
        return name, ()
    if isinstance(value, FunctionType):  # A library made it, as a decorator does.
        if "registry" in vars(value) and value.__globals__["__name__"] == "functools":
            return "singledispatch", dict(vars(value)["registry"])
        label = f"{value.__globals__['__name__']}.{value.__code__.co_qualname}"
        return label, [value.__code__, _closure(value), value.__defaults__, value.__kwdefaults__]
    if isinstance(value, type):
        return f"class {value.__name__}", [type(value), value.__bases__, own_members(value)]
    if isinstance(value, MethodType):
        return "method", [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return type(value).__name__, [value.__func__]
    if isinstance(value, property):
        return "property", [value.fget, value.fset, value.fdel]
    if type(value).__module__.startswith("numba."):  # Its pickles hold serial numbers of this process.
        if hasattr(value, "_reduce_states"):
            return "compiled", value._reduce_states() | {"uuid": None}
        if type(value).__module__.startswith("numba.core.types"):
            return f"numba {value}", ()
    return None


def _state(value: Any) -> list[Any]:
    """What pickle would store. Where that includes caches, which fill as the object is used, its contents alone."""
    if isinstance(value, Model):
        return [value.arguments()]
    if sp.issparse(value):
        entries = value.tocoo(copy=True)
        return [entries.shape, entries.data, np.array(entries.coords, np.int64)]
    if isinstance(value, pd.DataFrame):
        return [value.columns, value.index, value.attrs, *(column.array for _, column in value.items())]
    if isinstance(value, pd.Series):
        return [value.name, value.index, value.attrs, value.array]
    if isinstance(value, pd.Index):
        return [list(value.names), value.to_flat_index().array, getattr(value, "freqstr", None)]
    if isinstance(value, pd.Categorical):
        return [value.categories, value.ordered, value.codes]
    if isinstance(value, pd.api.extensions.ExtensionArray):
        is_numpys = isinstance(value, pd.arrays.NumpyExtensionArray)
        return [str(value.dtype), np.asarray(value) if is_numpys else value.tolist()]
    if isinstance(value, xr.Variable):
        return [value.dims, value.values, value.attrs]
    if isinstance(value, xr.DataArray):
        return [value.name, value.variable, dict(value.coords.variables), list(value.xindexes)]
    if isinstance(value, xr.Dataset):
        return [dict(value.variables), list(value.coords), list(value.xindexes), value.attrs]
    if (networkx := sys.modules.get("networkx")) and isinstance(value, networkx.Graph):
        return [value.graph, list(value.nodes(data=True)), networkx.to_dict_of_dicts(value)]
    if isinstance(value, MappingView) and type(value).__module__ == "builtins":
        return list(value)  # type: ignore[call-overload]
    reducer: Any = copyreg.dispatch_table.get(type(value))
    recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    if not isinstance(recipe, str):
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]
    # Pickle would store a mere name. That will do for a constant such as `...`, and for a cache what it wraps does.
    return [value.__wrapped__] if callable(value) else [recipe]
