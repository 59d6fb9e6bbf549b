"""Opens the user's files. `what` names a file's role in messages: "model", "config"."""

import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes

from npuc.errors import InputError
from npuc.limits import MAX_FILE_BYTES, require_within

_LFS_POINTER = b"version https://git-lfs."
_WRONG_FILE = "Is it the right file?"
# In order of preference. The last reads any byte, so that a comment in some other code page does no harm.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp437"]


def user_path(text: str | Path, folder: Path = Path()) -> Path:
    """A path as people type it, with `~` or backslashes, taken relative to `folder`."""
    if os.path.exists(literal := folder / text):
        return literal
    return folder / os.path.expanduser(str(text).replace("\\", "/"))


@contextmanager
def open_file(path: Path, what: str) -> Iterator[IO[bytes]]:
    """Opens a regular file that has real content."""
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "a device or pipe"
            raise InputError(f"The {what} {path} is {kind}, not a file.")
        with path.open("rb") as file:
            _check_content(file.read(len(_LFS_POINTER)), path, what)
            file.seek(0)
            yield file
    except FileNotFoundError:
        raise InputError(f"The {what} {path} does not exist.") from None
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror or error}.") from error


def read_file(path: Path, what: str, limit: int = MAX_FILE_BYTES, remedy: str = _WRONG_FILE) -> bytes:
    """A file of more than `limit` bytes is refused unread."""
    with open_file(path, what) as file:
        size = os.fstat(file.fileno()).st_size
        require_within(size, limit, f"The {what} {path}", "bytes", remedy)
        return file.read()


def read_text(path: Path, what: str, limit: int = MAX_FILE_BYTES, remedy: str = _WRONG_FILE) -> str:
    return as_text(read_file(path, what, limit, remedy), f"The {what} {path}")


def as_text(content: bytes, subject: str) -> str:
    """From any encoding that editors and spreadsheets commonly save, with lines ending in LF."""
    # How much a reading looks like prose says nothing of a short config, so the order alone decides.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = next(str(x) for name in _ENCODINGS for x in readings if name in x.could_be_from_charset)
    if "\0" in text:
        raise InputError(f"{subject} is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_content(start: bytes, path: Path, what: str) -> None:
    if not start:
        raise InputError(f"The {what} {path} is empty.")
    if start == _LFS_POINTER:
        raise InputError(f"The {what} {path} is a Git LFS pointer. Run 'git lfs pull' to fetch the file.")
