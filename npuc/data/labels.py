"""Reads labels from labels.csv, as people and spreadsheets write it, or from the names of subfolders."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from npuc.data.tables import Row
from npuc.errors import InputError
from npuc.files import read_text
from npuc.limits import MAX_TABLE_BYTES

LABELS_NAME = "labels.csv"

_FILE_HEADINGS = ("file", "filename", "path", "image")
_LABEL_HEADINGS = ("label", "labels", "class")
TEXT_HEADINGS = ("text", "transcript", "transcription")

T = TypeVar("T")


def read_labels(table: Path, files: Sequence[Path]) -> list[int]:
    """The class of each file."""
    return read_column(table, files, _LABEL_HEADINGS, _parse_label)


def read_column(
    table: Path, files: Sequence[Path], headings: Sequence[str], parse: Callable[[str, str], T]
) -> list[T]:
    """Each file's cell under one of the headings. Rows that name no file, such as titles, are passed over."""
    by_name = _index_names(files, table.parent)
    rows = _read_rows(table, by_name)
    file_column, label_column = _find_columns(rows, by_name, table, headings)
    labels: dict[Path, T] = {}
    for line, cells in rows:
        if file := by_name.get(_normal(_cell(cells, file_column))):
            label = parse(_cell(cells, label_column), f"{table}, line {line}")
            if labels.setdefault(file, label) != label:
                raise InputError(f"{table}, line {line}: {file.name} already has the label {labels[file]}.")
    if missing := [file for file in files if file not in labels]:
        raise InputError(
            f"{table} has no row for {len(missing)} of {len(files)} files, such as "
            f"{_within(missing[0], table.parent)}. It needs the columns 'file' and '{headings[0]}'."
        )
    return [labels[file] for file in files]


def table_text(table: Path) -> str:
    return read_text(table, "label table", MAX_TABLE_BYTES, "List only the samples that are given.")


def readings_of(text: str, table: Path) -> Iterator[list[Row]]:
    """The rows, for each delimiter that they may have."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            yield [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{table} is not a valid CSV file: {error}.") from None


def has_column(table: Path, headings: Sequence[str]) -> bool:
    """Whether a row has one of them beside that of the files."""
    rows = (re.split(r"[,;\t|]", line) for line in table_text(table).split("\n"))
    return any(_headed_columns(cells, headings) for cells in rows)


def has_only_texts(table: Path) -> bool:
    return has_column(table, TEXT_HEADINGS) and not has_column(table, _LABEL_HEADINGS)


def folder_labels(folder: Path, files: Sequence[Path]) -> tuple[list[int], tuple[str, ...]] | None:
    """The class of each file if they are sorted into subfolders, and those unless their names are indices.

    Names are numbered in the order in which torchvision and Keras number them for training.
    """
    places = [file.relative_to(folder).parts for file in files]
    owners = [parts[0] for parts in places]
    if min(map(len, places)) < 2 or len(set(owners)) < 2:
        return None
    if all(re.fullmatch(r"[0-9]{1,9}", name) for name in owners):
        return list(map(int, owners)), ()
    # A class without samples keeps its place.
    names = sorted(x.name for x in folder.iterdir() if x.is_dir() and not is_hidden(x))
    indices = {name: index for index, name in enumerate(names)}
    return [indices[name] for name in owners], tuple(names)


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def _index_names(files: Sequence[Path], folder: Path) -> dict[str, Path]:
    """A file goes by its path within the folder, or by its bare name if no other file has it."""
    uses = Counter(_normal(file.name) for file in files)
    bare = {_normal(file.name): file for file in files if uses[_normal(file.name)] == 1}
    return bare | {_normal(_within(file, folder).as_posix()): file for file in files}


def _within(file: Path, folder: Path) -> Path:
    return file.relative_to(folder) if file.is_relative_to(folder) else Path(file.name)


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _read_rows(table: Path, by_name: dict[str, Path]) -> list[Row]:
    """Splits on the delimiter that uncovers the most file names."""
    readings = readings_of(table_text(table), table)
    return max(readings, key=lambda rows: sum(_names_a_file(cells, by_name) for _, cells in rows))


def _names_a_file(cells: list[str], by_name: dict[str, Path]) -> bool:
    return any(_normal(cell) in by_name for cell in cells)


def _find_columns(
    rows: list[Row], by_name: dict[str, Path], table: Path, headings: Sequence[str]
) -> tuple[int, int]:
    """The columns of files and labels. Only a table of two columns can do without a header."""
    for _, cells in rows:
        if found := _headed_columns(cells, headings):
            return found
        if _names_a_file(cells, by_name) and any(cells[2:]):
            raise InputError(f"{table} needs a header row that names the columns 'file' and '{headings[0]}'.")
    return 0, 1


def _headed_columns(cells: list[str], headings: Sequence[str]) -> tuple[int, int] | None:
    words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    file, label = _column(words, _FILE_HEADINGS), _column(words, headings)
    return None if file is None or label is None else (file, label)


def _column(headings: list[str], names: Sequence[str]) -> int | None:
    return next((headings.index(name) for name in names if name in headings), None)


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _parse_label(cell: str, source: str) -> int:
    # Spreadsheets add ".0" or ",00". Three zeros could be a thousands group, so they are refused.
    if match := re.fullmatch(r"(\d{1,9})([.,]00?)?", cell):
        return int(match[1])
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?0?[0-8]", cell) and float(cell).is_integer():  # from numpy.savetxt
        return int(float(cell))
    raise InputError(
        f"{source}: the label '{cell}' is not a class index. Use whole numbers from 0, "
        "or head a column of texts 'text'."
    )
