"""Whole jobs, from pictures to boxes and from recordings to words, by the task's own metric."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import npuc
from benchmarks._corpus import corpus
from benchmarks._table import Table

MOST_MAP_DROP, LEAST_TOP1 = 0.01, 0.98


def run() -> Iterator[Table]:
    table = Table(
        "Whole jobs on ethos-u55-128",
        f"mAP50 falls by at most {MOST_MAP_DROP}, and top-1 is at least {LEAST_TOP1}",
        ["Model", "Metric", "Samples", "Float", "npuc"],
        "Default builds: a detector with its decoding and suppression on COCO pictures, and a classifier of "
        "spoken digits with its spectrogram, from WAV files.",
    )
    with tempfile.TemporaryDirectory() as folder:
        task = _task(Path(folder), "det_fastestdet/model_decoded.onnx", _detection())
        before, after = task["map50"]["before"], task["map50"]["after"]
        cells = "mAP50", task["samples"], f"{before:.3f}", f"{after:.3f}"
        table.add("det_fastestdet", *cells, met=before - after <= MOST_MAP_DROP)
        task = _task(Path(folder), "audio_digits/model_float.onnx", _spoken_digits(Path(folder)))
        before, after = task["top1"]["before"], task["top1"]["after"]
        cells = "top-1", task["samples"], f"{before:.3f}", f"{after:.3f}"
        table.add("audio_digits", *cells, met=after >= LEAST_TOP1)
    yield table


def _task(folder: Path, model: str, options: dict[str, Any]) -> dict[str, Any]:
    return npuc.compile(corpus() / model, output=folder / "model.npu", no_gate=True, **options).report["task"]


def _detection() -> dict[str, Any]:
    return {
        "data": corpus() / "coco/data.yaml",
        "preprocess": {"channel_order": "bgr", "scale": "1/255"},
        "stages": {"detect": {"head": "yolov8", "score": 0.01}},
        "task": {"kind": "detection"},
    }


def _spoken_digits(folder: Path) -> dict[str, Any]:
    """A recording's name starts with its digit, which becomes its class's folder."""
    for recording in (corpus() / "audio_digits/eval").iterdir():
        (folder / "eval" / recording.name[0]).mkdir(parents=True, exist_ok=True)
        shutil.copy(recording, folder / "eval" / recording.name[0])
    return {
        "data": corpus() / "audio_digits/calib",
        "eval_data": folder / "eval",
        "preprocess": {"sample_rate": 8000},
        "task": {"kind": "classification"},
    }
