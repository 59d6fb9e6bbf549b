"""Files that TFLite Micro runs, though they bend the specification or use its rarer kernels."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_micro.python.tflite_micro import runtime

import npuc
from npuc.formats.selection import Selection
from npuc.formats.tflite.cutting import select
from npuc.formats.tflite.micro_faults import fault_in
from npuc.formats.tflite.reader import read_tflite
from npuc.formats.tflite.source import parse
from npuc.formats.tflite.writer import write_tflite
from npuc.lower import Executor
from npuc.lower.feedback import Feedback
from npuc.passes import optimize
from tests.backend.native.harness import Built, on_npu
from tests.formats.tflite.handmade import Model, options, random_array
from tests.oracles import run_tflite_micro

RNG = np.random.default_rng(0)
A, B = (0.03, 4), (0.05, -20)
RELU = 1


def equals_micro(content, calls=2):
    """The optimized graph, once a stream of calls is seen to give TFLite Micro's integers."""
    graph = optimize(read_tflite(content, {}), channels_last_ports=False)
    micro, feedback = runtime.Interpreter.from_bytes(content, arena_size=2**20), Feedback.started(graph)
    executor, visible, rng = Executor(graph), graph.interface.visible, np.random.default_rng(1)
    for _ in range(calls):
        inputs = [random_array(rng, x.shape, x.dtype.numpy) for x in graph.inputs]
        for index in range(len(visible.inputs)):
            micro.set_input(inputs[index], index)
        micro.invoke()
        feedback.take(outputs := executor.run_raw(feedback.into(inputs)))
        for index in range(len(visible.outputs)):
            np.testing.assert_array_equal(outputs[index], micro.get_output(index), strict=True)
    np.testing.assert_array_less(1, np.unique(outputs[0]).size)
    return graph


def exports_exactly(graph):
    inputs = [random_array(RNG, x.shape, x.dtype.numpy) for x in graph.inputs]
    np.testing.assert_equal(run_tflite_micro(write_tflite(graph), inputs), Executor(graph).run_raw(inputs))


@pytest.mark.parametrize(
    ("dtype", "zero_point", "rank", "memory"), [("int16", 0, 1, 8), ("int16", 0, 2, 1), ("int8", 50, 2, 5)]
)
def test_integer_svdf(dtype, zero_point, rank, memory):
    """The sums of the first, and the state of the last, wrap around."""
    m, units, (state, time) = Model(), 6, (0.00013, 0.0007) if dtype == "int16" else (0.021, 0.011)
    times = random_array(RNG, (units * rank, memory), dtype) // (8 if memory == 1 else 1)
    operands = [
        m.input((2, 10), "int8", A),
        m.constant(random_array(RNG, (units * rank, 10), "int8"), (0.0031, 0)),
        m.constant(times, (time, 0)),
        m.constant(RNG.integers(-999, 999, units, np.int32), (state * time, 0)),
        m.tensor((2, units * rank * memory), dtype, (state, zero_point)),
    ]
    m.graph.tensors[operands[-1]].isVariable = True
    svdf = options("SVDF", rank=rank, fusedActivationFunction=RELU)
    m.op("SVDF", operands, m.tensor((2, units), "int8", (1.7 if memory == 8 else 0.17, -3)), svdf)
    on_npu(equals_micro(m.content(), calls=30))


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_dense_layer_with_computed_weights(has_bias):
    m = Model()
    x, weights = m.input((2, 3, 8), "int8", A), m.input((5, 8), "int8", (0.02, 0))
    bias = m.constant(RNG.integers(-9999, 9999, 5, np.int32), (0.0006, 0)) if has_bias else -1
    dense = options("FullyConnected", fusedActivationFunction=RELU, keepNumDims=True)
    m.op("FULLY_CONNECTED", [x, weights, bias], m.tensor((2, 3, 5), "int8", (0.2, 1)), dense)
    exports_exactly(graph := equals_micro(m.content()))
    on_npu(graph)


@pytest.mark.parametrize(
    ("kind", "shape", "own"),
    [("Conv2D", (4, 3, 2, 2), {}), ("DepthwiseConv2D", (1, 3, 2, 4), {"depthMultiplier": 2})],
)
def test_a_convolution_with_computed_weights(kind, shape, own):
    m = Model()
    x, weights = m.input((1, 7, 6, 2), "int8", A), m.input(shape, "int8", (0.02, 0))
    bias = m.constant(RNG.integers(-9999, 9999, 4, np.int32), (0.0006, 0))
    window = options(kind, strideH=2, strideW=1, dilationWFactor=2, **own)
    code = "DEPTHWISE_CONV_2D" if own else "CONV_2D"
    m.op(code, [x, weights, bias], m.tensor((1, 4, 6, 4), "int8", (0.2, 1)), window)
    equals_micro(m.content())


