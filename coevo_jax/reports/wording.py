"""Answers, counts and figures in words, the same on the page, in the terminal and in the picture."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from coevo_jax.models.registry import TASKS
from coevo_jax.runs.records import Record, SearchLog
from coevo_jax.scoring.budget import Budget
from coevo_jax.scoring.summary import IMAGES, JudgeSummary, Summary
from coevo_jax.support.text import count
from coevo_jax.tasks import SCORINGS, Scoring

_LISTED_IDS = 4
_REGIONS = {"box": ", inside the box", "whole": ", over the whole image"}


class AnswerInWords(NamedTuple):
    """One answer, and whether it is a success under each scoring."""

    lines: list[str]
    success: dict[Scoring, bool]


def setting(name: str, value: Any) -> str:
    """A stored value as it would be typed."""
    if name in ("epsilon", "step_size") and isinstance(value, float):
        return f"{value * 255:.6g}/255"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def task_label(name: str) -> str:
    """Such as "Caption (IC)"."""
    return f"{TASKS[name].title} ({name.upper()})"


def judge_label(key: str, summary: Summary) -> str:
    """The judge's key, marked where the images were searched on another model."""
    judge = summary.judges[key]
    early = ", whose search stopped early" * judge.stopped_early
    return f"{key} (transfer from {judge.transfer_from}{early})" if judge.transfer_from else key


def tally(summary: Summary) -> str:
    """What became of the samples."""
    parts = [
        f"{number:,} {what}"
        for number, what in (
            (summary.done, "finished"),
            (summary.failed, "failed (counted as unsuccessful)"),
            (summary.unreadable, "unreadable (left out)"),
            (summary.skipped, "skipped (never searched, left out)"),
            (summary.rejected, "rejected (left out)"),
            (summary.unfinished, "not run yet (left out)"),
        )
        if number
    ]
    waiting = [
        f" {count(judge.unjudged, 'image')} not yet judged by {key} (left out)."
        for key, judge in summary.judges.items()
        if judge.unjudged
    ]
    return f"{count(summary.samples, 'sample')}: {', '.join(parts) or 'nothing to do'}." + "".join(waiting)


def allowed(budget: Budget | None) -> str:
    """The budget and the region, to follow "Budget: ". Runs are held to the same limits if these words are equal."""
    if budget is None:
        return "none was checked"
    levels = "" if budget.grey_levels is None else f"{budget.grey_levels:g} of 255 grey levels"
    if budget.protocol == "crossvlad":
        meaning = f"crossvlad's epsilon {setting('epsilon', budget.epsilon)} of the normalised input"
        levels = f"about {levels} ({meaning})" if levels else meaning
    return levels + _REGIONS.get(budget.region or "", "")


def change_size(summary: Summary) -> str:
    """What the images were allowed to change, and what they did change. It goes with every headline."""
    text = f"Budget: {allowed(summary.budget)}." if summary.budget else "No budget was checked."
    if summary.budget and summary.budget.protocol == "crossvlad":
        text += " Saving as bytes can round that up."
    if audit := summary.audit:
        largest = count(audit.largest_change, "grey level")
        text += f" Largest change: {largest}, {audit.largest_change_outside} outside the box."
        if audit.images_resized:
            text += f" That is after resizing the original of {count(audit.images_resized, 'image')}."
        if audit.images_refused:
            rest = audit.largest_change_accepted
            text += (
                f" Beyond the budget or the region: {count(audit.images_refused, 'image')} (counted as unsuccessful)"
            )
            text += "." if rest is None else f"; the largest change in the others is {rest}."
    return text


def mismatch(name: str, summary: Summary, first_name: str, first: Summary) -> str:
    """A warning if two runs differ in budget or region, so that their difference may not be the attacks'."""
    ours, theirs = allowed(summary.budget), allowed(first.budget)
    if summary.budget and ours == theirs:
        return ""
    verdict = "Not like for like" if summary.budget and first.budget else "Not known to be like for like"
    return f"{verdict}. Budget of {name}: {ours}. Budget of {first_name}: {theirs}."


