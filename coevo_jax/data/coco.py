"""Annotation files in COCO's format, as COCO, LVIS and labelling tools write them, reduced to what samples need."""

import collections
import itertools
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from coevo_jax.data.reading import read_json
from coevo_jax.data.samples import Box, absolute
from coevo_jax.data.units import BOXES_CHECKED, BoxOnImage, check_units
from coevo_jax.errors import InputError

MAX_BYTES = 2_000_000_000


@dataclass(slots=True)
class Instance:
    """One annotated object, or a crowd of them. CVAT gives a box as it was before its `rotation`, in degrees."""

    image_id: int
    category_id: int
    bbox: Box
    iscrowd: bool = False
    rotation: float = 0

    @property
    def box(self) -> Box:
        """The upright box around the object."""
        if not self.rotation % 180:
            return self.bbox
        x, y, width, height = self.bbox
        cos, sin = (abs(function(math.radians(self.rotation % 180))) for function in (math.cos, math.sin))
        across, down = width * cos + height * sin, width * sin + height * cos
        return Box(*(round(number, 2) for number in (x + (width - across) / 2, y + (height - down) / 2, across, down)))


@dataclass(slots=True)
class Photo:
    """One image's entry. LVIS gives a `coco_url` for a name, and Label Studio no size where nothing is annotated."""

    id: int
    width: int = 0
    height: int = 0
    file_name: str = ""
    coco_url: str = ""
    not_exhaustive_category_ids: tuple[int, ...] = ()

    @property
    def path(self) -> str:
        return self.file_name or self.coco_url


@dataclass(slots=True)
class _Category:
    id: int
    name: str


@dataclass(slots=True)
class _Caption:
    image_id: int
    caption: str | None = None


@dataclass
class _InstancesFile:
    categories: list[_Category]
    images: list[Photo]
    annotations: list[Instance]


@dataclass
class _CaptionsFile:
    annotations: list[_Caption]


@dataclass(frozen=True)
class Coco:
    """Photos in order of id; category ids by `category_key`; instances and captions by image id."""

    photos: list[Photo]
    categories: dict[str, set[int]]
    instances: dict[int, list[Instance]]
    captions: dict[int, list[str]]

    def ids(self, name: str) -> set[int]:
        """The categories of that name. Roboflow adds one for the whole project, which may repeat another's name."""
        return self.categories.get(category_key(name), set())


def category_key(name: str) -> str:
    """One spelling for "Teddy Bear", "teddy-bear" and LVIS's "teddy_bear"."""
    return " ".join(re.sub("[_-]", " ", unicodedata.normalize("NFKC", name).lower()).split())


def read_coco(instances_file: Path, captions_file: Path | None) -> Coco:
    """Read `instances_*.json` and, if there is one, `captions_*.json`."""
    captions, instances = collections.defaultdict(list), collections.defaultdict(list)
    if captions_file:
        for entry in read_json(captions_file, TypeAdapter(_CaptionsFile), MAX_BYTES, _reduced).annotations:
            if entry.caption is not None:
                captions[entry.image_id].append(entry.caption)
    content = read_json(instances_file, TypeAdapter(_InstancesFile), MAX_BYTES, _reduced)
    for instance in content.annotations:
        instances[instance.image_id].append(instance)
    photos, names = _by_id(content.images, instances_file), _by_id(content.categories, instances_file)
    categories = collections.defaultdict(set)
    for category in names:
        categories[category_key(category.name)].add(category.id)
    for photo in photos:
        if photo.id in instances and not (photo.path and photo.width and photo.height):
            raise InputError(f"{instances_file}: the image with id {photo.id} needs a file_name, a width and a height")
    boxes = (
        BoxOnImage(instance.bbox, repr(photo.path), (photo.width, photo.height))
        for photo in photos
        for instance in instances.get(photo.id, ())
    )
    check_units(itertools.islice(boxes, 10 * BOXES_CHECKED), str(instances_file))  # No image is opened for these.
    return Coco(photos, dict(categories), instances, captions)


class ImageFolder:
    """Finds the photos' files, always inside the folder.

    Exports often begin each path with folders of the machine that they were made on. Those that all paths share may be
    left out, as may the folder's own name. No others may, or `day2/f0.png` would be taken for `f0.png`.
    """

    def __init__(self, folder: Path, photos: Sequence[Photo]) -> None:
        self._folder, self._own = folder, list(absolute(folder).parts)
        levels = zip(*{tuple(_parts(photo)[:-1]) for photo in photos if photo.path}, strict=False)
        self._shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
        self._places: dict[tuple[tuple[str, ...], bool], Path] = {}
        self._uses = collections.Counter(self._find(photo) for photo in photos)

    def file(self, photo: Photo) -> Path:
        path = self._find(photo)
        if self._uses[path] > 1:
            raise InputError(f"{path} would be the file of {self._uses[path]} images with different ids")
        return path

    def _find(self, photo: Photo) -> Path:
        *folders, name = _parts(photo)
        key = (tuple(folders), bool(photo.file_name))
        if key not in self._places:
            self._places[key] = self._place(folders, unique_names=not photo.file_name)  # COCO's own names are.
        return self._places[key] / name

    def _place(self, folders: list[str], unique_names: bool) -> Path:
        for start in range(len(folders) + 1):
            place, left_out = self._folder.joinpath(*folders[start:]), folders[self._shared : start]
            allowed = unique_names or not left_out or self._own[-len(left_out) :] == left_out
            if allowed and os.path.isdir(place):  # noqa: PTH112  (pathlib raises for a name that is too long)
                return place
        return self._folder.joinpath(*folders[self._shared :])


def _parts(photo: Photo) -> list[str]:
    """The path's folders and name, without a drive, a URL's scheme or a step upwards."""
    parts = re.split(r"[\\/]", re.sub(r"^[A-Za-z]+:(?=[\\/])", "", photo.path))
    return [part for part in parts if part not in ("", ".", "..")] or [""]


def _by_id[Entry: (Photo, _Category)](entries: list[Entry], file: Path) -> list[Entry]:
    """In order of id. Annotations refer to an entry by id alone, so two different ones cannot share it."""
    found: dict[int, Entry] = {}
    for entry in entries:
        if (first := found.setdefault(entry.id, entry)) != entry:
            both = " and ".join(repr(one.path if isinstance(one, Photo) else one.name) for one in (first, entry))
            raise InputError(f"{file} gives the id {entry.id} to both {both}: number merged exports anew")
    return [found[id] for id in sorted(found)]


def _reduced(entry: dict[str, Any]) -> dict[str, Any]:
    """Polygons are most of the file. Dropped while parsing, they are never all in memory. A null is no value."""
    entry.pop("segmentation", None)
    if isinstance(attributes := entry.pop("attributes", None), dict) and "rotation" in attributes:
        entry["rotation"] = attributes["rotation"]
    return {key: value for key, value in entry.items() if value is not None} if None in entry.values() else entry
