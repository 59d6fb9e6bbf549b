"""The texts that samples show, and the symbols that a model reads them in."""

from pathlib import Path

from npuc.data.beside import image_files
from npuc.data.labels import LABELS_NAME, TEXT_HEADINGS, has_column, read_column, readings_of, table_text
from npuc.data.samples import Samples
from npuc.data.tables import read_small_text
from npuc.errors import InputError


def read_texts(samples: Samples, path: Path | None) -> tuple[Path, dict[int, str]] | None:
    """The table and each position's text: from `path`, or else from the labels.csv among the samples."""
    files = image_files(samples)
    own = (x for x in samples.files if x.name.lower() == LABELS_NAME)
    if (table := path or next(own, None)) is None or not (path or has_column(table, TEXT_HEADINGS)):
        return None
    if files:
        cells = read_column(table, list(files.values()), TEXT_HEADINGS, lambda cell, _: cell)
        return table, dict(zip(files, cells, strict=True))
    texts = _in_order(table)
    if len(texts) != samples.total:
        raise InputError(f"{table} has {len(texts)} texts, but the data has {samples.total} samples.")
    return table, dict(enumerate(texts))


def read_alphabet(path: Path) -> tuple[str, ...]:
    """A symbol a line, or else all on one line."""
    lines = read_small_text(path, "alphabet").rstrip("\n").split("\n")
    # A line of spaces alone is the space.
    return tuple([line.rstrip(" \t") or line[:1] for line in lines] if len(lines) > 1 else lines[0])


def _in_order(table: Path) -> list[str]:
    """The column 'text' if there is such a heading, and otherwise whole lines."""
    text = table_text(table).rstrip("\n")
    for reading in readings_of(text, table):
        rows = [cells for _, cells in reading if any(cells)]
        # Further down, a lone word is a text itself.
        for at, cells in ((at, cells) for at, cells in enumerate(rows) if at == 0 or len(cells) > 1):
            for column in (index for index, cell in enumerate(cells) if cell.lower() in TEXT_HEADINGS):
                return ["".join(row[column : column + 1]) for row in rows[at + 1 :]]
    return text.split("\n")
