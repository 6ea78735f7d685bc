"""Numbers to as many digits as they deserve, and plain tables of them."""

import math
from collections.abc import Sequence

_GAP = "  "


def exact(value: float) -> str:
    """Eight decimals, or more where fewer than five digits would show."""
    return f"{value:.8e}" if 0 < abs(value) < 1e-4 or abs(value) >= 1e15 else f"{value + 0.0:.8f}"


def with_error(value: float, error: float) -> str:
    """The error to two digits, and the value to the same place."""
    if error == 0 or not math.isfinite(value):
        return exact(value)
    if not math.isfinite(error):
        return f"{value:.6g} ± {error}"
    place = int(f"{error:.1e}".partition("e")[2]) - 1
    if -10 <= place <= 6:
        return " ± ".join(f"{round(each, -place) + 0.0:.{max(-place, 0)}f}" for each in (value, error))
    digits = math.floor(math.log10(abs(value))) - place if value else 0
    return f"{value:.{min(max(digits, 0), 15)}e} ± {error:.1e}"


def _aligned(cells: Sequence[str]) -> list[str]:
    """A column under its heading: numbers end at their ± or at the right, and words start at the left."""
    heading, *body = cells
    if not any(cell.lstrip("-")[:1].isdigit() for cell in body):
        return [cell.ljust(max(map(len, cells))) for cell in cells]
    parts = [cell.partition(" ± ") for cell in body]
    tail = max(len(sign + error) for _, sign, error in parts)
    body = [value + (sign + error).ljust(tail) for value, sign, error in parts]
    return [cell.rjust(max(map(len, (heading, *body)))) for cell in (heading, *body)]


def table(keys: Sequence[Sequence[str]], columns: Sequence[Sequence[str]], width: float) -> str:
    """Each column is its heading and its cells. What does not fit in `width` goes on below, beside the same keys."""
    if all(len(column) == 2 for column in (*keys, *columns)):
        indent = max(len(heading) for heading, _ in (*keys, *columns))
        return "\n".join(f"{heading:{indent}}{_GAP}{cell}" for heading, cell in (*keys, *columns))
    start = [_aligned(key) for key in keys]
    parts = [list(start)]
    for column in map(_aligned, columns):
        if len(parts[-1]) > len(start) and sum(len(each[0] + _GAP) for each in parts[-1]) + len(column[0]) > width:
            parts.append(list(start))
        parts[-1].append(column)
    return "\n\n".join("\n".join(_GAP.join(row).rstrip() for row in zip(*part, strict=True)) for part in parts)
