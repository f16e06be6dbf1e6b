"""Keeping other processes, on this machine or another, out of a folder."""

import contextlib
import errno
import os
import signal
from collections.abc import Iterator
from pathlib import Path

import filelock

LEASE_SECONDS = 30.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold the lock file `path`. Unless it may `wait`, raise `filelock.Timeout` if a living process holds it.

    Some cluster file systems have no `flock`. There the holder renews a lease instead, and another process takes
    that over once it has seen it unchanged for `LEASE_SECONDS`. So a killed job blocks nobody for long.
    """
    held: contextlib.AbstractContextManager[object]
    try:
        held = filelock.FileLock(path, fallback_to_soft=False).acquire(blocking=wait)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        lease = filelock.SoftFileLease(f"{path}-lease", lease_duration=LEASE_SECONDS, on_compromise=_stop)
        held = lease.acquire(timeout=-1 if wait else 1.5 * LEASE_SECONDS)
    with held:
        yield


def _stop(compromise: object) -> None:
    """A process that was suspended until it lost its lease must not go on writing."""
    os.kill(os.getpid(), signal.SIGTERM)
