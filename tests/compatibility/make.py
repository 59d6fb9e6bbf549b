"""Saves files of today's formats for every later npuc to open: `python -m tests.compatibility.make FOLDER`.

Run it for a release, with a new folder beside this file, and with cases for what that release adds. A
released folder is never made again.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import yaml

import npuc
from tests.text_models import normal, saved

SAMPLES = 8
COMMON = {
    "version": 1,
    "model": "model.onnx",
    "data": "data.npz",
    "eval_data": "data.npz",
    "output": "build/model.npu",
    "quantize": {"refine": "off"},
    "schedule": {"effort": "quick"},
    "check": {"simulate": 2, "analysis": "off"},
}

IMAGE = """g (float[1, 3, 16, 16] x) => (float[1, 4] y) {
    a = Conv<pads=[1, 1, 1, 1]>(x, first)
    b = Relu(a)
    c = Conv<pads=[1, 1, 1, 1], group=16>(b, depthwise)
    d = Add(c, b)
    e = MaxPool<kernel_shape=[4, 4], strides=[4, 4]>(d)
    f = Flatten(e)
    y = MatMul(f, head)
}"""
FLOW = """g (float[1, 8] x) => (float[1, 8] y) {
    mean = ReduceMean<keepdims=0>(x)
    positive = Greater(mean, zero)
    side = If(positive) <
        then_branch = a () => (float[1, 8] out) { out = MatMul(x, left) },
        else_branch = b () => (float[1, 8] out) { out = Tanh(x) }>
    y = Loop("", yes, side) <body = c (int64 i, bool on, float[1, 8] v) => (bool more, float[1, 8] next) {
        next = Mul(v, half)
        top = ReduceMax<keepdims=0>(next)
        more = Greater(top, half)
    }>
}"""
CACHE = """g (float[1, 16] x, int64[1, 1] pos, float[8, 16] past) => (float[1, 16] y, float[8, 16] present) {
    row = MatMul(x, project)
    present = ScatterND(past, pos, row)
    keys = Transpose(present)
    scores = MatMul(x, keys)
    weights = Softmax(scores)
    y = MatMul(weights, present)
}"""
ATTENTION = """g (float[1, 64, 16] x) => (float[1, 64, 16] y) {
    k = MatMul(x, project)
    keys = Transpose<perm=[0, 2, 1]>(k)
    y0 = MatMul(x, keys)
    y = MatMul(y0, x)
}"""
DETECTOR = """g (float[1, 3, 16, 16] x) => (float[1, 6, 16] y) {
    a = Conv<strides=[4, 4]>(x, head)
    b = Sigmoid(a)
    y = Reshape(b, shape)
}"""
SOUND = """g (float[1, 256] x) => (float[1, 7, 3] y, int64[1, 7, 3] best) {
    z = STFT(x, hop, window)
    power = ReduceSumSquare<keepdims=0>(z, last)
    bands = MatMul(power, mel)
    above = Add(bands, floor)
    levels = Log(above)
    y, best = TopK(levels, three)
}"""


def cases():
    """By name: the model's text, its constants, its data, and its settings."""
    filters = {"first": (16, 3, 3, 3), "depthwise": (16, 1, 3, 3), "head": (256, 4)}
    image = IMAGE, filters, {"x": normal(SAMPLES, 3, 16, 16)}
    gates = {"outputs": {"y": {"sqnr_db": 10, "sqnr_about_mean_db": 5}}}
    small = {"target": "cortex-m4", "goal": "memory", "no_gate": True, "quantize": {"weight_type": "int4"}}
    half, zero, project = np.float32(0.5), np.float32(0), {"project": (16, 16)}
    steps = {"x": normal(SAMPLES, 16), "pos": np.arange(SAMPLES).reshape(-1, 1)}
    state = {"state": {"present": "past"}}
    sound = {
        "hop": np.int64(32),
        "window": np.hanning(64).astype(np.float32),
        "last": np.array([-1]),
        "mel": np.abs(normal(33, 8)),
        "floor": np.float32(1e-3),
        "three": np.array([3]),
    }
    return {
        "u85": (*image, {"target": "alif-e8", "goal": "balanced", "gates": gates}),
        "rows": (*image, {"target": "ra8p1", "goal": "memory", "schedule": {"stream_input": True}}),
        "nibbles": (*image, small),
        "attention": (ATTENTION, project, {"x": normal(3, 64, 16)}, {"precision": "int8"}),
        "flow": (
            FLOW,
            {"zero": zero, "half": half, "yes": np.True_, "left": (8, 8)},
            {"x": 2 * normal(2 * SAMPLES, 8)},
            {"loops": {"limit": 8}, "calibration": "table.json", "precision": "int16"},
        ),
        "cache": (CACHE, project, steps, state),
        "u85_cache": (CACHE, project, steps, state | {"target": "ethos-u85-256"}),
        "detector": (
            DETECTOR,
            {"head": (6, 3, 4, 4), "shape": np.array([1, 6, 16])},
            image[2],
            {
                "stages": {"detect": {"head": "yolov8", "score": 0.5, "max": 4}},
                "task": {"kind": "detection", "pictures": False},
            },
        ),
        "sound": (SOUND, sound, {"x": normal(SAMPLES, 256)}, {"target": "cortex-m4", "no_gate": True}),
    }


def make(folder):
    for name, (text, constants, data, settings) in cases().items():
        (folder / name).mkdir(parents=True)
        saved(folder / name, text, **constants)
        np.savez_compressed(folder / name / "data.npz", **data)
        (folder / name / "config.yaml").write_text(yaml.safe_dump(COMMON | settings, sort_keys=False))
        with chdir(folder / name):
            _build("calibration" in settings)
    _split(folder / "u85", folder / "pipeline")


def _build(has_table):
    if has_table:
        npuc.calibrate(config="config.yaml", output="table.json")
    report = npuc.compile(config="config.yaml").report
    Path("report.json").write_text(json.dumps(report) + "\n")
    shutil.move("build/model.npu", "model.npu")
    shutil.rmtree("build")
    _record(Path("model.npu"), "data.npz")


def _split(case, folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(case):
        over, output = ["ethos-u55-128", "ethos-u55-64"], Path(scratch, "model.pipeline.json")
        npuc.split("model.onnx", data="data.npz", over=over, output=output, quantize={"refine": "off"})
        for path in (output, *output.parent.glob("*.npu")):
            shutil.copy(path, folder)
    _record(folder / output.name, case / "data.npz")


def _record(compiled, data):
    np.savez_compressed(compiled.with_name("outputs.npz"), **npuc.run(compiled, data))


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
