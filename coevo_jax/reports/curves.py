"""The course of a run's searches, as the figures that the page draws."""

from typing import NamedTuple

import numpy as np
lazy from matplotlib.ticker import MaxNLocator

from coevo_jax.reports.results import Results

WIDTH, HEIGHT = 400, 170
_MOST_POINTS = 200


class Chart(NamedTuple):
    """SVG coordinates within WIDTH x HEIGHT. Ticks are positions with their labels."""

    median: str
    band: str
    clean: float
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(run: Results) -> Chart | None:
    """The median and the middle 80% of the best fitness by generation. A search that ended early keeps its last."""
    if not run.curves:
        return None
    last = max(2, *map(len, run.curves))
    generations = np.unique(np.linspace(1, last, _MOST_POINTS).round().astype(int))
    values = np.stack([np.take(curve, generations - 1, mode="clip") for curve in run.curves])
    low, median, high = np.percentile(values, (10, 50, 90), axis=0)
    clean = float(np.median(run.clean_fitness))
    levels = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(min(low.min(), clean), max(high.max(), clean))
    marks = np.asarray(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]).tick_values(1, last))

    def x(generation: float) -> float:
        return round(float(WIDTH * (generation - 1) / (last - 1)), 1)

    def y(fitness: float) -> float:
        return round(float(HEIGHT * (levels[-1] - fitness) / (levels[-1] - levels[0])), 1)

    def points(line: np.ndarray) -> list[str]:
        return [f"{x(generation)},{y(fitness)}" for generation, fitness in zip(generations, line, strict=True)]

    return Chart(
        median=" ".join(points(median)),
        band=" ".join(points(high) + points(low)[::-1]),
        clean=y(clean),
        x_ticks=[(x(mark), f"{mark:.0f}") for mark in np.unique(np.maximum(marks[marks <= last], 1))],
        y_ticks=[(y(level), f"{level:z.4g}") for level in levels],
    )
