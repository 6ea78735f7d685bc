"""The options of `fit`: as they are asked for, and with every choice made from the problem's size."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from boltzsim.core.arguments import one_of, real_number, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.sums import exact_seconds

SAMPLED_METHODS = ("cd", "pcd", "jumps", "tempering")
METHODS = ("auto", *SAMPLED_METHODS, "exact", "pseudolikelihood")
OPTIMIZERS = ("auto", "adam", "momentum", "lbfgs")

# Seconds for one exact gradient: up to which "auto" takes it for an RBM and for a Boltzmann machine, whose chains
# cost more, and past which it is refused.
_EXACT_RBM, _EXACT_GENERAL, _EXACT_CONVEX, _EXACT_REFUSED = 5e-4, 5e-3, 2e-2, 2.0
_MOST_HIDDEN_FOR_JUMPS = 128  # With more, hardly any is accepted.
_MOST_TEMPERED = 128
_SAMPLED_SECONDS = 30.0
_PLENTY_VISIBLE, _PLENTY_HIDDEN = 2, 10  # observations for each parameter


@dataclass(frozen=True)
class Settings:
    """How a run is made. None, like "auto", leaves the choice to `resolve`."""

    method: str = "auto"
    optimizer: str = "auto"
    updates: Any = None
    learning_rate: Any = None
    k: int = 1
    batch_size: Any = None
    chains: Any = None
    centered: bool = True
    l1: Any = 0.0
    l2: Any = 0.0
    restarts: Any = None

    def checked(self) -> "Settings":
        clean: dict[str, Any] = {
            "method": one_of(self.method, "method", METHODS),
            "optimizer": one_of(self.optimizer, "optimizer", OPTIMIZERS),
            "k": whole_number(self.k, "k"),
            "centered": bool(self.centered),
        }
        for name in (field.name for field in fields(self) if field.name not in clean):
            if (value := getattr(self, name)) is None:
                continue
            is_real = name in ("learning_rate", "l1", "l2")
            clean[name] = real_number(value, name) if is_real else whole_number(value, name)
            if clean[name] < 0 or (name == "learning_rate" and value == 0):
                raise InputError(f"{name} must be {'above 0' if name == 'learning_rate' else '0 or more'}, not {value}")
        if clean["optimizer"] == "lbfgs" and (clean["method"] in SAMPLED_METHODS or self.learning_rate is not None):
            raise InputError('optimizer="lbfgs" needs the method "exact" or "pseudolikelihood", and no learning_rate')
        return replace(self, **clean)


def chain_method(shape: Parameters) -> str:
    """The persistent chains that serve this shape best."""
    return "pcd" if shape.restricted and shape.n_hidden > _MOST_HIDDEN_FOR_JUMPS else "jumps"


def is_plentiful(shape: Parameters, data: Observations) -> bool:
    """Whether maximum likelihood overfits too little to be worth the search for a penalty."""
    return data.size >= (_PLENTY_HIDDEN if shape.n_hidden else _PLENTY_VISIBLE) * shape.n_parameters


def _method(options: Settings, shape: Parameters, data: Observations) -> str:
    seconds, method = exact_seconds(shape, len(data.rows)), options.method
    if method == "auto":
        affordable = _EXACT_RBM if shape.restricted else _EXACT_GENERAL if shape.n_hidden else _EXACT_CONVEX
        wants_chains = options.k > 1 or options.chains or (options.batch_size and shape.n_hidden)
        is_exact = options.optimizer == "lbfgs" or (seconds <= affordable and not wants_chains)
        # Plenty of data pin the moments down so well that chains must weigh every mode right.
        is_precise = not shape.n_hidden and shape.n_units <= _MOST_TEMPERED and is_plentiful(shape, data)
        method = "exact" if is_exact else "tempering" if is_precise else chain_method(shape)
    if method == "exact" and seconds > _EXACT_REFUSED:
        raise InputError(
            f"one exact gradient for {shape.n_visible} visible and {shape.n_hidden} hidden units would take "
            f'{"over 1e+06" if seconds > 1e6 else f"about {seconds:,.0f}"} s; use method="auto", which samples it'
        )
    if method == "pseudolikelihood" and (shape.n_hidden or shape.restricted):
        raise InputError('method="pseudolikelihood" is for a BoltzmannMachine without hidden units')
    return method


def default_updates(shape: Parameters, data: Observations, method: str, optimizer: str) -> int:
    if optimizer == "lbfgs":
        return 500 if shape.n_hidden and len(data.rows) > 100 else 2000
    if method not in SAMPLED_METHODS:
        return 2000
    if shape.restricted:
        wanted = np.clip(min(100 * shape.n_parameters, 20 * data.size), 4000, 30_000)
    else:
        wanted = 4000 if shape.n_hidden else 12_000 if is_plentiful(shape, data) else 2000
    seconds_each = shape.weights.size * (3e-9 if shape.restricted else 3e-8) * (15 if method == "tempering" else 1)
    return int(min(wanted, max(2000, _SAMPLED_SECONDS / (seconds_each + 1e-9))))


def _learning_rate(shape: Parameters, optimizer: str, method: str) -> float:
    # One step moves every weight into a unit at once, so the rate falls as they grow many.
    into_visible = shape.n_hidden if shape.restricted else shape.n_units
    rate = 0.02 * min(1.0, 16 / max(into_visible, 1)) ** (0.5 if shape.restricted else 0.75)
    return rate * (10 if optimizer == "momentum" else 1) * (1 if method in SAMPLED_METHODS else 4)


def start_spread(shape: Parameters, method: str, updates: int) -> float:
    """Sampling noise breaks the symmetry between hidden units, given time. Otherwise the start has to."""
    if method not in SAMPLED_METHODS:
        return 2 / np.sqrt(shape.n_visible)
    return max(0.01, min(1, 500 / updates) * 2 / np.sqrt(max(shape.weights.shape)))


def resolve(options: Settings, shape: Parameters, data: Observations, *, is_fresh: bool) -> Settings:
    """Everything but an automatic penalty, which takes trials."""
    method, optimizer = _method(options, shape, data), options.optimizer
    if optimizer == "auto":
        optimizer = "adam" if method in SAMPLED_METHODS or options.learning_rate else "lbfgs"
    batch_size = options.batch_size or 128
    chains = options.chains or (batch_size if method == "cd" else 32 if method == "tempering" else 128)
    if options.chains is None and not shape.n_hidden and not shape.restricted:
        # The data's side of the gradient has no noise here, so more chains pay off in full.
        chains *= 2 if method == "tempering" else 4
    n_rows = batch_size + chains * (32 if method == "tempering" else 1)
    require_memory(20 * n_rows * (shape.n_units + 300), f"a batch and chains of {n_rows:,} rows", "make them smaller")
    updates = options.updates or default_updates(shape, data, method, optimizer)
    rate = _learning_rate(shape, optimizer, method) * (1 if is_fresh else 0.25)
    # Setting up a ladder for new weights costs as much as several of its sweeps.
    k = max(options.k, 4) if options.method == "auto" and method == "tempering" else options.k
    chosen = Settings(
        method, optimizer, updates, options.learning_rate or rate, k, batch_size, chains, options.centered
    )
    return replace(chosen, l1=options.l1 or 0.0, l2=options.l2 or 0.0)
