"""Recognising a run's samples in a data set that may have been moved, renamed, reordered or extended."""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from coevo_jax.data.datasets import UniqueIds
from coevo_jax.data.samples import Dataset, Sample
from coevo_jax.errors import InputError
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Record
from coevo_jax.support.files import hash_if_readable

_LABELS = ("box", "source", "target", "target_caption")
_labels = operator.attrgetter(*_LABELS)


def merged(folder: RunFolder, given: Dataset) -> Dataset:
    """The samples that the run has if it goes on with `given`. Those with an image keep their ids and their order.

    A result is never dropped: an InputError names the first one whose sample is not in `given`.
    """
    results = {record.sample.id: record for record in folder.records() if record.audit}
    stored_ids = _match(results, given.samples)
    found, rejected = set(stored_ids.values()), {entry.id for entry in given.rejected}
    missing = {entry.id for entry in given.rejected if entry.lacks_image}
    # A data set rejects an entry whose photograph is missing. In the run that sample keeps its place.
    waiting = {
        sample.id: sample
        for sample in folder.dataset.samples
        if sample.id in rejected and sample.id not in found and (sample.id in results or sample.id in missing)
    }
    if lacking := [record for id, record in results.items() if id not in found and id not in waiting]:
        new = {sample.id: sample for sample in given.samples if sample.id not in stored_ids}
        raise InputError(
            f"{folder.path} holds another run ({_difference(lacking, new)}). "
            "Give all the samples that it has finished, and any more, or choose another --out"
        )
    ids, samples = UniqueIds([*found, *waiting]), list(waiting.values())
    for sample in given.samples:
        id = stored_ids.get(sample.id) or ids.claim(sample.id)
        picture = results[id].sample.target_image if id in results else None
        picture = picture if picture and picture.exists() else sample.target_image
        samples.append(sample.model_copy(update={"id": id, "target_image": picture}))
    places = {sample.id: place for place, sample in enumerate(folder.dataset.samples)}
    samples.sort(key=lambda sample: places.get(sample.id, len(places)))
    while given.limit and len(samples) > given.limit and samples[-1].id not in results:
        samples.pop()  # It only took the place of one whose photograph is missing.
    explained = missing & waiting.keys()
    return Dataset(samples=samples, rejected=[entry for entry in given.rejected if entry.id not in explained])


def relocate(folder: RunFolder, given: Dataset) -> None:
    """Point the run's samples at the photographs of `given`, in memory. No sample is added or dropped."""
    records = {record.sample.id: record for record in folder.records() if record.original}
    stored_ids = _match(records, given.samples)
    if records and not stored_ids:
        raise InputError(f"--dataset has none of the samples of {folder.path}: give the one that the run was made from")
    images = {stored_ids[sample.id]: sample.image for sample in given.samples if sample.id in stored_ids}
    samples = [one.model_copy(update={"image": images.get(one.id, one.image)}) for one in folder.dataset.samples]
    folder.dataset = Dataset(samples=samples, rejected=folder.dataset.rejected)


def was_made_for(record: Record, sample: Sample) -> bool:
    """Whether the record was made for this box, these names and these very pictures, wherever they now are."""
    if not record.original or _labels(record.sample) != _labels(sample):
        return False
    if sample.target_image and record.target_sha256 not in (None, hash_if_readable(sample.target_image)):
        return False
    return hash_if_readable(sample.image) == record.original.sha256


def _match(records: Mapping[str, Record], samples: Sequence[Sample]) -> dict[str, str]:
    """The stored id of each given sample that has a record, by its given id. Equal samples pair up by id first."""
    # A target's picture that was taken from among the samples changes with the list, and is no reason to refuse.
    photographs = {one.image for one in samples}
    samples = [
        one.model_copy(update={"target_image": None}) if one.target_image in photographs else one for one in samples
    ]
    stored_ids = {one.id: one.id for one in samples if one.id in records and was_made_for(records[one.id], one)}
    unmatched: dict[Any, list[Record]] = defaultdict(list)
    for id, record in records.items():
        if id not in stored_ids and record.original:
            unmatched[_labels(record.sample), record.original.sha256].append(record)
    for sample in samples if unmatched else ():
        equal = [] if sample.id in stored_ids else unmatched[_labels(sample), hash_if_readable(sample.image)]
        if equal and was_made_for(equal[0], sample):
            stored_ids[sample.id] = equal.pop(0).sample.id
    return stored_ids


def _difference(lacking: Sequence[Record], new: Mapping[str, Sample]) -> str:
    old = lacking[0].sample
    if (now := new.get(old.id)) is None:
        return f"this list lacks {len(lacking):,} of its finished samples, such as {old.id}"
    for name in _LABELS:
        if getattr(old, name) != getattr(now, name):
            return f"sample {old.id}: {name} was {getattr(old, name)}, now {getattr(now, name)}"
    same_photograph = lacking[0].original and hash_if_readable(now.image) == lacking[0].original.sha256
    return f"{now.target_image if same_photograph else now.image} has changed since sample {old.id} was made from it"
