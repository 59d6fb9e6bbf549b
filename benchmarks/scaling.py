"""How a whole default build grows with the depth of the network and with the number of samples."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks._process import Cost, measure, measure_call
from benchmarks._table import Table

LAYERS, SAMPLES, FACTOR = 20, 100, 10
# Ten times the work may cost this many times as much, once the cost of the smallest build is taken off.
MOST_GROWTH = 15
_CHANNELS, _SIDE = 8, 8


def write_inputs(folder: str, layers: int, samples: int) -> None:
    """Residual blocks of two convolutions each, and noise."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    rng, shape = np.random.default_rng(0), (_CHANNELS, _SIDE, _SIDE)
    nodes, weights = [], []
    for i in range(layers // 2):
        for name, spread in ((f"v{i}", 0.15), (f"w{i}", 0.01)):
            values = rng.normal(0, spread, (_CHANNELS, _CHANNELS, 3, 3)).astype(np.float32)
            weights.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("Conv", [f"x{i}", f"v{i}"], [f"a{i}"], pads=[1] * 4),
            helper.make_node("Relu", [f"a{i}"], [f"b{i}"]),
            helper.make_node("Conv", [f"b{i}", f"w{i}"], [f"c{i}"], pads=[1] * 4),
            helper.make_node("Add", [f"c{i}", f"x{i}"], [f"x{i + 1}"]),
        ]
    x, y = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, (1, *shape)) for i in (0, layers // 2)
    )
    graph = helper.make_graph(nodes, "residual", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)
    onnx.save(model, f"{folder}/model.onnx")
    np.save(f"{folder}/data.npy", rng.standard_normal((samples, *shape), np.float32))


def _build(layers: int, samples: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        measure_call(write_inputs, folder, layers, samples)
        files = (
            Path(folder, "model.onnx"),
            "--data",
            Path(folder, "data.npy"),
            "-o",
            Path(folder, "out.npu"),
        )
        return measure(
            "env", f"NPUC_CACHE={folder}", sys.executable, "-m", "npuc", "compile", *files, "--no-gate"
        )


def run() -> Iterator[Table]:
    target = f"{FACTOR} times the layers or samples cost at most {MOST_GROWTH} times the time, and the memory"
    method = "Default builds of a residual network. Growth leaves out the time of the smallest build."
    table = Table("Scaling", target, ["Layers", "Samples", "CPU s", "Peak MiB", "Growth of time"], method)
    least, usual = _build(2, 10), _build(LAYERS, SAMPLES)
    table.note(2, 10, f"{least.cpu_seconds:.1f}", f"{least.peak_mib:.0f}", "")
    table.note(LAYERS, SAMPLES, f"{usual.cpu_seconds:.1f}", f"{usual.peak_mib:.0f}", "")
    for sizes in ((LAYERS * FACTOR, SAMPLES), (LAYERS, SAMPLES * FACTOR)):
        cost = _build(*sizes)
        growth = (cost.cpu_seconds - least.cpu_seconds) / (usual.cpu_seconds - least.cpu_seconds)
        met = growth <= MOST_GROWTH and cost.peak_mib <= MOST_GROWTH * usual.peak_mib
        table.add(*sizes, f"{cost.cpu_seconds:.1f}", f"{cost.peak_mib:.0f}", f"{growth:.1f}", met=met)
    yield table
