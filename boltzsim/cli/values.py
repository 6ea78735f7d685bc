"""Values as they are typed: temperatures, built-in models, lists and clamps."""

import math
import re
from typing import Any

import boltzsim as bs
from boltzsim.core.errors import InputError

_MAX_TEMPERATURES = 100_000
_LATTICE = {"coupling": float, "field": float, "boundary": str, "kind": str}
_BUILT_INS: dict[str, tuple[str, dict[str, Any]]] = {
    "ising": ("lattice", _LATTICE),
    "glass": ("spin_glass", {"seed": int, "disorder": str, **_LATTICE}),
    "sk": ("sherrington_kirkpatrick", {"seed": int, "field": float}),
}


def temperatures(text: str) -> float | list[float]:
    """One number, or a list for "1,2,3" and for "start:stop:count", both ends included."""
    values: list[float] = []
    try:
        for part in text.split(","):
            if ":" not in part:
                values.append(float(part))
                continue
            start, stop, count = (kind(word) for kind, word in zip((float, float, int), part.split(":"), strict=True))
            if not 2 <= count <= _MAX_TEMPERATURES or not math.isfinite(stop - start):
                raise ValueError
            # Twelve digits turn 1.2000000000000002 into the 1.2 that a person would select.
            values += [float(f"{(start * (count - 1 - k) + stop * k) / (count - 1):.12g}") for k in range(int(count))]
    except ValueError:
        raise InputError(
            f"--kT must be a number, a list such as 1,2,3, or START:STOP:COUNT with a count from 2 to "
            f"{_MAX_TEMPERATURES:,}, such as 1:4:31; not {text!r}"
        ) from None
    from boltzsim.core import arguments

    arguments.temperatures(values)
    return values if re.search("[,:]", text) else values[0]


def whole_numbers(text: str, option: str, separator: str = ",") -> list[int]:
    try:
        return [int(word) for word in text.split(separator)]
    except ValueError:
        raise InputError(f"{option} must be whole numbers, such as 8 or 16{separator}8, not {text!r}") from None


def plan(method: str | None, rounds: str | None) -> dict[str, Any]:
    """`method` and `rounds`, each one value or, to repeat a run, a list with one for each kT."""
    lists = {"method": method and method.split(","), "rounds": rounds and whole_numbers(rounds, "--rounds")}
    return {name: each[0] if len(each) == 1 else each for name, each in lists.items() if each}


def _assignments(words: list[str], what: str) -> dict[str, str]:
    pairs = [word.rpartition("=") for word in words]
    if not all(name and value for name, _, value in pairs) or len({name for name, _, _ in pairs}) < len(pairs):
        raise InputError(f"{what} must be NAME=VALUE, each name once, not {','.join(words)!r}")
    return {name.strip(): value.strip() for name, _, value in pairs}


def is_built_in(text: str) -> bool:
    """One letter before the colon is a Windows drive."""
    return re.match(r"[A-Za-z]{2,}:\d", text) is not None or text.partition(":")[0] in _BUILT_INS


def built_in(text: str) -> Any:
    """The model "NAME:SIZE,option=value,...". Its disorder has the seed 0 unless given, so the name is one model."""
    name, _, rest = text.partition(":")
    if name not in _BUILT_INS:
        raise InputError(f"{text!r} is neither a file nor a built-in such as ising:32x32, glass:8x8x8 or sk:256")
    constructor, kinds = _BUILT_INS[name]
    size, *words = rest.split(",")
    options: dict[str, Any] = {"seed": 0} if "seed" in kinds else {}
    for option, value in _assignments(words, f"the options of {name}").items():
        if option not in kinds:
            raise InputError(f"{name} has the options {', '.join(kinds)}, but not {option!r}")
        try:
            options[option] = value.split("/") if option == "boundary" and "/" in value else kinds[option](value)
        except ValueError:
            raise InputError(f"{option} of {name} cannot be {value!r}") from None
    shape = whole_numbers(size.lower(), f"the size of {name}", "x")
    return getattr(bs.Ising, constructor)(shape[0] if len(shape) == 1 else shape, **options)


def clamp(text: str, model: Any) -> dict[Any, int]:
    """ "unit=value,..." with the units named as the model names them."""
    units = {str(unit): unit for unit in getattr(model, "rbms", [model])[0].units.tolist()}
    pairs = _assignments(text.split(","), "--clamp")
    return {units.get(unit, unit): whole_numbers(value, "a value of --clamp")[0] for unit, value in pairs.items()}
