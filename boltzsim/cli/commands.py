"""What makes a function a command: shared groups of options, and errors and warnings as one line each."""

import dataclasses
import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer

from boltzsim.core.errors import InputError, MissingExtra, WithheldWarning

FAILURE, BAD_INPUT, WITHHELD = 1, 2, 3


def printable(text: str) -> str:
    """Text from a file or a label, with the control characters that a terminal would act on spelled out."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def note(message: str) -> None:
    """Whatever is not the result goes to standard error, so that the result can be piped."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def given(**options: Any) -> dict[str, Any]:
    """The options that were set. The others keep the defaults of the Python call."""
    return {name: value for name, value in options.items() if value is not None}


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is a dataclass stands for its fields, each an option of its own."""
    parameters = []
    groups: dict[str, Any] = {}
    for parameter in inspect.signature(function).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
        else:
            parameters.append(parameter)
    parameters += [field for group in groups.values() for field in inspect.signature(group).parameters.values()]

    def command(**values: Any) -> None:
        try:
            with warnings.catch_warnings():
                # The table gives the reason for each withheld value.
                warnings.simplefilter("ignore", WithheldWarning)
                warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
                for name, group in groups.items():
                    values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
                function(**values)
        except BrokenPipeError:
            raise
        except (InputError, MissingExtra, OSError, MemoryError) as error:
            note(f"error: {str(error) or type(error).__name__}")
            raise typer.Exit(BAD_INPUT if isinstance(error, InputError | MissingExtra) else FAILURE) from None

    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters])
    command.__signature__ = signature  # type: ignore[attr-defined]
    return command
