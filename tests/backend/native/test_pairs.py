"""An expansion and its depthwise layer, in slices of channels and tiles of columns."""

from dataclasses import replace

import pytest

from npuc.formats.tflite.writer import write_tflite
from npuc.hardware.operations import Kind
from npuc.ir import DType
from npuc.ops import Window
from npuc.runtime import Machine
from tests.backend.native.graphs import SAME, Maker
from tests.backend.native.harness import Built, on_npu
from tests.hardware.harness import assert_equal
from tests.oracles import run_tflite_micro
from tests.random_graphs import random_inputs


def inverted_residual(height, wide, stride, dtype):
    m = Maker(dtype)
    x = m.convolved(m.input((1, height, 12, 8)), wide, Window())
    window = Window((3, 3), (stride, stride))
    x = m.convolved(x, wide, Window((3, 3), window.strides, pads=window.same_pads(x.shape)), groups=wide)
    return m.exactly(m.convolved(x, 8, Window()))


@pytest.mark.parametrize(
    ("height", "wide", "stride", "dtype", "target"),
    [
        (13, 104, 2, DType.INT8, "ethos-u55-128"),
        (12, 96, 1, DType.INT8, "ethos-u55-32"),
        (9, 72, 1, DType.INT16, "ethos-u55-256"),
        (14, 136, 2, DType.INT8, "ethos-u65-512"),
        (13, 200, 2, DType.INT8, "ethos-u85-256"),
    ],
)
def test_less_than_three_rows_of_the_wide_tensor_exist(height, wide, stride, dtype, target):
    graph = inverted_residual(height, wide, stride, dtype)
    built = on_npu(graph, target, aim="memory", max_slowdown=None)
    assert max(op.ifm.shape.depth for op in built.computes if op.kind is Kind.DEPTHWISE) < wide
    assert (
        built.program.arena_bytes + built.program.fast_bytes
        < graph.inputs[0].type.bytes + 3 * 12 * wide * dtype.size
    )


def two_blocks(width, window, dtype):
    """The second block's input is a rolling buffer, which tiles write and read."""
    m = Maker(dtype)
    x = m.input((1, 9, width, 3))
    for wide, first in ((24, SAME), (48, Window())):
        x = m.convolved(x, wide, first)
        x = m.convolved(x, wide, replace(window, pads=window.same_pads(x.shape)), groups=wide)
        x = m.convolved(x, 5, Window())
    return m.exactly(x)


@pytest.mark.parametrize(
    ("width", "window", "dtype", "target"),
    [
        (37, Window((3, 3)), DType.INT8, "ethos-u55-128"),
        (70, Window((2, 5), (1, 2)), DType.INT8, "ethos-u55-256"),
        (26, Window((3, 3), dilations=(1, 2)), DType.INT16, "ethos-u55-32"),
        (33, Window((3, 3)), DType.INT8, "ethos-u85-256"),
    ],
)
def test_tiles_of_columns_equal_tflite_micro(width, window, dtype, target):
    graph = two_blocks(width, window, dtype)
    built = on_npu(graph, target, aim="memory", max_slowdown=None, effort="normal")
    widths = {op.ofm.shape.width for op in built.computes if op.kind is Kind.DEPTHWISE}
    assert min(widths) <= graph.outputs[0].shape[2] // 2
    inputs = random_inputs(graph, 5)
    assert_equal(
        Machine(built.program, built.streams).run(inputs), run_tflite_micro(write_tflite(graph), inputs)
    )


def test_a_budget_that_needs_tiles_gets_the_fastest_of_them():
    graph = two_blocks(37, Window((3, 3)), DType.INT8)
    least = Built(graph, aim="memory", max_slowdown=None)
    roomier = Built(graph, sram=least.program.arena_bytes * 9 // 8).proved()
    assert least.program.arena_bytes < roomier.program.arena_bytes <= least.program.arena_bytes * 9 // 8
    assert len(roomier.computes) < len(least.computes)
