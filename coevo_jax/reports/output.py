"""Writing reports to files."""

from collections.abc import Sequence
from pathlib import Path

from coevo_jax.errors import InputError
from coevo_jax.reports.comparisons import Comparison
from coevo_jax.reports.latex import LATEX_START
from coevo_jax.reports.page import HTML_START, Report, further_folder
from coevo_jax.reports.results import Results, gather_all
from coevo_jax.reports.spreadsheets import CSV_START, SAMPLES_START, samples_csv
from coevo_jax.runs.folder import RunFolder
from coevo_jax.scoring.summary import Summary
from coevo_jax.support.files import write_text
from coevo_jax.support.progress import inform
from coevo_jax.support.text import printable
lazy from coevo_jax.reports.picture import save_comparison

SUMMARY, SAMPLES, PAGE, PICTURE = "summary.json", "samples.csv", "report.html", "comparison.png"


def publish(folder: RunFolder) -> Summary:
    """Write the run's `summary.json`, `samples.csv` and `report.html`, and `comparison.png` if it has one sample."""
    return _write([folder], folder.path / PAGE).runs[0].summary


def write_report(
    folders: Sequence[RunFolder], page: Path, csv: Path | None = None, latex: Path | None = None
) -> Report:
    """Write one page on all the runs, and its tables where asked. Only earlier reports are ever replaced."""
    wanted = [(page, HTML_START), (csv, CSV_START), (latex, LATEX_START)]
    places = [(path.resolve(), start) for path, start in wanted if path]
    if len({path for path, _ in places}) < len(places):
        raise InputError("the page, the CSV and the LaTeX tables each need a file of their own")
    if len({folder.path for folder in folders}) < len(folders):
        raise InputError("the same run is named twice")
    for path, start in places:
        check_place(path, start)
        if path.name in (SUMMARY, SAMPLES) and any(path.parent == folder.path for folder in folders):
            raise InputError(f"{path} is one of the run's own files: choose another name")
    report = _write(folders, page.resolve())
    for export, text in ((csv, report.csv), (latex, report.latex)):
        if export:
            write_text(export.resolve(), text)
    return report


def _write(folders: Sequence[RunFolder], page: Path) -> Report:
    runs = gather_all(folders)
    report = Report(runs, Comparison.of(runs), page)
    for path in report.further:
        check_place(path, HTML_START)
    for path in further_folder(page).glob("view*-*-*.html"):
        if path not in report.further and _begins_with(path, HTML_START):
            path.unlink()
    for path, text in report.pages():
        write_text(path, text)
    if len(runs) == 1 and page == folders[0].path / PAGE:
        _write_own_files(runs[0])
    return report


def _write_own_files(run: Results) -> None:
    write_text(run.folder.path / SUMMARY, run.summary.model_dump_json(indent=2))
    if (samples := run.folder.path / SAMPLES).exists() and not _begins_with(samples, SAMPLES_START):
        inform(f"{printable(str(samples))} is not a report's, so it was left as it is: move it to get the samples")
    else:
        write_text(samples, samples_csv(run))
    if run.summary.samples == run.summary.done == 1:
        save_comparison(run, run.folder.path / PICTURE)


def check_place(path: Path, start: str) -> None:
    """Refuse a path that holds anything but a report that begins with `start`."""
    if any(parent.exists() and not parent.is_dir() for parent in path.parents):
        raise InputError(f"{path} cannot be written: a file is in the way of its folder")
    if path.is_file():
        if not _begins_with(path, start):
            raise InputError(f"{path} exists and is not an earlier report of this kind: choose another name")
    elif path.exists():
        raise InputError(f"{path} is not a file: give the report's file name")


def _begins_with(path: Path, start: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start)) == start.encode()
