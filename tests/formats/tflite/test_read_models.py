"""Whole files: names, open sizes, compiled models, and what is refused."""

import numpy as np
import pytest

from npuc.errors import InputError
from npuc.formats.tflite.reader import read_placed, read_tflite
from npuc.formats.tflite.reference import TfliteReference
from npuc.ir import DType
from npuc.lower import Executor
from npuc.ops import RELU, Clamp, Slice
from tests.formats.tflite.handmade import Model, options, random_array

RNG_SEED = 7
QUANT = (0.05, 3)


def assert_matches_litert(content, input_shapes=None):
    graph = read_tflite(content, input_shapes or {})
    rng = np.random.default_rng(RNG_SEED)
    feed = {port.name: random_array(rng, port.type.shape, "float32") for port in graph.interface.inputs}
    got, wanted = Executor(graph).run(feed), TfliteReference(content, graph.interface).run(feed)
    assert list(got) == list(wanted)
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], atol=1e-5, strict=True)
    return graph


def flattener(signature):
    """Reshapes to [batch, the product of the other sizes], working both out at run time."""
    m = Model()
    x = m.input([abs(size) for size in signature], name="image", signature=signature)
    shape = m.op("SHAPE", [x], m.tensor([3], "int32"), options("Shape", outType=2))
    bounds = [m.constant([n]) for n in (0, 1, 1)]
    batch = m.op(
        "STRIDED_SLICE", [shape, *bounds], m.tensor([], "int32"), options("StridedSlice", shrinkAxisMask=1)
    )
    rest = m.op("GATHER", [shape, m.constant([1, 2])], m.tensor([2], "int32"), options("Gather"))
    size = m.op("REDUCE_PROD", [rest, m.constant([0])], m.tensor([], "int32"), options("Reducer"))
    target = m.op("PACK", [batch, size], m.tensor([2], "int32"), options("Pack", valuesCount=2))
    m.op("RESHAPE", [x, target], m.tensor([1, 1], name="flat", signature=[-1, -1]))
    return m.content()


def test_a_dynamic_batch_is_one_and_shape_arithmetic_folds():
    (node,) = assert_matches_litert(flattener([-1, 4, 5])).nodes
    assert (node.name, node.sources, node.shape) == ("flat", ("flat",), (1, 20))


def test_open_sizes_come_from_input_shapes():
    assert assert_matches_litert(flattener([-1, -1, 5]), {"image": (2, 7, 5)}).outputs[0].shape == (2, 35)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, r"--input-shape image=1,\?,5"),
        ({"imag": (1, 2, 5)}, "Did you mean 'image'"),
        ({"image": (1, 2, 6)}, r"cannot have the shape \[1, 2, 6\]"),
        ({"image": (1, 2)}, "cannot have the shape"),
    ],
)
def test_bad_input_shapes(given, message):
    with pytest.raises(InputError, match=message):
        read_tflite(flattener([-1, -1, 5]), given)


def test_ellipsis_and_new_axis():
    m = Model()
    bounds = [m.constant(v) for v in ([0, 0, 1], [0, 0, 3], [1, 1, 1])]
    chosen = options("StridedSlice", newAxisMask=1, ellipsisMask=2)
    m.op("STRIDED_SLICE", [m.input([4, 4, 4]), *bounds], m.tensor([1, 4, 4, 2]), chosen)
    assert_matches_litert(m.content())


def test_ports_keep_names_order_and_types():
    m = Model()
    a, b = m.input([8], "uint8", (0.05, 131), name="z"), m.input([8], name="a")
    first = m.op("QUANTIZE", [a], m.tensor([8], "int8", QUANT, name="y"))
    second = m.op("RESHAPE", [b, m.constant([8])], m.tensor([8], name="unchanged"))
    interface = read_tflite(m.content(second, first), {}).interface
    ports = [(port.name, port.type.dtype) for port in (*interface.inputs, *interface.outputs)]
    assert ports == [("z", "uint8"), ("a", "float32"), ("unchanged", "float32"), ("y", "int8")]


def test_the_reference_quantizes_real_inputs_and_is_quiet(capfd):
    m = Model()
    m.op("RELU", [m.input([3], "int8", QUANT, name="x")], m.tensor([3], "int8", QUANT, name="y"))
    reference = TfliteReference(m.content(), read_tflite(m.content(), {}).interface)
    for given in (np.float32([-1, 0.26, 99]), np.int8([-17, 8, 127])):
        np.testing.assert_allclose(
            reference.run({"x": given})["y"], np.float32([0, 0.25, 6.2]), 1e-6, strict=True
        )
    assert reference.name.startswith("LiteRT ")
    assert capfd.readouterr().err == ""


def test_float16_weights_become_float():
    m = Model()
    stored = m.constant(random_array(np.random.default_rng(RNG_SEED), (3, 5), "float16"))
    weights = m.op("DEQUANTIZE", [stored], m.tensor([3, 5]))
    m.op("FULLY_CONNECTED", [m.input([2, 5]), weights, -1], m.tensor([2, 3]), options("FullyConnected"))
    assert len(assert_matches_litert(m.content()).nodes) == 1


