"""Caches that are written at a position which arrives as data, and the masks that go with them."""

import numpy as np
import pytest

import npuc
from npuc.errors import InputError
from npuc.formats.onnx import read_onnx
from npuc.formats.tflite.reader import read_tflite
from npuc.lower import Executor
from npuc.passes import optimize
from tests.formats.tflite.handmade import Model, options
from tests.oracles import run_litert, run_tflite_micro
from tests.text_models import Compiled, normal, onnxruntime_outputs, saved

LENGTH = 8
WRITES = {
    "ScatterND": """
        at = Unsqueeze(pos, last)
        front = Transpose<perm=[2, 0, 1, 3]>(past)
        rows = Transpose<perm=[2, 0, 1, 3]>(row)
        written = ScatterND(front, at, rows)
        present = Transpose<perm=[1, 2, 0, 3]>(written)""",
    "ScatterElements": """
        at = Expand(pos, row_shape)
        present = ScatterElements<axis=2>(past, at, row)""",
    "TensorScatter": "present = TensorScatter(past, row, pos)",
    "Where": """
        here = Equal(count, pos)
        column = Unsqueeze(here, last)
        present = Where(column, row, past)""",
}


def decoder(folder, write, length=LENGTH):
    """Four heads of queries attend to two of keys."""
    text = f"""step (float[1, 8] x, int64[1] pos, float[1, 2, {length}, 4] past)
            => (float[1, 4, 1, 4] y, float[1, 2, {length}, 4] present) {{
        flat_row = MatMul(x, keys)
        row = Reshape(flat_row, row_shape)
        flat_query = MatMul(x, queries)
        query = Reshape(flat_query, query_shape)
        {WRITES[write]}
        earlier = LessOrEqual(count, pos)
        mask = Unsqueeze(earlier, first)
        y = Attention(query, present, present, mask)
    }}"""
    shapes = {"row_shape": [1, 2, 1, 4], "query_shape": [1, 4, 1, 4], "first": [0], "last": [-1]}
    return saved(folder, text, 24, keys=(8, 8), queries=(8, 16), count=np.arange(length), **shapes)


def stream(folder, write="ScatterND", length=LENGTH, **options):
    data = {"x": normal(24, 8), "pos": np.arange(24) % LENGTH}
    return Compiled(decoder(folder, write, length), data, state={"present": "past"}, **options)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return stream(tmp_path_factory.mktemp("decoder"))


@pytest.mark.parametrize("write", WRITES)
def test_every_spelling_is_one_step_in_place_and_the_mask_is_the_npus(tmp_path, write):
    built = stream(tmp_path, write)
    assert [x for x in built.kernels if x != "npu"] == ["scatter"]
    assert built.sqnr_db("y") > 27
    assert built.artifact.program.inputs[1].type.dtype == "int32"
    assert not [x for x in built.report["warnings"] if "zero width" in x]


@pytest.mark.parametrize("options", [{"target": "cpu"}, {"codegen": "vela"}, {"precision": "int16"}], ids=str)
def test_every_engine_agrees(tmp_path, options):
    built = stream(tmp_path, **options)
    assert built.sqnr_db("y") > 27
    built.assert_engines_agree(LENGTH + 2)


def test_a_cache_takes_its_room_once_and_is_never_copied(tmp_path):
    text = """step (float[1, 1, 64] x, int64[1] pos, float[1, 512, 64] past)
            => (float[1, 1, 64] y, float[1, 512, 64] present) {
        present = TensorScatter(past, x, pos)
        y = Gather<axis=1>(present, pos)
    }"""
    data = {"x": normal(16, 1, 64), "pos": np.arange(16)}
    for target in ("ethos-u55-128", "cortex-m55"):
        built = Compiled(saved(tmp_path, text, 24), data, state={"present": "past"}, target=target)
        assert built.kernels == ["scatter", "gather"]
        assert built.artifact.program.arena_bytes < 512 * 64 + 256


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_the_old_value_survives_where_it_is_still_read(tmp_path, target):
    text = """step (float[1, 1, 4] x, int64[1] pos, float[1, 8, 4] past)
            => (float[1, 8, 4] change, float[1, 8, 4] present) {
        present = TensorScatter(past, x, pos)
        change = Sub(present, past)
    }"""
    data = {"x": normal(16, 1, 4), "pos": np.arange(16) % 5}
    built = Compiled(saved(tmp_path, text, 24), data, state={"present": "past"}, target=target)
    assert built.sqnr_db("change") > 30
    built.assert_engines_agree()


