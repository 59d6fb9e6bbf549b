"""Files as Vela writes them, with state, and with calls that list no result."""

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime

import npuc
from npuc.backend.vela.driver import run_vela
from npuc.formats.tflite.reader import read_placed
from npuc.formats.tflite.source import parse
from npuc.targets import load_target
from tests.formats.tflite.handmade import Model, random_array


def ours_and_micros(source, compiled, calls, folder):
    """The first output for a stream of inputs, from the compiled file and from its source."""
    (x,) = parse(source).inputs
    stream = random_array(np.random.default_rng(0), (calls, *x.shape), x.element)
    np.save(folder / "data.npy", stream)
    (folder / "m.tflite").write_bytes(compiled)
    micro, expected = runtime.Interpreter.from_bytes(source, arena_size=2**24), []
    for values in stream:
        micro.set_input(values, 0)
        micro.invoke()
        expected.append(micro.get_output(0))
    got = next(iter(npuc.run(folder / "m.tflite", folder / "data.npy", raw=True).values()))
    return got.ravel(), np.ravel(expected)


def test_a_reshape_that_vela_has_dropped_beside_an_operator_on_the_cpu():
    m = Model()
    m.op("CAST", [m.input((3,), "int32")], m.tensor((1, 3)))
    assert read_placed(m.content()).graph.outputs[0].shape == (1, 3)


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("name", "calls"), [("streaming_vad", 20), ("person_shufflenet", 1), ("mnist_lstm", 3)]
)
def test_velas_output_runs_as_its_source_does(shared, tmp_path, name, calls):
    source = (shared / f"field/models/{name}.tflite").read_bytes()
    compiled, _ = run_vela(source, load_target("ethos-u55-128"), "Performance")
    got, expected = ours_and_micros(source, compiled, calls, tmp_path)
    np.testing.assert_array_equal(got, expected)
    assert np.ptp(expected)


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["himax_face", "himax_face_mesh", "himax_kws_transformer", "himax_person"])
def test_vendors_streams_are_listed(shared, npuc_cli, name):
    assert "ethos-u55-64" in npuc_cli("inspect", shared / f"field/vendor/{name}.tflite").stdout
