"""For each reader a case: it writes a damaged copy, and gives the commands that read it."""

import json
import re
import shutil
from pathlib import Path

import soundfile

import npuc
from npuc.artifact import load_artifact
from npuc.artifact.container import pack, unpack
from npuc.artifact.control import format_version
from tests.formats.onnx.models import random
from tests.formats.pt2.saved import members_of, saved, unpacked, zipped
from tests.fuzz import damage
from tests.fuzz.originals import PROBED, QUICK, SAMPLES

# For a case that is not about the model.
_BRIEF = ["--set", "schedule.effort=quick", "--set", "check.analysis=off"]


def _damaged(dice, name, *ways):
    Path("bad").write_bytes(dice.choice(ways)(dice, Path(name).read_bytes()))


def _compile(*arguments):
    return [["compile", *arguments, *QUICK, "-o", "out/model.npu"]]


def _uses(dice, model="model.onnx", data="one.npy"):
    exports = (
        ["export", "bad", "--format", form, "-o", f"out/{form}"] for form in ("tflite", "onnx", "pte", "c")
    )
    others = [
        *exports,
        ["verify", "bad", model, "--data", data],
        ["diff", "npu.npu", "bad"],
        ["inspect", "bad", "--layers", "--memory", "--disassemble"],
    ]
    return [["run", "bad", "--data", data, "-o", "out/results.npz"], dice.choice(others)]


def _damaged_section(dice, name, tags=None):
    container = unpack(Path(name).read_bytes())
    tag = dice.choice(tags or [tag for tag, content in container.sections.items() if content])
    content = container.sections[tag]
    way = damage.in_json if content.startswith(b'{"') else damage.in_bytes
    sections = {**container.sections, tag: way(dice, content)}
    version = format_version(load_artifact(Path(name)).program)
    Path("bad").write_bytes(pack(container.accelerator, sections, version=version))


def artifact(dice):
    _damaged_section(dice, dice.choice(["npu.npu", "cpu.npu"]))
    return _uses(dice)


def control_flow(dice):
    name = dice.choice(["branch", "loop"])
    _damaged_section(dice, f"{name}.npu", ["PROG", "PROG", "GRPH"])
    return _uses(dice, f"{name}/model.onnx", f"{name}.npy")


def _damaged_stream(dice, native, by_vela):
    path = Path(dice.choice([native, by_vela]))
    container, payload = unpack(path.read_bytes()), load_artifact(path).program.steps[0].payload
    constants = bytearray(container.sections["CNST"])
    changed = damage.in_bytes(dice, constants[payload.offset : payload.end])
    constants[payload.offset : payload.offset + len(changed)] = changed
    Path("bad").write_bytes(pack(container.accelerator, {**container.sections, "CNST": bytes(constants)}))
    return [["inspect", "bad", "--disassemble"], *_uses(dice)[: path.name == native]]


def stream(dice):
    return _damaged_stream(dice, "npu.npu", "vela.npu")


def u85_stream(dice):
    return _damaged_stream(dice, "u85.npu", "u85_vela.npu")


def table(dice):
    _damaged(dice, "table.json", damage.in_json, damage.in_json, damage.in_text, damage.in_bytes)
    return _compile("model.onnx", "--calibration", "bad", "--eval-data", "one.npy")


def ir(dice):
    if dice.random() < 0.3:
        _damaged(dice, "graph.json", damage.in_json)
    else:
        _damaged(dice, "graph.txt", damage.in_text, damage.in_text, damage.in_bytes)
    return [["opt", "bad", "-O", "2"], ["opt", "bad", "-p", "savings,lower"]]


def config(dice):
    _damaged(dice, "config.yaml", damage.in_text, damage.in_text, damage.in_bytes)
    return _compile("-c", "bad")


def vela_configuration(dice):
    _damaged(dice, "vela.ini", damage.in_text, damage.in_text, damage.in_bytes)
    shutil.copy("bad", "bad.ini")
    return _compile("model.tflite", "--target", "bad.ini:ethos-u65-256::Child", *_BRIEF)


def profile_log(dice):
    digest = npuc.inspect("npu.npu")["program_sha256"]
    lines = [f"begin version=1 program={digest}", "step index=0 runs=1 npu=20 cpu=30", "end sum=51 passed=1"]
    Path("serial.log").write_text("".join(f"npuc-profile {line}\n" for line in lines))
    _damaged(dice, "serial.log", damage.in_text, damage.in_bytes)
    return [["inspect", "npu.npu", "--profile", "bad"]]


