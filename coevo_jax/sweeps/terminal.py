"""A sweep's plan and its tables in the terminal, within 80 columns."""

import itertools
from collections.abc import Sequence

from rich.table import Column
from rich.text import Text

from coevo_jax.models.registry import TASKS
from coevo_jax.pipeline.timing import duration
from coevo_jax.reports.tables import Table
from coevo_jax.reports.terminal import cell_text, grid, show
from coevo_jax.support.text import count, printable
from coevo_jax.sweeps import figures, notes
from coevo_jax.sweeps.plan import Plan, PlannedRun
from coevo_jax.sweeps.timing import Clock
from coevo_jax.tasks.paper import PAPER_TASKS

_SHORT = {
    "average": "Avg",
    "all_tasks": "All\ntasks",
    "passes": "Mean\npasses",
    "work": "Mean\nwork",
    "seconds": "Mean\ns",
    "largest_change": "Max\nchange",
    "source_named": "Source named\non the\nclean image",
    "changed_if_source_named": "Success where\nthe source\nwas named",
}


def print_plan(plan: Plan, runs: Sequence[PlannedRun], clock: Clock) -> None:
    """Each row's run and what it still costs, then the time for all chosen runs."""
    counted = set()
    for study in plan.studies:
        costs = (Column(title, justify="right", no_wrap=True) for title in ("Passes", "To search", "Time"))
        table = grid("", Column(study.heading, overflow="fold"), *costs, Column("Run", overflow="fold"), padding=0)
        for number, row in enumerate(study.rows, 1):
            run = plan.run_of[row]
            if run.refusal or (row.clean and not run.judges):
                cells = ["", "", "", "cannot run" if run.refusal else "from any other row"]
            elif not run.judges or run in counted:
                cells = [f"{run.passes:,}", "", "", "shared, see above" if run in counted else "not chosen"]
            else:
                counted.add(run)
                time = duration(wait.expected) if (wait := clock.wait([run])) else "unknown"
                cells = [f"{run.passes:,}", f"{run.left:,}/{run.samples:,}", time]
                cells.append(run.path.name)
            table.add_row(str(number), *(Text(printable(cell)) for cell in (row.label, *cells)))
        show("", f"Plan for {study.title}", style="bold")
        show(table, *notes.on_rows(plan, study))
    show("", _estimate(plan, runs, clock))


def print_table(table: Table) -> None:
    """One grid for each judge and scoring, with each interval under its rate, and then the notes."""
    tasks = [TASKS.keys() & row.cells.keys() for row in table.rows if row.cells.get("all_tasks")]
    titles = {**table.headings, **_SHORT}
    if all(own == PAPER_TASKS.keys() for own in tasks):
        titles["all_tasks"] = "CTSR-4"
    # The notes give the budget, and CTSR-4 repeats "all tasks" unless a judge has more than the paper's.
    hidden = ["budget", "budget_l2"] + ["ctsr4"] * (not any(own > PAPER_TASKS.keys() for own in tasks))
    _print_grids(table, {key: titles[key] for key in table.columns if key not in hidden})
    if (recognition := figures.recognition(table)).rows:
        _print_grids(
            recognition, {key: _SHORT[key] for key in recognition.columns} | {"all_tasks": "Success\nafter the\nchange"}
        )
    show("", *table.notes)


def _print_grids(table: Table, columns: dict[str, str]) -> None:
    show("", f"{table.title}. In %, with 95% intervals.", style="bold underline")
    for (judge, scoring), rows in itertools.groupby(table.rows, lambda r: (r.labels["judge"], r.labels["scoring"])):
        headings = (Column(title, justify="right", no_wrap=True) for title in columns.values())
        part, group = grid(Column(table.group, overflow="fold"), *headings, padding=0), ""
        for row in rows:
            if group != (group := row.labels["group"]):
                part.add_row(Text(printable(group), "bold"))
            source = f" {row.labels['run']}".replace(", ", ",\n ")
            source += f"\n n={row.samples:,}" * (row.samples > 0 and not row.published)
            cells = (cell_text(row, key) for key in columns)
            part.add_row(Text(source), *cells, style="italic yellow" if row.published else "")
        show("", f"Judge: {judge}. Scoring: {scoring}.", style="bold")
        show(part)


def _estimate(plan: Plan, runs: Sequence[PlannedRun], clock: Clock) -> str:
    if not (passes := sum(run.left * run.passes for run in runs)):
        return f"Nothing is left to search in {plan.out}."
    work = f"{count(sum(run.left > 0 for run in runs), 'run')} to search in {plan.out}: at most {passes:,} passes."
    if (wait := clock.wait(runs)) is None:
        return f"{work} The time is unknown, as the first sample could not be searched."
    speeds = (other.speed for run in runs if run.left for other in clock.measured(run))
    devices = " and ".join(sorted({speed.devices for speed in speeds if speed}))
    pace = f"{wait.most / passes:.3g} s a pass, as measured on {devices}"
    return f"{work} That takes {wait}, at {pace}. Loading and judging come on top."
