"""Success against budget and against passes, as the figures that the page draws: one line for each run."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from coevo_jax.reports.curves import HEIGHT, WIDTH
from coevo_jax.reports.results import Results
from coevo_jax.scoring.rates import Rate

COLOURS = ("#25607f", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1f2730")
_DASHES = ("none", "7 4", "2 3")  # Lines often lie on each other, so neighbours differ in this too.
_MOST_TICKS = 8


class Line(NamedTuple):
    """One run's steps in SVG coordinates, and the band of their 95% intervals."""

    points: str
    band: str
    style: dict[str, str]


class Plot(NamedTuple):
    """Ticks are positions with their labels."""

    title: str
    x_title: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def judged(runs: Sequence[Results]) -> list[tuple[Results, dict[str, str]]]:
    """The runs that have a success rate, each with the attributes of its line."""
    found = [run for run in runs if run.verdict and run.verdict.rates["strict"]["changed"]]
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(_DASHES))
    return [
        (run, {"stroke": colour, "stroke-dasharray": dash}) for run, (colour, dash) in zip(found, styles, strict=False)
    ]


def plots(runs: Sequence[Results]) -> list[Plot]:
    """Both plots, or only the first where no run has counted passes."""
    by_budget, by_passes, levels, passes = [], [], [1], []
    for run, style in judged(runs):
        assert run.verdict
        by_budget.append((run.verdict.success_by_budget, style))
        levels += [one.audit.largest_change for one in run.scored if one.audit and one.status == "done"]
        if run.summary.searches:
            by_passes.append((run.verdict.success_by_passes, style))
            passes += [one.cost[0] for one in run.scored if one.cost]
    found = []
    if by_budget:
        spacing = 2 ** max(math.ceil(math.log2(max(levels) / _MOST_TICKS)), 0)
        ticks = range(0, max(levels) + spacing + 1, spacing)
        found.append(_plot("Success against budget", "Largest change, in grey levels of 255", by_budget, ticks, float))
    if by_passes:
        marks = _round_numbers(min(passes), max(passes))
        found.append(_plot("Success against passes", "Passes, on a logarithmic scale", by_passes, marks, _logarithm))
    return found


def _logarithm(cost: int) -> float:
    return math.log(max(cost, 1))


def _round_numbers(low: int, high: int) -> list[int]:
    """Ticks of a logarithmic axis, from below `low` to above `high`."""
    leading = (1, 2, 5) if high < 100 * low else (1,)
    marks = [digit * 10**power for power in range(len(str(high)) + 1) for digit in leading]
    first, last = max((mark for mark in marks if mark < low), default=1), min(m for m in marks if m > max(high, 1))
    return [mark for mark in marks if first <= mark <= last]


def _plot(
    title: str,
    x_title: str,
    curves: Sequence[tuple[Mapping[int, Rate], dict[str, str]]],
    ticks: Sequence[int],
    scale: Callable[[int], float],
) -> Plot:
    def x(cost: int) -> float:
        return round(WIDTH * (scale(cost) - scale(ticks[0])) / (scale(ticks[-1]) - scale(ticks[0])), 1)

    def y(share: float) -> float:
        return round(HEIGHT * (1 - share), 1)

    def stairs(steps: Mapping[int, Rate], part: str) -> list[str]:
        edges = [0, *map(x, steps), WIDTH]
        heights = [y(0), *(y(getattr(rate, part)) for rate in steps.values())]
        treads = zip(itertools.pairwise(edges), heights, strict=True)
        return [f"{edge},{height}" for ends, height in treads for edge in ends]

    lines = [
        Line(" ".join(stairs(steps, "value")), " ".join(stairs(steps, "high") + stairs(steps, "low")[::-1]), style)
        for steps, style in curves
    ]
    y_ticks = [(y(quarter / 4), f"{quarter / 4:.0%}") for quarter in range(5)]
    return Plot(title, x_title, lines, [(x(tick), f"{tick:,}") for tick in ticks], y_ticks)
