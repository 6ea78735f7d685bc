"""The options of `fit`, and the rules by which it chooses those that are left open."""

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


class Defaults:
    """Seconds here are estimated from sizes, never read from a clock, so that a seed repeats its fit."""

    # A sampled fit makes 20 updates for each row, or 100 for each parameter if that is fewer,
    updates_per_row, updates_per_parameter = 20, 100
    fewest_updates, most_updates = 4000, 30_000  # within these bounds,
    training_seconds = 15.0  # and as far as this allows, but never under half the fewest.
    # More passes over the rows only carve modes around single ones, whose weights cannot be put right unless the RBM
    # can be summed. The time that is then left over goes into more sweeps for each update.
    most_passes, most_sweeps = 300, 12
    # Gradients are exact if this many cost less than that fit, without and with hidden units,
    exact_gradients = 300, 2000
    quick_fit = 1.0  # or less than this many seconds;
    longest_sum = 2.0  # and nothing is summed that takes more seconds than this.
    batch_size = 128  # As many chains balance the batch's noise; with no batch, 4 times as many pay off.
    learning_rate = 0.02  # For Adam, in kT. It falls with size, since one step moves all of a unit's weights at once.
    most_hidden_for_jumps = 128  # An RBM with more accepts hardly any jump.
    # Maximum likelihood overfits by parameters / (2 rows) nats a row (Akaike 1974). Under this, no penalty is sought.
    harmless_overfit = 0.03
    weak_precision = 0.01  # Of a normal prior on a weight that only keeps it finite: l2 = this / rows.
    # Side work, as shares of the training's time: the trials of penalties, and the searches for modes on the way.
    trial_share, search_share = 0.4, 0.1
    checking_share = 2.0  # At most, to weigh the phases and check the fit; less in proportion for a shorter fit.


