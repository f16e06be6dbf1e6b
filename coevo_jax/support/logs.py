"""Where the output of child processes goes: into a run's log and, on request, to the terminal."""

import contextlib
import contextvars
import datetime
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from coevo_jax.errors import CallError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Log:
    """Takes text from any thread. Text is held in memory until `keep_in` names the file to append it to."""

    def __init__(self, *, quiet: bool = False, verbose: bool = False) -> None:
        self.quiet, self.verbose = quiet, verbose
        self.path: Path | None = None
        self._held: list[str] = []
        self._lock = threading.Lock()

    def keep_in(self, path: Path) -> None:
        self.path = path
        self._store("")

    def begin(self, title: str) -> None:
        """Mark where a child's output starts."""
        self._store(f"--- {datetime.datetime.now().astimezone():%Y-%m-%d %H:%M:%S %z}: {title}\n")

    def write(self, text: str) -> None:
        self._store(text)
        if self.verbose:
            print(harmless(text), end="", file=sys.stderr, flush=True)

    def note(self, line: str) -> None:
        """Tell the user, and keep that too."""
        self._store(line + "\n")
        if not self.quiet:
            print(harmless(line), file=sys.stderr, flush=True)

    def show_held(self) -> None:
        """Print what has reached neither a file nor the terminal."""
        if not self.verbose:
            print(harmless("".join(self._held)), end="", file=sys.stderr, flush=True)

    def _store(self, text: str) -> None:
        with self._lock:
            self._held.append(text)
            if self.path:
                # The run's own writes report a full disk. This one must not leave a child blocked on its pipe.
                with contextlib.suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as file:
                    file.writelines(self._held)
                self._held.clear()


_current: contextvars.ContextVar[Log | None] = contextvars.ContextVar("log", default=None)


@contextlib.contextmanager
def recording(*, quiet: bool, verbose: bool) -> Iterator[Log]:
    """One log for all children that start inside the block."""
    token = _current.set(log := Log(quiet=quiet, verbose=verbose))
    try:
        yield log
    except CallError:
        log.show_held()  # As after a failed conversion: there is no run folder yet for the traceback.
        raise
    finally:
        _current.reset(token)


def current() -> Log:
    """The log of the enclosing `recording`, or else one that has no file."""
    return _current.get() or Log()


def note(line: str) -> None:
    current().note(line)


def harmless(text: str) -> str:
    """The text without the characters that would steer a terminal."""
    return _CONTROL.sub("?", text)
