"""A user's own code, named as `MODULE:NAME`: finding it, and saying where it went wrong."""

import contextlib
import importlib
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coevo_jax.errors import InputError
from coevo_jax.support.child import is_child
from coevo_jax.support.files import file_hash

_LIBRARIES = ("<", str(Path(__file__).parents[1]), *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))
_IMPORTED: dict[str, str] = {}  # The digest of each file when it was last read.


def load(name: str) -> Any:
    """What the name stands for.

    A child process reads the file once, so that an edit changes no search that is under way. Any other reads it again
    after an edit, or a notebook would hold an older version than its children.
    """
    module = name.partition(":")[0]
    if module == "__main__" or module.endswith(".py") or "/" in module:
        raise InputError(
            "MODULE is what follows `import`, for a file of its own in the working folder or on PYTHONPATH. "
            "For NAME in mine.py, write mine:NAME"
        )
    importlib.invalidate_caches()
    imported = importlib.import_module(module)
    if not is_child() and _IMPORTED.setdefault(module, now := digest(name)) != now:
        importlib.reload(imported)
        _IMPORTED[module] = now
    return pkgutil.resolve_name(name)


def digest(name: str) -> str:
    """A digest of the file from which `load` has taken the name."""
    return file_hash(Path(str(sys.modules[name.partition(":")[0]].__file__)))


@contextlib.contextmanager
def blamed(option: str) -> Iterator[None]:
    """Turn whatever the user's code raises into an InputError that begins with `option`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"{option}: {explained(error)}") from error


def explained(error: Exception) -> str:
    """An error as one message, with the last line of a user's code that it passed."""
    if type(error).__module__.startswith("coevo_jax."):  # Ours explain themselves.
        return str(error)
    own = own_frames(error)
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def own_frames(error: Exception) -> list[traceback.FrameSummary]:
    """The lines of a user's code that an error passed."""
    return [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
