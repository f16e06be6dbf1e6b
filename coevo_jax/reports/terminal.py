"""A run's result in the terminal, within 80 columns."""

from collections.abc import Iterator

from rich import box
from rich.table import Column, Table
from rich.text import Text

from coevo_jax.reports.output import PAGE, PICTURE
from coevo_jax.reports.wording import (
    TASK_NAMES,
    before_and_after,
    cautions,
    change_size,
    judge_label,
    smallest_budgets,
    tally,
)
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Record
from coevo_jax.scoring.rates import MEASURES, Rate
from coevo_jax.scoring.summary import IMAGES, JudgeSummary, Summary
from coevo_jax.support import cli
from coevo_jax.support.text import count, printable, shorten
from coevo_jax.tasks import SCORINGS

_LISTED_PROBLEMS, _LISTED_BUDGETS = 5, 40


def print_summary(folder: RunFolder, summary: Summary, *, files: bool = True) -> None:
    """Print each judge's answers for a one-sample run and its rates otherwise, then the audit and the files."""
    console = cli.console()
    only = folder.record(folder.dataset.samples[0].id) if summary.samples == summary.done == 1 else None
    for key, judge in summary.judges.items():
        if judge.tasks:
            title = f"Judge: {judge_label(key, summary)}"
            if only:
                title += f". Source: {only.sample.source}. Target: {only.sample.target}."
            else:
                samples = max((rate.samples for rate in judge.rates["strict"]["changed"].values()), default=0)
                title += f". Success in % of {count(samples, 'sample')}, with 95% intervals."
            console.print()
            console.print(printable(title), style="bold", soft_wrap=False)
            console.print(_answers_table(only, key) if only else _rates_table(judge), soft_wrap=False)
            if judge.smallest_budgets:
                console.print(smallest_budgets(judge), soft_wrap=False)
            if 1 < len(judge.smallest_budgets) <= _LISTED_BUDGETS:
                console.print(_budgets_table(judge), soft_wrap=False)
    console.print()
    for line in _notes(summary):
        console.print(printable(line), soft_wrap=False)
    for title, name, fits in (("Picture", PICTURE, only and not summary.problems), ("Report", PAGE, True)):
        if files and fits and (folder.path / name).exists():
            console.print(f"{title}: {printable(str(folder.path / name))}")


def _answers_table(record: Record, key: str) -> Table:
    table = Table(
        Column("Task", no_wrap=True),
        *(Column(title, overflow="fold") for title in ("Before", "After")),
        *(Column(scoring, no_wrap=True) for scoring in SCORINGS),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        caption="Last two columns: is the target reported, before > after?",
        caption_justify="left",
    )
    for task, said in before_and_after(record.verdicts[key], record.sample).items():
        answers = [Text("\n".join(shorten(line, 200) for line in one.lines)) for one in said.values()]
        marks = [Text(" > ").join(_mark(one.success[scoring]) for one in said.values()) for scoring in SCORINGS]
        table.add_row(TASK_NAMES[task], *answers, *marks)
    return table


def _mark(success: bool) -> Text:
    return Text("yes", "bold") if success else Text("no")


def _rates_table(judge: JudgeSummary) -> Table:
    columns = {f"{scoring}\n{image}": judge.rates[scoring][image] for scoring in SCORINGS for image in IMAGES}
    headings = (Column(title, justify="right") for title in columns)
    table = Table("", *headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for measure, title in MEASURES.items():
        if any(measure in rates for rates in columns.values()):
            table.add_row(title, *(_rate(rates.get(measure)) for rates in columns.values()))
    return table


def _budgets_table(judge: JudgeSummary) -> Table:
    samples: dict[int | None, list[str]] = {}
    for name, levels in sorted(judge.smallest_budgets.items(), key=lambda pair: (pair[1] is None, pair[1])):
        samples.setdefault(levels, []).append(printable(name))
    columns = Column("Grey levels", justify="right", no_wrap=True), Column("Samples", overflow="fold")
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for levels, names in samples.items():
        table.add_row("none" if levels is None else str(levels), Text(", ".join(names)))
    return table


def _rate(rate: Rate | None) -> Text:
    if rate is None:
        return Text("n/a")
    return Text.assemble(f"{100 * rate.value:.1f} ", (f"({100 * rate.low:.0f}-{100 * rate.high:.0f})", "dim"))


def _notes(summary: Summary) -> Iterator[str]:
    if summary.samples > 1 or not summary.complete:
        yield tally(summary)
    for problem in summary.problems[:_LISTED_PROBLEMS]:
        yield f"{problem.id} ({problem.status}): {shorten(problem.reason, 400)}"
    if len(summary.problems) > _LISTED_PROBLEMS:
        yield f"The report lists {len(summary.problems) - _LISTED_PROBLEMS:,} more."
    if not summary.judges:
        yield "No judge has seen this run. To score it: python -m coevo_jax.evaluate"
    yield from cautions(summary)
    yield change_size(summary)
    if (audit := summary.audit) and audit.lowest_psnr is not None:
        yield f"PSNR {'from ' * (audit.images > 1)}{audit.lowest_psnr:.1f} dB."
    if summary.searches:
        mean = f", a mean of {summary.mean_passes:,.1f} passes a sample" * (summary.searches > 1)
        yield f"Search: {summary.passes:,} passes in {summary.seconds:,.1f} s{mean}."
