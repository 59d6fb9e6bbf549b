"""Products of two activations on the MAC array, and attention in blocks."""

import numpy as np
import pytest
from ethosu import mlw_codec

from npuc import ops
from npuc.artifact import Region
from npuc.hardware.npus import NPUS
from npuc.hardware.operations import Kind
from npuc.hardware.u55 import plain_weights
from npuc.ir import Builder, DType, Quant, TensorType
from npuc.lower import Executor
from npuc.ops.reductions import ReduceMax, ReduceMin
from npuc.runtime import Machine
from npuc.targets import load_target
from tests.backend.native.graphs import Maker
from tests.backend.native.harness import Built, on_npu

INT8, UINT8, INT16 = DType.INT8, DType.UINT8, DType.INT16


def product(a, b, types=(INT8, INT8, INT8), zero_points=(3, -7), turned=False):
    builder = Builder()
    left, right = (
        builder.input("x", TensorType(dtype, shape, Quant.of(1 / dtype.max, 0 if dtype is INT16 else zero)))
        for dtype, shape, zero in zip(types, (a, b[::-1] if turned else b), zero_points, strict=False)
    )
    right = builder.add(ops.Transpose((1, 0)), right) if turned else right
    like = TensorType(types[2], (), Quant.of(2 * a[-1] ** 0.5 / types[2].max))
    return builder.finish([builder.add(ops.MatMul(), left, right, like=like)])


def on_the_array(built):
    return not any(op.kind is Kind.DEPTH_SUM for op in built.computes)


def attention(heads, tokens, depth, dtype=INT8, masked=False):
    m = Maker(dtype)
    q, k, v = (m.add(ops.Transpose((0, 2, 1, 3)), m.input((1, tokens, heads, depth))) for _ in range(3))
    scores = m.add(ops.MatMul(), q, k)
    if masked:
        causal = np.triu(np.full((1, 1, tokens, tokens), -128, np.int8), 1)
        scores = m.add(ops.Add(), m.b.constant(causal, Quant.of(0.5)), scores)
        scores = m.add(ops.Add(), scores, m.input((1, heads, 1, tokens)))
    values = m.add(ops.Transpose((0, 1, 3, 2)), v)
    return m.exactly(m.add(ops.MatMul(), m.add(ops.Softmax(3), scores), values))


@pytest.mark.parametrize("count", [2048, 8000, plain_weights.MOST_WEIGHTS - 8])
def test_the_plain_stream_is_what_arms_encoder_makes_of_noise(count):
    weights = np.random.default_rng(0).integers(-255, 256, count)
    assert plain_weights.encode(weights) == bytes(mlw_codec.encode(weights.tolist()))


@pytest.mark.parametrize("target", NPUS)
def test_a_product_is_exact_on_every_npu(target):
    assert on_the_array(on_npu(product((34, 45), (71, 45), turned="256" in target), target))


@pytest.mark.parametrize(
    ("dtype", "zero_point"), [(INT8, -128), (INT8, 127), (INT8, 0), (UINT8, 0), (UINT8, 255)]
)
def test_every_value_fits_with_any_zero_point(dtype, zero_point):
    graph = product((40, 32), (16, 32), (dtype, dtype, INT16), (zero_point, zero_point))
    # Each row picks one weight, a step from the zero point, so that no wrong code can hide in a sum.
    step = 1 if zero_point < dtype.max else -1
    inputs = [zero_point + step * np.eye(40, 32), np.arange(512).reshape(16, 32) % 256 + dtype.min]
    inputs = [x.astype(dtype.numpy) for x in inputs]
    builder = Builder()
    operands = [builder.input("x", x.type) for x in graph.inputs]
    unit = TensorType(INT16, (), Quant.of(operands[0].type.scale ** 2))
    built = Built(builder.finish([builder.add(ops.MatMul(), *operands, like=unit)]), effort="quick")
    assert on_the_array(built)
    (got,) = Machine(built.program, built.streams).run(inputs)
    np.testing.assert_array_equal(got[:32].T, step * (inputs[1].astype(int) - zero_point))


@pytest.mark.parametrize(
    "types", [(INT16, INT8, INT16), (INT16, INT8, INT8), (INT8, INT16, INT16), (INT16,) * 3]
)
def test_16_bit_operands(types):
    depth = 300 if types[0] is INT16 else 24
    graph = product((40, depth), (24, depth), types)
    built = on_npu(graph)
    machine = Machine(built.program, built.streams)
    assert on_the_array(built)
    for ends in (("min", "min"), ("min", "max"), ("max", "max")):
        inputs = [
            np.full(x.shape, getattr(x.dtype, end), x.dtype.numpy)
            for x, end in zip(graph.inputs, ends, strict=True)
        ]
        np.testing.assert_array_equal(machine.run(inputs), Executor(graph).run_raw(inputs))


@pytest.mark.parametrize(
    ("a", "b", "target"),
    [
        ((24, 128), (300, 128), "ethos-u55-128"),
        ((24, 512), (129, 512), "ethos-u65-512"),
        ((16, 2100), (20, 2100), "ethos-u55-256"),
        ((3, 64), (200, 64), "ethos-u55-128"),
    ],
    ids=["two streams", "a core would idle", "shallow blocks", "the first operand as weights"],
)
def test_shapes_at_the_limits(a, b, target):
    assert on_the_array(on_npu(product(a, b), target))


def test_a_matrix_that_serves_a_batch_is_written_once():
    convolutions = [op for op in on_npu(product((5, 8, 64), (1, 32, 64))).computes if op.kind is Kind.CONV]
    assert len(convolutions) == 1 + 5
    assert {op.weights for op in convolutions[1:]} == {convolutions[1].weights}
    assert convolutions[1].weights[0].region == Region.ARENA


def test_one_row_is_quicker_element_by_element():
    assert not on_the_array(on_npu(product((1, 64), (1, 64))))


@pytest.mark.parametrize(("dtype", "masked"), [(INT8, True), (INT16, False)])
def test_the_scores_of_a_long_sequence_never_exist_whole(dtype, masked):
    heads, tokens = (2, 256) if dtype is INT8 else (1, 128)
    built = on_npu(attention(heads, tokens, 8, dtype, masked), aim="memory")
    assert (
        max(op.ofm.shape.height * op.ofm.shape.width for op in built.computes if op.ofm.shape.depth == tokens)
        < tokens
    )
    if dtype is INT8:
        assert built.program.arena_bytes < heads * tokens**2


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16])
@pytest.mark.parametrize(("kind", "channels"), [(ReduceMax, 257), (ReduceMin, 37)])
def test_extremes_over_channels_use_every_lane(dtype, channels, kind):
    m = Maker(dtype)
    built = on_npu(m.exactly(m.add(kind((3,)), m.input((1, 9, 8, channels)))))
    assert all(op.kernel.width < channels for op in built.computes)


def test_the_scores_stay_in_a_dedicated_sram_that_cannot_hold_their_operands_too():
    tokens, target = 96, load_target("ethos-u85-256").model_copy(update={"fast_bytes": 96 * 1024})
    built = on_npu(attention(4, tokens, 64, INT16), target)
    scores = [op.ofm for op in built.computes if op.kind is Kind.MATMUL and op.shape.depth == tokens]
    assert {fm.region for fm in scores} == {Region.FAST}
