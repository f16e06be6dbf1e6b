"""Starting a run, or going on with one: what is kept, what is made again and what is refused."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coevo_jax.data.images import load_image
from coevo_jax.data.samples import Dataset, Sample
from coevo_jax.errors import InputError
from coevo_jax.runs.audit import audit
from coevo_jax.runs.folder import RunFolder, check_available, lock
from coevo_jax.runs.kills import Marks
from coevo_jax.runs.matching import merged, was_made_for
from coevo_jax.runs.records import Audit, Record, RunInfo, SavedImage
from coevo_jax.settings import Settings
from coevo_jax.support.files import file_hash, hash_if_readable, write_text
from coevo_jax.support.memory import would_be_killed

_SAME_PSNR = 1e-3  # In dB. Two searches of one sample may differ by little more.


@contextlib.contextmanager
def start(path: Path, info: RunInfo, dataset: Dataset) -> Iterator[RunFolder]:
    """Create the run, or resume and extend the one at `path`. It stays locked inside the block.

    Afterwards `folder.pending()` gives the samples to be searched.
    """
    check_available(path, info.settings)
    path.mkdir(parents=True, exist_ok=True)
    with lock(path):
        if not (path / "run.json").exists():
            write_text(path / "inputs.json", dataset.model_dump_json())
            write_text(path / "run.json", info.model_dump_json(indent=2))
        folder = RunFolder(path)
        if has_results := folder.has_results():
            folder.require_same(info)
            dataset = merged(folder, dataset)
        samples = {sample.id: sample for sample in dataset.samples}
        for defence in (None, *folder.info.searched_through):
            for record in (part := folder.through(defence)).records():
                id = record.sample.id
                # Only the undefended image vouches that the sample is still the same.
                vouched = not defence or (folder.record_path(id).exists() and folder.record(id).audit)
                if not (has_results and vouched and _is_kept(record, samples.get(id))):
                    part.record_path(id).unlink()
        if not has_results:  # Then nothing depends on the earlier settings, or on the hardware that they met.
            if (folder.info.settings, folder.info.model) != (info.settings, info.model):
                for defence in (None, *folder.info.searched_through):
                    Marks(folder.through(defence).results).clear()
            folder.info = info
            folder.save_info()
        elif len(dataset.samples) > len(folder.dataset.samples) and folder.info.execution.pop("chunk", None):
            folder.save_info()  # More samples can share a larger batch, so the chunk is chosen again.
        if (dataset.samples, dataset.rejected) != (folder.dataset.samples, folder.dataset.rejected):
            folder.dataset = dataset
            folder.save_dataset()
        verify_images(folder)
        yield folder


def with_results(path: Path) -> RunFolder | None:
    """The run at `path`, if there is one that has results."""
    return folder if (path / "run.json").exists() and (folder := RunFolder(path)).has_results() else None


def as_begun(path: Path, settings: Settings) -> Settings:
    """The settings, with the values of the run at `path` for those that were left open, if that has results."""
    if not (folder := with_results(path)):
        return settings
    left_open = [name for name in ("recompute", "margin") if getattr(settings, name) is None]
    stored: dict[str, Any] = {name: folder.info.settings.get(name) for name in left_open}
    return dataclasses.replace(settings, **stored)


def verify_images(folder: RunFolder) -> None:
    """Check each PNG that has no stored hash against its audit, and store its hash as right or as wrong."""
    for record in folder.records():
        if record.saved or not (record.audit and record.original) or folder.image_fault(record):
            continue
        if hash_if_readable(record.sample.image) == record.original.sha256:
            path = folder.image_path(record.sample.id)
            if _agrees(record, record.audit, path):
                record.saved, record.wrong_sha256 = SavedImage.of(path), None
            else:
                record.wrong_sha256 = file_hash(path)
            folder.save_record(record)


def _agrees(record: Record, stored: Audit, path: Path) -> bool:
    try:
        found = audit(load_image(record.sample.image), load_image(path), record.sample.box)
    except InputError:
        return False
    # Another JPEG decoder may read the original a little differently, which shows outside the box too.
    other_decoder = found.pixels_changed_outside > stored.pixels_changed_outside
    return math.isclose(found.psnr or 0, stored.psnr or 0, abs_tol=1.0 if other_decoder else _SAME_PSNR)


def _is_kept(record: Record, sample: Sample | None) -> bool:
    """Whether the record is kept. A sample without an image gets another try, where that could end otherwise."""
    if sample is None:
        return False
    if record.killed_with_bytes and not record.audit:
        return would_be_killed(record.killed_with_bytes) and was_made_for(record, sample)
    return bool(record.audit) or (record.status == "failed" and not sample.image.exists())
