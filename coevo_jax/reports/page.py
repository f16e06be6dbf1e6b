"""The HTML page. It holds its own styles and pictures, and has no script."""

import base64
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from coevo_jax.models.registry import TASKS
from coevo_jax.reports import charts, wording
from coevo_jax.reports.exports import as_csv, as_latex
from coevo_jax.reports.results import OUTCOMES, SHOWN_PER_OUTCOME, Results, unused_in
from coevo_jax.reports.tables import Table
from coevo_jax.support.text import count, printable, shorten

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
    environment.filters |= {"plain": printable, "shorten": shorten, "counted": count, "link": _link}
    environment.globals |= {"wording": wording, "data_url": data_url, "charts": charts, "outcomes": OUTCOMES}
    return HTML_START + environment.get_template(template).render(values)


def as_html(runs: Sequence[Results], tables: Mapping[str, Table], place: Path) -> str:
    """The page on these runs, with links that work from the folder `place`."""
    return render(
        "page.html",
        runs=runs,
        tables=tables,
        tasks=TASKS,
        place=place,
        searched=[run for run in runs if any(one.curve for one in run.scored)],
        totals={kind: sum(len(run.outcomes[kind]) for run in runs) for kind in OUTCOMES},
        shown=SHOWN_PER_OUTCOME,
        facts=_facts(runs),
        csv=data_url("text/csv", as_csv(tables.values()).encode()),
        latex=data_url("application/x-tex", as_latex(tables.values()).encode()),
    )


def data_url(media_type: str, content: bytes) -> str:
    """The content as a URL, to be part of the page."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _link(path: Path, place: Path) -> str:
    """The file's URL for a page in the folder `place`."""
    return quote(os.fsencode(Path(os.path.relpath(path, place)).as_posix()))


def _facts(runs: Sequence[Results]) -> dict[str, dict[str, list[str]]]:
    """What `run.json` says, by section and name, with one value per run. Settings that changed nothing are left out."""
    sections: dict[str, dict[str, list[str]]] = {}
    for index, run in enumerate(runs):
        info, unused = run.folder.info, unused_in(run.folder.info)
        settings = {name: value for name, value in info.settings.items() if name not in (unused or ())}
        if unused is None:
            settings["which applied"] = "not recorded: the method's own file says"
        models = ({"searched": info.model} if info.model else {}) | {f"judge {k}": v for k, v in info.judges.items()}
        stored: dict[str, dict[str, Any]] = {
            "Settings": settings | {"budget": wording.allowed(run.summary.budget)},
            "Weights": {part: f"{model.source} at {model.revision}" for part, model in models.items()},
            "Execution": info.execution,
            "Hardware": info.hardware,
            "Versions": info.versions,
        }
        for title, entries in stored.items():
            for name, value in entries.items():
                if value is not None:
                    values = sections.setdefault(title, {}).setdefault(name, [""] * len(runs))
                    values[index] = wording.setting(name, value)
    return sections
