"""Opening users' files, with a message for each way in which that fails."""

import contextlib
import functools
import io
import json
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from coevo_jax.data.samples import absolute
from coevo_jax.errors import InputError


@contextlib.contextmanager
def opened(path: Path | str, max_bytes: int | None = None) -> Iterator[io.BufferedReader]:
    """A plain file that is not empty, open for reading."""
    real = absolute(path)
    try:
        status = real.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is {'a folder, ' if real.is_dir() else ''}not a file")
        if not status.st_size:
            raise InputError(f"{path} is empty")
        if max_bytes and status.st_size > max_bytes:
            raise InputError(f"{path} has {status.st_size:,} bytes, and the limit for such a file is {max_bytes:,}")
        file = real.open("rb")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    with file:
        yield file


def read_text(path: Path, max_bytes: int, save_as: str = "UTF-8") -> str:
    """UTF-8 text, with or without a byte-order mark."""
    with opened(path, max_bytes) as file:
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            text = None
    if text is None or "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it again as {save_as}")
    return text


def read_json[Parsed](
    path: Path, kind: TypeAdapter[Parsed], max_bytes: int, each_object: Callable[[dict[str, Any]], Any]
) -> Parsed:
    """A JSON file as `kind`. Every object in it passes through `each_object` as soon as it is parsed."""
    text = read_text(path, max_bytes)
    try:
        return kind.validate_python(json.loads(text, object_hook=each_object))
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(f"{path} must hold one JSON object, in braces") from None
        where = ".".join(map(str, first["loc"]))
        problem = f"has no {where}" if first["type"] == "missing" else f"has a wrong {where}: {first['msg']}"
        raise InputError(f"{path} {problem}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


@functools.lru_cache(maxsize=256)  # Every label of a data set has the same few keys.
def field_name(text: str) -> str:
    """A column's or key's name as we spell it: " Target Caption" and "targetCaption" are "target_caption"."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()))
