"""The report's tables as CSV and as LaTeX."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable

from coevo_jax.reports.tables import Cell, Published, Row, Table
from coevo_jax.scoring.rates import Rate
from coevo_jax.support.text import printable

_LABELS = ("run", "judge", "scoring", "image", "group")
CSV_START = ",".join(("table", *_LABELS, "measure", "value", "low", "high", "samples"))
_CSV_HEAD = CSV_START + ",budget_grey_levels,protocol,region,largest_change,note\r\n"
LATEX_START = "% Tables written by coevo_jax.report. They need \\usepackage{booktabs,longtable}.\n"

_RATE_MACRO = r"\providecommand{\coevorate}[2]{\begin{tabular}[t]{@{}r@{}}$#1$\\[-3pt]\tiny$#2$\end{tabular}}" + "\n"
_LONGEST_FLOAT = 24
# Spreadsheets also start a cell after a semicolon, in the locales where that is the separator.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*-`'"}  # Optional arguments, `\\*` and ligatures.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "→": r"$\rightarrow$",
    }
)


def as_csv(tables: Iterable[Table]) -> str:
    """One line per figure, with rates as shares of 1 at full precision."""
    text = io.StringIO()
    writer = csv.writer(text)
    for table in tables:
        for row in table.rows:
            labels, context = [_as_text(row.labels.get(key, "")) for key in _LABELS], _context(row)
            for measure, cell in row.cells.items():
                value = cell.value if isinstance(cell, Rate | Published) else cell
                figures = (value, cell.low, cell.high) if isinstance(cell, Rate) else (value, None, None)
                writer.writerow([table.key, *labels, measure, *figures, row.samples, *context])
    return _CSV_HEAD + text.getvalue()


def _as_text(text: str) -> str:
    return _FORMULA.sub(r"\1'", printable(text))


def _context(row: Row) -> list[object]:
    """The last columns, so that a line that is picked out of the file still says how large the change was."""
    if not (run := row.summary):
        return [None] * 5
    budget = run.budget
    limits = (budget.grey_levels, _as_text(budget.protocol), _as_text(budget.region or "")) if budget else [None] * 3
    note = row.note if budget else f"No budget was checked. {row.note}"
    return [*limits, run.audit and run.audit.largest_change, _as_text(note)]


def as_latex(tables: Iterable[Table]) -> str:
    """Tables to `\\input` or to copy from. The macro `\\coevorate` sets a rate above its interval."""
    printed = ("\n" + "\n".join(_latex_lines(table)) + "\n" for table in tables if not table.csv_only)
    return LATEX_START + _RATE_MACRO + "".join(printed)


def _latex_lines(table: Table) -> list[str]:
    labels = list(table.labels)
    outer, inner = labels[: -table.own_columns], labels[-table.own_columns :]
    columns, body, heading = table.columns, [], ""
    layout = "l" * len(inner) + "r" * (len(columns) + 1)
    for row in table.rows:
        if heading != (heading := ", ".join(row.labels[key] for key in outer)):
            body.append(rf"\multicolumn{{{len(layout)}}}{{l}}{{\textit{{{_escape(heading)}}}}} \\")
        cells = [_latex_cell(table, row.cells.get(key)) for key in columns]
        body.append(" & ".join([*(_escape(row.labels[key]) for key in inner), str(row.samples), *cells]) + r" \\")
    wrapped = [textwrap.wrap(text.replace("_", r"\_"), 10, break_long_words=False) for text in columns.values()]
    titles = [r"\shortstack[r]{" + r"\\".join(lines) + "}" for lines in wrapped]
    head = [r"\toprule", " & ".join([*(table.labels[key] for key in inner), "$n$", *titles]) + r" \\", r"\midrule"]
    unit = "percentage points" if table.signed else "percent"
    has_rates = any(isinstance(cell, Rate | Published) for row in table.rows for cell in row.cells.values())
    title = table.title + (f", in {unit}, with 95% intervals." if has_rates else ".")
    caption = _escape(" ".join([title, *table.notes]))
    style = r"\footnotesize\setlength{\tabcolsep}{2pt}"
    if len(body) > _LONGEST_FLOAT:
        opening = ["{" + style, rf"\begin{{longtable}}{{{layout}}}", rf"\caption{{{caption}}} \\"]
        return [*opening, *head, r"\endfirsthead", *head, r"\endhead", *body, r"\bottomrule", r"\end{longtable}}"]
    opening = [r"\begin{table}", r"\centering" + style, rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{layout}}}"]
    return [*opening, *head, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]


def _latex_cell(table: Table, cell: Cell) -> str:
    value, interval = table.texts(cell)
    return rf"\coevorate{{{value}}}{{{interval}}}" if interval else value


def _escape(text: str) -> str:
    return printable(text).translate(_LATEX)
