"""The HTML page. It holds its own styles and pictures, and has no script."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from coevo_jax.reports import curves, efforts, gallery, wording
from coevo_jax.reports.exports import as_csv, as_latex
from coevo_jax.reports.results import OUTCOMES, SHOWN_PER_OUTCOME, Results, unused_in
from coevo_jax.reports.tables import Table
from coevo_jax.support.text import printable, shorten

HTML_START = "<!doctype html>\n<!-- Written by coevo_jax.report -->\n"


def render(template: str, **values: Any) -> str:
    """A page from one of the templates, with every value escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("coevo_jax.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": printable, "shorten": shorten}
    environment.globals |= {
        "wording": wording,
        "curves": curves,
        "colours": gallery.COLOURS,
        "outcomes": OUTCOMES,
        "shown": SHOWN_PER_OUTCOME,
    }
    return HTML_START + environment.get_template(template).render(values)


def as_html(runs: Sequence[Results], tables: Mapping[str, Table], place: Path) -> str:
    """The page on these runs, with links that work from the folder `place`."""
    shelves = [gallery.shelves(run, place) for run in runs]
    return render(
        "page.html",
        runs=runs,
        tables=tables,
        charts=[(run, chart) for run in runs if (chart := curves.chart(run))],
        plots=efforts.plots(runs),
        legend=efforts.judged(runs),
        galleries=list(zip(runs, shelves, strict=True)),
        totals={kind: sum(len(s[kind].cards) + len(s[kind].rest) for s in shelves if kind in s) for kind in OUTCOMES},
        facts=_facts(runs),
        csv=gallery.data_url("text/csv", as_csv(tables.values()).encode()),
        latex=gallery.data_url("application/x-tex", as_latex(tables.values()).encode()),
    )


def _applied(run: Results) -> dict[str, Any]:
    """The settings that the run's method used."""
    unused = unused_in(run.folder.info)
    settings = {name: value for name, value in run.folder.info.settings.items() if name not in (unused or ())}
    if unused is None:
        settings["which applied"] = "not recorded: the method's own file says"
    return settings | {"budget": wording.allowed(run.summary.budget)}


def _facts(runs: Sequence[Results]) -> dict[str, dict[str, list[str]]]:
    """What `run.json` says, by section and name, with one value per run."""
    sections: dict[str, dict[str, list[str]]] = {}
    for index, run in enumerate(runs):
        info = run.folder.info
        models = ({"searched": info.model} if info.model else {}) | {f"judge {k}": v for k, v in info.judges.items()}
        stored: dict[str, dict[str, Any]] = {
            "Settings": _applied(run),
            "Weights": {part: f"{model.source} at {model.revision}" for part, model in models.items()},
            "Execution": info.execution,
            "Hardware": info.hardware,
            "Versions": info.versions,
        }
        for title, entries in stored.items():
            for name, value in entries.items():
                if value is not None:
                    sections.setdefault(title, {}).setdefault(name, [""] * len(runs))[index] = wording.setting(
                        name, value
                    )
    return sections
