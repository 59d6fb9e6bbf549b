"""How long `npuc --help` takes."""

import statistics
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from benchmarks._process import measure
from benchmarks._table import Table

LIMIT_SECONDS = 0.3
RUNS = 9


def run() -> Iterator[Table]:
    table = Table("Start-up", f"under {LIMIT_SECONDS} s", ["Command", "CPU s"], f"The median of {RUNS} runs.")
    costs = [measure(Path(sysconfig.get_path("scripts")) / "npuc", "--help") for _ in range(RUNS)]
    cpu = statistics.median(cost.cpu_seconds for cost in costs)
    table.add("`npuc --help`", f"{cpu:.2f}", met=cpu < LIMIT_SECONDS)
    yield table
