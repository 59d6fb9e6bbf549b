"""The goal `balanced`, and weights that layers share."""

from functools import reduce

import numpy as np

from npuc import ops
from npuc.artifact import Region
from npuc.hardware.operations import Dma
from npuc.ir import Builder, DType, Quant, TensorType
from npuc.ops import Window
from tests.backend.native.graphs import Maker
from tests.backend.native.harness import Built, on_npu


def heavy_at_the_end():
    """Fetching the last weights early hides their time, but takes room for all of them."""
    m = Maker()
    x = m.convolved(m.convolved(m.input((1, 16, 16, 16)), 32), 32)
    return m.finish([m.convolved(x, 16, Window((16, 16)))])


def test_balanced_spends_no_arena_on_fetching_far_ahead():
    graph = heavy_at_the_end()
    arenas = {aim: on_npu(graph, aim=aim).program.arena_bytes for aim in ("memory", "balanced", "speed")}
    assert arenas["memory"] <= arenas["balanced"] < arenas["speed"] / 2
    budget = arenas["balanced"] - 16
    assert on_npu(graph, aim="balanced", sram=budget).program.arena_bytes <= budget


def test_dedicated_sram_is_filled_for_speed():
    speed, balanced = (
        Built(heavy_at_the_end(), "ethos-u65-256", aim=aim, effort="quick") for aim in ("speed", "balanced")
    )
    assert balanced.program == speed.program


def unrolled(steps, rows):
    """Each step has the same weights, but a scale and a bias of its own."""
    b, rng = Builder(), np.random.default_rng(0)
    weights = b.constant(rng.integers(-127, 128, (144, 144), np.int8), Quant.of(0.001))
    x = b.input("x", TensorType(DType.INT8, (rows, 144), Quant.of(0.03)))
    for step in range(steps):
        bias = b.constant(rng.integers(-999, 999, 144, np.int32), Quant.of(0.001 * x.type.scale))
        like = TensorType(DType.INT8, (), Quant.of(0.03 + 0.001 * step))
        x = b.add(ops.Dense(), x, weights, bias, like=like)
        if step == 1:
            x = b.add(ops.Slice((0, 0), (1, 1), (1, 144)), x)
    return b.finish([x])


def test_shared_weights_are_stored_once_whatever_the_scales_and_shapes():
    for target in ("ethos-u55-128", "ethos-u65-512"):
        built = on_npu(unrolled(6, 48), target)
        assert len({(op.weights[0].length, op.block.depth) for op in built.computes if op.weights}) == 1
        assert len(built.program.constants) < 144 * 144 * 1.1 + 6 * (1440 + 300)


def test_consecutive_layers_fetch_shared_weights_once():
    built = on_npu(unrolled(6, 1))
    assert sum(isinstance(op, Dma) for op in built.operations) == 1
    assert {op.weights[0].region for op in built.computes if op.weights} == {Region.ARENA}


def test_the_steps_of_an_unrolled_cell_project_their_inputs_just_in_time():
    """Converters put all the projections first."""
    b, rng, steps = Builder(), np.random.default_rng(0), 40
    like = TensorType(DType.INT8, (), Quant.of(0.03))
    x = b.input("x", like.reshaped((steps, 4)))
    weights = b.constant(rng.integers(-127, 128, (256, 4), np.int8), Quant.of(0.001))
    bias = b.constant(np.zeros(256, np.int32), Quant.of(0.001 * like.scale))
    rows = [b.add(ops.Slice((step, 0), (1, 1), (1, 4)), x) for step in range(steps)]
    gates = [b.add(ops.Dense(), row, weights, bias, like=like) for row in rows[::-1]]
    state = reduce(lambda state, gate: b.add(ops.Add(), gate, state, like=like), gates)
    assert on_npu(b.finish([state])).program.arena_bytes < 4 * 256
