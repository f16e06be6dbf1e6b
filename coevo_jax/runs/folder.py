"""A run folder: its files, and reading and writing them."""

import codecs
import contextlib
import copy
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import filelock
from pydantic import BaseModel, ValidationError

from coevo_jax.data.samples import Dataset, Sample
from coevo_jax.errors import InputError
from coevo_jax.runs.records import FORMAT_VERSION, Record, RunInfo
from coevo_jax.settings import Settings, option
from coevo_jax.support.files import PARTIAL, hash_if_readable, write_text
from coevo_jax.support.locks import locked
from coevo_jax.support.memory import would_be_killed

LOG = "run.log"
_LOCK = ".lock"


class RunFolder:
    """An existing run. Hold `lock` while writing to it."""

    defence: str | None = None

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().resolve()
        if not (self.path / "run.json").is_file():
            raise InputError(f"{path} is not a run folder: it has no run.json")
        self.info = read_info(self.path / "run.json")
        self.dataset = _read(Dataset, self.path / "inputs.json")

    def through(self, defence: str | None) -> Self:
        """The same run with the images and the records of its searches through a defence, or through none."""
        view = copy.copy(self)
        view.defence = defence
        return view

    @property
    def results(self) -> Path:
        """The folder below which its images and records lie."""
        return self.path / "defended" / self.defence.replace(":", "-") if self.defence else self.path

    @property
    def dataset(self) -> Dataset:
        """The samples, with the last known paths of their photographs."""
        return self._dataset

    @dataset.setter
    def dataset(self, dataset: Dataset) -> None:
        self._samples = {sample.id: self._with_own_original(sample) for sample in dataset.samples}
        self._dataset = Dataset(samples=list(self._samples.values()), rejected=dataset.rejected)

    def _with_own_original(self, sample: Sample) -> Sample:
        """A photograph that is stored in the run folder moves with it."""
        if sample.image.parent.name == "originals" and (own := self.original_path(sample.id)).exists():
            return sample.model_copy(update={"image": own})
        return sample

    def has_results(self) -> bool:
        """Whether any sample has its changed image. Until then the run may take other settings."""
        return any(record.audit for record in self.records())

    def require_same(self, info: RunInfo) -> None:
        """Refuse other settings, other code of a user's method or other weights, however those are named."""
        self.require_same_settings(info.settings)
        if self.info.method_code != info.method_code:
            raise InputError(
                f"the file of --method {info.settings['method']} has changed since {self.path} was begun. "
                "Restore it to resume, or choose another --out"
            )
        if (old := self.info.model) and (new := info.model) and old.revision != new.revision:
            raise InputError(
                f"{self.path} was made with {old.name} at revision {old.revision}, not {new.name} at {new.revision}. "
                "Use those weights, or another --out"
            )

    def require_same_settings(self, settings: dict[str, Any]) -> None:
        """Refuse other settings than the stored ones, naming the difference."""
        if ("images" in settings) != ("images" in self.info.settings):
            found = ["only one of the two is of another tool's images"]
        elif "images" in settings:
            found = []  # They are known by their hashes, and their budget only decides how they are scored.
        else:
            # The chunk changes only rounding. `steps` holds what --passes pays for, so it counts even beside that.
            free = {"chunk", *(self.info.unused or ())} - {"steps"}
            found = differences(self.info.settings, {name: settings[name] for name in settings if name not in free})
        if found:
            raise InputError(
                f"{self.path} holds another run ({'; '.join(found)}). "
                "Repeat its settings to resume it, or choose another --out"
            )

    def image_fault(self, record: Record) -> str | None:
        """Why a sample's PNG is not the one that was saved, if it is not."""
        if not record.audit:
            return None
        path, saved = self.image_path(record.sample.id), record.saved
        if not path.is_file():
            return f"{path} is missing"
        status = path.stat()
        if saved is None:
            is_other = record.wrong_sha256 is not None and hash_if_readable(path) == record.wrong_sha256
        else:
            touched = (status.st_size, status.st_mtime_ns) != (saved.size, saved.modified_ns)
            is_other = touched and hash_if_readable(path) != saved.sha256
        return f"{path} is not the image that was saved" if is_other else None

    def original_path(self, sample_id: str) -> Path:
        """A photograph that was given as an array."""
        return self.path / "originals" / f"{sample_id}.png"

    def image_path(self, sample_id: str) -> Path:
        return (self.results if self.defence else self.path / "adv_images") / f"{sample_id}.png"

    def thumbnail_path(self, sample_id: str) -> Path:
        """The original, the changed image and the magnified change, side by side."""
        return self.results / "thumbnails" / f"{sample_id}.jpg"

    def record_path(self, sample_id: str) -> Path:
        return self.results / "samples" / f"{sample_id}.json"

    def pending(self) -> list[Sample]:
        """The samples without a record, and those whose image is lost and can be made again, in order."""
        finished = {record.sample.id for record in self.records() if not self._is_made_again(record)}
        return [sample for sample in self.dataset.samples if sample.id not in finished]

    def _is_made_again(self, record: Record) -> bool:
        hopeless = record.killed_with_bytes and would_be_killed(record.killed_with_bytes)
        return bool(self.image_fault(record)) and record.sample.image.exists() and not hopeless

    def record(self, sample_id: str) -> Record:
        """One finished sample. Its paths are those of `dataset`, which follow a data set that was moved."""
        record = _read(Record, self.record_path(sample_id), ". Delete it to have that sample made again")
        record.sample = self._samples.get(sample_id, record.sample)
        return record

    def records(self) -> Iterator[Record]:
        """The finished samples in order, read one at a time."""
        return (self.record(sample.id) for sample in self.dataset.samples if self.record_path(sample.id).exists())

    def save_record(self, record: Record) -> None:
        """Store a sample's record, which marks it as finished."""
        write_text(self.record_path(record.sample.id), record.model_dump_json())

    def save_dataset(self) -> None:
        write_text(self.path / "inputs.json", self.dataset.model_dump_json())

    def save_info(self) -> None:
        write_text(self.path / "run.json", self.info.model_dump_json(indent=2))


