"""The smallest arena without an NPU, beside TFLite Micro's."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean

from benchmarks._corpus import corpus
from benchmarks._table import Table

MOST_RATIO = 0.6
MODELS = "tiny_ic_resnet8", "tiny_kws_dscnn", "tiny_vww_mobilenetv1"
AMPLE_BYTES = 2**18


def run() -> Iterator[Table]:
    import npuc
    from npuc.artifact import load_artifact

    table = Table(
        "The arena on a cortex-m4 with --goal memory",
        f"at most {MOST_RATIO} of TFLite Micro's",
        ["Model", "npuc", "TFLite Micro", "Ratio", "npuc without stripes", "Estimated time", "Artifact"],
        "TFLite Micro's figure is the fewest bytes in which it starts on this computer. The last two columns "
        "are the cost of stripes, as ratios to the build without them.",
    )
    ratios = []
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            model, paths = corpus() / name / "model_int8.tflite", [Path(folder, f"{x}.npu") for x in "ab"]
            whole, least = (
                npuc.compile(model, target="cortex-m4", goal=goal, output=path).report
                for goal, path in zip(("speed", "memory"), paths, strict=True)
            )
            sizes = [len(load_artifact(path).device_bytes()) for path in paths]
            # The same graph with int8 ports, since some of the files have float ones.
            theirs = least_arena(npuc.export(paths[0], "tflite", Path(folder, "int8.tflite")).read_bytes())
        ratios.append(least["sram_bytes"] / theirs)
        costs = least["estimated_cycles"] / whole["estimated_cycles"], sizes[1] / sizes[0]
        cells = f"{least['sram_bytes']:,}", f"{theirs:,}", f"{ratios[-1]:.2f}", f"{whole['sram_bytes']:,}"
        table.add(name, *cells, *(f"{x:.2f}" for x in costs), met=ratios[-1] <= MOST_RATIO)
    table.note("Geometric mean", "", "", f"{geometric_mean(ratios):.2f}", "", "", "")
    yield table


def least_arena(content: bytes) -> int:
    """In which this computer's TFLite Micro starts, to 64 bytes."""
    from tflite_micro import runtime

    low, high = 0, AMPLE_BYTES
    while high - low > 64:
        middle = (low + high) // 2
        with suppress(RuntimeError):
            runtime.Interpreter.from_bytes(content, arena_size=middle)
            high = middle
        low = low if high == middle else middle
    return high
