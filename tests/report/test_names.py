"""Names from a model or from its labels stay text in whatever npuc prints or writes."""

import json
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from npuc.report.exploration_page import trade_offs_page
from tests import qemu
from tests.formats.onnx.models import model, node, random, save
from tests.text_models import QUICK

# Markup of HTML, rich, Markdown, C, CMake, YAML, a shell and a terminal. It can also name a folder.
ODD = "<blink>[red]`a`|*\\\"'${ODD};$(b): #\x1b[2J\n#error @name@"
INPUT, HIDDEN, OUTPUT = (f"{ODD}*/</script>{role}" for role in ("in", "hidden", "out"))
SETS = [word for setting in QUICK for word in ("--set", setting)]


def network():
    nodes = [
        node("Conv", [INPUT, "a"], [HIDDEN], name=HIDDEN),
        node("Conv", [HIDDEN, "b"], ["mixed"], name=f"{HIDDEN} 2"),
        node("GlobalAveragePool", ["mixed"], ["mean"]),
        node("Flatten", ["mean"], [OUTPUT], name=OUTPUT),
    ]
    weights = {"a": random(16, 1, 3, 3), "b": random(2, 16, 3, 3)}
    return model(nodes, {INPUT: (1, 1, 8, 8)}, weights, [OUTPUT])


@pytest.fixture
def says(npuc_cli, tmp_path):
    """Runs a command, in a folder with the model and with images whose classes are folders."""
    save(network(), tmp_path)
    for index in range(12):
        (folder := tmp_path / "images" / f"{ODD}{index % 2}").mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(index).integers(256, size=(8, 8), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{ODD}{index}.png")

    def run(*arguments):
        printed = npuc_cli(*arguments).output
        assert "\x1b" not in printed
        return printed

    return run


def tags_of(path):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(Path(path).read_text())
    return tags


def test_in_a_build_and_its_pages(says):
    says("init", "model.onnx", "--data", "images")
    options = [*SETS, "--set", "task.kind=classification", "--no-gate", "-o", "net.npu"]
    assert "[red]" in says("compile", "-c", "npuc.yaml", *options, "--summary", "net.md")
    report = json.loads(Path("net.report.json").read_text())
    assert report["outputs"][0]["name"] == OUTPUT and f"{ODD}1" in report["task"]["class_names"].values()
    assert "blink" not in tags_of("net.report.html")
    assert "blink" in Path("net.md").read_text() and "<blink>" not in Path("net.md").read_text()
    assert "[red]" in says("inspect", "net.npu", "--layers", "--memory", "--disassemble")
    says("diff", "net.npu", "net.npu")


def test_in_the_trade_offs(says):
    says("explore", "model.onnx", "--data", "images", *SETS, "--target", "cortex-m55", "-o", "net.npu")
    document = json.loads(Path("net.explore.json").read_text())
    # Only a larger model gets rules for its layers.
    document["sram_against_time"][0] |= {"settings": {"cut": HIDDEN}, "config": f"layers: {HIDDEN}"}
    Path("page.html").write_bytes(
        trade_offs_page(document | {"model": ODD, "target": ODD, "warnings": [ODD]})
    )
    assert "blink" not in tags_of("page.html") and Path("page.html").read_text().count("&lt;blink") >= 5


def test_in_a_split_model_and_its_firmware(says):
    qemu.require("cc")
    over = ["--over", "cortex-m55"] * 2
    says("split", "model.onnx", "--data", "images", *over, *SETS, "--no-gate", "-o", "net.pipeline.json")
    says("inspect", "net.pipeline.json")
    says("export", "net.pipeline.json", "--format", "c", "-o", "c")
    naming = [x for x in Path("c").rglob("*") if x.is_file() and b"blink" in x.read_bytes()]
    assert {x.suffix for x in naming} == {".h", ".bin"}
    for header in (x for x in naming if x.suffix == ".h"):
        qemu.call("cc", "-fsyntax-only", "-Werror", f"-I{header.parent}/runtime", header)


def test_in_an_option_to_copy(npuc_cli, tmp_path):
    name, size = "a b;$(c)'", "n; d"
    save(model([node("Relu", [name], ["y"])], {name: (1, size)}), tmp_path)
    message = npuc_cli("compile", "model.onnx", status=2).stderr
    assert shlex.split(message[message.index("--input-shape") :])[1] == f"{name}=1,{size}"
