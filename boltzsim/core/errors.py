"""The exceptions and the warning that users meet."""

from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """An argument or a file cannot be used. The message names the cause."""


class MissingExtra(ImportError):
    """An optional library is not installed. The message gives the command that installs it."""


class WithheldWarning(UserWarning):
    """An estimate failed its checks, so the result holds NaN and a `reason`."""


def require_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, which the optional dependency group `extra` installs."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise MissingExtra(
            f'{package} is needed for this, and is not installed: pip install "boltzsim[{extra}]"', name=package
        ) from None
