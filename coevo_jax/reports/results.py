"""All that a report needs of a run, gathered in one pass over its records."""

import dataclasses
import functools
import os
from collections import defaultdict
from collections.abc import Sequence

from coevo_jax.reports import wording
from coevo_jax.reports.answers import Brief, in_brief
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Record, RunInfo
from coevo_jax.scoring.comparing import distance
from coevo_jax.scoring.judges import JudgeSummary
from coevo_jax.scoring.scored import Entry, ScoredRun, ScoredSample, entries, parts
from coevo_jax.scoring.summary import Summary, summarise
from coevo_jax.settings import Settings
lazy from coevo_jax import methods

SHOWN_PER_OUTCOME = 12
OUTCOMES = {
    "all": "All tasks",
    "some": "Some tasks",
    "none": "No task",
    "failed": "Failed",
    "unjudged": "Not judged",
}


@dataclasses.dataclass
class Shelf:
    """The samples of one outcome: the first ones with their whole records, and the rest with their answers in brief."""

    shown: list[tuple[ScoredSample, Record]] = dataclasses.field(default_factory=list)
    rest: list[tuple[ScoredSample, Brief]] = dataclasses.field(default_factory=list)

    def add(self, one: ScoredSample, record: Record, judge: str) -> None:
        if len(self.shown) < SHOWN_PER_OUTCOME:
            self.shown.append((one, record))
        else:
            self.rest.append((one, in_brief(record, judge)))

    def __len__(self) -> int:
        return len(self.shown) + len(self.rest)


Shelves = dict[str, Shelf]


@dataclasses.dataclass(frozen=True)
class Judged:
    """One entry of a run's summary, with the samples and the folder of the images that it is about."""

    entry: Entry
    figures: JudgeSummary
    folder: RunFolder
    scored: Sequence[ScoredSample]
    outcomes: Shelves

    @property
    def label(self) -> str:
        return wording.judge_label(self.entry.key, self.figures)

    @functools.cached_property
    def by_id(self) -> dict[str, ScoredSample]:
        return {one.sample.id: one for one in self.scored}

    def outcome(self, sample_id: str) -> str:
        """How one sample fared under strict scoring, such as "1 of 4 tasks"."""
        one = self.by_id.get(sample_id)
        return wording.outcome(one.success(self.entry.stored, "strict")) if one else "not searched"


@dataclasses.dataclass(frozen=True)
class Results:
    """One run. Its main judge is the first of `judges`, and `outcomes` sorts the samples by that one's answers."""

    name: str
    folder: RunFolder
    summary: Summary
    parts: ScoredRun
    judges: list[Judged]
    outcomes: Shelves

    @property
    def scored(self) -> Sequence[ScoredSample]:
        """The samples of the undefended search."""
        return self.parts[None]


def gather(folder: RunFolder, name: str | None = None) -> Results:
    """Read each record once."""
    ranked = sorted(entries(folder.info), key=lambda entry: distance(folder.info, entry))
    scored: dict[str | None, list[ScoredSample]] = {}
    shelves: dict[tuple[str | None, str], Shelves] = defaultdict(lambda: {kind: Shelf() for kind in OUTCOMES})
    for part in parts(folder):
        judges = [entry.stored for entry in ranked if entry.part == part.defence] if ranked else [""]
        own = scored[part.defence] = []
        for record in part.records():
            own.append(one := ScoredSample.of(record, part))
            for judge in judges if one.counts else ():
                shelves[part.defence, judge][_outcome(one, judge)].add(one, record, judge)
    summary = summarise(folder, scored)
    judged = [
        Judged(one, summary.judges[one.key], folder.through(one.part), scored[one.part], shelves[one.part, one.stored])
        for one in ranked
    ]
    outcomes = judged[0].outcomes if judged else shelves[None, ""]
    return Results(name or folder.path.name, folder, summary, scored, judged, outcomes)


def gather_all(folders: Sequence[RunFolder]) -> list[Results]:
    """Several runs, named by their folders, with as much of the path as tells them apart."""
    if len({folder.path.name for folder in folders}) == len(folders):
        return [gather(folder) for folder in folders]
    common = os.path.commonpath([folder.path.parent for folder in folders])
    return [gather(folder, folder.path.relative_to(common).as_posix()) for folder in folders]


def unused_in(info: RunInfo) -> list[str] | None:
    """The run's settings that changed nothing, or None where only a user's own file could say.

    Older folders do not store them, so they are worked out again. A report never runs a user's file.
    """
    if info.unused is not None:
        return info.unused
    if not (info.model and (name := info.settings.get("method"))):
        return []
    if ":" in name or name not in methods.METHODS:
        return None
    return methods.unused(settings := Settings(**info.settings), methods.build(settings))


def _outcome(one: ScoredSample, judge: str) -> str:
    if one.status == "failed":
        return "failed"
    success = one.success(judge, "strict")
    if success is None:
        return "unjudged"
    return "all" if all(success.values()) else "some" if any(success.values()) else "none"
