"""The tables of a report, in one form that the page, CSV and LaTeX all print."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from coevo_jax.reports.results import Results
from coevo_jax.reports.wording import change_size, judge_label, mismatch, remarks
from coevo_jax.scoring.rates import Rate, differences, measure_titles
from coevo_jax.scoring.summary import IMAGES, JudgeSummary, ScoredSample, Summary, rates_of
from coevo_jax.tasks import SCORINGS

MOST_PAIRS = 100
_SIZE_EDGES = (0.05, 0.1, 0.25, 0.5)
_SIZE_NAMES = ("under 5%", "5% to 10%", "10% to 25%", "25% to 50%", "50% or more")
_AUDIT_COLUMNS = {
    "largest_change": "Largest change",
    "largest_change_outside": "Largest outside the box",
    "images_changed_outside": "Images changed outside",
    "lowest_psnr": "Lowest PSNR",
    "median_psnr": "Median PSNR",
    "median_smallest_budget": "Median smallest budget",
    "passes": "Passes per search",
    "work": "Work per search, in whole passes",
    "seconds": "Seconds per search",
}


class Published(NamedTuple):
    """A share as a paper prints it, without an interval. `slip` marks one that the paper's other figures contradict."""

    value: float
    slip: bool = False


Cell = Rate | Published | float | None
Groups = Mapping[str, Sequence[ScoredSample]]


@dataclasses.dataclass(frozen=True)
class Row:
    """`labels` say what the row is about: some of run, judge, scoring, image and group.

    `summary` is of the run behind the figures, and `note` is what must be read with them.
    """

    labels: dict[str, str]
    samples: int
    cells: Mapping[str, Cell]
    summary: Summary | None = None
    note: str = ""

    @property
    def published(self) -> bool:
        """Whether the figures are a paper's, and not measured here."""
        return any(isinstance(cell, Published) for cell in self.cells.values())


@dataclasses.dataclass(frozen=True)
class Table:
    """`headings` gives the order and titles of the cells. `signed` rates are differences.

    The last `own_columns` labels are printed in each row, and the others once, above the rows that share them.
    A table that is `csv_only` holds what the page draws or links to, and is too long to print.
    """

    key: str
    title: str
    rows: list[Row]
    headings: Mapping[str, str] = dataclasses.field(default_factory=measure_titles)
    group: str = "Group"
    signed: bool = False
    own_columns: int = 1
    run: str = "Run"
    notes: Sequence[str] = ()
    csv_only: bool = False

    @property
    def columns(self) -> dict[str, str]:
        """The headings that some row has a figure for."""
        return {
            key: text for key, text in self.headings.items() if any(r.cells.get(key) is not None for r in self.rows)
        }

    @property
    def labels(self) -> dict[str, str]:
        """The headings of the labels."""
        titles = {"group": self.group, "run": self.run}
        return {key: titles.get(key, key.capitalize()) for row in self.rows[:1] for key in row.labels}

    def texts(self, cell: Cell) -> tuple[str, str]:
        """A cell's figure, with rates in percent, and its interval if it has one."""
        if isinstance(cell, Rate):
            value, low, high = (f"{100 * x:{'+' * self.signed}z.1f}" for x in (cell.value, cell.low, cell.high))
            return value, f"[{low}, {high}]"
        if isinstance(cell, Published):
            return f"{100 * cell.value:.1f}{'*' * cell.slip}", ""
        return "n/a" if cell is None else f"{cell:,}" if isinstance(cell, int) else f"{cell:,.1f}", ""


def tables(runs: Sequence[Results]) -> dict[str, Table]:
    """The tables that have rows, by key."""
    paired = list(_difference_rows(runs))
    unlike = list(dict.fromkeys(row.note for row in paired if row.note))
    every = [
        Table("rates", "Success rates", _rate_rows(runs), own_columns=1 + (len(runs) > 1)),
        Table("differences", f"Paired differences from {runs[0].name}", paired, signed=True, notes=unlike),
        Table("pairs", "Success on changed images by pair", list(_group_rows(runs, _by_pair)), group="Pair"),
        Table("sizes", "Success on changed images by box size", list(_group_rows(runs, _by_size)), group="Box area"),
        Table("audit", "Audit and cost", list(_audit_rows(runs)), _AUDIT_COLUMNS),
        _csv_only(runs, "by_budget", "all_tasks", lambda judge: judge.success_by_budget),
        _csv_only(runs, "by_passes", "all_tasks", lambda judge: judge.success_by_passes),
        _csv_only(runs, "smallest", "smallest_budget", lambda judge: judge.smallest_budgets),
    ]
    sizes = [f"{run.name}: {change_size(run.summary)} {remarks(run.summary)}".strip() for run in runs]
    return {table.key: dataclasses.replace(table, notes=[*table.notes, *sizes]) for table in every if table.rows}


