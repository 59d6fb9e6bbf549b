"""Output SQNR with `--precision int8`, beside other tools; what each refinement adds; and what they cost."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from benchmarks._builds import Built, build, settings_of, warm_cache
from benchmarks._corpus import MODELS, device_inputs
from benchmarks._process import measure_call
from benchmarks._table import Table
from benchmarks.calibration import prepare, with_onnxruntime

if TYPE_CHECKING:
    from npuc.ir import Array, Graph

# The best of onnx2tf, onnxruntime, NNCF, AIMET and ai-edge-quantizer, on the same samples.
BEST_PEER_DB = {
    "tiny_ic_resnet8": 25.9,
    "tiny_kws_dscnn": 29.5,
    "tiny_vww_mobilenetv1": 29.8,
    "tiny_ad_autoencoder": 40.2,
    "imagenet_mobilenetv2": 22.6,
    "imagenet_efficientnet_lite0": 19.2,
}
TINY = [name for name in BEST_PEER_DB if name.startswith("tiny_")]
MEAN_LEAD_DB = 3.0
STEPS = ("equalize", "ranges", "scores", "bias", "rounding")
# Split 0 is the corpus's own. The others draw as many calibration samples from all that there are.
SPLITS = range(2)
TINY_SECONDS, LARGE_SECONDS, LARGE_MIB = 15, 110, 1.5e9 / 2**20


def run() -> Iterator[Table]:
    warm_cache()
    builds = {name: build(settings_of(name) | {"precision": "int8"}) for name in BEST_PEER_DB}
    yield against_peers(builds)
    yield techniques()
    yield cost(builds)


def against_peers(builds: Mapping[str, Built]) -> Table:
    table = Table(
        "Output SQNR in int8, in dB",
        f"above the best other tool on every model, and by {MEAN_LEAD_DB:g} dB on average",
        ["Model", "onnxruntime MinMax", "Best other tool", "npuc", "Lead"],
        "The best of onnx2tf, onnxruntime, NNCF, AIMET and ai-edge-quantizer was measured once, on the same "
        "samples; onnxruntime's MinMax runs here. Another draw of the calibration data can move a figure by "
        "2 dB. The keyword spotter's features lie on an 8-bit grid, which npuc finds and holds exactly.",
    )
    leads = []
    for name, quoted in BEST_PEER_DB.items():
        (theirs,), ours = _apart(write_onnxruntime_db, name, "MinMax"), builds[name].db
        leads.append(ours - (best := max(quoted, theirs)))
        table.add(name, *(f"{db:.1f}" for db in (theirs, best, ours)), f"{leads[-1]:+.1f}", met=ours > best)
    table.add("mean", "", "", "", f"{fmean(leads):+.1f}", met=fmean(leads) >= MEAN_LEAD_DB)
    table.headline(
        f"int8 output SQNR over the best of five other quantizers, mean of {len(leads)} models",
        f"{fmean(leads):+.1f} dB (from {min(leads):+.1f} to {max(leads):+.1f})",
    )
    return table


def techniques() -> Table:
    table = Table(
        "Output SQNR in dB as refinements are added",
        "all steps beat none",
        ["Model", "off", *(f"+ {step}" for step in STEPS)],
        f"Each column adds a step to those on its left, and is the mean of {len(SPLITS)} splits of the data.",
    )
    for name in TINY:
        means = [fmean(x) for x in zip(*(_apart(write_steps_db, name, n) for n in SPLITS), strict=True)]
        table.add(name, *(f"{db:.1f}" for db in means), met=means[-1] > means[0])
    return table


def cost(builds: Mapping[str, Built]) -> Table:
    table = Table(
        "What an int8 compile costs",
        f"{TINY_SECONDS} CPU s for a Tiny model; {LARGE_SECONDS} CPU s and 1.5 GB for the others",
        ["Model", "CPU s", "MiB"],
        "The builds above, as whole processes with their checks.",
    )
    for name, built in builds.items():
        used, allowed = built.cost, TINY_SECONDS if name in TINY else LARGE_SECONDS
        met = used.cpu_seconds < allowed and used.peak_mib < LARGE_MIB
        table.add(name, f"{used.cpu_seconds:.1f}", f"{used.peak_mib:.0f}", met=met)
    return table


def write_steps_db(folder: str, name: str, split: int) -> None:
    """Against npuc's own float graph, and without code generation, which changes no value."""
    import numpy as np

    from npuc.calibration.ranges import calibrate
    from npuc.execution.engine import run_calls
    from npuc.execution.graph_engines import FastestEngine
    from npuc.quant.ranges import Scheme
    from npuc.quant.refine.refiner import Choices, Refiner

    model, graph = MODELS[name], MODELS[name].graph()
    known, rest = (list(device_inputs(graph, model.samples(model.data(part)))) for part in ("calib", "eval"))
    pool, count = np.stack([x for (x,) in known + rest]), len(known)
    pool = np.random.default_rng(split).permutation(pool) if split else pool
    known, unseen = [[x] for x in pool[:count]], pool[count:]

    def outputs(made: Graph) -> Array:
        results = run_calls(
            FastestEngine(made, len(unseen)), ([made.inputs[0].type.quantize(x)] for x in unseen)
        )
        return made.outputs[0].type.dequantize(np.stack([y for _, (y,) in results])).astype(np.float64)

    ranges, expected, figures = calibrate(graph, known), outputs(graph), []
    for end in range(len(STEPS) + 1):
        got = outputs(Refiner(graph, ranges, known, Scheme(), steps=STEPS[:end]).quantize(Choices()).graph)
        figures.append(10 * np.log10(np.square(expected).sum() / np.square(expected - got).sum()))
    Path(folder, "sqnr").write_text(" ".join(map(str, figures)))


def write_onnxruntime_db(folder: str, name: str, method: str) -> None:
    import numpy as np
    import onnxruntime

    model, options = MODELS[name], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its fused int8 kernels saturate on some CPUs.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    prepare(name, folder)
    with_onnxruntime(name, method, folder)
    sessions = [onnxruntime.InferenceSession(path, options) for path in (model.path, f"{folder}/int8.onnx")]
    signal = noise = 0.0
    for sample in model.samples(model.data("eval")):
        (expected,), (got,) = (session.run(None, sample) for session in sessions)
        signal += np.square(expected, dtype=np.float64).sum()
        noise += np.square(expected - got, dtype=np.float64).sum()
    Path(folder, "sqnr").write_text(str(10 * np.log10(signal / noise)))


def _apart(write: Callable[..., None], *arguments: str | int) -> list[float]:
    """In a process of its own, which leaves this one small."""
    with tempfile.TemporaryDirectory() as folder:
        measure_call(write, folder, *arguments)
        return [float(word) for word in Path(folder, "sqnr").read_text().split()]