def probe_log(dice):
    _damaged(dice, "probe.log", damage.in_text, damage.in_text, damage.in_bytes)
    if dice.random() < 0.5:
        content = Path("bad").read_bytes()
        total = sum(map(int, re.findall(rb"(?:cycles|wrong_bytes)=(\d+)", content)))
        Path("bad").write_bytes(re.sub(rb"sum=\d+", b"sum=%d" % (total % 2**32), content))
    return [["tune", "bad", "--target", PROBED, "-o", "out/board.yaml"]]


def manifest(dice):
    _damaged(dice, "net.pipeline.json", damage.in_json, damage.in_json, damage.in_text, damage.in_bytes)
    shutil.copy("bad", name := "bad.pipeline.json")
    return [["inspect", name], ["run", name, "--data", "one.npy", "-o", "out/results.npz"]]


def labels(dice):
    kind, name = dice.choice(
        [
            ("classification", "images/labels.csv"),
            ("text", "images/labels.csv"),
            ("text", "alphabet.txt"),
            ("segmentation", "masks/0.png"),
        ]
    )
    shutil.copytree("intact", "set", dirs_exist_ok=True)
    _damaged(dice, f"set/{name}", damage.in_bytes, *[damage.in_text] * (kind != "segmentation"))
    shutil.copy("bad", f"set/{name}")
    return [["verify", f"{kind}.npu", f"{kind}.onnx", "--data", "set/images"]]


def box_labels(dice):
    shutil.rmtree("shapes", ignore_errors=True)
    shutil.copytree(SAMPLES / "shapes", "shapes", ignore=shutil.ignore_patterns("[1-9]*"))
    coco = {
        "images": [{"id": 1, "file_name": "0.png", "width": 96, "height": 72}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [4, 5, 20, 30], "iscrowd": 0}],
        "categories": [{"id": 1, "name": "ellipse"}],
    }
    Path("shapes/coco.json").write_text(json.dumps(coco))
    name = dice.choice(["shapes/labels/val/0.txt", "shapes/data.yaml", "shapes/coco.json"])
    is_coco = name.endswith(".json")
    _damaged(dice, name, damage.in_json if is_coco else damage.in_text, damage.in_text, damage.in_bytes)
    shutil.copy("bad", name)
    return _compile(
        "-c",
        "shapes/npuc.yaml",
        "--no-gate",
        "--target",
        "cortex-m55",
        *_BRIEF,
        *["--set", f"task.labels={name}"] * is_coco,
    )


def recording(dice):
    Path("a.csv").write_text("time,x,y,label\n" + "".join(f"{i},{i % 7}.5,-{i},1\n" for i in range(80)))
    for name in ("a.wav", "a.flac"):
        soundfile.write(name, random(36, 2) / 8, 8000)
    name = dice.choice(["a.csv", "a.wav", "a.flac"])
    _damaged(dice, name, damage.in_bytes, *[damage.in_text] * (name == "a.csv"))
    shutil.copy("bad", name)
    return [["calibrate", "signal.onnx", "--data", name, "-o", "out/table.json"]]


def onnx_model(dice):
    _damaged(dice, "model.onnx", damage.in_onnx, damage.in_onnx, damage.in_bytes)
    return _compile("bad", "--data", "data.npy", "--codegen", dice.choice(["native", "vela"]))


def tflite_model(dice):
    name = dice.choice(["model.tflite"] * 7 + ["float.tflite"])
    _damaged(dice, name, damage.in_tflite, damage.in_tflite, damage.in_bytes)
    return _compile("bad", "--codegen", dice.choice(["native", "vela"]))


def pt2_program(dice):
    name = dice.choice(["streaming", "exit", "quantized"])
    members = members_of(saved(f"{name}.{dice.choice(['plain', 'core'])}.pt2"))
    member = dice.choice([x for x in members if x.endswith(".json")])
    content = zipped(members | {member: damage.in_json(dice, members[member])})
    Path("bad").write_bytes(damage.in_bytes(dice, content) if dice.random() < 0.2 else content)
    return _compile("bad", "--data", str(unpacked(f"{name}.npz", Path())))


CASES = {
    case.__name__: case
    for case in (
        artifact,
        control_flow,
        stream,
        u85_stream,
        table,
        ir,
        config,
        vela_configuration,
        profile_log,
        probe_log,
        manifest,
        labels,
        box_labels,
        recording,
        onnx_model,
        tflite_model,
        pt2_program,
    )
}
