"""Branches and loops that data decides, and long loops that stay loops."""

import json
import struct

import numpy as np
import onnx
import pytest

import npuc
from npuc import ops
from npuc.errors import InputError
from npuc.ir import verify
from npuc.ir.json_form import fingerprint
from npuc.ir.regions import regions_in
from npuc.ir.text_form import from_text, to_text
from npuc.lower import Executor
from npuc.passes.regions import unrolled
from tests.formats.onnx.models import save, single
from tests.oracles import run_tflite_micro
from tests.text_models import Compiled, normal, onnxruntime_outputs, saved

ZERO, HALF = np.float32(0), np.float32(0.5)
EARLY_EXIT = """g (float[1, 16] x) => (float[1, 4] y) {
    hidden = MatMul(x, first)
    early = MatMul(hidden, head)
    score = ReduceMean<keepdims=0>(x)
    sure = Greater(score, zero)
    y = If(sure) <
        then_branch = a () => (float[1, 4] out) { out = Identity(early) },
        else_branch = b () => (float[1, 4] out) {
            wide = MatMul(hidden, up)
            on = Relu(wide)
            out = MatMul(on, down)
        }>
}"""
# It halves x until that is small.
SHRINK = """g (float[1, 8] x) => (float[1, 8] y, int64 steps) {{
    y, steps = Loop({count}, yes, x, none) <
        body = b (int64 i, bool on, float[1, 8] v, int64 n) => (bool more, float[1, 8] next, int64 m) {{
            mixed = MatMul(v, mix)
            next = Mul(mixed, half)
            m = Add(n, one)
            size = ReduceMax<keepdims=0>(next)
            large = Greater(size, half)
            {more}
        }}>
}}"""


def early_exit(folder):
    return saved(folder, EARLY_EXIT, first=(16, 16), head=(16, 4), up=(16, 64), down=(64, 4), zero=ZERO)


def shrink(folder, count='""', more="more = Identity(large)"):
    numbers = {"yes": True, "none": 0, "one": 1, "two": 2, "half": HALF}
    return saved(folder, SHRINK.format(count=count, more=more), mix=np.eye(8, dtype=np.float32), **numbers)


def sided(count=24):
    """Every third sample is far above zero on average, and the others far below."""
    return normal(count, 16) + np.where(np.arange(count) % 3, -2, 2)[:, None].astype(np.float32)


def powers():
    """Sample i takes 1 + i % 4 steps, with room to spare."""
    return np.linspace(0.1, 0.7, 8, dtype=np.float32) * 2.0 ** (np.arange(16, dtype=np.float32) % 4)[:, None]


def version(built):
    return struct.unpack_from("<H", built.path.read_bytes(), 8)[0]


@pytest.fixture(scope="module")
def branching(tmp_path_factory):
    folder = tmp_path_factory.mktemp("branch")
    return Compiled(early_exit(folder), {"x": sided()}, "quantize.refine=on", "check.analysis=quick")


def test_the_cpu_decides_and_the_npu_runs_the_body(branching):
    after = branching.kernels[branching.kernels.index("branch") :]
    assert set(after) == {"branch", "copy", "npu"}
    assert branching.sqnr_db("y") > 28
    assert version(branching) == 2
    branching.assert_engines_agree()


def test_the_report_has_the_best_the_mean_and_the_worst_time(branching):
    flow = branching.report["control_flow"]
    assert (flow["calls"], flow["other_path"]) == (24, 0)
    assert flow["mean_ms"] == pytest.approx((flow["best_ms"] + 2 * flow["worst_ms"]) / 3)
    assert (
        flow["best_ms"] < flow["worst_ms"] == pytest.approx(branching.report["estimated_total_ms"], rel=0.02)
    )
    assert any("data decides" in x for x in branching.report["warnings"])


def test_every_command_takes_it(branching, npuc_cli, tmp_path):
    assert "at worst" in npuc_cli("inspect", branching.path, "--disassemble").output
    assert (
        "0 of 24 calls"
        in npuc_cli("verify", branching.path, branching.model, "--data", branching.data).output
    )
    npuc_cli(
        "run",
        branching.path,
        "--data",
        branching.data,
        "-o",
        "y.npz",
        "--trace",
        "t.json",
        "--dump-tensors",
        "d",
    )
    npuc_cli("inspect", branching.model)
    npuc_cli("export", branching.path, "--format", "c", "-o", "c")
    assert (
        "branch"
        in npuc_cli("export", branching.path, "--format", "tflite", "-o", "q.tflite", status=2).output
    )