@dataclass(frozen=True)
class Settings:
    """How a run is made. None, like "auto", leaves the choice to `resolve`."""

    method: str = "auto"
    optimizer: str = "auto"
    updates: Any = None
    learning_rate: Any = None
    k: Any = None
    batch_size: Any = None
    chains: Any = None
    centered: bool = True
    l1: Any = 0.0
    l2: Any = 0.0
    restarts: Any = None

    def checked(self) -> Settings:
        clean: dict[str, Any] = {
            "method": one_of(self.method, "method", METHODS),
            "optimizer": one_of(self.optimizer, "optimizer", OPTIMIZERS),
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


def sweep_seconds(shape: Parameters) -> float:
    """Of one chain on one core."""
    return 1e-7 + 1e-9 * shape.n_units + 1.5e-11 * shape.weights.size / (1 + 2 * shape.restricted)


def training_seconds(shape: Parameters, data: Observations, settings: Settings) -> float:
    """About how long one run takes."""
    if settings.method not in SAMPLED_METHODS:
        gradients = min(settings.updates, Defaults.exact_gradients[shape.n_hidden > 0])
        is_exact = settings.method == "exact"
        return gradients * (
            exact_seconds(shape, len(data.rows)) if is_exact else 2e-10 * data.rows.size * shape.n_units
        )
    sweeps = settings.k * (rungs_for(shape) if settings.method == "tempering" else 1)
    if shape.restricted:
        return (
            settings.updates
            * (settings.batch_size + settings.chains * (0.4 + 0.6 * sweeps))
            * (2e-7 + 1.2e-11 * shape.weights.size)
        )
    chain = (3 + sweeps) * sweep_seconds(shape) + 3e-11 * shape.weights.size
    return settings.updates * (2e-4 * (1 + (shape.n_hidden > 0)) + settings.chains * chain)


def is_summable(shape: Parameters, data: Observations) -> bool:
    return exact_seconds(shape, len(data.rows)) <= Defaults.longest_sum


def rungs_for(shape: Parameters) -> int:
    """The distance between hot and cold grows as the root of the size."""
    return int(np.clip(1.5 * np.sqrt(shape.n_units), 6, 32))


def chain_method(shape: Parameters) -> str:
    return "pcd" if shape.restricted and shape.n_hidden > Defaults.most_hidden_for_jumps else "jumps"


def start_spread(shape: Parameters, settings: Settings) -> float:
    """Of the first weights. They must tell hidden units apart, unless sampling noise has the time to."""
    if settings.method not in SAMPLED_METHODS:
        return 2 / np.sqrt(shape.n_visible)
    return max(0.01, min(1, 500 / settings.updates) * 2 / np.sqrt(max(shape.weights.shape)))


def _with_method(options: Settings, method: str, shape: Parameters, data: Observations, is_fresh: bool) -> Settings:
    is_sampled, optimizer = method in SAMPLED_METHODS, options.optimizer
    if optimizer == "auto":
        optimizer = "adam" if is_sampled or options.learning_rate else "lbfgs"
    batch_size = options.batch_size or Defaults.batch_size
    chains = Defaults.batch_size * (1 if shape.n_hidden or shape.restricted else 4)
    chains = options.chains or (batch_size if method == "cd" else chains // 4 if method == "tempering" else chains)
    rate = Defaults.learning_rate * min(
        1.0, np.sqrt(16 / max(shape.n_hidden, 1)), 200 / shape.n_units if not shape.restricted else 1
    )
    rate *= (10 if optimizer == "momentum" else 1) * (1 if is_sampled else 4) * (1 if is_fresh else 0.25)
    k = options.k or 1
    chosen = Settings(method, optimizer, 1, options.learning_rate or rate, k, batch_size, chains, options.centered)
    if is_sampled:
        wanted = min(Defaults.updates_per_parameter * shape.n_parameters, Defaults.updates_per_row * data.size)
        affordable = max(Defaults.fewest_updates / 2, Defaults.training_seconds / training_seconds(shape, data, chosen))
        updates = min(np.clip(wanted, Defaults.fewest_updates, Defaults.most_updates), affordable)
        passes = max(Defaults.fewest_updates, Defaults.most_passes * len(data.rows) / batch_size)
        if shape.restricted and passes < updates and not (options.updates or options.k or is_summable(shape, data)):
            updates, sweeps = passes, range(1, Defaults.most_sweeps + 1)
            costs = [passes * training_seconds(shape, data, replace(chosen, k=k)) for k in sweeps]
            chosen = replace(chosen, k=max(1, int(np.searchsorted(costs, Defaults.training_seconds))))
    else:
        # With hidden units and many rows, L-BFGS gains more from another start than from a longer one.
        updates = 500 if optimizer == "lbfgs" and shape.n_hidden and len(data.rows) > 100 else 2000
    return replace(chosen, updates=options.updates or int(updates), l1=options.l1 or 0.0, l2=options.l2 or 0.0)


def resolve(options: Settings, shape: Parameters, data: Observations, *, is_fresh: bool) -> Settings:
    """Everything but an automatic penalty, which takes trials."""
    seconds, method = exact_seconds(shape, len(data.rows)), options.method
    if method == "auto":
        sampled = _with_method(Settings(), chain_method(shape), shape, data, is_fresh)
        budget = max(Defaults.quick_fit, training_seconds(shape, data, sampled))
        is_cheaper = seconds * Defaults.exact_gradients[shape.n_hidden > 0] <= budget
        wants_chains = (options.k or 1) > 1 or options.chains or (options.batch_size and shape.n_hidden)
        method = "exact" if options.optimizer == "lbfgs" or (is_cheaper and not wants_chains) else sampled.method
    if method == "exact" and seconds > Defaults.longest_sum:
        raise InputError(
            f"one exact gradient for {shape.n_visible} visible and {shape.n_hidden} hidden units would take "
            f'{"over 1e+06" if seconds > 1e6 else f"about {seconds:,.0f}"} s; use method="auto", which samples it'
        )
    if method == "pseudolikelihood" and (shape.n_hidden or shape.restricted):
        raise InputError('method="pseudolikelihood" is for a BoltzmannMachine without hidden units')
    settings = _with_method(options, method, shape, data, is_fresh)
    n_rows = settings.batch_size + settings.chains * (rungs_for(shape) if method == "tempering" else 1)
    require_memory(20 * n_rows * (shape.n_units + 300), f"a batch and chains of {n_rows:,} rows", "make them smaller")
    # L-BFGS stops in the first local optimum, of which a few sharp patterns make many. Sampling noise moves on.
    gets_stuck = is_fresh and shape.n_hidden and settings.optimizer == "lbfgs"
    return replace(
        settings, restarts=options.restarts or (int(np.clip(2000 / len(data.rows), 1, 24)) if gets_stuck else 1)
    )


def sparing_exclusions(l1: float, l2: float, shape: Parameters, data: Observations) -> tuple[Any, Any]:
    """The penalties for each weight, if some are to be spared: those between columns that exclude each other."""
    if shape.restricted or not data.exclusions.any():
        return l1, l2
    spared = np.pad(data.exclusions, (0, shape.n_hidden))
    return np.where(spared, 0.0, l1), np.where(spared, Defaults.weak_precision / data.size, l2)
