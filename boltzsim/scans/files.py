"""The file of a scan. Its root is the joined result, and the group `boltzsim_scan` has what a rerun needs."""

import json
import logging
import secrets
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from boltzsim._version import __version__
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import resolve_seed
from boltzsim.core.storage import create_hdf5, open_hdf5
from boltzsim.io.groups import write_dataset
from boltzsim.scans.grids import Grid, Tick
from boltzsim.scans.identity import Identity
from boltzsim.scans.journal import Journal
from boltzsim.scans.records import key_of

_GROUP = "boltzsim_scan"
_log = logging.getLogger(__name__)


class ScanFile:
    """The stored points of a scan. Opening refuses a file from other settings, and leaves it as it is."""

    def __init__(
        self,
        path: Path,
        journal: Journal,
        identity: Identity,
        grid: Grid,
        seed: int | None,
        allow_edits: bool,
    ) -> None:
        self.path, self._journal, self._identity = path, journal, identity
        self.grid, self.seed = grid, resolve_seed(seed)
        self._name = secrets.token_hex(16)  # Ties the journal to this file, so deleting the file starts afresh.
        stored, records = self._read() if path.exists() else ({"name": self._name}, [])
        self.records = {key_of(record): record for record in records + journal.read(stored["name"])}
        if not self.records:
            journal.clear()
            return
        old_grid = Grid({name: [Tick(*tick) for tick in ticks] for name, ticks in stored["axes"].items()})
        changed = grid.changed_labels(old_grid)
        # A function on an axis can be vouched for as the scan's own can, since a new Python changes its bytecode too.
        edited = [f"{name} differs" for name in changed if self._identity.holds_code(name)]
        changes = [f"{name} differs" for name in changed if not self._identity.holds_code(name)]
        if set(old_grid.axes) != set(grid.axes):
            changes.append(f"its grid is over {', '.join(old_grid.axes)}")
        if seed is not None and self.seed != stored["seed"]:
            changes.append(f"its seed is {stored['seed']}")
        if changes:
            raise InputError(f"{path} holds another scan ({'; '.join(changes)}); choose another file, or delete it")
        if edits := self._edits(stored, old_grid, allow_edits) or "; ".join(edited) * (not allow_edits):
            raise InputError(
                f"{path} may have been computed by another function ({edits}); choose another file, or delete it. "
                "If the stored points are still valid, as under another version of Python, pass allow_edits=True"
            )
        self.grid, self.seed, self._name = grid.including(old_grid), stored["seed"], stored["name"]

    def _edits(self, stored: dict[str, Any], old_grid: Grid, allow_edits: bool) -> str:
        if "fingerprints" in stored:
            return self._identity.resume(stored["fingerprints"], old_grid.value_names(), allow_edits)
        if allow_edits:
            return ""
        if not (edits := self._identity.differences_from_outlines(stored["function"], old_grid.value_names())):
            _log.warning(
                "scan goes on from %s, whose code and values match. boltzsim 0.1.0, which stored it, did not record "
                "the types of numbers, the order of dicts or parameters, or the keywords in calls",
                self.path,
            )
        return edits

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
        state = {"name": self._name, "seed": self.seed, "axes": self.grid.axes, "fingerprints": self._identity.state()}
        # 0.1.0 looks for its outlines here. It finds one that it cannot match, and so does not add to the file.
        state["function"] = {"the version of boltzsim": __version__}
        with create_hdf5(self.path, "scan") as file:
            write_dataset(file, "/", result)
            group = file.create_group(_GROUP)
            group.attrs["state"] = json.dumps(state)
            joined = np.frombuffer(b"".join(self.records.values()), np.uint8)
            group.create_dataset("records", data=joined, **({"compression": 1} if self.records else {}))
            group["ends"] = np.cumsum(list(map(len, self.records.values())), dtype=np.int64)
        self._journal.clear()