def test_a_graph_with_regions_reads_back_from_text(branching):
    graph = branching.artifact.graph
    assert fingerprint(from_text(to_text(graph), ops.DIALECT)) == fingerprint(graph)


@pytest.mark.parametrize(
    "options",
    [
        {"codegen": "vela"},
        {"target": "ethos-u65-256"},
        {"target": "cpu", "precision": "int16"},
        {"batch": 2},
        {"opt_level": 0},
    ],
    ids=str,
)
def test_other_targets_and_settings(tmp_path, options):
    built = Compiled(early_exit(tmp_path), {"x": sided(12)}, **options)
    assert built.sqnr_db("y") > 27
    assert built.report["control_flow"]["other_path"] == 0
    built.assert_engines_agree(3)


def test_floats_and_layer_rules_reach_into_a_region(tmp_path):
    assert (
        Compiled(early_exit(tmp_path), {"x": sided(9)}, target="cpu", precision="float32").sqnr_db("y") > 100
    )
    built = Compiled(
        early_exit(tmp_path), {"x": sided(9)}, layers=[{"match": "y/wide", "weight_bits": 3}], no_gate=True
    )
    (branch,) = (x.op for x in built.artifact.graph.nodes if isinstance(x.op, ops.Branch))
    levels = [
        len(np.unique(x.inputs[1].array)) for x in branch.regions[1].nodes if isinstance(x.op, ops.Dense)
    ]
    assert levels[0] <= 8 < levels[1]


def test_a_side_is_calibrated_on_the_samples_that_reach_it(tmp_path):
    text = """g (float[1, 4] x) => (float[1, 4] y) {
        top = ReduceMax<keepdims=0>(x)
        large = Greater(top, bound)
        y = If(large) <
            then_branch = a () => (float[1, 4] out) { out = Tanh(x) },
            else_branch = b () => (float[1, 4] out) { inner = MatMul(x, w) out = Tanh(inner) }>
    }"""
    model, x = saved(tmp_path, text, w=(4, 4), bound=np.float32(5)), np.abs(normal(20, 4))
    x[::2] += 8
    np.savez(tmp_path / "both.npz", x=x)
    npuc.calibrate(model, data=tmp_path / "both.npz", output=tmp_path / "table.json")
    low, high = json.loads((tmp_path / "table.json").read_text())["ranges"]["y/inner"]
    inner = x[1::2] @ onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[0])
    assert (low, high) == pytest.approx((inner.min(), inner.max()))
    warnings = Compiled(model, {"x": x[::2]}, no_gate=True).report["warnings"]
    assert [x for x in warnings if x.startswith("No calibration sample reaches the 'else' side of 'y'")]


def test_the_refinements_work_inside_a_side(tmp_path):
    """Its hidden channels differ a hundredfold in size."""
    gains = np.geomspace(0.1, 10, 64, dtype=np.float32)
    weights = {"up": normal(16, 64) * gains, "down": normal(64, 4) / gains[:, None]}
    model = saved(tmp_path, EARLY_EXIT, first=(16, 16), head=(16, 4), zero=ZERO, **weights)
    plain, refined = (
        Compiled(
            model, {"x": sided(96)}, f"quantize.refine={refine}", target="cpu", precision="int8", no_gate=True
        )
        for refine in ("off", "on")
    )
    assert refined.sqnr_db("y") > plain.sqnr_db("y") + 6


def test_calls_that_take_another_path_are_counted(tmp_path):
    x = sided(12)
    x[:4] = 1e-6
    assert Compiled(early_exit(tmp_path), {"x": x}, no_gate=True).report["control_flow"]["other_path"] == 4


def test_the_sides_share_their_memory_and_keep_images_channels_last(tmp_path):
    side = "() => (float[1, 8, 16, 16] out) {{ wide = Conv(image, {0}) out = Conv(wide, down) }}"
    text = f"""g (float[1, 8, 16, 16] x, bool[1] which) => (float[1, 8, 16, 16] y) {{
        image = Conv(x, first)
        y = If(which) <then_branch = a {side.format("left")}, else_branch = b {side.format("right")}>
    }}"""
    shapes = {"first": (8, 8, 1, 1), "left": (64, 8, 1, 1), "right": (64, 8, 1, 1), "down": (8, 64, 1, 1)}
    data = {"x": normal(8, 8, 16, 16), "which": np.arange(8) % 2 == 0}
    built = Compiled(saved(tmp_path, text, **shapes), data, target="cortex-m55")
    assert "transpose" not in to_text(built.artifact.graph, elide=True)
    assert built.artifact.program.arena_bytes < 2 * 64 * 16 * 16
    assert built.sqnr_db("y") > 27


