"""The native back end for the U85: each thing that it adds is used, and gives the executor's results."""

from itertools import cycle

import numpy as np
import pytest

from npuc import ops
from npuc.errors import InputError
from npuc.formats.tflite.reader import read_tflite
from npuc.hardware.npus import U85_NPUS
from npuc.hardware.operations import HWC, Compute, Dma, Kind
from npuc.ir import Builder, DType, Quant, TensorType
from npuc.lower import Executor
from npuc.ops.resampling import Axis
from npuc.runtime import Machine
from tests.backend.native.graphs import Maker, tall_graph
from tests.backend.native.harness import Built, on_npu
from tests.hardware.u85 import models
from tests.oracles import run_tflite_micro
from tests.random_graphs import KINDS, operator_graph, random_graph, random_inputs, single_operator_graph

U85 = "ethos-u85-256"
# The last has its arena in SRAM, and no dedicated SRAM.
TARGETS = [*U85_NPUS, "alif-e8"]
WIDTHS = DType.INT8, DType.INT16


def members(built):
    return [member for op in built.computes for member in op.members]


def kinds(built):
    return [member.kind for member in members(built)]


def int8(shape, scale=0.05, zero_point=3):
    return TensorType(DType.INT8, shape, Quant.of(scale, zero_point))


@pytest.mark.parametrize(
    ("kind", "dtype", "target"),
    [
        (kind, dtype, target)
        for (kind, dtype), target in zip(((k, d) for d in WIDTHS for k in KINDS), cycle(TARGETS))
    ],
)
def test_each_operator(kind, dtype, target):
    on_npu(single_operator_graph(kind, 3, dtype), target)


@pytest.mark.parametrize(("seed", "target"), [(0, "alif-e8"), (2, "ethos-u85-1024")])
def test_stripes_and_rolling_buffers(seed, target):
    graph = tall_graph(seed, operators=3)
    small, fast = (on_npu(graph, target, aim=aim).program for aim in ("memory", "speed"))
    assert small.arena_bytes + small.fast_bytes < fast.arena_bytes + fast.fast_bytes


# What Vela's stream shows for each of these, ours does.
LIKE_VELA = [models.bilinear, models.nearest, models.argmax, models.gather, models.reverse, models.transpose]


@pytest.mark.parametrize("make", [*LIKE_VELA, models.select, models.sparse, models.residual])
def test_what_the_u85_adds_equals_tflite_micro(make):
    content = make("int8")
    built = on_npu(read_tflite(content, {}), U85)
    assert any(map(models.MODELS[make], built.operations))
    inputs = random_inputs(built.graph, 0)
    (got,), (expected,) = Machine(built.program, built.streams).run(inputs), run_tflite_micro(content, inputs)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_a_matrix_product_is_one_operation_for_each_matrix(dtype):
    built = on_npu(operator_graph(ops.MatMul(), [(2, 3, 20, 70), (2, 1, 18, 70)], dtype), U85)
    assert kinds(built) == [Kind.MATMUL] * 6


def test_few_positions_take_the_fast_weight_format():
    m = Maker()
    built = on_npu(m.finish([m.convolved(m.input((1, 2, 2, 64)), 64)]), "alif-e8-sram")
    assert {op.weight_format.fast for op in built.computes} == {True}


def test_a_softmax_runs_in_chains():
    built = on_npu(operator_graph(ops.Softmax(3), [(1, 4, 5, 10)]), U85)
    assert len(built.computes) < 0.7 * len(members(built))


@pytest.mark.parametrize("dtype", WIDTHS)
def test_any_transpose_or_reversal_takes_few_operations(dtype):
    for perm in ((0, 3, 1, 2), (3, 2, 1, 0), (1, 0, 3, 2)):
        built = on_npu(operator_graph(ops.Transpose(perm), [(2, 5, 21, 19)], dtype), U85)
        assert len(built.computes) <= 5 and all(op.order != HWC for op in built.computes)
    backwards = ops.Slice((0, 39, 49, 18), (1, -1, -2, -1), (1, 40, 25, 19))
    assert len(on_npu(operator_graph(backwards, [(1, 40, 50, 19)], dtype), U85).computes) <= 6


def half_pixel(size, count):
    return (np.arange(count) + 0.5) * size / count - 0.5


