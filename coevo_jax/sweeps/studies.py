"""What each table and plot consists of: rows, each a change of the command's settings."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from coevo_jax.errors import InputError
from coevo_jax.settings import Settings, option
from coevo_jax.sweeps import paper
from coevo_jax.sweeps.paper import Figures
lazy from coevo_jax import methods

MOST_ROWS = 1000
NAMES = "I, II, III, IV, V, S1, S2, fig1, fig1a, fig1b, fig4 or grid"
_FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
_ALIASES = {"1": "i", "2": "ii", "3": "iii", "4": "iv", "5": "v"}
_METHODS = {
    "Mix.Attack": "mix-attack",
    "PGD+Box": "pgd-box",
    "TEXT+EC": "text-ec",
    "IMAGE+EC": "image-ec",
    "EC w/o Box": "coevo-nobox",
    "LoRA": "coevo-lora",
    "DE": "coevo-de",
    "PSO": "coevo-pso",
    "RCGA": "coevo",
    "CoEvoAttack": "coevo",
}
_NO_SEARCH: dict[str, Any] = {"method": "pgd-box", "epsilon": 0, "step_size": None, "passes": None}


@dataclasses.dataclass(frozen=True, eq=False)
class StudyRow:
    """`published` holds the paper's figures by judge. A `clean` row shows the unchanged images."""

    label: str
    changes: Mapping[str, Any]
    published: Mapping[str, Figures] = dataclasses.field(default_factory=dict)
    clean: bool = False

    def settings(self, base: Settings) -> Settings:
        """The row's checked settings. `base` is unchecked, so that a default step follows the row's budget."""
        return dataclasses.replace(base, **(_NO_SEARCH if self.clean else self.changes)).checked()


@dataclasses.dataclass(frozen=True)
class Study:
    """One table, with its plot if it has one. `judges` come after the searched model.

    `implied` names the settings in which its methods differ. One value for all rows would make their labels false.
    `protocol` holds unless --protocol is given, even where the command also names a study with the other one.
    """

    name: str
    title: str
    rows: Sequence[StudyRow]
    heading: str = "Method"
    judges: Sequence[str] = ()
    plot: Literal["tasks", "time", "budget"] | None = None
    notes: Sequence[str] = ()
    implied: Sequence[str] = ()
    protocol: Literal["pixels", "crossvlad"] = "crossvlad"

    @property
    def varied(self) -> set[str]:
        """The settings that the rows fix."""
        return {name for row in self.rows for name in row.changes} | set(self.implied)


def choose(names: Sequence[str], base: Settings, vary: Sequence[Sequence[str]]) -> list[Study]:
    """The studies that the command line names."""
    keys = [part for name in names for part in _parts(name)]
    if ("grid" in keys) != bool(vary):
        raise InputError("grid and --vary go together, as in: grid --vary epsilon 4/255 8/255 --vary method pgd coevo")
    own: dict[str, Callable[[], Study]] = {"grid": lambda: _grid(vary), "fig1b": lambda: _time_study(base)}
    if not keys or not set(keys) <= {*_FIXED, *own}:
        raise InputError(f"name a table or a plot ({NAMES}), not {' '.join(names)!r}")
    studies = [_FIXED[key] if key in _FIXED else own[key]() for key in dict.fromkeys(keys)]
    for study in studies:
        for name in sorted(study.varied):
            if getattr(base, name) != _FIELDS[name].default and not (study.plot == "time" and name != "method"):
                raise InputError(f"{study.name} sets {option(name)} for each row: drop it, or pick rows with --rows")
    return studies


def select(studies: Sequence[Study], wanted: Sequence[str]) -> list[StudyRow]:
    """The rows that --rows names by number, label or method. Without a name, all of them."""
    named = [
        (row, {str(number), _plain(row.label), _plain(row.changes.get("method", ""))} - {""})
        for study in studies
        for number, row in enumerate(study.rows, 1)
    ]
    for word in wanted:
        if not any(_plain(word) in names for _, names in named):
            labels = "; ".join(dict.fromkeys(row.label for row, _ in named))
            raise InputError(f"--rows {word!r} is no row's number, label or method. The labels are: {labels}")
    return [row for row, names in named if not wanted or names & set(map(_plain, wanted))]


def _plain(text: str) -> str:
    return re.sub(r"[\s,_-]", "", text.lower())


def _parts(name: str) -> list[str]:
    key = _plain(re.sub(r"[.()]", "", name)).removeprefix("table").replace("figure", "fig")
    return ["fig1a", "fig1b"] if key == "fig1" else [_ALIASES.get(key, key)] * bool(key)


def _method_rows(by_judge: Mapping[str, Mapping[str, Figures]]) -> list[StudyRow]:
    return [
        StudyRow(
            label,
            {} if label == "no attack" else {"method": _METHODS.get(label, label.lower())},
            {judge: table[label] for judge, table in by_judge.items()},
            clean=label == "no attack",
        )
        for label in by_judge[paper.SEARCHED]
    ]


