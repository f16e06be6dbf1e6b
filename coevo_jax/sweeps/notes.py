"""The notes under a study's plan and under its table."""

import dataclasses
from collections.abc import Iterator

from coevo_jax.reports.comparisons import over_seeds
from coevo_jax.reports.wording import allowed, judge_label, recomputed, remarks, setting
from coevo_jax.scoring.comparing import apart_from_seed, spreads
from coevo_jax.scoring.summary import Summary
from coevo_jax.settings import Settings, option
from coevo_jax.support.text import count
from coevo_jax.sweeps import paper
from coevo_jax.sweeps.plan import Plan
from coevo_jax.sweeps.studies import Study
from coevo_jax.tasks.paper import PAPER_TASKS


def on_rows(plan: Plan, study: Study) -> Iterator[str]:
    """Each row's budget and region, the options that change nothing, and the rows that are the same search."""
    runs = plan.searches(study)
    groups: dict[str, list[str]] = {}
    for label, run in runs.items():
        groups.setdefault(allowed(run.budget), []).append(label)
    for budget, labels in groups.items():
        yield f"Our budget{f' for {"; ".join(labels)}' * (len(groups) > 1)}: {budget}."
    if study.protocol == "pixels" and any(row.published for row in study.rows):
        yield (
            "The paper's epsilon has no stated unit. In the benchmark's code it bounds the normalised input, where "
            "32/255 is about 7 grey levels. Read that way, our rows have over four times the paper's budget at the "
            "same epsilon. --protocol crossvlad uses the benchmark's unit."
        )
    given = [name for name, default in vars(Settings()).items() if getattr(plan.base, name) != default]
    if ignored := [option(name) for name in given if all(name in run.unused for run in runs.values())]:
        yield f"Ignored, since no row's method uses it: {', '.join(ignored)}."
    same: dict[tuple[str, str], list[str]] = {}
    for row, first in plan.repeats(study).items():
        run = plan.run_of[row]
        idle = [option(name) for name in run.unused if row.changes.get(name) != first.changes.get(name)]
        cause = f", since {run.settings.method} does not use {' or '.join(idle)} here" if idle else ""
        same.setdefault((first.label, cause), []).append(row.label)
    for (label, cause), labels in same.items():
        yield f"{'; '.join(labels)}: the same search as {label}{cause}. It runs once, and is no further evidence."


def under_table(plan: Plan, study: Study) -> Iterator[str]:
    """Where the figures come from, the notes on the rows, and what must be read with each run's figures."""
    runs = plan.searches(study)
    if any(row.published for row in study.rows):
        yield paper.SOURCE_NOTE
    models = " and ".join(dict.fromkeys(run.searched.name for run in runs.values()))
    ours = [count(len(plan.dataset.samples), "sample"), f"searched on {models}", *_departures(plan, study)]
    rest = "the paper's" if all(run.settings.protocol == "crossvlad" for run in runs.values()) else "the default"
    yield f"Ours: {', '.join(ours)}; otherwise {rest} settings."
    yield from on_rows(plan, study)
    yield from study.notes
    yield from _over_seeds(plan, study)
    for label, run in runs.items():
        if run.refusal:
            yield f"{label}: {run.refusal.rstrip('.')}."
        elif run.summary and (said := f"{remarks(run.summary)} {recomputed(run.summary)}".strip()):
            yield f"{label}: {said}"
        for key, judge in run.summary.judges.items() if run.summary else ():
            own, papers = set(judge.tasks), set(PAPER_TASKS)
            if own and own != papers and not judge.defence:
                tasks = "only " * (own < papers) + ", ".join(judge.tasks).upper()
                yield f"{key} has {tasks}, so its average and all tasks are no match for four tasks'."


def _over_seeds(plan: Plan, study: Study) -> Iterator[str]:
    """The mean and the spread of each group of rows that differ only by seed."""
    groups: dict[str, dict[int, tuple[str, Summary]]] = {}
    for label, run in plan.searches(study).items():
        if run.summary and (search := apart_from_seed(run.folder.info, run.unused)):
            groups.setdefault(search, {}).setdefault(run.settings.seed, (label, run.summary))
    for group in groups.values():
        labels, summaries = zip(*group.values(), strict=True)
        for key, cells in spreads(summaries, "strict") if len(group) > 1 else ():
            judge = judge_label(key, summaries[0].judges[key])
            yield f"{'; '.join(labels)}, judged by {judge}: {over_seeds(cells['all_tasks'], len(group))}"


def _departures(plan: Plan, study: Study) -> Iterator[str]:
    """The options that were given other values than the paper's and apply to some row."""
    base, papers = dataclasses.replace(plan.base, protocol=study.protocol), Settings(protocol="crossvlad")
    for name, value in vars(base).items():
        applies = any(name not in run.unused for run in plan.searches(study).values())
        listed = name not in (*study.varied, "model", "revision", "target_image")
        if value != getattr(papers, name) and applies and listed:
            yield option(name) + f" {setting(name, value, base.norm)}" * (value is not True)
