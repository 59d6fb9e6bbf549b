"""A five-layer Llama within its budgets, and the story that its exported C tells."""

import json
import re

import numpy as np
import pytest

import npuc
from npuc.artifact import CpuStep, load_artifact
from tests.conftest import ROOT
from tests.firmware.projects import WITH_DRIVER, cmake, export, run_with_npu
from tests.text_models import QUICK

pytestmark = pytest.mark.corpus

KIB, LAYERS, TOKENS = 1024, 5, 12
# Two of the eight stories.
CALIBRATED = 128


@pytest.fixture(scope="module")
def source(shared):
    return shared / "corpus" / "lm_stories260k"


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("stories") / "decoder.npu"
    rows = np.load(source / "calib.npz")
    np.savez(data := path.with_name("text.npz"), **{name: rows[name][:CALIBRATED] for name in rows})
    result = npuc.compile(
        source / "model_float.onnx",
        data=data,
        eval_data=source / "eval.npz",
        state={f"present_{kind}{i}": f"past_{kind}{i}" for i in range(LAYERS) for kind in "kv"},
        precision="int8",
        goal="speed",
        sram=64 * KIB,
        task={"kind": "language_model"},
        sets=[*QUICK, "check.simulate=1"],
        output=path,
    )
    return path, result.report


def test_it_meets_its_goals_on_a_u55(built):
    path, report = built
    assert report["passed"] and report["task"]["perplexity_ratio"]["after"] <= 1.03
    assert report["sram_bytes"] <= 64 * KIB and report["flash_bytes"] <= 400 * KIB
    assert report["estimated_cycles"] <= 450_000
    assert sum(isinstance(step, CpuStep) for step in load_artifact(path).program.steps) <= 20


def test_the_c_of_the_guide_tells_the_executors_story(source, built, tmp_path):
    path, _ = built
    session, tokens = npuc.load(path, engine="executor"), [1]
    for position in range(TOKENS):
        tokens.append(int(session.run({"token": tokens[-1], "pos": position})["logits"].argmax()))
    pieces = json.loads((source / "pieces.json").read_text())
    assert "".join(pieces[token] for token in tokens[1:]).strip().startswith("Once upon a time, there was a")
    folder = export(path, tmp_path / "c")
    program = re.findall(r"```c\n(.*?)```", (ROOT / "docs/guide/decoders.md").read_text(), re.DOTALL)[-1]
    (folder / "main.c").write_text(re.sub(r"count < \w+", f"count < {TOKENS}", program))
    status, told, _ = run_with_npu(cmake(folder, WITH_DRIVER) / "example")
    assert (status, told.split()) == (0, list(map(str, tokens[1:])))
