"""The driver payload: a header that names the NPU, then the command words."""

import struct
from collections.abc import Sequence

from npuc.hardware.npus import ALL_NPUS, U85_NPUS, Npu, StreamError
from npuc.limits import MAX_COMMAND_BYTES

_MAGIC = 0x31504F43  # "COP1"
_CONFIGURE, _COMMANDS, _NOTHING = 1, 2, 5
_U55_ARCHITECTURE, _U85_ARCHITECTURE = 0x10066001, 0x20007000
# Of a header as compilers write it.
_HEADER_BYTES = 32


def wrap(npu: Npu, commands: Sequence[int]) -> bytes:
    count = len(commands)
    _require_size(4 * count)
    architecture = _U85_ARCHITECTURE if npu.name in U85_NPUS else _U55_ARCHITECTURE
    # The no-ops put the commands on a 16-byte boundary.
    header = [_MAGIC, 0x10 << 16 | _CONFIGURE, npu.config_word, architecture, *[_NOTHING] * 3]
    header.append((count & 0xFFFF) << 16 | count >> 16 << 8 | _COMMANDS)
    return struct.pack(f"<{len(header) + count}I", *header, *commands)


def unwrap(payload: bytes) -> tuple[Npu, Sequence[int]]:
    _require_size(len(payload) - _HEADER_BYTES)
    words = struct.unpack_from(f"<{len(payload) // 4}I", payload)
    if payload.startswith(b"COP2"):
        raise StreamError("the payload is in the COP2 format, which is not modelled; compile it as COP1")
    if len(words) < 5 or words[0] != _MAGIC or words[1] & 0xFF != _CONFIGURE:
        raise StreamError("the payload does not start with a COP1 header")
    npu, position = _identify(words[2]), 4
    while position < len(words) - 1 and words[position] == _NOTHING:
        position += 1
    action, commands = words[position], words[position + 1 :]
    if action & 0xFF != _COMMANDS:
        raise StreamError(f"the payload has the word {action:#010x} where its commands should start")
    count = (action >> 8 & 0xFF) << 16 | action >> 16
    if count > len(commands):
        raise StreamError(f"the payload is cut short: it has {len(commands)} of {count} command words")
    return npu, commands[:count]


def _require_size(command_bytes: int) -> None:
    if command_bytes > MAX_COMMAND_BYTES:
        raise StreamError(f"the commands exceed the driver's limit of {MAX_COMMAND_BYTES:,} bytes")


def _identify(config_word: int) -> Npu:
    for npu in ALL_NPUS.values():
        if npu.config_word == config_word:
            return npu
    raise StreamError(f"the configuration word {config_word:#010x} names no known NPU")
