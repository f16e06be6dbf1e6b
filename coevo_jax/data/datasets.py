"""Data sets: a CrossVLAD folder or a CSV file, read into samples."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter

from coevo_jax.data.csv_files import CsvFile, CsvRow
from coevo_jax.data.images import SUFFIXES, image_size
from coevo_jax.data.reading import field_name, read_json
from coevo_jax.data.samples import Dataset, Rejected, Sample, absolute, make_sample, sample_id, shown
from coevo_jax.data.units import BOXES_CHECKED, BoxOnImage, check_units
from coevo_jax.errors import InputError
from coevo_jax.settings import GoalName

MAX_LABEL_BYTES = 4_000_000
_BOX = ("x", "y", "width", "height")
_SIZE = ("image_width", "image_height")


def _as_name(image_id: Any) -> Any:
    if isinstance(image_id, float) and image_id.is_integer():
        image_id = int(image_id)
    return str(image_id).strip() if type(image_id) in (int, str) else image_id


def _as_boxes(boxes: Any) -> Any:
    """A single box may be given without the outer brackets."""
    return [boxes] if isinstance(boxes, list) and boxes and not isinstance(boxes[0], list | dict) else boxes


class _Label(BaseModel):
    image_id: Annotated[str, BeforeValidator(_as_name), Field(min_length=1)]
    source_object_category: str
    target_object_category: str
    source_object_boxes: Annotated[list[list[float]], BeforeValidator(_as_boxes), Field(min_length=1)]
    caption_label: str | None = None
    image_width: float | None = None
    image_height: float | None = None


class _UntargetedLabel(_Label):
    target_object_category: Any = ""


_LABEL, _UNTARGETED_LABEL = TypeAdapter(_Label), TypeAdapter[_Label](_UntargetedLabel)


def read_dataset(path: Path | str, limit: int | None = None, goal: GoalName = "target") -> Dataset:
    """The samples of a folder (`images/`, `labels/`) or a CSV file, up to `limit`, and the entries rejected on the way.

    An entry's id depends only on it and on those before it, so a limit or added rows change no id.
    The units are checked on the set's first boxes whatever the limit, so that a small limit hides no wrong ones.
    Targets are read only if they are the `goal`.
    """
    if limit is not None and limit < 1:
        raise InputError(f"--limit must be 1 or more, not {limit}")
    samples: list[Sample] = []
    rejected: list[Rejected] = []
    place = absolute(path)
    read = _folder_entries if os.path.isdir(place) else _table_entries  # noqa: PTH112
    entries, ahead = itertools.tee(read(place, goal))
    check_units(_first_boxes(ahead), str(path))
    for entry in entries:
        if isinstance(entry, Rejected):
            rejected.append(entry)
            continue
        samples.append(entry)
        if len(samples) == limit:
            break
    if not samples:
        cause = f": all {len(rejected):,} entries are rejected. The first: {rejected[0].reason}" if rejected else ""
        raise InputError(f"{path} has no usable sample{cause}")
    return Dataset(samples=samples, rejected=rejected, path=place, limit=limit)


def crossvlad_id(image_id: int | str) -> str:
    """A numeric image id as 12 digits, which is how the benchmark names its files. Any other stays as it is."""
    name = str(image_id)
    return name.zfill(12) if name.isdecimal() else name


def _first_boxes(entries: Iterable[Sample | Rejected]) -> Iterator[BoxOnImage]:
    for sample in itertools.islice((entry for entry in entries if isinstance(entry, Sample)), BOXES_CHECKED):
        if size := _size_if_readable(sample.image):
            yield BoxOnImage(sample.box, shown(sample.image.name), size)


def _size_if_readable(image: Path) -> tuple[int, int] | None:
    """A run reports an unreadable image when it reaches it, and tries it again when it is resumed."""
    try:
        return image_size(image)
    except InputError:
        return None


def _check_stated_size(image: Path, width: float | None, height: float | None) -> None:
    """A box drawn on a picture of another size, or on one that lay sideways, covers other pixels."""
    size = _size_if_readable(image) if width or height else None
    if size and (stated := (width or size[0], height or size[1])) != size:
        raise InputError(
            f"its image_width and image_height are {stated[0]:g} x {stated[1]:g}, but {shown(image.name)} is "
            f"{size[0]} x {size[1]} when upright: use the image that the box was drawn on, or scale the box to this one"
        )


class UniqueIds:
    """Hands out ids that differ even where the file system ignores letter case: `a`, `a__2`, `a__3`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = {id.casefold(): 1 for id in taken}

    def claim(self, stem: str) -> str:
        id, key = stem, stem.casefold()
        while id.casefold() in self._uses:
            self._uses[key] += 1
            id = f"{stem}__{self._uses[key]}"
        self._uses[id.casefold()] = 1
        return id


