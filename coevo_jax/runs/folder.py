"""A run folder: creating it, resuming it and reading it back."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import filelock
from pydantic import BaseModel, ValidationError

from coevo_jax.data.samples import Dataset, Sample
from coevo_jax.errors import InputError
from coevo_jax.runs.files import PARTIAL, write_text
from coevo_jax.runs.records import FORMAT_VERSION, ModelInfo, Record, RunInfo
from coevo_jax.settings import Settings, option

_LOCK = ".lock"


class RunFolder:
    """An existing run. Hold `lock` while writing to it."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().resolve()
        if not (self.path / "run.json").is_file():
            raise InputError(f"{path} is not a run folder: it has no run.json")
        version = _read(_Version, self.path / "run.json").format_version
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, newer than this release reads: upgrade coevo_jax")
        self.info = _read(RunInfo, self.path / "run.json")
        self.dataset = _read(Dataset, self.path / "inputs.json")

    @classmethod
    @contextlib.contextmanager
    def start(cls, path: Path, info: RunInfo, dataset: Dataset) -> Iterator[Self]:
        """Create the run, or resume it if `path` holds the same one. It stays locked inside the block."""
        check_available(path, info.settings, dataset)
        path.mkdir(parents=True, exist_ok=True)
        with lock(path):
            if not (path / "run.json").exists():
                write_text(path / "inputs.json", dataset.model_dump_json())
                write_text(path / "run.json", info.model_dump_json(indent=2))
            folder = cls(path)
            folder.require_same(info.settings, dataset)
            if folder.info.method_code != info.method_code:
                if any(record.status == "done" for record in folder.records()):
                    raise InputError(
                        f"the file of --method {info.settings['method']} has changed since {path} was begun. "
                        "Restore it to resume, or choose another --out"
                    )
                # A method that has made no image yet may be mended.
                for record in folder.records():
                    folder.record_path(record.sample.id).unlink()
                folder.info = info
                folder.save_info()
            if info.model:
                folder.require_same_model(info.model)
            yield folder

    def require_same(self, settings: dict[str, Any], dataset: Dataset) -> None:
        """Refuse other settings or other samples than the stored ones, naming the difference."""
        # A run that ran out of memory may go on with a smaller chunk.
        if settings.get("chunk") and settings["chunk"] <= self.info.execution.get("chunk", 0):
            settings = {name: value for name, value in settings.items() if name != "chunk"}
        if found := differences(self.info.settings, settings) or _sample_differences(self.dataset, dataset):
            raise InputError(
                f"{self.path} holds another run ({'; '.join(found)}). "
                "Repeat its settings to resume it, or choose another --out"
            )

    def require_same_model(self, new: ModelInfo) -> None:
        """Refuse other weights than those that the run searched, however they are named."""
        if (old := self.info.model) and old.revision != new.revision:
            raise InputError(
                f"{self.path} was made with {old.name} at revision {old.revision}, not {new.name} at {new.revision}. "
                "Use those weights, or another --out"
            )

    def image_path(self, sample_id: str) -> Path:
        """The changed image."""
        return self.path / "adv_images" / f"{sample_id}.png"

    def thumbnail_path(self, sample_id: str) -> Path:
        """The original, the changed image and the magnified change, side by side."""
        return self.path / "thumbnails" / f"{sample_id}.jpg"

    def record_path(self, sample_id: str) -> Path:
        """The sample's record."""
        return self.path / "samples" / f"{sample_id}.json"

    def pending(self) -> list[Sample]:
        """The samples without a record, in order."""
        return [sample for sample in self.dataset.samples if not self.record_path(sample.id).exists()]

    def record(self, sample_id: str) -> Record:
        """One finished sample."""
        return _read(Record, self.record_path(sample_id))

    def records(self) -> Iterator[Record]:
        """The finished samples in order, read one at a time."""
        return (self.record(sample.id) for sample in self.dataset.samples if self.record_path(sample.id).exists())

    def save_record(self, record: Record) -> None:
        """Store a sample's record, which marks it as finished."""
        write_text(self.record_path(record.sample.id), record.model_dump_json())

    def save_info(self) -> None:
        """Store `info`."""
        write_text(self.path / "run.json", self.info.model_dump_json(indent=2))


def differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    """How settings differ from a run's. An option that its release lacked has its default; --passes is in `steps`."""
    stored = dataclasses.asdict(Settings()) | stored
    return [
        f"{option(name)} was {stored.get(name)}, now {value}"
        for name, value in json.loads(json.dumps(given)).items()
        if stored.get(name) != value and name != "passes"
    ]


def check_available(path: Path, settings: dict[str, Any], dataset: Dataset) -> None:
    """Refuse a place that holds anything but this very run. Writes nothing."""
    if (path / "run.json").exists():
        RunFolder(path).require_same(settings, dataset)
    elif any(place.exists() and not place.is_dir() for place in (path, *path.parents)):
        raise InputError(f"{path} cannot be a folder: a file is in its way")
    elif path.exists():
        # A start that was cut short leaves the lock, and perhaps the inputs, but no run.json.
        ours = {_LOCK, "inputs.json"} if (path / _LOCK).exists() else set()
        if any(entry.name not in ours and not entry.match(PARTIAL) for entry in path.iterdir()):
            raise InputError(f"{path} is neither empty nor a run folder: choose another --out")


@contextlib.contextmanager
def lock(path: Path) -> Iterator[None]:
    """Keep other processes out of the run folder, and clear away the half-written files of a killed one."""
    try:
        held = filelock.FileLock(path / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another process is working in {path}: wait for it, or choose another folder") from None
    with held:
        for partial in [*path.glob(PARTIAL), *path.glob(f"*/{PARTIAL}")]:
            partial.unlink()
        yield


class _Version(BaseModel):
    format_version: int


def _read[Stored: BaseModel](kind: type[Stored], path: Path) -> Stored:
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path} is damaged: {' '.join(map(str, (*first['loc'], first['msg'])))}") from None


def _sample_differences(stored: Dataset, given: Dataset) -> list[str]:
    if len(stored.samples) != len(given.samples):
        return [f"it has {len(stored.samples)} samples, now there are {len(given.samples)}"]
    for old, new in zip(stored.samples, given.samples, strict=True):
        if old != new:
            return [
                f"sample {old.id}: {name} was {value}, now {getattr(new, name)}"
                for name, value in old
                if value != getattr(new, name)
            ]
    return []
