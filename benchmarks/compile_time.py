"""The CPU time of default compiles, beside that of release 1.0. `precision` times those with a search."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks._builds import build, release, settings_of, warm_cache
from benchmarks._built_models import write_lstm
from benchmarks._table import Table

# A smaller difference in SQNR is the luck of rounding.
SAME_DB = 0.3


def run() -> Iterator[Table]:
    table = Table(
        "A default compile",
        f"each model's share of release 1.0's time, within {SAME_DB} dB of its SQNR",
        ["Model", "1.0: CPU s", "MiB", "dB", "npuc: CPU s", "MiB", "dB", "Share", "Goal"],
        "Whole processes, with the C engine already built. MobileNetV2 has 128 calibration and 400 "
        "evaluation images; most of its time is float passes and the fitting of weights.",
    )
    warm_cache()
    with release() as old, tempfile.TemporaryDirectory() as name:
        write_lstm(folder := Path(name))
        files = {"model": "model_float.onnx", "data": "calib.npz", "eval_data": "eval.npz"}
        for label, settings, goal in (
            ("MobileNetV2", settings_of("imagenet_mobilenetv2"), 0.33),
            ("LSTM, 300 steps of 16 units", {key: folder / file for key, file in files.items()}, 0.20),
        ):
            before, now = builds = build(settings, old), build(settings)
            cells = [
                cell
                for x in builds
                for cell in (f"{x.cost.cpu_seconds:.0f}", f"{x.cost.peak_mib:.0f}", f"{x.db:.1f}")
            ]
            share = now.cost.cpu_seconds / before.cost.cpu_seconds
            met = share <= goal and now.db >= before.db - SAME_DB
            table.add(label, *cells, f"{share:.2f}", f"{goal:.2f}", met=met, known=True)
    yield table
