"""Progress on standard error: a bar on a terminal, plain lines in a log file."""

import datetime
import math
import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 10


def inform(line: str, quiet: bool = False) -> None:
    if not quiet:
        print(line, file=sys.stderr, flush=True)


class Meter:
    """Shows how much of `total` is done, a note and the time left. Use it in `with`.

    The rate is taken from the first update on, so loading and compiling do not distort the time left.
    """

    def __init__(self, title: str, total: float, *, quiet: bool = False) -> None:
        self._title, self._total = title, total
        self._console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False)
        self._bar = Progress(
            TextColumn(title.replace("{", "{{").replace("}", "}}"), markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            disable=quiet or not self._console.is_terminal,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting", total=total)
        self._first: tuple[float, float] | None = None
        self._last_line = -math.inf

    def update(self, done: float, note: str) -> None:
        now = time.monotonic()
        began, done_then = self._first = self._first or (now, done)
        if done_then < done < self._total:
            left = (now - began) * (self._total - done) / (done - done_then)
            note += f", {datetime.timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=done, description=note)
        if self._bar.disable and (now - self._last_line >= _SECONDS_BETWEEN_LINES or done >= self._total):
            self._last_line = now
            self.inform(f"{self._title}: {note}")

    def inform(self, line: str) -> None:
        """Print a line that stays, above the bar."""
        self._console.print(line, soft_wrap=True)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
