"""The paper's Figs. 1 and 4, drawn from a study's table: its first judge, under its first scoring."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from coevo_jax.reports.charts import COLOURS, MUTED, styled
from coevo_jax.reports.tables import Published, Row, Table
from coevo_jax.scoring.rates import Rate, measure_titles
from coevo_jax.support.text import printable
from coevo_jax.sweeps.figures import OURS, PAPER
from coevo_jax.sweeps.studies import Study
from coevo_jax.tasks.paper import PAPER_TASKS

_TITLES = measure_titles() | {"all_tasks": "All tasks (paper: CTSR-4)"}
_EPSILON = {
    "crossvlad": "Epsilon of the normalised input: see the grey levels below",
    "pixels": "Epsilon: ours in grey levels, which the paper's may not be (see below)",
}
_BARS: dict[str, Any] = {"edgecolor": "white", "ecolor": MUTED}
_PAPER: dict[str, Any] = {"linestyle": "--", "marker": "o", "markerfacecolor": "white", "linewidth": 1}

Rows = Sequence[Row]


def draw(study: Study, table: Table) -> bytes:
    """The study's plot as a PNG file, with the table's notes beneath."""
    first = table.rows[0].labels
    rows = [row for row in table.rows if all(row.labels[key] == first[key] for key in ("judge", "scoring"))]
    papers, ours = [row for row in rows if row.published], [row for row in rows if not row.published]
    notes = [line for note in table.notes for line in textwrap.wrap(printable(note), 170)]
    foot = 0.16 * len(notes) + 0.15
    with styled():
        figure = Figure(figsize=(11, 4.6 + foot), dpi=120)
        figure.set_layout_engine("constrained", rect=(0, foot / (4.6 + foot), 1, 4.6 / (4.6 + foot)))
        left, right = figure.subplots(1, 2)
        {"tasks": _tasks, "time": _time, "budget": _budget}[study.plot or ""](left, right, study, papers, ours)
        figure.suptitle(printable(f"{study.title}. Judge: {first['judge']}; {first['scoring']} scoring."))
        figure.text(0.01, 0.015, "\n".join(notes), size=8, color=MUTED, va="bottom")
        file = io.BytesIO()
        figure.savefig(file, format="png")
    return file.getvalue()


def _tasks(left: Axes, right: Axes, study: Study, papers: Rows, ours: Rows) -> None:
    measures = [*PAPER_TASKS, "all_tasks"]
    width = 0.8 / len(measures)
    for axes, rows, title in ((left, papers, "The paper's figures"), (right, ours, "Ours, with 95% intervals")):
        for index, (measure, colour) in enumerate(zip(measures, COLOURS, strict=False)):
            values, errors = _percent(rows, measure)
            places = np.arange(len(rows)) + (index - len(measures) // 2) * width
            look: dict[str, Any] = _BARS | {"color": colour, "hatch": "//" * (rows is papers)}
            axes.bar(places, values, width, yerr=errors, label=_TITLES[measure] if rows is ours else None, **look)
        axes.set_xticks(range(len(rows)), [_tick(row) for row in rows], size=9)
        axes.set(title=title, xlim=(-0.6, len(ours) - 0.4), ylim=(0, 102), ylabel="Success, %")
    right.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=5, frameon=False, fontsize=8)


def _budget(left: Axes, right: Axes, study: Study, papers: Rows, ours: Rows) -> None:
    places = np.arange(len(ours))
    for axes, measures in ((left, PAPER_TASKS), (right, ("average", "all_tasks", "ctsr3"))):
        for index, (measure, colour) in enumerate(zip(measures, COLOURS, strict=False)):
            axes.plot(places[: len(papers)], _percent(papers, measure)[0], color=colour, **_PAPER)
            values, errors = _percent(ours, measure)
            shifted = places + 0.04 * (index - 1)  # So that the intervals do not hide each other.
            axes.errorbar(shifted, values, errors, color=colour, marker="o", elinewidth=0.8, label=_TITLES[measure])
        axes.set_xticks(places, [_tick(row) for row in ours])
        axes.set(xlabel=_EPSILON[study.protocol], ylabel="Success, %", xlim=(-0.4, len(ours) - 0.6), ylim=(-2, 102))
        sources = [
            Line2D([], [], color="grey", marker="o", label="ours, 95% intervals"),
            Line2D([], [], color="grey", label="the paper's", **_PAPER),
        ]
        handles = axes.get_legend_handles_labels()[0] + sources
        axes.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=9)


def _time(left: Axes, right: Axes, study: Study, papers: Rows, ours: Rows) -> None:
    series: dict[str, list[Row]] = {}
    for row, figures in zip(study.rows, ours, strict=True):
        series.setdefault(row.changes["method"], []).append(figures)
    for (method, rows), colour, marker in zip(series.items(), COLOURS, "os", strict=False):
        passes, seconds = (np.array([row.cells.get(key) for row in rows], float) for key in ("passes", "seconds"))
        gaps = sum(row.labels["run"] != OURS for row in rows)
        label = method + f" ({gaps} of {len(rows)} not finished or not judged)" * (gaps > 0)
        left.plot(passes, seconds, color=colour, marker=marker, label=label)
        right.errorbar(passes, *_percent(rows, "all_tasks"), color=colour, marker=marker, elinewidth=0.8)
    left.set(title="Our time", xlabel="Passes per image", ylabel="Seconds per image", xlim=(0, None), ylim=(0, None))
    right.set(title="What that time buys", xlabel="Passes per image", xlim=left.get_xlim(), ylim=(-2, 102))
    right.set_ylabel("Success on all tasks, %, with 95% intervals")
    left.legend(frameon=False)


def _percent(rows: Rows, measure: str) -> tuple[np.ndarray, np.ndarray]:
    """The figures and how far their intervals reach down and up, with NaN for what is missing."""
    values, errors = np.full(len(rows), np.nan), np.full((2, len(rows)), np.nan)
    for index, cell in enumerate(row.cells.get(measure) for row in rows):
        if isinstance(cell, Rate | Published):
            values[index] = cell.value
        if isinstance(cell, Rate):
            errors[:, index] = cell.value - cell.low, cell.high - cell.value
    return 100 * values, 100 * errors


def _tick(row: Row) -> str:
    star = any(isinstance(cell, Published) and cell.slip for cell in row.cells.values())
    state = row.labels["run"].rpartition(", ")[2]
    return row.labels["group"] + "*" * star + f"\n({state})" * (state not in (PAPER, OURS))
