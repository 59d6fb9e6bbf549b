"""Reads the arrays in .npy and .npz files piece by piece, which `numpy.load` cannot."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from npuc.errors import InputError
from npuc.files import open_file
from npuc.ir import Shape
from npuc.limits import MAX_DATA_BYTES, MAX_FILE_BYTES, require_within

# What numpy and zipfile raise for a damaged file.
_DAMAGE = (ValueError, EOFError, SyntaxError, TokenError, RuntimeError, zipfile.BadZipFile, zlib.error)
_ZIP_MAGIC = b"PK"
# numpy refuses a longer header too, but only after reading it.
_HEADER_BYTES = 2**14


@dataclass(frozen=True, slots=True)
class StoredArray:
    path: Path
    key: str | None
    """The array's name in an .npz file; None for an .npy file."""
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool
    offset: int

    def __str__(self) -> str:
        return str(self.path) if self.key is None else f"'{self.key}' in {self.path}"

    def read(self) -> NDArray[Any]:
        size = math.prod(self.shape) * self.dtype.itemsize
        require_within(size, MAX_FILE_BYTES, f"The array {self}", "bytes to read at once", "Split it up.")
        with self._open() as stream:
            stream.seek(self.offset)
            values = np.frombuffer(stream.read(size), self.dtype)
            return values.reshape(self.shape, order="F" if self.fortran_order else "C")

    def read_pieces(self, count: int, indices: Iterable[int]) -> Iterator[NDArray[Any]]:
        """Cuts the array, taken in C order, into `count` flat pieces, and yields the chosen ones."""
        if self.fortran_order:  # each piece is spread over the whole file
            pieces = self.read().reshape(count, -1)
            yield from (pieces[index] for index in indices)
            return
        length = math.prod(self.shape) // count
        size = length * self.dtype.itemsize
        with self._open() as stream:
            for index in indices:
                stream.seek(self.offset + index * size)
                yield np.frombuffer(stream.read(size), self.dtype, length)

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if self.dtype.hasobject:
            raise InputError(f"{self} holds pickled objects, which npuc never loads. Save a numeric array.")
        if self.dtype.kind not in "fiub":
            raise InputError(f"{self} holds {self.dtype.name} values, not real numbers.")
        with _open_numpy_file(self.path) as file:
            if self.key is None:
                yield file
            else:
                with zipfile.ZipFile(file) as archive, archive.open(f"{self.key}.npy") as member:
                    yield member


def list_arrays(path: Path) -> list[StoredArray]:
    """The arrays in a file, from their headers alone. The content decides the format, not the extension."""
    with _open_numpy_file(path) as file:
        magic = file.read(len(npy_format.MAGIC_PREFIX))
        file.seek(0)
        if magic == npy_format.MAGIC_PREFIX:
            return [_read_header(file, path, None, path.stat().st_size)]
        if not magic.startswith(_ZIP_MAGIC):
            raise InputError(
                f"{path} is not an .npy or .npz file. Save arrays with numpy.save or numpy.savez."
            )
        with zipfile.ZipFile(file) as archive:
            return list(_list_members(archive, path))


def _list_members(archive: zipfile.ZipFile, path: Path) -> Iterator[StoredArray]:
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            with archive.open(member) as stream:
                yield _read_header(stream, path, member.filename.removesuffix(".npy"), member.file_size)


def _read_header(stream: IO[bytes], path: Path, key: str | None, file_size: int) -> StoredArray:
    stream = io.BytesIO(stream.read(_HEADER_BYTES))
    major, _ = npy_format.read_magic(stream)
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    shape, fortran_order, dtype = read(stream)
    array = StoredArray(path, key, shape, dtype, fortran_order, stream.tell())
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (not dtype.hasobject and array.offset + size > file_size):
        raise InputError(f"{array} is damaged: it holds fewer values than its shape {list(shape)} needs.")
    require_within(size, MAX_DATA_BYTES, f"The array {array}", "bytes", "Give fewer samples.")
    return array


@contextmanager
def _open_numpy_file(path: Path) -> Iterator[IO[bytes]]:
    try:
        with open_file(path, "data file") as file:
            yield file
    except _DAMAGE as error:
        raise InputError(f"The data file {path} is damaged: {error}.") from error
