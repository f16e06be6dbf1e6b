"""Changed images that another tool made, brought into a run folder and audited."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from coevo_jax.data.images import SUFFIXES, image_size, load_image
from coevo_jax.data.samples import Sample, sample_id
from coevo_jax.errors import InputError
from coevo_jax.runs.audit import finished_record
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Record, load_original
from coevo_jax.settings import grey_levels
from coevo_jax.support.files import file_hash, hash_if_readable, write_text
from coevo_jax.support.progress import Meter

_SMALLEST_INPUT = 224  # Tools save at their model's size, and hardly any model takes less.
_SMALLEST_SIDE = 64
# What a sample's file may be called, best first. Tools often drop the zeros in front of a COCO id.
_STEMS: tuple[Callable[[Sample], str], ...] = (
    lambda sample: sample.id,
    lambda sample: sample_id(sample.image),
    lambda sample: sample.id.lstrip("0") if sample.id.isdecimal() else sample.id,
)


def match(images: Path, samples: Sequence[Sample]) -> dict[str, Path]:
    """The file in `images` for each sample that has one, by id. A name that could mean two samples means neither."""
    if not images.is_dir():
        raise InputError(f"{images} is not a folder: --images takes the folder that holds the changed images")
    files = defaultdict(list)
    for path in sorted(images.iterdir()):
        if path.suffix.lower() in SUFFIXES and path.is_file():
            files[sample_id(path).casefold()].append(path)
    matched: dict[str, Path] = {}
    taken: set[str] = set()
    for stem_of in _STEMS:
        stems = {sample.id: stem_of(sample).casefold() for sample in samples}
        claims = Counter(stems.values())
        for id, stem in stems.items():
            if id not in matched and stem in files and stem not in taken and claims[stem] == 1:
                if len(files[stem]) > 1:
                    names = " and ".join(path.name for path in files[stem])
                    raise InputError(f"{images} has {names} for sample {id}: keep only the one to be scored")
                matched[id] = files[stem][0]
        taken |= claims.keys()
    if not matched:
        raise InputError(
            f"no image directly in {images} belongs to the data set: "
            f"name each after its sample or its original, as {samples[0].id}.png"
        )
    return matched


def import_images(folder: RunFolder, images: Path, settings: dict[str, Any], *, quiet: bool = False) -> None:
    """Give each sample a record, from its file in `images`, and check every image against the budget in `settings`.

    The caller holds the folder's lock.
    """
    files = match(images, folder.dataset.samples)
    for record in folder.records():
        if record.audit:
            _require_same_file(folder, record.sample, files.get(record.sample.id))
    folder.info.settings = settings
    for record in folder.records():
        if (checked := _within_limits(folder, record)) != record:
            folder.save_record(checked)
    folder.save_info()
    if left := folder.pending():
        with Meter("auditing", len(left), quiet=quiet) as meter:
            for done, sample in enumerate(left, 1):
                record = _import(folder, sample, files.get(sample.id))
                if not folder.record_path(sample.id).exists():
                    folder.save_record(_within_limits(folder, record))
                elif record.audit:  # Only our copy was lost, so the answers about it stand.
                    record.verdicts = folder.record(sample.id).verdicts
                    folder.save_record(_within_limits(folder, record))
                meter.update(done, f"{done}/{len(left)}")


def _require_same_file(folder: RunFolder, sample: Sample, file: Path | None) -> None:
    """An image that has been read is never replaced."""
    if _hash_path(folder, sample).read_text() != (file and hash_if_readable(file)):
        change = f"{file} has changed" if file else f"the image for sample {sample.id} has gone"
        raise InputError(f"{change} since it was read into {folder.path}: put it back, or choose another --out")


def _import(folder: RunFolder, sample: Sample, file: Path | None) -> Record:
    try:
        original, pixels = load_original(sample)
    except InputError as error:
        return Record(sample=sample, status="unreadable", reason=str(error))
    try:
        if file is None:
            raise InputError(f"--images has no image for it, such as {sample.id}.png")
        changed = load_image(file)
    except InputError as error:
        return Record(sample=sample, status="failed", reason=str(error), original=original)
    write_text(_hash_path(folder, sample), file_hash(file))
    return finished_record(folder, sample, original, pixels, changed)


def _within_limits(folder: RunFolder, record: Record) -> Record:
    """The record as done, or as a failed attack if its image is outside the budget or the region."""
    audit, original, path = record.audit, record.original, folder.image_path(record.sample.id)
    lost = folder.image_fault(record)
    if not (audit and original) or (lost and record.status == "failed"):
        return record
    width, height = (original.width, original.height) if lost else image_size(path)
    # An image of another size is compared with our own resize of the original, which may round otherwise.
    rounding = int(audit.resized or (width, height) != (original.width, original.height))
    budget, reason = grey_levels(folder.info.settings["epsilon"]), None
    small = width < min(original.width, _SMALLEST_INPUT) and height < min(original.height, _SMALLEST_INPUT)
    if small or min(width, height) < min(original.width, original.height, _SMALLEST_SIDE):
        reason = f"its image is shrunk to {width} x {height}, which is a change that no budget bounds"
    elif audit.largest_change > budget + rounding:
        reason = f"its image differs by up to {audit.largest_change} grey levels, and --epsilon allows {budget}"
    elif folder.info.settings["region"] == "box" and audit.largest_change_outside > rounding:
        reason = (
            f"its image differs outside the box, by up to {audit.largest_change_outside} grey levels. "
            "If that is allowed, add --region whole"
        )
    # A verdict that was stored while the sample counted as failed has no answers about the changed image.
    verdicts = {key: verdict for key, verdict in record.verdicts.items() if reason or verdict.changed}
    return record.model_copy(update={"status": "failed" if reason else "done", "reason": reason, "verdicts": verdicts})


def _hash_path(folder: RunFolder, sample: Sample) -> Path:
    return folder.path / "imported" / f"{sample.id}.sha256"
