"""What is known of the fit that made a model. It stays with that object, and is no part of the model's value."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from boltzsim.core.results import CONVERGED, FAILED, IMPRECISE

UNKNOWN = "unknown"


class Provenance(NamedTuple):
    status: str = UNKNOWN
    reason: str = ""
    repeats: tuple[Any, ...] = ()  # models from the same fit under other seeds


def of_history(history: xr.Dataset) -> Provenance:
    """A DBN has the status of its worst layer. A history without `status` was never verified."""
    if "status" not in history:
        return Provenance()
    verdicts = zip(np.ravel(history["status"]).tolist(), np.ravel(history["reason"]).tolist(), strict=True)
    return Provenance(*max(verdicts, key=lambda verdict: (CONVERGED, IMPRECISE, FAILED).index(verdict[0])))


def provenance_of(model: Any) -> Provenance:
    return vars(model).get("_provenance", Provenance())


def remember(model: Any, provenance: Provenance) -> None:
    vars(model)["_provenance"] = provenance
