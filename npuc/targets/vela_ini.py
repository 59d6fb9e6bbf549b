"""Reads a Vela configuration file as a target.

Such a file describes several systems and memory modes, and names no NPU. So the target is written
FILE.ini:ACCELERATOR:SYSTEM:MODE:ARENA_CACHE_SIZE, where each part after the file may be empty or left out.
"""

import configparser
import os
import re
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

from npuc.errors import InputError, suggest
from npuc.files import read_text, user_path
from npuc.files.schema import parse_size
from npuc.limits import MAX_INI_BYTES, MAX_MEMORY_BYTES
from npuc.targets.target import PRODUCTS

_DEFAULT_NPU = "ethos-u55-256"
_SPELLING = re.compile(r"(.*\.ini)((?::[^:/\\]*){0,4})", re.IGNORECASE | re.DOTALL)
_AREAS = {"Sram": "sram", "Dram": "dram", "OnChipFlash": "onchip_flash", "OffChipFlash": "flash"}
_PORTS = ("Axi0", "Axi1")
# Vela's name for each figure of a memory, with its default.
_FIGURES = {
    "clock_scale": ("clock_scale", 1),
    "ports": ("ports_used", 1),
    "burst_bytes": ("burst_length", 1),
    "read_latency": ("read_latency", 0),
    "write_latency": ("write_latency", 0),
    "max_reads": ("max_reads", 1),
    "max_writes": ("max_writes", 1),
}
_PLACEMENTS = ("const_mem_area", "arena_mem_area", "cache_mem_area")
_KEYS = (
    *("inherit", "core_clock", "axi0_port", "axi1_port", "arena_cache_size", *_PLACEMENTS),
    *(f"{area.lower()}_{name}" for area in _AREAS for name, _ in _FIGURES.values()),
)


class VelaChoice(NamedTuple):
    """Vela's options of the same names. One that is empty was not given."""

    accelerator_config: str = ""
    system_config: str = ""
    memory_mode: str = ""
    arena_cache_size: str = ""


def split_ini(target: str | Path) -> tuple[str, VelaChoice] | None:
    """The file and the choices, or None for a target that is no Vela configuration."""
    match = _SPELLING.fullmatch(str(target))
    return match and (match[1], VelaChoice(*match[2].split(":")[1:]))


def with_choice(targets: tuple[str, ...], choice: VelaChoice) -> tuple[str, ...]:
    """Writes what was chosen into each target that is a Vela configuration."""
    given = [f"--{key.replace('_', '-')}" for key, value in choice._asdict().items() if value]
    if given and not any(map(split_ini, targets)):
        raise InputError(
            f"{given[0]} chooses from a Vela configuration. Give that file with --target FILE.ini, "
            "or --target Arm/vela.ini for Vela's own."
        )
    if odd := [value for value in choice if set(value) & set(":/\\")]:
        raise InputError(f"{odd[0]!r} cannot name a part of a Vela configuration. Give the name alone.")
    return tuple(_spelt(*found, choice) if (found := split_ini(x)) else x for x in targets)


def _spelt(file: str, own: VelaChoice, choice: VelaChoice) -> str:
    return ":".join([file, *(x or y for x, y in zip(choice, own, strict=True))]).rstrip(":")


def velas_own(file: str, folder: Path) -> Path | None:
    """The file that comes with Vela under a name such as Arm/vela.ini, unless `folder` has one too."""
    parts = user_path(file).parts
    if len(parts) != 2 or os.path.isabs(file) or os.path.exists(user_path(file, folder)):
        return None
    shipped = Path(str(distribution("ethos-u-vela").locate_file("ethosu/config_files")), *parts)
    return shipped if os.path.isfile(shipped) else None


def locate_ini(file: str, folder: Path) -> Path:
    return velas_own(file, folder) or user_path(file, folder)


def ini_settings(path: Path, choice: VelaChoice) -> dict[str, Any]:
    """What a target file with the same meaning would hold."""
    system, mode = _chosen(path, choice)
    areas = {port: system.choice(f"{port}_port", tuple(_AREAS)) for port in _PORTS}
    ports = [mode.choice(key, _PORTS) for key in _PLACEMENTS]
    constants, arena, cache = (_AREAS[areas[port]] for port in ports)
    if arena not in ("sram", "dram") or cache != "sram":
        raise InputError(
            f"In {path}: {mode.name} puts the arena in {areas[ports[1]]} and the cache in {areas[ports[2]]} "
            f"of {system.name}, but the arena needs Sram or Dram, and the cache Sram. Choose another pair."
        )
    accelerator = (choice.accelerator_config or _DEFAULT_NPU).lower().replace("_", "-")
    if not (npu := re.fullmatch(rf"ethos-({'|'.join(PRODUCTS)})-(\d{{2,4}})", accelerator)):
        raise InputError(f"--accelerator-config cannot be '{accelerator}'. Give one such as ethos-u55-128.")
    if npu[1] == "u55" and ports[1] == "Axi1":
        raise InputError(
            f"In {path}: {mode.name} puts the arena behind Axi1. On an Ethos-U55 that port is read-only, as "
            "Arm's documentation of the NPU says, so no result could be written. Choose a memory mode with "
            "arena_mem_area=Axi0, such as Shared_Sram."
        )
    size = _cache_size(choice) or mode.number("arena_cache_size", 0) or None
    # Where both ports name one kind of memory, Vela has one set of figures for it.
    memories = {_AREAS[areas[port]]: _memory(system, areas[port], port) for port in ports}
    return {
        "name": "-".join([accelerator, *(x.name.partition(".")[2] for x in (system, mode))]),
        "description": f"{system.name} with {mode.name}, from {path.name}",
        "family": npu[1],
        "macs": int(npu[2]),
        "clock_hz": round(system.number("core_clock", 1)),
        "memories": memories,
        "constants": constants,
        "arena": arena,
        # Without a size Vela takes as much dedicated SRAM as it can use.
        **(
            {"arena_bytes": size}
            if arena == cache
            else {"fast": cache, "fast_bytes": size or MAX_MEMORY_BYTES}
        ),
        "sources": {"memories": f"{system.name} in {path.name}"},
    }


