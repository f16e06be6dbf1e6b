"""CSV files as spreadsheets save them: any separator, lines above the header, numbers in any locale."""

import csv
import functools
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from coevo_jax.data.reading import field_name, read_text
from coevo_jax.data.samples import shown
from coevo_jax.errors import InputError

MAX_BYTES = 64_000_000
_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_PLAIN = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?\d{1,3}(?P<group>[.,'\u2019\s])\d{3}((?!(?P=group))[.,]\d+)?")
_TWO_READINGS = re.compile(r"[1-9]\d?[.,]\d{3}")  # With more digits, thousands would be wider than any photograph.
_NUMBER_OR_DITTO = re.compile(r'[-+\s".,]*\d[\d\s".,]*|\s*"\s*')
_PERCENT = re.compile("[%\u2030\u066a\uff05]|percent", re.IGNORECASE)
_UNIT = re.compile(r"_(px|pixels)$")


class CsvRow(NamedTuple):
    """The cells of the known columns. With a `fault`, they cannot be trusted."""

    line: int
    cells: dict[str, str]
    fault: str | None = None
    lines: int = 1

    @property
    def where(self) -> str:
        """The row's line numbers, for a message."""
        return f"line {self.line}" if self.lines == 1 else f"lines {self.line} to {self.line + self.lines - 1}"


class CsvFile:
    """A file whose header is the first line that names all `columns`, under whichever separator makes it do so.

    Args:
        path: The file.
        columns: The columns it must have, in any order and letter case. Unknown ones are ignored.
        optional: The columns it may have.
        numeric: The columns that `number` reads.
    """

    def __init__(
        self, path: Path, columns: Sequence[str], optional: Sequence[str] = (), numeric: Sequence[str] = ()
    ) -> None:
        self._path, self._columns, self._numeric = path, columns, numeric
        text = read_text(path, MAX_BYTES, save_as='CSV in UTF-8 (in Excel: File, Save As, "CSV UTF-8")')
        self._lines = io.StringIO(text, newline=None).readlines()
        self._start, self._separator, titles = self._find_header(columns)
        self._header = [_column(title) for title in titles]
        self._places = {name: self._header.index(name) for name in (*columns, *optional) if name in self._header}
        for name in self._places:
            if self._header.count(name) > 1:
                raise InputError(f"{path} line {self._start} has two columns called {name}: rename or remove one")
        # A spreadsheet may give the units in the header or in a row of their own below it.
        below = "".join(self._lines[self._start : self._start + 1]).split(self._separator)
        for name in numeric:
            unit = "".join(below[self._places[name] :][:1])
            if _PERCENT.search(titles[self._places[name]] + ("" if re.search(r"\d", unit) else unit)):
                raise InputError(f"{path} line {self._start}: the column {name} is in percent: give pixels")

    def rows(self) -> Iterator[CsvRow]:
        """The rows that hold anything, one at a time. Titles above the header and repeats of it are no rows."""
        for line in range(self._start):
            if self._numeric and self._looks_like_a_row(line):
                yield CsvRow(line + 1, {}, "it is not below the header: move the header to the top")
        line = self._start
        while line < len(self._lines):
            start = line
            try:
                cells, line = self._split(start, len(self._lines), self._separator)
                # Two stray quotation marks, such as ditto marks, make one valid cell of the rows between them.
                closed = line == start + 1 or sum(map(self._looks_like_a_row, range(start, line))) < 2
            except csv.Error:
                closed = False
            if not closed:
                line = start + 1
                yield CsvRow(line, {}, 'a quotation mark (") is not closed, or text follows the closing one')
                continue
            known = {name: cells[place] if place < len(cells) else "" for name, place in self._places.items()}
            row = CsvRow(start + 1, known, lines=line - start)
            if any(cells[len(self._header) :]):
                yield row._replace(
                    fault=f"it has more cells than the header: quote those that hold {self._separator!r}"
                )
            elif any(cells) and not all(_column(cell) == name for name, cell in known.items()):
                yield row

    def number(self, row: CsvRow, column: str) -> float:
        """A cell's number. "1,234" is read as the file's other numbers suggest, and refused where they do not."""
        text = unicodedata.normalize("NFKC", row.cells[column])
        if _PERCENT.search(text):
            raise InputError(f"{column} is {shown(text)}, in percent: give pixels")
        if _TWO_READINGS.fullmatch(text):
            if self._decimal_mark is None:
                whole, fraction = text[:-4], text[-3:]
                raise InputError(
                    f"{column} is {text}, which may have decimals or thousands: "
                    f"write {whole}{fraction} or {text}0, or save the file without thousands separators"
                )
            if self._decimal_mark not in text:
                text = text[:-4] + text[-3:]
        elif not _PLAIN.fullmatch(text):
            if not (grouped := _GROUPED.fullmatch(text)):
                raise InputError(f"{column} is {shown(text)}, not a number" if text else f"{column} is empty")
            text = text.replace(grouped["group"], "")
        return float(text.replace(",", "."))

    @functools.cached_property
    def _decimal_mark(self) -> str | None:
        cells = (row.cells[name] for row in self.rows() if not row.fault for name in self._numeric)
        clear = (cell for cell in cells if not _TWO_READINGS.fullmatch(cell))
        marks = {found[1] for cell in clear if (found := re.search(r"([.,])\d+$", cell))}
        if not marks and self._separator == ",":
            # Decimal points go with commas as separators, but decimal commas in quotes occur too.
            quoted = any("," in row.cells[name] for row in self.rows() if not row.fault for name in self._numeric)
            return None if quoted else "."
        return marks.pop() if len(marks) == 1 else None

    def _looks_like_a_row(self, line: int) -> bool:
        """Whether the line has a row's cells and numbers when quotation marks are taken as plain text."""
        cells = self._lines[line].split(self._separator)
        numbers = sum(bool(_NUMBER_OR_DITTO.fullmatch(cell)) for cell in cells)
        return len(cells) >= len(self._columns if self._numeric else self._header) and numbers >= len(self._numeric)

    def _split(self, start: int, end: int, separator: str) -> tuple[list[str], int]:
        """The cells of the row that begins at index `start`, and the index of the next row."""
        lines = map(self._lines.__getitem__, range(start, end))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        return [cell.strip() for cell in next(reader)], start + reader.line_num

    def _find_header(self, columns: Sequence[str]) -> tuple[int, str, list[str]]:
        end = min(len(self._lines), _LINES_BEFORE_HEADER)
        declared = re.match(r'"?sep=([^"\s])', self._lines[0], re.IGNORECASE) if end else None
        nearest, missing = 0, list(columns)
        for line in range(end):
            for separator in (declared[1] if declared else "") + _SEPARATORS:
                try:
                    cells, after = self._split(line, end, separator)
                except csv.Error:
                    continue
                header = [_column(cell) for cell in cells]
                absent = [name for name in columns if name not in header]
                if not absent:
                    return after, separator, cells
                if len(absent) < len(missing):
                    nearest, missing = line + 1, absent
        problem = f"line {nearest} has no column {', '.join(missing)}" if nearest else "has no header"
        units = f", with {', '.join(self._numeric)} in pixels" if set(missing) & set(self._numeric) else ""
        raise InputError(f"{self._path} {problem}: it needs a line that names the columns {','.join(columns)}{units}")


def _column(cell: str) -> str:
    return _UNIT.sub("", field_name(cell))
