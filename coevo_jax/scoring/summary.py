"""A whole run in figures: `summary.json`."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import FORMAT_VERSION
from coevo_jax.scoring.budget import Budget
from coevo_jax.scoring.judges import JudgeSummary, summarise_judge
from coevo_jax.scoring.scored import ScoredRun, ScoredSample, entries, parts
from coevo_jax.scoring.searches import Searches, summarise_audits, summarise_searches
from coevo_jax.settings import GoalName
from coevo_jax.tasks import SCORINGS, Scoring


class SampleProblem(BaseModel, frozen=True):
    """A sample without a sound changed image, in the undefended search or in that through a `defence`.

    A `failed` one counts as a failed attack. The saved image of a `damaged` one is missing or was replaced, and the
    answers already given for it still count. The others are left out.
    """

    id: str
    status: Literal["failed", "unreadable", "skipped", "rejected", "damaged"]
    reason: str
    defence: str | None = None


class Summary(Searches, frozen=True):
    """Its own counts and costs are the undefended search's. `through` has them for each defence searched through.

    `samples` is the sum of `done`, `failed`, `unreadable`, `skipped`, `rejected` and `unfinished`.
    `audit`, `problems` and `complete` cover all searches. `complete` is false if there are `problems`, or if a sample
    waits for a search or for a judge.
    """

    format_version: int = FORMAT_VERSION
    complete: bool
    samples: int
    rejected: int
    goal: GoalName = "target"
    budget: Budget | None = None
    judges: dict[str, JudgeSummary]
    through: dict[str, Searches] = Field(default_factory=dict)
    problems: list[SampleProblem]

    @property
    def scorings(self) -> tuple[Scoring, ...]:
        """Those worth showing: the benchmark has rules of its own only for a target."""
        return SCORINGS if self.goal == "target" else ("strict",)

    @property
    def norm(self) -> str:
        """What its budgets measure."""
        return self.budget.norm if self.budget else "linf"

    @property
    def parts(self) -> dict[str | None, Searches]:
        """All searches by their defence, with None for the undefended one."""
        return {None: self, **dict(self.through.items())}


def summarise(folder: RunFolder, scored: ScoredRun | None = None) -> Summary:
    """Score a run, finished or not. `scored` saves reading its records again."""
    if scored is None:
        scored = {part.defence: [ScoredSample.of(record, part) for record in part.records()] for part in parts(folder)}
    info, dataset = folder.info, folder.dataset
    problems = _problems(scored) + [
        SampleProblem(id=entry.id, status="rejected", reason=entry.reason) for entry in dataset.rejected
    ]
    judges = {entry.key: summarise_judge(info, entry, scored[entry.part]) for entry in entries(info)}
    searches = {defence: summarise_searches(own, len(dataset.samples)) for defence, own in scored.items()}
    waits = any(part.unfinished for part in searches.values()) or any(judge.unjudged for judge in judges.values())
    undefended: dict[str, Any] = dict(searches[None])
    undefended["audit"] = summarise_audits([one for own in scored.values() for one in own])
    return Summary(
        **undefended,
        complete=not (problems or waits),
        samples=len(dataset.samples) + len(dataset.rejected),
        rejected=len(dataset.rejected),
        goal=info.settings.get("goal", "target"),
        budget=Budget.of(info),
        judges=judges,
        through={defence: part for defence, part in searches.items() if defence},
        problems=problems,
    )


def _problems(scored: ScoredRun) -> list[SampleProblem]:
    """A sample that every search leaves out for the same reason is listed once."""
    found: dict[object, SampleProblem] = {}
    for defence, own in scored.items():
        for one in own:
            if one.status != "done" or one.fault:
                reason = one.reason or one.fault or "no reason recorded"
                status = "damaged" if one.status == "done" else one.status
                problem = SampleProblem(id=one.sample.id, status=status, reason=reason, defence=defence)
                found.setdefault((problem.id, reason, defence if one.counts else None), problem)
    return list(found.values())
