"""Counts and figures in words, the same on the page, in the terminal and in the picture."""

import shlex
from collections.abc import Iterator
from typing import Any

from coevo_jax.data.samples import Sample
from coevo_jax.models.registry import TASKS
from coevo_jax.runs.records import SearchLog
from coevo_jax.scoring.budget import Budget
from coevo_jax.scoring.judges import JudgeSummary
from coevo_jax.scoring.rates import Rate, Success
from coevo_jax.scoring.scored import SURVIVAL
from coevo_jax.scoring.searches import Searches
from coevo_jax.scoring.summary import SampleProblem, Summary
from coevo_jax.support.text import count

# What a success is, to follow "the judge".
GOALS = {"target": "reports the target", "other": "gives the object another name", "vanish": "reports no such object"}
_AIMS = {"other": "any other name", "vanish": "not reported"}
_LISTED_IDS = 4
_REGIONS = {"box": ", inside the box", "whole": ", over the whole image"}


def setting(name: str, value: Any, norm: str = "linf") -> str:
    """A stored value as it would be typed."""
    if name in ("epsilon", "step_size") and isinstance(value, float):
        return f"{value:g}" if norm == "l2" else f"{value * 255:.6g}/255"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def task_label(name: str) -> str:
    """Such as "Caption (IC)"."""
    return f"{TASKS[name].title} ({name.upper()})"


def pair(sample: Sample) -> str:
    """Such as "cat → dog"."""
    return f"{sample.source} → {sample.target or _AIMS[sample.goal]}"


def through(defence: str | None) -> str:
    """Which search is meant, to follow a name."""
    return f" through {defence}" if defence else ""


def judge_name(key: str, judge: JudgeSummary) -> str:
    """The judge's key, marked where the images were searched on another model. Programs find its figures by this."""
    key += f" at longest edge {judge.longest_edge}" if judge.longest_edge else ""
    early = ", whose search stopped early" * judge.stopped_early
    return f"{key} (transfer from {judge.transfer_from}{early})" if judge.transfer_from else key


def judge_label(key: str, judge: JudgeSummary) -> str:
    """Its name for a reader, which also says whether the search knew of the defence."""
    kind = SURVIVAL if judge.is_survival else " (searched through)" * judge.searched_through
    return judge_name(key.removesuffix(SURVIVAL) + kind, judge).replace(") (transfer", ", transfer")


def outcome(success: Success | None) -> str:
    """One sample's successes, such as "1 of 4 tasks"."""
    if success is None:
        return "not judged"
    return f"{sum(success.values())} of {count(len(success), 'task')}" if success else "failed"


def out_of(rate: Rate) -> str:
    """Such as "12 of 30"."""
    return f"{round(rate.value * rate.samples):,} of {rate.samples:,}"


def recognition(judge: JudgeSummary) -> str:
    """Whether the judge saw the object before the change, and the strict success where it did."""
    if not (named := judge.source_named.get("all_tasks")):
        return ""
    text = f"On {out_of(named)} clean images every task names the source"
    among = judge.success_if_source_named["strict"].get("all_tasks")
    return text + (f". Among those, {out_of(among)} succeed." if among else ".")


def tally(summary: Summary) -> str:
    """What became of the samples."""
    sentences = [f"{count(summary.samples, 'sample')}: {_states(summary, summary.rejected)}."]
    sentences += [f"Through {defence}: {_states(part)}." for defence, part in summary.through.items()]
    sentences += [
        f"{count(judge.unjudged, 'image')} not yet judged by {key} (left out)."
        for key, judge in summary.judges.items()
        if judge.unjudged
    ]
    return " ".join(sentences)


def _states(part: Searches, rejected: int = 0) -> str:
    states = (
        (part.done, "finished"),
        (part.failed, "failed (counted as unsuccessful)"),
        (part.unreadable, "unreadable (left out)"),
        (part.skipped, "skipped (never searched, left out)"),
        (rejected, "rejected (left out)"),
        (part.unfinished, "not run yet (left out)"),
    )
    return ", ".join(f"{number:,} {what}" for number, what in states if number) or "nothing to do"


def problem_label(problem: SampleProblem) -> str:
    """The sample's id, with the defence if it was the search through that."""
    return problem.id + through(problem.defence)


def next_step(summary: Summary) -> str:
    """What to do about a run that has no image or no judge yet. Nothing for any other."""
    if summary.audit:
        return "" if summary.judges else "No judge has seen this run. To score it: python -m coevo_jax.evaluate RUN"
    if summary.unfinished:
        return "This run has no changed image yet. Unless it is still going, repeat its command to resume it."
    return "This run has no changed image. Mend what the samples' reasons name, and run it again."


