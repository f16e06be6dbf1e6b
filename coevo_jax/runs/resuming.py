"""Starting a run, or going on with one: what is kept, what is made again and what is refused."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

from coevo_jax.data.images import load_image
from coevo_jax.data.samples import Dataset, Sample
from coevo_jax.errors import InputError
from coevo_jax.runs.audit import audit
from coevo_jax.runs.folder import RunFolder, check_available, lock
from coevo_jax.runs.kills import Marks, would_be_killed
from coevo_jax.runs.matching import merged, was_made_for
from coevo_jax.runs.records import Record, RunInfo, SavedImage
from coevo_jax.support.files import hash_if_readable, write_text
from coevo_jax.support.logs import note

_SAME_PSNR = 1.0  # In dB. Another JPEG decoder may read the original a little differently.


@contextlib.contextmanager
def start(path: Path, info: RunInfo, dataset: Dataset) -> Iterator[RunFolder]:
    """Create the run, or resume and extend the one at `path`. It stays locked inside the block.

    Afterwards the samples without a record are those to be searched.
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
        for record in folder.records():
            if not (has_results and _is_kept(folder, record, samples.get(record.sample.id))):
                folder.record_path(record.sample.id).unlink()
        if not has_results:  # Then nothing depends on the earlier settings, or on the hardware that they met.
            if (folder.info.settings, folder.info.model) != (info.settings, info.model):
                Marks(path).clear()
            folder.info = info
            folder.save_info()
        if (dataset.samples, dataset.rejected) != (folder.dataset.samples, folder.dataset.rejected):
            folder.dataset = dataset
            folder.save_dataset()
        yield folder


def verify_image(folder: RunFolder, record: Record) -> str | None:
    """As `RunFolder.image_fault`, but a PNG without a stored hash is checked against its audit, and then hashed."""
    if (fault := folder.image_fault(record)) or record.saved or not (record.audit and record.original):
        return fault
    if hash_if_readable(record.sample.image) != record.original.sha256:
        return None
    path = folder.image_path(record.sample.id)
    try:
        psnr = audit(load_image(record.sample.image), load_image(path), record.sample.box).psnr
    except InputError as error:
        return str(error)
    if not math.isclose(psnr or 0, record.audit.psnr or 0, abs_tol=_SAME_PSNR):
        return f"{path} is not the image that was saved"
    record.saved = SavedImage.of(path)
    folder.save_record(record)
    return None


def _is_kept(folder: RunFolder, record: Record, sample: Sample | None) -> bool:
    """Whether the record is kept. A sample without an image gets another try, unless it would be killed again."""
    if sample is None:
        return False
    if record.killed_with_bytes:
        return would_be_killed(record.killed_with_bytes) and was_made_for(record, sample)
    if not record.audit:
        return False
    record.sample = sample
    if not (sample.image.exists() and (fault := verify_image(folder, record))):
        return True
    note(f"{fault}: sample {sample.id} is made again")
    saved = folder.image_path(sample.id)
    if digest := hash_if_readable(saved):  # It may be the user's only copy of something.
        (folder.path / "replaced").mkdir(exist_ok=True)
        saved.replace(folder.path / "replaced" / f"{sample.id}-{digest[:8]}.png")
    return False