def about_defaults(target: str) -> Iterator[str]:
    """Warnings where a Vela configuration leaves to Vela's defaults what its user hardly meant to."""
    if (ini := split_ini(target)) is None:
        return
    path, choice = locate_ini(ini[0], Path()), ini[1]
    if not choice.accelerator_config:
        yield (
            f"A Vela configuration names no NPU, so this build is for Vela's default, an {_DEFAULT_NPU}. "
            "Give --accelerator-config."
        )
    system, mode = _chosen(path, choice)
    for section in (system, mode):
        for key in sorted(section.values.keys() - _KEYS):
            yield f"In {path.name}, {section.name}: the key '{key}' has no effect. {suggest(key, _KEYS)}"
    if "core_clock" not in system.values:
        yield f"{system.name} in {path.name} has no core_clock, so times are for a clock of 1 Hz. Add one."
    if ini_settings(path, choice).get("fast_bytes") == MAX_MEMORY_BYTES:
        yield (
            f"{mode.name} in {path.name} sets no limit to the fast scratch, so this build may take more than "
            "the chip has. Give --arena-cache-size."
        )


def _chosen(path: Path, choice: VelaChoice) -> tuple["_Section", "_Section"]:
    file = _File(path)
    system = file.section("System_Config", choice.system_config, "--system-config")
    return system, file.section("Memory_Mode", choice.memory_mode, "--memory-mode")


def _cache_size(choice: VelaChoice) -> Any:
    try:
        return parse_size(choice.arena_cache_size or "0")
    except ValueError as error:
        raise InputError(f"--arena-cache-size cannot be '{choice.arena_cache_size}': {error}.") from None


def _memory(system: "_Section", area: str, port: str) -> dict[str, float]:
    figures = {key: system.number(f"{area}_{name}", default) for key, (name, default) in _FIGURES.items()}
    at_least_one = {key: max(figures[key], 1) for key in ("ports", "max_reads")}
    return figures | at_least_one | {"axi": _PORTS.index(port)}


class _Section(NamedTuple):
    path: Path
    name: str
    # With what it inherits. Keys are in small letters.
    values: dict[str, str]

    def choice(self, key: str, choices: tuple[str, ...]) -> str:
        """The first is the default."""
        text = self.values.get(key.lower(), choices[0])
        if found := [x for x in choices if x.lower() == text.lower()]:
            return found[0]
        raise InputError(f"In {self.path}, {self.name}: {key} cannot be {text!r}. {suggest(text, choices)}")

    def number(self, key: str, default: float) -> float:
        text = self.values.get(key.lower(), str(default))
        if not re.fullmatch(r"\+?(\d{1,20}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
            raise InputError(
                f"In {self.path}, {self.name}: {key} cannot be {text!r}. Give a number, such as 0.5."
            )
        return float(text)


class _File:
    def __init__(self, path: Path) -> None:
        text = read_text(path, "Vela configuration", MAX_INI_BYTES)
        self._path = path
        self._parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
        try:
            # No value spans lines, so indentation means nothing.
            self._parser.read_file(map(str.strip, text.split("\n")), path.name)
        except configparser.Error as error:
            reason = " ".join(error.message.split()[:40])
            raise InputError(f"The Vela configuration {path} cannot be read: {reason}") from None

    def section(self, kind: str, wanted: str, option: str) -> _Section:
        """One need not be named if the file has no other of its kind."""
        names = [x.partition(".")[2] for x in self._parser.sections() if x.startswith(f"{kind}.")]
        if not names:
            raise InputError(f"{self._path} has no section [{kind}.NAME]. Give a Vela configuration file.")
        if not wanted and len(names) > 1:
            raise InputError(f"{self._path} has several, so give {option}. {suggest('', names)}")
        found = [wanted] if wanted in names else [x for x in names if wanted.lower() in ("", x.lower())]
        if len(found) != 1:
            raise InputError(f"{self._path} has no section [{kind}.{wanted}]. {suggest(wanted, names)}")
        return _Section(self._path, f"{kind}.{found[0]}", self._inherited(f"{kind}.{found[0]}"))

    def _inherited(self, name: str) -> dict[str, str]:
        chain = {name: self._parser[name]}
        while (parent := chain[name].get("inherit")) is not None:
            if parent in chain:
                raise InputError(f"In {self._path}: {parent} inherits from itself. Remove one 'inherit'.")
            if not self._parser.has_section(parent):
                choices = suggest(parent, self._parser.sections())
                raise InputError(
                    f"In {self._path}: {name} inherits from {parent!r}, which is missing. {choices}"
                )
            name, chain[parent] = parent, self._parser[parent]
        return {key: value for section in reversed(chain.values()) for key, value in section.items()}
