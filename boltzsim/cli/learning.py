"""The commands that take data."""

import json
import os
from typing import Annotated, Any

from typer import Option

import boltzsim as bs
from boltzsim.cli import values
from boltzsim.cli.commands import given, note
from boltzsim.cli.options import (
    DataName,
    DataOptions,
    Method,
    ModelName,
    ModelOptions,
    RelativeTolerance,
    Rounds,
    RunOptions,
    Temperatures,
    TimeLimit,
    Tolerance,
    is_csv,
)
from boltzsim.core.errors import InputError

_CLASSES = {"rbm": "RBM", "bm": "BoltzmannMachine", "boltzmannmachine": "BoltzmannMachine", "dbn": "DBN"}

Updates = Annotated[int | None, Option(help="How many gradient updates; by default chosen from the problem's size.")]


def _second_set(reading: DataOptions, data: str, path: str | None, array: str | None, seed: int) -> Any:
    """Rows from another file, or from another array of the same one. They get their own binarising draws."""
    return None if path is None and array is None else reading.read(path or data, seed + 1, array)


def _described(path: str, rows: Any) -> str:
    return f"{path}: {rows.shape[0]:,} rows of {rows.shape[1]:,} units"


def fit(
    data: DataName,
    kT: Annotated[float, Option("--kT", "--kt", help="The temperature at which the model is to match the data.")],
    reading: DataOptions,
    run: RunOptions,
    model: Annotated[str, Option(help="rbm, bm, dbn, or a model file to go on from.")] = "rbm",
    n_hidden: Annotated[str | None, Option(metavar="N", help="Hidden units; for a DBN a list, as in 64,32.")] = None,
    method: Annotated[
        str | None, Option(help="auto (the default), cd, pcd, jumps, tempering, exact or pseudolikelihood.")
    ] = None,
    k: Annotated[int | None, Option("--k", "-k", help="Sweeps for each update.")] = None,
    updates: Updates = None,
    batch_size: Annotated[int | None, Option(help="Rows for each update.")] = None,
    chains: Annotated[int | None, Option(help="Chains for the model's side of the gradient.")] = None,
    restarts: Annotated[int | None, Option(help="Starts to train from; the best is kept.")] = None,
    learning_rate: Annotated[float | None, Option(help="The first step size.")] = None,
    optimizer: Annotated[str | None, Option(help="auto (the default), adam, momentum or lbfgs.")] = None,
    centered: Annotated[bool, Option(help="Measure each unit from its mean in the gradient.")] = True,
    l1: Annotated[float | None, Option(help="L1 penalty on the weights.")] = None,
    l2: Annotated[float | None, Option(help="L2 penalty. Without either, one is chosen on held-out rows.")] = None,
    validation: Annotated[str | None, Option(help="A data file to stop early on.")] = None,
    validation_array: Annotated[str | None, Option(help="The array to stop early on, by default in DATA.")] = None,
    time_limit: Annotated[float | None, Option(help="Seconds for the whole fit; by default there is no limit.")] = None,
    checkpoint: Annotated[str | None, Option(help="A file from which a killed fit goes on.")] = None,
) -> None:
    """Train an RBM, a Boltzmann machine or a deep belief network."""
    if run.out is not None and is_csv(run.out):
        raise InputError("a CSV file cannot hold the trained model; give --out an .h5 file")
    # A fit that goes on from a checkpoint takes its seed from there.
    resuming = checkpoint is not None and run.seed is None
    if resuming and reading.draw is not None:
        raise InputError("--draw with --checkpoint needs --seed, so that a second run draws the same rows")
    seed = run.start(data, validation)
    run.seed = None if resuming else seed
    if model.lower() not in _CLASSES and not os.path.exists(model):
        raise InputError(f"--model must be rbm, bm, dbn or a file, not {model!r}")
    start = getattr(bs, _CLASSES[model.lower()]) if model.lower() in _CLASSES else bs.read_model(model)
    if n_hidden is None and model.lower() in ("rbm", "dbn"):
        raise InputError(f"--model {model} needs --n-hidden; --model bm has no hidden units unless asked")
    layers = None if n_hidden is None else values.whole_numbers(n_hidden, "--n-hidden")
    rows = reading.read(data, seed)
    options = run.keywords(
        n_hidden=layers[0] if layers and len(layers) == 1 and model.lower() != "dbn" else layers,
        centered=centered,
        time_limit=time_limit,
        validation=_second_set(reading, data, validation, validation_array, seed),
        **given(method=method, k=k, updates=updates, batch_size=batch_size, learning_rate=learning_rate),
        **given(chains=chains, restarts=restarts, optimizer=optimizer, l1=l1, l2=l2, checkpoint=checkpoint),
    )
    if run.out is None:
        note("note: without --out, the trained model is not kept")
    trained = bs.fit(start, rows, kT=kT, **options)
    run.finish(trained, None, f"{trained[0]!r} on {_described(data, rows)}")


