"""`fit_matched`: a Boltzmann machine and an RBM with about as many parameters, trained on the same data."""

from typing import Any

from boltzsim.core.arguments import whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.seeds import resolve_seed
from boltzsim.learning.fit import fit
from boltzsim.learning.parameters import count_parameters
from boltzsim.models import RBM, BoltzmannMachine
from boltzsim.models.data import binary_rows


def fit_matched(
    data: Any, *, kT: float, n_hidden: int = 0, seed: int | None = None, **options: Any
) -> dict[str, RBM | BoltzmannMachine]:
    """Train {"BM": a Boltzmann machine with `n_hidden` hidden units, "RBM": an RBM with about as many parameters}.

    `options` go to both calls of `fit`.
    """
    if options.get("checkpoint") is not None:
        raise InputError("two fits cannot share one checkpoint; call fit for each model")
    n_visible, seed = binary_rows(data)[0].shape[1], resolve_seed(seed)
    n_parameters = count_parameters(n_visible, whole_number(n_hidden, "n_hidden", 0), restricted=False)
    matched = max(1, round((n_parameters - n_visible) / (n_visible + 1)))
    return {
        name: fit(kind, data, kT=kT, n_hidden=size, seed=seed, **options).model
        for name, kind, size in (("BM", BoltzmannMachine, n_hidden), ("RBM", RBM, matched))
    }
