"""The file of a scan. Its root is the joined result, and the group `boltzsim_scan` has what a rerun needs."""

import json
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from boltzsim.core.errors import InputError
from boltzsim.core.seeds import resolve_seed
from boltzsim.core.storage import create_hdf5, open_hdf5
from boltzsim.fingerprints import differences, fingerprint, function_parts
from boltzsim.io.groups import write_dataset
from boltzsim.scans.grids import Grid, Tick
from boltzsim.scans.journal import Journal
from boltzsim.scans.records import key_of

_GROUP = "boltzsim_scan"


class ScanFile:
    """The stored points of a scan. Opening refuses a file from other settings, and leaves it as it is."""

    def __init__(
        self,
        path: Path,
        journal: Journal,
        function: Callable[..., Any],
        grid: Grid,
        seed: int | None,
        allow_edits: bool,
    ) -> None:
        self.path, self._journal, self._function = path, journal, function
        self.grid, self.seed = grid, resolve_seed(seed)
        self._identity = self._fingerprints()
        self._name = secrets.token_hex(16)  # Ties the journal to this file, so deleting the file starts afresh.
        stored, records = self._read() if path.exists() else ({"name": self._name}, [])
        self.records = {key_of(record): record for record in records + journal.read(stored["name"])}
        if not self.records:
            journal.clear()
            return
        old_grid = Grid({name: [Tick(*tick) for tick in ticks] for name, ticks in stored["axes"].items()})
        changes = grid.changed_labels(old_grid)
        if set(old_grid.axes) != set(grid.axes):
            changes.append(f"its grid is over {', '.join(old_grid.axes)}")
        if seed is not None and self.seed != stored["seed"]:
            changes.append(f"its seed is {stored['seed']}")
        if changes:
            raise InputError(f"{path} holds another scan ({'; '.join(changes)}); choose another file, or delete it")
        if not allow_edits and (edits := differences(stored["function"], self._identity)):
            raise InputError(
                f"{path} was computed by another function ({edits}); choose another file, or delete it. "
                "If the change leaves the stored points as they are, pass allow_edits=True"
            )
        self.grid, self.seed, self._name = grid.including(old_grid), stored["seed"], stored["name"]
        if not allow_edits:
            self._identity = stored["function"]

    def _fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(part) for name, part in function_parts(self._function).items()}

    def _read(self) -> tuple[dict[str, Any], list[bytes]]:
        with open_hdf5(self.path) as (file, content):
            if content != "scan":
                raise InputError(f"{self.path} holds a {content} that scan did not write; choose another file")
            group = file[_GROUP]
            joined, ends = memoryview(group["records"][()]), group["ends"][()].tolist()
            records = [bytes(joined[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
            return json.loads(group.attrs["state"]), records

    def append(self, record: bytes) -> None:
        self._journal.append(self._name, record)

    def write(self, result: xr.Dataset) -> None:
        """Replace the file by one with all the points so far; the journal is then not needed."""
        # What the function itself changes, such as a cache or a counter, is not one of its settings.
        now = self._fingerprints()
        self._identity = {name: text for name, text in self._identity.items() if now.get(name) == text}
        state = {"name": self._name, "seed": self.seed, "axes": self.grid.axes, "function": self._identity}
        with create_hdf5(self.path, "scan") as file:
            write_dataset(file, "/", result)
            group = file.create_group(_GROUP)
            group.attrs["state"] = json.dumps(state)
            joined = np.frombuffer(b"".join(self.records.values()), np.uint8)
            group.create_dataset("records", data=joined, **({"compression": 1} if self.records else {}))
            group["ends"] = np.cumsum(list(map(len, self.records.values())), dtype=np.int64)
        self._journal.clear()
