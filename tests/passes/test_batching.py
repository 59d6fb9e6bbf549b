"""A batched graph equals the stacked single results."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from npuc import ops
from npuc.calibration.ranges import calibrate
from npuc.formats.tflite.writer import write_tflite
from npuc.ir import Builder, DType, Interface, MultiResult, Port, Quant, State, TensorType, verify
from npuc.lower import Executor, Feedback
from npuc.ops import OPERATORS, Operator, Window, norms, resampling
from npuc.ops.functions import Function
from npuc.ops.resampling import Axis
from npuc.ops.results import add_results
from npuc.ops.selection import rows_of_four
from npuc.passes.batching import batch
from npuc.primitives import detection, signal
from npuc.primitives.boxes import Boxes, Column, Scores
from npuc.primitives.custom import Custom
from npuc.quant import quantize
from tests.backend.native.harness import on_npu
from tests.oracles import run_tflite_micro
from tests.random_graphs import random_graph, random_inputs

N = 3
SHAPES = [(6,), (1, 6), (4, 6), (4, 1, 6), (1, 4, 5, 3), (2, 4, 5, 3)]
IMAGES = SHAPES[-2:]
INT8 = TensorType(DType.INT8, (), Quant.of(0.05, 3))
WINDOW = Window((3, 2), (2, 1), pads=(1, 0, 1, 1))


def fixed(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def forms(name):
    """Each way to use an operator: itself, then for each operand a shape, a type or a constant."""
    kind = OPERATORS[name]
    by_axis = [(shape, axis) for shape in SHAPES for axis in sorted({0, len(shape) - 1})]
    by_axes = [(s, axes) for s in SHAPES for axes in sorted({(0,), (len(s) - 1,), tuple(range(len(s)))})]
    pairs = [((), ()), ((6,), (1,)), ((1, 6), (1, 6)), ((4, 1), (1, 6)), ((2, 1, 5, 3), (1, 4, 5, 1))]
    pairs += [(a, fixed(*b)) for a, b in [*pairs, ((2, 4, 5, 3), (2, 1, 1, 3)), ((1, 6), (4, 6))]]
    match name:
        case "conv" | "transposed_conv":
            return [(kind(WINDOW), x, fixed(5, 3, 2, 3), fixed(5)) for x in IMAGES]
        case "dense":
            return [(kind(), x, fixed(5, x[-1]), fixed(5)) for x in SHAPES]
        case "matmul":
            sides = [((4, 6), (5, 6)), ((2, 4, 6), (1, 5, 6)), ((1, 2, 4, 6), (1, 2, 5, 6))]
            uses = [(kind(), a, b) for a, b in sides] + [(kind(), a, fixed(*b)) for a, b in sides]
            return uses + [(kind(), fixed(*a), b) for a, b in sides]
        case "biased_matmul":
            sides = [((4, 6), (5, 6), (1, 5)), ((2, 3, 1, 6), (1, 3, 1, 6), (1, 3, 1, 1))]
            return [(kind(), *map(INT8.reshaped, (a, b)), np.ones(c, np.int32)) for a, b, c in sides]
        case "passed_through":
            x = INT8.reshaped((1, 6))
            return [(kind("Mystery", "", (x,), (x,)), x)]
        case "reinterpret":
            return [(kind(1.0, 0.0), INT8.reshaped(x)) for x in SHAPES]
        case "add" | "sub" | "mul" | "div" | "minimum" | "maximum" | "squared_difference" | "prelu":
            return [(kind(), *pair) for pair in pairs]
        case "magnitude":
            return [(kind(0.5), *pair) for pair in pairs]
        case "calculate":
            return [(kind("less"), *pair) for pair in pairs]
        case "coarse_compare":
            return [(kind("less"), INT8.reshaped(a), INT8.reshaped(b)) for a, b in pairs[:5]]
        case "add_many":
            return [(kind(), *map(INT8.reshaped, (a, b, a))) for a, b in pairs[:5]]
        case "where":
            return [(kind(), TensorType(DType.BOOL, a), a, b) for a, b in pairs]
        case "mul_add":
            return [(kind(), a, b, b) for a, b in pairs[5:]]
        case "clamp" | "convert" | "remember":
            return [(kind(), x) for x in [(), *SHAPES]]
        case "leaky_relu":
            return [(kind(0.2), x) for x in SHAPES]
        case "function":
            return [(Function.named("tanh"), x) for x in SHAPES]
        case "cast":
            return [(kind(DType.INT32), x) for x in SHAPES]
        case "lookup":
            return [(kind(tuple(range(127, -129, -1))), INT8.reshaped(x)) for x in SHAPES]
        case "max_pool" | "average_pool":
            return [(kind(WINDOW), x) for x in IMAGES]
        case "reshape":
            return [(kind(shape), (1, 4, 6)) for shape in [(24,), (4, 1, 6), (2, 3, 4), (1, 24)]]
        case "transpose":
            perms = [(0, 3, 1, 2), (1, 0, 2, 3), (3, 2, 1, 0)]
            return [(kind(perm), x) for x in IMAGES for perm in perms]
        case "slice":
            parts = [((0, 1), (1, 2), (4, 2)), ((1, 0), (1, 1), (2, 6)), ((3, 5), (-1, -1), (4, 6))]
            return [(kind(*part), (4, 6)) for part in parts] + [(kind((0, 2), (-1, 1), (1, 3)), (1, 6))]
        case "concat":
            return [(kind(axis), x, fixed(*x), x) for x, axis in by_axis]
        case "pad":
            return [(kind((first, 1), (0, 2)), x) for first in (0, 2) for x in [(1, 6), (4, 6)]]
        case "tile":
            return [(kind((first, 2)), x) for first in (1, 2) for x in [(1, 6), (4, 6)]]
        case "take":
            return [(kind(axis, (0, x[axis] - 1, 0)), x) for x, axis in by_axis]
        case "gather":
            sides = [((a, 5, 4), (b, 3, 1)) for a, b in [(1, 1), (2, 1), (2, 2)]]
            uses = [(d, TensorType(DType.INT32, i)) for x, i in sides for d in (x, fixed(*x))]
            return [(kind(False), *use) for use in uses + [(x, np.ones(i, np.int32)) for x, i in sides]]
        case "branch" | "loop":
            # Their regions need a builder: see tests/execution/test_control_flow.py.
            return []
        case "scatter":
            lists = [TensorType(DType.INT32, (n, 3, 1)) for n in (1, 2)]
            return [(kind(1, False), x, i, (2, 3, 4)) for x in ((2, 5, 4), fixed(2, 5, 4)) for i in lists]
        case "indicator":
            bounds = [np.arange(4, dtype=np.int32).reshape(s) for s in ((1, 4), (4, 1))]
            x = TensorType(DType.INT32, (1, 4))
            return [(kind(relation, 2.0, -1.0), x, c) for relation in ("equal", "less") for c in bounds]
        case "arg_extreme":
            return [(kind(axis, True, False, DType.INT32), x) for x, axis in by_axis]
        case "mean" | "sum" | "reduce_max" | "reduce_min" | "variance":
            return [(kind(axes), x) for x, axes in by_axes]
        case "product":
            return [(kind(axes), x) for x, axes in by_axes if len(x) < 3 and x != (4, 6)]
        case "normalize":
            gains = [(kind(axes, 1e-3, gain=norms.Coefficients.of(fixed(*x))), x) for x, axes in by_axes]
            return [(kind(axes, 1e-3), x) for x, axes in by_axes] + gains
        case "l2_normalize":
            return [(kind(), INT8.reshaped(x)) for x in SHAPES]
        case "local_response":
            return [(kind(axis, 3, 0.1, 0.75, 1.0), x) for x, axis in by_axis]
        case "softmax" | "log_softmax":
            return [(kind(len(x) - 1), x) for x in SHAPES]
        case "nearest_resize" | "linear_resize" | "cubic_resize" | "float_linear_resize":
            rows = Axis(4, (0.0, 1.0, 1.0, 3.0, 2.0) if name == "nearest_resize" else (0.0, 0.4, 1.7, 2.9))
            image = kind((Axis(), rows, Axis(), Axis()))
            if kind is resampling.FloatLinearResize:
                return [(image, TensorType(DType.UINT8, x, Quant.of(0.1, 7))) for x in IMAGES]
            return [(image, x) for x in IMAGES] + [(kind((rows, Axis(), Axis())), (4, 1, 6))]
        case "custom_call":
            call = Custom("first", ((6,),), host=lambda _, xs: xs[0].reshape(1, -1)[:, :6].view(np.int32))
            return [(kind(call, "first", ""), x, fixed(2)) for x in SHAPES]
        case "custom_result":
            return [(kind(1, 4), TensorType(DType.INT32, (1, 6)))]
        case "result":
            return [(kind(0, TensorType(DType.FLOAT32, (2, 2)), 1), TensorType(DType.INT32, (1, 6)))]
        case "top_k":
            return [(kind(len(x) - 1, 1, True, DType.INT32), x) for x in SHAPES if x]
        case "band_energies":
            op = kind(3, 0.5, False, Function.named("log"))
            return [(op, (rows, 20), fixed(8, 5), abs(fixed(3, 4))) for rows in (1, 2)]
        case "signal":
            return [(kind(signal.Signal("auto_scale")), TensorType(DType.INT16, (6,)))]
        case "sign_cast":
            return [(kind(True), TensorType(DType.INT32, (6,)))]
        case "detect":
            boxes, scores = Boxes("centres", 5, rows_of_four(0)), Scores(Column(1, 0, 2), 2, 1, 0.0)
            return [
                (
                    kind(detection.Detect(boxes, scores, detection.Suppression("same_class", 0.3, 3))),
                    (5, 4),
                    (5, 2),
                )
            ]
        case "grid_sample":
            op = kind("linear", "zeros", False)
            return [(op, x, grid) for x in IMAGES for grid in [(x[0], 3, 3, 2), fixed(x[0], 3, 3, 2)]]
    raise AssertionError(f"the operator '{name}' has no case here")


def graph_of(op, *operands):
    b = Builder()
    types = [TensorType(DType.FLOAT32, x) if isinstance(x, tuple) else x for x in operands]
    inputs = [b.input("x", x) if isinstance(x, TensorType) else b.constant(x) for x in types]
    if isinstance(op, MultiResult):
        return b.finish(add_results(b, op, *inputs))
    like = replace(INT8, quant=op.fixed_quant(DType.INT8)) if op.name == "l2_normalize" else None
    return b.finish([b.add(op, *inputs, like=like if inputs[0].type.quant else None)])


def draw(graph, seed):
    rng = np.random.default_rng(seed)

    def values(x):
        if x.dtype.is_float or x.quant:
            return x.quantize(rng.normal(size=x.shape).astype(np.float32))
        return np.asarray(rng.integers(0, 2 if x.dtype is DType.BOOL else 5, x.shape), x.dtype.numpy)

    return [values(x.type) for x in graph.inputs]


def joined(graph, samples):
    return [np.stack(xs).reshape(x.shape) for x, *xs in zip(graph.inputs, *samples, strict=True)]


def assert_batches(graph, samples):
    wide, executor = batch(graph, len(samples)), Executor(graph)
    verify(wide)
    singles = [executor.run_raw(sample) for sample in samples]
    for got, *each in zip(Executor(wide).run_raw(joined(wide, samples)), *singles, strict=True):
        expected = np.stack(each).reshape(got.shape)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("name", OPERATORS)
def test_every_operator_gives_the_stacked_single_results(name):
    assert OPERATORS[name].batched is not Operator.batched
    for form in forms(name):
        graph = graph_of(*form)
        samples = [draw(graph, seed) for seed in range(N)]
        assert_batches(graph, samples)
        # The quantizer never meets a mul_add, which is expanded before.
        if graph.is_quantized or name == "mul_add":
            continue
        ranges = calibrate(graph, samples)
        for dtype in (DType.INT8, DType.INT16):
            integer = quantize(graph, ranges, dtype=dtype)
            assert_batches(integer, [draw(integer, seed) for seed in range(N)])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_random_graphs(seed):
    graph = random_graph(seed, DType.INT16 if seed % 3 else DType.INT8, operators=10)
    assert_batches(graph, [random_inputs(graph, i) for i in range(N)])
    wide = batch(graph, N)
    inputs = random_inputs(wide, seed)
    np.testing.assert_equal(run_tflite_micro(write_tflite(wide), inputs), Executor(wide).run_raw(inputs))
    on_npu(wide)


def test_weights_that_vary_are_applied_sample_by_sample():
    graph = graph_of(ops.Dense(), (2, 6), (5, 6), fixed(5))
    assert_batches(graph, [draw(graph, seed) for seed in range(N)])


def test_no_move_is_added_when_the_batch_is_not_the_first_axis():
    b = Builder()
    steps = b.add(ops.Transpose((1, 0, 2)), b.input("x", TensorType(DType.FLOAT32, (1, 4, 6))))
    y = b.add(ops.Dense(), steps, b.constant(fixed(5, 6)), b.constant(fixed(5)))
    graph = b.finish([b.add(ops.Softmax(1), b.add(ops.Reshape((1, 20)), y))])
    assert [x.op.name for x in batch(graph, N).nodes] == ["reshape", "dense", "reshape", "softmax"]
    assert_batches(graph, [draw(graph, seed) for seed in range(N)])


def test_each_sample_has_its_own_state():
    b = Builder()
    x, memory = (b.input(name, INT8.reshaped((2, 3))) for name in ("x", "memory"))
    graph = b.finish([b.add(ops.Add(), x, memory)], states=[State(1, 0, (0.0, 0.1, 0.2, 0.3, 0.4, 0.5))])

    def stream(graph, calls):
        feedback, start = Feedback(graph), graph.states[0].start(graph.inputs[1].type)
        for given in calls:
            feedback.take(outputs := Executor(graph).run_raw(feedback.into([given, start])))
        return outputs[0]

    streams = np.array([[draw(graph, (i, call))[0] for call in range(4)] for i in range(N)])
    together = stream(batch(graph, N), streams.swapaxes(0, 1))
    np.testing.assert_array_equal(together, [stream(graph, calls) for calls in streams])


def test_ports_keep_their_layout_and_parts():
    b = Builder()
    x = b.input("x", TensorType(DType.FLOAT32, (4, 1, 3)))
    source, result = Port("x", x.type.reshaped((1, 4, 3)), (1, 0, 2)), x.type.reshaped((8, 1, 3))
    interface = Interface((source,), (Port("y", result, parts=2),))
    graph = b.finish([b.add(ops.Add(), x, x), b.constant(fixed(4, 1, 3))], interface)
    wide, feed = batch(graph, N), fixed(N, 1, 4, 3)
    assert wide.interface.single == interface
    expected = [Executor(graph).run({"x": sample})["y"] for sample in feed]
    np.testing.assert_array_equal(Executor(wide).run({"x": feed})["y"], expected)


def test_it_is_remembered_while_the_graph_lives():
    graph = graph_of(ops.Clamp(), (1, 6))
    assert batch(graph, 1) is graph
    assert batch(graph, 2) is batch(graph, 2) is not batch(graph, 3)
    wide = weakref.ref(batch(graph, 2))
    del graph
    gc.collect()
    assert wide() is None