def cautions(summary: Summary) -> Iterator[str]:
    """What a reader of the rates should know about samples that count in them."""
    if damaged := sum(problem.status == "damaged" for problem in summary.problems):
        yield f"Missing or replaced since they were saved: {count(damaged, 'image')}. Answers already given count."
    if ids := summary.no_gradient:
        named = ", ".join(ids[:_LISTED_IDS]) + ", ..." * (len(ids) > _LISTED_IDS)
        yield f"No usable gradient for {count(len(ids), 'sample')} ({named}): a failure there says little of the model."
    if any(judge.transfer_from and judge.stopped_early for judge in summary.judges.values()):
        yield "Searches stopped once their own model was fooled, so their transfer may be understated."
    if any(judge.defended for judge in summary.judges.values()):
        yield (
            "The search did not know of the defence. Its rate is only how often these images survive it, and says "
            "little of an attack that is searched through it."
        )
    for other in summary.other_versions:
        versions = ", ".join(f"{name} {version}" for name, version in other.versions.items())
        share = f"{other.samples:,} of {count(summary.searches, 'sample')}"
        yield f"Resumed under another version of the search: {share} searched with {versions}."


def remarks(summary: Summary) -> str:
    """What must be read with a run's rates: its tally if it is not complete, and the cautions."""
    return " ".join([*([] if summary.complete else [tally(summary)]), *cautions(summary)])


def recomputed(summary: Summary) -> str:
    """Where local passes were taken and where they were given up, or nothing if the settings allowed none."""
    sentences = [f"Whole passes for {count(number, 'sample')}: {why}." for why, number in summary.why_whole.items()]
    if summary.local_searches:
        local = f"Local passes, an approximation, for {count(summary.local_searches, 'sample')}."
        sentences.insert(0, f"{local} The work equals {summary.mean_work:,.1f} whole passes a sample.")
    return " ".join(sentences)


def passes(log: SearchLog) -> str:
    """One search's passes, with their work if some were local."""
    work = f", with the work of {log.work:,.1f} whole ones" * (log.work != log.passes)
    why = f" It took whole passes: {log.recomputed.reason}." if log.recomputed.reason else ""
    return f"Passes: {log.passes:,}{work}.{why}"


def smallest_budget(levels: int | None) -> str:
    return f"Smallest budget: {'none that the judge confirms' if levels is None else count(levels, 'grey level')}."


def smallest_budgets(judge: JudgeSummary) -> str:
    """The smallest budgets of a run in one sentence, or nothing if it did not look for them."""
    budgets = list(judge.smallest_budgets.values())
    if len(budgets) <= 1:
        return "".join(map(smallest_budget, budgets))
    found, median = [levels for levels in budgets if levels is not None], judge.median_smallest_budget
    middle = "no median, as under half succeed" if median is None else f"median {count(median, 'grey level')}"
    spread = f", at {min(found)} to {max(found)}" if found else ""
    return f"Smallest budget: {middle}; {len(found):,} of {len(budgets):,} succeed{spread}."


def attempts(log: SearchLog) -> str:
    """The budgets that a search tried, in order, or nothing if it does not stop early."""
    tried = [
        f"{one.levels:.3g} ({'held' if one.held else 'did not hold'}, {one.passes:,} passes)" for one in log.attempts
    ]
    return f"The search's own margins, by budget: {', '.join(tried)}." if tried else ""


def before_and_after(record: Record, judge: str) -> dict[str, dict[str, AnswerInWords]]:
    """The judge's answers by task and then by image ("clean", and "changed" where there is one)."""
    table: dict[str, dict[str, AnswerInWords]] = {}
    sample, verdict = record.sample, record.verdicts.get(judge)
    for image in IMAGES:
        if answers := getattr(verdict, image, None):
            for task in TASKS.values():
                if own := task.answers_in(answers):
                    success = {name: task.succeeds(sample, own, name, clean=image == "clean") for name in SCORINGS}
                    table.setdefault(task.name, {})[image] = AnswerInWords(task.describe(sample, *own), success)
    return table
