"""A run's records with scores in place of their answers, and which of them each entry of a summary reads."""

import array
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import ModelInfo, Record, RunInfo
from coevo_jax.scoring.rates import Success
from coevo_jax.scoring.rules import answered, names_source, successes
from coevo_jax.tasks import SCORINGS, Scoring
from coevo_jax.tasks.names import same_thing

ImageKind = Literal["clean", "changed"]
IMAGES: tuple[ImageKind, ...] = ("clean", "changed")
SURVIVAL = " (survival)"


class ScoredSample(Record):
    """A record with scores in place of its answers, and a packed curve, so that a whole run fits in memory.

    `source_named` says by judge which tasks name the source on the clean image.
    """

    scores: dict[tuple[str, Scoring, ImageKind], Success]
    source_named: dict[str, Success]
    fault: str | None
    curve: Sequence[float]

    @classmethod
    def of(cls, record: Record, folder: RunFolder) -> ScoredSample:
        """Score all answers of one of the folder's records."""
        sample, log = record.sample, record.search
        scores: dict[tuple[str, Scoring, ImageKind], Success] = {}
        named = {}
        for judge, verdict in record.verdicts.items():
            given = {image: answered(answers) for image in IMAGES if (answers := getattr(verdict, image))}
            named[judge] = names_source(given["clean"], sample)
            for image, own in given.items():
                for scoring in SCORINGS:
                    scores[judge, scoring, image] = successes(own, sample, scoring, clean=image == "clean")
        kept: dict[str, Any] = vars(record) | {"verdicts": {}, "search": log and log.model_copy(update={"curve": []})}
        if same_thing(sample.source, sample.target):  # Releases up to 0.2.2 accepted such a pair.
            kept |= {"status": "skipped", "reason": "the scoring cannot tell its source from its target"}
        curve, fault = array.array("f", log.curve if log else ()), folder.image_fault(record)
        return cls.model_construct(**kept, scores=scores, source_named=named, fault=fault, curve=curve)

    @property
    def counts(self) -> bool:
        """Whether the sample belongs in the rates of the judges that have reached it."""
        return self.status in ("done", "failed")

    def success(self, judge: str, scoring: Scoring, image: ImageKind = "changed") -> Success | None:
        """Success by task: empty for a failed attack, None where the sample belongs in no rate.

        A failed attack counts only once the judge has seen its clean image, or a half-judged run's rate would be low.
        """
        if not self.counts or judge not in self.source_named:
            return None
        if self.status == "failed" and image == "changed":
            return {}
        return self.scores.get((judge, scoring, image))


ScoredRun = Mapping[str | None, Sequence[ScoredSample]]
"""A run's samples by the defence that they were searched through, with None for the undefended search."""


def parts(folder: RunFolder) -> list[RunFolder]:
    """The run's undefended search, then those through its defences."""
    return [folder.through(defence) for defence in (None, *folder.info.searched_through)]


@dataclasses.dataclass(frozen=True)
class Entry:
    """One judge's answers about one set of images. `key` is its key in a summary, and `stored` that in a record."""

    key: str
    stored: str
    judge: ModelInfo
    defence: str | None = None
    searched_through: bool = False

    @property
    def part(self) -> str | None:
        """The key of its samples in a `ScoredRun`."""
        return self.defence if self.searched_through else None


def entries(info: RunInfo) -> Iterator[Entry]:
    """One for each judge and defence, and a second for the survival where the run searched through that defence."""
    for key, judge in info.judges.items():
        defence = None if key == judge.name else key.removeprefix(f"{judge.name}+")
        if searched := defence in info.searched_through:
            yield Entry(key, key, judge, defence, searched_through=True)
        yield Entry(key + SURVIVAL * searched, key, judge, defence)
