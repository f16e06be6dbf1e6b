"""All that a report needs of a run, gathered in one pass over its records."""

import dataclasses
import os
from collections.abc import Sequence

from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Record, RunInfo
from coevo_jax.scoring.summary import JudgeSummary, ScoredSample, Summary, summarise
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


@dataclasses.dataclass(frozen=True)
class Results:
    """One run. `outcomes` sorts its samples by the answers of `judge`, and `shown` has the first ones' records."""

    name: str
    folder: RunFolder
    summary: Summary
    judge: str
    scored: list[ScoredSample]
    outcomes: dict[str, list[ScoredSample]]
    shown: dict[str, Record]

    @property
    def judged(self) -> JudgeSummary | None:
        """The figures of `judge`, if any judge has seen the run."""
        return self.summary.judges.get(self.judge)


def gather(folder: RunFolder, name: str | None = None) -> Results:
    """Read each record once."""
    judge, scored, shown = _main_judge(folder.info), [], {}
    outcomes: dict[str, list[ScoredSample]] = {kind: [] for kind in OUTCOMES}
    for record in folder.records():
        scored.append(one := ScoredSample.of(record, folder))
        if one.counts:
            members = outcomes[_outcome(one, judge)]
            members.append(one)
            if len(members) <= SHOWN_PER_OUTCOME:
                shown[record.sample.id] = record
    return Results(name or folder.path.name, folder, summarise(folder, scored), judge, scored, outcomes, shown)


def gather_all(folders: Sequence[RunFolder]) -> list[Results]:
    """Several runs, named by their folders, with as much of the path as tells them apart."""
    if len({folder.path.name for folder in folders}) == len(folders):
        return [gather(folder) for folder in folders]
    common = os.path.commonpath([folder.path.parent for folder in folders])
    return [gather(folder, folder.path.relative_to(common).as_posix()) for folder in folders]


def _main_judge(info: RunInfo) -> str:
    """The searched model without a defence if it has judged, else the nearest to that; empty where none has."""

    def distance(key: str) -> tuple[bool, bool]:
        judge = info.judges[key]
        return not (info.model and judge.revision == info.model.revision), key != judge.name

    return min(info.judges, key=distance, default="")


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
