"""Later runs against the first, and runs that differ only by seed: their tables and what follows from them."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from coevo_jax.reports import wording
from coevo_jax.reports.results import Judged, Results, unused_in
from coevo_jax.reports.tables import Row, Table, p_value
from coevo_jax.scoring.comparing import Spread, apart_from_seed, comparable, identity, paired, spreads
from coevo_jax.scoring.paired import Difference, differences
from coevo_jax.scoring.rates import distinct
from coevo_jax.support.text import count


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The tables' notes hold the conclusions. `groups` are the runs behind `seeds`, by their `run` label."""

    differences: Table
    seeds: Table
    groups: dict[str, list[Results]]

    @classmethod
    def of(cls, runs: Sequence[Results]) -> Comparison:
        first, *others = runs
        rows, notes = [], []
        for run in others:
            own = list(_difference_rows(first, run))
            rows += own
            notes += [_conclusion(first.name, row) for row in own if row.labels["scoring"] == "strict"]
            notes += dict.fromkeys(row.note for row in own if row.note) if own else [_why_unpaired(first, run)]
        groups = _seed_groups(runs) if others else {}
        return cls(
            Table("differences", f"Paired differences from {first.name}", rows, notes=notes), _seeds(groups), groups
        )


def over_seeds(spread: Spread, seeds: int) -> str:
    """A rate on all tasks, to follow the name of its runs."""
    return (
        f"over {seeds} seeds, strict success on all tasks has a mean of {spread.value:.1%} and a standard deviation of "
        f"{100 * spread.deviation:.1f} points, from {spread.lowest:.1%} to {spread.highest:.1%}."
    )


def _difference_rows(first: Results, run: Results) -> Iterator[Row]:
    before, after = ({judged.entry: judged for judged in one.judges} for one in (first, run))
    for entries in comparable(first.folder.info, run.folder.info):
        a, b = before[entries[0]], after[entries[1]]
        same, tasks = paired(a.scored, b.scored), [task for task in b.figures.tasks if task in a.figures.tasks]
        notes = [wording.mismatch(run.name, run.summary, first.name, first.summary)]
        if a.figures.tasks != b.figures.tasks:
            notes.append(f"Only the tasks of both judges count: {', '.join(tasks).upper()}.")
        name, label = wording.judge_name(b.entry.key, b.figures), _both_judges(a, b)
        for scoring in run.summary.scorings:
            both = ((x.success(a.entry.stored, scoring), y.success(b.entry.stored, scoring)) for x, y in same)
            pairs = [(x, y) for x, y in both if x is not None and y is not None]
            if cells := distinct(differences(pairs, tasks)):
                labels = {"run": run.name, "judge": name if label == b.label else label, "scoring": scoring}
                yield Row(labels, len(pairs), cells, run.summary, " ".join(notes).strip(), {"judge": label})


def _both_judges(first: Judged, second: Judged) -> str:
    if first.label != second.label:
        return f"{second.label} against {first.label}"
    return second.label + ", with each run's own weights" * (first.entry.judge.revision != second.entry.judge.revision)


def _conclusion(first: str, row: Row) -> str:
    run, change = row.labels["run"], row.cells["all_tasks"]
    assert isinstance(change, Difference) and change.p_value is not None
    if change.is_clear:
        verdict = f"the attack succeeds {'more' if change.value > 0 else 'less'} often in {run} than in {first}"
    else:
        verdict = f"there is no clear difference between {run} and {first}"
    return (
        f"Judged by {row.title('judge')}, {verdict}: on all tasks {change.second:,.0f} against {change.first:,.0f} of "
        f"{count(change.samples, 'sample')}, {100 * change.value:+z.1f} points (95% interval {100 * change.low:+z.1f} "
        f"to {100 * change.high:+z.1f}; McNemar's exact test, {p_value(change.p_value)})."
    )


def _why_unpaired(first: Results, run: Results) -> str:
    if first.summary.goal != run.summary.goal:
        reason = f"their goals differ ({run.summary.goal} and {first.summary.goal})"
    elif not paired(first.scored, run.scored):
        reason = "they have no finished sample with the same photograph, box and names"
    else:
        reason = "their samples were not judged on the same tasks, which python -m coevo_jax.evaluate can do"
    return f"{run.name} and {first.name} are not compared: {reason}."


def _seed_groups(runs: Sequence[Results]) -> dict[str, list[Results]]:
    """Runs of one search on the same samples, with one run for each seed."""
    groups: dict[object, dict[int, Results]] = {}
    for run in runs:
        if search := apart_from_seed(info := run.folder.info, unused_in(info) or ()):
            samples = frozenset(Counter(identity(one) for one in run.scored if one.counts).items())
            groups.setdefault((search, samples), {}).setdefault(info.settings["seed"], run)
    found = [list(group.values()) for group in groups.values() if len(group) > 1]
    return {", ".join(run.name for run in group): group for group in found}


def _seeds(groups: dict[str, list[Results]]) -> Table:
    rows, notes = [], []
    for name, group in groups.items():
        summary = group[0].summary
        for scoring in summary.scorings:
            for key, cells in spreads([run.summary for run in group], scoring):
                label = wording.judge_label(key, summary.judges[key])
                labels = {"run": name, "judge": wording.judge_name(key, summary.judges[key]), "scoring": scoring}
                rows.append(Row(labels, cells["average"].samples, distinct(cells), summary, titles={"judge": label}))
                if scoring == "strict":
                    notes.append(f"{name}, judged by {label}: {over_seeds(cells['all_tasks'], len(group))}")
    rows.sort(key=lambda row: (row.labels["run"], row.labels["judge"]))
    return Table("seeds", "Success after the change over seeds", rows, notes=notes)
