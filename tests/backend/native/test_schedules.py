"""Random graphs, on every configuration and under pressure."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from npuc import ops
from npuc.artifact import Region
from npuc.formats.tflite.reader import read_tflite
from npuc.hardware.npus import NPUS
from npuc.hardware.operations import Dma, Kind
from npuc.hardware.rules import Rule
from npuc.hardware.u55.checker import check
from npuc.ir import DType
from npuc.runtime import Machine
from npuc.targets import load_target
from tests.backend.native.graphs import Maker, tall_graph
from tests.backend.native.harness import Built, on_npu
from tests.hardware.harness import assert_equal
from tests.hardware.second_opinion import disagreements, map_bytes
from tests.hardware.test_simulator_corpus import TINY, with_logits
from tests.oracles import run_tflite_micro
from tests.random_graphs import random_graph, random_inputs

each_npu = pytest.mark.parametrize("npu", NPUS)
each_width = pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
each_aim = pytest.mark.parametrize("aim", ["speed", "memory"])
SMALLEST = {"aim": "memory", "max_slowdown": None}


def confirmed(built):
    for stream in built.streams.values():
        assert disagreements(stream) == []
    return built


def seed_for(npu, dtype):
    return 2 * list(NPUS).index(npu) + (dtype is DType.INT16)


@each_npu
@each_width
@each_aim
def test_random_graphs(npu, dtype, aim):
    graph = random_graph(2 * seed_for(npu, dtype) + (aim == "memory"), dtype)
    confirmed(Built(graph, npu, aim=aim, effort="quick").proved())


@each_npu
@each_width
@pytest.mark.slow
def test_tall_graphs_meet_a_tight_budget(npu, dtype):
    graph = tall_graph(seed_for(npu, dtype), dtype, operators=3)
    least = confirmed(on_npu(graph, npu, **SMALLEST)).program.arena_bytes
    budget = least + least // 8
    assert on_npu(graph, npu, sram=budget).program.arena_bytes <= budget


def wraps(fm):
    return fm is not None and fm.height0 < fm.shape.height


def test_buffers_roll_through_a_residual_branch():
    m = Maker()
    x = m.convolved(m.input((1, 48, 8, 3)), 32)
    built = confirmed(on_npu(m.finish([m.convolved(m.residual(x), 3)]), **SMALLEST))
    assert built.program.arena_bytes < x.type.bytes / 2
    assert any(wraps(op.ifm) for op in built.computes)
    assert sum(op.kind is Kind.ADD for op in built.computes) > 1


def test_a_residual_sum_lies_on_its_shortcut():
    m = Maker()
    x = m.input((1, 32, 16, 16))
    graph = m.exactly(m.add(ops.Add(), x, m.convolved(m.convolved(x, 16), 16)))
    row = 16 * 16
    # Three rows between the convolutions, and one before the sum.
    assert confirmed(on_npu(graph, **SMALLEST)).program.arena_bytes == x.type.bytes + 4 * row


def test_a_late_buffer_lies_in_rows_that_are_done_with():
    m, halving = Maker(), ops.Window((3, 3), (2, 2), pads=(0, 0, 1, 1))
    x = m.input((1, 32, 16, 16))
    branch = m.convolved(m.convolved(x, 32, halving), 32)
    graph = m.exactly(m.add(ops.Add(), branch, m.convolved(x, 32, ops.Window(strides=(2, 2)))))
    row = 8 * 32
    # Three rows between the convolutions, and one of the shortcut. The branch's result needs no more.
    assert confirmed(on_npu(graph, **SMALLEST)).program.arena_bytes <= x.type.bytes + 4 * row


@cache
def chain():
    m = Maker()
    x = m.input((1, 32, 8, 16))
    for _ in range(4):
        x = m.convolved(x, 16)
    return on_npu(m.finish([x]), **SMALLEST)


def test_rows_are_reused_downwards_and_upwards():
    built = confirmed(chain())
    assert built.program.arena_bytes < 1.5 * built.graph.outputs[0].type.bytes
    same_layer = [(a, b) for a, b in pairwise(built.computes) if a.weights == b.weights]
    assert {a.ofm.bases[0] < b.ofm.bases[0] for a, b in same_layer} == {True, False}


def test_no_convolution_overlaps_its_input():
    built = chain()
    for op in built.computes:
        assert not np.isin(map_bytes(op.ofm), map_bytes(op.ifm)).any()
    (stream,), op = built.streams.values(), built.computes[0]
    spoilt = replace(op, ofm=replace(op.ofm, bases=op.ifm.bases))
    operations = tuple(spoilt if other is op else other for other in stream.operations)
    assert Rule.OVERLAP in {violation.rule for violation in check(replace(stream, operations=operations))}


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-512"])
def test_weights_come_in_slices(npu):
    m = Maker()
    graph = m.finish([m.convolved(m.input((1, 12, 12, 32)), 136)])
    target = load_target(npu)
    target = target.model_copy(update={"fast_bytes": 40_000}) if target.fast else target
    built = confirmed(on_npu(graph, target, sram=46_000))
    assert sum(isinstance(op, Dma) for op in built.operations) > 2
    assert sum(op.ofm.shape.depth for op in built.computes) == 136


@pytest.mark.parametrize("npu", ["ethos-u65-256", "ethos-u65-512"])
@each_aim
def test_tensors_spill_from_a_small_dedicated_sram(npu, aim):
    m = Maker()
    x = m.convolved(m.input((1, 24, 8, 4)), 32)
    y = m.add(ops.Mul(), x, m.add(ops.Mean((1, 2)), m.residual(x)))
    target = load_target(npu).model_copy(update={"fast_bytes": 4096})
    built = confirmed(on_npu(m.finish([m.convolved(y, 4)]), target, aim=aim))
    assert built.program.fast_bytes <= 4096
    assert Region.ARENA in {op.ofm.region for op in built.computes if op.ofm.shape.depth > 4}


@each_aim
def test_builds_are_deterministic(aim):
    first, second = (Built(tall_graph(3, operators=2), aim=aim) for _ in range(2))
    assert first.operations == second.operations
    assert first.program.constants == second.program.constants


@pytest.mark.corpus
@each_npu
@each_aim
@pytest.mark.parametrize("name", TINY)
def test_tiny_models_equal_tflite_micro(corpus, name, npu, aim):
    source = (corpus / name / "model_int8.tflite").read_bytes()
    content = [source, *with_logits(source)][-1]
    built = on_npu(read_tflite(content, {}), npu, aim=aim, effort="normal")
    inputs = random_inputs(built.graph, 7)
    assert_equal(Machine(built.program, built.streams).run(inputs), run_tflite_micro(content, inputs))