def test_hybrid_weights_mean_their_real_values():
    m = Model()
    weights = m.constant(np.int8([[1, 2], [3, 4]]), ([0.5, 2.0], 0, 0))
    m.op("FULLY_CONNECTED", [m.input([1, 2]), weights], m.tensor([1, 2]), options("FullyConnected"))
    read = read_tflite(m.content(), {}).nodes[0].inputs[1]
    assert read.type.dequantize(read.array).tolist() == [[0.5, 1], [6, 8]]


def test_everything_unsupported_is_listed_at_once():
    m = Model()
    x = m.op("Mystery", [m.input([2, 2])], m.tensor([2, 2], name="one"))
    x = m.op("RELU", [x], m.tensor([2, 2], name="fine"))
    x = m.op("ADD", [x, x], m.tensor([2, 2], name="two"), options("Add", fusedActivationFunction=9))
    weights = m.constant(np.eye(2, dtype=np.float32))
    x = m.op(
        "FULLY_CONNECTED",
        [x, weights],
        m.tensor([2, 2], name="three"),
        options("FullyConnected", weightsFormat=1),
    )
    m.op("Mystery", [x], m.tensor([2, 2], name="four"))
    with pytest.raises(InputError) as caught:
        read_tflite(m.content(), {})
    assert str(caught.value).splitlines()[1:-2] == [
        "  custom operator Mystery: 'one', 'four'",
        "  ADD with fusedActivationFunction = ActivationFunctionType 9: 'two'",
        "  FULLY_CONNECTED with weightsFormat = 1: 'three'",
    ]


@pytest.mark.parametrize("content", [b"", b"not a model at all", b"\xff\xff\xff\x7fTFL3"])
def test_other_files_are_refused(content):
    with pytest.raises(InputError):
        read_tflite(content, {})


def small_network():
    m = Model()
    weights = m.constant(np.ones((2, 1, 1, 2), np.int8), ([0.1, 0.2], 0, 0))
    x, chosen = m.input([1, 2, 2, 2], "int8", QUANT), options("Conv2D", strideH=1, strideW=1)
    x = m.op("CONV_2D", [x, weights, m.constant([1, 2])], m.tensor([1, 2, 2, 2], "int8", QUANT), chosen)
    m.op("MEAN", [x, m.constant([1, 2])], m.tensor([1, 2], "int8", QUANT), options("Reducer"))
    return m.content()


def compiled(fast=None, product=0):
    """An NPU call, a reshape that changes nothing, then a custom operator."""
    m = Model()
    payload = m.constant(np.array([0x31504F43, 0x00100001, product << 28], "<u4").view(np.uint8))
    scratch, x = m.tensor([256], "uint8"), m.input([8], "int8", QUANT, name="x")
    fast = scratch if fast is None else m.tensor([fast], "uint8")
    results = [m.tensor([4], "int8", QUANT, name=name) for name in ("a", "b")]
    a, b = m.op("ethos-u", [payload, m.tensor([0], "uint8"), scratch, fast, x], results)
    moved = m.op("RESHAPE", [a, m.constant([4])], m.tensor([4], "int8", QUANT, name="moved"))
    y = m.op("Hidden", [moved], m.tensor([4], "int8", QUANT, name="y"))
    m.plan({scratch: 0, fast: 0, x: 16, a: 32, b: 48, moved: 64})
    return m.content(y, b)


STAND_INS = {"Hidden": lambda b, inputs: b.add(Clamp(bounds=RELU), *inputs)}


@pytest.mark.parametrize(
    "content", [small_network(), flattener([-1, 4, 5]), compiled()], ids=["int8", "shapes", "npu"]
)
def test_damage_is_an_input_error_or_harmless(content):
    rng = np.random.default_rng(RNG_SEED)
    refused = 0
    for position in range(len(content)):
        changed = bytearray(content)
        changed[position] = rng.choice([0, 1, 2, 5, 128, 255])
        for damaged in (bytes(changed), content[:position]):
            try:
                read_placed(damaged, STAND_INS)
            except InputError:
                refused += 1
    assert refused > len(content)


def test_a_compiled_model_keeps_its_offsets():
    placed = read_placed(compiled(), STAND_INS)
    assert {node.name: at for node, at in placed.offsets.items()} == {"x": 16, "a": 32, "b": 48, "moved": 64}
    call, _, _, moved, y = placed.graph.nodes
    assert (call.op.scratch_bytes, call.inputs[0].dtype) == (256, DType.UINT8)
    assert isinstance(moved.op, Slice)
    assert (y.name, y.op) == ("y", Clamp(bounds=RELU))


@pytest.mark.parametrize(
    ("fast", "product", "wanted"), [(None, 1, None), (256, 0, None), (256, 1, 256), (64, 1, 64)]
)
def test_fast_scratch(fast, product, wanted):
    assert read_placed(compiled(fast, product), STAND_INS).graph.nodes[0].op.fast_bytes == wanted


def test_a_compiled_model_is_not_a_source():
    with pytest.raises(InputError, match="already compiled"):
        read_tflite(compiled(), {})
