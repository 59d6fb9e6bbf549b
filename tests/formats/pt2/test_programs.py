"""Programs from `torch.export`, held to the outputs that PyTorch gave."""

import pickle
import random
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import npuc
from npuc.errors import InputError
from npuc.formats.pt2 import archive
from npuc.formats.table import open_model
from npuc.lower import Executor, Feedback
from npuc.passes import optimize
from tests.formats.pt2.saved import edited, members_of, saved, unpacked, zipped
from tests.fuzz import damage
from tests.text_models import QUICK

PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


def opened(content):
    return open_model("model.pt2", content)


def assert_like_pytorch(file, data):
    """Both npuc's graph and the reference, row after row. PyTorch imitates integers to within a step."""
    graph = optimize(file.read({}))
    executor, feedback, reference = Executor(graph), Feedback(graph), file.reference(graph.interface.visible)
    ports = graph.interface.visible
    for row in range(len(data["expected"])):
        feed = {port.name: data[port.name][row] for port in ports.inputs}
        feedback.take(outputs := executor.run_raw(feedback.into(executor.to_device(feed))))
        step = max(x.type.scale if x.type.quant else 0 for x in graph.outputs)
        for got, slack in ((executor.from_device(outputs), step), (reference.run(feed), 0)):
            for index, port in enumerate(ports.outputs):
                expected = data[f"expected_{index}" if index else "expected"][row]
                np.testing.assert_allclose(got[port.name], expected, 2e-5, 2e-5 + slack, strict=True)


@pytest.mark.parametrize("form", ["plain", "core"])
@pytest.mark.parametrize(
    "name",
    ["vision", "audio", "transformer", "helpers", "streaming", "exit", "settling", "spectra", "quantized"],
)
def test_both_vocabularies_give_what_pytorch_gave(tmp_path, name, form):
    assert_like_pytorch(opened(saved(f"{name}.{form}.pt2")), np.load(unpacked(f"{name}.npz", tmp_path)))


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["cnn", "cnn_pt2e", "decode", "decode_core"])
def test_programs_from_the_field(shared, tmp_path, name):
    path = shared / "field" / "pytorch" / f"pt2_{name}.pt2"
    assert_like_pytorch(opened(path.read_bytes()), np.load(data := path.with_suffix(".npz")))
    report = npuc.compile(path, data=data, eval_data=data, output=tmp_path / "m.npu", sets=QUICK).report
    assert report["outputs"][0]["sqnr_db"] > 30
    assert {x["operator"] for x in report["cpu_operators"]} <= {"gather", "scatter"}


def compiled(folder, name, form="plain", **options):
    data = unpacked(f"{name}.npz", folder)
    options = {"data": data, "eval_data": data, "output": folder / "model.npu", "sets": QUICK} | options
    return npuc.compile(unpacked(f"{name}.{form}.pt2", folder), **options).report


@pytest.mark.parametrize("form", ["plain", "core"])
@pytest.mark.parametrize("name", ["transformer", "settling", "spectra"])
def test_masks_loops_and_spectra_quantize(tmp_path, name, form):
    report = compiled(tmp_path, name, form, target="cpu", precision="int16")
    assert report["passed"] and report["outputs"][0]["sqnr_db"] > 35


@pytest.mark.parametrize("form", ["plain", "core"])
def test_buffers_become_states(tmp_path, form):
    report = compiled(tmp_path, "streaming", form)
    assert {x["input"] for x in report["states"]} == {"past", "cache", "sums", "count"}
    assert [x["name"] for x in report["inputs"]] == ["frame"]
    assert report["reference"] == "the outputs in the data"
    assert report["outputs"][0]["sqnr_db"] > 30
    data = tmp_path / "streaming.npz"
    (got,) = npuc.run(tmp_path / "model.npu", data).values()
    np.testing.assert_allclose(got, np.load(data)["expected"][:, 0], atol=0.1)
    assert npuc.verify(tmp_path / "model.npu", tmp_path / f"streaming.{form}.pt2", data).report["passed"]


