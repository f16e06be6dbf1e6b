"""Measuring time and memory in the benchmark's child processes."""

import resource
import sys
import time
from collections.abc import Callable


def seconds(work: Callable[[], object], repeats: int) -> list[float]:
    """How long each of `repeats` calls took. `work` must wait for its device."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return times


def peak_resident_bytes() -> int:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
