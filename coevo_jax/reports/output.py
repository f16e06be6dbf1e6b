"""Writing reports to files."""

from collections.abc import Sequence
from pathlib import Path

from coevo_jax.errors import InputError
from coevo_jax.reports.exports import CSV_START, LATEX_START, as_csv, as_latex
from coevo_jax.reports.page import HTML_START, as_html
from coevo_jax.reports.results import Results, gather, gather_all
from coevo_jax.reports.tables import tables
from coevo_jax.runs.folder import RunFolder
from coevo_jax.scoring.summary import Summary
from coevo_jax.support.files import write_text
lazy from coevo_jax.reports.picture import save_comparison

SUMMARY, PAGE, PICTURE = "summary.json", "report.html", "comparison.png"


def publish(folder: RunFolder) -> Summary:
    """Write the run's `summary.json` and `report.html`, and `comparison.png` if it has one sample."""
    run = gather(folder)
    write_text(folder.path / PAGE, as_html([run], tables([run]), folder.path))
    _write_own_files(run)
    return run.summary


def write_report(
    folders: Sequence[RunFolder], page: Path, csv: Path | None = None, latex: Path | None = None
) -> list[Results]:
    """Write one page on all the runs, and its tables where asked. Only earlier reports are ever replaced."""
    wanted = [(page, HTML_START), (csv, CSV_START), (latex, LATEX_START)]
    places = [(path.resolve(), start) for path, start in wanted if path]
    if len({path for path, _ in places}) < len(places):
        raise InputError("the page, the CSV and the LaTeX tables each need a file of their own")
    if len({folder.path for folder in folders}) < len(folders):
        raise InputError("the same run is named twice")
    for path, start in places:
        check_place(path, start)
    runs = gather_all(folders)
    found, page = tables(runs), page.resolve()
    write_text(page, as_html(runs, found, page.parent))
    for export, render in ((csv, as_csv), (latex, as_latex)):
        if export:
            write_text(export.resolve(), render(found.values()))
    if len(runs) == 1 and page == folders[0].path / PAGE:
        _write_own_files(runs[0])
    return runs


def _write_own_files(run: Results) -> None:
    write_text(run.folder.path / SUMMARY, run.summary.model_dump_json(indent=2))
    if run.summary.samples == run.summary.done == 1:
        save_comparison(run, run.folder.path / PICTURE)


def check_place(path: Path, start: str) -> None:
    """Refuse a path that holds anything but a report that begins with `start`."""
    if any(parent.exists() and not parent.is_dir() for parent in path.parents):
        raise InputError(f"{path} cannot be written: a file is in the way of its folder")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(start)) != start.encode():
                raise InputError(f"{path} exists and is not an earlier report of this kind: choose another name")
    elif path.exists():
        raise InputError(f"{path} is not a file: give the report's file name")
