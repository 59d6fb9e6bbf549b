"""Siblings merge only where that changes no bit, closes no cycle and saves cycles."""

import time
from dataclasses import replace

import numpy as np
import pytest

from npuc import ops
from npuc.backend.costs import Costs
from npuc.calibration.ranges import calibrate
from npuc.formats.onnx.writer import write_onnx
from npuc.ir import DType, Quant
from npuc.passes.savings.siblings import find_siblings, merge_siblings
from npuc.quant import quantize
from npuc.quant.refine.siblings import share_ranges
from tests.backend.native.harness import on_npu
from tests.passes.exactness import Layers, assert_same_outputs, widths
from tests.quant.graphs import draw, normal, start

ROW = (1, 1, 1, 64)


def merged_for_less(graph):
    merged = merge_siblings(graph)
    assert_same_outputs(graph, merged)
    assert write_onnx(merged)
    before, after = (
        Costs(x.target).program(x.program, x.streams).cycles for x in map(on_npu, (graph, merged))
    )
    assert after < before
    return merged


def caller(net):
    """Applies one set of weights to whatever it is given."""
    model = net.conv(net.x, net.x.shape[-1])
    net.b.nodes.remove(model)
    return lambda x: net.add(model.op, x, *model.inputs[1:])


@pytest.mark.parametrize(("kernel", "summed"), [(1, True), (3, True), (3, False)])
def test_narrow_projections_of_one_input_merge(kernel, summed):
    window = ops.Window((kernel, kernel), (2, 2))
    net = Layers((1, 9, 9, 64))
    a, b, c = (net.conv(net.x, 4, window) for _ in range(3))
    outputs = [net.add(ops.Add(), net.add(ops.Add(), a, b), c)] if summed else [a, b, c]
    assert widths(merged_for_less(net.finish(*outputs))) == [12]


def test_short_sums_stay_apart_if_the_parts_would_be_copied():
    net = Layers((1, 9, 9, 64))
    graph = net.finish(*(net.conv(net.x, 4) for _ in range(3)))
    assert merge_siblings(graph) is graph


def test_wide_projections_stay_apart():
    net = Layers((1, 1, 1, 512))
    graph = net.finish(*(net.conv(net.x, 64) for _ in range(3)))
    assert merge_siblings(graph) is graph


@pytest.mark.parametrize("difference", ["scale", "zero point", "clamp", "window"])
def test_layers_that_differ_stay_apart(difference):
    net = Layers((1, 5, 5, 512))
    first = net.conv(net.x, 4)
    quants = {"scale": Quant.of(0.06, -7), "zero point": Quant.of(0.05, 0)}
    net.like = replace(net.like, quant=quants.get(difference, net.like.quant))
    second = net.conv(net.x, 4, ops.Window(strides=(2, 2)) if difference == "window" else None)
    graph = net.finish(first, net.clamped(second, ops.RELU) if difference == "clamp" else second)
    assert merge_siblings(graph) is graph


def test_twin_towers_fetch_their_weights_once():
    net = Layers(ROW)
    first, second = caller(net), caller(net)
    towers = [second(first(net.add(op, net.x, net.x))) for op in (ops.Add(), ops.Mul())]
    assert widths(merged_for_less(net.finish(net.add(ops.Sub(), *towers)))) == [64, 64]


def test_calls_that_depend_on_each_other_stay_apart():
    net = Layers(ROW)
    f, g = caller(net), caller(net)
    x = net.add(ops.Add(), net.x, net.x)
    twice = f(f(x))
    graph = net.finish(f(net.add(ops.Mul(), g(net.add(ops.Add(), twice, x)), x)))
    assert merge_siblings(graph) is graph


def test_two_merges_that_would_wait_for_each_other_are_not_made():
    net = Layers(ROW)
    f, g = caller(net), caller(net)
    graph = net.finish(g(f(net.add(ops.Add(), net.x, net.x))), f(g(net.add(ops.Mul(), net.x, net.x))))
    assert merge_siblings(graph) is graph


def unrolled(steps):
    net = Layers((1, steps, 1, 16))
    project, recur, state = caller(net), caller(net), None
    for step in range(steps):
        x = project(net.add(ops.Slice((0, step, 0, 0), (1,) * 4, (1, 1, 1, 16)), net.x))
        state = x if state is None else net.add(ops.Add(), x, recur(state))
    return net.finish(state)


def test_the_input_projections_of_unrolled_steps_merge():
    assert len(widths(merged_for_less(unrolled(6)))) == 1 + 5


def test_neighbouring_steps_merge_whatever_their_order_in_the_file():
    """Converters sort them by name. Merged so, the results of all steps would exist at once."""
    net, steps = Layers((1, 32, 1, 16)), range(32)
    model, recur = net.conv(net.x, 256), caller(net)
    net.b.nodes.remove(model)
    rows = {step: net.add(ops.Slice((0, step, 0, 0), (1,) * 4, (1, 1, 1, 16)), net.x) for step in steps}
    gates = {step: net.add(model.op, rows[step], *model.inputs[1:]) for step in sorted(steps, key=str)}
    state = rows[0]
    for step in steps:
        part = net.add(ops.Slice((0,) * 4, (1,) * 4, state.shape), gates[step])
        state = net.add(ops.Add(), part, recur(state))
    first, _ = find_siblings(net.finish(state), lambda _: None)
    assert first.layers == tuple(gates[step] for step in range(16))


def test_thousands_of_nodes_take_little_time():
    graph, began = unrolled(2000), time.process_time()
    assert len(widths(merge_siblings(graph))) == 1 + 1999
    assert time.process_time() - began < 5


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
@pytest.mark.parametrize(("factor", "expected"), [(1.05, [8]), (2, [4, 4])])
def test_float_siblings_share_a_range_only_if_theirs_nearly_agree(factor, expected, dtype):
    b, x = start(4, 512)
    weights, bias = normal(4, 512), b.constant(np.zeros(4))
    graph = b.finish([b.add(ops.Dense(), x, b.constant(weights * k), bias) for k in (1, factor)])
    integer = quantize(graph, share_ranges(graph, calibrate(graph, draw(graph))), dtype=dtype)
    assert widths(merge_siblings(integer)) == expected
    assert_same_outputs(integer, merge_siblings(integer))
