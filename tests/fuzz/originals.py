"""The intact files that the cases damage."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import npuc
from npuc.api import probing
from npuc.artifact import load_artifact
from npuc.hardware.families import decode_any, family_of
from npuc.ir.json_form import to_json
from npuc.ir.text_form import to_text
from npuc.probing.cases import Case, Probe, copy_cases
from npuc.probing.fit import estimates
from npuc.probing.use_cases import CONTROL
from npuc.targets import load_target
from tests.execution.test_control_flow import early_exit, powers, shrink, sided
from tests.formats.onnx.models import ints, model, node, random

SAMPLES = Path(__file__).parents[2] / "samples"
PROBED = "ethos-u55-128"
QUICK = ["--set", "quantize.refine=off"]
CONFIG = """\
model: model.onnx
data: data.npy
target: ethos-u55-128
goal: speed
precision: int8
batch: 1
sram: 32KiB
opt_level: 1
input_shape:
  x: [1, 2, 6, 6]
gates: &gates
  sqnr_db: 1.5
  top1_agreement: 0.1
interface:
  layout: channels_last
check:
  consecutive: false
"""


VELA_INI = """\
[System_Config.Board]
core_clock=400e6
axi0_port=Sram
axi1_port=Dram
Sram_burst_length=32
Dram_clock_scale=0.25
Dram_read_latency=64
[Memory_Mode.Parent]
const_mem_area=Axi1
arena_mem_area=Axi1
[Memory_Mode.Child]
inherit=Memory_Mode.Parent
arena_cache_size=65536
"""


def _network():
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], pads=[1, 1, 1, 1], strides=[1, 1], group=1),
        node("LeakyRelu", ["c"], ["r"], alpha=0.1),
        node("MaxPool", ["r"], ["p"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Resize", ["p", "", "scales"], ["u"], mode="nearest"),
        node("Add", ["u", "r"], ["a"]),
        node("Pad", ["a", "pads"], ["e"]),
        node("GlobalAveragePool", ["e"], ["g"]),
        node("Reshape", ["g", "shape"], ["f"]),
        node("Tile", ["row", "repeats"], ["bias"]),
        node("Gemm", ["f", "m", "bias"], ["l"], transB=1),
        node("Softmax", ["l"], ["y"], axis=1),
    ]
    constants = {
        "w": random(4, 2, 3, 3),
        "b": random(4),
        "scales": np.float32([1, 1, 2, 2]),
        "pads": ints(0, 0, 1, 0, 0, 0, 0, 1),
        "shape": ints(1, -1),
        "row": random(2),
        "repeats": ints(2),
        "m": random(4, 4),
    }
    return model(nodes, {"x": ("n", 2, 6, 6)}, constants)


def write_originals():
    """In the current folder."""
    onnx.save(_network(), "model.onnx")
    onnx.save(model([node("Relu", ["x"], ["y"])], {"x": (1, 36, 2)}), "signal.onnx")
    np.save("data.npy", random(6, 2, 6, 6))
    np.save("one.npy", random(1, 2, 6, 6))
    Path("config.yaml").write_text(CONFIG)
    Path("vela.ini").write_text(VELA_INI)
    npuc.calibrate("model.onnx", data="data.npy", output="table.json")
    settings = {"data": "data.npy", "sets": QUICK[1:], "no_gate": True}
    npuc.compile("model.onnx", output="npu.npu", **settings)
    npuc.compile("model.onnx", output="cpu.npu", target="cortex-m55", **settings)
    npuc.split("model.onnx", over=["cortex-m55"] * 2, output="net.pipeline.json", **settings)
    npuc.export("npu.npu", format="tflite", output="model.tflite")
    npuc.compile("model.tflite", output="vela.npu", codegen="vela", sets=QUICK[1:])
    shutil.copy(SAMPLES / "digits.tflite", "float.tflite")
    graph = load_artifact(Path("npu.npu")).graph
    Path("graph.txt").write_text(to_text(graph))
    Path("graph.json").write_text(to_json(graph))
    npuc.compile("model.onnx", output="u85.npu", target="ethos-u85-256", **settings)
    npuc.compile("model.tflite", output="u85_vela.npu", target="ethos-u85-256", codegen="vela")
    _write_control_flow()
    _write_labelled_images()
    _write_probe_log()


def _write_control_flow():
    """Artifacts of format 2."""
    for name, make, data in (
        ("branch", early_exit, sided()),
        ("loop", partial(shrink, count="two"), powers()),
    ):
        Path(name).mkdir()
        np.save(f"{name}.npy", data[:6])
        options = {"data": f"{name}.npy", "sets": [*QUICK[1:], "loops.unroll=0"], "no_gate": True}
        npuc.compile(make(Path(name)), output=f"{name}.npu", precision="int8", **options)


def _write_labelled_images():
    """With an artifact for each task whose labels are a table or an image."""
    for folder in ("set/images", "set/masks"):
        Path(folder).mkdir(parents=True)
        for index in range(3):
            Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 12) % (index + 1)).save(
                f"{folder}/{index}.png"
            )
    Path("set/images/labels.csv").write_text("file,label,text\n0.png,2,ab\n1.png,0,c\n2.png,1,cab\n")
    Path("set/alphabet.txt").write_text("a\nb\nc\n")
    for kind, shape in (("classification", (1, 192)), ("text", (1, 48, 4)), ("segmentation", (1, 4, 4, 12))):
        nodes = [node("Conv", ["x", "w"], ["c"]), node("Reshape", ["c", "shape"], ["y"])]
        proto = model(nodes, {"x": (1, 1, 4, 12)}, {"w": random(4, 1, 1, 1), "shape": ints(*shape)})
        onnx.save(proto, f"{kind}.onnx")
        sets = [*QUICK[1:], f"task.kind={kind}", *["task.alphabet=set/alphabet.txt"] * (kind == "text")]
        options = {"data": "set/images", "target": "cortex-m55", "sets": sets, "no_gate": True}
        npuc.compile(f"{kind}.onnx", output=f"{kind}.npu", **options)
    shutil.copytree("set", "intact")


def _write_probe_log():
    """Of a probe that only copies, since a fit to the real one takes seconds."""
    target = load_target(PROBED)
    copies = list(copy_cases(target, decode_any(_payload("npu.npu")).npu))
    timings = [*copies, *(replace(x, name=f"{x.name}-2", held_out=i < 2) for i, x in enumerate(copies))]
    uses = [Case(x, b"", b"", 0, 0) for x in (CONTROL, *(use.name for use in family_of(PROBED).uses))]
    probe = Probe(tuple(uses), tuple(timings))
    probing.make_probe = lambda *_: probe
    cycles = estimates(target, [x.stream for x in timings]).astype(int)
    lines = [
        f"begin version=1 npu={PROBED} probe={probe.digest(target)}",
        *(f"use name={x.name} result=ok wrong_bytes=0" for x in uses),
        *(f"time name={x.name} result=ok cycles={n}" for x, n in zip(timings, cycles, strict=True)),
        f"end sum={cycles.sum()}",
    ]
    Path("probe.log").write_text("".join(f"npuc-probe {line}\n" for line in lines))


def _payload(name):
    program = load_artifact(Path(name)).program
    return program.constant(program.steps[0].payload)
