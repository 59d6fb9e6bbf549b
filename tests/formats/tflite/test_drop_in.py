"""An .ethosu.tflite that stands in for its source."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime

import npuc
from npuc.errors import InputError
from npuc.formats.tflite.reader import read_tflite
from npuc.formats.tflite.source import parse
from npuc.formats.tflite.writer import Heritage, write_placed
from npuc.lower import Executor
from npuc.lower.feedback import Feedback
from npuc.ops import Placed
from tests.formats.onnx.models import model, node, save
from tests.formats.tflite.handmade import Model, options, random_array
from tests.formats.tflite.test_vela_files import ours_and_micros

Q, RNG = (0.03, 4), np.random.default_rng(0)


def channels_first(m):
    x = m.op("QUANTIZE", [m.input((1, 3, 8, 8))], m.tensor((1, 3, 8, 8), "int8", Q))
    x = m.op("TRANSPOSE", [x, m.constant([0, 2, 3, 1])], m.tensor((1, 8, 8, 3), "int8", Q))
    weights = m.constant(random_array(RNG, (4, 3, 3, 3), "int8"), (0.002, 0))
    operands, window = (
        [x, weights, m.constant([1, 2, 3, 4], (6e-5, 0))],
        options("Conv2D", strideH=1, strideW=1),
    )
    y = m.op("CONV_2D", operands, m.tensor((1, 8, 8, 4), "int8", Q), window)
    m.op("DEQUANTIZE", [y], m.tensor((1, 8, 8, 4)))


def with_resource(m):
    """Its variable starts at values of its own."""
    first, variable = Model(), options("VarHandle", container="", sharedName="sum")
    first.model = m.model
    m.model.subgraphs.append(first.graph)
    first.graph.outputs, start = [], first.constant(np.arange(6, dtype=np.int8)[None], Q)
    first.op(
        "ASSIGN_VARIABLE", [first.op("VAR_HANDLE", [], first.tensor((), "resource"), variable), start], []
    )
    m.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
    handle = m.op("VAR_HANDLE", [], m.tensor((), "resource"), variable)
    before = m.op("READ_VARIABLE", [handle], m.tensor((1, 6), "int8", Q))
    after = m.op(
        "ADD", [before, m.input((1, 6), "int8", (0.01, 0))], m.tensor((1, 6), "int8", Q), options("Add")
    )
    m.op("ASSIGN_VARIABLE", [handle, after], [])
    m.op("TANH", [after], m.tensor((1, 6), "int8", (1 / 128, 0)))


def with_variable_tensor(m):
    x, state = m.input((1, 5), "int8", Q), m.tensor((1, 12), "int16", (0.001, 0))
    m.graph.tensors[state].isVariable = True
    features = m.constant(random_array(RNG, (4, 5), "int8"), (0.003, 0))
    times, bias = m.constant(random_array(RNG, (4, 3), "int16"), (1e-5, 0)), m.constant([0] * 4, (1e-8, 0))
    m.op("SVDF", [x, features, times, bias, state], m.tensor((1, 4), "int8", Q), options("SVDF", rank=1))


def source_of(build):
    build(m := Model())
    m.model.metadata = [schema.MetadataT("SL_PARAMSv1", m._buffer(np.arange(5, dtype=np.uint8)))]
    return m.content()


def ports(content):
    source = parse(content)
    return [[(x.name, x.type) for x in side] for side in (source.inputs, source.outputs)]


def compiled(content, folder, **settings):
    (folder / "source.tflite").write_bytes(content)
    result = npuc.compile(folder / "source.tflite", output=folder / "a.npu", **settings)
    return (folder / "a.ethosu.tflite").read_bytes(), " ".join(result.report["warnings"])


@pytest.mark.parametrize(
    ("build", "codegen"),
    [
        (channels_first, "native"),
        (with_resource, "native"),
        (with_variable_tensor, "native"),
        (with_resource, "vela"),
    ],
)
def test_it_has_the_sources_ports_and_results(build, codegen, tmp_path):
    source = source_of(build)
    drop_in, warnings = compiled(source, tmp_path, drop_in=True, codegen=codegen)
    assert ports(drop_in) == ports(source) and "--drop-in" not in warnings
    kinds = {operation.kind for operation in parse(drop_in).operations}
    # NXP's delegate refuses one beside an `ethos-u` operator.
    assert codegen == "vela" or "RESHAPE" not in kinds
    assert "ethos-u" in kinds and ("VAR_HANDLE" in kinds) == (build is with_resource)
    np.testing.assert_array_equal(*ours_and_micros(source, drop_in, 6, tmp_path))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (channels_first, "is int8[1,8,8,3] channels-last instead of float32[1,3,8,8]"),
        (with_resource, "variables"),
    ],
)
def test_without_it_other_ports_are_named_and_metadata_stays(build, message, tmp_path):
    content, warnings = compiled(source_of(build), tmp_path)
    assert message in warnings and parse(content).metadata["SL_PARAMSv1"] == bytes(range(5))


@pytest.mark.parametrize("initial", [None, (0.0,)])
def test_both_runtimes_themselves_keep_the_state(initial):
    """They have no NPU here, so all the operators are left on the CPU."""
    graph = read_tflite(source_of(with_resource), {})
    graph = replace(graph, states=(replace(graph.states[0], initial=initial or graph.states[0].initial),))
    content = write_placed(Placed(graph, {graph.inputs[1]: 0, graph.outputs[1]: 16}), Heritage({}, True))
    assert any(x.is_variable for x in parse(content).tensors) == bool(initial)
    micro = runtime.Interpreter.from_bytes(content, arena_size=2**16)
    litert = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    executor, feedback = Executor(graph), Feedback.started(graph)
    for x in random_array(RNG, (5, 1, 6), "int8"):
        micro.set_input(x, 0)
        micro.invoke()
        feedback.take(outputs := executor.run_raw(feedback.into([x, x])))
        np.testing.assert_array_equal(micro.get_output(0), outputs[0])
        litert.set_tensor(litert.get_input_details()[0]["index"], x)
        litert.invoke()
        # Its tanh rounds otherwise.
        np.testing.assert_allclose(
            litert.get_tensor(litert.get_output_details()[0]["index"]), outputs[0], atol=1
        )


def test_the_properties_of_an_onnx_source_become_metadata(tmp_path):
    proto = model([node("Relu", ["x"], ["y"])], {"x": (1, 8)}, {})
    onnx.helper.set_model_props(proto, {"names": "Größe", "OfflineMemoryAllocation": "none"})
    npuc.compile(save(proto, tmp_path), output=tmp_path / "a.npu")
    metadata = parse((tmp_path / "a.ethosu.tflite").read_bytes()).metadata
    assert metadata["names"].decode() == "Größe" and metadata["OfflineMemoryAllocation"] != b"none"


def test_settings_that_change_the_ports_are_refused(tmp_path):
    with pytest.raises(InputError, match="batch changes them"):
        compiled(source_of(channels_first), tmp_path, drop_in=True, batch=2)
