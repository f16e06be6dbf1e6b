"""A study's files: a page, CSV, LaTeX and its plot."""

from pathlib import Path

from coevo_jax.reports.latex import LATEX_START, as_latex
from coevo_jax.reports.output import PAGE, check_place
from coevo_jax.reports.page import HTML_START, data_url, render
from coevo_jax.reports.spreadsheets import CSV_START, as_csv
from coevo_jax.reports.tables import Table
from coevo_jax.support.files import atomic, write_text
from coevo_jax.sweeps import existing, figures, glossary
from coevo_jax.sweeps.plan import Plan
from coevo_jax.sweeps.studies import Study
lazy from coevo_jax.sweeps.plots import draw

TABLES = "tables"
_STARTS = {".html": HTML_START, ".csv": CSV_START, ".tex": LATEX_START}


def place(plan: Plan, study: Study) -> Path:
    """The files' path without a suffix, once it is clear that they replace only earlier versions of themselves.

    The name stands for the runs and the judges, so the same table at other settings gets other files.
    """
    runs = [plan.run_of[row] for row in study.rows]
    stem = plan.out / TABLES / f"{study.name}-{existing.digest([(run.key, plan.judges(study, run)) for run in runs])}"
    for suffix, start in _STARTS.items():
        check_place(stem.with_suffix(suffix), start)
    return stem


def write(stem: Path, plan: Plan, study: Study, table: Table) -> list[Path]:
    """Write the files and return their paths. There are none if no row has begun."""
    reports = {row.label: run.path / PAGE for row in study.rows if (run := plan.run_of[row]).found}
    if not reports:
        return []
    written, plot = [stem.with_suffix(suffix) for suffix in _STARTS], None
    if study.plot:
        picture = draw(study, table)
        with atomic(stem.with_suffix(".png")) as file:
            file.write(picture)
        written, plot = [*written, stem.with_suffix(".png")], data_url("image/png", picture)
    recognition = figures.recognition(table)
    exports = {"csv": as_csv([table]), "latex": as_latex([figures.compact(table), table, recognition])}
    shown = {"table": table, "recognition": recognition, "plot": plot, "terms": glossary.terms(plan, study)}
    page = render("sweep.html", reports=reports, stem=stem, file_name=stem.name, **shown, **exports)
    for path, text in zip(written, (page, *exports.values()), strict=False):
        write_text(path, text)
    return written