def _rejected(id: str, reason: str) -> Rejected:
    """The reason quotes file names, which may hold anything; it has to be fit for JSON and for a terminal."""
    return Rejected(id=id, reason="".join(c if c.isprintable() else repr(c)[1:-1] for c in reason))


def _folder_entries(folder: Path, goal: GoalName) -> Iterator[Sample | Rejected]:
    labels = sorted(name for name in _visible(folder, "labels") if name.lower().endswith(".json"))
    images = _visible(folder, "images")
    images_by_case = {name.casefold(): name for name in sorted(images)}
    if not labels:
        raise InputError(f"{folder / 'labels'} holds no .json file")

    def find(image_id: str) -> str | None:
        stems = (crossvlad_id(image_id), image_id)
        for name in (stem + suffix for suffix in (*SUFFIXES, "") for stem in stems):
            if found := name if name in images else images_by_case.get(name.casefold()):
                return found
        return None

    ids = UniqueIds()
    for name in labels:
        path = folder / "labels" / name
        try:
            label = read_json(path, _LABEL if goal == "target" else _UNTARGETED_LABEL, MAX_LABEL_BYTES, _rename_keys)
        except InputError as error:
            yield _rejected(ids.claim(sample_id(name)), str(error))
            continue
        image = find(label.image_id)
        expected = label.image_id if label.image_id.lower().endswith(SUFFIXES) else f"{label.image_id}.jpg"
        id = ids.claim(crossvlad_id(sample_id(image or expected)))
        try:
            yield _label_sample(id, label, folder / "images", image, goal)
        except InputError as error:
            yield _rejected(id, f"{path}: {error}")


def _label_sample(id: str, label: _Label, images: Path, image: str | None, goal: GoalName) -> Sample:
    if image is None:
        raise InputError(f"{images} has no image {shown(crossvlad_id(label.image_id) + '.jpg')}")
    source, target = label.source_object_category, label.target_object_category
    sample = make_sample(id, images / image, label.source_object_boxes[0], source, target, label.caption_label, goal)
    _check_stated_size(sample.image, label.image_width, label.image_height)
    return sample


def _visible(folder: Path, part: str) -> set[str]:
    try:
        return {name for name in os.listdir(folder / part) if not name.startswith(".")}  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} has no {part}/: give a folder with images/ and labels/, or a CSV file") from None
    except OSError as error:
        raise InputError(f"{folder / part} cannot be read: {error.strerror}") from None


def _rename_keys(label: dict[str, Any]) -> dict[str, Any]:
    return {field_name(key): value for key, value in label.items()}


def _table_entries(path: Path, goal: GoalName) -> Iterator[Sample | Rejected]:
    names = ("source", "target") if goal == "target" else ("source",)
    table = CsvFile(path, ("image", *_BOX, *names), optional=("target_caption", *_SIZE), numeric=_BOX)
    ids = UniqueIds()
    for row in table.rows():
        image = row.cells.get("image", "").replace("\\", "/")
        id = ids.claim(sample_id(image) if image else f"line-{row.line}")
        try:
            yield _row_sample(id, table, row, path.parent, image, goal)
        except InputError as error:
            yield _rejected(id, f"{path} {row.where}: {error}")


def _row_sample(id: str, table: CsvFile, row: CsvRow, folder: Path, image: str, goal: GoalName) -> Sample:
    if row.fault or not image:
        raise InputError(row.fault or "image is empty")
    box = [table.number(row, column) for column in _BOX]
    place = image if image.startswith("~/") else folder / image
    source, target, caption = (row.cells.get(name, "") for name in ("source", "target", "target_caption"))
    sample = make_sample(id, place, box, source, target, caption, goal)
    if not os.path.isfile(sample.image):  # noqa: PTH113  (pathlib raises for a name that is too long)
        raise InputError(f"there is no image file {shown(image)} (paths count from {folder})")
    _check_stated_size(sample.image, *(table.number(row, name) if row.cells.get(name) else None for name in _SIZE))
    return sample
