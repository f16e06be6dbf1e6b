"""COCO's annotation files, reduced to what choosing samples needs."""

import collections
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from coevo_jax.data.reading import read_json
from coevo_jax.data.samples import Box

MAX_BYTES = 2_000_000_000


@dataclass(slots=True)
class Instance:
    """One annotated object, or a crowd of them."""

    image_id: int
    category_id: int
    bbox: Box
    iscrowd: bool = False


@dataclass(slots=True)
class Photo:
    """One image's entry."""

    id: int
    file_name: str
    width: int
    height: int


@dataclass(slots=True)
class _Category:
    id: int
    name: str


@dataclass(slots=True)
class _Caption:
    image_id: int
    caption: str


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
    """Photos in order of id; category ids by lower-case name; instances and captions by image id."""

    photos: list[Photo]
    categories: dict[str, int]
    instances: dict[int, list[Instance]]
    captions: dict[int, list[str]]


def read_coco(instances_file: Path, captions_file: Path) -> Coco:
    """Read `instances_*.json` and `captions_*.json`."""
    captions, instances = collections.defaultdict(list), collections.defaultdict(list)
    for entry in read_json(captions_file, TypeAdapter(_CaptionsFile), MAX_BYTES, _without_polygons).annotations:
        captions[entry.image_id].append(entry.caption)
    content = read_json(instances_file, TypeAdapter(_InstancesFile), MAX_BYTES, _without_polygons)
    for instance in content.annotations:
        instances[instance.image_id].append(instance)
    return Coco(
        photos=sorted({photo.id: photo for photo in content.images}.values(), key=lambda photo: photo.id),
        categories={" ".join(category.name.lower().split()): category.id for category in content.categories},
        instances=instances,
        captions=captions,
    )


def _without_polygons(entry: dict[str, Any]) -> dict[str, Any]:
    """They are most of the file. Dropped while parsing, they are never all in memory."""
    entry.pop("segmentation", None)
    return entry
