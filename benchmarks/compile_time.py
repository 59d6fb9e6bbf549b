"""The CPU time of default compiles, beside that of release 1.0. `precision` times those with a search."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks._builds import Built, build, release, settings_of, warm_cache
from benchmarks._built_models import write_lstm
from benchmarks._table import Table

MOBILENET_SHARE, LSTM_SHARE = 0.33, 0.20
# A smaller difference in SQNR is the luck of rounding.
SAME_DB = 0.3


def run() -> Iterator[Table]:
    table = Table(
        "A default compile",
        f"each model's share of release 1.0's time, within {SAME_DB} dB of its SQNR",
        ["Model", "1.0: CPU s", "MiB", "dB", "npuc: CPU s", "MiB", "dB", "Share", "Goal"],
        "Whole processes, with the C engine already built. MobileNetV2 has 128 calibration and 400 "
        "evaluation images, and its time is spread over refinements, check and scheduling. By default the "
        "LSTM (300 steps, 16 units) is built twice: as a loop, and unrolled for the `.ethosu.tflite`.",
    )
    warm_cache()
    with release() as old, tempfile.TemporaryDirectory() as name:
        mobilenet = settings_of("imagenet_mobilenetv2")
        _add(table, "MobileNetV2", build(mobilenet, old), build(mobilenet), MOBILENET_SHARE)
        write_lstm(folder := Path(name))
        files = {"model": "model_float.onnx", "data": "calib.npz", "eval_data": "eval.npz"}
        lstm = {key: folder / file for key, file in files.items()}
        _add(table, "LSTM", before := build(lstm, old), build(lstm), LSTM_SHARE)
        _add(table, "LSTM, `loops.unroll: 64`", before, build(lstm | {"loops": {"unroll": 64}}), LSTM_SHARE)
    yield table


def _add(table: Table, label: str, before: Built, now: Built, goal: float) -> None:
    share = now.cost.cpu_seconds / before.cost.cpu_seconds
    met = share <= goal and now.db >= before.db - SAME_DB
    table.add(label, *_cells(before), *_cells(now), f"{share:.2f}", f"{goal:.2f}", met=met, known=True)


def _cells(built: Built) -> tuple[str, ...]:
    return f"{built.cost.cpu_seconds:.0f}", f"{built.cost.peak_mib:.0f}", f"{built.db:.1f}"
