"""Runs' results in the terminal, within 80 columns."""

import itertools
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from coevo_jax.reports import wording
from coevo_jax.reports.answers import in_words
from coevo_jax.reports.comparisons import Comparison
from coevo_jax.reports.output import PAGE, PICTURE, SAMPLES
from coevo_jax.reports.run_tables import rate_rows
from coevo_jax.reports.tables import Row, Table, texts
from coevo_jax.runs.folder import RunFolder
from coevo_jax.scoring.judges import JudgeSummary
from coevo_jax.scoring.paired import Difference
from coevo_jax.scoring.rates import Rate
from coevo_jax.scoring.scored import IMAGES, Entry, ScoredSample, entries
from coevo_jax.scoring.summary import Summary
from coevo_jax.support import cli
from coevo_jax.support.text import count, printable, shorten

_LISTED_PROBLEMS, _LISTED_BUDGETS = 5, 40


def show(*parts: str | Grid, style: str = "") -> None:
    """Print each part on lines of its own, wrapped to the terminal."""
    for part in parts:
        cli.console().print(printable(part) if isinstance(part, str) else part, style=style, soft_wrap=False)


def grid(*columns: Column | str, **options: Any) -> Grid:
    """An empty table with only a rule under its headings."""
    return Grid(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, **options)


def cell_text(row: Row, measure: str) -> Text:
    """A figure above its interval, in whole points."""
    if (cell := row.cells.get(measure)) is None:
        return Text()
    value, interval, detail = texts(row, measure)
    if isinstance(cell, Rate):
        form = "{:+z.0f},{:+z.0f}" if isinstance(cell, Difference) else "{:.0f}-{:.0f}"
        interval = form.format(100 * cell.low, 100 * cell.high)
    return Text.assemble(value, ("".join(f"\n{line}" for line in (interval, detail) if line), "dim"))


def print_summary(folder: RunFolder, summary: Summary, *, files: bool = True) -> None:
    """Print each judge's answers for a one-sample run and its rates otherwise, then the audit and the files."""
    single, goal = summary.samples == summary.done == 1, wording.GOALS[summary.goal]
    headlines = []
    for entry in entries(folder.info):
        if not ((judge := summary.judges.get(entry.key)) and (rows := list(rate_rows("", summary, entry.key)))):
            continue
        label = wording.judge_label(entry.key, judge)
        title = f"Judge: {label}."
        headlines.append(f"{label}: {wording.out_of(judge.rates['strict']['changed']['all_tasks'])}")
        if single:
            sample = folder.dataset.samples[0]
            show(
                "",
                f"{title} Source: {sample.source}." + f" Target: {sample.target}." * bool(sample.target),
                style="bold",
            )
            show(_answers_grid(folder.through(entry.part), entry, summary))
        else:
            show("", f"{title} In % of {count(rows[0].samples, 'sample')}, with 95% intervals.", style="bold")
            rows = [row for row in rows if row.labels["scoring"] == "strict" or row.labels["image"] in IMAGES]
            show(f"Success means that it {goal}.", _figures_grid(Table("", "", rows), "scoring", "image"))
        if smallest := wording.smallest_budgets(judge, summary.norm):
            show(smallest)
        if smallest and 1 < len(judge.smallest_budgets) <= _LISTED_BUDGETS:
            show(_budgets_grid(judge, summary.norm))
    if not single and len(headlines) > 1:
        show("", "Strict success on all tasks:", *headlines, style="bold")
    show("", *_notes(summary))
    written = ("Picture", PICTURE, single and not summary.problems), ("Samples", SAMPLES, not single and summary.judges)
    for title, name, fits in (*written, ("Report", PAGE, True)):
        if files and fits and (folder.path / name).exists():
            cli.console().print(f"{title}: {printable(str(folder.path / name))}")


