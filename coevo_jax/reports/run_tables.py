"""The tables of a report on one or more runs."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from coevo_jax.reports import wording
from coevo_jax.reports.comparisons import Comparison
from coevo_jax.reports.results import Judged, Results
from coevo_jax.reports.tables import Cell, Length, Row, Table
from coevo_jax.scoring.judges import JudgeSummary, rates_of
from coevo_jax.scoring.rates import Rate, distinct, measure_titles
from coevo_jax.scoring.scored import ScoredSample
from coevo_jax.scoring.searches import summarise_audits
from coevo_jax.scoring.summary import Summary

MOST_PAIRS = 100
MEANINGS = {
    "changed": "Success after the change",
    "source_named": "Source named on the clean image",
    "changed_if_source_named": "Success where the source was named",
    "clean": "Success without any change",
}
_SIZE_EDGES = (0.05, 0.1, 0.25, 0.5)
_SIZE_NAMES = ("under 5%", "5% to 10%", "10% to 25%", "25% to 50%", "50% or more")
_AUDIT_COLUMNS = {
    "largest_l2": "Longest change, L2",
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

Groups = Mapping[str, Sequence[ScoredSample]]


def tables(runs: Sequence[Results], comparison: Comparison | None = None) -> dict[str, Table]:
    """The tables that have rows, by key. `comparison` saves comparing the runs again."""
    comparison = comparison or Comparison.of(runs)
    rates = [row for run in runs for judged in run.judges for row in rate_rows(run.name, run.summary, judged.entry.key)]
    every = [
        _by_method(runs, comparison),
        Table("rates", "Success rates", rates),
        comparison.differences,
        comparison.seeds,
        Table("pairs", "Success on changed images by pair", list(_group_rows(runs, _by_pair)), group="Pair"),
        Table("sizes", "Success on changed images by box size", list(_group_rows(runs, _by_size)), group="Box area"),
        Table("audit", "Audit and cost", list(_audit_rows(runs)), _AUDIT_COLUMNS),
        _csv_only(runs, "by_budget", "all_tasks", lambda judge: judge.success_by_budget),
        _csv_only(runs, "by_passes", "all_tasks", lambda judge: judge.success_by_passes),
        _csv_only(runs, "smallest", "smallest_budget", lambda judge: judge.smallest_budgets),
    ]
    notes = _shared_notes(runs)
    return {table.key: dataclasses.replace(table, notes=[*table.notes, *notes]) for table in every if table.rows}


def _shared_notes(runs: Sequence[Results]) -> list[str]:
    """What must be read with the figures. Each remark is made once, and names its runs unless it holds for all."""
    about: dict[str, list[str]] = {}
    for run in runs:
        for remark in (wording.change_size(run.summary), *wording.each_remark(run.summary)):
            about.setdefault(remark, []).append(run.name)
    return [f"{', '.join(names)}: " * (len(names) < len(runs)) + remark for remark, names in about.items()]


def rate_rows(run: str, summary: Summary, key: str) -> Iterator[Row]:
    """One judge's rates under each scoring, with whether it recognised the object among the strict ones."""
    judge, note = summary.judges[key], wording.remarks(summary)
    for scoring in summary.scorings if judge.rates["strict"]["changed"] else ():
        rates = judge.rates[scoring]
        by_meaning = {
            "changed": rates["changed"],
            "source_named": judge.source_named,
            "changed_if_source_named": judge.success_if_source_named[scoring],
            "clean": rates["clean"],
        }
        for image, cells in by_meaning.items():
            if scoring == "strict" or image != "source_named":
                labels = {"run": run, "judge": wording.judge_name(key, judge), "scoring": scoring, "image": image}
                titles = {"judge": wording.judge_label(key, judge), "image": MEANINGS[image]}
                samples = rates["clean" if image == "clean" else "changed"]["average"].samples
                yield Row(labels, samples, distinct(cells), summary, note, titles)


def compact_headings() -> dict[str, str]:
    """Each task, and all of them."""
    return {key: title for key, title in measure_titles().items() if key not in ("average", "ctsr3", "ctsr4")}


