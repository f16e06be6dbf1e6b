"""Choosing CrossVLAD-style samples from COCO: a user's pairs, then the benchmark's filters."""

import collections
import difflib
import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coevo_jax.data.coco import Coco, ImageFolder, Instance, Photo, category_key
from coevo_jax.data.csv_files import CsvFile
from coevo_jax.data.images import image_size
from coevo_jax.data.samples import check_box, clean_names
from coevo_jax.errors import InputError
from coevo_jax.tasks.names import mentions


class Pair(NamedTuple):
    """What an object is, and what it is to be taken for."""

    source: str
    target: str


@dataclass(frozen=True)
class Filters:
    """The benchmark's filters."""

    min_area: float = 0.1
    """Smallest share of the image that the box may cover."""
    max_area: float = 0.5
    """Largest share of the image that the box may cover."""
    min_captions: int = 3
    """How many of the image's captions must name the source."""
    max_objects: int | None = None
    """Most annotated objects in the image. The benchmark has such a limit, but its value is not known to us."""

    def check(self) -> None:
        if not 0 <= self.min_area <= self.max_area <= 1:
            raise InputError("--min-area and --max-area are shares of the image from 0 to 1, the smaller one first")
        if self.min_captions < 0:
            raise InputError("--min-captions must be 0 or more")
        if self.max_objects is not None and self.max_objects < 1:
            raise InputError("--max-objects must be 1 or more")


class Candidate(NamedTuple):
    """A photo and a pair whose source it shows: `sources` are those of its `objects`."""

    photo: Photo
    pair: Pair
    sources: list[Instance]
    objects: list[Instance]
    captions: list[str]

    def label_file(self) -> bytes:
        label = {
            "image_id": self.photo.id,
            "image_width": self.photo.width,
            "image_height": self.photo.height,
            "source_object_category": self.pair.source,
            "target_object_category": self.pair.target,
            "source_object_boxes": [self.sources[0].box],
            "captions": self.captions,
        }
        return (json.dumps(label, indent=1) + "\n").encode()


class Selection(NamedTuple):
    """How many candidates there were, how many each filter removed, those left, and the faults of images by id."""

    found: int
    removed: dict[str, int]
    kept: list[Candidate]
    faults: dict[int, str]


def read_pairs(path: Path) -> list[Pair]:
    """The different pairs of a CSV file with the columns `source` and `target`."""
    pairs = set()
    for row in CsvFile(path, Pair._fields).rows():
        try:
            if row.fault:
                raise InputError(row.fault)
            pairs.add(Pair(*clean_names(row.cells["source"], row.cells["target"])))
        except InputError as error:
            raise InputError(f"{path} {row.where}: {error}") from None
    if not pairs:
        raise InputError(f"{path} has no pair below its header")
    return sorted(pairs)


def select(
    coco: Coco, images: ImageFolder, pairs: Sequence[Pair], filters: Filters, limit: int | None = None, seed: int = 0
) -> Selection:
    """Pass every photo and pair through the filters. A set holds each photo once, since its id names the files."""
    candidates = _candidates(coco, pairs)
    found, removed = len(candidates), {}
    faults: dict[int, str] = {}

    def readable(candidate: Candidate) -> bool:
        try:
            _check_image(candidate, images.file(candidate.photo))
        except InputError as error:
            faults[candidate.photo.id] = f"{candidate.photo.path!r}: {error}"
            return False
        return True

    def keep(title: str, left: list[Candidate]) -> None:
        removed[title] = len(candidates) - len(left)
        candidates[:] = left

    for title, passes in _rules(coco, filters).items():
        keep(title, list(filter(passes, candidates)))
    keep("image is missing, unreadable or does not fit its annotation", list(filter(readable, candidates)))
    keep("image already used for another pair", _one_per_photo(candidates))
    if limit is not None:
        keep(f"beyond --limit {limit}", random.Random(seed).sample(candidates, min(limit, len(candidates))))
    return Selection(found, removed, candidates, faults)


def _candidates(coco: Coco, pairs: Sequence[Pair]) -> list[Candidate]:
    for name in sorted({name for pair in pairs for name in pair if not coco.ids(name)}):
        close = difflib.get_close_matches(category_key(name), coco.categories, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"they are {', '.join(map(repr, sorted(coco.categories)))}"
        raise InputError(f"{name!r} in the pairs file is not one of the annotations' categories: {hint}")
    by_source = collections.defaultdict(list)
    for pair in pairs:
        by_source[min(coco.ids(pair.source))].append(pair)
    first_id = {id: min(ids) for ids in coco.categories.values() for id in ids}
    candidates = []
    for photo in coco.photos:
        objects, captions = coco.instances.get(photo.id, []), coco.captions.get(photo.id, [])
        for category in sorted(by_source.keys() & {first_id.get(instance.category_id) for instance in objects}):
            sources = [instance for instance in objects if first_id.get(instance.category_id) == category]
            candidates += [Candidate(photo, pair, sources, objects, captions) for pair in by_source[category]]
    return candidates


def _rules(coco: Coco, filters: Filters) -> dict[str, Callable[[Candidate], bool]]:
    """What a candidate must satisfy, keyed by what is wrong with those that do not. The cheap ones come first."""

    def alone(candidate: Candidate) -> bool:
        first, *others = candidate.sources
        return not (others or first.iscrowd or first.category_id in candidate.photo.not_exhaustive_category_ids)

    def sized(candidate: Candidate) -> bool:
        box, pixels = candidate.sources[0].box, candidate.photo.width * candidate.photo.height
        return filters.min_area * pixels <= box.width * box.height <= filters.max_area * pixels

    def uncluttered(candidate: Candidate) -> bool:
        return len(candidate.objects) <= (filters.max_objects or 0) and not any(o.iscrowd for o in candidate.objects)

    def target_unannotated(candidate: Candidate) -> bool:
        return coco.ids(candidate.pair.target).isdisjoint(instance.category_id for instance in candidate.objects)

    def source_named(candidate: Candidate) -> bool:
        return sum(mentions(caption, *candidate.pair) for caption in candidate.captions) >= filters.min_captions

    def target_unnamed(candidate: Candidate) -> bool:
        return not any(mentions(caption, *reversed(candidate.pair)) for caption in candidate.captions)

    rules: dict[str, Callable[[Candidate], bool]] = {
        "source is not the only one of its category": alone,
        f"box covers less than {filters.min_area * 100:g}% or more than {filters.max_area * 100:g}%": sized,
        **({f"more than {filters.max_objects} objects": uncluttered} if filters.max_objects else {}),
        "target is annotated in the image": target_unannotated,
    }
    if coco.captions:
        rules[f"source is named in fewer than {filters.min_captions} captions"] = source_named
        rules["target is named in a caption"] = target_unnamed
    return rules


def _check_image(candidate: Candidate, file: Path) -> None:
    photo, (width, height) = candidate.photo, image_size(file)
    if (width, height) != (photo.width, photo.height):
        raise InputError(f"{file} is {width} x {height} when upright, and annotated as {photo.width} x {photo.height}")
    check_box(candidate.sources[0].box, width, height)


def _one_per_photo(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Give each photo to the pair that has the fewest so far, so that the pairs get even shares."""
    by_photo = collections.defaultdict(list)
    for candidate in candidates:
        by_photo[candidate.photo.id].append(candidate)
    uses: collections.Counter[Pair] = collections.Counter()
    chosen = []
    for rivals in by_photo.values():
        chosen.append(min(rivals, key=lambda candidate: uses[candidate.pair]))
        uses[chosen[-1].pair] += 1
    return chosen