def _rate_rows(runs: Sequence[Results]) -> list[Row]:
    """By judge and scoring, so that the runs to be compared stand together."""
    parts: dict[tuple[str, str], list[Row]] = {}
    for run in runs:
        for key, scoring, image in itertools.product(run.summary.judges, SCORINGS, IMAGES):
            label, rates = judge_label(key, run.summary), run.summary.judges[key].rates[scoring][image]
            labels = {"judge": label, "scoring": scoring, "run": run.name, "image": image}
            parts.setdefault((label, scoring), []).extend(_row(run, labels, rates, remarks(run.summary)))
    return [row for part in parts.values() for row in part]


def _labels(run: Results, judge: str, scoring: str, **more: str) -> dict[str, str]:
    return {"run": run.name, "judge": judge_label(judge, run.summary), "scoring": scoring, **more}


def _row(run: Results, labels: dict[str, str], rates: Mapping[str, Rate], note: str = "") -> Iterator[Row]:
    if rates:
        yield Row(labels, rates["average"].samples, rates, run.summary, note)


def _difference_rows(runs: Sequence[Results]) -> Iterator[Row]:
    """Each later run less the first, where the same weights judged the same samples."""
    first, *others = runs
    for run in others:
        note = mismatch(run.name, run.summary, first.name, first.summary)
        known = {_identity(one): one for one in first.scored if one.original}
        same = [(known[_identity(one)], one) for one in run.scored if _identity(one) in known]
        for key, judge in run.folder.info.judges.items():
            theirs, tasks = first.folder.info.judges.get(key), run.summary.judges[key].tasks
            if theirs is None or theirs.revision != judge.revision:
                continue
            for scoring in SCORINGS:
                both = ((a.success(key, scoring), b.success(key, scoring)) for a, b in same)
                pairs = [(a, b) for a, b in both if a is not None and b is not None]
                yield from _row(run, _labels(run, key, scoring), differences(pairs, tasks), note)


def _identity(one: ScoredSample) -> tuple[object, ...]:
    sample = one.sample
    return sample.id, one.original and one.original.sha256, sample.box, sample.source, sample.target


def _group_rows(runs: Sequence[Results], split: Callable[[Sequence[ScoredSample]], Groups]) -> Iterator[Row]:
    for run in runs:
        groups = split([one for one in run.scored if one.counts])
        for key, scoring, name in itertools.product(run.summary.judges, SCORINGS, groups):
            rates = rates_of(groups[name], run.summary.judges[key].tasks, key, scoring)
            yield from _row(run, _labels(run, key, scoring, group=name), rates)


def _by_pair(scored: Sequence[ScoredSample]) -> Groups:
    """The most frequent pairs first; those past MOST_PAIRS share one row."""
    groups: dict[str, list[ScoredSample]] = {}
    for one in scored:
        groups.setdefault(f"{one.sample.source} → {one.sample.target}", []).append(one)
    names = sorted(groups, key=lambda name: (-len(groups[name]), name))
    rest = [one for name in names[MOST_PAIRS:] for one in groups[name]]
    return {name: groups[name] for name in names[:MOST_PAIRS]} | {"all other pairs": rest}


def _by_size(scored: Sequence[ScoredSample]) -> Groups:
    groups: dict[str, list[ScoredSample]] = {name: [] for name in _SIZE_NAMES}
    for one in scored:
        if one.original:
            share = one.sample.box.width * one.sample.box.height / (one.original.width * one.original.height)
            groups[_SIZE_NAMES[bisect.bisect(_SIZE_EDGES, share)]].append(one)
    return groups


def _audit_rows(runs: Sequence[Results]) -> Iterator[Row]:
    for run in runs:
        if audit := (summary := run.summary).audit:
            cells = audit.model_dump(exclude={"images", "images_refused", "largest_change_accepted"})
            if run.judged and run.judged.smallest_budgets:
                cells["median_smallest_budget"] = run.judged.median_smallest_budget
            if summary.searches:
                cells |= {"passes": summary.mean_passes, "seconds": summary.mean_seconds}
            if summary.work != summary.passes:
                cells["work"] = summary.mean_work
            yield Row({"run": run.name}, audit.images, cells, summary)


def _csv_only(runs: Sequence[Results], key: str, measure: str, cells: Callable[[JudgeSummary], Mapping]) -> Table:
    """One row for each of the main judge's `cells`: a rate at some cost, or one sample's figure."""
    rows = []
    for run in runs:
        for group, cell in cells(run.judged).items() if run.judged else ():
            labels = _labels(run, run.judge, "strict", group=str(group))
            rows.append(Row(labels, cell.samples if isinstance(cell, Rate) else 1, {measure: cell}, run.summary))
    return Table(key, "", rows, csv_only=True)
