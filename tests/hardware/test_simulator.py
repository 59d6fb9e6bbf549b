"""Vela's streams in the simulator, against TFLite Micro on the source model."""

import numpy as np
import pytest

from npuc.backend.vela.bridge import compile_with_vela
from npuc.formats.tflite.writer import write_tflite
from npuc.hardware.npus import NPUS
from npuc.hardware.operations import Compute, Kind, Upscale
from npuc.hardware.simulation import assumptions
from npuc.ir import DType
from npuc.targets import load_target
from tests.formats.tflite.handmade import Model, options, random_array
from tests.hardware.harness import Device, assert_equal, compile_and_load, is_all_on_npu
from tests.oracles import run_tflite_micro
from tests.random_graphs import KINDS, random_graph, random_inputs, single_operator_graph

# Vela has no such operator, or no exact one.
NOT_IN_16_BITS = ("matmul", "mul", "leaky_relu", "softmax")
CASES = [(kind, DType.INT8) for kind in KINDS]
CASES += [(kind, DType.INT16) for kind in KINDS if kind not in NOT_IN_16_BITS]
SAME, VALID = 0, 1


def first_on_npu(make, npu, goal="speed"):
    """The first seeded graph that Vela takes whole, and its device."""
    for seed in range(100 * list(NPUS).index(npu), 1000):
        placed = compile_with_vela(graph := make(seed), load_target(npu), goal).placed
        if is_all_on_npu(placed):
            return graph, Device(placed)
    raise AssertionError("Vela took none")


def check(device, tflite, samples=2):
    for seed in range(samples):
        inputs = random_inputs(device.graph, seed)
        assert_equal(device.run(inputs), run_tflite_micro(tflite, inputs))
    return [op for op in device.simulator.stream.operations if isinstance(op, Compute)]


@pytest.mark.parametrize("kind, dtype", CASES)
@pytest.mark.slow
def test_each_operator_on_each_npu(kind, dtype):
    for npu in NPUS:
        graph, device = first_on_npu(lambda seed: single_operator_graph(kind, seed, dtype), npu)
        check(device, write_tflite(graph))
        assert device.simulator.assumptions <= ({assumptions.AVERAGE} if kind == "average_pool" else set())


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
@pytest.mark.parametrize("goal", ["speed", "memory"])
@pytest.mark.parametrize("npu", NPUS)
def test_random_graphs(npu, goal, dtype):
    kinds = [kind for kind, its_type in CASES if its_type is dtype and kind != "slice"]
    graph, device = first_on_npu(lambda seed: random_graph([seed, len(goal)], dtype, 8, kinds), npu, goal)
    check(device, write_tflite(graph))


def image(model, dtype, shape=(1, 6, 5, 19)):
    quant = (0.05, -7) if dtype == "int8" else (2**-12, 0)
    return model.input(shape, dtype, quant), quant


def nearest(dtype):
    m = Model()
    x, quant = image(m, dtype)
    y = m.tensor((1, 12, 10, 19), dtype, quant)
    m.op("RESIZE_NEAREST_NEIGHBOR", [x, m.constant([12, 10])], y, options("ResizeNearestNeighbor"))
    return m.content()


def filter_of(m, shape, dtype, input_scale):
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.001, 0.002, shape[0])
    bias = rng.integers(-999, 999, shape[0], "int32" if dtype == "int8" else "int64")
    weights = random_array(rng, shape, "int8").clip(-127)
    return m.constant(weights, (scales, 0)), m.constant(bias, (scales * input_scale, 0))


def transposed(dtype, padding=SAME):
    m = Model()
    x, quant = image(m, dtype)
    shape = (1, 12, 10, 9) if padding == SAME else (1, 13, 11, 9)
    weights, bias = filter_of(m, (9, 3, 3, 19), dtype, quant[0])
    settings = options("TransposeConv", padding=padding, strideH=2, strideW=2)
    m.op("TRANSPOSE_CONV", [m.constant(shape), weights, x, bias], m.tensor(shape, dtype, quant), settings)
    return m.content()


def transposed_valid(dtype):
    return transposed(dtype, VALID)


def absolute(dtype):
    m = Model()
    x, (scale, zero_point) = image(m, dtype)
    m.op("ABS", [x], m.tensor((1, 6, 5, 19), dtype, (scale * 0.75, zero_point)))
    return m.content()


def tanh_of_conv(dtype):
    m = Model()
    x, quant = image(m, dtype)
    sums, settings = m.tensor((1, 6, 5, 9), dtype, quant), options("Conv2D", strideH=1, strideW=1)
    m.op("CONV_2D", [x, *filter_of(m, (9, 3, 3, 19), dtype, quant[0])], sums, settings)
    m.op("TANH", [sums], m.tensor((1, 6, 5, 9), dtype, (2**-7 if dtype == "int8" else 2**-15, 0)))
    return m.content()


def cascade(dtype):
    """Its inner tensors are so large that Vela keeps only a few rows of each."""
    m = Model()
    (x, quant), depth = image(m, dtype, (1, 24, 16, 4)), 4
    for outputs in (32, 32, 4):
        y, settings = m.tensor((1, 24, 16, outputs), dtype, quant), options("Conv2D", strideH=1, strideW=1)
        x = m.op("CONV_2D", [x, *filter_of(m, (outputs, 3, 3, depth), dtype, quant[0])], y, settings)
        depth = outputs
    return m.content()


HANDMADE = {
    nearest: lambda op: op.upscale is Upscale.NEAREST,
    transposed: lambda op: op.upscale is Upscale.ZEROS,
    transposed_valid: lambda op: op.upscale is Upscale.ZEROS,
    absolute: lambda op: op.kind is Kind.ABS,
    cascade: lambda op: op.ifm.bricks and op.ifm.height0 < op.ifm.shape.height,
}


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("make", HANDMADE)
def test_handmade_models(make, dtype):
    tflite = make(dtype)
    for npu in NPUS:
        operations = check(compile_and_load(tflite, npu, "Size"), tflite)
        # With dedicated SRAM, Vela has no reason to cascade so small a model.
        assert any(map(HANDMADE[make], operations)) or (make is cascade and "u65" in npu)


@pytest.mark.parametrize("npu", NPUS)
def test_a_table_fused_to_a_convolution(npu):
    tflite = tanh_of_conv("int8")
    (op,) = check(compile_and_load(tflite, npu), tflite)
    assert op.activation.table is not None


@pytest.mark.parametrize("npu", NPUS)
def test_16_bit_tables_in_velas_softmax(npu):
    """Vela's table of reciprocals differs from TFLite Micro's in two entries, which this input avoids."""
    tflite = write_tflite(graph := single_operator_graph("softmax", 2, DType.INT16))
    inputs = random_inputs(graph, 0)
    assert_equal(compile_and_load(tflite, npu).run(inputs), run_tflite_micro(tflite, inputs))
