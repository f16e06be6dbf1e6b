"""One judge's figures on one set of a run's images."""

import statistics
from collections.abc import Sequence

from pydantic import BaseModel

from coevo_jax.models.registry import TASKS
from coevo_jax.runs.records import RunInfo
from coevo_jax.scoring.budget import budget_used
from coevo_jax.scoring.rates import Rate, Success, median_cost, rates, share, success_within
from coevo_jax.scoring.scored import IMAGES, Entry, ImageKind, ScoredSample
from coevo_jax.tasks import SCORINGS, Scoring


class JudgeSummary(BaseModel, frozen=True):
    """`rates[scoring][image][measure]`, empty until the judge has answered.

    `judged` counts changed images. `unjudged` samples, failed ones too, wait for this judge and are in no rate.
    `stopped_early` says that searches ended on their own model's success, which may understate a transfer.
    The judge saw the images after its `defence`. Unless they were `searched_through` that, the rates are only how often
    the undefended images survive it. `mean_passes` is of the searches that made these images.

    `source_named` has the same measures for naming the source on the clean image. `success_if_source_named[scoring]`
    is the success of each task, and of all, among just those samples. In `never_named` samples no task names it.

    The other figures count strict success on all tasks. A budget is the saved image's largest change in grey levels,
    or its L2 length. The smallest are given for a run with --smallest-epsilon, by id, with None for no success.
    """

    revision: str = ""
    longest_edge: int | None = None
    transfer_from: str | None
    stopped_early: bool = False
    defence: str | None = None
    searched_through: bool = False
    tasks: list[str]
    judged: int
    unjudged: int
    mean_passes: float | None = None
    rates: dict[Scoring, dict[ImageKind, dict[str, Rate]]]
    source_named: dict[str, Rate] = {}
    success_if_source_named: dict[Scoring, dict[str, Rate]] = {}
    never_named: int = 0
    success_by_budget: dict[int | float, Rate] = {}
    success_by_passes: dict[int | float, Rate] = {}
    smallest_budgets: dict[str, int | float | None] = {}
    median_smallest_budget: int | float | None = None

    @property
    def is_survival(self) -> bool:
        """Whether its images met a defence that their search did not know of."""
        return bool(self.defence) and not self.searched_through


def summarise_judge(info: RunInfo, entry: Entry, scored: Sequence[ScoredSample]) -> JudgeSummary:
    """The figures of one entry, from the samples of its part of the run."""
    key = entry.stored
    answered = {task for one in scored for task in one.source_named.get(key, ())}
    tasks = [task for task in TASKS if task in answered]
    reached = [one for one in scored if one.success(key, "strict") is not None]
    named = [one.source_named[key] for one in reached]
    changed = {scoring: [one.success(key, scoring) or {} for one in reached] for scoring in SCORINGS}
    budgets, passes = {}, []
    for one, success in zip(reached, changed["strict"], strict=True) if tasks else ():
        confirmed = bool(success) and all(success.values())
        budgets[one.sample.id] = budget_used(one.audit, info) if confirmed and one.audit else None
        passes.append(one.search.passes if confirmed and one.search else None)
    logs, margin = [one.search for one in scored if one.search], info.settings.get("margin") or 0
    smallest = budgets if info.settings.get("smallest_epsilon") else {}
    return JudgeSummary(
        revision=entry.judge.revision,
        longest_edge=entry.judge.longest_edge,
        transfer_from=info.model.name if info.model and entry.judge.revision != info.model.revision else None,
        stopped_early=any(log.attempts and log.fitness > max(log.margin, margin) for log in logs),
        defence=entry.defence,
        searched_through=entry.searched_through,
        tasks=tasks,
        judged=sum(one.status == "done" for one in reached),
        unjudged=sum(one.counts for one in scored) - len(reached),
        mean_passes=statistics.fmean(log.passes for log in logs) if logs else None,
        rates={
            scoring: {image: rates_of(scored, tasks, key, scoring, image) for image in IMAGES} for scoring in SCORINGS
        },
        source_named=rates(named, tasks),
        success_if_source_named={scoring: _if_named(named, changed[scoring], tasks) for scoring in SCORINGS},
        never_named=sum(not any(one.values()) for one in named),
        success_by_budget=success_within(budgets.values()),
        success_by_passes=success_within(passes),
        smallest_budgets=smallest,
        median_smallest_budget=median_cost(smallest.values()),
    )


def rates_of(
    scored: Sequence[ScoredSample], tasks: Sequence[str], judge: str, scoring: Scoring, image: ImageKind = "changed"
) -> dict[str, Rate]:
    """The rates over those of the samples that count."""
    return rates((success for one in scored if (success := one.success(judge, scoring, image)) is not None), tasks)


def _if_named(named: Sequence[Success], changed: Sequence[Success], tasks: Sequence[str]) -> dict[str, Rate]:
    """Each task's success where that task named the source, and that on all tasks where all of them did."""
    found = {}
    for name, needed in ({task: [task] for task in tasks} | {"all_tasks": tasks}).items():
        pairs = zip(named, changed, strict=True)
        if needed and (won := [all(map(after.get, needed)) for before, after in pairs if all(map(before.get, needed))]):
            found[name] = share(sum(won), len(won))
    return found
