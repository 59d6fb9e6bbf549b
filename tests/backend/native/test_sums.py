import numpy as np
import pytest

from npuc import ops
from npuc.calibration.ranges import calibrate
from npuc.formats.tflite.writer import write_tflite
from npuc.hardware.operations import Kind
from npuc.ir import Builder, DType, Quant, TensorType
from npuc.quant import quantize
from npuc.runtime import Machine
from tests.backend.native.harness import Built, on_npu
from tests.hardware.second_opinion import disagreements
from tests.oracles import run_tflite_micro


@pytest.mark.parametrize("op", [ops.Add(), ops.Add(bounds=ops.RELU), ops.Sub()], ids=str)
def test_plain_multipliers_agree_with_tflite_micro_on_every_pair(op):
    rng, plain = np.random.default_rng(0), 0
    pairs = [x.astype(np.int8).reshape(1, 64, 64, 16) for x in np.meshgrid(*[range(-128, 128)] * 2)]
    # Equal scales and powers of two make many ties.
    for scales in [(0.1, 0.1, 0.2), (0.5, 0.125, 1), (1, 1e-4, 1), *np.exp(rng.uniform(-4, -2, (4, 3)))]:
        *sides, result = (
            TensorType(DType.INT8, pairs[0].shape, Quant.of(float(x), int(rng.integers(-128, 128))))
            for x in scales
        )
        b = Builder()
        graph = b.finish([b.add(op, *(b.input("x", x) for x in sides), like=result)])
        built = Built(graph, effort="quick")
        plain += all(x.operand_mode == 0 for x in built.computes)
        got = Machine(built.program, built.streams).run(pairs)
        np.testing.assert_array_equal(got, run_tflite_micro(write_tflite(graph), pairs))
    assert plain >= 4


def kinds(built):
    return [op.kind for op in built.computes]


def sum_in_ratio(op, p, q, shape=(1, 64, 64, 16)):
    a, b, result = (
        TensorType(DType.INT8, shape, Quant.of(*encoding))
        for encoding in ((0.0371 * p / q, -128), (0.0371, 11), (0.0587, -30))
    )
    builder = Builder()
    return builder.finish([builder.add(op, builder.input("a", a), builder.input("b", b), like=result)])


@pytest.mark.parametrize(
    ("op", "p", "q", "target"),
    [
        (ops.Add(), 29, 118, "ethos-u55-128"),
        (ops.Add(bounds=ops.RELU), 255, 254, "ethos-u55-32"),
        (ops.Sub(), 200, 61, "ethos-u55-64"),
    ],
)
def test_a_sum_as_a_convolution_agrees_with_tflite_micro_on_every_pair(op, p, q, target):
    graph = sum_in_ratio(op, p, q)
    pairs = [x.astype(np.int8).reshape(1, 64, 64, 16) for x in np.meshgrid(*[range(-128, 128)] * 2)]
    built = on_npu(graph, target)
    assert kinds(built) == [Kind.DEPTHWISE]
    assert [disagreements(stream) for stream in built.streams.values()] == [[]]
    got = Machine(built.program, built.streams).run(pairs)
    np.testing.assert_array_equal(got, run_tflite_micro(write_tflite(graph), pairs))


def test_a_sum_stays_one_where_it_has_to_lie_on_an_operand():
    graph = sum_in_ratio(ops.Add(), 29, 118)
    assert kinds(on_npu(graph, sram=2 * graph.inputs[0].type.bytes)) == [Kind.ADD]


def residual_block(depth):
    rng, b = np.random.default_rng(depth), Builder()

    def conv(x):
        weights = b.constant(rng.normal(0, 0.2, (depth, 1, 1, x.shape[3])).astype(np.float32))
        return b.add(ops.Conv(ops.Window()), x, weights, b.constant(np.zeros(depth, np.float32)))

    x = conv(b.input("x", TensorType(DType.FLOAT32, (1, 24, 20, 8))))
    graph = b.finish([conv(b.add(ops.Add(), conv(x), x))])
    return quantize(graph, calibrate(graph, [[rng.standard_normal((1, 24, 20, 8), np.float32)]]))


@pytest.mark.parametrize(
    ("depth", "target"),
    [(16, "ethos-u55-128"), (48, "ethos-u55-64"), (32, "ethos-u65-256"), (24, "ethos-u55-128")],
)
def test_the_residual_sum_of_a_float_model_is_a_convolution(depth, target):
    assert Kind.ADD not in kinds(on_npu(residual_block(depth), target))