def test_the_report_says_when_the_reference_shares_the_translation(tmp_path):
    rows = dict(np.load(unpacked("streaming.npz", tmp_path)))
    report = compiled(tmp_path, "streaming", eval_data=None, no_gate=True)
    assert "npuc's own translation" in report["reference"]
    assert any("'expected' went unused" in x for x in report["warnings"])
    np.savez(tmp_path / "other.npz", **rows | {"expected": -rows["expected"]})
    report = compiled(tmp_path, "streaming", eval_data=tmp_path / "other.npz", no_gate=True)
    assert not report["passed"] and any("is not what npuc's translation" in x for x in report["warnings"])


def test_layers_are_known_by_their_modules(tmp_path):
    report = compiled(
        tmp_path, "vision", target="cpu", layers=[{"match": "stem.0", "precision": "int16"}], no_gate=True
    )
    precisions = {x["precision"] for x in report["layers"] if "stem.0" in x["nodes"]}
    assert precisions == {"int16"} and "head.2" in {x["name"] for x in report["layers"]}


def test_a_quantized_program_keeps_its_integers_and_cond_is_a_branch(tmp_path):
    report = compiled(tmp_path, "quantized")
    assert report["came_quantized"] and not report["cpu_ops"] and report["outputs"][0]["max_error"] < 0.021
    assert compiled(tmp_path, "exit")["control_flow"]["other_path"] == 0


def first_weight(change):
    return edited("exit.plain.pt2", WEIGHTS, lambda x: change(next(iter(x["config"].values()))))


def dynamic(program):
    program["graph_module"]["graph"]["tensor_values"]["x"]["sizes"][0] = {"as_expr": {"expr_str": "1/0"}}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pickle.dumps({}, 2), "It is a pickle.*torch.export.save"),
        (lambda: zipped({"data.pkl": b""}), "checkpoint or TorchScript.*torch.export.save"),
        (lambda: zipped({"serialized_exported_program.json": b"{}"}), "2.8 or before.*torch.export.save"),
        (lambda: zipped({PROGRAM: b"{}", "data/weights/model.pt": b""}), "2.8 or before"),
        (lambda: zipped({"data/aotinductor/model/model.so": b""}), "no exported program"),
        (lambda: saved("exit.plain.pt2")[:-40], "cut short"),
        (lambda: first_weight(lambda x: x.update(use_pickle=True)), "'late.0.weight' is pickled"),
        (lambda: first_weight(lambda x: x["tensor_meta"].update(storage_offset={"as_int": 1})), "outside"),
        (lambda: first_weight(lambda x: x["tensor_meta"].update(sizes=[{"as_int": 2**20}] * 2)), "the limit"),
        (
            lambda: edited("exit.plain.pt2", PROGRAM, lambda x: x["schema_version"].update(major=9)),
            "version 9",
        ),
        (lambda: edited("exit.plain.pt2", PROGRAM, dynamic), "without dynamic_shapes"),
        (lambda: saved("refused.plain.pt2"), "col2im: 'fold'\n  sort: 'sort'\n"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_remedy(make, message):
    with pytest.raises(InputError, match=message):
        opened(make()).read({})


def test_an_archive_that_unpacks_to_too_much_is_not_unpacked(monkeypatch):
    monkeypatch.setattr(archive, "MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr(zipfile.ZipFile, "read", None)
    with pytest.raises(InputError, match="Unpacked, the archive has"):
        opened(zipped({PROGRAM: bytes(2**21)}, zipfile.ZIP_DEFLATED)).read({})


@pytest.mark.parametrize("name", ["streaming.plain.pt2", "exit.core.pt2", "quantized.plain.pt2"])
def test_damage_is_refused_or_harmless(name):
    dice, members, read = random.Random(name), members_of(saved(name)), 0
    for _ in range(60):
        member = dice.choice([PROGRAM, PROGRAM, WEIGHTS])
        with suppress(InputError):
            opened(zipped(members | {member: damage.in_json(dice, members[member])})).read({})
            read += 1
    assert 0 < read < 60
