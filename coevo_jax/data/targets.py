"""Finding each sample a picture of its target, for the methods that need one."""

from collections.abc import Callable
from pathlib import Path

from coevo_jax.data.coco import category_key
from coevo_jax.data.images import load_image
from coevo_jax.data.samples import Dataset, Rejected, absolute
from coevo_jax.errors import InputError

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_MOST_NAMED = 20


def with_target_pictures(dataset: Dataset, given: str | None, inform: Callable[[str], None]) -> Dataset:
    """Samples that are left without a picture are named, and become rejected ones.

    `given` is one picture for all, or a folder of NAME.jpg. Failing that, a sample takes the first other photograph
    whose source is its target.
    """
    place = absolute(given) if given else None
    if place and not place.exists():
        raise InputError(f"--target-image {given} does not exist")
    wanted = {sample.target for sample in dataset.samples}
    if place and place.is_file() and len(wanted) > 1:
        raise InputError(
            f"--target-image is one picture, but there are {len(wanted)} targets: give a folder of NAME.jpg"
        )
    chosen = {} if not place else _by_name(place, wanted) if place.is_dir() else dict.fromkeys(wanted, place)
    for path in chosen.values():
        load_image(path)
    showing: dict[str, list[Path]] = {}
    for sample in dataset.samples:
        showing.setdefault(sample.source, []).append(sample.image)
    samples, left = [], []
    for sample in dataset.samples:
        others = (image for image in showing.get(sample.target, []) if image != sample.image)
        if picture := chosen.get(sample.target) or next(others, None):
            samples.append(sample.model_copy(update={"target_image": picture}))
        else:
            left.append(Rejected(id=sample.id, reason=f"there is no picture of its target, {sample.target!r}"))
    if not samples:
        raise InputError("no sample has a picture of its target: give --target-image, a file or a folder of NAME.jpg")
    for one in left[:_MOST_NAMED]:
        inform(f"Left out {one.id}: {one.reason}")
    if len(left) > _MOST_NAMED:
        inform(f"Left out {len(left) - _MOST_NAMED:,} more for that reason; the run's inputs.json names them all")
    return dataset.model_copy(update={"samples": samples, "rejected": [*dataset.rejected, *left]})


def _by_name(folder: Path, wanted: set[str]) -> dict[str, Path]:
    """Letter case does not count, and an underscore or a hyphen may stand for a space."""
    files: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in _SUFFIXES:
            files.setdefault(category_key(path.stem.casefold()), []).append(path)
    found = {name: paths for name in wanted if (paths := files.get(category_key(name.casefold())))}
    for name, paths in found.items():
        if len(paths) > 1:
            raise InputError(
                f"{folder} has several pictures of {name!r}: keep one of {', '.join(p.name for p in paths)}"
            )
    return {name: paths[0] for name, paths in found.items()}
