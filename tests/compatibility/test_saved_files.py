"""Files that release 1.0 wrote. When a test here fails, mend npuc and leave the files alone."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest

import npuc
from npuc.artifact import load_artifact
from npuc.artifact.container import VERSION
from npuc.artifact.program import CpuStep
from npuc.primitives.packed import Packed
from tests.compatibility.reports import lacking
from tests.oracles import run_tflite_micro

SAVED = Path(__file__).parent / "v1"

each_artifact = pytest.mark.parametrize("artifact", sorted(SAVED.glob("*.npu")), ids=lambda path: path.stem)


def expected(artifact, key):
    return json.loads(artifact.with_suffix(".expected.json").read_text())[key]


def source_of(artifact):
    """The model and the data that an artifact was made from."""
    stem = "stream" if artifact.stem == "state" else "image"
    return artifact.with_name(f"{stem}.onnx"), artifact.with_name(f"{stem}.npz")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAVED, tmp_path / "saved")


def test_the_artifacts_are_of_three_kinds():
    programs = {path.stem: load_artifact(path).program for path in SAVED.glob("*.npu")}
    on_cpu = {name: [x for x in each.steps if isinstance(x, CpuStep)] for name, each in programs.items()}
    assert not on_cpu["npu"]
    assert on_cpu["state"] and programs["state"].states
    assert any(isinstance(step.primitive, Packed) for step in on_cpu["cpu"])


@each_artifact
def test_an_artifact_is_inspected(artifact, npuc_cli):
    assert expected(artifact, "figures").items() <= npuc.inspect(artifact).items()
    assert "SRAM" in npuc_cli("inspect", artifact, "--layers", "--memory", "--disassemble").stdout


@each_artifact
@pytest.mark.parametrize("engine", ["numpy", "c"])
def test_an_artifact_gives_the_same_numbers(artifact, engine):
    outputs = npuc.run(artifact, source_of(artifact)[1], engine=engine)
    assert {name: values.tolist() for name, values in outputs.items()} == expected(artifact, "outputs")


@each_artifact
def test_an_artifact_is_verified(artifact):
    assert npuc.verify(artifact, *source_of(artifact)).report["passed"] is True


@each_artifact
def test_an_artifact_is_exported(artifact, tmp_path):
    assert list(npuc.export(artifact, "c", tmp_path / "c").rglob(f"{artifact.stem}_model.h"))
    onnx.checker.check_model(npuc.export(artifact, "onnx", tmp_path / "q.onnx"), full_check=True)


@pytest.mark.parametrize("name", ["npu", "cpu"])
def test_an_export_to_tflite_gives_the_recorded_result(name, tmp_path):
    """TFLite Micro lacks the mixed widths of the artifact with state."""
    stored = load_artifact(SAVED / f"{name}.npu")
    content = npuc.export(SAVED / f"{name}.npu", "tflite", tmp_path / "q.tflite").read_bytes()
    (x,), example = stored.graph.inputs, stored.examples[0]
    (y,) = run_tflite_micro(content, [np.frombuffer(example.inputs[0], x.dtype.numpy).reshape(x.shape)])
    assert y.tobytes() == example.outputs[0]


def test_the_config_builds_and_its_report_keeps_every_key(folder):
    report = npuc.compile(config=folder / "config.yaml").report
    assert report["passed"] is True
    assert lacking(json.loads((SAVED / "report.json").read_text()), report) == set()
    assert npuc.diff(SAVED / "report.json", folder / "build/image.npu")["schema"] == 1


def test_a_lost_key_would_be_noticed():
    assert lacking({"a": [{"b": 1, "c": 2}], "d": 3}, {"a": [{"b": 0}], "e": 3}) == {".a.c", ".d"}


def from_table(folder, *sets):
    return npuc.compile(config=folder / "config.yaml", sets=["data=null", *sets]).report


def scales(folder):
    graph = load_artifact(folder / "build/image.npu").graph
    return [x.type.quant for x in (*graph.inputs, *graph.nodes)]


def test_the_table_needs_no_data_even_when_its_tensors_have_other_names(folder):
    assert from_table(folder)["passed"] is True
    before, table = scales(folder), json.loads((folder / "table.json").read_text())
    # Each operation takes the name of another, so a match by name would be wrong without a word.
    first, *names = table["ranges"]
    renamed = {first: first} | dict(zip(names, names[1:] + names[:1], strict=True))
    for key in ("ranges", "signatures"):
        table[key] = {renamed[name]: value for name, value in table[key].items()}
    (folder / "table.json").write_text(json.dumps(table | {"fingerprint": "of another release"}))
    assert from_table(folder)["passed"] is True
    assert scales(folder) == before


def test_ranges_that_the_table_lacks_are_measured(folder):
    unfused = "debug.disable_passes=fuse-activations"
    with pytest.raises(npuc.InputError, match=r"has no range for .* Give --data too"):
        from_table(folder, unfused)
    report = npuc.compile(config=folder / "config.yaml", sets=[unfused]).report
    assert report["passed"] is True
    assert any("were measured on the data" in warning for warning in report["warnings"])


@pytest.mark.parametrize("change", ["fixed_inputs.gain=2", "opt_level=0"])
def test_the_table_is_refused_for_other_settings(folder, change):
    with pytest.raises(npuc.InputError, match="different model"):
        from_table(folder, change)


def labelled(version):
    """An artifact's version, with the count of sections that follows it."""
    return struct.pack("<HH", version, 6)


@pytest.mark.parametrize(
    ("name", "now", "later", "version", "command"),
    [
        ("config.yaml", b"version: 1", b"version: 2\nnew_key: 1", 2, ["compile", "-c", "config.yaml"]),
        ("table.json", b'"version": 1', b'"version": 2', 2, ["compile", "-c", "config.yaml"]),
        ("report.json", b'"schema": 1', b'"schema": 2', 2, ["diff", "report.json", "npu.npu"]),
        ("npu.npu", labelled(1), labelled(VERSION + 1), VERSION + 1, ["inspect", "npu.npu"]),
    ],
)
def test_a_newer_version_is_refused_by_name(
    npuc_cli, folder, monkeypatch, name, now, later, version, command
):
    monkeypatch.chdir(folder)
    (folder / name).write_bytes((SAVED / name).read_bytes().replace(now, later, 1))
    message = npuc_cli(*command, status=2).stderr
    assert name in message and f" {version}, but this npuc reads" in message and "Upgrade npuc" in message


def test_an_artifact_relabelled_with_a_known_version_is_called_damaged(npuc_cli, folder):
    (folder / "npu.npu").write_bytes((SAVED / "npu.npu").read_bytes().replace(labelled(1), labelled(2), 1))
    message = npuc_cli("inspect", folder / "npu.npu", status=2).stderr
    assert "is damaged: its header fails its checksum" in message and "Upgrade" not in message
