"""Tables of numbers in text files, as people, loggers and spreadsheets write them."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np

from npuc.data.npy import list_arrays
from npuc.errors import InputError
from npuc.files import read_text
from npuc.ir import Array
from npuc.limits import MAX_TABLE_BYTES

# Where a comma is not the separator, it is a decimal comma.
_SEPARATORS = ";\t|,"
# Where it is, "1,234" may be a fraction or a whole number.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# So may "1.234", among numbers with decimal commas.
_AMBIGUOUS_POINT = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
# Empty rows, comments, and Excel's line that names the separator. A spreadsheet's errors, such as #N/A and
# #DIV/0!, begin like a comment but stand in a row of data.
_NO_DATA = re.compile(rf'[\s"{_SEPARATORS}]*$|\s*#(?!N/A|[A-Z/0]+[!?])|sep=.$')
_HOW_TO_SKIP = "put a # before any line of titles or units."


# A line's number, and its text or its cells.
_Line = tuple[int, str]
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    path: Path
    # Empty if the first row holds numbers.
    headings: tuple[str, ...]
    rows: list[Row]

    def numbers(self, columns: list[int] | None = None) -> Array:
        """[rows, columns]. By default every row has to be as long as the first."""
        width = len(self.headings or self.rows[0][1])
        chosen = range(width) if columns is None else columns
        values = []
        for line, cells in self.rows:
            if len(cells) != width:
                raise InputError(
                    f"{self.path}, line {line}: it has {len(cells)} values instead of {width}. "
                    f"Fill in every column, and {_HOW_TO_SKIP}"
                )
            values.append([number(cells[index], self.path, line) for index in chosen])
        if any("," in cells[index] for _, cells in self.rows for index in chosen):
            for line, cells in self.rows:
                _refuse_ambiguous((cells[index] for index in chosen), _AMBIGUOUS_POINT, self.path, line)
        return np.array(values, np.float64)


def read_table(path: Path, what: str) -> Table:
    text = read_small_text(path, what)
    lines = _lines_of(text)
    # Titles may stand above the headings, and are narrower.
    above = list(takewhile(lambda line: _words(line, path), lines))
    if len(above) == len(lines):
        raise InputError(f"The {what} {path} holds no numbers.")
    if above:
        widths = [len(_words(line, path)) if _separator(line[1]) else 1 for line in above]
        (_, headings), *rows = _split(lines[widths.index(max(widths)) :], path)
        return Table(path, tuple(headings), rows)
    rows = list(_split(lines, path))
    # numpy.savetxt writes the headings as a comment, on the line before.
    before = lines[0][0] - 1
    comment = text.split("\n", before)[before - 1].strip().removeprefix("#") if before else ""
    headings = _words((before, comment), path)
    return Table(path, tuple(headings) if len(headings) == len(rows[0][1]) else (), rows)


def read_numbers(path: Path, what: str, order: Callable[[tuple[str, ...]], list[int] | None]) -> Array:
    """From a file with one array, or from a table, whose columns `order` picks by their headings."""
    if path.suffix.lower() not in (".npy", ".npz"):
        table = read_table(path, what)
        return table.numbers(order(table.headings))
    if len(arrays := list_arrays(path)) != 1:
        raise InputError(f"The {what} {path} holds {len(arrays)} arrays. Give one, as an .npy file.")
    return arrays[0].read()


def read_small_text(path: Path, what: str) -> str:
    """An empty file is an empty text."""
    is_empty = path.is_file() and not path.stat().st_size
    return "" if is_empty else read_text(path, what, MAX_TABLE_BYTES, "Split it into several files.")


def rows_of(text: str, path: Path) -> Iterator[Row]:
    """The cells of each line that has any, other than a comment."""
    return _split(_lines_of(text), path)


def number(cell: str, path: Path, line: int) -> float:
    if (value := _parsed(cell)) is None or not math.isfinite(value):
        raise InputError(
            f"{path}, line {line}: '{cell[:40]}' is not a number. Write each as -1234.5 is written, "
            f"and {_HOW_TO_SKIP}"
        )
    return value


def _lines_of(text: str) -> list[_Line]:
    return [(at, line) for at, line in enumerate(text.split("\n"), 1) if not _NO_DATA.match(line)]


def _separator(line: str) -> str | None:
    return next((x for x in _SEPARATORS if x in line.strip()), None)


def _split(lines: list[_Line], path: Path) -> Iterator[Row]:
    """At the separator of the first line."""
    separator = _separator(lines[0][1]) if lines else None
    for at, line in lines:
        try:
            cells = next(csv.reader([line], delimiter=separator)) if separator else line.split()
        except csv.Error as error:
            raise InputError(f"{path}, line {at}: {error}.") from None
        cells = [cell.strip() for cell in cells]
        if separator == ",":
            _refuse_ambiguous(cells, _AMBIGUOUS, path, at)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield at, cells


def _words(line: _Line, path: Path) -> list[str]:
    """Its cells, unless one is a number."""
    cells = [cell for _, row in _split([line], path) for cell in row]
    return cells if all(_parsed(cell) is None for cell in cells) else []


def _refuse_ambiguous(cells: Iterable[str], pattern: re.Pattern[str], path: Path, line: int) -> None:
    for cell in filter(pattern.fullmatch, cells):
        raise InputError(
            f"{path}, line {line}: the {'comma' if ',' in cell else 'point'} in '{cell}' may mark thousands "
            "or decimals. Save the numbers with a decimal point and no thousands separator."
        )


def _parsed(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
