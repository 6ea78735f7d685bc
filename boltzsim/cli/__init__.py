"""The `boltzsim` command. Its modules import NumPy and the rest only inside a command, so that help comes at once."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from boltzsim._version import __version__
from boltzsim.cli import files, learning, questions
from boltzsim.cli.commands import as_command

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)
for _function in (
    *(questions.logz, questions.thermo, questions.sample, questions.ground),
    *(learning.fit, learning.likelihood, learning.compare),
    *(files.show, files.plot, files.convert),
):
    app.command()(as_command(_function))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"boltzsim {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def _boltzsim(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Ising, Hopfield and Boltzmann machine models at an explicit temperature, with checked partition functions.

    A model is a file, or a built-in such as ising:32x32, glass:8x8x8 or sk:256.

    Exit status: 0 done, 2 bad input, 3 an estimate was withheld.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(arguments, prog_name="boltzsim")