@pytest.mark.parametrize("reach", [99, 9_999_999])
@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "DEPTHWISE_CONV_2D"])
def test_computed_weights_with_a_64_bit_bias(kind, reach):
    m, is_dense = Model(), kind == "FULLY_CONNECTED"
    x = m.input((3, 8) if is_dense else (1, 3, 4, 5), "int16", (1e-3, 0))
    weights = m.input((5, 8) if is_dense else (1, 2, 2, 5), "int8", (0.02, 0))
    bias = m.constant(RNG.integers(-reach, reach, 5), (2e-5, 0))
    window = options("DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1)
    result = m.tensor((3, 5) if is_dense else (1, 3, 4, 5), "int16", (0.011 if reach > 99 else 0.003, 0))
    m.op(kind, [x, weights, bias], result, options("FullyConnected") if is_dense else window)
    on_npu(equals_micro(m.content()))


@pytest.mark.parametrize(
    ("kernel", "strides", "padding", "sizes"),
    [((3, 3), (2, 2), 0, (6, 8)), ((4, 1), (1, 3), 1, (6, 12)), ((2, 5), (3, 2), 0, (8, 7))],
)
def test_a_transposed_convolution_with_computed_weights(kernel, strides, padding, sizes):
    m, shape = Model(), (1, *sizes, 3)
    weights, x = m.input((3, *kernel, 2), "int8", (0.02, 0)), m.input((1, 3, 4, 2), "int8", A)
    bias = m.constant(RNG.integers(-9999, 9999, 3, np.int32), (0.0006, 0))
    window = options("TransposeConv", strideH=strides[0], strideW=strides[1], padding=padding)
    m.op("TRANSPOSE_CONV", [m.constant(shape), weights, x, bias], m.tensor(shape, "int8", (0.2, 1)), window)
    on_npu(equals_micro(m.content()))


def test_a_padding_value_that_is_computed():
    m = Model()
    x, fill = m.input((1, 3, 4, 2), "int8", A), m.input((), "int8", A)
    m.op("PADV2", [x, m.constant([[0, 0], [1, 0], [2, 1], [0, 3]]), fill], m.tensor((1, 4, 7, 5), "int8", A))
    on_npu(equals_micro(m.content()))


@pytest.mark.parametrize("kind", ["AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_kernels_that_need_no_scale(kind):
    m = Model()
    x, result = m.input((1, 6, 6, 8), "int8"), m.tensor((1, 3, 3, 8), "int8")
    if "POOL" in kind:
        m.op(kind, [x], result, options("Pool2D", **POOL | {"fusedActivationFunction": 0}))
    else:
        m.op(kind, [x, m.constant([3, 3])], result, options(kind.title().replace("_", ""), alignCorners=True))
    equals_micro(m.content())


def test_plain_integers_are_not_judged_by_kernels_that_want_scales():
    m = Model()
    m.op("RELU", [m.input((3, 9), "int8")], m.tensor((3, 9), "int8"))
    assert fault_in(parse(m.content()).operations[0])
    (x,) = inputs = [random_array(RNG, (3, 9), "int8")]
    assert not run_tflite_micro(m.content(), inputs)[0].any()
    np.testing.assert_array_equal(Executor(read_tflite(m.content(), {})).run_raw(inputs)[0], x.clip(0))


def test_a_fused_tanh_is_left_out_as_the_kernels_do_but_with_a_warning(tmp_path):
    m, fused = Model(), options("Add", fusedActivationFunction=schema.ActivationFunctionType.TANH)
    m.op("ADD", [m.input((3, 9), "int8", A), m.input((3, 9), "int8", A)], m.tensor((3, 9), "int8", B), fused)
    equals_micro(content := m.content())
    (tmp_path / "m.tflite").write_bytes(content)
    report = npuc.compile(tmp_path / "m.tflite", output=tmp_path / "m.npu").report
    assert any(warning.startswith("Skipped activation: 't2'") for warning in report["warnings"])


POOL = {"strideH": 2, "strideW": 2, "filterHeight": 2, "filterWidth": 2, "fusedActivationFunction": RELU}


@pytest.mark.parametrize(
    ("kind", "constant", "shape", "settings"),
    [
        ("RESHAPE", [4, 12], (4, 12), None),
        ("TRANSPOSE", [0, 3, 1, 2], (1, 3, 4, 4), None),
        ("PAD", [[0, 0], [1, 0], [0, 1], [0, 0]], (1, 5, 5, 3), None),
        ("MAX_POOL_2D", None, (1, 2, 2, 3), options("Pool2D", **POOL)),
        ("AVERAGE_POOL_2D", None, (1, 2, 2, 3), options("Pool2D", **POOL)),
        ("MINIMUM", "input", (1, 4, 4, 3), None),
        ("PACK", "input", (2, 1, 4, 4, 3), options("Pack", valuesCount=2)),
    ],
)
def test_kernels_that_copy_whatever_the_scales_are(kind, constant, shape, settings):
    m = Model()
    operands = [m.input((1, 4, 4, 3), "int8", A)]
    if constant:
        operands += [m.input((1, 4, 4, 3), "int8", (0.1, 9)) if constant == "input" else m.constant(constant)]
    copied = m.op(kind, operands, m.tensor(shape, "int8", (0.0300005, 4) if "POOL" in kind else B), settings)
    m.op("TANH", [copied], m.tensor(shape, "int8", (1 / 128, 0)))
    exports_exactly(graph := equals_micro(m.content()))
    on_npu(graph)


def test_a_zero_state_with_the_scale_0():
    m = Model()
    x, zeros = m.input((1, 9), "int16", (2**-15, 0)), m.constant(np.zeros((1, 9), np.int16), (0.0, 0))
    kept = m.op("MUL", [x, zeros], m.tensor((1, 9), "int16", (3.6e-43, 0)), options("Mul"))
    m.op("ADD", [kept, x], m.tensor((1, 9), "int16", (2e-5, 0)), options("Add"))
    on_npu(equals_micro(m.content()))


def test_int4_weights_in_a_buffer_that_is_too_long():
    m = Model()
    weights = m.constant(random_array(RNG, (16,), "int8"), (0.1, 0))
    m.graph.tensors[weights].shape, m.graph.tensors[weights].type = [3, 7], schema.TensorType.INT4
    operands = [m.input((2, 7), "int8", A), weights, -1]
    m.op("FULLY_CONNECTED", operands, m.tensor((2, 3), "int8", B), options("FullyConnected"))
    equals_micro(m.content())


def test_a_softmax_whose_scale_is_only_near_the_kernels():
    m = Model()
    shares = m.tensor((3, 5), "int16", (1 / 65535, -32768))
    m.op("SOFTMAX", [m.input((3, 5), "int8", A)], shares, options("Softmax", beta=1.0))
    m.op("QUANTIZE", [shares], m.tensor((3, 5), "int32", (1 / 32767, 0)))
    equals_micro(m.content())


def test_integers_that_are_cast_only_to_be_quantized():
    m = Model()
    real = m.op("CAST", [m.input((4, 9), "int16")], m.tensor((4, 9)))
    m.op("QUANTIZE", [real], m.tensor((4, 9), "int8", (256.0, 3)))
    assert not any(x.dtype.is_float for x in equals_micro(m.content()).nodes)


@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, True)])
def test_a_cumulative_sum_of_integers(exclusive, reverse):
    m = Model()
    operands = [m.input((3, 9, 5), "int8", A), m.constant(np.array(1, np.int32))]
    m.op(
        "CUMSUM",
        operands,
        m.tensor((3, 9, 5), "int8", (0.11, 3)),
        options("Cumsum", exclusive=exclusive, reverse=reverse),
    )
    Built(equals_micro(m.content()), effort="quick").proved()


