"""Starting and ending the process of a `Child`."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

type Process = subprocess.Popen[str]

_SERVE = "from coevo_jax.support.child import serve; serve()"
# The child imports what the parent would, wherever the parent found it.
_OWN_PATH = "import sys; sys.path[:] = sys.argv[1:]"
# Another Python keeps its own libraries. It sees this package's folder, but not its parent or the working folder.
_FOREIGN_BOOTSTRAP = (
    "import sys; sys.path[:] = [*sys.argv[2:], *filter(None, sys.path)]; "
    f"package = sys.modules['coevo_jax'] = type(sys)('coevo_jax'); package.__path__ = sys.argv[1:2]; {_SERVE}"
)


def launch(
    environment: Mapping[str, str] | None,
    python: Path | None = None,
    paths: Sequence[Path] = (),
    *,
    modules: Sequence[str] = (),
) -> Process:
    """A process that imports `modules` and then waits for requests. The other arguments are as in `Child`."""
    code = "; ".join([_OWN_PATH, *(f"import {module}" for module in modules), _SERVE])
    own = [sys.executable, "-u", "-c", code, *sys.path]
    return subprocess.Popen(
        [python, "-u", "-E", "-c", _FOREIGN_BOOTSTRAP, Path(__file__).parents[1], *paths] if python else own,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, **(environment or {})},
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops the child.
    )


def end(process: Process) -> None:
    """End the process and all that it started, and wait for it, so that its memory, on a GPU too, is free."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # The group has ended already.
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class HeadStart(contextlib.AbstractContextManager["HeadStart"]):
    """A process that imports slow modules while the parent does other work, for a `Child` to take. Use it in `with`."""

    def __init__(self, modules: Sequence[str], environment: Mapping[str, str]) -> None:
        self._process: Process | None = launch(environment, modules=modules)

    def take(self) -> Process | None:
        """The process, unless it has been taken or has died. A new one then says what was wrong, if anything was."""
        if self._process and self._process.poll() is None:
            process, self._process = self._process, None
            return process
        return None

    def __exit__(self, *exception: object) -> None:
        if self._process:
            with self._process:  # This closes its pipes.
                if self._process.poll() is None:
                    end(self._process)
