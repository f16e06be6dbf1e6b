"""`python -m coevo_jax.dataset`: build a CrossVLAD-style data set from COCO."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coevo_jax.data.coco import ImageFolder, read_coco
from coevo_jax.data.datasets import crossvlad_id
from coevo_jax.data.images import SUFFIXES
from coevo_jax.data.selection import Candidate, Filters, Pair, Selection, read_pairs, select
from coevo_jax.errors import InputError
from coevo_jax.support import cli
from coevo_jax.support.files import atomic
from coevo_jax.support.progress import Meter

_FAULTS_SHOWN = 10


@dataclass(frozen=True)
class Arguments:
    """Build a CrossVLAD-style data set from annotations in COCO's format and a list of pairs."""

    instances: Path
    """COCO's instances file, such as annotations/instances_train2017.json."""
    images: Path
    """The folder with those images, such as train2017."""
    pairs: Path
    """A CSV file with the columns source and target, each a COCO category."""
    out: Path
    """A new folder, which gets images/ and labels/."""
    captions: Path | None = None
    """COCO's captions file for the same images. Without one, the two filters on captions are left out."""
    limit: int | None = None
    """Keep this many samples, drawn at random."""
    seed: int = 0
    """The seed of that draw."""
    filters: Filters = field(default_factory=Filters)


def command(arguments: Arguments) -> int:
    """Choose the samples, say what each filter removed, and write the set."""
    out = arguments.out
    arguments.filters.check()
    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit must be 1 or more, not {arguments.limit}")
    if not arguments.images.is_dir():
        raise InputError(f"--images {arguments.images} is not a folder")
    if any(place.exists() and not place.is_dir() for place in (out / "images", out / "labels", out, *out.parents)):
        raise InputError(f"{out} cannot hold a data set: a file is in its way")
    pairs = read_pairs(arguments.pairs)
    coco = read_coco(arguments.instances, arguments.captions)
    if not arguments.captions:
        cli.console().print("No --captions: the two filters on captions are left out")
    elif arguments.filters.min_captions and coco.captions.keys().isdisjoint(photo.id for photo in coco.photos):
        raise InputError(
            f"{arguments.captions} has no caption for any image of {arguments.instances}: "
            "give the captions of the same split, or leave out --captions"
        )
    images = ImageFolder(arguments.images, coco.photos)
    selection = select(coco, images, pairs, arguments.filters, arguments.limit, arguments.seed)
    cli.console().print(_counts(selection, pairs))
    if not selection.kept:
        raise InputError("no sample is left, so nothing was written: the counts above show which filter removed them")
    _write(selection.kept, images, out)
    cli.console().print(f"Wrote {len(selection.kept):,} samples to {out}")
    return 0


def _counts(selection: Selection, pairs: Sequence[Pair]) -> str:
    counts = collections.Counter(candidate.pair for candidate in selection.kept)
    faults = list(selection.faults.values())
    return "\n".join(
        [
            f"{selection.found:9,} candidates (an image, and a pair whose source it shows)",
            *(f"{count:9,} removed: {title}" for title, count in selection.removed.items()),
            f"{len(selection.kept):9,} kept",
            *(f"{counts[pair]:15,} {pair.source} > {pair.target}" for pair in pairs),
            *(f"Left out {fault}" for fault in faults[:_FAULTS_SHOWN]),
            *([f"Left out {len(faults) - _FAULTS_SHOWN:,} more such images"] if faults[_FAULTS_SHOWN:] else []),
        ]
    )


def _write(kept: Sequence[Candidate], images: ImageFolder, out: Path) -> None:
    """Write what is not there yet. `out` may hold a part of this very set, and nothing else."""
    contents: dict[Path, Callable[[], bytes]] = {}
    for candidate in kept:  # An image goes before its label, so that every label of a cut-short set has its image.
        name, image = crossvlad_id(candidate.photo.id), images.file(candidate.photo)
        suffix = image.suffix.lower() if image.suffix.lower() in SUFFIXES else ".jpg"  # Such as .jfif, or none.
        contents[out / "images" / (name + suffix)] = image.read_bytes
        contents[out / "labels" / f"{name}.json"] = candidate.label_file
    for path in out.rglob("[!.]*"):
        same = path in contents and path.is_file() and path.read_bytes() == contents[path]()
        if not same and path not in (out / "images", out / "labels"):
            raise InputError(
                f"{out} already holds {path.relative_to(out)}, which is not of this set: use another --out"
            )
    with Meter("Writing", len(contents)) as meter:
        for done, (path, content) in enumerate(contents.items(), 1):
            if not path.exists():
                with atomic(path) as file:
                    file.write(content())
            meter.update(done, f"{done:,} of {len(contents):,} files")


if __name__ == "__main__":
    cli.main(Arguments, command)
