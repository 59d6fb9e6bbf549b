"""The trade-offs of one model as JSON, and from that as tables."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import yaml
from rich.console import Group, RenderableType
from rich.text import Text

from npuc.check.metrics import with_parts
from npuc.report.document import SCHEMA, Document
from npuc.report.terminal import table
from npuc.workflows.exploring import Exploration, Point

GENERATORS = {"native": ("npuc", "blue"), "cpu": ("npuc", "blue"), "vela": ("Vela", "amber")}
_KIB = 1024


class Section(NamedTuple):
    title: str
    points: Sequence[Document]
    headers: Sequence[str]
    rows: list[list[str]]
    # For each axis its label, its key, and what that is divided by.
    axes: tuple[tuple[str, str, int], tuple[str, str, int]]


def trade_offs(model: str, found: Exploration) -> Document:
    return {
        "schema": SCHEMA,
        "model": model,
        "target": found.target,
        "sram_against_time": list(map(_point, found.memory)),
        "flash_against_accuracy": list(map(_point, found.flash)),
        "warnings": list(found.warnings),
    }


def _point(point: Point) -> Document:
    def least(key: str) -> float | None:
        return min(
            (x for score in with_parts(point.scores) if (x := getattr(score, key)) is not None), default=None
        )

    return {
        "codegen": point.codegen,
        "sram_bytes": point.sram,
        "fast_scratch_bytes": point.fast,
        "memory_bytes": point.memory,
        "flash_bytes": point.flash,
        "estimated_cycles": point.cycles,
        "estimated_total_ms": point.milliseconds,
        "cpu_ops": point.cpu_operators,
        "sqnr_db": least("sqnr_db"),
        "top1_agreement": least("top1_agreement"),
        "accuracy": least("accuracy_after"),
        "passed": all(gate.passed for gate in point.gates) if point.scores else None,
        "settings": dict(point.settings),
        "config": "".join(map(_line, point.settings, point.settings.values())),
    }


def _line(key: str, value: object) -> str:
    style = None if isinstance(value, list) else True
    text: str = yaml.safe_dump({key: value}, default_flow_style=style, width=math.inf, allow_unicode=True)
    return text if style is None else text.strip()[1:-1].replace(": null", ": off") + "\n"


def sections_of(document: Document) -> Iterator[Section]:
    points = document["sram_against_time"]
    headers = ["Compiler", "SRAM", "Estimated ms", "Flash", "CPU ops"]
    rows = [
        [
            GENERATORS[x["codegen"]][0],
            f"{x['sram_bytes']:,}"
            + (f" + {x['fast_scratch_bytes']:,} fast" if x["fast_scratch_bytes"] else ""),
            f"{x['estimated_total_ms']:,.3f}",
            f"{x['flash_bytes']:,}",
            str(x["cpu_ops"]),
        ]
        for x in points
    ]
    axes = ("Memory, KiB", "memory_bytes", _KIB), ("Estimated ms", "estimated_total_ms", 1)
    yield Section("SRAM against time", points, headers, rows, axes)
    if points := [x for x in document["flash_against_accuracy"] if x["sqnr_db"] is not None]:
        headers = ["Flash", "Least SQNR", "Top-1 agreement", "Accuracy", "Estimated ms", "Gates"]
        rows = [
            [
                f"{x['flash_bytes']:,}",
                f"{x['sqnr_db']:.1f} dB",
                *("-" if x[key] is None else f"{x[key]:.1%}" for key in ("top1_agreement", "accuracy")),
                f"{x['estimated_total_ms']:,.3f}",
                "passed" if x["passed"] else "failed",
            ]
            for x in points
        ]
        axes = ("Flash, KiB", "flash_bytes", _KIB), ("Least SQNR, dB", "sqnr_db", 1)
        yield Section("Flash against accuracy", points, headers, rows, axes)


def notes_of(document: Document) -> Iterator[str]:
    if len(document["flash_against_accuracy"]) == 1:
        yield "Flash has no curve: that takes a float model, an integer precision and --data."


def render_trade_offs(document: Document) -> RenderableType:
    parts: list[RenderableType] = []
    for section in sections_of(document):
        rows = [[*row, brief(x)] for row, x in zip(section.rows, section.points, strict=True)]
        parts += [Text(section.title, "bold"), table([*section.headers, "Config"], rows), ""]
    return Group(*parts, *map(Text, notes_of(document)))


def brief(point: Document) -> str:
    """Rules for layers are too long for a table."""
    lines = (
        f"layers: ({len(value)} rules, in the files)" if key == "layers" else _line(key, value).strip()
        for key, value in point["settings"].items()
    )
    return "; ".join(lines) or "as it is"
