"""What `npuc explore` costs, in compiles of the same model."""

import sys
import tempfile
from collections.abc import Iterator

from benchmarks._corpus import corpus
from benchmarks._process import measure
from benchmarks._table import Table

MOST_COMPILES = 3
CASES = (("tiny_kws_dscnn", "model_float.onnx"), ("tiny_vww_mobilenetv1", "model_int8.tflite"))


def run() -> Iterator[Table]:
    table = Table(
        "Exploring",
        f"at most {MOST_COMPILES} compiles",
        ["Model", "Compile", "Explore", "Ratio"],
        "CPU seconds of `npuc compile` and `npuc explore` with the same data, and no saved schedules.",
    )
    for name, file in CASES:
        folder = corpus() / name
        data = ["--data", str(folder / "calib.npz"), "--eval-data", str(folder / "eval.npz")]
        # The first compile may also build the C engine, once for all that follow.
        _, one, many = (
            _seconds(command, str(folder / file), *data) for command in ("compile", "compile", "explore")
        )
        table.add(
            f"{name}/{file}",
            f"{one:.1f}",
            f"{many:.1f}",
            f"{many / one:.1f}",
            met=many <= MOST_COMPILES * one,
        )
    yield table


def _seconds(*arguments: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        options = ["-o", f"{folder}/m.npu", "--set", "schedule.cache=off"]
        return measure(sys.executable, "-m", "npuc", *arguments, *options).cpu_seconds
