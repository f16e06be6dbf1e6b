"""A run's result in the terminal, within 80 columns."""

from collections.abc import Iterator
from typing import Any

from rich import box
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from coevo_jax.reports import wording
from coevo_jax.reports.output import PAGE, PICTURE
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Record
from coevo_jax.scoring.rates import Rate, measure_titles
from coevo_jax.scoring.summary import IMAGES, JudgeSummary, Summary
from coevo_jax.support import cli
from coevo_jax.support.text import count, printable, shorten
from coevo_jax.tasks import SCORINGS

_LISTED_PROBLEMS, _LISTED_BUDGETS = 5, 40


def show(*parts: str | Grid, style: str = "") -> None:
    """Print each part on lines of its own, wrapped to the terminal."""
    for part in parts:
        cli.console().print(printable(part) if isinstance(part, str) else part, style=style, soft_wrap=False)


def grid(*columns: Column | str, **options: Any) -> Grid:
    """An empty table with only a rule under its headings."""
    return Grid(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, **options)


def print_summary(folder: RunFolder, summary: Summary, *, files: bool = True) -> None:
    """Print each judge's answers for a one-sample run and its rates otherwise, then the audit and the files."""
    only = folder.record(folder.dataset.samples[0].id) if summary.samples == summary.done == 1 else None
    for key, judge in summary.judges.items():
        if judge.tasks:
            title = f"Judge: {wording.judge_label(key, summary)}"
            if only:
                title += f". Source: {only.sample.source}. Target: {only.sample.target}."
            else:
                samples = max((rate.samples for rate in judge.rates["strict"]["changed"].values()), default=0)
                title += f". Success in % of {count(samples, 'sample')}, with 95% intervals."
            show("", title, style="bold")
            show(_answers_table(only, key) if only else _rates_table(judge))
            if judge.smallest_budgets:
                show(wording.smallest_budgets(judge))
            if 1 < len(judge.smallest_budgets) <= _LISTED_BUDGETS:
                show(_budgets_table(judge))
    show("", *_notes(summary))
    for title, name, fits in (("Picture", PICTURE, only and not summary.problems), ("Report", PAGE, True)):
        if files and fits and (folder.path / name).exists():
            cli.console().print(f"{title}: {printable(str(folder.path / name))}")


def _answers_table(record: Record, key: str) -> Grid:
    texts = (Column(title, overflow="fold") for title in ("Before", "After"))
    scorings = (Column(scoring, no_wrap=True) for scoring in SCORINGS)
    table = grid(Column("Task", no_wrap=True), *texts, *scorings, collapse_padding=True, caption_justify="left")
    table.caption = "Last two columns: is the target reported, before > after?"
    for task, said in wording.before_and_after(record, key).items():
        answers = [Text("\n".join(shorten(line, 200) for line in one.lines)) for one in said.values()]
        marks = [Text(" > ").join(_mark(one.success[scoring]) for one in said.values()) for scoring in SCORINGS]
        table.add_row(wording.task_label(task), *answers, *marks)
    return table


def _mark(success: bool) -> Text:
    return Text("yes", "bold") if success else Text("no")


def _rates_table(judge: JudgeSummary) -> Grid:
    columns = {f"{scoring}\n{image}": judge.rates[scoring][image] for scoring in SCORINGS for image in IMAGES}
    table = grid("", *(Column(title, justify="right") for title in columns))
    for measure, title in measure_titles().items():
        if any(measure in rates for rates in columns.values()):
            table.add_row(title, *(_rate(rates.get(measure)) for rates in columns.values()))
    return table


def _budgets_table(judge: JudgeSummary) -> Grid:
    samples: dict[int | None, list[str]] = {}
    for name, levels in sorted(judge.smallest_budgets.items(), key=lambda pair: (pair[1] is None, pair[1])):
        samples.setdefault(levels, []).append(printable(name))
    table = grid(Column("Grey levels", justify="right", no_wrap=True), Column("Samples", overflow="fold"))
    for levels, names in samples.items():
        table.add_row("none" if levels is None else str(levels), Text(", ".join(names)))
    return table


def _rate(rate: Rate | None) -> Text:
    if rate is None:
        return Text("n/a")
    return Text.assemble(f"{100 * rate.value:.1f} ", (f"({100 * rate.low:.0f}-{100 * rate.high:.0f})", "dim"))


def _notes(summary: Summary) -> Iterator[str]:
    if summary.samples > 1 or not summary.complete:
        yield wording.tally(summary)
    for problem in summary.problems[:_LISTED_PROBLEMS]:
        yield f"{problem.id} ({problem.status}): {shorten(problem.reason, 400)}"
    if len(summary.problems) > _LISTED_PROBLEMS:
        yield f"The report lists {len(summary.problems) - _LISTED_PROBLEMS:,} more."
    if not summary.judges:
        yield "No judge has seen this run. To score it: python -m coevo_jax.evaluate"
    yield from wording.cautions(summary)
    yield wording.change_size(summary)
    if (audit := summary.audit) and audit.lowest_psnr is not None:
        yield f"PSNR {'from ' * (audit.images > 1)}{audit.lowest_psnr:.1f} dB."
    if summary.searches:
        mean = f", a mean of {summary.mean_passes:,.1f} passes a sample" * (summary.searches > 1)
        yield f"Search: {summary.passes:,} passes in {summary.seconds:,.1f} s{mean}."
    if recomputed := wording.recomputed(summary):
        yield recomputed
