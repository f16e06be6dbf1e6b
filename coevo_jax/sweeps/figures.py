"""A study's table from whatever is finished: the paper's figures beside ours, with the gaps marked."""

import dataclasses

from coevo_jax.pipeline.judging import identify
from coevo_jax.reports.run_tables import MEANINGS, compact_headings
from coevo_jax.reports.tables import Cell, Length, Row, Table
from coevo_jax.reports.wording import remarks
from coevo_jax.scoring.judges import JudgeSummary
from coevo_jax.scoring.rates import distinct, measure_titles
from coevo_jax.sweeps import notes, paper
from coevo_jax.sweeps.plan import Plan, PlannedRun
from coevo_jax.sweeps.studies import Study, StudyRow
from coevo_jax.tasks import SCORINGS, Scoring

PAPER, OURS = "paper", "ours"
_COSTS = {
    "budget": "Budget, grey levels",
    "budget_l2": "Budget, L2",
    "largest_change": "Largest change",
    "passes": "Mean passes",
    "work": "Mean work, in whole passes",
    "seconds": "Mean seconds",
}


def table_of(plan: Plan, study: Study) -> Table:
    """By judge and scoring. The paper's figures stand with the benchmark's scoring, which then comes first."""
    scorings = SCORINGS[::-1] if any(row.published for row in study.rows) else SCORINGS
    parts: dict[tuple[str, Scoring], list[Row]] = {}
    said, repeats = list(notes.under_table(plan, study)), plan.repeats(study)
    for row in study.rows:
        run = plan.run_of[row]
        for name in plan.judges(study, run):
            if name.lower() == "none":  # The searched model's part of the table still shows the cost.
                name = run.checkpoint.source
            judge, in_paper = _judge_names(plan, run, name)
            # Every run judges the clean images, so that row shows the one that has got furthest.
            runs = [run, *plan.searches(study).values()] if row.clean else [run]
            seen = [(other, _judged(plan, other, name)) for other in runs]
            shown, judged = max(seen, key=lambda pair: pair[1].judged if pair[1] else 0)
            for scoring in scorings if run.settings.goal == "target" or row.published else ("strict",):
                labels = {"judge": judge, "scoring": scoring, "group": row.label}
                part = parts.setdefault((judge, scoring), [])
                if scoring == "crossvlad" and (published := row.published.get(in_paper)):
                    part.append(Row(labels | {"run": PAPER}, paper.SAMPLES, published))
                    said += filter(None, [paper.slip(row.label, published)])
                part.append(_ours(row, shown, judged, scoring, labels, row in repeats))
    rows = [row for part in parts.values() for row in part]
    headings, said = measure_titles() | _COSTS, list(dict.fromkeys(said))
    return Table(study.name, study.title, rows, headings, study.heading, own_columns=2, run="Source", notes=said)


def recognition(table: Table) -> Table:
    """Other cells of our strict rows: whether the judge recognised the object, and the success where it did."""
    rows = [row for row in table.rows if row.labels["scoring"] == "strict" and "source_named" in row.cells]
    headings = {"all_tasks": MEANINGS["changed"]} | {key: MEANINGS[key] for key in MEANINGS if "source_named" in key}
    title = "Was the object recognised? On all tasks at once"
    return dataclasses.replace(table, title=title, rows=rows, headings=headings, notes=())


def compact(table: Table) -> Table:
    """The rows of the first scoring, with only the tasks as columns."""
    rows = [row for row in table.rows if row.labels["scoring"] == table.rows[0].labels["scoring"]]
    return dataclasses.replace(table, rows=rows, headings=compact_headings(), only="latex")


def _judge_names(plan: Plan, run: PlannedRun, name: str) -> tuple[str, str]:
    """The judge's label in the table, and the paper's judge whose figures stand beside it, if there is one."""
    judge = plan.judge(run, name)
    if judge and judge.revision == run.searched.revision:
        return run.searched.name, paper.SEARCHED
    name = judge.name if judge else name.lower()
    return f"{name} (transfer from {run.searched.name})", name if name in paper.TRANSFER_JUDGES else ""


def _judged(plan: Plan, run: PlannedRun, name: str) -> JudgeSummary | None:
    """The judge's figures in the run. Stored answers can be shown where their judge is not set up."""
    if not run.summary:
        return None
    judge = plan.judge(run, name)
    return run.summary.judges.get(identify(run.folder, judge).name if judge else name.lower())


def _ours(
    row: StudyRow, run: PlannedRun, judge: JudgeSummary | None, scoring: Scoring, labels: dict[str, str], repeats: bool
) -> Row:
    summary = run.summary
    rates = judge.rates[scoring]["clean" if row.clean else "changed"] if judge else {}
    cells: dict[str, Cell] = dict(distinct(rates)) if rates else {"all_tasks": None}
    if judge and rates and not row.clean:
        cells["source_named"] = judge.source_named["all_tasks"]
        cells["changed_if_source_named"] = judge.success_if_source_named[scoring].get("all_tasks")
    if summary and summary.searches and not row.clean:
        cells |= {"passes": summary.mean_passes, "seconds": summary.mean_seconds}
        cells |= {"work": summary.mean_work} if summary.work != summary.passes else {}
    if summary and summary.audit and not row.clean:
        levels = summary.budget.grey_levels if summary.budget else None
        cells |= {"budget_l2": Length(float(run.settings.epsilon))} if summary.norm == "l2" else {"budget": levels}
        cells["largest_change"] = summary.audit.largest_change
    if run.refusal:
        state = "cannot run"
    elif not summary or not (summary.done or summary.failed):
        state = "not run"
    elif not (judge and rates):
        state = "not judged"
    elif repeats:
        state = f"{OURS}, same run"
    else:
        state = f"{OURS}, unfinished" if summary.unfinished or judge.unjudged else OURS
    samples, note = rates["average"].samples if rates else 0, remarks(summary) if summary else ""
    return Row(labels | {"run": state}, samples, cells, None if row.clean else summary, note)