RESIZES = [
    (ops.LinearResize, lambda size: half_pixel(size, 4 * size), Kind.BILINEAR),
    (ops.LinearResize, lambda size: np.arange(2 * size - 1) / 2, Kind.BILINEAR),
    (ops.LinearResize, lambda size: half_pixel(size, size // 2), Kind.BILINEAR),
    # Thirds cannot be divided out by a shift.
    (ops.LinearResize, lambda size: half_pixel(size, 3 * size), Kind.DEPTHWISE),
    # Vela's code is wrong for this one.
    (ops.NearestResize, lambda size: np.arange(20) * size // 20, Kind.NEAREST),
    (ops.NearestResize, lambda size: np.floor(half_pixel(size, 15) + 0.5), Kind.NEAREST),
    (ops.NearestResize, lambda size: np.floor(np.arange(5) * (size - 1) / 4 + 0.5), Kind.NEAREST),
]


@pytest.mark.parametrize(("resize", "places", "kind"), RESIZES)
def test_a_resize_is_one_operation_where_its_taps_allow(resize, places, kind):
    op = resize((Axis(), *(Axis.at(places(size), size) for size in (6, 8)), Axis()))
    for dtype in WIDTHS:
        assert set(kinds(on_npu(operator_graph(op, [(1, 6, 8, 19)], dtype), U85))) == {kind}


def test_a_chain_across_a_reshape_is_read_in_its_own_shape():
    on_npu(random_graph(136, DType.INT8, 4), "ethos-u85-2048")


def test_layers_with_other_strides_share_no_stream_of_weights():
    """A dilation of 3 makes three layers of the same weights, and the last has one column and no stride."""
    m = Maker()
    window = ops.Window((3, 4), (1, 3), (2, 3), (4, 7, 2, 4))
    built = on_npu(m.finish([m.convolved(m.input((1, 5, 12, 4)), 15, window)]), U85)
    assert {op.kernel.stride_x for op in built.computes} == {1, 3}


def test_a_resize_runs_in_stripes():
    m = Maker()
    x = m.convolved(m.input((1, 20, 12, 3)), 16)
    x = m.add(ops.LinearResize((Axis(), *(Axis.at(half_pixel(n, 4 * n), n) for n in (20, 12)), Axis())), x)
    built = on_npu(m.finish([m.convolved(x, 2)]), "alif-e8", aim="memory")
    assert kinds(built).count(Kind.BILINEAR) > 2


@pytest.mark.parametrize(("axis", "largest"), [(1, False), (3, True), (3, False)])
def test_positions_of_extremes(axis, largest):
    b = Builder()
    x = b.input("x", int8((1, 9, 7, 21)))
    built = on_npu(b.finish([b.add(ops.ArgExtreme(axis, largest, False, DType.INT32), x)]), U85)
    assert Kind.ARGMAX_X in kinds(built)


@pytest.mark.parametrize("relation", ["equal", "not_equal", "less", "less_equal"])
@pytest.mark.parametrize("scale", [0.05, 0.1])
def test_comparisons_of_real_values_and_choices(relation, scale):
    b = Builder()
    x, y = b.input("x", int8((1, 30, 1, 17))), b.input("y", int8((1, 1, 30, 17), scale))
    truth = b.add(ops.Calculate(relation), x, y)
    fill = b.constant(np.full((1, 1, 1, 1), -7, np.int8), x.type.quant)
    on_npu(b.finish([truth, b.add(ops.Where(), truth, x, fill)]), U85)


def indexed(op, *shapes):
    b = Builder()
    types = int8(shapes[0]), TensorType(DType.INT32, shapes[1]), *map(int8, shapes[2:])
    inputs = [b.input(f"x{i}", type) for i, type in enumerate(types)]
    return b.finish([b.add(op, *inputs)])


INDEXED = [
    indexed(ops.Gather(True), (2, 9, 5), (1, 4, 1)),
    indexed(ops.Gather(True), (2, 9, 5), (2, 4, 1)),
    indexed(ops.Scatter(1, True), (3, 9, 5), (1, 4, 1), (3, 4, 5)),
]


@pytest.mark.parametrize("graph", INDEXED)
def test_the_dma_gathers_and_scatters(graph):
    built = Built(graph, U85, effort="quick")
    assert built.result.on_cpu == {}
    assert any(isinstance(op, Dma) and op.is_indexed for op in built.operations)
    inputs, machine = random_inputs(graph, 0), Machine(built.program, built.streams)
    inputs[1] = np.resize(np.int32([8, -9, 3, -2, 1]), inputs[1].shape)
    np.testing.assert_array_equal(machine.run(inputs), Executor(graph).run_raw(inputs))
    inputs[1][0, 0] = 9
    with pytest.raises(InputError, match="index 9 is out of range"):
        machine.run(inputs)


def test_a_scatter_writes_in_place():
    built = Built(indexed(ops.Scatter(1, False), (2, 64, 32), (1, 1, 1), (2, 1, 32)), U85, effort="quick")
    assert not any(isinstance(op, Compute) for op in built.operations)
    assert built.program.arena_bytes < 2 * 64 * 32 + 128
