"""A sweep's plan and its tables in the terminal, within 80 columns."""

from collections.abc import Sequence

from rich import box
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from coevo_jax.reports.tables import Cell, Table
from coevo_jax.scoring.rates import Rate
from coevo_jax.support import cli
from coevo_jax.support.text import count, printable
from coevo_jax.sweeps import notes
from coevo_jax.sweeps.plan import Plan, PlannedRun
from coevo_jax.sweeps.timing import Clock, duration

_SHORT = {
    "average": "Avg",
    "all_tasks": "All\ntasks",
    "passes": "Mean\npasses",
    "seconds": "Mean\ns",
    "largest_change": "Max\nchange",
}


def print_plan(plan: Plan, jobs: Sequence[PlannedRun], clock: Clock) -> None:
    """Each row's run and what it still costs, then the time for all chosen runs."""
    console, counted = cli.console(), set()
    for study in plan.studies:
        figures = (Column(title, justify="right", no_wrap=True) for title in ("Passes", "To search", "Time"))
        grid = _grid("", Column(study.heading, overflow="fold"), *figures, Column("Run", overflow="fold"))
        for number, row in enumerate(study.rows, 1):
            job = plan.job(row)
            if job.refusal or (row.clean and job.judges is None):
                cells = ["", "", "", "cannot run" if job.refusal else "from any other row"]
            elif job.judges is None or job in counted:
                cells = [f"{job.passes:,}", "", "", "shared, see above" if job in counted else "not chosen"]
            else:
                counted.add(job)
                cells = [f"{job.passes:,}", f"{job.left:,}/{job.samples:,}", duration(clock.seconds([job]))]
                cells.append(job.path.name)
            grid.add_row(str(number), *(Text(printable(cell)) for cell in (row.label, *cells)))
        console.print(f"\nPlan for {study.title}", style="bold")
        console.print(grid, soft_wrap=False)
        for note in notes.on_rows(plan, study):
            console.print(printable(note), soft_wrap=False)
    passes = sum(job.left * job.passes for job in jobs)
    line = f"Nothing is left to search in {plan.out}."
    if passes:
        runs = count(sum(job.left > 0 for job in jobs), "run")
        line = f"{runs} to search in {plan.out}: at most {passes:,} passes. "
        line += _estimate(jobs, clock, passes)
    console.print()
    console.print(printable(line), soft_wrap=False)


def print_table(table: Table) -> None:
    """One grid for each judge and scoring, with each interval under its rate, and then the notes."""
    console, grid, part, group = cli.console(), None, "", ""
    columns = [key for key in table.columns if key not in ("ctsr4", "budget")]  # The notes give the budget.
    four = all("ctsr4" in row.cells for row in table.rows if row.cells.get("all_tasks"))
    titles = {**table.headings, **_SHORT} | ({"all_tasks": "CTSR-4"} if four else {})
    grids: dict[str, Grid] = {}
    for row in table.rows:
        if part != (part := f"Judge: {row.labels['judge']}. Scoring: {row.labels['scoring']}."):
            headings = (Column(titles[key], justify="right", no_wrap=True) for key in columns)
            grid, group = grids.setdefault(part, _grid(Column(table.group, overflow="fold"), *headings)), ""
        assert grid is not None
        if group != (group := row.labels["group"]):
            grid.add_row(Text(printable(group), "bold"))
        source = f" {row.labels['run']}".replace(", ", ",\n ")
        source += f"\n n={row.samples:,}" * (row.samples > 0 and not row.published)
        cells = (_cell(table, row.cells.get(key)) for key in columns)
        grid.add_row(Text(source), *cells, style="italic yellow" if row.published else "")
    console.print(f"\n{table.title}. Success in %, with 95% intervals.", style="bold underline", soft_wrap=False)
    for title, one in grids.items():
        console.print(f"\n{printable(title)}", style="bold", soft_wrap=False)
        console.print(one, soft_wrap=False)
    console.print()
    for note in table.notes:
        console.print(printable(note), soft_wrap=False)


def _estimate(jobs: Sequence[PlannedRun], clock: Clock, passes: int) -> str:
    if (seconds := clock.seconds(jobs)) is None:
        return "The time is unknown, as the first sample could not be searched."
    hardware = (run.info.hardware for job in jobs if job.left for run in clock.measured(job))
    devices = " and ".join(sorted({f"{one.get('devices', 1)} x {one.get('device', 'device')}" for one in hardware}))
    pace = f"{seconds / passes:.3g} s a pass, as measured on {devices}"
    return f"That takes about {duration(seconds)} at {pace}. Loading and judging come on top."


def _grid(*columns: Column | str) -> Grid:
    return Grid(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=0)


def _cell(table: Table, cell: Cell) -> Text:
    if cell is None:
        return Text()
    interval = f"\n{100 * cell.low:.0f}-{100 * cell.high:.0f}" if isinstance(cell, Rate) else ""
    return Text.assemble(table.texts(cell)[0], (interval, "dim"))