def test_a_cast_takes_the_stored_integers_and_a_tanh_its_own_steps():
    m = Model()
    wide = m.op("CAST", [m.input((3, 9), "int8", A)], m.tensor((3, 9), "int16", (2**-6, 0)))
    m.op("TANH", [wide], m.tensor((3, 9), "int16", (1 / 32767, 0)))
    Built(equals_micro(m.content()), effort="quick").proved()


def test_the_index_arithmetic_of_a_keypoint_head_is_exported():
    """TFLite Micro cannot run its source, whose FLOOR_MOD takes integers."""
    m, shape = Model(), (40, 2)
    places = m.op("FLOOR_MOD", [m.input(shape, "int32"), m.constant([[7, 5]])], m.tensor(shape, "int32"))
    found = m.op("GATHER_ND", [m.input((7, 5, 3), "int8", A), places], m.tensor((40, 3), "int8", A))
    real = m.op("CAST", [places], m.tensor(shape))
    scaled = m.op("QUANTIZE", [real], m.tensor(shape, "int8", (0.4, -9)))
    exports_exactly(optimize(read_tflite(m.content(places, found, scaled), {})))


def test_reduce_all():
    m = Model()
    x, least = m.input((40, 2), "int8", A), m.constant(np.int8([[-50]]), A)
    above = m.op("GREATER", [x, least], m.tensor((40, 2), "bool"))
    m.op("REDUCE_ALL", [above, m.constant([1])], m.tensor((40,), "bool"), options("Reducer"))
    equals_micro(m.content())


@pytest.mark.corpus
@pytest.mark.parametrize(
    "name",
    ["models/person_detect", "models/speaker_id", "cases/dense_runtime_weights", "cases/long_constant"],
)
def test_files_from_the_field(shared, name):
    equals_micro((shared / f"field/{name}.tflite").read_bytes())


@pytest.mark.corpus
@pytest.mark.parametrize("last", ["tensor_5", "tensor_32"])
def test_a_keyword_spotter_of_svdf_layers(shared, last):
    """Its weights are scrambled, so its own output hardly varies."""
    content = (shared / "field/models/keyword_svdf.tflite").read_bytes()
    equals_micro(select(content, Selection(outputs=(last,))), calls=40)