@pytest.mark.parametrize("options", [{}, {"codegen": "vela"}, {"target": "cpu"}], ids=str)
def test_a_loop_runs_for_as_long_as_its_data_says(tmp_path, options):
    built = Compiled(shrink(tmp_path), {"x": powers()}, "loops.limit=4", **options)
    np.testing.assert_array_equal(npuc.run(built.path, built.data)["steps"], 1 + np.arange(16) % 4)
    assert built.sqnr_db("y") > 22
    built.assert_engines_agree(4)
    flow = built.report["control_flow"]
    assert flow["mean_ms"] == pytest.approx((flow["best_ms"] + flow["worst_ms"]) / 2)
    feed = {"x": powers()[2:3]}
    exported = onnxruntime_outputs(npuc.export(built.path, "onnx", tmp_path / "q.onnx"), feed)
    assert exported["steps"] == 3


def test_a_branch_exports_to_onnx(branching, tmp_path):
    path = npuc.export(branching.path, "onnx", tmp_path / "q.onnx")
    for x in sided(2):
        expected = npuc.load(branching.path).run({"x": x})["y"]
        np.testing.assert_allclose(onnxruntime_outputs(path, {"x": x[None]})["y"], expected, atol=0.15)


@pytest.mark.parametrize(
    ("count", "more"),
    [
        ("two", "more = Identity(large)"),
        ('""', "early = Less(m, two) more = And(large, early)"),
        (
            '""',
            """more = If(large) <then_branch = t () => (bool a) { a = Less(m, two) },
                                 else_branch = e () => (bool a) { a = Not(yes) }>""",
        ),
    ],
)
def test_the_model_may_bound_its_own_loop(tmp_path, count, more):
    built = Compiled(shrink(tmp_path, count, more), {"x": powers()})
    np.testing.assert_array_equal(
        npuc.run(built.path, built.data)["steps"], np.minimum(1 + np.arange(16) % 4, 2)
    )
    built.assert_engines_agree(4)


def test_a_trip_count_may_arrive_as_data_and_passing_the_limit_is_an_error(tmp_path):
    text = """g (float[1, 4] x, int64[1] count) => (float[1, 4] y) {
        y = Loop(count, "", x) <body = b (int64 i, bool on, float[1, 4] v) => (bool more, float[1, 4] next) {
            more = Identity(on)
            next = Add(v, x)
        }>
    }"""
    built = Compiled(saved(tmp_path, text), {"x": normal(12, 4), "count": np.arange(12) % 4}, "loops.limit=5")
    assert built.sqnr_db("y") > 30
    for engine in ("executor", "numpy", "c"):
        session = npuc.load(built.path, engine=engine)
        with pytest.raises(InputError, match="limit of 5 steps"):
            session.run({"x": normal(4), "count": 6})
        assert session.run({"x": np.zeros(4), "count": 5})["y"].shape == (1, 4)


def test_a_sample_on_which_only_the_source_never_ends_is_an_error(tmp_path):
    text = """g (float[1] x) => (float[1] y) {
        on = Greater(x, zero)
        y = Loop("", on, x) <body = b (int64 i, bool[1] c, float[1] v) => (bool[1] more, float[1] next) {
            next = Mul(v, v) more = Less(v, half)
        }>
    }"""
    built = Compiled(
        saved(tmp_path, text, zero=ZERO, half=HALF),
        {"x": np.linspace(0.6, 1, 8, dtype=np.float32)[:, None]},
        "loops.limit=4",
        target="cpu",
    )
    # It rounds to 0, so the artifact does not enter the loop.
    np.savez(tmp_path / "tiny.npz", x=np.full((1, 1), 1e-4, np.float32))
    with pytest.raises(InputError, match="limit of 4 steps"):
        npuc.verify(built.path, built.model, tmp_path / "tiny.npz")


def test_a_loop_without_a_bound_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"loop 'y' .* Set loops\.limit"):
        Compiled(shrink(tmp_path), {"x": powers()})


def test_sides_of_different_shapes_are_refused(tmp_path):
    model = saved(tmp_path, EARLY_EXIT, first=(16, 16), head=(16, 4), up=(16, 64), down=(64, 5), zero=ZERO)
    with pytest.raises(InputError, match=r"one side gives float32\[1,4\], and the other float32\[1,5\]"):
        Compiled(model, {"x": sided()})


