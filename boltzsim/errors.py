"""The exception and the warning that users meet."""


class InputError(ValueError):
    """An argument or a file cannot be used. The message names the cause."""


class WithheldWarning(UserWarning):
    """An estimate failed its checks, so the result holds NaN and a `reason`."""
