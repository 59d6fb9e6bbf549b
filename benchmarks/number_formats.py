"""Size against accuracy for each type of weights, on the keyword spotter."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks._corpus import corpus
from benchmarks._table import Table

MODEL = "tiny_kws_dscnn"
# The precision, the weight type if it is another, and the nominal bits of a weight.
FORMATS = (
    ("float32", None, 32),
    ("float16", None, 16),
    ("bfloat16", None, 16),
    ("float32", "float8", 8),
    ("int8", None, 8),
    ("int8", "int4", 4),
    ("int8", "int2", 2),
    ("int8", "ternary", 1.6),
    ("int8", "binary", 1),
)


def run() -> Iterator[Table]:
    columns = ["Activations", "Weights", "Bits a weight", "Flash KiB", "Arena KiB", "SQNR dB", "Top-1 %"]
    method = "Built for a Cortex-M55, without training. int8 and int4 are padded to the vector unit's width."
    table = Table(f"Number formats of {MODEL}", "weights take their nominal bits, within 1%", columns, method)
    for precision, type, nominal in FORMATS:
        bits, *figures = _measure(precision, type)
        cells = "int8" if precision == "int8" else "float32", type or precision, f"{bits:.2f}", *figures
        if cells[1] in ("int8", "int4"):
            table.note(*cells)
        else:
            table.add(*cells, met=bits <= 1.01 * nominal)
    yield table


def _measure(precision: str, type: str | None) -> tuple[float, str, str, str, str]:
    from npuc.artifact import CpuStep, load_artifact
    from npuc.quant.error.stacks import is_weighted
    from tests.corpus.models import compile_model

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.npu")
        settings = {"precision": precision, "quantize": {"weight_type": type}, "check": {"analysis": "off"}}
        report = compile_model(
            corpus(), MODEL, "model_float.onnx", path, target="cortex-m55", no_gate=True, **settings
        )
        artifact = load_artifact(path)
    steps = [x for x in artifact.program.steps if isinstance(x, CpuStep)]
    stored = sum(x.inputs[1].type.bytes for x in steps if x.primitive.name.endswith(("conv", "depthwise")))
    count = sum(x.inputs[1].type.size for x in artifact.graph.nodes if is_weighted(x))
    (output,), sizes = (
        report["outputs"],
        [f"{report[key] / 1024:.1f}" for key in ("flash_bytes", "sram_bytes")],
    )
    return (
        8 * stored / count,
        sizes[0],
        sizes[1],
        f"{output['sqnr_db']:.1f}",
        f"{100 * output['accuracy_after']:.1f}",
    )