@pytest.mark.parametrize("engine", ["executor", "numpy", "c"])
def test_a_position_out_of_range_is_an_error_and_loses_nothing(built, engine):
    session, untroubled = (npuc.load(built.path, engine=engine) for _ in range(2))
    for position, x in enumerate(normal(3, 8)):
        with pytest.raises(InputError, match="out of range"):
            session.run({"x": -x, "pos": LENGTH})
        np.testing.assert_equal(*(each.run({"x": x, "pos": position}) for each in (session, untroubled)))


def test_a_session_carries_its_state_until_it_is_reset(built):
    session, rows = npuc.load(built.path), normal(24, 8)
    assert session.inputs == {"x": (1, 8), "pos": (1,)}
    stepped = [session.run({"x": x, "pos": i % LENGTH}) for i, x in enumerate(rows)]
    assert list(stepped[0]) == ["y"]
    np.testing.assert_array_equal(
        np.concatenate([x["y"] for x in stepped]), npuc.run(built.path, built.data)["y"]
    )
    session.reset()
    late = {"x": rows[0], "pos": 3}
    np.testing.assert_equal(session.run(late), npuc.load(built.path).run(late))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": np.zeros(8)}, "'pos' is missing"),
        ({"x": np.zeros(8), "poss": 0}, "Did you mean 'pos'"),
        ({"x": np.zeros(7), "pos": 0}, r"shape \[7\]. Give \[1, 8\]"),
        ({"x": np.zeros(8), "pos": 0.5}, "its type, int64, cannot"),
        ({"x": np.zeros(8), "pos": 2**32}, "is int32 on the device"),
        ({"x": np.full(8, np.nan), "pos": 0}, "finite numbers"),
        ([0, 1], "as a dict"),
    ],
)
def test_a_session_names_what_is_wrong_with_its_inputs(built, inputs, message):
    with pytest.raises(InputError, match=message):
        npuc.load(built.path).run(inputs)


def test_the_exports_compute_the_same(built, tmp_path):
    executor = Executor(built.artifact.graph)
    feed = {"x": normal(1, 8), "pos": np.array([5]), "past": normal(1, 2, LENGTH, 4)}
    inputs = executor.to_device(feed)
    tflite = npuc.export(built.path, "tflite", tmp_path / "q.tflite").read_bytes()
    np.testing.assert_equal(run_tflite_micro(tflite, inputs), executor.run_raw(inputs))
    exported = onnxruntime_outputs(npuc.export(built.path, "onnx", tmp_path / "q.onnx"), feed)
    for name, values in executor.run(feed).items():
        np.testing.assert_allclose(exported[name], values, atol=0.1)
    assert built.path.with_suffix(".ethosu.tflite").exists()


@pytest.mark.parametrize(
    ("body", "at"),
    [
        ("y = ScatterND(x, at, rows)", [[2, 1], [0, -1]]),
        ("y = ScatterElements<axis=1>(x, at, slab)", np.arange(20).reshape(4, 1, 5) % 6 - 3),
        ('y = TensorScatter<mode="circular">(x, pair, at)', [2, 0, 7, 1]),
        ("end = Add(at, two) y = Slice(x, at, end, last)", [3]),
        ("end = Add(two, at) i = Range(at, end, one) y = Gather(x, i)", 1),
    ],
)
def test_indices_that_arrive_as_data(tmp_path, body, at):
    at = np.array(at)
    sizes = f"[{', '.join(map(str, at.shape))}]" if at.ndim else ""
    text = f"g (float[4, 3, 5] x, int64{sizes} at) => (float[] y) {{ {body} }}"
    path = saved(tmp_path, text, 24, rows=(2, 5), slab=(4, 1, 5), pair=(4, 2, 5), one=1, two=2, last=[-1])
    feed = {"x": normal(4, 3, 5), "at": at}
    np.testing.assert_equal(
        Executor(optimize(read_onnx(path, {}))).run(feed), onnxruntime_outputs(path, feed)
    )


