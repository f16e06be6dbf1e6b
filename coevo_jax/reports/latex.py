"""A report's tables as LaTeX."""

import itertools
import textwrap
from collections.abc import Iterable

from coevo_jax.reports.tables import Published, Row, Table, texts
from coevo_jax.scoring.comparing import Spread
from coevo_jax.scoring.paired import Difference
from coevo_jax.scoring.rates import Rate
from coevo_jax.support.text import printable

LATEX_START = "% Tables written by coevo_jax.report. They need \\usepackage{booktabs,longtable}.\n"

_RATE_MACRO = r"\providecommand{\coevorate}[2]{\begin{tabular}[t]{@{}r@{}}$#1$\\[-3pt]\tiny$#2$\end{tabular}}" + "\n"
_LONGEST_FLOAT, _LONGEST_LABEL, _LONGEST_HEADING = 24, 24, 70
_LONGEST_CAPTION = 1200  # LaTeX measures a caption as one line, and stops at one that is too long.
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


def as_latex(tables: Iterable[Table]) -> str:
    """Tables to `\\input` or to copy from. The macro `\\coevorate` sets a rate above its interval."""
    parts = (part for table in tables if table.only != "csv" for part in table.split() if part.columns)
    return LATEX_START + _RATE_MACRO + "".join("\n" + "\n".join(_lines(part)) + "\n" for part in parts)


def _lines(table: Table) -> list[str]:
    labels, compact = list(table.labels), table.only == "latex"
    outer, inner = labels[: -table.own_columns], labels[-table.own_columns :]
    columns, body, heading = table.columns, [], ""
    layout = "l" * len(inner) + "r" * (len(columns) + 1)
    for row in table.rows:
        if heading != (heading := ", ".join(map(row.title, outer))):
            body.append(rf"\multicolumn{{{len(layout)}}}{{l}}{{\itshape {_wrapped(heading, _LONGEST_HEADING)}}} \\*")
        names = [_wrapped(row.title(key), _LONGEST_LABEL * (1 + compact)) for key in inner]
        body.append(" & ".join([*names, str(row.samples), *(_cell(row, key, compact) for key in columns)]) + r" \\")
    wrapped = [textwrap.wrap(text.replace("_", r"\_"), 10, break_long_words=False) for text in columns.values()]
    titles = [r"\shortstack[r]{" + r"\\".join(lines) + "}" for lines in wrapped]
    head = [r"\toprule", " & ".join([*(table.labels[key] for key in inner), "$n$", *titles]) + r" \\", r"\midrule"]
    fitting = sum(length <= _LONGEST_CAPTION for length in itertools.accumulate(map(len, table.notes)))
    caption = _escape(" ".join([table.title + _unit(table), *table.notes[:fitting]]))
    notes = [rf"{{\footnotesize\noindent {_escape(note)}\par}}" for note in table.notes[fitting:]]
    style = r"\small" if compact else r"\footnotesize\setlength{\tabcolsep}{2pt}"
    if len(body) > _LONGEST_FLOAT or notes:
        opening = ["{" + style, rf"\begin{{longtable}}{{{layout}}}", rf"\caption{{{caption}}} \\"]
        return [
            *opening,
            *head,
            r"\endfirsthead",
            *head,
            r"\endhead",
            *body,
            r"\bottomrule",
            r"\end{longtable}}",
            *notes,
        ]
    opening = [r"\begin{table}", r"\centering" + style, rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{layout}}}"]
    return [*opening, *head, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]


def _unit(table: Table) -> str:
    """The end of the caption's first sentence."""
    kinds = {type(cell) for row in table.rows for key, cell in row.cells.items() if key in table.headings}
    if Difference in kinds:
        return ", in percentage points, with 95% intervals and McNemar's exact test."
    if kinds.isdisjoint({Rate, Spread, Published}):
        return "."
    intervals = ", with 95% intervals" * (Rate in kinds and table.only != "latex")
    return f", in percent{intervals}{', with the standard deviation over seeds' * (Spread in kinds)}."


def _cell(row: Row, measure: str, compact: bool) -> str:
    value, interval, detail = texts(row, measure)
    if isinstance(row.cells.get(measure), Spread):
        return "$" + f"{value} {interval}".replace("±", r"\pm") + "$"
    if compact or not interval:
        return value
    rate = rf"\coevorate{{{value}}}{{{interval}}}"
    return _stacked([rate, r"\tiny " + _escape(detail)], "r") if detail else rate


def _wrapped(text: str, width: int) -> str:
    lines = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
    return _stacked(map(_escape, lines), "l") if len(lines) > 1 else _escape(text)


def _stacked(lines: Iterable[str], side: str) -> str:
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}" + r"\\[-2pt]".join(lines) + r"\end{tabular}"


def _escape(text: str) -> str:
    return printable(text).translate(_LATEX)
