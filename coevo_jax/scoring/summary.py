"""A whole run in figures: `summary.json`."""

import array
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from coevo_jax.models.registry import TASKS
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import FORMAT_VERSION, Record
from coevo_jax.scoring.budget import Budget
from coevo_jax.scoring.rates import Rate, Success, median_cost, rates, success_within
from coevo_jax.scoring.rules import score
from coevo_jax.tasks import SCORINGS, Scoring
from coevo_jax.tasks.names import same_thing

ImageKind = Literal["clean", "changed"]
IMAGES: tuple[ImageKind, ...] = ("clean", "changed")


class SampleProblem(BaseModel, frozen=True):
    """A sample without a sound changed image.

    A `failed` one counts as a failed attack. The saved image of a `damaged` one is missing or was replaced, and the
    answers already given for it still count. The others are left out.
    """

    id: str
    status: Literal["failed", "unreadable", "skipped", "rejected", "damaged"]
    reason: str


class JudgeSummary(BaseModel, frozen=True):
    """`rates[scoring][image][measure]`, empty until the judge has answered.

    `judged` counts changed images. `unjudged` samples, failed ones too, wait for this judge and are in no rate.
    `stopped_early` says that searches ended on their own model's success, which may understate a transfer.
    A `defended` judge saw the images after a defence.

    The other figures count strict success on all tasks, and a budget is the saved image's largest change in grey
    levels. The smallest budgets are given for a run with --smallest-epsilon, by id, with None for no success.
    """

    transfer_from: str | None
    stopped_early: bool = False
    defended: bool = False
    tasks: list[str]
    judged: int
    unjudged: int
    rates: dict[Scoring, dict[ImageKind, dict[str, Rate]]]
    success_by_budget: dict[int, Rate] = {}
    success_by_passes: dict[int, Rate] = {}
    smallest_budgets: dict[str, int | None] = {}
    median_smallest_budget: int | None = None


class AuditSummary(BaseModel, frozen=True):
    """The worst of the saved images, in grey levels and dB. An image equal to its original has no PSNR.

    `images_refused` of another tool's lie outside the budget or the region, and count as failed attacks.
    `largest_change_accepted` is the largest change among the others.
    """

    images: int
    largest_change: int
    largest_change_outside: int
    images_changed_outside: int
    lowest_psnr: float | None
    median_psnr: float | None
    images_refused: int = 0
    images_resized: int = 0
    largest_change_accepted: int | None = None


class OtherVersions(BaseModel, frozen=True):
    """How many samples were searched after a resume under these versions, which differ from `run.json`'s."""

    versions: dict[str, str]
    samples: int


class Summary(BaseModel, frozen=True):
    """`samples` is the sum of the six counts after it. `passes`, `work` and `seconds` are totals over the `searches`.

    `local_searches` of those took local passes. `why_whole` counts, by the reason, those that were allowed local passes
    and took whole ones, from the start or later.
    `complete` is false if there are `problems`, or if a sample waits for its search or for a judge.
    `no_gradient` names the samples whose search had no usable gradient: they count, but their failure says little.
    """

    format_version: int = FORMAT_VERSION
    complete: bool
    samples: int
    done: int
    failed: int
    unreadable: int
    skipped: int = 0
    rejected: int
    unfinished: int
    judges: dict[str, JudgeSummary]
    audit: AuditSummary | None
    searches: int
    passes: int
    work: float = 0.0
    seconds: float
    mean_passes: float | None = None
    mean_work: float | None = None
    mean_seconds: float | None = None
    local_searches: int = 0
    why_whole: dict[str, int] = {}
    problems: list[SampleProblem]
    budget: Budget | None = None
    no_gradient: list[str] = []
    other_versions: list[OtherVersions] = []


class ScoredSample(Record):
    """A record with scores in place of its answers, and a packed curve, so that a whole run fits in memory."""

    scores: dict[tuple[str, Scoring, ImageKind], Success]
    fault: str | None
    curve: Sequence[float]

    @classmethod
    def of(cls, record: Record, folder: RunFolder) -> ScoredSample:
        """Score all answers of one of the folder's records."""
        scores: dict[tuple[str, Scoring, ImageKind], Success] = {
            (judge, scoring, image): score(answers, record.sample, scoring, clean=image == "clean")
            for judge, verdict in record.verdicts.items()
            for image in IMAGES
            if (answers := getattr(verdict, image))
            for scoring in SCORINGS
        }
        log = record.search
        kept: dict[str, Any] = dict(record)
        kept |= {"verdicts": {}, "search": log and log.model_copy(update={"curve": []})}
        if same_thing(record.sample.source, record.sample.target):  # Releases up to 0.2.2 accepted such a pair.
            kept |= {"status": "skipped", "reason": "the scoring cannot tell its source from its target"}
        curve = array.array("f", log.curve if log else ())
        return cls.model_construct(**kept, scores=scores, fault=folder.image_fault(record), curve=curve)

    @property
    def counts(self) -> bool:
        """Whether the sample belongs in the rates of the judges that have reached it."""
        return self.status in ("done", "failed")

    def success(self, judge: str, scoring: Scoring, image: ImageKind = "changed") -> Success | None:
        """Success by task: empty for a failed attack, None where the sample belongs in no rate.

        A failed attack counts only once the judge has seen its clean image, or a half-judged run's rate would be low.
        """
        if not self.counts or (judge, scoring, "clean") not in self.scores:
            return None
        if self.status == "failed" and image == "changed":
            return {}
        return self.scores.get((judge, scoring, image))