def test_a_slice_whose_size_depends_on_data_is_refused(tmp_path):
    path = saved(tmp_path, "g (float[9] x, int64[1] at) => (float[] y) { y = Slice(x, at, end) }", end=[9])
    with pytest.raises(InputError, match="size depends on data"):
        read_onnx(path, {})


@pytest.mark.parametrize("kind", ["DYNAMIC_UPDATE_SLICE", "SLICE", "STRIDED_SLICE"])
def test_tflite_starts_that_arrive_as_data(kind):
    m, quant = Model(), (0.1, 3)
    x, start = m.input((2, 6, 5), "int8", quant), m.input((3,), "int32")
    if kind == "DYNAMIC_UPDATE_SLICE":
        m.op(
            kind,
            [x, m.constant(np.arange(12, dtype=np.int8).reshape(2, 2, 3), quant), start],
            m.tensor((2, 6, 5), "int8", quant),
        )
    elif kind == "SLICE":
        m.op(kind, [x, start, m.constant([2, 2, 3])], m.tensor((2, 2, 3), "int8", quant))
    else:
        end = m.op("ADD", [start, m.constant([1, 1, 3])], m.tensor((3,), "int32"), options("Add"))
        how = options("StridedSlice", beginMask=1, endMask=1, shrinkAxisMask=2)
        m.op(kind, [x, start, end, m.constant([1, 1, 2])], m.tensor((2, 2), "int8", quant), how)
    executor = Executor(optimize(read_tflite(m.content(), {})))
    inputs = [np.arange(-30, 30, dtype=np.int8).reshape(2, 6, 5), np.array([0, 3, 1], np.int32)]
    np.testing.assert_equal(executor.run_raw(inputs), run_litert(m.content(), inputs))
    with pytest.raises(InputError, match="out of range"):
        executor.run_raw([inputs[0], np.array([0, 6, 1], np.int32)])


MASKS = {
    "padding": "seen = Cast<to=9>(m)",
    "later": "seen = Greater(m, count)",
    "not later": "later = Less(count, m) seen = Not(later)",
    "either": "a = GreaterOrEqual(m, count) b = Equal(m, zero) seen = Or(a, b)",
    "both": "a = LessOrEqual(m, count) seen = And(a, pattern)",
}


@pytest.mark.parametrize("mask", MASKS)
def test_masks_made_from_integers_run_on_the_npu(tmp_path, mask):
    text = f"""g (float[1, 6] x, int64[1, 6] m) => (float[1, 6] y, float[1, 6] kept) {{
        {MASKS[mask]}
        scores = Where(seen, x, lowest)
        y = Softmax(scores)
        kept = Cast<to=1>(seen)
    }}"""
    constants = {
        "count": np.arange(6) - 2,
        "zero": 0,
        "pattern": np.arange(6) != 2,
        "lowest": np.float32(-1e9),
    }
    m = np.random.default_rng(0).integers(-4, 5, (16, 6))
    m[:, 0], m[:, 5], m[3, 1], m[4, 1] = 1, 1, 2**31 - 1, -(2**31)
    built = Compiled(saved(tmp_path, text, **constants), {"x": normal(16, 6), "m": m})
    assert built.kernels == ["npu"]
    assert built.sqnr_db("y") > 30
    expected = [onnxruntime_outputs(built.model, {"x": normal(1, 6), "m": row[None]})["kept"][0] for row in m]
    np.testing.assert_allclose(npuc.run(built.path, built.data)["kept"], expected, atol=1e-6)


def test_attention_gives_zeros_for_a_row_that_is_wholly_masked(tmp_path):
    text = """g (float[1, 2, 3, 4] q, int64[3, 3] m) => (float[] y) {
        seen = Cast<to=9>(m)
        y = Attention(q, q, q, seen)
    }"""
    path = saved(tmp_path, text, 23)
    feed = {"q": normal(1, 2, 3, 4), "m": np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]])}
    got = Executor(optimize(read_onnx(path, {}))).run(feed)["y"]
    assert not got[:, :, 1].any()
    np.testing.assert_allclose(got[:, :, ::2], onnxruntime_outputs(path, feed)["y"][:, :, ::2], atol=1e-5)


