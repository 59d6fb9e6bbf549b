"""How long one inference takes in the simulator."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks._corpus import corpus
from benchmarks._table import Table

LIMIT_SECONDS = {
    "tiny_ad_autoencoder": 0.05,
    "tiny_ic_resnet8": 0.05,
    "tiny_kws_dscnn": 0.05,
    "tiny_vww_mobilenetv1": 0.05,
    "imagenet_mobilenetv2": 1.0,
}
RUNS = 7


def run() -> Iterator[Table]:
    table = Table(
        "Simulator",
        "once loaded, a Tiny model under 50 ms and MobileNetV2 under 1 s",
        ["Model", "Load and first run ms", "Inference ms"],
        f"CPU time on Vela's streams for ethos-u55-128, as the median of {RUNS} inferences.",
    )
    for name, limit in LIMIT_SECONDS.items():
        with tempfile.TemporaryDirectory() as folder:
            first, later = _measure(_compile(name, Path(folder, "model.tflite")))
        table.add(name, f"{1000 * first:.0f}", f"{1000 * later:.1f}", met=later < limit)
    yield table


def _compile(name: str, path: Path) -> Path:
    from npuc.backend.vela.bridge import run_vela
    from npuc.targets import load_target

    source = (corpus() / name / "model_int8.tflite").read_bytes()
    path.write_bytes(run_vela(source, load_target("ethos-u55-128"), "Performance")[0])
    return path


def _measure(path: Path) -> tuple[float, float]:
    import numpy as np

    from npuc.execution.executable import open_executable
    from npuc.runtime import Machine

    rng, marks = np.random.default_rng(0), [time.process_time()]
    executable = open_executable(path)
    machine = Machine(executable.program, executable.streams)
    types = [tensor.type for tensor in executable.program.inputs]
    inputs = [rng.integers(x.dtype.min, x.dtype.max, x.shape, x.dtype.numpy) for x in types]
    for _ in range(1 + RUNS):
        machine.run(inputs)
        marks.append(time.process_time())
    first, *later = np.diff(marks)
    return first, statistics.median(later)
