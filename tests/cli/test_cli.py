import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from npuc.cli import main
from npuc.targets import list_targets, load_target
from tests.conftest import ROOT
from tests.oracles import run_tflite_micro

# For tests of other things than accuracy.
UNREFINED = ["--set", "quantize.refine=off", "--set", "check.analysis=off", "--set", "check.simulate=1"]


@pytest.fixture
def digits_build(samples):
    return ["compile", samples / "digits.onnx", "--data", samples / "calib.npz", "-o", "out.npu"]


def report(name="out.report.json"):
    return json.loads(Path(name).read_text())


def test_the_report_agrees_with_running_the_artifact_beside_onnxruntime(npuc_cli, samples, digits_build):
    result = npuc_cli(*digits_build, "--eval-data", samples / "eval.npz")
    npuc_cli("run", "out.npu", "--data", samples / "eval.npz", "-o", "got.npz")

    data, got = np.load(samples / "eval.npz"), np.load("got.npz")["probabilities"]
    (expected,) = onnxruntime.InferenceSession(samples / "digits.onnx").run(None, {"image": data["image"]})
    (output,) = report()["outputs"]
    sqnr = 10 * np.log10(np.sum(expected**2) / np.sum((expected - got) ** 2))
    assert output["sqnr_db"] == pytest.approx(sqnr, abs=0.01) and sqnr > 20
    assert output["max_error"] == pytest.approx(np.abs(expected - got).max(), abs=1e-5)
    assert output["top1_agreement"] == np.mean(expected.argmax(1) == got.argmax(1))
    assert output["accuracy_before"] == np.mean(expected.argmax(1) == data["labels"])
    assert output["accuracy_after"] == np.mean(got.argmax(1) == data["labels"])
    assert report()["passed"] is True and report()["cpu_ops"] == 0
    assert "onnxruntime" in result.stdout and Path("out.ethosu.tflite").exists()


def test_inspect_shares_its_keys_with_the_report(npuc_cli, digits):
    described = json.loads(npuc_cli("inspect", digits, "--json").stdout)
    reported = report(digits.with_suffix(".report.json"))
    for key in (
        "schema",
        "target",
        "codegen",
        "sram_bytes",
        "flash_bytes",
        "estimated_cycles",
        "npu_ops",
        "cpu_ops",
    ):
        assert described[key] == reported[key]
    (image,) = described["inputs"][0]["tensors"]
    assert (image["shape"], image["layout"]) == ([1, 16, 16, 1], "channels_last")
    assert f"{described['sram_bytes']:,} bytes" in npuc_cli("inspect", digits).stdout


def test_a_raw_run_equals_tflite_micro_on_the_export(npuc_cli, digits):
    images = np.random.default_rng(0).integers(-128, 128, (6, 16, 16, 1), np.int8)
    np.save("raw.npy", images)
    npuc_cli("run", digits, "--raw", "--data", "raw.npy", "-o", "got.npz")
    npuc_cli("export", digits, "--format", "tflite", "-o", "out.tflite")
    expected = [run_tflite_micro(Path("out.tflite").read_bytes(), [image[None]])[0] for image in images]
    np.testing.assert_array_equal(np.load("got.npz")["probabilities"], np.concatenate(expected), strict=True)


def test_the_onnx_export_takes_the_source_models_input(npuc_cli, digits, samples):
    npuc_cli("export", digits, "--format", "onnx", "-o", "out.onnx")
    result = npuc_cli("verify", digits, "out.onnx", "--data", samples / "eval.npz")
    assert "is not the file" in result.stderr


def test_two_processes_give_the_same_bytes(digits, samples, tmp_path):
    command = ["compile", samples / "digits.onnx", "--data", samples / "calib.npz"]
    subprocess.run([sys.executable, "-m", "npuc", *command], cwd=tmp_path, check=True, capture_output=True)
    for ending in (".npu", ".ethosu.tflite", ".report.json"):
        assert (tmp_path / f"build/digits{ending}").read_bytes() == digits.with_suffix(ending).read_bytes()


def test_a_table_stands_in_for_the_data_of_its_own_model_only(npuc_cli, samples, digits_build):
    evaluation = ["--eval-data", samples / "eval.npz"]
    npuc_cli(
        "calibrate",
        samples / "digits.onnx",
        "--data",
        samples / "calib.npz",
        "-o",
        "t.json",
        "--method",
        "mse",
    )
    with_table = ["compile", samples / "digits.onnx", "--calibration", "t.json", *evaluation]
    npuc_cli(*with_table)
    assert report("build/digits.report.json")["passed"] is True
    # The refinements need the samples themselves.
    npuc_cli(*with_table, "--data", samples / "calib.npz")
    npuc_cli(*digits_build, *evaluation, "--set", "calibrate.method=mse")
    assert report("build/digits.report.json") == report()
    refused = npuc_cli("compile", samples / "digits.tflite", "--calibration", "t.json", status=2)
    assert "different model" in refused.stderr


def test_without_data_the_result_is_marked_for_sizing_only(npuc_cli, samples):
    result = npuc_cli("compile", samples / "digits.onnx")
    assert "sizing only" in result.stderr and "sizing only" in npuc_cli("inspect", "build/digits.npu").stdout
    assert report("build/digits.report.json")["passed"] is None


@pytest.mark.parametrize(
    ("options", "named"),
    [(["--set", "gates.sqnr_db=90"], "sqnr_db"), (["--sram", "100"], "sram"), (["--flash", "1KiB"], "flash")],
)
def test_a_failed_gate_keeps_the_earlier_artifact(npuc_cli, digits_build, options, named):
    options = [*options, *UNREFINED]
    Path("out.npu").write_bytes(b"earlier")
    assert named in npuc_cli(*digits_build, *options, status=1).stderr
    assert Path("out.npu").read_bytes() == b"earlier"
    assert report("out.failed.report.json")["passed"] is False

    assert named in npuc_cli(*digits_build, *options, "--no-gate").stderr
    assert report()["passed"] is False and not Path("out.failed.report.json").exists()
    npuc_cli("inspect", "out.npu")


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_config_builds(npuc_cli, config):
    npuc_cli("compile", "-c", config, "-o", "out.npu")
    assert report()["passed"] is True


@pytest.mark.parametrize("target", [x.name for x in list_targets()])
@pytest.mark.slow
def test_each_target_is_listed_and_builds(npuc_cli, digits_build, target):
    assert target in npuc_cli("targets").stdout
    npuc_cli(*digits_build, *UNREFINED, "--target", target)
    idle = "cpu_ops" if load_target(target).has_npu else "npu_ops"
    assert (report()["target"], report()[idle]) == (target, 0)


@pytest.mark.parametrize(
    "options",
    [
        ["-O", "0"],
        ["-O", "1"],
        ["--set", "quantize.weights=per_tensor"],
        ["--set", "quantize.activations=symmetric"],
        ["--set", "interface.layout=source"],
    ],
)
def test_each_setting_changes_the_build_and_still_passes(npuc_cli, digits, digits_build, options):
    npuc_cli(*digits_build, *options)
    assert report()["passed"] is True
    assert options == ["-O", "1"] or report() != report(digits.with_suffix(".report.json"))


def test_help_loads_nothing_heavy():
    code = "import sys, npuc.cli; print({'numpy', 'pydantic', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_help_lists_each_command_once_under_a_job(npuc_cli):
    text = npuc_cli("--help").stdout
    listed = re.findall(r"^  (\w+) ", text.partition("\nStart:\n")[2], re.MULTILINE)
    assert sorted(listed) == sorted(main.commands)
    assert "\nBuild:\n  compile " in text
