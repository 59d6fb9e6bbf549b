"""Whole builds for a U85, with a dedicated SRAM and with the arena in SRAM."""

import numpy as np
import pytest

import npuc
from npuc.artifact import load_artifact
from npuc.hardware.operations import Compute
from npuc.runtime import decode_streams
from tests.text_models import Compiled, normal, saved

each_memory = pytest.mark.parametrize("target", ["ethos-u85-256", "alif-e8"])

LAYERS = """g (float[1, 16] x) => (float[1, 8] y) {
    wide = MatMul(x, first) bent = Tanh(wide) narrow = MatMul(bent, second) y = Relu(narrow)
}"""


def two_layers(folder, *sets, **options):
    return Compiled(
        saved(folder, LAYERS, first=(16, 32), second=(32, 8)), {"x": normal(64, 16)}, *sets, **options
    )


@each_memory
def test_the_precision_search_mixes_widths(tmp_path, target):
    plain = two_layers(tmp_path, target=target, precision="int8").sqnr_db("y")
    built = two_layers(tmp_path, f"gates.sqnr_db={plain + 2}", target=target)
    layers = built.report["layers"]
    assert built.sqnr_db("y") >= plain + 2 and {x["precision"] for x in layers} == {"int8", "int16"}
    assert built.kernels == ["npu"]
    assert sum(x["estimated_cycles"] for x in layers) == built.report["estimated_cycles"]
    built.assert_engines_agree(2)


@each_memory
def test_a_batch_gives_the_same_results_in_fewer_cycles(tmp_path, target):
    results, cycles = [], []
    for batch in (1, 4):
        built = two_layers(tmp_path, target=target, precision="int8", batch=batch)
        results.append(npuc.run(built.path, built.data)["y"])
        cycles.append(built.report["estimated_cycles"] / batch)
    np.testing.assert_array_equal(*results)
    assert cycles[1] < cycles[0] / 2


@each_memory
def test_a_state_is_updated_in_place(tmp_path, target):
    text = """g (float[1, 1024] x, float[1, 1024] old) => (float[1, 1] y, float[1, 1024] new) {
        faded = Mul(old, decay) new = Add(faded, x) y = MatMul(new, weights)
    }"""
    model = saved(tmp_path, text, decay=np.float32(0.5), weights=(1024, 1))
    built = Compiled(
        model, {"x": normal(8, 1024)}, target=target, precision="int16", goal="memory", state={"new": "old"}
    )
    assert (
        built.kernels == ["npu"]
        and built.report["sram_bytes"] < 3 * built.artifact.graph.inputs[1].type.bytes
    )
    built.assert_engines_agree(3)


def test_a_pruned_float_model_is_still_sparse_after_refinement(tmp_path):
    weights = normal(16, 64, 3, 3) * np.resize(np.float32([1, 0, 0, 1]), (64, 1, 1))
    weights[::2] = np.roll(weights[::2], 1, axis=1)
    model = saved(tmp_path, "g (float[1, 64, 8, 8] x) => (float[] y) { y = Conv(x, w) }", w=weights)
    np.savez(data := tmp_path / "data.npz", x=normal(32, 64, 8, 8).cumsum(1))
    npuc.compile(model, data=data, target="ethos-u85-128", output=tmp_path / "m.npu")
    (stream,) = decode_streams(load_artifact(tmp_path / "m.npu").program).values()
    assert {
        op.weight_format.sparse for op in stream.operations if isinstance(op, Compute) and op.weights
    } == {True}
