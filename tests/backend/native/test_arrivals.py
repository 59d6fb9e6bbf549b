"""An input that arrives in rows."""

import numpy as np
import pytest

import npuc
from npuc import ops
from npuc.artifact import CpuStep
from npuc.artifact.encoding import decode_program, encode_program
from npuc.errors import InputError
from npuc.files.cache import cache_folder
from npuc.formats.tflite.writer import write_tflite
from npuc.ir import DType
from npuc.lower import Executor
from npuc.ops import Window
from npuc.runtime.engine import CMachine
from tests.backend.native.graphs import Maker
from tests.backend.native.harness import Built, on_npu
from tests.firmware.projects import WITH_DRIVER, cmake, export, run_with_npu
from tests.random_graphs import random_inputs


def camera_model(dtype=DType.INT8):
    m = Maker(dtype)
    frame = m.input((1, 45, 32, 3))
    x = m.convolved(frame, 4, Window((3, 3), (2, 2), pads=(1, 0, 1, 1)))
    x = m.convolved(x, 8, Window((3, 3), (2, 2), pads=(1, 0, 1, 1)))
    return m.exactly(m.add(ops.Add(), x, m.input(x.shape)))


@pytest.mark.parametrize(
    ("aim", "target", "dtype"),
    [("memory", "ethos-u55-128", DType.INT8), ("speed", "ethos-u55-32", DType.INT16)],
)
def test_the_frame_never_exists_whole(aim, target, dtype):
    graph = camera_model(dtype)
    program = on_npu(graph, target, aim=aim, stream_input=True).program
    asked = [(x.primitive.first, x.outputs[0].type.shape[0]) for x in program.steps if isinstance(x, CpuStep)]
    assert [row for first, count in asked for row in range(first, first + count)] == list(range(45))
    assert [x.rows is not None and x.rows < 45 for x in program.inputs] == [True, False]
    assert aim == "speed" or program.arena_bytes < graph.inputs[0].type.bytes
    assert decode_program(program.accelerator, encode_program(program)) == program


@pytest.mark.parametrize(("depth", "outputs"), [(2, 32), (8, 8)])
def test_rows_arrive_even_where_that_saves_nothing(depth, outputs):
    m = Maker()
    graph = m.exactly(m.convolved(m.input((1, 8, 8, depth)), outputs))
    program = on_npu(graph, aim="memory", max_slowdown=None, stream_input=True).program
    assert program.inputs[0].rows < 8


def test_the_c_runtime_asks_for_the_rows():
    graph = camera_model()
    machine = CMachine(Built(graph, aim="memory", effort="quick", stream_input=True).program, cache_folder())
    inputs = random_inputs(graph, 0)
    np.testing.assert_array_equal(machine.run(inputs), Executor(graph).run_raw(inputs))


def test_a_build_is_checked_and_passes_its_self_test(tmp_path):
    (tmp_path / "m.tflite").write_bytes(write_tflite(camera_model()))
    sets = ["schedule.stream_input=on", "schedule.effort=quick"]
    result = npuc.compile(tmp_path / "m.tflite", output=tmp_path / "m.npu", goal="memory", sets=sets)
    assert result.report["inputs"][0]["tensors"][0]["shape"] == [1, 45, 32, 3]
    assert any("in rows" in warning for warning in result.report["warnings"])
    status, _, calls = run_with_npu(
        cmake(export(tmp_path / "m.npu", tmp_path / "c"), WITH_DRIVER) / "self_test"
    )
    assert status == 0 and calls > 2


def test_what_cannot_be_streamed_says_why():
    with pytest.raises(InputError, match="arena in DRAM"):
        Built(camera_model(), "ethos-u65-256", stream_input=True)
    m = Maker()
    with pytest.raises(InputError, match="all of it at once"):
        Built(m.exactly(m.add(ops.Mean((1, 2)), m.input((1, 9, 9, 8)))), stream_input=True)
