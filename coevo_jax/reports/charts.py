"""The style that all figures share, and the page's charts. Users' text is in no chart: the page sets it."""

import contextlib
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib import style, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from coevo_jax.reports.results import Judged, Results
from coevo_jax.reports.wording import through
from coevo_jax.scoring.budget import budget_used
from coevo_jax.scoring.rates import Rate
from coevo_jax.scoring.scored import ScoredSample

INK, MUTED, ACCENT, _GRID = "#1f2730", "#5d6875", "#25607f", "#dfe3e7"
COLOURS = (ACCENT, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK)
_THEME = {INK: "var(--ink)", MUTED: "var(--muted)", ACCENT: "var(--accent)", _GRID: "var(--line)"}
_BUDGETS = {
    "linf": ("Success against budget", "Largest change, in grey levels of 255"),
    "l2": ("Success against L2 budget", "Length of the change, with pixels in [0, 1]"),
}
MOST_BANDS = 3
_DASHES = ("solid", "dashed", "dotted")  # Lines often lie on each other. CSS knows the same names, for the legend.
_MOST_POINTS = 200
_STYLE = {
    "text.parse_math": False,  # Or a name between dollar signs would be read as mathematics.
    "text.color": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "coevo_jax",  # Or the ids in an SVG would be random.
}


class Line(NamedTuple):
    """One judge of one run in the charts of success."""

    run: Results
    judged: Judged
    style: dict[str, Any]


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """For making and saving a figure, whatever the user's own matplotlibrc says."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Glyph .* missing|Matplotlib currently does not support)")
        yield


def themed(text: str) -> str:
    """Styles with the page's variables in place of its light colours, so that they follow a dark theme."""
    return re.sub("|".join(_THEME), lambda found: _THEME[found[0]], text)


@styled()
def as_svg(axes: Axes) -> str:
    """The chart as an element of a page, without the ids that every chart would repeat."""
    file = io.StringIO()
    axes.figure.canvas.print_figure(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return themed(re.sub(r'(?s)^.*?(?=<svg)| id="[\w.]+_\d+"', "", file.getvalue()))


def curves(runs: Sequence[Results]) -> dict[str, Sequence[ScoredSample]]:
    """The searches that have a curve of fitness, by the name of their run and defence."""
    named = ((run.name + through(defence), own) for run in runs for defence, own in run.parts.items())
    return {name: own for name, own in named if any(one.curve for one in own)}


@styled()
def fitness(scored: Sequence[ScoredSample]) -> Axes:
    """The median and the middle 80% of the best fitness by generation. A search that ended early keeps its last."""
    searched = [one for one in scored if one.curve]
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


def lines(runs: Sequence[Results]) -> list[Line]:
    """Each run's judges that have a success rate."""
    judges = [(run, judged) for run in runs for judged in run.judges if judged.figures.rates["strict"]["changed"]]
    styles = zip(judges, itertools.cycle(COLOURS), itertools.cycle(_DASHES), strict=False)
    return [Line(*pair, {"color": colour, "linestyle": dashes}) for pair, colour, dashes in styles]


@styled()
def efforts(drawn: Sequence[Line]) -> dict[str, Axes]:
    """By title: success against the budget under each norm and, if some run has counted them, against passes."""
    charts, band = {}, len(drawn) <= MOST_BANDS
    for norm, (title, x_title) in _BUDGETS.items():
        if own := [line for line in drawn if line.run.summary.norm == norm]:
            done = ((one, line.run.folder.info) for line in own for one in line.judged.scored if one.status == "done")
            largest = max((budget_used(one.audit, info) or 0 for one, info in done if one.audit), default=0)
            axes = charts[title] = _axes(x_title, "{x:.0%}", xlim=(0, (largest or 1) * 1.125), whole=norm != "l2")
            for line in own:
                _steps(axes, line.judged.figures.success_by_budget, line.style, band=band)
    if passes := [max(one.search.passes, 1) for line in drawn for one in line.judged.scored if one.search]:
        axes = charts["Success against passes"] = _axes("Passes, on a logarithmic scale", "{x:.0%}")
        axes.set(xscale="log", xlim=(min(passes) / 1.9, max(passes) * 2))
        axes.minorticks_off()
        leading = (1, 2, 5) if max(passes) < 100 * min(passes) else (1,)
        axes.xaxis.set(major_locator=ticker.LogLocator(subs=leading), major_formatter="{x:,.0f}")
        for line in drawn:
            if line.judged.figures.mean_passes is not None:
                _steps(axes, line.judged.figures.success_by_passes, line.style, band=band)
    return charts


def _axes(x_title: str, y_format: str, *, whole: bool = True, **settings: Any) -> Axes:
    """The margins are fixed, since a layout engine would draw each chart twice."""
    axes = Figure(figsize=(5.2, 2.7), frameon=False).add_axes((0.13, 0.19, 0.83, 0.77), frameon=False, **settings)
    axes.set_xlabel(x_title, color=MUTED)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=whole, steps=[1, 2, 4, 5, 10]))
    axes.yaxis.set(major_locator=ticker.MaxNLocator(6, steps=[1, 2, 5, 10]), major_formatter=y_format)
    axes.tick_params(length=0, pad=6, labelcolor=MUTED)
    axes.grid(axis="y", color=_GRID)
    axes.set_axisbelow(True)
    return axes


def _steps(axes: Axes, steps: Mapping[float, Rate], line: Mapping[str, Any], *, band: bool) -> None:
    left, right = axes.get_xlim()
    edges = np.maximum([left, *steps, right], left)
    value, low, high = np.transpose([(0, 0, 0), *((rate.value, rate.low, rate.high) for rate in steps.values())])
    axes.set_ylim(0, 1)
    axes.stairs(value, edges, baseline=None, linewidth=1.8, clip_on=False, **line)
    if band:
        axes.stairs(high, edges, baseline=low, fill=True, color=line["color"], alpha=0.1, linewidth=0)
