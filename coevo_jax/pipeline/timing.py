"""How long searches will take, from samples that have been searched."""

import dataclasses
import itertools
import statistics
from collections.abc import Sequence
from typing import Any, Self

from coevo_jax.runs.folder import RunFolder

_TIMED_SAMPLES = 200


@dataclasses.dataclass(frozen=True)
class Speed:
    """A run's `pace` in seconds a pass, with all its devices at work, and the `passes` that each sample took."""

    pace: float
    passes: Sequence[int]
    hardware: dict[str, Any]

    @classmethod
    def of(cls, folder: RunFolder) -> Self | None:
        """From its first samples. None if it has none yet."""
        records = itertools.islice(folder.records(), _TIMED_SAMPLES)
        if not (logs := [record.search for record in records if record.search and record.search.passes]):
            return None
        # A sample that had to wait for the compiler is slower, so the median of two is the lower.
        pace = statistics.median_low(log.seconds / log.passes for log in logs)
        at_once = min(folder.info.hardware.get("devices", 1), len(folder.dataset.samples))
        return cls(pace / at_once, [log.passes for log in logs], folder.info.hardware)

    @property
    def devices(self) -> str:
        """Such as "1 x cpu"."""
        return f"{self.hardware.get('devices', 1)} x {self.hardware.get('device', 'device')}"


@dataclasses.dataclass(frozen=True)
class Wait:
    """Seconds of searching: as the samples so far suggest, and if each one left takes all its passes."""

    expected: float = 0.0
    most: float = 0.0

    @classmethod
    def of(cls, samples: int, most_passes: int, pace: float, passes: Sequence[int]) -> Self:
        """`passes` are those of samples of the same search, if any have finished."""
        return cls(
            samples * pace * min(statistics.fmean(passes or [most_passes]), most_passes), samples * pace * most_passes
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(self.expected + other.expected, self.most + other.most)

    def __str__(self) -> str:
        expected, most = duration(self.expected), duration(self.most)
        return f"about {most}" if expected == most else f"about {expected}, and at most {most}"


def duration(seconds: float) -> str:
    """Such as "40 s", "12 min", "3.5 h" or "21.0 days"."""
    if seconds < 100 * 60:
        return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:,.1f} days"
