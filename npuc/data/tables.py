"""Tables of numbers in text files, as people, loggers and spreadsheets write them."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
# A spreadsheet's errors, such as #N/A and #DIV/0!, begin like a comment but stand in a row of data.
_NO_DATA = re.compile(r"\s*($|#(?!N/A|[A-Z/0]+[!?]))")


@dataclass(frozen=True)
class Table:
    path: Path
    # Empty if the first row holds numbers.
    headings: tuple[str, ...]
    # Each with its line number.
    rows: list[tuple[int, list[str]]]

    def numbers(self, columns: list[int] | None = None) -> Array:
        """[rows, columns]. By default every row has to be as long as the first."""
        width = len(self.headings or self.rows[0][1])
        values = []
        for line, cells in self.rows:
            if len(cells) != width:
                raise InputError(f"{self.path}, line {line}: it has {len(cells)} values instead of {width}.")
            chosen = cells if columns is None else [cells[index] for index in columns]
            values.append([number(cell, self.path, line) for cell in chosen])
        return np.array(values, np.float64)


def read_table(path: Path, what: str) -> Table:
    rows = list(rows_of(read_small_text(path, what), path))
    has_headings = bool(rows) and all(_parsed(cell) is None for cell in rows[0][1])
    if len(rows) == has_headings:
        raise InputError(f"The {what} {path} holds no numbers.")
    return Table(path, tuple(rows[0][1]) * has_headings, rows[has_headings:])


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


def rows_of(text: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line that has any, other than a comment."""
    lines = [(at, line) for at, line in enumerate(text.split("\n"), 1) if not _NO_DATA.match(line)]
    separator = next((x for x in _SEPARATORS if lines and x in lines[0][1].strip()), None)
    for at, line in lines:
        try:
            cells = next(csv.reader([line], delimiter=separator)) if separator else line.split()
        except csv.Error as error:
            raise InputError(f"{path}, line {at}: {error}.") from None
        cells = [cell.strip() for cell in cells]
        if separator == "," and (cell := next(filter(_AMBIGUOUS.fullmatch, cells), None)):
            raise InputError(
                f"{path}, line {at}: the comma in '{cell}' may mark thousands or decimals. Save the numbers "
                "with a decimal point and no thousands separator."
            )
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield at, cells


def number(cell: str, path: Path, line: int) -> float:
    if (value := _parsed(cell)) is None or not math.isfinite(value):
        raise InputError(f"{path}, line {line}: '{cell[:40]}' is not a number.")
    return value


def _parsed(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