MASKINGS = {
    "added": "mask = Where(seen, zero, lowest) x = Add(scores, mask)",
    "filled": "x = Where(seen, scores, lowest)",
    "causal": "x = Where(triangle, scores, lowest)",
    "none": "x = Identity(scores)",
}
GUARDS = {
    "decomposed": """hidden = Equal(x, lowest) shown = Not(hidden) ones = Cast<to=1>(shown)
        top = ReduceMax(ones, last) some = Greater(top, half) none = Not(some)
        y = Where(none, zero, shares)""",
    "exported": "none = IsNaN(shares) y = Where(none, zero, shares)",
}


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("masking", MASKINGS)
def test_pytorchs_guarded_softmax_quantizes_and_gives_zeros_for_a_hidden_row(tmp_path, masking, guard):
    text = f"""g (float[2, 3, 3] scores, int64[3, 3] m) => (float[2, 3, 3] y) {{
        seen = Cast<to=9>(m) {MASKINGS[masking]} shares = Softmax(x) {GUARDS[guard]}
    }}"""
    numbers = {"zero": np.float32(0), "half": np.float32(0.5), "lowest": np.float32(-np.inf)}
    path = saved(tmp_path, text, last=[-1], triangle=np.tri(3, dtype=bool), **numbers)
    data = {"scores": normal(8, 2, 3, 3), "m": np.tile([[1, 0, 1], [0, 0, 0], [1, 1, 1]], (8, 1, 1))}
    built = Compiled(path, data)
    assert built.sqnr_db("y") > 30 and set(built.kernels) == {"npu"}


@pytest.mark.parametrize("lowest", [-np.inf, -3e38, -1e4])
@pytest.mark.parametrize(
    "lookup", ["seen = Gather(triangle, pos) mask = Where(seen, zero, lowest)", "mask = Gather(terms, pos)"]
)
def test_a_mask_may_be_the_row_of_a_table_at_the_position(tmp_path, lookup, lowest):
    text = f"""g (float[2, 1, 6] scores, int64[1] pos) => (float[2, 1, 6] y) {{
        {lookup} x = Add(scores, mask) y = Softmax(x)
    }}"""
    numbers = {"zero": np.float32(0), "lowest": np.float32(lowest), "triangle": np.tri(6, dtype=bool)}
    numbers["terms"] = np.where(numbers["triangle"], numbers["zero"], numbers["lowest"])
    built = Compiled(
        saved(tmp_path, text, **numbers), {"scores": normal(12, 2, 1, 6), "pos": np.arange(12) % 6}
    )
    assert built.sqnr_db("y") > 30 and [x for x in built.kernels if x != "npu"] == ["gather"]
    assert built.path.with_suffix(".ethosu.tflite").exists()


@pytest.mark.parametrize(("bits", "zeros"), [(4, ""), (4, "packed"), (4, "real"), (8, "packed"), (2, "")])
def test_matmul_n_bits(tmp_path, bits, zeros):
    rng, operands = np.random.default_rng(bits), f"x, levels, scales, {zeros}".rstrip(", ")
    text = f"""g (float[2, 40] x) => (float[2, 5] y) {{
        y = com.microsoft.MatMulNBits<K=40, N=5, bits={bits}, block_size=16>({operands})
    }}"""
    path = saved(
        tmp_path,
        text,
        levels=rng.integers(0, 256, (5, 3, 2 * bits), np.uint8),
        scales=normal(5, 3),
        packed=rng.integers(0, 256, (5, -(-3 * bits // 8)), np.uint8),
        real=normal(5, 3) + 7,
    )
    feed = {"x": normal(2, 40)}
    expected = onnxruntime_outputs(path, feed)["y"]
    np.testing.assert_allclose(
        Executor(read_onnx(path, {})).run(feed)["y"], expected, atol=1e-5 * np.ptp(expected)
    )
