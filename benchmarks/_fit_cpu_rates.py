"""Fits npuc/backend/cpu/rates.py to instruction counts on QEMU: `python -m benchmarks._fit_cpu_rates`.

The steps are generated ones, and none comes from a real model. Run it again whenever a kernel changes.
"""

import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks._process import ROOT
from npuc.backend.cpu.cycles import loops_of
from npuc.backend.link import link
from npuc.ir import DType, TensorType
from npuc.ops import Placed
from npuc.primitives import Conv, Elementwise, Load, Rounding, Scale, Store, Window
from npuc.primitives.float_sums import FloatConv
from npuc.primitives.packed import Packed
from npuc.runtime.sources import kernels_of, max_rank
from npuc.targets import load_target
from tests import random_graphs
from tests.backend.cpu.convolutions import program
from tests.board_jobs import Firmware
from tests.runtime import cases

CORES = {"helium": "cortex-m55", "dsp": "cortex-m4"}
HEADING = '''"""Instructions for each count of `cycles.Loops`, written by benchmarks/_fit_cpu_rates.py."""

RATES: dict[str, dict[str, tuple[float, ...]]] = {
'''
# A form with fewer steps than this for each of its rates keeps the rough default.
LEAST_STEPS = 2
USUAL_RANK = 8
MOST_PRODUCTS = 300_000


def layer(rng, cpu):
    """A convolution of the sizes that small networks have."""
    side, stride = rng.choice([1, 1, 3, 3, 3, 5, 5]), rng.choice([1, 1, 2])
    is_depthwise = side > 1 and rng.random() < 0.6
    channels, outputs = map(int, rng.choice([1, 3, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256], 2))
    outputs = channels if is_depthwise else max(outputs, 8)
    weights = rng.integers(-8, 8, (outputs, side, side, 1 if is_depthwise else channels), np.int8)
    size = int(
        np.clip(rng.choice([1, 4, 7, 12, 20, 32]), 1, (MOST_PRODUCTS / weights.size) ** 0.5 * stride + 1)
    )
    window = Window((int(side),) * 2, (int(stride),) * 2, pads=(int(side) // 2,) * 4)
    scales = [np.full(outputs, x, type) for x, type in ((5, np.int32), (2**30 + 9, np.int32), (38, np.uint8))]
    if rng.random() < 0.08:
        constants = [weights.astype(np.float32), np.zeros(outputs, np.float32)]
        x = TensorType(DType.FLOAT32, (1, size, size, channels))
        return program(FloatConv(window, "float32", 0.0, 6.0), [x], constants)
    dtype = DType.INT16 if rng.random() < 0.1 else DType.INT8
    conv = Conv(window, 0, Rounding.DOUBLE, Store.whole(dtype, -128 * (rng.random() < 0.5)))
    types = [TensorType(dtype, (1, size, size, channels))]
    return program(conv, types, [weights, *scales], cpu, nibbles=rng.random() < 0.35)


def residual_sum(rng):
    x = TensorType(DType.INT8, (1, *map(int, rng.integers(1, 20, 2)), int(rng.choice([8, 24, 64]))))
    loads = tuple(Load(1, 20, Scale.of(scale)) for scale in (0.5, rng.uniform(0.1, 0.5)))
    return program(
        Elementwise("add", loads, Scale.of(2 ** rng.uniform(-21, -19)), Store.whole(x.dtype)), [x, x]
    )


def jobs(cpu):
    rng = np.random.default_rng(0)
    for built in chain((layer(rng, cpu) for _ in range(520)), (residual_sum(rng) for _ in range(12))):
        yield built, [rng.integers(-128, 128, x.type.shape).astype(x.type.dtype.numpy) for x in built.inputs]
    for seed in range(120):
        graph = random_graphs.random_graph(seed, (DType.INT8, DType.INT16)[seed % 2])
        yield link(Placed(graph, {}), "cpu", cpu).program, random_graphs.random_inputs(graph, 0)


def rare_jobs(known):
    """For the forms that those leave out."""
    for maker in (x for x in cases.MAKERS if x is not cases.custom):
        for case in cases.cases(maker)[:60]:
            (step,) = case.program.steps
            is_usual = not isinstance(step.primitive, Packed) and max_rank(case.program) <= USUAL_RANK
            if is_usual and loops_of(step).form not in known:
                yield case.program, case.inputs


def measure(core, jobs):
    """By form: the counts and the instructions of each step."""
    jobs, found = [(replace(built, accelerator="cpu"), inputs) for built, inputs in jobs], defaultdict(list)
    kernels = set().union(*(kernels_of(built) for built, _ in jobs))
    with tempfile.TemporaryDirectory() as folder:
        results = Firmware(Path(folder), "cpu", kernels, ["-O2", f"-mcpu={core}"]).run(jobs)
    for (built, _), result in zip(jobs, results, strict=True):
        for loops, instructions in zip(map(loops_of, built.steps), result.instructions, strict=True):
            found[loops.form].append((*loops.counts, instructions))
    return {form: rows for form, rows in found.items() if len(rows) >= LEAST_STEPS * len(rows[0])}


def fit(rows):
    """Least squares in the relative error, leaving out in turn the counts whose rate comes out negative."""
    *counts, instructions = np.array(rows, float).T
    relative, kept = np.transpose(counts) / instructions[:, None], np.ones(len(counts), bool)
    while True:
        rates = np.zeros(len(counts))
        rates[kept] = np.linalg.lstsq(relative[:, kept], np.ones(len(rows)))[0]
        if rates.min() >= 0:
            return tuple(float(f"{rate:.3g}") for rate in rates)
        kept[rates.argmin()] = False


def main():
    text = HEADING
    for instructions, core in CORES.items():
        found = measure(core, jobs(load_target(core).cpu))
        found |= measure(core, rare_jobs(set(found)))
        lines = (f'        "{form}": {fit(rows)},\n' for form, rows in sorted(found.items()))
        text += f'    "{instructions}": {{\n{"".join(lines)}    }},\n'
    (ROOT / "npuc/backend/cpu/rates.py").write_text(text + "}\n")


if __name__ == "__main__":
    main()