def likelihood(
    source: ModelName,
    data: DataName,
    kT: Temperatures,
    model_reading: ModelOptions,
    reading: DataOptions,
    run: RunOptions,
    method: Method = None,
    tol: Tolerance = None,
    time_limit: TimeLimit = None,
    rounds: Rounds = None,
) -> None:
    """The log-likelihood of data under a model, in nats a row."""
    seed = run.start(source, data)
    temperatures, model, rows = values.temperatures(kT), model_reading.read(source), reading.read(data, seed)
    options = run.keywords(tol=tol, time_limit=time_limit, **values.plan(method, rounds))
    result = bs.log_likelihood(model, rows, kT=temperatures, **options)
    run.finish(result, model, f"{source} {model!r} on {_described(data, rows)}")


def _split(rows: Any, fraction: float, seed: int) -> tuple[Any, Any]:
    """Training and test rows. The test rows are drawn at random, since files are often sorted."""
    from boltzsim.core.seeds import generator

    if not 0 < fraction < 1 or not 2 <= round(fraction * len(rows)) <= len(rows) - 2:
        raise InputError(f"--test-fraction {fraction:g} of {len(rows)} rows must leave at least 2 on each side")
    held_out = generator(seed, 1).permutation(len(rows)) < round(fraction * len(rows))
    return rows[~held_out], rows[held_out]


def compare(
    data: DataName,
    kT: Temperatures,
    reading: DataOptions,
    run: RunOptions,
    n_hidden: Annotated[int, Option(help="The BM's hidden units; the RBM gets as many parameters.")] = 0,
    test: Annotated[str | None, Option(help="A file of test rows; by default some of DATA's are held out.")] = None,
    test_array: Annotated[str | None, Option(help="The array of test rows, by default in DATA.")] = None,
    test_fraction: Annotated[float, Option(help="The share of rows to hold out.")] = 0.2,
    updates: Updates = None,
    seeds: Annotated[int | None, Option(help="Seeds to train each model with; by default 3 if that is quick.")] = None,
    fit_time_limit: Annotated[float | None, Option(help="Seconds for all the training.")] = None,
    method: Method = None,
    tol: Tolerance = None,
    rtol: RelativeTolerance = None,
    time_limit: Annotated[float | None, Option(help="Seconds for the comparison, training aside.")] = None,
) -> None:
    """Train a matched BM and RBM, and compare them.

    Both are trained at kT = 1, and then heated or cooled to each --kT and scored on held-out rows.
    """
    seed = run.start(data, test)
    temperatures, train = values.temperatures(kT), reading.read(data, seed)
    if (held_out := _second_set(reading, data, test, test_array, seed)) is None:
        train, held_out = _split(train, test_fraction, seed)
    options = run.keywords(method=method, tol=tol, rtol=rtol, time_limit=time_limit)
    _check_comparison(train, held_out, options)
    models = bs.fit_matched(
        train, kT=1.0, n_hidden=n_hidden, **run.keywords(updates=updates, seeds=seeds, time_limit=fit_time_limit)
    )
    result = bs.compare(models, held_out, kT=temperatures, **options)
    training = {"training_kT": 1.0, "training_rows": len(train), "test_rows": len(held_out)}
    result.attrs["settings"] = json.dumps(json.loads(result.attrs["settings"]) | training)
    title = f"{data}: trained at kT = 1 on {len(train):,} rows, and tested on {len(held_out):,}"
    run.finish(result, models, "\n".join([title, *(f"{name} {model!r}" for name, model in models.items())]))


def _check_comparison(train: Any, held_out: Any, options: dict[str, Any]) -> None:
    """What `compare` would refuse, found before the training and not after it."""
    import numpy as np

    from boltzsim.core.arguments import positive_number
    from boltzsim.estimates.search import Plan

    Plan.checked(options.get("method", "auto"), None, np.ones(1))
    for name in {"tol", "rtol", "time_limit"} & set(options):
        positive_number(options[name], name)
    if train.shape[1] != held_out.shape[1]:
        raise InputError(f"the test rows have {held_out.shape[1]} columns, but the training rows {train.shape[1]}")
    if hasattr(train, "columns") and hasattr(held_out, "columns") and (lacking := set(train) - set(held_out)):
        raise InputError(f"the test rows have no column {min(lacking)!r}")
