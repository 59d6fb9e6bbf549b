"""docs/results.md and the README's headlines, from the tables of one run."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks._table import Table, markdown
from npuc.version import __version__

SECTIONS = {
    "Against Vela": (
        "field",
        "backend",
        "u85",
        "language_model",
    ),
    "Estimates against measurements": ("cost_model",),
    "Accuracy": (
        "accuracy",
        "robustness",
        "calibration",
        "precision",
        "flash",
        "number_formats",
        "corpus",
        "tasks",
    ),
    "On the device": ("stages", "detection", "batching", "split", "firmware"),
    "Without an NPU": ("cortex_m", "cpu_memory", "cpu"),
    "The compiler's own speed": (
        "compile_time",
        "backend_depth",
        "scaling",
        "explore",
        "simulator",
        "report",
        "startup",
        "gpu",
    ),
}
NAMES = [name for names in SECTIONS.values() for name in names]
HEADLINES = re.compile(r"(?<=<!-- headlines -->\n).*?(?=<!-- /headlines -->)", re.S)
_PEERS = {"Vela": "ethos-u-vela", "onnxruntime": "onnxruntime", "LiteRT": "ai-edge-litert"}
_INTRODUCTION = """\
# Results

`make bench` writes this page in one run, from the models and data in `NPUC_SHARED`. This run had
npuc {version}, {peers}, on {cores} {machine} cores.

**Cycles are estimates, and nothing here ran on silicon.** Where Vela is the peer, npuc's cost model prices
both command streams, and npuc's search optimizes against that model. A ratio is npuc's figure over the
peer's. SQNR compares outputs with the float model's, on samples that calibration did not see."""


def publish(results: dict[str, list[Table]], root: Path) -> None:
    tables = [table for name in NAMES for table in results[name]]
    headlines = markdown(["Measure", "Result"], *(row for table in tables for row in table.headlines))
    parts = [_introduction(), "## Headlines", headlines, "## Goals missed", _misses(tables)]
    for section, names in SECTIONS.items():
        parts += [f"## {section}", *(str(table) for name in names for table in results[name])]
    (root / "docs/results.md").write_text("\n\n".join(parts) + "\n")
    readme = root / "README.md"
    readme.write_text(HEADLINES.sub(lambda _: f"{headlines}\n", readme.read_text()))


def _introduction() -> str:
    peers = ", ".join(f"{name} {version(package)}" for name, package in _PEERS.items())
    return _INTRODUCTION.format(
        version=__version__, peers=peers, cores=os.cpu_count(), machine=platform.machine()
    )


def _misses(tables: list[Table]) -> str:
    lines = [f"- {table.title}: {'; '.join(table.misses)}." for table in tables if table.misses]
    return "\n".join(lines) or "None."
