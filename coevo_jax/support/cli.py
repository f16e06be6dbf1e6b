"""What all commands share: argument parsing, the console and exit statuses."""

import io
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import tyro
from rich.console import Console

from coevo_jax import __version__
from coevo_jax.errors import ChildError, InputError, Terminated

FAILED = 1
BAD_INPUT = 2
SOME_SAMPLES_FAILED = 3
INTERRUPTED = 130
TERMINATED = 143

Repeated = tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]]


def repeated(metavar: str) -> object:
    """Describe a `Repeated` option, which takes several values and may itself be given several times."""
    return tyro.conf.arg(metavar=f"{metavar} [{metavar} ...]", help_behavior_hint="")


def console() -> Console:
    """Standard output, on which users' text stays text: no markup, emoji codes or highlighting."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def parse(arguments: Any, words: Sequence[str]) -> Any:
    """An instance of the dataclass `arguments`."""
    return tyro.cli(arguments, args=words, config=(tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff))


def main(
    arguments: Any,
    command: Callable[[Any], int],
    argv: Sequence[str] | None = None,
    completed: Callable[[list[str]], list[str]] = list,
) -> NoReturn:
    """Parse the `completed` command line, call `command` with that and exit with its status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the terminal cannot show is no reason to stop.
    if "--version" in words:
        print(f"coevo_jax {__version__}")
        sys.exit(0)
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        status = command(parse(arguments, completed(words)))
    except (InputError, ChildError, OSError) as error:
        status = BAD_INPUT if isinstance(error, InputError) else FAILED
        print(f"error: {error}", file=sys.stderr)
    except KeyboardInterrupt as stop:
        status = TERMINATED if isinstance(stop, Terminated) else INTERRUPTED
        print("interrupted; finished samples are kept, and the same command goes on", file=sys.stderr)
    finally:
        signal.signal(signal.SIGTERM, before)
    sys.exit(status)


def _terminate(*arguments: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the cleaning up short.
    raise Terminated
