"""Advice names the real cause of a failure, and what it offers has been tried."""

import re
import warnings
from itertools import pairwise

import numpy as np
import onnx
import pytest
import yaml

import npuc
from npuc.files.settings import merge
from tests.formats.onnx.models import model, node


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.fixture
def build(tmp_path):
    """Gives the report and the message of the failure, if any. A numpy warning is an error."""

    def build(made, calibration, evaluation, **options):
        onnx.save(made, tmp_path / "m.onnx")
        np.savez(tmp_path / "calib.npz", x=calibration)
        np.savez(tmp_path / "eval.npz", x=evaluation)
        given = {"data": tmp_path / "calib.npz", "eval_data": tmp_path / "eval.npz", "opt_level": 1}
        given |= {"schedule": {"effort": "quick"}, "check": {"simulate": 1}, "output": tmp_path / "m.npu"}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                return npuc.compile(tmp_path / "m.onnx", **merge(given, options)).report, None
        except npuc.GateFailure as failure:
            return failure.result.report, str(failure)

    return build


def layers(names, width):
    nodes = [node("MatMul", [x, f"w{y}"], [y], f"fc_{y}") for x, y in pairwise(names)]
    return nodes, {f"w{y}": normal(i, width, width) / width**0.5 for i, y in enumerate(names[1:])}


def chain(width=32):
    nodes, weights = layers("xay", width)
    return model(nodes, {"x": (1, width)}, weights)


def about(report, topic):
    return [x for x in report["advice"] if x["topic"] == topic]


def test_a_few_loud_samples_are_named_and_nothing_else_is_blamed(build):
    evaluation = normal(11, 40, 32)
    evaluation[[7, 30]] *= 15
    report, message = build(chain(), normal(10, 60, 32), evaluation)
    (advice,) = about(report, "accuracy")
    assert advice["title"].startswith("Calibrate on samples") and advice["config"] is None
    assert re.search(r"clipping.*\((7, 30|30, 7), counted from 0\).*'x' spans", message)
    assert "every gate passed" in advice["tried"] and advice["tried"] in advice["text"]
    assert not re.search("int16|weights|float32", message + advice["text"])
    mended = np.concatenate([normal(10, 60, 32), 15 * normal(12, 10, 32)])
    assert build(chain(), mended, evaluation)[0]["passed"]


def test_clipping_is_named_where_it_begins_and_the_terminal_gives_the_figure(tmp_path, npuc_cli):
    nodes, weights = layers("xabcdey", 32)
    evaluation = normal(11, 40, 32)
    evaluation[7, :4] *= 40
    onnx.save(model(nodes, {"x": (1, 32)}, weights), tmp_path / "m.onnx")
    np.savez(tmp_path / "calib.npz", x=normal(10, 60, 32))
    np.savez(tmp_path / "eval.npz", x=evaluation)
    data = "--data", tmp_path / "calib.npz", "--eval-data", tmp_path / "eval.npz"
    shown = npuc_cli("compile", tmp_path / "m.onnx", *data, "--no-gate", "-o", "m.npu")
    assert re.search(r"are clipped\. Tried: that reached \d\d\.\d dB", " ".join(shown.stdout.split()))
    assert "On them, 'x' spans" in " ".join(shown.stderr.split())


def test_a_flash_budget_is_named_with_a_size_that_passes(build):
    given = chain(64), normal(10, 60, 64), normal(11, 40, 64)
    report, message = build(*given, flash=5000, gates={"sqnr_db": 25})
    (advice,) = about(report, "accuracy")
    size = yaml.safe_load(advice["config"])["flash"]
    assert "--flash 5000 takes bits" in message and f"pass with --flash {size}" in message
    mended, _ = build(*given, flash=size, gates={"sqnr_db": 25})
    assert mended["passed"] and min(x["weight_bits"] or 8 for x in mended["layers"]) < 8
    assert f"reached {mended['outputs'][0]['sqnr_db']:.1f} dB" in advice["text"]
    assert not about(mended, "speed")


def test_a_remedy_that_does_not_help_is_not_offered(build):
    options = {"precision": "int8", "quantize": {"refine": "off"}, "gates": {"sqnr_db": 90}}
    (advice,) = about(build(chain(), normal(10, 20, 32), normal(11, 10, 32), **options)[0], "accuracy")
    assert advice["config"] is None and re.search(r"that reached \d\d\.\d dB", advice["text"])


def spectrogram():
    """A power before a logarithm, of signals whose loudness spans 40 dB."""
    nodes, weights = layers("lbcy", 16)
    front = [
        node("Mul", ["x", "x"], ["square"], "square"),
        node("MatMul", ["square", "bands"], ["power"], "mel"),
        node("Log", ["power"], ["l"], "log"),
    ]
    weights["bands"] = np.kron(np.eye(16), np.ones((4, 1))).astype(np.float32)
    signals = (normal(seed, 40, 64) * np.geomspace(3e-3, 1, 64, dtype=np.float32) for seed in (10, 11))
    return model(front + nodes, {"x": (1, 64)}, weights), *signals


def test_floats_are_the_last_resort_and_are_not_advised_away(build, tmp_path):
    gates = {"sqnr_db": 28}
    _, message = build(*spectrogram(), gates=gates, precision="int16")
    assert re.search("Limited most by (the weights of )?'(square|mel)'", message)

    report, _ = build(*spectrogram(), gates=gates)
    floats = {x["name"] for x in report["layers"] if x["precision"] == "float32"}
    assert report["passed"] and floats and floats <= {"square", "mel", "log"}
    assert any("float32" in x for x in report["warnings"])
    repeated, _ = build(*spectrogram(), gates=gates, config=tmp_path / "m.choices.yaml")
    assert repeated["program_sha256"] == report["program_sha256"]
    for each in (report, repeated):
        assert [(x["title"], x["config"]) for x in about(each, "cpu")] == [
            ("The gates need the float layers", None)
        ]
