"""Files that release 1.1 wrote. When a test here fails, mend npuc and leave the files alone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import npuc
from npuc.artifact import CpuStep, load_artifact
from tests.compatibility.reports import lacking

SAVED = Path(__file__).parent / "v1.1"
FIGURES = ("target", "codegen", "sram_bytes", "flash_bytes", "npu_ops", "cpu_ops")
NEW_KERNELS = {
    "branch",
    "loop",
    "scatter",
    "check_indices",
    "detect",
    "top_k",
    "spectrum",
    "rows",
    "nibble_conv",
}
CASES = sorted(path.parent for path in SAVED.glob("*/model.npu"))

each_case = pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)


def saved_report(case):
    return json.loads((case / "report.json").read_text())


def test_the_artifacts_use_what_the_release_added():
    programs = [load_artifact(case / "model.npu").program for case in CASES]
    steps = [step for program in programs for step in program.steps if isinstance(step, CpuStep)]
    assert {step.primitive.name.removeprefix("prim.") for step in steps} >= NEW_KERNELS
    assert any("u85" in program.accelerator for program in programs)


@each_case
def test_an_artifact_is_inspected_verified_and_exported(case, tmp_path):
    artifact, report = case / "model.npu", saved_report(case)
    assert {key: report[key] for key in FIGURES}.items() <= npuc.inspect(artifact).items()
    verified = npuc.verify(artifact, case / "model.onnx", case / "data.npz", no_gate=True).report
    assert [x["sqnr_db"] for x in verified["outputs"]] == pytest.approx(
        [x["sqnr_db"] for x in report["outputs"]], abs=0.1
    )
    assert list(npuc.export(artifact, "c", tmp_path / "c").rglob("model_model.h"))


@each_case
@pytest.mark.parametrize("engine", ["numpy", "c"])
def test_an_artifact_gives_the_same_numbers(case, engine):
    outputs = npuc.run(case / "model.npu", case / "data.npz", engine=engine)
    np.testing.assert_equal(outputs, dict(np.load(case / "outputs.npz")))


def test_a_pipeline_gives_the_same_numbers():
    outputs = npuc.run(SAVED / "pipeline/model.pipeline.json", SAVED / "u85/data.npz")
    np.testing.assert_equal(outputs, dict(np.load(SAVED / "pipeline/outputs.npz")))


@each_case
@pytest.mark.slow
def test_a_config_builds_and_its_report_keeps_every_key(case, tmp_path):
    folder = shutil.copytree(case, tmp_path / "saved")
    report = npuc.compile(config=folder / "config.yaml").report
    assert lacking(saved_report(case), report) == set()
    assert npuc.diff(case / "report.json", folder / "build/model.npu")["schema"] == 1


def test_the_table_of_a_model_with_regions_needs_no_data(tmp_path):
    folder = shutil.copytree(SAVED / "flow", tmp_path / "saved")
    assert npuc.compile(config=folder / "config.yaml", sets=["data=null"]).report["passed"] is True
