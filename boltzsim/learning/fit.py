"""`fit`: train an RBM, a Boltzmann machine or a deep belief network."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import expit

from boltzsim.checkpoints import Checkpoint
from boltzsim.core import results
from boltzsim.core.arguments import one_temperature, whole_number
from boltzsim.core.clock import Deadline
from boltzsim.core.errors import InputError, WithheldWarning
from boltzsim.core.limits import require_memory
from boltzsim.core.progress import progress_bar
from boltzsim.core.results import Fit
from boltzsim.core.storage import PathLike
from boltzsim.core.threads import Workers, serial_blas
from boltzsim.learning.huge_terms import reduced
from boltzsim.learning.layer_fit import fit_layer
from boltzsim.learning.observations import Observations
from boltzsim.learning.parameters import Parameters
from boltzsim.learning.provenance import of_history, remember
from boltzsim.learning.report import Report, infinite_couplings
from boltzsim.learning.settings import Settings, resolve
from boltzsim.learning.training import CURVES, UPDATE, Trainer, TrainingRun, TrainingTask, share_of
from boltzsim.models import DBN, RBM, BoltzmannMachine
from boltzsim.models.data import binary_rows, matching_rows
from boltzsim.models.names import by_name, split_names, with_hidden_labels

_LARGEST_WEIGHT = 1e5  # in units of kT; training is in float32
_LIFTS = 4
_BYTES_PER_WEIGHT = 400  # L-BFGS's memory, or Adam's with the models of all trials


def fit(
    model: Any,
    data: Any,
    *,
    kT: float,
    n_hidden: int | Sequence[int] | None = None,
    method: str = "auto",
    k: int | None = None,
    updates: int | None = None,
    batch_size: int | None = None,
    chains: int | None = None,
    optimizer: str = "auto",
    learning_rate: float | None = None,
    centered: bool = True,
    l1: float | None = None,
    l2: float | None = None,
    restarts: int | None = None,
    validation: Any = None,
    sample_weight: ArrayLike | None = None,
    time_limit: float | None = None,
    checkpoint: PathLike | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Train a model so that its visible units follow the rows of `data` (0/1 or ±1) at `kT`.

    `model` is `RBM`, `BoltzmannMachine` (no hidden units by default), `DBN` (with a list for `n_hidden`; trained
    greedily, layer by layer), or one of their instances to go on from. Returns the named pair `(model, history)`.

    `method` gives the model's side of the gradient: "exact"; `chains` chains that make `k` sweeps an update, started
    from the batch ("cd"), persistent ("pcd"), persistent with jumps between modes ("jumps") or
    tempered ("tempering"); or "pseudolikelihood", with no hidden units. "auto" chooses by size.

    `optimizer` is "adam" or "momentum", whose `learning_rate` falls to 0 over `updates` steps on `batch_size`
    rows each, or "lbfgs", the default for exact gradients, which stops when it has converged. `centered` measures
    units from their means. `restarts` trains from several starts and keeps the best.

    The objective is the mean log-likelihood minus l1 Σ|w| + l2 Σw² / 2, over the couplings w in units of kT. If neither
    is given, one of them is chosen on held-out rows where the data are scarce. Both are 0 or nearly so where they are
    plentiful, or are patterns to learn: up to 8 rows, rows that all repeat often, or a symmetric set such as bars and
    stripes. With `validation` rows, the model that scores best on them is kept, and training stops once it overfits.
    Whole `sample_weight`s count as repeats of their rows.

    `time_limit`, in seconds, shortens a fit that would take longer, and lets one that has not converged go on. Without
    it, nothing depends on the clock. With `checkpoint`, a file, a run that was killed goes on to the same result.

    The model is verified without its training chains, and is never worse than independent units. `history` holds the
    curves along `update`, and the report: `status` ("converged", "imprecise", or "failed" with a warning), `reason`,
    `converged`, `method_used`, `l1`, `l2`, `best_update`, and `moment_gap`, the largest difference between a mean or
    mean product of the data and the model's.
    """
    kT, deadline = one_temperature(kT), Deadline(np.inf if time_limit is None else time_limit)
    options = Settings(method, optimizer, updates, learning_rate, k, batch_size, chains, centered, l1, l2, restarts)
    options = options.checked()
    is_fresh = isinstance(model, type)
    if not issubclass(model if is_fresh else type(model), RBM | BoltzmannMachine | DBN):
        raise InputError(
            f"fit trains RBM, BoltzmannMachine or DBN (the class, or an instance), not {model!r}. For an Ising model, "
            "fit a BoltzmannMachine and call its to_ising()"
        )
    if is_fresh:
        rows, labels = binary_rows(data)
    else:
        names = model.names(slice(model.n_visible))
        rows, labels = matching_rows(data, names), None if isinstance(names, range) else tuple(names)
    shapes = shapes_of(model, rows.shape[1], n_hidden)
    if len(axes := split_names(data)[1]) == 2 and axes[0] is not None:
        sample_weight = by_name(sample_weight, axes[0], "sample_weight")
    train = Observations.of(rows, sample_weight)
    held = (
        None
        if validation is None
        else Observations.of(matching_rows(validation, labels or range(rows.shape[1]), "validation"))
    )
    for shape in shapes:
        resolve(options, shape, train, is_fresh=is_fresh)
    starts = [None] * len(shapes) if is_fresh else model.rbms if isinstance(model, DBN) else [model]
    is_deep = issubclass(model if is_fresh else type(model), DBN)
    asked = {"kT": kT, "n_hidden": [shape.n_hidden for shape in shapes] if is_deep else shapes[0].n_hidden}
    asked |= asdict(options)
    identity = {"model": model.__name__ if is_fresh else model, "data": rows, "weights": train.weights}
    identity |= {"counts": train.counts, "validation": held and [held.rows, held.counts]}
    stored = Checkpoint(checkpoint, asked | identity, seed)

    layers: list[Any] = []
    outcomes: list[tuple[TrainingRun, Report]] = []
    first_data, first_labels = train, labels
    with Workers(threads) as workers, progress_bar(progress, "fit") as shown, serial_blas:
        trainer = Trainer(stored, workers, shown)
        for layer, (shape, start) in enumerate(zip(shapes, starts, strict=True)):
            if layer:
                below, rng = outcomes[-1][0].parameters, trainer.rng(layer, _LIFTS)
                train, held, labels = _lifted(train, below, rng), held and _lifted(held, below, rng), None
            task = TrainingTask(shape, train, held, None if start is None else _start(start, kT, train), is_fresh)
            own_time = share_of(deadline, 1 / (len(shapes) - layer))
            run, report = trainer.layer(
                layer, shape, partial(fit_layer, trainer, task, options, labels, layer, own_time)
            )
            outcomes.append((run, Report(*report)))
            names = with_hidden_labels(labels, shape.n_hidden) if start is None else start.labels
            layers.append(
                run.parameters.model(kT, names, 0.0 if start is None else reduced(start, np.array(kT)).excess)
            )
    if not (l1 or l2 or shapes[0].n_hidden) and (infinite := infinite_couplings(shapes[0], first_data, first_labels)):
        is_penalised = outcomes[0][1].l1 or outcomes[0][1].l2
        warnings.warn(f"{infinite}; {'the penalty sets' if is_penalised else 'pass l2 to set'} its size", stacklevel=2)
    result = Fit(
        DBN(layers) if is_deep else layers[0],
        _history(outcomes, is_deep, stored.seed, asked | {"time_limit": time_limit}),
    )
    remember(result.model, provenance := of_history(result.history))
    if provenance.status == results.FAILED:
        warnings.warn(f"the fit of {result.model!r} failed: {provenance.reason}", WithheldWarning, stacklevel=2)
    return result


