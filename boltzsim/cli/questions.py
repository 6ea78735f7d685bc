"""The commands that ask about one model."""

from typing import Annotated, Any

from typer import Option

import boltzsim as bs
from boltzsim.cli import values
from boltzsim.cli.options import (
    Method,
    ModelName,
    ModelOptions,
    RelativeTolerance,
    Rounds,
    RunOptions,
    Temperatures,
    TimeLimit,
    Tolerance,
)
from boltzsim.core.errors import InputError

Starts = Annotated[str | None, Option(help="A data file of states to look for phases from.")]
Clamp = Annotated[str | None, Option(help="Units to hold fixed, as in 0=1,5=-1.")]


def _given(model: Any, starts: str | None, clamp: str | None = None) -> dict[str, Any]:
    return {"starts": starts and bs.read_data(starts), "clamp": clamp and values.clamp(clamp, model)}


def logz(
    source: ModelName,
    kT: Temperatures,
    reading: ModelOptions,
    run: RunOptions,
    method: Method = None,
    tol: Tolerance = None,
    time_limit: TimeLimit = None,
    rounds: Rounds = None,
    starts: Starts = None,
) -> None:
    """ln Z and the free energy: exact, checked, or withheld."""
    run.start(source, starts)
    temperatures, model = values.temperatures(kT), reading.read(source)
    options = run.keywords(tol=tol, time_limit=time_limit, **values.plan(method, rounds), **_given(model, starts))
    run.finish(bs.log_z(model, kT=temperatures, **options), model, f"{source} {model!r}")


def thermo(
    source: ModelName,
    kT: Temperatures,
    reading: ModelOptions,
    run: RunOptions,
    method: Method = None,
    rtol: RelativeTolerance = None,
    time_limit: TimeLimit = None,
    rounds: Rounds = None,
    correlations: Annotated[
        bool, Option("--correlations", help="Add all pair correlations to --json and --out.")
    ] = False,
    clamp: Clamp = None,
    starts: Starts = None,
) -> None:
    """Energy, entropy, heat capacity and magnetization, with errors."""
    run.start(source, starts)
    temperatures, model = values.temperatures(kT), reading.read(source)
    options = run.keywords(
        rtol=rtol,
        time_limit=time_limit,
        correlations=correlations,
        **values.plan(method, rounds),
        **_given(model, starts, clamp),
    )
    run.finish(bs.thermodynamics(model, kT=temperatures, **options), model, f"{source} {model!r}")


def sample(
    source: ModelName,
    kT: Temperatures,
    n: Annotated[int, Option("--n", "-n", help="How many states to draw.")],
    reading: ModelOptions,
    run: RunOptions,
    clamp: Clamp = None,
    method: Annotated[str | None, Option(help="auto (the default), exact, sampling, gibbs, ais or tempering.")] = None,
    time_limit: TimeLimit = None,
    rounds: Rounds = None,
    starts: Starts = None,
) -> None:
    """Draw states that are close to independent. Without --out they are printed as CSV."""
    run.start(source, starts)
    temperatures, model = values.temperatures(kT), reading.read(source)
    options = run.keywords(time_limit=time_limit, **values.plan(method, rounds), **_given(model, starts, clamp))
    run.finish(bs.sample(model, kT=temperatures, n=n, **options), model, f"{source} {model!r}")


def ground(
    source: ModelName,
    reading: ModelOptions,
    run: RunOptions,
    time_limit: TimeLimit = None,
    target: Annotated[float | None, Option(help="Stop at this energy or below.")] = None,
    target_cut: Annotated[float | None, Option(help="For a max-cut file: stop at this cut.")] = None,
    method: Annotated[str | None, Option(help="auto (the default), exact or annealing.")] = None,
    rounds: Rounds = None,
) -> None:
    """The lowest energy and its state, or a graph's largest cut."""
    run.start(source)
    is_graph = reading.format == "maxcut"
    if target_cut is not None and (target is not None or not is_graph):
        raise InputError("--target-cut is for --format maxcut, in place of --target")
    model = reading.read(source)
    # In the file's own sign, E = Σ w s s and the cut is (Σ w - E) / 2.
    sign = -1 if reading.negate else 1
    total_weight = -sign * model.couplings.sum() / 2 if is_graph else 0
    if target_cut is not None:
        target = sign * (total_weight - 2 * target_cut)
    result = bs.ground_state(model, **run.keywords(time_limit=time_limit, target=target, **values.plan(method, rounds)))
    in_file = sign * float(result["energy"])
    if is_graph:
        result["cut"] = ((), (total_weight - in_file) / 2, {"long_name": "weight of the cut"})
    elif reading.negate:
        result["maximum"] = ((), in_file, {"long_name": "largest value found, in the file's own sign"})
    run.finish(result, model, f"{source} {model!r}")
