"""A sweep's folder of runs. Each run is found by what it stores, whatever its folder is called."""

import dataclasses
import hashlib
import itertools
import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from coevo_jax.data.samples import Dataset
from coevo_jax.runs.folder import RunFolder, differences
from coevo_jax.runs.records import ModelInfo, RunInfo

_TIMED_SAMPLES = 20


@dataclasses.dataclass(frozen=True)
class Stored:
    """What a plan needs of a run folder. `pace` is in seconds a pass, with all of the run's devices at work."""

    path: Path
    info: RunInfo
    samples_key: str
    searched: int
    pace: float | None

    @classmethod
    def of(cls, path: Path) -> "Stored":
        """Read a run folder, without keeping its samples."""
        folder = RunFolder(path)
        samples = len(folder.dataset.samples)
        logs = [record.search for record in itertools.islice(folder.records(), _TIMED_SAMPLES) if record.search]
        # A sample that had to wait for the compiler is slower, so of two the lower counts.
        paces = [log.seconds / log.passes for log in logs if log.passes]
        at_once = min(folder.info.hardware.get("devices", 1), samples)
        pace = statistics.median_low(paces) / at_once if paces else None
        searched = samples - len(folder.pending())
        return cls(path, folder.info, samples_key(folder.dataset), searched, pace)

    def is_of(self, model: ModelInfo) -> bool:
        """Whether these weights were searched."""
        return self.info.model is not None and self.info.model.revision == model.revision


def scan(out: Path) -> list[Stored]:
    """The runs directly inside `out`."""
    return [Stored.of(path.parent) for path in sorted(out.glob("*/run.json"))]


def find(runs: Iterable[Stored], wanted: RunInfo, samples: str) -> Stored | None:
    """The most advanced run of these settings, weights and method's code, on the samples with this key."""
    assert wanted.model
    same = [
        run
        for run in runs
        if (run.samples_key, run.info.method_code) == (samples, wanted.method_code)
        and run.is_of(wanted.model)
        and not differences(
            run.info.settings | {"method": one_name(run.info.settings.get("method", ""))}, wanted.settings
        )
    ]
    return max(same, key=lambda run: run.searched, default=None)


def one_name(method: str) -> str:
    """The name under which a sweep runs a method that has two."""
    return "tlm-ic" if method == "attack-bard" else method


def digest(*parts: Any) -> str:
    """A short name for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]


def samples_key(dataset: Dataset) -> str:
    """Equal for data sets with the same samples in the same order."""
    return hashlib.sha256(dataset.model_dump_json(include={"samples"}).encode()).hexdigest()
