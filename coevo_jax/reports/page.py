"""The HTML page. It holds its own styles and pictures, and has no script."""

import base64
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from coevo_jax.models.registry import TASKS
from coevo_jax.reports import answers, charts, gallery, wording
from coevo_jax.reports.comparisons import Comparison
from coevo_jax.reports.latex import as_latex
from coevo_jax.reports.results import OUTCOMES, Results, unused_in
from coevo_jax.reports.run_tables import tables
from coevo_jax.reports.spreadsheets import as_csv
from coevo_jax.reports.tables import texts
from coevo_jax.support.text import count, printable, shorten

HTML_START = "<!doctype html>\n<!-- Written by coevo_jax.report -->\n"


class Report:
    """A report on some runs, whose page goes to `path`. `further` are the pages that list the rest of a long run."""

    def __init__(self, runs: Sequence[Results], comparison: Comparison, path: Path) -> None:
        self.runs, self.comparison, self.path = runs, comparison, path
        self.tables, self.views = tables(runs, comparison), gallery.views(runs)
        self.csv, self.latex = as_csv(self.tables.values()), as_latex(self.tables.values())
        self.further = {further_folder(path) / name: listing for name, listing in gallery.listings(self.views)}

    def pages(self) -> Iterator[tuple[Path, str]]:
        """Each page with its path. The main one comes last, so that it never links to one that is not there."""
        for path, listing in self.further.items():
            yield path, render("listing.html", listing=listing, page=self.path, place=path.parent)
        name = "-vs-".join(run.name for run in self.runs[:3]) + "-and-more" * (len(self.runs) > 3)
        values = {"thumbnails": gallery.thumbnails(self.views), "facts": _facts(self.runs), "place": self.path.parent}
        yield (
            self.path,
            render("page.html", **vars(self), **values, file_name=re.sub(r"[^\w.+-]+", "-", name).strip("-.")),
        )


def further_folder(page: Path) -> Path:
    """Where a page's further pages go."""
    return page.with_name(f"{page.stem}-samples")


def render(template: str, **values: Any) -> str:
    """A page from one of the templates, with every value escaped."""
    return HTML_START + _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("coevo_jax.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": printable, "shorten": shorten, "counted": count, "link": _link}
    environment.globals |= {"wording": wording, "answers": answers, "charts": charts, "gallery": gallery}
    environment.globals |= {"data_url": data_url, "texts": texts, "outcomes": OUTCOMES, "tasks": TASKS}
    return environment


def data_url(media_type: str, content: bytes) -> str:
    """The content as a URL, to be part of the page."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _link(path: Path, place: Path) -> str:
    """The file's URL for a page in the folder `place`."""
    folder, name = os.path.split(path)
    return _folder_link(folder, place) + quote(os.fsencode(name))


@functools.lru_cache(maxsize=64)
def _folder_link(folder: str, place: Path) -> str:
    return quote(os.fsencode(Path(os.path.relpath(folder, place)).as_posix() + "/")).removeprefix("./")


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
                    values[index] = wording.setting(name, value, run.summary.norm)
    return sections
