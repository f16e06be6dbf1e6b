"""The parent's side: start a child process around one object and call its methods."""

import collections
import contextlib
import json
import queue
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from coevo_jax.errors import CallError, ChildError, InputError, KilledError, Terminated
from coevo_jax.support import logs
from coevo_jax.support.child import GREETING
from coevo_jax.support.launching import HeadStart, end, launch

_ERRORS: dict[str, type[Exception]] = {"input": InputError, "os": OSError, "call": CallError}
_LAST_LINES = 20
_LINE_LENGTH = 500


class Child(contextlib.AbstractContextManager["Child"]):
    """An instance of the class `target` (`MODULE:NAME`) that lives in a process of its own. Use it in `with`.

    Args:
        target: The class to build.
        arguments: Its keyword arguments. These, like those of calls and all results, travel as JSON.
        title: What error messages call the process.
        environment: Variables to set for it.
        timeout: Seconds of silence after which it counts as hung.
        python: Another interpreter to run it, which need not have this package or its dependencies.
        paths: Folders in which that interpreter looks for modules first.
        head_start: Has a process to use in place of a new one. It was started with the same `environment`.
    """

    def __init__(
        self,
        target: str,
        arguments: Mapping[str, Any],
        *,
        title: str,
        environment: Mapping[str, str] | None = None,
        timeout: float | None = None,
        python: Path | None = None,
        paths: Sequence[Path] = (),
        head_start: HeadStart | None = None,
    ) -> None:
        self._title, self._timeout, self.closed = title, timeout, False
        self._output = logs.current()
        self._output.begin(title)
        self._process = (head_start and head_start.take()) or launch(environment, python, paths)
        self._requests = cast(IO[str], self._process.stdin)
        self._replies: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._last_lines: collections.deque[str] = collections.deque(maxlen=_LAST_LINES)
        _in_background(self._read_replies, self._process.stdout)
        self._log_reader = _in_background(self._read_log, self._process.stderr)
        try:
            self.call(target, arguments)
        except CallError as error:
            raise self._failure(f"could not start ({error})") from None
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
        # Sent from a thread, so that the timeout also covers a child that is too hung to read.
        _in_background(self._send, json.dumps({"method": method, "arguments": arguments or {}}) + "\n")
        while "result" not in (reply := self._receive()):
            if "event" in reply:
                on_event(reply["event"])
            elif "note" in reply:
                self._output.note(reply["note"])
            else:
                log = f" (the traceback is in {self._output.path})" if reply["traced"] and self._output.path else ""
                raise _ERRORS[reply["error"]](reply["message"] + log)
        return reply["result"]

    def close(self) -> None:
        """End the process, as `launching.end` does."""
        if self.closed:
            return
        self.closed = True
        end(self._process)
        self._log_reader.join(timeout=2)
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError, ValueError):  # `_receive` reports a dead child, with its last lines.
            self._requests.write(line)
            self._requests.flush()

    def _read_replies(self, stream: IO[str]) -> None:
        with stream:
            while (line := stream.readline()) not in (GREETING, ""):
                if line.strip():
                    self._log(line)
            for line in stream:
                self._replies.put(line)
        self._replies.put("")

    def _read_log(self, stream: IO[str]) -> None:
        with stream:
            while line := stream.readline(_LINE_LENGTH):
                self._log(line)

    def _log(self, line: str) -> None:
        self._output.write(line)
        if line.strip():
            self._last_lines.append(logs.harmless(line[:_LINE_LENGTH].rstrip()))

    def _receive(self) -> dict[str, Any]:
        try:
            line = self._replies.get(timeout=self._timeout)
        except queue.Empty:
            raise self._failure(f"gave no answer for {self._timeout:g} s") from None
        if line.endswith("\n"):
            return cast(dict[str, Any], json.loads(line))
        status = self._process.wait()
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):  # The second is how a launcher script reports it.
            raise self._failure("was killed, most likely for lack of memory", KilledError)
        if status == -signal.SIGTERM:  # A scheduler sends it to every process of the job.
            raise Terminated
        raise self._failure(f"ended with status {status}")

    def _failure(self, what: str, kind: type[ChildError] = ChildError) -> ChildError:
        self.close()
        parts = [f"{self._title} {what}"]
        if self._output.path:
            parts.append(f"All that it printed is in {self._output.path}")
        if self._last_lines:
            parts.append("\n".join(["Its last lines:", *self._last_lines]))
        return kind(". ".join(parts))


def _in_background(work: Callable[[Any], None], argument: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=(argument,), daemon=True)
    thread.start()
    return thread
