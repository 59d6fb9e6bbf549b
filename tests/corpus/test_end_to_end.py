"""Default builds of real models are accurate, and repeat. `make bench` measures the larger ones."""

import pytest

from tests.corpus.models import QUICK, TINY, UNREFINED, compile_model, few_samples

pytestmark = pytest.mark.corpus

# Within 2 dB of what each reaches, and beyond what it reaches without the refinements.
FLOORS_DB = dict(zip(TINY, [29.0, 32.2, 34.0, 41.0], strict=True))


@pytest.mark.parametrize("name", TINY)
def test_a_default_build_is_on_the_npu_and_accurate(corpus, tmp_path, name):
    report = compile_model(corpus, name, "model_float.onnx", tmp_path / "m.npu")
    assert report["simulated_samples"] > 0 and report["cpu_ops"] == 0 and report["passed"]
    (output,) = report["outputs"]
    assert output["sqnr_db"] >= FLOORS_DB[name] and len(output["tensors"]) == 1


def test_two_builds_give_the_same_bytes(corpus, tmp_path):
    name = "tiny_ic_resnet8"
    few = few_samples(corpus, name, tmp_path, 24, 8)
    for output in ("a.npu", "b.npu"):
        compile_model(corpus, name, "model_float.onnx", tmp_path / output, no_gate=True, **QUICK, **few)
    assert (tmp_path / "a.npu").read_bytes() == (tmp_path / "b.npu").read_bytes()


def test_a_real_detector_is_split_and_judged_in_parts(corpus, tmp_path):
    name = "det_fastestdet"
    settings = UNREFINED | few_samples(corpus, name, tmp_path, 8, 1)
    report = compile_model(corpus, name, "model_float.onnx", tmp_path / "m.npu", no_gate=True, **settings)
    (output,) = report["outputs"]
    assert [part["name"] for part in output["parts"]] == ["758[:, 0:1]", "758[:, 1:5]", "758[:, 5:85]"]
    assert [tensor["shape"][-1] for tensor in output["tensors"]] == [1, 4, 80]
