"""Reads what firmware printed, from a log as a serial terminal saves it.

Firmware writes lines of the form `TAG KIND key=value ...`, from one of the kind `begin` to one of `end`.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from npuc.errors import InputError
from npuc.files.reading import read_file
from npuc.limits import MAX_LOG_BYTES

_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_LINE_END = re.compile(r"\r{0,2}\n|\r")
_FIELD = re.compile(r"(\w{1,32})=([\w.+-]+)", re.ASCII)


@dataclass(frozen=True)
class LogLine:
    path: Path
    # Counted from 1.
    position: int
    kind: str
    fields: dict[str, str]

    def number(self, key: str) -> int:
        if not re.fullmatch(r"\d{1,20}", text := self.fields.get(key, "")):
            raise self.damaged(f"it has no number for '{key}'")
        return int(text)

    def damaged(self, problem: str) -> InputError:
        return InputError(f"Line {self.position} of {self.path} is damaged: {problem}. Record the log again.")


def tagged_lines(path: Path, tag: str) -> list[LogLine]:
    """Whatever stands before the tag, such as a time stamp, is passed over, and so is every other line."""
    content = read_file(path, "log", MAX_LOG_BYTES, "Cut it down to the last run.")
    # A board that starts up sends any bytes at all, and its own lines are ASCII.
    text = _TERMINAL_CODE.sub("", content.replace(b"\0", b"").decode("ascii", "ignore"))
    found = map(re.compile(rf"{re.escape(tag)}\s+(\w+)(.*)").search, _LINE_END.split(text))
    return [
        LogLine(path, position, match[1], dict(_FIELD.findall(match[2])))
        for position, match in enumerate(found, 1)
        if match
    ]


def last_run(path: Path, tag: str, remedy: str) -> list[LogLine]:
    """From the last `begin` to its `end`. `remedy` says how to make the firmware print such lines."""
    lines = tagged_lines(path, tag)
    if not lines:
        raise InputError(f"The log {path} has no line with '{tag}'. {remedy}")
    kinds = [line.kind for line in lines]
    if "begin" not in kinds:
        raise InputError(f"The log {path} lacks its first lines. Start recording, and then reset the board.")
    start = len(kinds) - 1 - kinds[::-1].index("begin")
    if "end" not in kinds[start:]:
        raise InputError(
            f"The log {path} is cut short after line {lines[-1].position}. Record until '{tag} end' appears."
        )
    return lines[start : kinds.index("end", start) + 1]
