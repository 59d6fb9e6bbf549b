"""Rules for layers, and the search for the precision that meets the gates."""

import json

import numpy as np
import onnx
import pytest

import npuc
from npuc.artifact import load_artifact
from npuc.artifact.artifact import encode_program
from tests.formats.onnx.models import model, node

QUICK = {"refine": ["bias"]}


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Four layers. One channel of the second is huge and unused, which leaves the others few levels."""
    folder = tmp_path_factory.mktemp("precision")
    weights = {f"w{i}": normal(i, 64, 64) / 8 for i in range(4)}
    weights["w1"][:, 0] *= 20
    weights["w2"][0] = 0
    names = ["x", "a", "b", "c", "y"]
    nodes = [node("MatMul", [names[i], f"w{i}"], [names[i + 1]], f"fc{i}") for i in range(4)]
    onnx.save(model(nodes, {"x": (1, 64)}, weights), folder / "m.onnx")
    for name, seed in (("calib", 10), ("eval", 11)):
        np.savez(folder / f"{name}.npz", x=normal(seed, 100, 64))
    return folder


@pytest.fixture
def build(folder, tmp_path):
    def build(name="m", **options):
        given = {
            "data": folder / "calib.npz",
            "eval_data": folder / "eval.npz",
            "quantize": QUICK,
            "opt_level": 1,
        }
        return npuc.compile(folder / "m.onnx", output=tmp_path / f"{name}.npu", **given | options).report

    return build


def program(path):
    return encode_program(load_artifact(path).program)


def wide(report):
    return [x["name"] for x in report["layers"] if x["precision"] == "int16"]


def bits(report):
    return [x["weight_bits"] for x in report["layers"] if x["weights"]]


def test_auto_stays_in_int8_while_the_gates_hold(build, tmp_path):
    (tmp_path / "m.choices.yaml").write_text("stale")
    report = build()
    build("plain", precision="int8")
    assert (report["search"]["choices"], report["search"]["trials"], report["warnings"]) == ([], 1, [])
    assert program(tmp_path / "m.npu") == program(tmp_path / "plain.npu")
    assert not (tmp_path / "m.choices.yaml").exists()
    worst = min(report["layers"], key=lambda x: x["activation"]["output_sqnr_db"]["y"])
    assert (worst["name"], worst["operator"], worst["weight_bits"]) == ("fc1", "dense", 8)
    json.dumps(report, allow_nan=False)


@pytest.mark.parametrize("gates", [{"sqnr_db": 25}, {"cosine": 0.998}, {"top1_agreement": 0.9}])
def test_each_gate_promotes_the_layer_at_fault(build, gates):
    with pytest.raises(npuc.GateFailure, match="Limited most by 'fc1'"):
        build(precision="int8", gates=gates)
    report = build(gates=gates)
    assert report["passed"]
    assert "fc1" in wide(report)
    assert "top1_agreement" in gates or wide(report) == ["fc1"]


def test_the_search_honours_a_metric_of_the_user(build, folder, tmp_path):
    def mean_error(expected, got, labels):
        assert labels is None
        return np.abs(expected["y"] - got["y"]).mean()

    metrics = [npuc.Metric("mean error", mean_error, at_most=0.04)]
    with pytest.raises(npuc.GateFailure, match=r"mean error is 0\.\d+, and the gate is 0\.04"):
        build(precision="int8", metrics=metrics)
    report = build(metrics=metrics)
    assert wide(report) == ["fc1"]
    verified = npuc.verify(tmp_path / "m.npu", folder / "m.onnx", folder / "eval.npz", metrics=metrics).report
    assert verified["gates"] == report["gates"]


def test_a_metric_has_to_be_usable(build):
    with pytest.raises(npuc.InputError, match="at_least or at_most"):
        npuc.Metric("m", min)
    with pytest.raises(npuc.InputError, match="one finite number"):
        build(metrics=[npuc.Metric("m", lambda *_: float("nan"), at_least=0)])
    with pytest.raises(npuc.InputError, match="another name"):
        build(metrics=[npuc.Metric("flash", lambda *_: 1, at_least=0)])


@pytest.mark.parametrize("refine", ["off", ["rounding", "bias"]])
def test_the_choices_rebuild_the_same_program_without_a_search(build, tmp_path, refine):
    options = {"gates": {"sqnr_db": 22}, "flash": 17_000, "quantize": {"refine": refine}}
    searched = build(layers=[{"match": "fc0", "weight_bits": 7}], **options)
    assert searched["flash_bytes"] <= 17_000 and wide(searched) and min(bits(searched)) < 7
    assert bits(searched)[0] == 7
    before = program(tmp_path / "m.npu")
    assert build(config=tmp_path / "m.choices.yaml", **options)["search"] is None
    assert program(tmp_path / "m.npu") == before
    assert (tmp_path / "m.choices.yaml").exists()


def test_steps_by_effect_give_some_channels_more_levels_in_the_same_flash(build):
    rule = {"match": "fc1", "weight_bits": 4}
    options = {"precision": "int16", "no_gate": True}
    equal, by_effect = (build(layers=[x], **options) for x in (rule, rule | {"weight_steps": "by_effect"}))
    tops = [x["layers"][2]["weights"]["histogram"]["high"] for x in (equal, by_effect)]
    assert tops[0] == 7 < tops[1]
    assert by_effect["flash_bytes"] == pytest.approx(equal["flash_bytes"], rel=0.03)
    assert by_effect["outputs"][0]["sqnr_db"] > equal["outputs"][0]["sqnr_db"] - 0.5


def test_the_search_never_sees_the_evaluation_data(build, tmp_path):
    np.savez(tmp_path / "other.npz", x=5 * normal(12, 30, 64))
    options = {"gates": {"sqnr_db": 22}, "flash": 17_000, "no_gate": True}
    first, second = build("a", **options), build("b", eval_data=tmp_path / "other.npz", **options)
    assert (first["passed"], second["passed"]) == (True, False)
    assert first["search"] == second["search"]
    assert program(tmp_path / "a.npu") == program(tmp_path / "b.npu")
    assert any("The cause is clipping" in x for x in second["warnings"])


def test_a_gate_out_of_reach_names_the_best_figure_and_the_cause(build):
    with pytest.raises(
        npuc.GateFailure, match=r"with int16 wherever it may be, sqnr_db of 'y' is 3\d"
    ) as failure:
        build(gates={"sqnr_db": 70})
    assert "Limited most by the weights of 'fc" in str(failure.value)
    assert failure.value.exit_status == 1


def test_a_flash_budget_out_of_reach_leaves_the_weights_alone(build):
    with pytest.raises(npuc.GateFailure, match="Even with the fewest weight bits") as failure:
        build(flash=1000)
    assert bits(failure.value.result.report) == [8] * 4


def test_promotion_stays_within_sram(build):
    budget = build(precision="int8")["sram_bytes"]
    report = build(gates={"sqnr_db": 70}, sram=budget, no_gate=True)
    assert report["sram_bytes"] <= budget


def test_later_rules_win(build):
    rules = [
        {"op": "dense", "weight_bits": 5},
        {"match": "fc[23]", "precision": "int16", "weight_bits": 6.5},
        {"tensor": "y", "precision": "int8"},
    ]
    report = build(layers=rules, precision="int8", no_gate=True)
    assert (wide(report), bits(report)) == (["fc1", "fc2"], [5, 5, 6.5, 6.5])
    assert report["layers"][1]["weights"]["histogram"]["high"] == 15


def test_a_rule_binds_the_search_and_int16_alike(build):
    rules = [{"tensor": "b", "precision": "int8"}]
    assert wide(build(layers=rules, precision="int16")) == ["x", "fc0", "fc2", "fc3"]
    assert "fc1" not in wide(build(layers=rules, gates={"sqnr_db": 25}, no_gate=True))


def test_weight_bits_for_all(build):
    report = build(quantize={"weight_bits": 4, "refine": "off"}, precision="int8", no_gate=True)
    assert bits(report) == [4] * 4
    assert report["flash_bytes"] < 0.65 * build()["flash_bytes"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"match": "fx1*", "precision": "int16"}, "matches no float layer.*Did you mean 'fc1'"),
        ({"op": "dens", "precision": "int16"}, "Did you mean 'dense'"),
        ({"op": "input", "weight_bits": 4}, "nothing that has weights"),
        ({"match": "fc1"}, "needs 'precision', 'weight_bits' or 'weight_type'"),
        ({"precision": "int16"}, "needs 'match', 'op' or 'tensor'"),
        ({"match": "fc1", "weight_bit": 4}, "Did you mean 'layers.weight_bits'"),
        ({"match": "fc1", "weight_bits": 9}, "less than or equal to 8"),
    ],
)
def test_a_bad_rule_is_refused(build, rule, message):
    with pytest.raises(npuc.InputError, match=message):
        build(layers=[rule])


def test_doubtful_data_earns_warnings(build, tmp_path):
    np.savez(tmp_path / "few.npz", x=normal(10, 5, 64))
    said = " ".join(
        build(data=tmp_path / "few.npz", eval_data=tmp_path / "few.npz", no_gate=True)["warnings"]
    )
    assert "Too few samples calibrate this model: 5" in said
    assert "Too few samples check this model: 5" in said
    assert "5 of the 5 evaluation samples repeat the calibration data" in said


def test_a_table_with_its_data_gives_the_same_search(build, folder, tmp_path):
    table = npuc.calibrate(
        folder / "m.onnx", data=folder / "calib.npz", output=tmp_path / "t.json", opt_level=1
    )
    build("a", gates={"sqnr_db": 25})
    build("b", gates={"sqnr_db": 25}, calibration=table)
    assert program(tmp_path / "a.npu") == program(tmp_path / "b.npu")
    alone = build(calibration=table, data=None)
    assert (alone["search"], alone["refinements"], len(alone["layers"])) == (None, None, 5)


def test_a_stream_is_searched_in_a_closed_loop(tmp_path):
    """The state goes round a slowly decaying rotation, so its errors pile up."""
    turn = (0.97 * np.linalg.qr(normal(0, 16, 16))[0]).astype(np.float32)
    nodes = [
        node("Concat", ["x", "s"], ["both"], "join", axis=1),
        node("MatMul", ["both", "w"], ["next"], "turn"),
    ]
    weights = {"w": np.concatenate([np.eye(16, dtype=np.float32) * 0.97, turn])}
    onnx.save(model(nodes, {"x": (1, 16), "s": (1, 16)}, weights, ["next"]), tmp_path / "m.onnx")
    np.savez(tmp_path / "data.npz", x=normal(1, 500, 16))
    options = {"data": tmp_path / "data.npz", "state": {"next": "s"}, "output": tmp_path / "m.npu"}
    report = npuc.compile(tmp_path / "m.onnx", precision="int8", no_gate=True, **options).report
    sqnr, one_step = report["outputs"][0]["sqnr_db"], report["layers"][-1]["accumulated_sqnr_db"]
    assert one_step > sqnr + 5
    report = npuc.compile(tmp_path / "m.onnx", gates={"sqnr_db": sqnr + 2}, **options).report
    assert report["closed_loop"] and wide(report)