def shapes_of(model: Any, n_visible: int, n_hidden: Any) -> list[Parameters]:
    """Blank parameters for each layer."""
    if isinstance(model, DBN | RBM | BoltzmannMachine):
        sizes = [layer.n_hidden for layer in (model.rbms if isinstance(model, DBN) else [model])]
        if n_hidden is not None and np.ravel(n_hidden).tolist() != sizes:
            raise InputError(f"n_hidden is {n_hidden!r}, but the model to go on from is {model!r}; leave it out")
        restricted = not isinstance(model, BoltzmannMachine)
    elif issubclass(model, DBN):
        if np.ndim(n_hidden) != 1 or len(n_hidden) == 0:
            raise InputError(f"a DBN needs the size of each hidden layer, as in n_hidden=[16, 8], not {n_hidden!r}")
        sizes, restricted = [whole_number(size, "each of n_hidden") for size in n_hidden], True
    else:
        restricted = issubclass(model, RBM)
        sizes = [whole_number(0 if n_hidden is None and not restricted else n_hidden, "n_hidden", int(restricted))]
    pairs = list(zip([n_visible, *sizes], sizes, strict=False))
    n_weights = sum(below * above if restricted else (below + above) ** 2 for below, above in pairs)
    require_memory(_BYTES_PER_WEIGHT * n_weights, f"training {n_weights:,} weights", "use fewer units")
    return [Parameters.blank(below, above, restricted) for below, above in pairs]


def _start(model: RBM | BoltzmannMachine, kT: float, data: Observations) -> Parameters:
    """The parameters to go on from. A bias that fixes its unit is cut down for training, and put back after it."""
    smaller = reduced(model, np.array(kT))
    if smaller.log_factors(data.rows, kT).any():
        raise InputError("a huge bias of the model forbids rows of the data, and no training can undo it; lower it")
    if abs(model.weights).max() / _LARGEST_WEIGHT > kT:
        raise InputError(f"training would lose the digits beside a weight of over {_LARGEST_WEIGHT:.0e} kT; lower it")
    return Parameters.of(smaller.model, kT)


def _lifted(data: Observations, below: Parameters, rng: np.random.Generator) -> Observations:
    """Draws of the hidden layer: the data on which the next RBM raises the network's likelihood bound."""

    def hidden(rows: np.ndarray) -> np.ndarray:
        on = expit(rows @ below.weights + below.biases[below.right])
        return (rng.random(on.shape) < on).view(np.int8)

    return data.redrawn(hidden)


def _history(outcomes: list[tuple[TrainingRun, Report]], is_deep: bool, seed: int, asked: dict[str, Any]) -> xr.Dataset:
    runs, reports = zip(*outcomes, strict=True)
    layers = np.concatenate([np.full(len(run.records), layer) for layer, run in enumerate(runs)])
    firsts = np.cumsum([0, *(run.records[-1, UPDATE] + 1 for run in runs)])
    updates, *curves = np.concatenate([run.records for run in runs]).T
    variables: dict[str, Any] = {
        name: (("update",), curve) for name, curve in zip(CURVES[1:], curves, strict=True) if not np.isnan(curve).all()
    }
    coords: dict[str, Any] = {"update": (("update",), (updates + firsts[layers]).astype(np.int64))}
    for name, values in zip(Report._fields, zip(*reports, strict=True), strict=True):
        variables[name] = (("layer",), values) if is_deep else ((), values[0])
    if is_deep:
        coords |= {"layer": (("layer",), np.arange(len(runs))), "trained_layer": (("update",), layers)}
    return results.build("fit", variables, coords=coords, kT=np.array(asked["kT"]), seed=seed, settings=asked)
