"""The commands that look at a file or turn it into another."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import boltzsim as bs
from boltzsim.cli import values
from boltzsim.cli.commands import given, note, printable
from boltzsim.cli.options import AsJson, ModelName, ModelOptions, check_output, is_csv
from boltzsim.core.errors import InputError
from boltzsim.core.storage import as_path, atomic_path, open_hdf5


def _stored(source: str, reading: ModelOptions) -> tuple[dict[str, Any], Any]:
    """The models in a file, by name, and its result or None."""
    import h5py

    from boltzsim.io.hdf5_arrays import is_foreign

    if reading != ModelOptions() or not (os.path.isfile(source) and h5py.is_hdf5(source)) or is_foreign(Path(source)):
        return {"": reading.read(source)}, None
    with open_hdf5(source) as (file, content):
        has_model = content == "model" or any(name.startswith("boltzsim_model") for name in file)
    models = bs.load(source, "model") if has_model else {}
    return models if isinstance(models, dict) else {"": models}, None if content == "model" else bs.load(
        source, "result"
    )


def show(
    source: Annotated[str, Argument(metavar="FILE", help="A stored result, a model file or a built-in.")],
    reading: ModelOptions,
    as_json: AsJson = False,
) -> None:
    """Print a stored result with its settings, or describe a model."""
    from boltzsim.cli.reports import report

    models, result = _stored(source, reading)
    described = [f"{name} {model!r}".strip() for name, model in models.items()]
    if result is not None:
        made_by = f"{result.attrs.get('kind', 'a result')}, from boltzsim {result.attrs.get('boltzsim_version', '')}"
        settings = [f"settings: {result.attrs['settings']}"] if "settings" in result.attrs else []
        report(result, "\n".join([f"{source}: {made_by}", *described, *settings]), as_json=as_json, states=False)
    elif as_json:
        sizes = ("n_units", "n_visible", "n_hidden")
        facts = [
            {"model": name or source, "class": type(model).__name__}
            | {size: getattr(model, size) for size in sizes if hasattr(model, size)}
            for name, model in models.items()
        ]
        print(json.dumps(facts))
    else:
        print("\n".join(printable(f"{source} {line}") for line in described))


def plot(
    source: Annotated[str, Argument(metavar="FILE", help="A stored result or fit, or a model.")],
    reading: ModelOptions,
    out: Annotated[
        str | None, Option("--out", "-o", help="A .png, .pdf or .svg file; by default FILE as .png.")
    ] = None,
    variables: Annotated[str | None, Option(help="The panels, as in energy,heat_capacity.")] = None,
    x: Annotated[str | None, Option("--x", help="The dimension along the horizontal axis; kT by default.")] = None,
    average: Annotated[str | None, Option(help="Dimensions to average over, such as a scan's disorder.")] = None,
    rows: Annotated[str | None, Option(help="A dimension whose values get a row of panels each.")] = None,
    shape: Annotated[str | None, Option(help="The shape of a state or a filter as an image, as in 28x28.")] = None,
    dpi: Annotated[int, Option(min=10, max=1200, help="Dots an inch.")] = 150,
) -> None:
    """Draw the figure that suits a stored result."""
    from matplotlib.backend_bases import FigureCanvasBase

    if out is None:
        out = f"{os.path.splitext(source)[0]}.png"
        if os.path.exists(out):
            raise InputError(f"{out} exists; to replace it, pass --out {out}")
    if (format := Path(out).suffix[1:].lower()) not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"--out must name a figure, such as a .png, .pdf or .svg file, not {out!r}")
    check_output(out, source)
    models, result = _stored(source, reading)
    options = given(
        variables=variables and variables.split(","),
        average=average and average.split(","),
        shape=shape and tuple(values.whole_numbers(shape, "--shape", "x")),
    )
    figure = bs.plot(models.get("", models) if result is None else result, x=x, rows=rows, **options)
    with atomic_path(out) as temporary:
        figure.savefig(temporary, format=format, dpi=dpi)
    note(f"wrote {out}")


def convert(
    source: ModelName,
    reading: ModelOptions,
    target: Annotated[str | None, Argument(metavar="OUTPUT", help="The file to write; .gz packs it.")] = None,
    to: Annotated[
        str | None, Option(help="h5, qubo, biqmac, maxcut, ising, coo, coo-spin, coo-binary, json, bqm, npz or csv.")
    ] = None,
    out: Annotated[str | None, Option("--out", "-o", help="The same as OUTPUT.")] = None,
    drop_offset: Annotated[
        bool, Option("--drop-offset", help="Leave out the offset, which shifts every energy.")
    ] = False,
) -> None:
    """Write a model in another format, or a stored result as CSV."""
    if (target is None) == (out is None):
        raise InputError("name one file to write, as in: boltzsim convert model.uai model.h5")
    target = str(target or out)
    check_output(target, source)
    if to == "csv" or (to is None and is_csv(target)):
        bs.to_csv(bs.load(source, "result"), target)
    else:
        from boltzsim.io.write_model import format_to_write

        format = format_to_write(as_path(target), to)
        bs.write_model(reading.read(source), target, format, drop_offset=drop_offset)
    note(f"wrote {target}")
