"""The errors that commands report as one message, without a traceback."""


class InputError(ValueError):
    """Something the user gave cannot be used. Commands exit with status 2."""


class ChildError(RuntimeError):
    """A child process crashed, hung or was killed. Commands exit with status 1."""


class CallError(ChildError):
    """One call raised in a child process, which is still alive and takes further calls."""