def _by_method(runs: Sequence[Results], comparison: Comparison) -> Table:
    """Strict success with a row for each run, or for each group of seeds. A row is named by what tells it apart."""
    strict = (row for row in comparison.seeds.rows if row.labels["scoring"] == "strict")
    over_seeds = {(row.labels["run"], row.labels["judge"]): row for row in strict}
    merged = {run.name: name for name, group in comparison.groups.items() for run in group}
    methods = {merged.get(run.name, run.name): run.folder.info.settings.get("method") for run in runs}
    by_judge: dict[str, dict[str, Row]] = {}
    for run in runs:
        for judged in run.judges:
            for row in itertools.islice(rate_rows(run.name, run.summary, judged.entry.key), 1):
                first = comparison.groups.get(group := merged.get(run.name, ""), [run])[0].summary.judges
                if (key := judged.entry.key) in first:  # The group's rows are named after its first run's judges.
                    row = over_seeds.get((group, wording.judge_name(key, first[key])), row)
                name, method = row.labels["run"], run.folder.info.settings.get("method")
                if method and name in methods and list(methods.values()).count(method) == 1:
                    label = method + f", {len(comparison.groups.get(name, ()))} seeds" * (name in comparison.groups)
                else:
                    label = f"{method} ({name})" if method else name
                own = Row({"judge": row.title("judge"), "run": label}, row.samples, row.cells, run.summary)
                by_judge.setdefault(row.title("judge"), {})[name] = own
    rows = [row for part in by_judge.values() for row in part.values()]
    title = "Strict success after the change, by judge, method and task"
    return Table("methods", title, rows, compact_headings(), run="Method", only="latex")


def _row(run: Results, judged: Judged, scoring: str, group: str, samples: int, cells: Mapping[str, Cell]) -> Row:
    name = wording.judge_name(judged.entry.key, judged.figures)
    labels = {"run": run.name, "judge": name, "scoring": scoring, "group": group}
    return Row(labels, samples, cells, run.summary, titles={"judge": judged.label})


def _group_rows(runs: Sequence[Results], split: Callable[[Sequence[ScoredSample]], Groups]) -> Iterator[Row]:
    for run in runs:
        by_part = {defence: split([one for one in own if one.counts]) for defence, own in run.parts.items()}
        for judged, scoring in itertools.product(run.judges, run.summary.scorings):
            for name, members in by_part[judged.entry.part].items():
                if rates := rates_of(members, judged.figures.tasks, judged.entry.stored, scoring):
                    yield _row(run, judged, scoring, name, rates["average"].samples, distinct(rates))


def _by_pair(scored: Sequence[ScoredSample]) -> Groups:
    """The most frequent pairs first; those past MOST_PAIRS share one row."""
    groups: dict[str, list[ScoredSample]] = {}
    for one in scored:
        groups.setdefault(wording.pair(one.sample), []).append(one)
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
    """One for each run's undefended search, and one for each defence that it searched through."""
    for run in runs:
        l2 = run.summary.norm == "l2"
        for defence, part in run.summary.parts.items():
            if not (audit := summarise_audits(run.parts[defence])):
                continue
            cells = audit.model_dump(exclude={"images", "images_refused", "largest_change_accepted", "largest_l2"})
            if l2 and audit.largest_l2 is not None:
                cells["largest_l2"] = Length(audit.largest_l2)
            judge = next((judged.figures for judged in run.judges if judged.entry.defence == defence), None)
            if judge and judge.smallest_budgets:
                median = judge.median_smallest_budget
                cells["median_smallest_budget"] = Length(median) if l2 and median is not None else median
            if part.searches:
                cells |= {"passes": part.mean_passes, "seconds": part.mean_seconds}
            if part.work != part.passes:
                cells["work"] = part.mean_work
            yield Row({"run": run.name + wording.through(defence)}, audit.images, cells, run.summary)


def _csv_only(runs: Sequence[Results], key: str, measure: str, cells: Callable[[JudgeSummary], Mapping]) -> Table:
    """One row for each of the main judge's `cells`: a rate at some cost, or one sample's figure."""
    rows = [
        _row(run, judged, "strict", str(group), cell.samples if isinstance(cell, Rate) else 1, {measure: cell})
        for run in runs
        for judged in run.judges[:1]
        for group, cell in cells(judged.figures).items()
    ]
    return Table(key, "", rows, only="csv")
