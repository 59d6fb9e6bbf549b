"""Scoring on a GPU beside the C engine on all cores. It says nothing without a real GPU."""

import os
import time
from collections.abc import Iterator

from benchmarks._corpus import corpus
from benchmarks._table import Table

MODELS = {"imagenet_mobilenetv2": 1024, "tiny_vww_mobilenetv1": 4096, "tiny_ic_resnet8": 4096}
SOFTWARE = "llvmpipe", "lavapipe", "swiftshader", "basic render"


def run() -> Iterator[Table]:
    from npuc.errors import InputError
    from npuc.execution.gpu.device import open_gpu

    try:
        name = open_gpu().name
    except InputError:
        return
    if not any(word in name.lower() for word in SOFTWARE):
        yield compare({model: (quantized(model), count) for model, count in MODELS.items()})


def quantized(model: str):
    from npuc.formats.tflite.reader import read_tflite
    from npuc.passes import optimize

    return optimize(read_tflite((corpus() / model / "model_int8.tflite").read_bytes(), {}), 2)


def compare(graphs: dict) -> Table:
    import numpy as np

    from npuc.execution.engine import run_calls
    from npuc.execution.gpu.device import open_gpu
    from npuc.execution.gpu.engine import GpuEngine
    from npuc.execution.graph_engines import CEngine

    table = Table(
        f"{open_gpu().name} beside {os.cpu_count()} cores",
        "the same bits",
        ["Model", "Samples", "C engine, ms a sample", "GPU, ms a sample", "Ratio", "GPU's start, s"],
        "Wall time, with the transfers, after a first group that compiles the shaders.",
    )
    rng = np.random.default_rng(0)
    for model, (graph, count) in graphs.items():
        calls = [[rng.integers(-128, 128, x.shape, np.int8) for x in graph.inputs] for _ in range(count)]
        results, times = [], []
        for engine in (CEngine(graph), GpuEngine(graph, count)):
            start = time.perf_counter()
            engine.run(calls[: engine.width])
            warm = time.perf_counter()
            results.append([outputs for _, outputs in run_calls(engine, calls)])
            times.append(1000 * (time.perf_counter() - warm) / count)
        is_same = all(all(map(np.array_equal, a, b)) for a, b in zip(*results, strict=True))
        cells = f"{times[0]:.3f}", f"{times[1]:.3f}", f"{times[1] / times[0]:.2f}", f"{warm - start:.1f}"
        table.add(model, count, *cells, met=is_same)
    return table
