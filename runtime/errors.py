"""Errors whose message is written for the user."""


class SignrtError(Exception):
    """A failure with a known cause. The command line prints it without a traceback."""


class InputError(SignrtError, ValueError):
    """A file, array or setting that cannot be used."""


class BackendError(SignrtError, RuntimeError):
    """A back end that cannot start, or that failed while running."""
