"""What the refinements gain over `refine: off` on many draws of few samples, and their worst draw.

ResNet-18's weights are downloaded, which needs the `benchmarks` extra.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks._builds import build, release, settings_of
from benchmarks._built_models import RESNET18_PREPROCESS, RESNET18_SIDE, write_resnet18
from benchmarks._corpus import MODELS, Model, device_inputs
from benchmarks._table import Table


class Plan(NamedTuple):
    # By the number of calibration samples.
    draws: Mapping[int, int]
    # The most evaluation samples.
    checked: int


TINY = ["tiny_ic_resnet8", "tiny_kws_dscnn", "tiny_vww_mobilenetv1"]
PLANS = {
    **dict.fromkeys(TINY, Plan({16: 5, 32: 5, 128: 1}, 600)),
    "resnet18": Plan({16: 1, 32: 2}, 200),
    **dict.fromkeys(["imagenet_mobilenetv2", "imagenet_efficientnet_lite0"], Plan({16: 1, 32: 1}, 100)),
}
FULL = Plan(dict.fromkeys((16, 32, 128), 10), 600)
MOST_LOSS_DB = 0.3
# The draws that release 1.0 compiles too.
COMPARED_SIZE = 32


def run() -> Iterator[Table]:
    table = Table(
        "Gain in dB over `refine: off`, on draws of the calibration data",
        f"no draw loses more than {MOST_LOSS_DB} dB, and the mean gain is no smaller than release 1.0's",
        ["Model", "Samples x draws", "off: mean dB", "Mean gain", "Worst gain", "1.0: mean gain"],
        "The ImageNet models have few draws here, scored on 100 or 200 images; `NPUC_ALL_DRAWS=1` gives ten "
        "of each size on all evaluation data, in hours. A few samples make most of a softmax's noise, so "
        "luck in rounding alone moves a Tiny model's figure by 2 dB, with or without refinements.",
    )
    compared = {}
    for name, plan in PLANS.items():
        found = dict(_draws(name, FULL if os.environ.get("NPUC_ALL_DRAWS") else plan))
        figures = [pair for pairs in found.values() for pair in pairs]
        counts = ", ".join(f"{size} x {len(pairs)}" for size, pairs in found.items())
        met = min(refined - plain for plain, refined in figures) >= -MOST_LOSS_DB
        table.add(name, counts, *_cells(figures), "", met=met, known=name in TINY)
        compared[name] = found[COMPARED_SIZE]
    figures = [pair for name in TINY for pair in compared[name]]
    with release() as old:
        before = fmean(
            _release_db(old, name, draw) - plain
            for name in TINY
            for draw, (plain, _) in enumerate(compared[name])
        )
    met = fmean(refined - plain for plain, refined in figures) >= before
    counts = f"{COMPARED_SIZE} x {len(figures)}"
    table.add("Tiny models beside 1.0", counts, *_cells(figures), f"{before:+.1f}", met=met)
    yield table


def _cells(figures: list[list[float]]) -> tuple[str, ...]:
    gains = [refined - plain for plain, refined in figures]
    return f"{fmean(plain for plain, _ in figures):.1f}", f"{fmean(gains):+.1f}", f"{min(gains):+.1f}"


def _drawn(total: int, size: int, draw: int) -> list[int]:
    return list(map(int, np.random.default_rng(draw).permutation(total)[:size]))


def _release_db(package: Path, name: str, draw: int) -> float:
    """For the CPU, whose code is the quickest to make."""
    with tempfile.TemporaryDirectory() as folder:
        columns, data = np.load(MODELS[name].data("calib")), Path(folder, "drawn.npz")
        np.savez(data, **{key: x[_drawn(len(x), COMPARED_SIZE, draw)] for key, x in columns.items()})
        settings = {
            "data": data,
            "target": "cpu",
            "precision": "int8",
            "check": {"analysis": "off", "simulate": 1},
        }
        return build(settings_of(name) | settings, package).db


def _draws(name: str, plan: Plan) -> Iterator[tuple[int, list[list[float]]]]:
    """In exact integers against onnxruntime, and without code generation, which changes no value."""
    import onnxruntime

    from npuc.calibration.ranges import calibrate
    from npuc.execution.engine import run_samples
    from npuc.execution.graph_engines import FastestEngine
    from npuc.formats.onnx import read_onnx
    from npuc.passes import optimize
    from npuc.precision.split import split_samples
    from npuc.quant.ranges import Scheme
    from npuc.quant.refine.refiner import STEPS, Choices, Refiner

    with tempfile.TemporaryDirectory() as folder:
        model, path = _model(name, Path(folder))
        graph, session = optimize(read_onnx(path, {})), onnxruntime.InferenceSession(path)
    pool, unseen = model.samples(model.data("calib")), model.samples(model.data("eval"))
    unseen = list(unseen.subset(range(0, len(unseen), -(-len(unseen) // plan.checked))))
    expected = np.stack([session.run(None, sample)[0] for sample in unseen]).astype(np.float64)

    def sqnr_db(refiner: Refiner) -> float:
        made = refiner.quantize(Choices()).graph
        results = run_samples(FastestEngine(made, len(unseen)), made, unseen)
        got = np.stack([next(iter(outputs.values())) for _, outputs in results])
        return float(10 * np.log10(np.square(expected).sum() / np.square(expected - got).sum()))

    for size, draws in plan.draws.items():
        figures = []
        for draw in range(draws):
            drawn = pool.subset(_drawn(len(pool), size, draw))
            ranges, split = (
                calibrate(graph, device_inputs(graph, drawn)),
                split_samples(graph, drawn, False, ()),
            )
            figures.append(
                [sqnr_db(Refiner(graph, ranges, split.fitted, Scheme(), steps=x)) for x in ((), STEPS)]
            )
        yield len(drawn), figures


def _model(name: str, folder: Path) -> tuple[Model, Path]:
    if name != "resnet18":
        return MODELS[name], MODELS[name].path
    write_resnet18(path := folder / "resnet18.onnx")
    shape = (1, 3, RESNET18_SIDE, RESNET18_SIDE)
    return Model(name, "input", shape, RESNET18_PREPROCESS | {"layout": "nchw"}), path
