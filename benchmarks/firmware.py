"""The size of the C runtime on a Cortex-M55."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import npuc
from benchmarks._process import ROOT
from benchmarks._table import Table
from tests.firmware.projects import export, runtime_size

LIMIT_BYTES = 4096


def run() -> Iterator[Table]:
    table = Table(
        "Size of the C runtime for the sample model",
        f"under {LIMIT_BYTES:,} bytes if all is on the NPU",
        ["Target", "Kernels", "Code and constants", "Variables"],
        "Bytes from GCC at `-Os` for a Cortex-M55, without libc and the NPU's driver.",
    )
    code, variables = _size("ethos-u55-128", all_kernels=False)
    table.add("`ethos-u55-128`", "those used", f"{code:,}", variables, met=code < LIMIT_BYTES)
    for all_kernels in (False, True):
        code, variables = _size("cortex-m55", all_kernels)
        table.note("`cortex-m55`", "all" if all_kernels else "those used", f"{code:,}", variables)
    yield table


def _size(target: str, all_kernels: bool) -> tuple[int, int]:
    with tempfile.TemporaryDirectory() as folder:
        artifact = Path(folder, "digits.npu")
        npuc.compile(ROOT / "samples/digits.tflite", target=target, output=artifact)
        return runtime_size(export(artifact, Path(folder, "c"), all_kernels=all_kernels))