def allowed(budget: Budget | None) -> str:
    """The budget and the region, to follow "Budget: ". Runs are held to the same limits if these words are equal."""
    if budget is None:
        return "none was checked"
    levels = "" if budget.grey_levels is None else f"{budget.grey_levels:g} of 255 grey levels"
    if budget.norm == "l2":
        levels = f"an L2 length of {budget.epsilon:g} with pixels in [0, 1]"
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
        if summary.norm == "l2" and audit.largest_l2 is not None:
            text += f" Longest change: {audit.largest_l2:.4g}."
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
    judges = {key: judge for key, judge in summary.judges.items() if judge.tasks and not key.endswith(SURVIVAL)}
    if unnamed := [f"{count(one.never_named, 'image')} by {key}" for key, one in judges.items() if one.never_named]:
        yield f"Not recognised in any task before the change: {', '.join(unnamed)}. A success there shows little."
    if any(judge.transfer_from and judge.stopped_early for judge in summary.judges.values()):
        yield "Searches stopped once their own model was fooled, so their transfer may be understated."
    if survived := {judge.defence: None for judge in summary.judges.values() if judge.is_survival}:
        yield "Survival is how often images made without a defence still succeed after it, and flatters the defence."
    if unsearched := [defence for defence in survived if defence and defence not in summary.through]:
        yield (
            f"Nothing was searched through {' or '.join(unsearched)}. For the real rate, give "
            f"--defence {shlex.join(unsearched)} to python -m coevo_jax.run, with this run's other options."
        )
    for defence, part in summary.parts.items():
        if ids := part.no_gradient:
            named = ", ".join(ids[:_LISTED_IDS]) + ", ..." * (len(ids) > _LISTED_IDS)
            samples = f"{count(len(ids), 'sample')}{through(defence)} ({named})"
            yield f"No usable gradient for {samples}: a failure there says little of the model."
        for other in part.other_versions:
            versions = ", ".join(f"{name} {version}" for name, version in other.versions.items())
            share = f"{other.samples:,} of {count(part.searches, 'sample')}"
            yield f"Resumed under another version of the search: {share} searched{through(defence)} with {versions}."


def each_remark(summary: Summary) -> Iterator[str]:
    """What must be read with a run's rates: an unusual goal, its tally if it is not complete, and the cautions."""
    if summary.goal != "target":
        yield f"Success means that the judge {GOALS[summary.goal]}."
    if not summary.complete:
        yield tally(summary)
    yield from cautions(summary)


def remarks(summary: Summary) -> str:
    return " ".join(each_remark(summary))


def recomputed(summary: Searches) -> str:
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


def amount(budget: float) -> str:
    """A budget's number: whole grey levels, or an L2 length."""
    return str(budget) if isinstance(budget, int) else f"{budget:.3g}"


def _with_unit(budget: float, norm: str) -> str:
    return f"L2 length {amount(budget)}" if norm == "l2" else count(int(budget), "grey level")


def smallest_budget(budget: float | None, norm: str) -> str:
    return f"Smallest budget: {'none that the judge confirms' if budget is None else _with_unit(budget, norm)}."


def smallest_budgets(judge: JudgeSummary, norm: str) -> str:
    """The smallest budgets of a run in one sentence, or nothing if no search looked for them."""
    budgets = [] if judge.is_survival else list(judge.smallest_budgets.values())
    if len(budgets) <= 1:
        return "".join(smallest_budget(budget, norm) for budget in budgets)
    found, median = [budget for budget in budgets if budget is not None], judge.median_smallest_budget
    middle = "no median, as under half succeed" if median is None else f"median {_with_unit(median, norm)}"
    spread = f", at {amount(min(found))} to {amount(max(found))}" if found else ""
    return f"Smallest budget: {middle}; {len(found):,} of {len(budgets):,} succeed{spread}."


def attempts(log: SearchLog, norm: str) -> str:
    """The budgets that a search tried, in order, or nothing if it does not stop early."""
    unit = 255 if norm == "l2" else 1
    tried = [
        f"{one.levels / unit:.3g} ({'held' if one.held else 'did not hold'}, {one.passes:,} passes)"
        for one in log.attempts
    ]
    return f"The search's own margins, by budget: {', '.join(tried)}." if tried else ""
