"""The one way in which a long run stores its state, so that it can be killed and go on to the same bits."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from boltzsim._version import __version__
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import resolve_seed
from boltzsim.core.storage import PathLike, check_writable, create_hdf5, open_hdf5, remove_leftovers
from boltzsim.fingerprints import differences, fingerprint

SECONDS_BETWEEN_SAVES = 5.0
WORK_PER_SAVE = 20  # Slow saves are spaced out, so that they take a twentieth of the time at most.


class Pace:
    """Spaces out the saves of a run."""

    def __init__(self) -> None:
        self._due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def run_if_due(self, save: Callable[[], None]) -> None:
        if (start := time.monotonic()) >= self._due:
            save()
            end = time.monotonic()
            self._due = end + max(SECONDS_BETWEEN_SAVES, WORK_PER_SAVE * (end - start))


class Checkpoint:
    """The stored state of one run. Without a path it stores nothing and costs nothing.

    `identity` holds whatever decides the result: settings, arrays, models and functions. A file that was written
    under another identity, seed or version is refused and left as it is. `seed` is the one to use: where None was
    given, the stored one, or else a fresh one.
    """

    def __init__(self, path: PathLike | None, identity: Mapping[str, Any], seed: int | None) -> None:
        self.seed = resolve_seed(seed)
        self._path = None if path is None else check_writable(path)
        self._pace = Pace()
        if self._path is None:
            return
        self._identity = {name: fingerprint(value) for name, value in {**identity, "boltzsim": __version__}.items()}
        if self._path.exists():
            with open_hdf5(self._path) as (file, content):
                if content != "checkpoint":
                    raise InputError(f"{path} holds a {content}, not a checkpoint; give checkpoint= a file of its own")
                stored, stored_seed = json.loads(file.attrs["identity"]), int(file.attrs["seed"])
            self.seed = stored_seed if seed is None else self.seed
            before = dict.fromkeys(self._identity, "absent") | stored | {"seed": str(stored_seed)}
            if changes := differences(before, self._identity | {"seed": str(self.seed)}):
                raise InputError(
                    f"{path} is the checkpoint of another run ({changes}); choose another file, or delete it"
                )
        remove_leftovers(self._path)

    def restore(self) -> dict[str, np.ndarray] | None:
        """The arrays that were last saved, or None for a new run."""
        if self._path is None or not self._path.exists():
            return None
        with open_hdf5(self._path) as (file, _):
            return {
                array.attrs["name"]: np.asarray(array[()]).view(array.attrs["type"]).reshape(array.attrs["shape"])
                for array in file.values()
            }

    def save(self, arrays: Mapping[str, Any]) -> None:
        """Replace the stored arrays, all at once."""
        if self._path is None:
            return
        with create_hdf5(self._path, "checkpoint") as file:
            file.attrs.update(identity=json.dumps(self._identity), seed=str(self.seed))
            for index, (name, value) in enumerate(arrays.items()):
                array = np.asarray(value)
                # As bytes, since HDF5 has no type for NumPy's text, and no checksum for a scalar.
                stored = file.create_dataset(str(index), data=array.ravel().view(np.uint8), fletcher32=array.size > 0)
                stored.attrs.update(name=name, type=array.dtype.str, shape=np.array(array.shape, np.int64))

    def save_if_due(self, get_arrays: Callable[[], Mapping[str, Any]]) -> None:
        """Call this often, wherever the state is complete."""
        if self._path is not None:
            self._pace.run_if_due(lambda: self.save(get_arrays()))
