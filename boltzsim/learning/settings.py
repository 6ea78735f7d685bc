"""The options of `fit`: as they are asked for, and with every choice made from the problem's size."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from boltzsim.core.arguments import one_of, real_number, whole_number
from boltzsim.core.errors import InputError
from boltzsim.core.limits import require_memory
from boltzsim.learning.objectives import exact_seconds
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Machine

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
_HEAD_START, _HEAD_START_PRODUCTS = 150, 2e9


@dataclass(frozen=True)
class Options:
    """None, like "auto", leaves the choice to `fit`."""

    method: str = "auto"
    optimizer: str = "auto"
    k: int = 1
    updates: int | None = None
    batch_size: int | None = None
    chains: int | None = None
    restarts: int | None = None
    learning_rate: float | None = None
    centered: bool = True
    l1: float | None = None
    l2: float | None = None

    def checked(self) -> "Options":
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


@dataclass(frozen=True)
class Settings:
    """How one run is made."""

    method: str
    optimizer: str
    updates: int
    learning_rate: float
    k: int
    batch_size: int
    chains: int
    centered: bool = True
    spread: float = 0.01  # of the random weights at a fresh start
    l1: float = 0.0
    l2: float = 0.0
    head_start: int = 0  # iterations on the pseudo-likelihood that come before a fresh start's first update


def chain_method(shape: Machine) -> str:
    """The persistent chains that serve this shape best."""
    return "pcd" if shape.restricted and shape.n_hidden > _MOST_HIDDEN_FOR_JUMPS else "jumps"


def is_plentiful(shape: Machine, data: Observations) -> bool:
    """Whether maximum likelihood overfits too little to be worth the search for a penalty."""
    return data.size >= (_PLENTY_HIDDEN if shape.n_hidden else _PLENTY_VISIBLE) * shape.n_parameters


def _head_start(shape: Machine, data: Observations, method: str) -> int:
    """With plenty of data the pseudo-likelihood's optimum is near, and the chains need only take small steps."""
    if shape.n_hidden or method not in SAMPLED_METHODS or not data.is_sample or not is_plentiful(shape, data):
        return 0
    # Single flips never cross between the modes of such data, and the pseudo-likelihood does not weigh them either.
    if method != "tempering" and len(data.missing_patterns):
        return 0
    return _HEAD_START if len(data.rows) * shape.weights.size <= _HEAD_START_PRODUCTS else 0


def _method(options: Options, shape: Machine, data: Observations) -> str:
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


def default_updates(shape: Machine, data: Observations, method: str, optimizer: str) -> int:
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


def _learning_rate(shape: Machine, optimizer: str, method: str) -> float:
    # One step moves every weight into a unit at once, so the rate falls as they grow many.
    into_visible = shape.n_hidden if shape.restricted else shape.n_units
    rate = 0.02 * min(1.0, 16 / max(into_visible, 1)) ** (0.5 if shape.restricted else 0.75)
    return rate * (10 if optimizer == "momentum" else 1) * (1 if method in SAMPLED_METHODS else 4)


def _spread(shape: Machine, method: str, updates: int) -> float:
    """Sampling noise breaks the symmetry between hidden units, given time. Otherwise the start has to."""
    if method not in SAMPLED_METHODS:
        return 2 / np.sqrt(shape.n_visible)
    return max(Settings.spread, min(1, 500 / updates) * 2 / np.sqrt(max(shape.weights.shape)))


def resolve(options: Options, shape: Machine, data: Observations, *, is_fresh: bool) -> Settings:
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
    rate, head_start = _learning_rate(shape, optimizer, method), _head_start(shape, data, method) * is_fresh
    # The head start is off by about the data's sampling error, which falls as the root of their size.
    rate *= min(0.25, 5 / np.sqrt(data.size)) if head_start else 1 if is_fresh else 0.25
    return Settings(
        method,
        optimizer,
        updates,
        options.learning_rate or rate,
        # Setting up a ladder for new weights costs as much as several of its sweeps.
        max(options.k, 4) if options.method == "auto" and method == "tempering" else options.k,
        batch_size,
        chains,
        options.centered,
        spread=_spread(shape, method, updates),
        l1=options.l1 or 0.0,
        l2=options.l2 or 0.0,
        head_start=head_start,
    )
