"""Errors whose message is written for the user."""


class SignrtError(Exception):
    """A failure with a known cause. The command line prints it without a traceback."""


class InputError(SignrtError, ValueError):
    """A file, array or setting that cannot be used."""


class OptionError(InputError):
    """An option or setting that is wrong whatever the inputs hold. The command line exits with 2 for it."""


class BackendError(SignrtError, RuntimeError):
    """A back end that cannot start, or that failed while running."""