def recurrent(folder, kind, steps, size=16, **attributes):
    gates, sides = {"LSTM": 4, "GRU": 3, "RNN": 1}[kind], 1 + (attributes.get("direction") == "bidirectional")
    weights = (normal(sides, gates * size, n) / np.float32(np.sqrt(n)) for n in (8, size))
    model = single(kind, (steps, 1, 8), *weights, hidden_size=size, **attributes)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    return save(model, folder), {"x0": normal(3, steps, 1, 8)}


def test_an_lstm_of_300_steps_takes_less_than_twice_the_flash_of_one_of_3(tmp_path):
    short, long = (
        Compiled(
            *recurrent(tmp_path, "LSTM", steps),
            "loops.unroll=64",
            target="ethos-u55-128",
            check={"simulate": 1},
        )
        for steps in (3, 300)
    )
    assert len(long.artifact.device_bytes()) < 2 * len(short.artifact.device_bytes())
    assert long.sqnr_db("y") > 33
    assert long.report["estimated_cycles"] > 50 * short.report["estimated_cycles"]
    assert ("loop" in long.kernels, "loop" in short.kernels) == (True, False)
    assert any("unless loops.unroll is at least 300" in x for x in long.report["warnings"])


@pytest.mark.parametrize(("kind", "direction"), [("GRU", "bidirectional"), ("LSTM", "reverse")])
def test_a_kept_loop_exports_as_the_same_integers_unrolled(tmp_path, kind, direction):
    built = Compiled(
        *recurrent(tmp_path, kind, 5, direction=direction),
        "loops.unroll=2",
        "quantize.refine=on",
        target="cpu",
    )
    assert built.sqnr_db("y") > 30
    built.assert_engines_agree(2)
    executor = Executor(built.artifact.graph)
    inputs = executor.to_device({"x0": normal(5, 1, 8)})
    np.testing.assert_equal(
        Executor(unrolled(built.artifact.graph)).run_raw(inputs), executor.run_raw(inputs)
    )


@pytest.mark.parametrize("options", [{}, {"batch": 2}, {"precision": "int16"}])
def test_no_name_in_a_region_is_also_used_outside_it(tmp_path, options):
    built = Compiled(*recurrent(tmp_path, "LSTM", 3), "loops.unroll=2", target="cpu", **options)
    graph = built.artifact.graph
    names = [x.name for part in (graph, *(region for *_, region in regions_in(graph))) for x in part.users]
    assert len(names) == len(set(names))
    verify(unrolled(graph))


def test_by_default_a_long_recurrence_still_gets_its_file_for_tflite_micro(tmp_path):
    built = Compiled(*recurrent(tmp_path, "RNN", 65, size=4), check={"simulate": 1})
    assert "loop" in built.kernels and built.report["resolver"] == ["AddEthosU"]
    theirs = npuc.run(built.path.with_suffix(".ethosu.tflite"), built.data)
    np.testing.assert_equal(theirs, npuc.run(built.path, built.data))


@pytest.mark.parametrize("kind", ["Scan", "Loop"])
def test_long_scans_and_counted_loops_stay_loops(tmp_path, kind):
    step = "mixed = MatMul(h, w) sum = Add(mixed, row) next = Tanh(sum) out = Identity(next)"
    results = "float[1, 4] next, float[1, 4] out"
    node = {
        "Scan": f"""Scan(start, x) <num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1],
            body = b (float[1, 4] h, float[1, 4] row) => ({results}) {{ {step} }}>""",
        "Loop": f"""Loop(count, "", start) <
            body = b (int64 i, bool on, float[1, 4] h) => (bool more, {results}) {{
            more = Identity(on) row = Gather(x, i) {step} }}>""",
    }[kind]
    text = f"g (float[6, 1, 4] x) => (float[1, 4] last, float[] y) {{ last, y = {node} }}"
    model = saved(tmp_path, text, w=(4, 4), start=(1, 4), count=6)
    built = Compiled(model, {"x": normal(8, 6, 1, 4)}, "loops.unroll=4")
    assert built.kernels.count("loop") == 1
    assert min(built.sqnr_db("y"), built.sqnr_db("last")) > 27
    built.assert_engines_agree(2)
    executor = Executor(built.artifact.graph)
    inputs = executor.to_device({"x": normal(6, 1, 4)})
    exported = npuc.export(built.path, "tflite", tmp_path / "q.tflite").read_bytes()
    np.testing.assert_equal(run_tflite_micro(exported, inputs), executor.run_raw(inputs))
