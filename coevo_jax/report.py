"""`python -m coevo_jax.report`: one page on one or more runs, and its tables as CSV and LaTeX."""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated

import tyro

from coevo_jax.errors import InputError
from coevo_jax.reports.output import PAGE, write_report
from coevo_jax.reports.terminal import print_comparison, print_summary, show
from coevo_jax.runs.folder import RunFolder
from coevo_jax.support import cli
from coevo_jax.support.text import printable
lazy from coevo_jax.data.datasets import read_dataset
lazy from coevo_jax.runs.matching import relocate


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Write one self-contained HTML page on one or more runs. Only earlier reports are ever replaced."""

    runs: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="RUN [RUN ...]")]
    """Run folders. Later ones are compared with the first, sample by sample, also across models. Runs that differ
    only by seed also get a mean and a spread."""
    out: Path | None = None
    """The page. By default report.html in the run's folder, or runs.html here for several runs."""
    csv: Path | None = None
    """Also write the tables to this CSV file."""
    latex: Path | None = None
    """Also write the tables to this LaTeX file."""
    dataset: Path | None = None
    """Where the runs' data set is now, if it has moved. Only a one-sample run's picture needs it."""


def command(arguments: Arguments) -> int:
    """Write the report and say where it is."""
    folders = [RunFolder(path) for path in arguments.runs]
    if not folders:
        raise InputError("name at least one run folder")
    if arguments.dataset:
        read = functools.cache(read_dataset)
        for folder in folders:
            relocate(folder, read(arguments.dataset, goal=folder.info.settings.get("goal", "target")))
    page, csv, latex = (path and path.expanduser() for path in (arguments.out, arguments.csv, arguments.latex))
    page = page or (folders[0].path / PAGE if len(folders) == 1 else Path("runs.html"))
    report = write_report(folders, page, csv, latex)
    for run in report.runs:
        if len(folders) > 1:
            show("", f"Run: {run.name}", style="bold underline")
        print_summary(run.folder, run.summary, files=False)
    print_comparison(report.comparison)
    for path in filter(None, (page, csv, latex)):
        cli.console().print(f"Wrote {printable(str(path))}")
    return 0


if __name__ == "__main__":
    cli.main(Arguments, command)
