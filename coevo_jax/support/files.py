"""Finding, hashing and writing files. A kill or a full disk leaves the old content or the new, never a part."""

import contextlib
import functools
import hashlib
import json
import os
import re
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs

PARTIAL = ".*.partial"


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has ended without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL.replace("*", uuid.uuid4().hex))
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as file:
        file.write(text.encode())


def file_hash(path: Path, *, remember: bool = False) -> str:
    """A file's SHA-256. An unchanged file is read once by each process, or with `remember` once by all of them."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{path} is not a file")
    # Any write changes the ctime, which no copying tool can set back.
    identity = json.dumps((str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    if remember and re.fullmatch("[0-9a-f]{64}", digest := read_memo(identity)):
        return digest
    digest = _hash(path, identity)
    if remember:
        write_memo(identity, digest)
    return digest


def hash_if_readable(path: Path) -> str | None:
    """As `file_hash`, but None for a file that cannot be read."""
    try:
        return file_hash(path)
    except OSError:
        return None


@functools.lru_cache(maxsize=1 << 17)
def _hash(path: Path, identity: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_dir() -> Path:
    """Where converted weights, compiled programs and OFA's Python are kept."""
    return Path(os.environ.get("COEVO_CACHE") or platformdirs.user_cache_dir("coevo_jax")).expanduser()


def read_memo(key: str) -> str:
    """What `write_memo` has kept in the cache under `key`, or an empty string."""
    try:
        return _memo_path(key).read_text()
    except (OSError, ValueError):
        return ""


def write_memo(key: str, text: str) -> None:
    with contextlib.suppress(OSError):  # A read-only cache only costs time.
        write_text(_memo_path(key), text)


def _memo_path(key: str) -> Path:
    return cache_dir() / "digests" / hashlib.sha256(key.encode()).hexdigest()


def user_path(text: str) -> Path:
    """A path as it was typed, where no shell has expanded `~`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
