"""No index out of range reaches a U85's DMA, which would follow it."""

import numpy as np
import pytest

import npuc
from npuc.artifact import CpuStep
from npuc.backend.index_checks import UNCHECKED
from npuc.errors import InputError
from npuc.hardware.operations import Dma
from npuc.primitives.indexed import CheckIndices
from npuc.runtime import decode_streams
from tests.formats.tflite.handmade import Model, options
from tests.text_models import Compiled, normal, saved

U85 = "ethos-u85-256"
CACHE = """step (float[1, 1, 4] x, int64[1] pos, float[1, 1] sum, float[1, 8, 4] past)
        => (float[1, 8, 4] y, float[1, 1] next_sum, float[1, 8, 4] present) {
    next_sum = Add(sum, one)
    present = TensorScatter(past, x, pos)
    y = Mul(present, next_sum)
}"""


def checks(built):
    steps = [x.primitive for x in built.artifact.program.steps if isinstance(x, CpuStep)]
    return [x for x in steps if isinstance(x, CheckIndices)]


def uses_the_dma(built):
    streams = decode_streams(built.artifact.program).values()
    return any(isinstance(op, Dma) and op.is_indexed for stream in streams for op in stream.operations)


def looked_up(folder, body, at):
    text = f"g (float[1, 6, 5] x, int64[{len(at)}] at) => (float[] y) {{ {body} }}"
    model = saved(folder, text, two=2, second=[1])
    return Compiled(model, {"x": normal(4, 6, 5), "at": np.tile(at, (4, 1))}, target=U85)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    model = saved(tmp_path_factory.mktemp("cache"), CACHE, 24, one=np.float32(0.1))
    data = {"x": normal(16, 1, 4), "pos": np.arange(16) % 8}
    return Compiled(model, data, state={"present": "past", "next_sum": "sum"}, target=U85)


@pytest.mark.parametrize("engine", ["numpy", "c"])
def test_a_refused_call_never_starts_the_npu_and_changes_no_state(cache, engine):
    assert cache.kernels == ["check_indices", "npu"] and uses_the_dma(cache)
    session, untroubled = (npuc.load(cache.path, engine=engine) for _ in range(2))
    for position, x in zip((8, 2**31 - 1, -(2**31)), normal(3, 1, 4), strict=True):
        with pytest.raises(InputError, match=r"out of range(: the model takes| in step 0)"):
            session.run({"x": -x, "pos": position})
        np.testing.assert_equal(*(each.run({"x": x, "pos": 7}) for each in (session, untroubled)))


def test_a_runtime_that_leaves_the_check_out_is_warned_of(cache, npuc_cli):
    assert cache.report["cpu_operators"] == []
    assert any("TFLite Micro, nothing checks the indices in 'pos'" in x for x in cache.report["warnings"])
    done = npuc_cli("export", cache.path, "--format", "pte", "-o", "m.pte")
    assert "ExecuTorch, nothing checks the indices in 'pos'" in " ".join(done.output.split())


@pytest.mark.parametrize(
    ("body", "at", "check"),
    [
        ("y = Gather<axis=1>(x, at)", [0, 5, -6], CheckIndices((-6,), (5,))),
        ("end = Add(at, two) y = Slice(x, at, end, second)", [4], CheckIndices((0,), (4,))),
        (
            "i, j = Split<num_outputs=2>(at) r = Gather<axis=1>(x, i) y = Gather<axis=2>(r, j)",
            [5, 4],
            CheckIndices((-6, -5), (5, 4)),
        ),
    ],
)
def test_the_check_lets_just_the_valid_inputs_pass(tmp_path, body, at, check):
    built = looked_up(tmp_path, body, at)
    assert checks(built) == [check] and uses_the_dma(built)
    for engine in ("executor", "numpy", "c"):
        session = npuc.load(built.path, engine=engine)
        for edge, outwards in ((check.lows, -1), (check.highs, 1)):
            inside = np.resize(edge, len(at))
            session.run({"x": normal(1, 6, 5), "at": inside})
            for beyond in inside + outwards * np.eye(len(at), dtype=int):
                with pytest.raises(InputError, match="out of range"):
                    session.run({"x": normal(1, 6, 5), "at": beyond})


def test_vela_is_not_given_a_gather_that_may_leave_its_range(tmp_path):
    m, quant = Model(), (0.1, 3)
    table, rows = m.input((2, 6, 5), "int8", quant), m.input((2, 3), "int32")
    m.op("GATHER", [table, rows], m.tensor((2, 3, 5), "int8", quant), options("Gather", axis=1, batchDims=1))
    (model := tmp_path / "m.tflite").write_bytes(m.content())
    data = {"t0": normal(4, 2, 6, 5), "t1": np.ones((4, 2, 3), np.int32)}
    built = Compiled(model, data, target=U85, codegen="vela")
    assert [x["reason"] for x in built.report["cpu_operators"]] == ["Vela's code would not check its indices"]


def test_indices_that_the_npu_computes_are_left_to_the_cpu(tmp_path):
    built = looked_up(tmp_path, "i = Add(at, at) y = Gather<axis=1>(x, i)", [2])
    assert UNCHECKED in [x["reason"] for x in built.report["cpu_operators"]] and not uses_the_dma(built)


@pytest.mark.parametrize(("axis", "on_npu"), [(1, True), (2, False)])
def test_the_position_of_a_maximum_needs_no_check_where_it_cannot_be_too_large(tmp_path, axis, on_npu):
    """It is one of 6, and selects among 6 or 5."""
    text = f"""g (float[1, 6, 5] x, float[6] s) => (float[] y) {{
        i = ArgMax(s) y = Gather<axis={axis}>(x, i)
    }}"""
    scores = normal(4, 6) - 9 * np.eye(6, dtype=np.float32)[5]
    built = Compiled(saved(tmp_path, text), {"x": normal(4, 6, 5), "s": scores}, target=U85)
    assert uses_the_dma(built) == on_npu and not checks(built)