def read_info(file: Path) -> RunInfo:
    """A `run.json`."""
    if (version := _read(_Version, file).format_version) > FORMAT_VERSION:
        raise InputError(f"{file} has format version {version}, newer than this release reads: upgrade coevo_jax")
    return _read(RunInfo, file)


def differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    """How settings differ from a run's. Options that the run lacks count as defaults, and `steps` covers --passes."""
    stored = dataclasses.asdict(Settings()) | stored
    return [
        f"{option(name)} was {stored.get(name)}, now {value}"
        for name, value in json.loads(json.dumps(given)).items()
        if stored.get(name) != value and name != "passes"
    ]


def check_available(path: Path, settings: dict[str, Any]) -> None:
    """Refuse a place that holds anything but a run that can take these settings. Writes nothing."""
    if (path / "run.json").exists():
        if (folder := RunFolder(path)).has_results():
            folder.require_same_settings(settings)
    elif any(place.exists() and not place.is_dir() for place in (path, *path.parents)):
        raise InputError(f"{path} cannot be a folder: a file is in its way")
    elif path.exists():
        # A start that was cut short leaves the lock, and perhaps the inputs, but no run.json.
        ours = {_LOCK, f"{_LOCK}-lease", "inputs.json"} if (path / _LOCK).exists() else set()
        if any(entry.name not in ours and not entry.match(PARTIAL) for entry in path.iterdir()):
            raise InputError(f"{path} is neither empty nor a run folder: choose another --out")


@contextlib.contextmanager
def lock(path: Path) -> Iterator[None]:
    """Keep other processes out of the run folder, and clear away the half-written files of a killed one."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(locked(path / _LOCK, wait=False))
        except filelock.Timeout:
            raise InputError(f"another process is working in {path}: wait for it, or choose another folder") from None
        for partial in [*path.glob(PARTIAL), *path.glob(f"*/{PARTIAL}"), *path.glob(f"defended/**/{PARTIAL}")]:
            partial.unlink()
        yield


class _Version(BaseModel):
    format_version: int


def _read[Stored: BaseModel](kind: type[Stored], path: Path, cure: str = "") -> Stored:
    try:
        return kind.model_validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))  # An editor may add one.
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path} is damaged: {' '.join(map(str, (*first['loc'], first['msg'])))}{cure}") from None
