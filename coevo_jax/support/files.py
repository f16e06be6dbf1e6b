"""Finding, hashing and writing files. A kill or a full disk leaves the old content or the new, never a part."""

import contextlib
import functools
import hashlib
import os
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


def file_hash(path: Path) -> str:
    """A file's SHA-256. One that has not changed is read only once."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{path} is not a file")
    return _hash(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def hash_if_readable(path: Path) -> str | None:
    """As `file_hash`, but None for a file that cannot be read."""
    try:
        return file_hash(path)
    except OSError:
        return None


@functools.lru_cache(maxsize=1 << 17)
def _hash(path: Path, identity: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_dir() -> Path:
    """Where converted weights, compiled programs and OFA's Python are kept."""
    return Path(os.environ.get("COEVO_CACHE") or platformdirs.user_cache_dir("coevo_jax")).expanduser()


def user_path(text: str) -> Path:
    """A path as it was typed, where no shell has expanded `~`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
