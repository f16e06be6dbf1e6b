"""How much memory this job may use."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def host_limit() -> int:
    """The machine's bytes, or fewer where a scheduler or a container has set a limit for the job."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # A group without a limit has no such file, or says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def would_be_killed(killed_with_bytes: int) -> bool:
    """Whether this job has hardly more memory than one that was killed."""
    return host_limit() <= 1.1 * killed_with_bytes


def _limit_files() -> Iterator[Path]:
    """Those of this process's control group and of all groups above it, under cgroups v2 and v1."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            yield from (_GROUPS / controllers / folder / name for folder in (own, *own.parents))
