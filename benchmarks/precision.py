"""What the precision search reaches and costs, beside release 1.0, and what the analysis of layers costs."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks._builds import Built, build, release, settings_of, some_images, warm_cache
from benchmarks._corpus import corpus
from benchmarks._table import Table

ASKED_DB = 25
DINOV2, DINOV2_CYCLES = "vit_dinov2_small_2blocks", 60_000_000
# With how many images are taken, where that is not all of a folder.
HARD: Mapping[str, Mapping[str, int]] = {
    "det_fastestdet": {"eval_data": 50},
    DINOV2: {"data": 32, "eval_data": 50},
    "ocr_ppocrv4_rec": {},
}
TIME_SHARE = 0.40
DEPTHS = (100, 3200)
# Only its cycles are wanted, which depend on no refinement.
_ALL_INT16 = {
    "precision": "int16",
    "quantize": {"refine": "off"},
    "check": {"analysis": "off", "simulate": 1},
}


def run() -> Iterator[Table]:
    warm_cache()
    with release() as old:
        builds = {name: _builds(name, old) for name in HARD}
    yield widths(builds)
    yield times(builds)
    yield depth()


def widths(builds: Mapping[str, tuple[Built, ...]]) -> Table:
    table = Table(
        f"Asked for {ASKED_DB} dB",
        f"reached in fewer cycles than int16 throughout takes; DINOv2 in {DINOV2_CYCLES:,}",
        ["Model", "dB", "Estimated cycles", "All int16: cycles", "1.0: dB", "1.0: cycles"],
        "`--precision auto` for ethos-u55-128. SQNR is that of the worst output or part, on 50 evaluation "
        "images, or 12 for the recogniser. Each release's cycles are by its own cost model.",
    )
    for name, (before, now, wide) in builds.items():
        ours, most, theirs = (x.report["estimated_cycles"] for x in (now, wide, before))
        met = now.db >= ASKED_DB and ours < most and (name != DINOV2 or ours <= DINOV2_CYCLES)
        cells = f"{now.db:.1f}", f"{ours:,}", f"{most:,}", f"{before.db:.1f}", f"{theirs:,}"
        table.add(name, *cells, met=met)
    return table


def times(builds: Mapping[str, tuple[Built, ...]]) -> Table:
    table = Table(
        f"Compile time when asked for {ASKED_DB} dB",
        f"{TIME_SHARE:.2f} of release 1.0's time",
        ["Model", "1.0: CPU s", "npuc: CPU s", "Share"],
        "The same builds, as whole processes. The search fits all weights anew for each of up to eight "
        "candidates, and scores those with 16-bit tensors in numpy, since C is slower there.",
    )
    for name, (before, now, _) in builds.items():
        theirs, ours = before.cost.cpu_seconds, now.cost.cpu_seconds
        cells = f"{theirs:.0f}", f"{ours:.0f}", f"{ours / theirs:.2f}"
        table.add(name, *cells, met=ours <= TIME_SHARE * theirs, known=True)
    return table


def depth() -> Table:
    columns = ["Depth", "CPU s", "ms for each"]
    table = Table("Analysis against depth", "at most twice the first row's time for each operator", columns)
    table.method = "The report's analysis of layers, on a chain of residual blocks with 8 samples."
    seconds = {count: _analysis_seconds(count) for count in DEPTHS}
    for count, spent in seconds.items():
        met = spent / count <= 2 * seconds[DEPTHS[0]] / DEPTHS[0]
        table.add(f"{count:,} operators", f"{spent:.2f}", f"{1000 * spent / count:.2f}", met=met)
    return table


def _analysis_seconds(count: int) -> float:
    import numpy as np

    from npuc.calibration.ranges import calibrate
    from npuc.ir import Builder, DType, TensorType
    from npuc.ops import Add, Dense
    from npuc.quant import quantize
    from npuc.quant.error.analysis import analyse

    rng, b = np.random.default_rng(0), Builder()
    x = b.input("x", TensorType(DType.FLOAT32, (1, 32)))
    for _ in range(count // 2):
        weights = b.constant(rng.normal(0, 0.2 / np.sqrt(count), (32, 32)))
        x = b.add(Add(), x, b.add(Dense(), x, weights, b.constant(np.zeros(32))))
    graph, samples = b.finish([x]), [[rng.standard_normal((1, 32), np.float32)] for _ in range(8)]
    quantized = quantize(graph, calibrate(graph, samples))
    start = time.process_time()
    analyse(graph, quantized, samples, 2)
    return time.process_time() - start


def _builds(name: str, old: Path) -> tuple[Built, ...]:
    """By release 1.0, by this tree, and in int16 throughout."""
    from tests.corpus.models import few_samples

    with tempfile.TemporaryDirectory() as folder:
        few = {"eval_data": few_samples(corpus(), name, Path(folder))["eval_data"]}
        settings = settings_of(name)
        settings |= {key: some_images(settings[key], n, Path(folder, key)) for key, n in HARD[name].items()}
        asked = settings | {"gates": {"sqnr_db": ASKED_DB}}
        return build(asked, old), build(asked), build(settings | _ALL_INT16 | few)