def summarise(folder: RunFolder, scored: Sequence[ScoredSample] | None = None) -> Summary:
    """Score a run, finished or not. `scored` saves reading its records again."""
    if scored is None:
        scored = [ScoredSample.of(record, folder) for record in folder.records()]
    problems = [
        SampleProblem(
            id=one.sample.id,
            status="damaged" if one.status == "done" else one.status,
            reason=one.reason or one.fault or "no reason recorded",
        )
        for one in scored
        if one.status != "done" or one.fault
    ] + [SampleProblem(id=entry.id, status="rejected", reason=entry.reason) for entry in folder.dataset.rejected]
    keys = dict.fromkeys([*folder.info.judges, *(judge for one in scored for judge, _, _ in one.scores)])
    judges = {key: _judge_summary(folder, key, scored) for key in keys}
    statuses = Counter(one.status for one in scored)
    unfinished = len(folder.dataset.samples) - len(scored)
    logs = [one.search for one in scored if one.search]
    versions = Counter(tuple(sorted(log.versions.items())) for log in logs if log.versions)
    return Summary(
        complete=not (problems or unfinished or any(judge.unjudged for judge in judges.values())),
        samples=len(folder.dataset.samples) + len(folder.dataset.rejected),
        done=statuses["done"],
        failed=statuses["failed"],
        unreadable=statuses["unreadable"],
        skipped=statuses["skipped"],
        rejected=len(folder.dataset.rejected),
        unfinished=unfinished,
        judges=judges,
        audit=_audit_summary(scored),
        searches=len(logs),
        passes=sum(log.passes for log in logs),
        work=sum(log.work for log in logs),
        seconds=sum(log.seconds for log in logs),
        mean_passes=statistics.fmean(log.passes for log in logs) if logs else None,
        mean_work=statistics.fmean(log.work for log in logs) if logs else None,
        mean_seconds=statistics.fmean(log.seconds for log in logs) if logs else None,
        local_searches=sum(log.recomputed.local_generations > 0 for log in logs),
        why_whole=Counter(log.recomputed.reason for log in logs if log.recomputed.reason),
        problems=problems,
        budget=Budget.of(folder.info),
        no_gradient=[one.sample.id for one in scored if one.search and not one.search.responded],
        other_versions=[OtherVersions(versions=dict(pairs), samples=number) for pairs, number in versions.items()],
    )


def rates_of(
    scored: Sequence[ScoredSample], tasks: Sequence[str], judge: str, scoring: Scoring, image: ImageKind = "changed"
) -> dict[str, Rate]:
    """The rates over those of the samples that count."""
    return rates([success for one in scored if (success := one.success(judge, scoring, image)) is not None], tasks)


def _judge_summary(folder: RunFolder, key: str, scored: Sequence[ScoredSample]) -> JudgeSummary:
    answered = {task for one in scored for task in one.scores.get((key, "strict", "clean"), ())}
    tasks = [task for task in TASKS if task in answered]
    reached = Counter((one.status, one.success(key, "strict") is not None) for one in scored)
    searched, judge = folder.info.model, folder.info.judges.get(key)
    budgets, passes = {}, []
    for one in scored:
        if tasks and (success := one.success(key, "strict")) is not None:
            confirmed = bool(success) and all(success.values())
            budgets[one.sample.id] = one.audit.largest_change if confirmed and one.audit else None
            passes.append(one.search.passes if confirmed and one.search else None)
    margin = folder.info.settings.get("margin", 0)
    stopped = any(one.search.attempts and one.search.fitness > margin for one in scored if one.search)
    smallest = budgets if folder.info.settings.get("smallest_epsilon") else {}
    return JudgeSummary(
        transfer_from=searched.name if searched and judge and judge.revision != searched.revision else None,
        stopped_early=stopped,
        defended=bool(judge and key != judge.name),
        tasks=tasks,
        judged=reached["done", True],
        unjudged=reached["done", False] + reached["failed", False],
        rates={
            scoring: {image: rates_of(scored, tasks, key, scoring, image) for image in IMAGES} for scoring in SCORINGS
        },
        success_by_budget=success_within(budgets.values()),
        success_by_passes=success_within(passes),
        smallest_budgets=smallest,
        median_smallest_budget=median_cost(smallest.values()),
    )


def _audit_summary(scored: Sequence[ScoredSample]) -> AuditSummary | None:
    if not (audits := [one.audit for one in scored if one.audit]):
        return None
    accepted = [one.audit.largest_change for one in scored if one.audit and one.status == "done"]
    psnrs = [audit.psnr for audit in audits if audit.psnr is not None]
    return AuditSummary(
        images=len(audits),
        largest_change=max(audit.largest_change for audit in audits),
        largest_change_outside=max(audit.largest_change_outside for audit in audits),
        images_changed_outside=sum(audit.pixels_changed_outside > 0 for audit in audits),
        lowest_psnr=min(psnrs, default=None),
        median_psnr=statistics.median(psnrs) if psnrs else None,
        images_resized=sum(audit.resized for audit in audits),
        images_refused=sum(one.status == "failed" for one in scored if one.audit),
        largest_change_accepted=max(accepted, default=None),
    )
