"""Making a report as a user does, and reading what it wrote."""

import csv
import html
import re
import shutil
import subprocess

import pytest

from coevo_jax import report
from coevo_jax.support import cli

PAPER = r"""\documentclass{article}\usepackage{booktabs,longtable}\setlength{\textwidth}{%s}
\begin{document}\input{tables}\end{document}"""


def command(*argv):
    with pytest.raises(SystemExit) as stop:
        cli.main(report.Arguments, report.command, list(map(str, argv)))
    return stop.value.code


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def outputs(place, capsys, *folders):
    """Reports on some runs, and gives the terminal, the page and the LaTeX as plain text, and the CSV file's rows."""
    page, table, latex = (place / name for name in ("page.html", "t.csv", "t.tex"))
    assert command(*(folder.path for folder in folders), "--out", page, "--csv", table, "--latex", latex) == 0
    texts = capsys.readouterr().out, html.unescape(page.read_text()), re.sub(r"[{}\\]", "", latex.read_text())
    return [" ".join(text.split()) for text in texts], rows_of(table)


def compile_latex(place, tables, width="16cm"):
    """Typeset the tables, and give what LaTeX printed."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    (place / "tables.tex").write_text(tables)
    (place / "paper.tex").write_text(PAPER % width)
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=place, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout
