"""The .npu container: a header, then aligned and checksummed sections."""

import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from npuc.artifact.program import aligned
from npuc.ir import require

MAGIC = b"NPUC"
# The newest. A file has the lowest version that can hold it.
VERSION = 2
# The longest line of a CPU that drives an Ethos-U.
CACHE_LINE = 64

# Magic, checksum of the rest of the header and the table, version, section count, accelerator.
_HEADER = struct.Struct("<4sIHH20s")
_CHECKED_FROM = 8
# Tag, offset, size, checksum.
_ENTRY = struct.Struct("<4sIII")


class NewerFormat(Exception):
    """The file is of a version that a later npuc writes."""


@dataclass(frozen=True)
class Container:
    accelerator: str
    # The sections that the file holds whole. Trailing ones may have been cut off.
    sections: Mapping[str, bytes]
    offsets: Mapping[str, int]


def pack(
    accelerator: str,
    sections: Mapping[str, bytes],
    lined_up: Mapping[str, int] | None = None,
    version: int = 1,
) -> bytes:
    """`lined_up` names, for some sections, an aligned offset in them that has to fall on a cache line."""
    table, body = bytearray(), bytearray()
    start = _HEADER.size + _ENTRY.size * len(sections)
    for tag, content in sections.items():
        body += bytes(aligned(len(body)) - len(body))
        if lined_up and tag in lined_up:
            body += bytes(-(start + len(body) + lined_up[tag]) % CACHE_LINE)
        table += _ENTRY.pack(tag.encode(), start + len(body), len(content), zlib.crc32(content))
        body += content

    def header(checksum: int) -> bytes:
        return _HEADER.pack(MAGIC, checksum, version, len(sections), accelerator.encode()) + table

    return header(zlib.crc32(header(0)[_CHECKED_FROM:])) + body


def unpack(content: bytes) -> Container:
    """Raises IllFormed for a damaged file."""
    require(len(content) >= _HEADER.size, "it ends inside its header")
    _, checksum, version, count, accelerator = _HEADER.unpack_from(content)
    if version > VERSION:
        raise NewerFormat(version)
    table_end = _HEADER.size + _ENTRY.size * count
    require(len(content) >= table_end, "it ends inside its header")
    require(zlib.crc32(content[_CHECKED_FROM:table_end]) == checksum, "its header fails its checksum")
    sections, offsets = {}, {}
    for raw_tag, offset, size, checksum in _ENTRY.iter_unpack(content[_HEADER.size : table_end]):
        tag = raw_tag.decode("latin-1")
        if offset + size <= len(content):
            sections[tag], offsets[tag] = content[offset : offset + size], offset
            require(zlib.crc32(sections[tag]) == checksum, f"its section {tag} fails its checksum")
    return Container(accelerator.rstrip(b"\0").decode("latin-1"), sections, offsets)
