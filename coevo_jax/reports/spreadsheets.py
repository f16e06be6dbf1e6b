"""The two CSV files: a report's tables, and a run's `samples.csv`."""

import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator

from coevo_jax.models.registry import TASKS
from coevo_jax.reports.results import Judged, Results
from coevo_jax.reports.tables import Length, Published, Row, Table
from coevo_jax.scoring.comparing import Spread
from coevo_jax.scoring.rates import Rate, Success, measures
from coevo_jax.scoring.scored import SURVIVAL, ScoredSample
from coevo_jax.support.text import printable

_LABELS = ("run", "judge", "scoring", "image", "group")
CSV_START = ",".join(("table", *_LABELS, "measure", "value", "low", "high", "samples"))
_CONTEXT = ("meaning", "goal", "budget_l2", "budget_grey_levels", "protocol", "region", "largest_change", "note")
SAMPLES_START = "id,judge,scoring,"
_OF_IMAGE = ("largest_change", "l2", "psnr", "passes", "seconds")
# Spreadsheets also start a cell after a semicolon, in the locales where that is the separator.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')


def as_csv(tables: Iterable[Table]) -> str:
    """One line per figure, with rates as shares of 1 at full precision."""
    lines: list[Iterable[object]] = [[*CSV_START.split(","), "p_value", "standard_deviation", *_CONTEXT]]
    for table in tables:
        for row in table.rows if table.only != "latex" else ():
            labels, context = [_as_text(row.labels.get(key, "")) for key in _LABELS], _context(row)
            for measure, cell in row.cells.items():
                value = cell.value if isinstance(cell, Rate | Spread | Published | Length) else cell
                interval = (cell.low, cell.high, cell.samples) if isinstance(cell, Rate) else (None, None, row.samples)
                more = getattr(cell, "p_value", None), getattr(cell, "deviation", None)
                lines.append([table.key, *labels, measure, value, *interval, *more, *context])
    return _written(lines)


def _context(row: Row) -> list[object]:
    """The last columns, so that a line that is picked out of the file still says what it is of."""
    meaning = _as_text(": ".join(row.titles.values()))
    if not (run := row.summary):
        return [meaning, *[None] * (len(_CONTEXT) - 1)]
    limits: list[object] = [None] * 4
    if budget := run.budget:
        length = budget.epsilon if budget.norm == "l2" else None
        limits = [length, budget.grey_levels, _as_text(budget.protocol), _as_text(budget.region or "")]
    note = row.note if budget else f"No budget was checked. {row.note}"
    return [meaning, run.goal, *limits, run.audit and run.audit.largest_change, _as_text(note)]


def samples_csv(run: Results) -> str:
    """A row for each sample, judge and scoring. A sample that is in no rate has empty cells, which a mean skips."""
    tasks = [task for task in TASKS if any(task in judged.figures.tasks for judged in run.judges)]
    shown = [*tasks, "all_tasks"]
    head = [
        *SAMPLES_START.split(",")[:-1],
        *shown,
        *(f"{prefix}_{name}" for prefix in ("source_named", "success_unchanged") for name in shown),
        *("status", "source", "target", "goal", "defence", "searched_through", *_OF_IMAGE),
    ]
    return _written([head, *(row for judged in run.judges for row in _sample_rows(run, judged, shown))])


def _sample_rows(run: Results, judged: Judged, shown: list[str]) -> Iterator[list[object]]:
    entry, tasks, dataset = judged.entry, tuple(judged.figures.tasks), run.folder.dataset
    judge = _as_text(entry.stored + SURVIVAL * judged.figures.is_survival)
    how = [run.summary.goal, _as_text(entry.defence or ""), int(entry.searched_through)]

    def cells(success: Success | None) -> Iterator[float | None]:
        return map(({} if success is None else measures(success, tasks)).get, shown)

    listed = [(sample.id, sample.source, sample.target, "unfinished") for sample in dataset.samples]
    for id, source, target, status in listed + [(one.id, "", "", "rejected") for one in dataset.rejected]:
        one = judged.by_id.get(id)
        counted = one if one and one.success(entry.stored, "strict") is not None else None
        if one:
            status = "unjudged" if one.counts and not counted else one.status
        about = [status, _as_text(source), _as_text(target), *how, *_of_image(one)]
        named = list(cells(counted.source_named[entry.stored] if counted else None))
        for scoring in run.summary.scorings:
            changed = cells(counted.success(entry.stored, scoring) if counted else None)
            clean = cells(counted.success(entry.stored, scoring, "clean") if counted else None)
            yield [_as_text(id), judge, scoring, *changed, *named, *clean, *about]


def _of_image(one: ScoredSample | None) -> list[float | None]:
    audit, log = (one.audit, one.search) if one else (None, None)
    change: list[float | None] = [audit.largest_change, audit.l2, audit.psnr] if audit else [None] * 3
    return change + ([log.passes, log.seconds] if log else [None] * 2)


@functools.lru_cache(maxsize=1024)
def _as_text(text: str) -> str:
    return _FORMULA.sub(r"\1'", printable(text))


def _written(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
