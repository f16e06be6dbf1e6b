"""What became of a run's searches, before any judge: counts, cost and the audit of the saved images."""

import statistics
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from coevo_jax.scoring.scored import ScoredSample


class AuditSummary(BaseModel, frozen=True):
    """The worst of the saved images, in grey levels and dB. An image equal to its original has no PSNR.

    `largest_l2` is the longest change with pixels in [0, 1], where the records store that.
    `images_refused` of another tool's lie outside the budget or the region, and count as failed attacks.
    `largest_change_accepted` is the largest change among the others.
    """

    images: int
    largest_change: int
    largest_change_outside: int
    images_changed_outside: int
    largest_l2: float | None = None
    lowest_psnr: float | None
    median_psnr: float | None
    images_refused: int = 0
    images_resized: int = 0
    largest_change_accepted: int | None = None


class OtherVersions(BaseModel, frozen=True):
    """How many samples were searched after a resume under these versions, which differ from `run.json`'s."""

    versions: dict[str, str]
    samples: int


class Searches(BaseModel, frozen=True):
    """The searches without a defence, or through one. `passes`, `work` and `seconds` are totals over the `searches`.

    `local_searches` of those took local passes. `why_whole` counts, by the reason, those that were allowed local passes
    and took whole ones, from the start or later.
    `no_gradient` names the samples whose search had no usable gradient: they count, but their failure says little.
    """

    done: int
    failed: int
    unreadable: int
    skipped: int = 0
    unfinished: int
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
    no_gradient: list[str] = []
    other_versions: list[OtherVersions] = []


def summarise_searches(scored: Sequence[ScoredSample], samples: int) -> Searches:
    """The figures of the finished searches, out of so many `samples`."""
    statuses = Counter(one.status for one in scored)
    logs = [one.search for one in scored if one.search]
    versions = Counter(tuple(sorted(log.versions.items())) for log in logs if log.versions)
    return Searches(
        done=statuses["done"],
        failed=statuses["failed"],
        unreadable=statuses["unreadable"],
        skipped=statuses["skipped"],
        unfinished=samples - len(scored),
        audit=summarise_audits(scored),
        searches=len(logs),
        passes=sum(log.passes for log in logs),
        work=sum(log.work for log in logs),
        seconds=sum(log.seconds for log in logs),
        mean_passes=statistics.fmean(log.passes for log in logs) if logs else None,
        mean_work=statistics.fmean(log.work for log in logs) if logs else None,
        mean_seconds=statistics.fmean(log.seconds for log in logs) if logs else None,
        local_searches=sum(log.recomputed.local_generations > 0 for log in logs),
        why_whole=Counter(log.recomputed.reason for log in logs if log.recomputed.reason),
        no_gradient=[one.sample.id for one in scored if one.search and not one.search.responded],
        other_versions=[OtherVersions(versions=dict(pairs), samples=number) for pairs, number in versions.items()],
    )


def summarise_audits(scored: Sequence[ScoredSample]) -> AuditSummary | None:
    """The worst of these samples' images, if any has one."""
    if not (audits := [one.audit for one in scored if one.audit]):
        return None
    accepted = [one.audit.largest_change for one in scored if one.audit and one.status == "done"]
    psnrs = [audit.psnr for audit in audits if audit.psnr is not None]
    return AuditSummary(
        images=len(audits),
        largest_change=max(audit.largest_change for audit in audits),
        largest_change_outside=max(audit.largest_change_outside for audit in audits),
        images_changed_outside=sum(audit.pixels_changed_outside > 0 for audit in audits),
        largest_l2=max((audit.l2 for audit in audits if audit.l2 is not None), default=None),
        lowest_psnr=min(psnrs, default=None),
        median_psnr=statistics.median(psnrs) if psnrs else None,
        images_resized=sum(audit.resized for audit in audits),
        images_refused=sum(one.status == "failed" for one in scored if one.audit),
        largest_change_accepted=max(accepted, default=None),
    )
