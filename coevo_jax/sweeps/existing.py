"""A sweep's folder of runs. Each run is found by what it stores, whatever its folder is called."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from coevo_jax.data.samples import Dataset
from coevo_jax.errors import InputError
from coevo_jax.pipeline.timing import Speed
from coevo_jax.reports.results import unused_in
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.matching import merged
from coevo_jax.runs.records import ModelInfo, RunInfo
from coevo_jax.settings import Settings, grey_levels
from coevo_jax.support.files import hash_if_readable

SYNONYMS = {"attack-bard": "tlm-ic"}  # A sweep runs a method that has two names under the second.
_SAME_METHOD = SYNONYMS | {"pgd-box": "pgd", "coevo-nobox": "coevo"}  # The region is a setting of its own.


@dataclasses.dataclass(frozen=True)
class ExistingRun:
    """What a plan needs of a run folder."""

    path: Path
    info: RunInfo
    samples: int
    searched: int
    speed: Speed | None

    @classmethod
    def of(cls, folder: RunFolder) -> ExistingRun:
        """Read a run folder, without keeping its samples."""
        samples = len(folder.dataset.samples)
        return cls(folder.path, folder.info, samples, samples - len(folder.pending()), Speed.of(folder))

    @functools.cached_property
    def search(self) -> dict[str, Any]:
        """The settings that decide its images."""
        return search_of(self.info, unused_in(self.info) or ())

    def is_search(self, wanted: RunInfo) -> bool:
        """Whether it has the weights, the method and the settings of that run."""
        assert wanted.model and wanted.unused is not None
        if not self.is_of(wanted.model) or self.info.method_code != wanted.method_code:
            return False
        # An older run of a user's method does not say what it left unused, so all its settings must be equal.
        ours, theirs = search_of(self.info, ()), search_of(wanted, ())
        same_method = ours["method"] == theirs["method"]
        return same_method and (ours == theirs or self.search == search_of(wanted, wanted.unused))

    def is_of(self, model: ModelInfo) -> bool:
        """Whether these weights were searched."""
        return self.info.model is not None and self.info.model.revision == model.revision


def find(runs: Iterable[ExistingRun], wanted: RunInfo, dataset: Dataset) -> ExistingRun | None:
    """The most advanced run of this search whose results are all of these samples. Its counts are those of `view`."""
    views = filter(None, (view(run.path, dataset) for run in runs if run.is_search(wanted)))
    return max(map(ExistingRun.of, views), key=lambda run: run.searched, default=None)


def view(path: Path, dataset: Dataset) -> RunFolder | None:
    """The run as it will be once it has taken in the data set, or None if it has other samples. Writes nothing."""
    folder = RunFolder(path)
    try:
        folder.dataset = merged(folder, dataset)
    except InputError:
        return None
    # Results whose photographs are missing keep their places, and can so exceed the limit.
    return None if dataset.limit and len(folder.dataset.samples) > dataset.limit else folder


def search_of(info: RunInfo, unused: Iterable[str]) -> dict[str, Any]:
    """The settings that decide a run's images. Runs of one model in which these are equal are the same search."""
    settings = dataclasses.asdict(Settings()) | info.settings
    method = info.settings.get("method", "")
    settings["method"] = _SAME_METHOD.get(method, method)
    ignored = {"model", "revision", "passes", *unused}
    if epsilon := settings["epsilon"]:
        ignored.discard("steps")  # What is stored there is what --passes pays for.
        if (settings["protocol"], settings["norm"]) == ("pixels", "linf") and not info.method_code:
            # Only whole grey levels count, and the step is a share of them.
            settings |= {"epsilon": grey_levels(epsilon), "step_size": round(settings["step_size"] / epsilon, 9)}
    return {name: value for name, value in settings.items() if name not in ignored}


def digest(*parts: Any) -> str:
    """A short name for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]


def samples_key(dataset: Dataset) -> str:
    """For the names of files: equal for data sets with the same samples in the same order, wherever they lie."""
    fields = [one.model_dump(exclude={"image", "target_image"}) for one in dataset.samples]
    images = [[hash_if_readable(path) for path in (one.image, one.target_image) if path] for one in dataset.samples]
    return digest(list(zip(fields, images, strict=True)))