def print_comparison(comparison: Comparison) -> None:
    """Print the strict differences and the means over seeds, each with its conclusions."""
    units = ("in points, with 95% intervals and McNemar's exact test", "in %, with the standard deviation")
    for table, unit in zip((comparison.differences, comparison.seeds), units, strict=True):
        if rows := [row for row in table.rows if row.labels["scoring"] == "strict"]:
            show("", f"{table.title}, under strict scoring: {unit}.", style="bold underline")
            for part in Table("", "", rows).split():
                show(_figures_grid(part, "judge", "run"))
        for note in table.notes:
            show("", note, style="bold")


def _figures_grid(table: Table, heading: str, label: str) -> Grid:
    columns = table.all_tasks_first
    figures = (Column(title.replace(" ", "\n"), justify="right", no_wrap=True) for title in columns.values())
    found = grid(Column("", overflow="fold", max_width=24), *figures, padding=0)
    for title, rows in itertools.groupby(table.rows, lambda row: row.title(heading)):
        found.add_row(Text(printable(title) + " scoring" * (heading == "scoring"), "bold underline"))
        for row in rows:
            found.add_row(Text(printable(row.title(label))), *(cell_text(row, key) for key in columns))
    return found


def _answers_grid(folder: RunFolder, entry: Entry, summary: Summary) -> Grid:
    record, key = folder.record(folder.dataset.samples[0].id), entry.stored
    one = ScoredSample.of(record, folder)
    answers = (Column(title, overflow="fold") for title in ("Before", "After"))
    marks = (Column(title, no_wrap=True) for title in ("Source\nnamed\nbefore", *summary.scorings))
    table = grid(Column("Task"), *answers, *marks, padding=(0, 1, 0, 0), caption_justify="left")
    table.caption = (
        f"{' and '.join(summary.scorings)}: whether the judge {wording.GOALS[summary.goal]}, before > after."
    )
    for task, said in in_words(record, key).items():
        cells = [Text("\n".join(shorten(line, 200) for line in lines)) for lines in said]
        cells.append(_mark(one.source_named[key][task]))
        for scoring in summary.scorings:
            cells.append(
                Text(" > ").join(_mark((one.success(key, scoring, image) or {}).get(task)) for image in IMAGES)
            )
        table.add_row(wording.task_label(task), *cells)
    return table


def _mark(holds: bool | None) -> Text:
    return Text("yes", "bold") if holds else Text("no")


def _budgets_grid(judge: JudgeSummary, norm: str) -> Grid:
    samples: dict[str, list[str]] = {}
    for name, budget in sorted(judge.smallest_budgets.items(), key=lambda pair: (pair[1] is None, pair[1])):
        samples.setdefault("none" if budget is None else wording.amount(budget), []).append(printable(name))
    unit = "L2 length" if norm == "l2" else "Grey levels"
    table = grid(Column(unit, justify="right", no_wrap=True), Column("Samples", overflow="fold"))
    for amount, names in samples.items():
        table.add_row(amount, Text(", ".join(names)))
    return table


def _notes(summary: Summary) -> Iterator[str]:
    if summary.samples > 1 or not summary.complete:
        yield wording.tally(summary)
    for problem in summary.problems[:_LISTED_PROBLEMS]:
        yield f"{wording.problem_label(problem)} ({problem.status}): {shorten(problem.reason, 400)}"
    if len(summary.problems) > _LISTED_PROBLEMS:
        yield f"The report lists {len(summary.problems) - _LISTED_PROBLEMS:,} more."
    if step := wording.next_step(summary):
        yield step
    yield from wording.cautions(summary)
    yield wording.change_size(summary)
    if (audit := summary.audit) and audit.lowest_psnr is not None:
        yield f"PSNR {'from ' * (audit.images > 1)}{audit.lowest_psnr:.1f} dB."
    for defence, part in summary.parts.items():
        if part.searches:
            mean = f", a mean of {part.mean_passes:,.1f} passes a sample" * (part.searches > 1)
            yield f"Search{wording.through(defence)}: {part.passes:,} passes in {part.seconds:,.1f} s{mean}."
        if recomputed := wording.recomputed(part):
            yield recomputed
