"""Options that several commands share, and the reading and writing that they direct."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import boltzsim as bs
from boltzsim.cli import values
from boltzsim.cli.commands import WITHHELD, given, note
from boltzsim.core.errors import InputError
from boltzsim.core.storage import as_path, check_writable

HDF5_SUFFIXES = (".h5", ".hdf5", ".nc", "")

ModelName = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A file, or a built-in: ising:32x32, glass:8x8x8, sk:256, with options as in glass:8x8,seed=3,field=0.1.",
    ),
]
DataName = Annotated[
    str, Argument(metavar="DATA", help="A table of 0/1 or ±1, or a .npy, .npz, .mat, .h5, .mtx or IDX file.")
]
Temperatures = Annotated[
    str, Option("--kT", "--kt", metavar="KT", help="One temperature, a list (1,2,3) or START:STOP:COUNT (1:4:31).")
]
Method = Annotated[str | None, Option(help="auto (the default), exact, sampling, ais, tempering or integration.")]
Tolerance = Annotated[float | None, Option(help="The error of ln Z to reach, in nats; 0.05 by default.")]
RelativeTolerance = Annotated[
    float | None, Option(help="The heat capacity's relative error to reach; 0.01 by default.")
]
TimeLimit = Annotated[float | None, Option(help="Seconds for the whole call, compilation aside.")]
Rounds = Annotated[
    str | None, Option(metavar="N", help="With --method and --seed, repeats a run; both take a list, one for each kT.")
]
AsJson = Annotated[bool, Option("--json", help="Print a JSON list, with an object for each kT and model.")]


def check_output(path: str, *inputs: str | None) -> None:
    """Refuse, before any work, a file that cannot be written or that the command reads."""
    target = check_writable(path)
    for source in map(as_path, filter(None, inputs)):
        if target.exists() and os.path.exists(source) and target.samefile(source):
            raise InputError(f"{path} is an input of this command, and would be lost; give the output another name")


def is_csv(path: str) -> bool:
    return path.lower().endswith((".csv", ".csv.gz"))


@dataclass
class ModelOptions:
    format: Annotated[
        str | None,
        Option(
            "--format",
            "--from",
            help="The model file's format; edge lists need maxcut, biqmac, ising, coo-spin or coo-binary.",
        ),
    ] = None
    negate: Annotated[bool, Option("--negate", help="Change the sign of every energy in the file.")] = False
    evidence: Annotated[str | None, Option(help="A UAI evidence file, or 'none'; by default MODEL.evid.")] = None
    name: Annotated[str | None, Option(help="Which model of an HDF5 file, or update of an rbms checkpoint.")] = None

    def read(self, source: str) -> Any:
        if os.path.exists(source) or not values.is_built_in(source):
            evidence = False if self.evidence == "none" else self.evidence
            return bs.read_model(source, self.format, negate=self.negate, evidence=evidence, name=self.name)
        if self != ModelOptions():
            raise InputError(f"--format, --negate, --evidence and --name are for files, and {source} is a built-in")
        return values.built_in(source)


@dataclass
class DataOptions:
    array: Annotated[str | None, Option(help="Which array of a .npz, .mat or .h5 data file.")] = None
    orientation: Annotated[str | None, Option(help="Whether the samples are the file's rows or columns.")] = None
    threshold: Annotated[float | None, Option(help="Binarise: 1 above this level.")] = None
    draw: Annotated[float | None, Option(metavar="MAX", help="Binarise: 1 with the probability level / MAX.")] = None
    drop: Annotated[list[str] | None, Option(help="Leave out a column, by name or number from 1; repeatable.")] = None
    header_line: Annotated[int | None, Option(help="The line of the column names, or 0 for none.")] = None
    skip_lines: Annotated[int | None, Option(help="Lines at the top to pass over, if they look like data.")] = None
    encoding: Annotated[str | None, Option(help="The encoding of a text file; UTF-8 by default.")] = None

    def read(self, path: str, seed: int, array: str | None = None) -> Any:
        return bs.read_data(path, seed=seed, **given(**asdict(self)) | given(array=array))


@dataclass
class RunOptions:
    seed: Annotated[int | None, Option(help="Seed of the random numbers; by default one is drawn and shown.")] = None
    threads: Annotated[int | None, Option(help="Threads to use; by default one for each core.")] = None
    progress: Annotated[
        bool | None, Option("--progress/--no-progress", help="The progress bar; by default shown in a terminal.")
    ] = None
    out: Annotated[str | None, Option("--out", "-o", help="Store the result and model (.h5), or a table (.csv).")] = (
        None
    )
    json: AsJson = False

    def start(self, *inputs: str | None) -> int:
        """Check the output, and settle the seed. Commands call this first, with the files that they read."""
        from boltzsim.core.seeds import resolve_seed

        if self.out is not None:
            if not is_csv(self.out) and Path(self.out).suffix.lower() not in HDF5_SUFFIXES:
                raise InputError(f"--out must name an .h5 or a .csv file, not {self.out!r}")
            check_output(self.out, *inputs)
        self.seed = resolve_seed(self.seed)
        return self.seed

    def keywords(self, **options: Any) -> dict[str, Any]:
        return given(seed=self.seed, threads=self.threads, progress=self.progress, **options)

    def finish(self, result: Any, model: Any, title: str) -> None:
        """Store and print a result, or a fit if `model` is None, and exit with 3 if any of it was withheld."""
        from boltzsim.cli.reports import is_withheld, report

        dataset = result if model is not None else result[1]
        try:
            if self.out is not None:
                bs.to_csv(dataset, self.out) if is_csv(self.out) else bs.save(result, self.out, model=model)
        finally:
            # A full disk must not cost the numbers as well.
            report(dataset, title, as_json=self.json, states=self.out is None)
        if self.out is not None:
            note(f"wrote {self.out}")
        if is_withheld(dataset):
            raise Exit(WITHHELD)
