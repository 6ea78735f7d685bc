"""`fit_matched`: a Boltzmann machine and an RBM with about as many parameters, trained on the same data."""

import warnings
from dataclasses import fields
from typing import Any

import numpy as np

from boltzsim.core.arguments import whole_number
from boltzsim.core.clock import Deadline
from boltzsim.core.errors import InputError
from boltzsim.core.results import FAILED
from boltzsim.core.seeds import generator, resolve_seed
from boltzsim.learning.fit import fit, shapes_of
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import count_parameters
from boltzsim.learning.provenance import provenance_of, remember
from boltzsim.learning.settings import Defaults, Settings, resolve, training_seconds
from boltzsim.learning.training import share_of
from boltzsim.models import RBM, BoltzmannMachine
from boltzsim.models.data import binary_rows

_SEEDS = 3


def fit_matched(
    data: Any, *, kT: float, n_hidden: int = 0, seeds: int | None = None, seed: int | None = None, **options: Any
) -> dict[str, RBM | BoltzmannMachine]:
    """Train {"BM": a Boltzmann machine with `n_hidden` hidden units, "RBM": an RBM with about as many parameters}.

    `options` go to each call of `fit`, but for `time_limit`, which they share. Each model carries its fit's status to
    `compare`. It is trained under `seeds` seeds, so that `compare` can give the spread between them: by default 3 if
    that takes no longer than one large fit, and else 1. The models of the first seed are returned.
    """
    if options.get("checkpoint") is not None:
        raise InputError("two fits cannot share one checkpoint; call fit for each model")
    rows, seed = binary_rows(data)[0], resolve_seed(seed)
    n_visible, limit = rows.shape[1], options.pop("time_limit", None)
    n_parameters = count_parameters(n_visible, whole_number(n_hidden, "n_hidden", 0), restricted=False)
    kinds = {
        "BM": (BoltzmannMachine, n_hidden),
        "RBM": (RBM, max(1, round((n_parameters - n_visible) / (n_visible + 1)))),
    }
    deadline = Deadline(np.inf if limit is None else limit)
    if seeds is None:
        asked = Settings(
            **{field.name: options[field.name] for field in fields(Settings) if field.name in options}
        ).checked()
        observed, shapes = Observations.of(rows), [shapes_of(kind, n_visible, size)[0] for kind, size in kinds.values()]
        seconds = sum(
            training_seconds(shape, observed, resolve(asked, shape, observed, is_fresh=True)) for shape in shapes
        )
        seeds = _SEEDS if _SEEDS * seconds <= min(Defaults.training_seconds, deadline.limit / 3) else 1
    others = generator(seed).integers(2**53, size=whole_number(seeds, "seeds") - 1).tolist()
    fits_left = iter(range(2 * seeds, 0, -1))

    def trained(name: str, seed: int) -> Any:
        (kind, size), share = kinds[name], share_of(deadline, 1 / next(fits_left))
        return fit(kind, data, kT=kT, n_hidden=size, seed=seed, time_limit=limit and share.limit, **options).model

    models = {name: trained(name, seed) for name in kinds}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for name, model in models.items():
            repeats = [trained(name, other) for other in others]
            sound = tuple(repeat for repeat in repeats if provenance_of(repeat).status != FAILED)
            remember(model, provenance_of(model)._replace(repeats=sound))
    return models
