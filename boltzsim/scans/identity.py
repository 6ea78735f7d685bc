"""Whether the stored points of a scan came from this function, and from these values on its axes."""

from collections.abc import Callable, Collection, Mapping, Sized
from typing import Any

from boltzsim.fingerprints import ABSENT, differences, fingerprint, function_parts, is_opaque
from boltzsim.scans.outlines import Outline, outlined_parts

Fingerprints = dict[str, str]


class Identity:
    """The fingerprints of the function's parts, and of the `values` that the grid's labels stand for.

    The function may itself change a part, such as a cache or a counter. So each is stored as it was at first and as
    it was left: a new process brings the one, and a second call in this process the other.
    """

    def __init__(self, function: Callable[..., Any], values: Mapping[str, Any]) -> None:
        self._function, self._values = function, values
        self._first = self._now()

    def _now(self) -> Fingerprints:
        return {name: fingerprint(part) for name, part in {**function_parts(self._function), **self._values}.items()}

    def holds_code(self, name: str) -> bool:
        return Outline(self._values.get(name)).holds_code

    def state(self) -> dict[str, Fingerprints]:
        return {"first": self._first, "left": self._now()}

    def resume(self, stored: Mapping[str, Fingerprints], on_axes: Collection[str], allow_edits: bool) -> str:
        """Go on from a stored `state`, and say what differs from it. `on_axes` names the stored grid's values."""
        first, left = stored["first"], stored["left"]
        # Values that this call does not ask for keep their fingerprints.
        now = {name: first[name] for name in on_axes if name in first} | self._first
        if allow_edits:
            self._first = now
            return ""
        # A value that has no fingerprint is new, or else its outline on the stored grid must vouch for it.
        unknown = {name: value for name, value in self._values.items() if name not in first}
        added = [name for name, value in unknown.items() if name not in on_axes or not Outline(value).missed]
        self._first = first | {name: now[name] for name in added}
        expected = dict(self._first)
        for name in {**first, **now}:
            text = now.get(name, ABSENT)
            if text == left.get(name, ABSENT) and not is_opaque(first.get(name, ABSENT)):
                expected[name] = text
        unused = {*added, *(name for name in on_axes if name not in self._values)}
        return differences(*({name: each[name] for name in each if name not in unused} for each in (expected, now)))

    def differences_from_outlines(self, stored: Fingerprints, on_axes: Collection[str]) -> str:
        """For a file of 0.1.0: what differs, or else what its outlines could not have shown to differ."""
        missed: list[str] = []
        parts = outlined_parts(self._function, missed)
        outlines = {name: Outline(part) for name, part in parts.items()}
        if edits := differences(stored, {name: outlines[name].text for name in stored if name in outlines}):
            return edits
        # It left out what the function itself changed. A cache or a counter that is still empty holds no setting.
        missed += [name for name, part in parts.items() if name not in stored and not _is_empty(part)]
        outlines |= {name: Outline(value) for name, value in self._values.items() if name in on_axes}
        missed += [f"{what} in {name}" for name, outline in outlines.items() for what in outline.missed[:1]]
        return f"boltzsim 0.1.0 did not record {', '.join(dict.fromkeys(missed))}" if missed else ""


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) is int and value == 0) or (isinstance(value, Sized) and len(value) == 0)
