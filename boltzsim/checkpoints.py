"""The one way in which a long run stores its state, so that it can be killed and go on to the same bits."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from boltzsim._version import __version__
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import resolve_seed
from boltzsim.core.storage import PathLike, check_writable, create_hdf5, open_hdf5, remove_leftovers
from boltzsim.fingerprints import by_value, differences, fingerprint

if TYPE_CHECKING:
    import h5py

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
    given, the stored one, or else a fresh one. The settings among the identity are stored for `load`.
    """

    def __init__(self, path: PathLike | None, identity: Mapping[str, Any], seed: int | None) -> None:
        self.seed = resolve_seed(seed)
        self._path = None if path is None else check_writable(path)
        self._pace = Pace()
        if self._path is None:
            return
        identity = {name: by_value(value) for name, value in {**identity, "boltzsim": __version__}.items()}
        self._identity = {name: fingerprint(value) for name, value in identity.items()}
        self._settings = _as_json({"labels": getattr(identity.get("model"), "labels", None)} | identity)
        if self._path.exists():
            with open_hdf5(self._path) as (file, content):
                if content != "checkpoint":
                    raise InputError(f"{path} holds a {content}, not a checkpoint; give checkpoint= a file of its own")
                stored, stored_seed = json.loads(file.attrs["identity"]), int(file.attrs["seed"])
                version = read_settings(file)["boltzsim"]
            advice = "choose another file, or delete it. boltzsim.load gives the draws or the weights that it holds"
            if version != __version__:
                raise InputError(f"{path} is a checkpoint from which only boltzsim {version} can go on; {advice}")
            self.seed = stored_seed if seed is None else self.seed
            if changes := differences(stored | {"seed": str(stored_seed)}, self._identity | {"seed": str(self.seed)}):
                raise InputError(f"{path} is the checkpoint of another run ({changes}); {advice}")
        remove_leftovers(self._path)

    def restore(self) -> dict[str, np.ndarray] | None:
        """The arrays that were last saved, or None for a new run."""
        if self._path is None or not self._path.exists():
            return None
        with open_hdf5(self._path) as (file, _):
            return read_arrays(file)

    def save(self, arrays: Mapping[str, Any]) -> None:
        """Replace the stored arrays, all at once."""
        if self._path is None:
            return
        with create_hdf5(self._path, "checkpoint") as file:
            file.attrs.update(identity=json.dumps(self._identity), settings=self._settings, seed=str(self.seed))
            for index, (name, value) in enumerate(arrays.items()):
                array = np.asarray(value)
                # As bytes, since HDF5 has no type for NumPy's text, and no checksum for a scalar.
                stored = file.create_dataset(str(index), data=array.ravel().view(np.uint8), fletcher32=array.size > 0)
                stored.attrs.update(name=name, type=array.dtype.str, shape=np.array(array.shape, np.int64))

    def save_if_due(self, get_arrays: Callable[[], Mapping[str, Any]]) -> None:
        """Call this often, wherever the state is complete."""
        if self._path is not None:
            self._pace.run_if_due(lambda: self.save(get_arrays()))


def _as_json(identity: Mapping[str, Any]) -> str:
    """The entries that JSON can hold, which leaves out data, models and functions."""
    settings = {}
    for name, value in identity.items():
        with suppress(TypeError, ValueError):
            settings[name] = json.loads(json.dumps(value))
    # A fit's weight for each row is data too.
    return json.dumps({name: value for name, value in settings.items() if name not in ("weights", "counts")})


def read_arrays(file: h5py.File) -> dict[str, np.ndarray]:
    return {
        array.attrs["name"]: np.asarray(array[()]).view(array.attrs["type"]).reshape(array.attrs["shape"])
        for array in file.values()
    }


def read_settings(file: h5py.File) -> dict[str, Any]:
    if "settings" in file.attrs:
        return json.loads(file.attrs["settings"])
    # 0.1.0 stored only fingerprints, each of which is a short value as JSON, or a digest.
    return {name: json.loads(text) for name, text in json.loads(file.attrs["identity"]).items() if text[0] != "#"}
