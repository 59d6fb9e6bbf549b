"""The float models that no other benchmark builds, with nothing but their data and the manifest's facts."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks._corpus import corpus
from benchmarks._process import measure_call
from benchmarks._table import Table

MODELS = {
    "audio_dtln": "model_float.onnx",
    "audio_gtcrn": "model_float.onnx",
    "audio_silero_vad": "model_float.onnx",
    "det_yunet": "model_float.onnx",
    "ocr_textdir_mobilenetv3": "model_float.onnx",
    "seg_selfie": "model_float.tflite",
}


def build(name: str, file: str, folder: str) -> None:
    from npuc.artifact import load_artifact
    from tests.corpus.models import compile_model

    output = Path(folder, "m.npu")
    compile_model(corpus(), name, file, output, no_gate=True, schedule={"cache": False})
    artifact = load_artifact(output)
    sizes = [node.dtype.size for node in artifact.graph.nodes if node.type.quant]
    floats = sum(node.dtype.is_float for node in artifact.graph.nodes)
    Path(folder, "widths.json").write_text(json.dumps([sizes.count(2), len(sizes), floats]))


def row(table: Table, name: str, file: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cost = measure_call(build, name, file, folder)
        report = json.loads(Path(folder, "m.report.json").read_text())
        wide, tensors, floats = json.loads(Path(folder, "widths.json").read_text())
    scores = [each for output in report["outputs"] for each in (output, *output["parts"])]
    table.add(
        name,
        f"{min(score['sqnr_db'] for score in scores):.1f}",
        f"{wide} of {tensors} in int16" if wide else "int8",
        *(f"{report[key]:,}" for key in ("estimated_cycles", "sram_bytes", "flash_bytes", "cpu_ops")),
        f"{cost.cpu_seconds:.0f}",
        met=report["passed"] and not floats,
    )


def run() -> Iterator[Table]:
    table = Table(
        "Other float models, with default settings",
        "every output, and every part of one, passes the default gate of 15 dB, with no float operator",
        ["Model", "Worst SQNR dB", "Tensors", "Estimated cycles", "SRAM", "Flash", "CPU operators", "CPU s"],
        "Built for ethos-u55-128. Most of these come with only a few samples.",
    )
    for name, file in MODELS.items():
        row(table, name, file)
    yield table
