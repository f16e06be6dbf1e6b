"""The parent's side: start a child process around one object and call its methods."""

import collections
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, Self, cast

from coevo_jax.errors import CallError, ChildError, InputError

# The child imports what the parent would, wherever the parent found it.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from coevo_jax.processes.child import serve; serve()"
_ERRORS: dict[str, type[Exception]] = {"input": InputError, "os": OSError, "call": CallError}
_LAST_LINES = 20


class Child:
    """An instance of the class `target` (`MODULE:NAME`) that lives in a process of its own. Use it in `with`.

    Args:
        target: The class to build.
        arguments: Its keyword arguments. These, like those of calls and all results, travel as JSON.
        title: What error messages call the process.
        environment: Variables to set for it.
        timeout: Seconds of silence after which it counts as hung.
    """

    def __init__(
        self,
        target: str,
        arguments: Mapping[str, Any],
        *,
        title: str,
        environment: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> None:
        self._title, self._timeout = title, timeout
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **(environment or {})},
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops the child.
        )
        self._requests = cast(IO[str], self._process.stdin)
        self._replies: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._last_lines: collections.deque[str] = collections.deque(maxlen=_LAST_LINES)
        _pump(cast(IO[str], self._process.stdout), self._replies.put)
        self._log_reader = _pump(cast(IO[str], self._process.stderr), self._last_lines.append)
        try:
            self.call(target, arguments)
        except BaseException:
            self.close()
            raise

    def call(
        self,
        method: str,
        arguments: Mapping[str, Any] | None = None,
        on_event: Callable[[dict[str, Any]], None] = lambda event: None,
    ) -> Any:
        """Call a method and return its result. What it passes to `emit` on the way goes to `on_event`."""
        with contextlib.suppress(BrokenPipeError):  # A dead child is reported below, with its last lines.
            print(json.dumps({"method": method, "arguments": arguments or {}}), file=self._requests, flush=True)
        while "event" in (reply := self._receive()):
            on_event(reply["event"])
        if "error" in reply:
            raise _ERRORS[reply["error"]](reply["message"])
        return reply["result"]

    def close(self) -> None:
        """End the process and wait for it, so that its memory, on a GPU too, is free."""
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _receive(self) -> dict[str, Any]:
        try:
            line = self._replies.get(timeout=self._timeout)
        except queue.Empty:
            raise self._failure(f"gave no answer for {self._timeout:g} s") from None
        if line.endswith("\n"):
            return cast(dict[str, Any], json.loads(line))
        status = self._process.wait()
        if status == -signal.SIGKILL:
            raise self._failure("was killed, most likely for lack of memory")
        raise self._failure(f"ended with status {status}")

    def _failure(self, what: str) -> ChildError:
        self.close()
        self._log_reader.join(timeout=2)
        log = "".join(self._last_lines).rstrip()
        return ChildError(f"{self._title} {what}" + (f". Its last lines:\n{log}" if log else ""))


def _pump(stream: IO[str], sink: Callable[[str], None]) -> threading.Thread:
    """Hand each line of `stream` to `sink` in the background, and an empty string at its end."""

    def copy(lines: Iterable[str]) -> None:
        with stream:
            for line in lines:
                sink(line)
        sink("")

    thread = threading.Thread(target=copy, args=(stream,), daemon=True)
    thread.start()
    return thread
