"""The style that all figures share, and the page's charts. Users' text is in no chart: the page sets it."""

import contextlib
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
lazy from matplotlib import style, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from coevo_jax.data.samples import Sample
from coevo_jax.reports.results import Results
from coevo_jax.scoring.rates import Rate
from coevo_jax.tasks import role
from coevo_jax.tasks.answers import Answers, Detection

INK, MUTED, ACCENT = "#1f2730", "#5d6875", "#25607f"
COLOURS = (ACCENT, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK)
BOX_COLOURS = {"source": "#56b4e9", "target": "#f0a030", "other": "#d8dce0"}
MOST_BANDS = 3
_DASHES = ("solid", "dashed", "dotted")  # Lines often lie on each other. CSS knows the same names, for the legend.
_MOST_POINTS, _MOST_DETECTIONS = 200, 6
_STYLE = {
    "text.parse_math": False,  # Or a name between dollar signs would be read as mathematics.
    "text.color": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "coevo_jax",  # Or the ids in an SVG would be random.
}

LineStyle = dict[str, Any]


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """For making and saving a figure, whatever the user's own matplotlibrc says."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Glyph .* missing|Matplotlib currently does not support)")
        yield


def detections(answers: Answers | None, sample: Sample) -> Iterator[tuple[Detection, str]]:
    """The detections worth drawing, each with its colour, the most important last so that it lies on top."""
    roles = [(found, role(found.label, sample)) for found in (answers.od.detections if answers and answers.od else ())]
    firsts = {its: found for found, its in reversed(roles)}
    chosen = sorted(roles, key=lambda pair: (pair[1] == "other", pair[0] is not firsts[pair[1]]))[:_MOST_DETECTIONS]
    return ((found, BOX_COLOURS[its]) for found, its in reversed(chosen))


@styled()
def as_svg(axes: Axes) -> str:
    """The chart as an element of a page, without the ids that every chart would repeat."""
    file = io.StringIO()
    axes.figure.canvas.print_figure(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return re.sub(r'(?s)^.*?(?=<svg)| id="[\w.]+_\d+"', "", file.getvalue())


@styled()
def fitness(run: Results) -> Axes:
    """The median and the middle 80% of the best fitness by generation. A search that ended early keeps its last."""
    searched = [one for one in run.scored if one.curve]
    last = max(2, *(len(one.curve) for one in searched))
    generations = np.unique(np.linspace(1, last, _MOST_POINTS).round().astype(int))
    values = np.stack([np.take(one.curve, generations - 1, mode="clip") for one in searched])
    low, median, high = np.percentile(values, (10, 50, 90), axis=0)
    axes = _axes("Generation", "{x:z.4g}", xlim=(1, last))
    axes.plot(generations, median, color=ACCENT)
    axes.fill_between(generations, low, high, color=ACCENT, alpha=0.14, linewidth=0)
    clean = float(np.median([one.search.clean_fitness for one in searched if one.search]))
    axes.axhline(clean, color=MUTED, linestyle="dashed", linewidth=0.8)
    return axes


def lines(runs: Sequence[Results]) -> list[tuple[Results, LineStyle]]:
    """The runs that have a success rate, each with the style of its line."""
    judged = [run for run in runs if run.judged and run.judged.rates["strict"]["changed"]]
    styles = zip(judged, itertools.cycle(COLOURS), itertools.cycle(_DASHES), strict=False)
    return [(run, {"color": colour, "linestyle": dashes}) for run, colour, dashes in styles]


@styled()
def efforts(drawn: Sequence[tuple[Results, LineStyle]]) -> dict[str, Axes]:
    """By title: success against the budget and, if some run has counted them, against passes."""
    samples = [one for run, _ in drawn for one in run.scored]
    largest = max((one.audit.largest_change for one in samples if one.audit and one.status == "done"), default=0)
    passes = [max(one.search.passes, 1) for one in samples if one.search]
    by_budget = _axes("Largest change, in grey levels of 255", "{x:.0%}", xlim=(0, max(largest, 1) * 1.125))
    charts = {"Success against budget": by_budget}
    if passes:
        by_passes = _axes("Passes, on a logarithmic scale", "{x:.0%}")
        by_passes.set(xscale="log", xlim=(min(passes) / 1.9, max(passes) * 2))
        by_passes.minorticks_off()
        leading = (1, 2, 5) if max(passes) < 100 * min(passes) else (1,)
        by_passes.xaxis.set(major_locator=ticker.LogLocator(subs=leading), major_formatter="{x:,.0f}")
        charts["Success against passes"] = by_passes
    for run, line in drawn:
        assert run.judged
        _steps(by_budget, run.judged.success_by_budget, line, band=len(drawn) <= MOST_BANDS)
        if run.summary.searches:
            _steps(by_passes, run.judged.success_by_passes, line, band=len(drawn) <= MOST_BANDS)
    return charts


def _axes(x_title: str, y_format: str, **settings: Any) -> Axes:
    """The margins are fixed, since a layout engine would draw each chart twice."""
    axes = Figure(figsize=(6.4, 3)).add_axes((0.12, 0.17, 0.84, 0.79), frameon=False, **settings)
    axes.set_xlabel(x_title, color=MUTED)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True, steps=[1, 2, 4, 5, 10]))
    axes.yaxis.set(major_locator=ticker.MaxNLocator(6, steps=[1, 2, 5, 10]), major_formatter=y_format)
    axes.tick_params(length=0, pad=6, labelcolor=MUTED)
    axes.grid(axis="y", color="#dfe3e7")
    axes.set_axisbelow(True)
    return axes


def _steps(axes: Axes, steps: Mapping[int, Rate], line: LineStyle, *, band: bool) -> None:
    left, right = axes.get_xlim()
    edges = np.maximum([left, *steps, right], left)
    value, low, high = np.transpose([(0, 0, 0), *((rate.value, rate.low, rate.high) for rate in steps.values())])
    axes.set_ylim(0, 1)
    axes.stairs(value, edges, baseline=None, linewidth=1.8, clip_on=False, **line)
    if band:
        axes.stairs(high, edges, baseline=low, fill=True, color=line["color"], alpha=0.1, linewidth=0)
