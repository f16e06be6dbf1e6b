"""The one form of table that the page, the terminal, CSV and LaTeX all print."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

from coevo_jax.models.registry import TASKS
from coevo_jax.scoring.comparing import Spread
from coevo_jax.scoring.paired import Difference
from coevo_jax.scoring.rates import Rate, measure_titles
from coevo_jax.scoring.summary import Summary


class Published(NamedTuple):
    """A share as a paper prints it, without an interval. `slip` marks one that the paper's other figures contradict."""

    value: float
    slip: bool = False


class Length(NamedTuple):
    """An L2 length, which needs more decimals than other figures."""

    value: float


Cell = Rate | Spread | Published | Length | float | None


@dataclasses.dataclass(frozen=True)
class Row:
    """`labels` say what the row is about: some of run, judge, scoring, image and group.

    Programs find a row by its labels, and a reader sees its `titles` in their place where it has any.
    `summary` is of the run behind the figures, and `note` is what must be read with them.
    """

    labels: dict[str, str]
    samples: int
    cells: Mapping[str, Cell]
    summary: Summary | None = None
    note: str = ""
    titles: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def published(self) -> bool:
        """Whether the figures are a paper's, and not measured here."""
        return any(isinstance(cell, Published) for cell in self.cells.values())

    def title(self, label: str) -> str:
        """One of its labels, for a reader."""
        return self.titles.get(label, self.labels[label])


class Texts(NamedTuple):
    """A cell in words: its figure, its interval or spread, and its p-value or a count other than its row's."""

    value: str
    interval: str = ""
    detail: str = ""


@dataclasses.dataclass(frozen=True)
class Table:
    """`headings` gives the order and titles of the cells.

    The last `own_columns` labels are printed in each row, and the others once, above the rows that share them.
    A table is exported `only` as CSV if it is too long to print, and only as LaTeX, without intervals, if it is a
    compact form of another.
    """

    key: str
    title: str
    rows: list[Row]
    headings: Mapping[str, str] = dataclasses.field(default_factory=measure_titles)
    group: str = "Group"
    own_columns: int = 1
    run: str = "Run"
    notes: Sequence[str] = ()
    only: Literal["csv", "latex"] | None = None

    @property
    def columns(self) -> dict[str, str]:
        """The headings that some row has a figure for."""
        return {
            key: text for key, text in self.headings.items() if any(r.cells.get(key) is not None for r in self.rows)
        }

    @property
    def all_tasks_first(self) -> dict[str, str]:
        """The columns with the headline's in front, where a narrow screen still shows it."""
        return dict(sorted(self.columns.items(), key=lambda column: column[0] != "all_tasks"))

    @property
    def labels(self) -> dict[str, str]:
        """The headings of the labels."""
        titles = {"group": self.group, "run": self.run, "image": ""}
        return {key: titles.get(key, key.capitalize()) for row in self.rows[:1] for key in row.labels}

    def split(self) -> list[Table]:
        """A table for each set of tasks, so that no judge gets the empty columns of another's."""
        tasks: dict[str | None, set[str]] = {}
        for row in self.rows:
            tasks.setdefault(row.labels.get("judge"), set()).update(TASKS.keys() & row.cells.keys())
        return self._parts(lambda row: frozenset(tasks[row.labels.get("judge")]))

    def split_by(self, *labels: str) -> list[Table]:
        """A table for each combination of these labels."""
        return self._parts(lambda row: tuple(row.labels[label] for label in labels))

    def _parts(self, key: Callable[[Row], Hashable]) -> list[Table]:
        parts: dict[Hashable, list[Row]] = {}
        for row in self.rows:
            parts.setdefault(key(row), []).append(row)
        return [dataclasses.replace(self, rows=rows) for rows in parts.values()]


def texts(row: Row, measure: str) -> Texts:
    """One of a row's cells, with rates in percent."""
    match cell := row.cells.get(measure):
        case Difference():
            value, low, high = (f"{100 * x:+z.1f}" for x in (cell.value, cell.low, cell.high))
            return Texts(value, f"[{low}, {high}]", "" if cell.p_value is None else p_value(cell.p_value))
        case Rate():
            among = f"of {cell.samples:,}" * (cell.samples != row.samples)
            return Texts(f"{100 * cell.value:.1f}", f"[{100 * cell.low:.1f}, {100 * cell.high:.1f}]", among)
        case Spread():
            return Texts(f"{100 * cell.value:.1f}", f"± {100 * cell.deviation:.1f}")
        case Published():
            return Texts(f"{100 * cell.value:.1f}{'*' * cell.slip}")
        case Length():
            return Texts(f"{cell.value:.3f}")
    return Texts("n/a" if cell is None else f"{cell:,}" if isinstance(cell, int) else f"{cell:,.1f}")


def p_value(chance: float) -> str:
    """Such as "p=0.031"."""
    return "p<0.001" if chance < 0.001 else f"p={chance:.3f}"
