"""The errors that commands report as one message, without a traceback."""


class InputError(ValueError):
    """Something the user gave cannot be used. Commands exit with status 2."""


class SearchError(RuntimeError):
    """The search cannot make an image for one sample. That counts as a failed attack, and the run goes on."""


class ChildError(RuntimeError):
    """A child process crashed, hung or was killed. Commands exit with status 1."""


class KilledError(ChildError):
    """A child process got SIGKILL, which is how a system answers a lack of memory."""


class CallError(ChildError):
    """One call raised in a child process, which is still alive and takes further calls."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, with which a scheduler ends a job. It is handled as Ctrl-C is, and commands exit with status 143."""
