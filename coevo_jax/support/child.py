"""The child's side: build one object and answer calls to its methods, one JSON line each way.

Requests are `{"method", "arguments"}`; the first names the object's class as `MODULE:NAME`. Each is answered by any
number of `{"event"}` and `{"note"}` lines and then `{"result"}` or `{"error", "message"}`. Only the standard library
is imported, and Python 3.10 is enough: the bridges run this file under a Python of their own.
"""

import faulthandler
import importlib
import json
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TextIO

from coevo_jax.errors import InputError

GREETING = "coevo_jax is listening\n"  # What comes before it is noise, such as a launcher's banner.

_lock = threading.Lock()
_replies: TextIO | None = None
when_orphaned: list[Callable[[], None]] = []  # Called if the parent dies, before this process ends.


def is_child() -> bool:
    """Whether this process answers a parent."""
    return _replies is not None


def emit(**event: Any) -> None:
    """Report progress to the parent in the middle of a call, from any thread."""
    _send({"event": event})


def tell(note: str | None) -> None:
    """Have the parent show the user a line, unless it is None or this is no child process."""
    if note and is_child():
        _send({"note": note})


def _send(message: dict[str, Any]) -> None:
    with _lock:
        print(json.dumps(message), file=_replies, flush=True)


def _listen(source: TextIO, requests: queue.SimpleQueue[str]) -> None:
    for line in source:
        requests.put(line)
    # The pipe closes when the parent ends, however it ends. Stop at once, even in the middle of a computation.
    try:
        for action in when_orphaned:
            action()
    finally:
        os.killpg(0, signal.SIGKILL)  # The parent gave this process, and all that it starts, a group of its own.


def _describe(error: Exception) -> dict[str, Any]:
    """A plain refusal needs no traceback. Any other error's goes to the log, and the reply says so."""
    if traced := not isinstance(error, InputError) or error.__cause__ is not None:
        traceback.print_exception(error)
    kind = "input" if isinstance(error, InputError) else "os" if isinstance(error, OSError) else "call"
    message = f"{type(error).__name__}: {error}" if kind == "call" else str(error)
    return {"error": kind, "message": message, "traced": traced}


def serve() -> None:
    """Answer the parent until it closes the pipe."""
    global _replies
    # Libraries print, also from C, and may prompt: keep the protocol on descriptors of its own.
    _replies, source = os.fdopen(os.dup(1), "w"), os.fdopen(os.dup(0))
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    faulthandler.enable()  # A crash in compiled code then says where it was.
    print(f"\n{GREETING}", end="", file=_replies, flush=True)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(source, requests), daemon=True).start()
    service = None
    while True:
        request = json.loads(requests.get())
        try:
            if service is None:
                module, name = request["method"].split(":")
                service, result = getattr(importlib.import_module(module), name)(**request["arguments"]), None
            else:
                result = getattr(service, request["method"])(**request["arguments"])
            _send({"result": result})
        except Exception as error:
            _send(_describe(error))
