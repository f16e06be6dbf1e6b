"""How the page's gallery is laid out: a view for each run and judge, and further pages for long lists."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from coevo_jax.data.samples import Sample
from coevo_jax.reports.answers import Brief
from coevo_jax.reports.results import Judged, Results, Shelves
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Record
from coevo_jax.scoring.scored import ScoredSample
from coevo_jax.support.files import hash_if_readable
from coevo_jax.tasks import role
from coevo_jax.tasks.answers import Answers, Detection

LISTED_IN_PAGE, LISTED_PER_FILE = 100, 500
BOX_COLOURS = {"source": "#56b4e9", "target": "#f0a030"}
_OTHER_COLOURS = ("#3ddc97", "#f078c8", "#f5f032", "#b09cff", "#ff6b5e", "#d8dce0")
_MOST_DETECTIONS = len(_OTHER_COLOURS)


@dataclasses.dataclass(frozen=True)
class View:
    """A run's samples by outcome under one judge. `judged` is None for a run that no judge has seen."""

    id: str
    run: Results
    judged: Judged | None

    @property
    def shelves(self) -> Shelves:
        return {kind: shelf for kind, shelf in (self.judged or self.run).outcomes.items() if shelf}

    @property
    def folder(self) -> RunFolder:
        return (self.judged or self.run).folder

    @property
    def judge(self) -> str:
        """Its key in the records."""
        return self.judged.entry.stored if self.judged else ""


class Listing(NamedTuple):
    """Samples of one view and outcome that the page has no room for. `first` is the number of the first."""

    view: View
    outcome: str
    first: int
    samples: Sequence[tuple[ScoredSample, Brief]]

    @property
    def numbers(self) -> str:
        return f"{self.first:,} to {self.first + len(self.samples) - 1:,}"


def views(runs: Sequence[Results]) -> list[View]:
    """One for each run and judge that has a sample to show."""
    pairs = [(run, judged) for run in runs for judged in run.judges or (None,)]
    return [view for number, pair in enumerate(pairs, 1) if (view := View(f"view{number}", *pair)).shelves]


def listings(shown: Sequence[View]) -> Iterator[tuple[str, Listing]]:
    """The further pages, by file name."""
    for view in shown:
        for kind, shelf in view.shelves.items():
            for start in range(LISTED_IN_PAGE, len(shelf.rest), LISTED_PER_FILE):
                first = len(shelf.shown) + start + 1
                samples = shelf.rest[start : start + LISTED_PER_FILE]
                yield f"{view.id}-{kind}-{first}.html", Listing(view, kind, first, samples)


def thumbnails(shown: Sequence[View]) -> dict[Path, str]:
    """A class of style for each thumbnail, so that the page holds it once however many judges show it."""
    paths = (
        view.folder.thumbnail_path(one.sample.id)
        for view in shown
        for shelf in view.shelves.values()
        for one, _ in shelf.shown
        if one.audit and one.original and not one.fault
    )
    return {path: f"thumbnail{number}" for number, path in enumerate(dict.fromkeys(paths)) if path.is_file()}


def original_file(record: Record) -> Path | None:
    """The sample's photograph, if it is still the one that was changed."""
    same = record.original and hash_if_readable(record.sample.image) == record.original.sha256
    return record.sample.image if same else None


class Drawn(NamedTuple):
    """The boxes of one label, best first. The label is written under the picture, where nothing can cover it."""

    colour: str
    boxes: list[Detection]

    @property
    def caption(self) -> str:
        best = self.boxes[0]
        return best.label + ("" if best.score is None else f" {best.score:.2f}")


def drawn(answers: Answers | None, sample: Sample) -> list[Drawn]:
    """The detections worth drawing, the most important first, with a colour of its own for each label."""
    roles = [(found, role(found.label, sample)) for found in (answers.od.detections if answers and answers.od else ())]
    firsts = {its: found for found, its in reversed(roles)}
    chosen = sorted(roles, key=lambda pair: (pair[1] == "other", pair[0] is not firsts[pair[1]]))[:_MOST_DETECTIONS]
    own, spare = dict(BOX_COLOURS), iter(_OTHER_COLOURS)
    by_label: dict[str, Drawn] = {}
    for found, its in chosen:
        if found.label not in by_label:
            by_label[found.label] = Drawn(own.pop(its, "") or next(spare), [])
        by_label[found.label].boxes.append(found)
    return list(by_label.values())
