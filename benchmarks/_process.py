"""What a fresh Python process on one thread costs."""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks._table import Table

ROOT = Path(__file__).parent.parent
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_mib: float


def measure(*command: str | Path) -> Cost:
    """On Linux the peak is at least the caller's own, so keep heavy work out of the calling process."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, cwd=ROOT, env=os.environ | ONE_THREAD, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{command} failed:\n{log.read().decode(errors='replace')}")
    units_in_mib = 2**20 if sys.platform == "darwin" else 2**10
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / units_in_mib)


def measure_call(function: Callable[..., object], *arguments: str | int) -> Cost:
    """Of one call of a module-level function, imports included."""
    name = function.__name__
    return measure(sys.executable, "-c", f"from {function.__module__} import {name}; {name}(*{arguments!r})")


def run_benchmark(name: str) -> tuple[list[Table], float]:
    """Its tables, and the CPU seconds of this process and its children."""
    tables = list(importlib.import_module(f"benchmarks.{name}").run())
    return tables, sum(os.times()[:4])
