"""Changed images that another tool made, brought into a run folder and audited."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from coevo_jax.data.images import SUFFIXES, file_hash, load_image
from coevo_jax.data.samples import Sample, check_box, sample_id
from coevo_jax.errors import InputError
from coevo_jax.judges.judging import require_same_original
from coevo_jax.progress import Meter
from coevo_jax.runs.audit import save_changed
from coevo_jax.runs.files import write_text
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Original, Record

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


def import_images(folder: RunFolder, files: Mapping[str, Path], *, quiet: bool = False) -> None:
    """Give each sample a record, from the file that `match` found. The caller holds the folder's lock."""
    left = [sample for sample in folder.dataset.samples if not _imported(folder, sample, files.get(sample.id))]
    if not left:
        return
    with Meter("auditing", len(left), quiet=quiet) as meter:
        for done, sample in enumerate(left, 1):
            file = files.get(sample.id)
            folder.record_path(sample.id).unlink(missing_ok=True)  # An earlier failure, whose file has now come.
            write_text(_hash_path(folder, sample), _hash(file))
            folder.save_record(_import(folder, sample, file))
            meter.update(done, f"{done}/{len(left)}")


def _imported(folder: RunFolder, sample: Sample, file: Path | None) -> bool:
    """Whether the sample's record stands. One with an image is never replaced: other input for it is refused."""
    if not folder.record_path(sample.id).exists():
        return False
    record = folder.record(sample.id)
    require_same_original(record)
    same = _hash_path(folder, sample).read_text() == _hash(file)
    if record.status == "done" and not same:
        change = f"{file} has changed" if file else f"the image for sample {sample.id} has gone"
        raise InputError(f"{change} since it was read into {folder.path}: put it back, or choose another --out")
    return same and record.status != "unreadable"


def _import(folder: RunFolder, sample: Sample, file: Path | None) -> Record:
    try:
        pixels = load_image(sample.image)
        original = Original(sha256=file_hash(sample.image), width=pixels.shape[1], height=pixels.shape[0])
        check_box(sample.box, original.width, original.height)
    except InputError as error:
        return Record(sample=sample, status="unreadable", reason=str(error))
    try:
        if file is None:
            raise InputError(f"--images has no image for it, such as {sample.id}.png")
        changed = load_image(file)
    except InputError as error:
        return Record(sample=sample, status="failed", reason=str(error), original=original)
    return Record(sample=sample, status="done", original=original, audit=save_changed(folder, sample, pixels, changed))


def _hash_path(folder: RunFolder, sample: Sample) -> Path:
    return folder.path / "imported" / f"{sample.id}.sha256"


def _hash(file: Path | None) -> str:
    return file_hash(file) if file else ""
