"""Finding the sample that gets the search killed for lack of memory.

Such a kill leaves no time to write anything, so each sample is marked before its search and the mark is removed
afterwards. A process that stops for any other reason removes its marks. So each mark that remains is one kill.
"""

import contextlib
import shutil
import uuid
from collections import Counter
from pathlib import Path

from coevo_jax.data.images import image_size
from coevo_jax.data.samples import Sample
from coevo_jax.errors import InputError
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Original, Record
from coevo_jax.support.memory import host_limit, would_be_killed

_KILLS_TO_SKIP = 2  # The first may be chance, or the fault of another sample in the batch.


class Marks:
    """The marks of one start of the search: empty files called `started/<id>.<token>`.

    A token begins with the job's memory limit, since a job with more memory may survive the same sample.
    """

    def __init__(self, run: Path, token: str | None = None) -> None:
        self._place, self.token = run / "started", token or f"{host_limit()}-{uuid.uuid4().hex}"

    def add(self, sample: Sample) -> None:
        self._place.mkdir(parents=True, exist_ok=True)
        (self._place / f"{sample.id}.{self.token}").touch()

    def own(self) -> list[str]:
        """The samples that this start is searching, or was when it was killed."""
        return sorted(mark.stem for mark in self._place.glob(f"*.{self.token}"))

    def kills(self) -> Counter[str]:
        """How often the search has been killed at each sample."""
        marks = self._place.glob("*.*-*")
        return Counter(mark.stem for mark in marks if would_be_killed(int(mark.suffix[1:].partition("-")[0])))

    def forget(self, sample: Sample) -> None:
        """Remove all marks of a sample that has its record."""
        for mark in self._place.glob("*"):
            if mark.stem == sample.id:
                mark.unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self._place, ignore_errors=True)

    def withdraw(self) -> None:
        """Remove this start's marks: no sample is to blame for its end."""
        for mark in self._place.glob(f"*.{self.token}"):
            mark.unlink(missing_ok=True)


def skip_killed_samples(folder: RunFolder) -> list[Record]:
    """Record as skipped each sample at which the search has been killed too often."""
    marks, limit, records = Marks(folder.results), host_limit(), []
    kills = marks.kills()
    for sample in folder.pending() if kills else ():
        if kills[sample.id] >= _KILLS_TO_SKIP:
            reason = (
                f"its search was killed twice, most likely for lack of memory ({limit / 1e9:.1f} GB). It is passed "
                "over until the job has more memory, the sample changes, or you delete its record"
            )
            records.append(Record(sample=sample, status="skipped", reason=reason, killed_with_bytes=limit))
            with contextlib.suppress(InputError):  # The photograph has gone meanwhile.
                records[-1].original = Original.of(sample.image, *image_size(sample.image))
            stored = records[-1]
            if folder.record_path(sample.id).exists():  # Only its image is lost, so it keeps its answers.
                stored = folder.record(sample.id).model_copy(update={"killed_with_bytes": limit})
            folder.save_record(stored)
            marks.forget(sample)
    return records