def _population_rows() -> list[StudyRow]:
    sizes = [(9, size) for size in (6, 9, 12, 15)] + [(size, 9) for size in (6, 9, 12, 15)]
    labels = [f"text {text}, image {image}" for text, image in sizes]
    return [
        StudyRow(label, {"text_population": text, "population": image}, {paper.SEARCHED: paper.TABLE_III[label]})
        for label, (text, image) in zip(labels, sizes, strict=True)
    ]


def _time_study(base: Settings) -> Study:
    """Both optimisers at the passes of a quarter, a half, three quarters and all of CoEvoAttack's generations."""
    full = dataclasses.replace(base, method="coevo").checked()
    coevo = methods.build(full)
    generations = sorted({math.ceil(coevo.steps(full) * quarter / 4) for quarter in range(1, 5)})
    recompute = coevo.recompute(dataclasses.replace(full, passes=1))  # As it will be in rows that give passes.
    budgets = [coevo.cost.most(steps, recompute) for steps in generations]
    rows = [
        StudyRow(f"{method}, {passes} passes", {"method": method, "passes": passes, "steps": Settings.steps})
        for method in ("pgd-box", "coevo")
        for passes in budgets
    ]
    note = (
        "The paper gives no figures for this plot and does not say how budgets were matched. Here the gradient-based "
        "optimiser is pgd-box, the evolutionary one is coevo, and both get the same number of passes."
    )
    return Study("fig1b", "Fig. 1(b): time per image against the search budget", rows, plot="time", notes=[note])


def _grid(vary: Sequence[Sequence[str]]) -> Study:
    axes: dict[str, list[tuple[str, Any]]] = {}
    for words in vary:
        name = words[0].lower().replace("-", "_") if words else ""
        if name not in _FIELDS or len(words) < 2:
            known = ", ".join(option(field)[2:] for field in _FIELDS)
            raise InputError(f"--vary takes a setting and its values, as in --vary seed 0 1 2. The settings: {known}")
        if name in axes:
            raise InputError(f"--vary names {words[0]} twice: give all its values at once")
        texts = dict.fromkeys(filter(None, (word.strip(", ") for word in words[1:])))
        axes[name] = [(f"{option(name)[2:]} {text}", _value(name, text)) for text in texts]
    if not 1 <= (size := math.prod(map(len, axes.values()))) <= MOST_ROWS:
        raise InputError(f"the grid has {size:,} rows: it needs from 1 to {MOST_ROWS:,}")
    rows = [
        StudyRow(", ".join(label for label, _ in point), dict(zip(axes, (value for _, value in point), strict=True)))
        for point in itertools.product(*axes.values())
    ]
    title = f"Grid over {', '.join(option(name)[2:] for name in axes)}"
    return Study("grid", title, rows, "Setting", protocol="pixels")


def _value(name: str, text: str) -> Any:
    kind: Any = _FIELDS[name].type
    try:
        return TypeAdapter(kind).validate_python(None if text.lower() == "none" else text)
    except ValidationError as error:
        raise InputError(f"--vary {option(name)[2:]} cannot be {text!r}: {error.errors()[0]['msg']}") from None


_TASK_ROWS = _method_rows({paper.SEARCHED: paper.TABLE_S1})
_BUDGET_ROWS = [StudyRow(label, {"epsilon": label}, {paper.SEARCHED: row}) for label, row in paper.TABLE_S2.items()]
_FIXED = {
    "i": Study(
        "table-I",
        "Table I: methods and models",
        _method_rows(paper.TABLE_I),
        judges=paper.TRANSFER_JUDGES,
        notes=[paper.TRANSFER_NOTE],
    ),
    "ii": Study("table-II", "Table II: ablations", _method_rows({paper.SEARCHED: paper.TABLE_II}), implied=["region"]),
    "iii": Study("table-III", "Table III: population sizes", _population_rows(), "Populations"),
    "iv": Study("table-IV", "Table IV: the LoRA variant", _method_rows({paper.SEARCHED: paper.TABLE_IV})),
    "v": Study("table-V", "Table V: image-side optimisers", _method_rows({paper.SEARCHED: paper.TABLE_V})),
    "s1": Study("table-S1", "Table S1: task losses", _TASK_ROWS),
    "s2": Study("table-S2", "Table S2: perturbation budgets", _BUDGET_ROWS, "Epsilon"),
    "fig1a": Study("fig1a", "Fig. 1(a): cross-task transferability", _TASK_ROWS, plot="tasks"),
    "fig4": Study("fig4", "Fig. 4: success against the budget", _BUDGET_ROWS, "Epsilon", plot="budget"),
}
