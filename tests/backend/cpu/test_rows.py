"""CPU steps in stripes of rows give the bits of whole ones, in less memory."""

import numpy as np
import pytest

import npuc
from npuc.backend.cpu.generator import CpuGenerator
from npuc.backend.generator import Goal
from npuc.backend.link import link
from npuc.calibration.ranges import calibrate
from npuc.ir import Builder, DType, TensorType
from npuc.lower import Executor
from npuc.ops import Add, AveragePool, Conv, MaxPool, Mul, Window
from npuc.quant import quantize
from npuc.runtime import Machine
from npuc.targets import load_target
from tests.random_graphs import random_inputs

TARGET = load_target("cortex-m4")


def network(seed):
    """Convolutions, pools and sums with skips, with every stride, dilation and padding."""
    rng, b = np.random.default_rng(seed), Builder()
    b.focus("net", ())
    made = [b.input("x", TensorType(DType.FLOAT32, (1, int(rng.integers(25, 50)), 9, 4)))]

    def constant(*shape):
        return b.constant(rng.normal(size=shape).astype(np.float32))

    for _ in range(7):
        x, kind, (side, stride, dilation) = made[-1], rng.integers(6), rng.choice([1, 1, 2, 3], 3).tolist()
        pads = (int(rng.integers(side)), 1, int(rng.integers(side)), 1)
        window = Window(
            (side, 3), (stride if x.shape[1] > 20 else 1, 1), (dilation if x.shape[1] > 12 else 1, 1), pads
        )
        if kind < 3:
            outputs, depth = (x.shape[3], 1) if kind == 2 else (int(rng.choice([4, 8, 24])), x.shape[3])
            made.append(b.add(Conv(window), x, constant(outputs, side, 3, depth), constant(outputs)))
        elif kind == 3:
            made.append(
                b.add((MaxPool, AveragePool)[seed % 2](Window((side, 3), window.strides, pads=pads)), x)
            )
        elif kind == 4:
            made.append(b.add(Add(), x, next(y for y in made if y.shape == x.shape)))
        else:
            made.append(b.add(Mul(), x, constant(1, x.shape[1] if seed % 2 else 1, 1, x.shape[3])))
    graph = b.finish([made[-1], *made[3:4] * (seed % 3 == 0)])
    return quantize(graph, calibrate(graph, [[rng.normal(size=made[0].shape).astype(np.float32)]]))


def program_for(graph, goal):
    return link(CpuGenerator().generate(graph, TARGET, goal).placed, "host", TARGET.cpu).program


@pytest.mark.parametrize("seed", range(24))
def test_stripes_give_the_same_bits_in_less_memory(seed):
    graph = network(seed)
    whole, least = program_for(graph, Goal()), program_for(graph, Goal("memory"))
    assert least.arena_bytes < whole.arena_bytes
    budget = (least.arena_bytes + whole.arena_bytes) // 2
    between = program_for(graph, Goal(sram=budget))
    assert between.arena_bytes <= budget and len(whole.steps) < len(between.steps) <= len(least.steps)
    inputs = random_inputs(graph, seed)
    for program in (least, between):
        np.testing.assert_equal(Machine(program, {}).run(inputs), Executor(graph).run_raw(inputs))


@pytest.mark.slow
def test_the_c_runtime_runs_them_and_the_budget_is_a_gate(npuc_cli, digits, samples):
    model = npuc.export(digits, "tflite", "digits.tflite")
    whole = npuc.compile(model, target="cortex-m4", output="whole.npu").report
    least = npuc.compile(model, target="cortex-m4", goal="memory", output="least.npu").report
    assert least["sram_bytes"] < 0.8 * whole["sram_bytes"]
    np.save("x.npy", np.load(samples / "eval.npz")["image"][:2].transpose(0, 2, 3, 1))
    np.testing.assert_equal(npuc.run("least.npu", "x.npy", engine="c"), npuc.run("whole.npu", "x.npy"))
    failed = npuc_cli("compile", model, "--target", "cortex-m4", "--sram", 1000, status=1)
    assert f"{least['sram_bytes']:,}" in failed.stderr
