"""Past a limit, a file is refused before memory is spent on it."""

import re
import struct
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx.reference
import pytest
from onnx import helper
from PIL import Image

import npuc
from npuc import limits
from npuc.data.labels import read_labels
from npuc.data.npy import list_arrays
from npuc.data.tables import read_table
from npuc.data.text_labels import read_alphabet
from npuc.errors import InputError
from npuc.files import read_file
from npuc.formats import weight_count
from npuc.formats.onnx import read_onnx
from npuc.formats.onnx.growth import foreseen_shape
from npuc.formats.tflite.reader import read_tflite
from npuc.hardware.families import decode_any
from npuc.hardware.npus import ALL_NPUS, StreamError
from npuc.hardware.payload import wrap
from npuc.targets import load_target
from tests.formats.onnx.models import ints, model, node, random, save, single

IMAGE = (1, 1, 2, 2)


@contextmanager
def refused_cheaply(message="limit"):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def growing(n):
    """Operators whose results have about n * n elements. A tuple is the shape of an operand of any values."""
    return [
        ("ConstantOfShape", [ints(n, n)], {}),
        ("Range", [np.int64(0), np.int64(n * n), np.int64(1)], {}),
        ("Tile", [(1, 2), ints(n, n)], {}),
        ("Expand", [(1,), ints(n, n)], {}),
        ("Pad", [(2, 2), ints(0, 0, n, n)], {}),
        ("Pad", [(2, 2), ints(n * n, 0), None, ints(1)], {"mode": "edge"}),
        ("Resize", [IMAGE, None, np.float32([1, 1, n, n])], {}),
        ("Resize", [IMAGE, None, None, ints(1, 1, 1, n * n)], {}),
        ("OneHot", [ints(0, 1), np.int64(n * n), np.float32([0, 1])], {}),
        ("Add", [(n, 1), (1, n)], {}),
        ("MatMul", [(n, 1), (1, n)], {}),
        ("Gemm", [(n, 1), (n, 1)], {"transB": 1}),
        ("Einsum", [(n,), (n,)], {"equation": "i,j->ij"}),
        ("Gather", [(1, n), np.zeros(n, np.int64)], {}),
        ("Conv", [IMAGE, random(1, 1, 1, 1)], {"pads": [0, 0, n, n]}),
        ("ConvTranspose", [IMAGE, random(1, 1, 1, 1)], {"strides": [n, n]}),
    ]


def on_constants(kind, operands, attributes):
    proto = single(kind, *(random(*x) if isinstance(x, tuple) else x for x in operands), **attributes)
    proto.graph.input.append(helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, [1]))
    return proto


@pytest.mark.parametrize("case", growing(2**16), ids=lambda case: case[0])
def test_huge_results_are_neither_folded_nor_built(tmp_path, case):
    kind, operands, attributes = case
    for proto in (on_constants(*case), single(kind, *operands, **attributes)):
        if proto.graph.input:
            with refused_cheaply():
                read_onnx(save(proto, tmp_path), {})


@pytest.mark.parametrize("case", growing(5), ids=lambda case: case[0])
def test_the_foreseen_size_is_close_above_the_real_one(case):
    proto = on_constants(*case)
    (result,) = onnx.reference.ReferenceEvaluator(proto).run(None, {})
    inputs = {x.name: onnx.numpy_helper.to_array(x) for x in proto.graph.initializer}
    assert result.size <= np.prod(foreseen_shape(proto.graph.node[0], inputs)) <= 4 * result.size


@pytest.mark.parametrize(("shape", "message"), [((2**20, 2**20), "elements"), ((1,) * 70, "70 axes")])
def test_input_shapes(tmp_path, shape, message):
    with refused_cheaply(message):
        read_onnx(save(single("Relu", (None,) * len(shape)), tmp_path), {"x0": shape})


def test_a_batch(npuc_cli, tmp_path):
    path = save(single("Relu", (1, 2**20)), tmp_path)
    assert "smaller batch" in npuc_cli("compile", path, "--batch", limits.MAX_BATCH, status=2).stderr
    assert str(limits.MAX_BATCH) in npuc_cli("compile", path, "--batch", 10**9, status=2).stderr


def test_all_weights_together(tmp_path, samples, monkeypatch):
    monkeypatch.setattr(weight_count, "MAX_WEIGHTS", 250)

    def chain(kind):
        nodes = [node(kind, [f"w{i}"], [f"w{i + 1}"]) for i in range(3)]
        proto = model([*nodes, node("Add", ["x", "w3"], ["y"])], {"x": (10, 10)}, {"w0": random(10, 10)})
        return save(proto, tmp_path)

    read_onnx(chain("Transpose"), {})
    with refused_cheaply("300 weights"):
        read_onnx(chain("Neg"), {})
    with refused_cheaply("weights"):
        read_tflite((samples / "digits.tflite").read_bytes(), {})


@pytest.mark.parametrize(
    ("depth", "width", "last", "message"),
    [(12, 10, "Relu", "1,000,000,000,000 operators"), (30, 1, "Relu", "nest"), (2, 2, "F0", "themselves")],
)
def test_functions_within_functions(tmp_path, depth, width, last, message):
    def call(kind, source, result):
        return node(kind, [source], [result], domain="" if kind == "Relu" else "own")

    proto = model([call("F0", "x", "y")], {"x": (1, 4)})
    proto.opset_import.append(helper.make_opsetid("own", 1))
    for level in range(depth):
        body = [
            call(f"F{level + 1}" if level + 1 < depth else last, f"t{i}", f"t{i + 1}") for i in range(width)
        ]
        proto.functions.append(
            helper.make_function("own", f"F{level}", ["t0"], [f"t{width}"], body, proto.opset_import)
        )
    with refused_cheaply(message):
        read_onnx(save(proto, tmp_path), {})


def test_a_huge_file_and_a_huge_weight_file(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)  # a hole, which takes no room
    with refused_cheaply("bytes"):
        read_file(tmp_path / "huge", "model")
    proto = single("Add", (1,), random(1))
    proto.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    proto.graph.initializer[0].external_data.add(key="location", value="huge")
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    with refused_cheaply("weight files"):
        read_onnx(tmp_path / "model.onnx", {})


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        ("vela.ini", limits.MAX_INI_BYTES, load_target),
        ("board.yaml", limits.MAX_SETTINGS_BYTES, load_target),
        ("net.pipeline.json", limits.MAX_SETTINGS_BYTES, npuc.inspect),
        ("probe.log", limits.MAX_LOG_BYTES, lambda x: npuc.tune(x, "ethos-u55-128", x.with_name("a.yaml"))),
        ("labels.csv", limits.MAX_TABLE_BYTES, lambda x: read_labels(x, [x.with_name("a.png")])),
        ("walk.csv", limits.MAX_TABLE_BYTES, lambda x: read_table(x, "data file")),
        ("keys.txt", limits.MAX_TABLE_BYTES, read_alphabet),
        ("model.pt2", limits.MAX_FILE_BYTES, npuc.inspect),
        ("model.npu", limits.MAX_FILE_BYTES, npuc.load),
    ],
)
def test_each_kind_of_file_is_refused_unread(tmp_path, name, limit, read):
    with (tmp_path / name).open("wb") as file:
        file.truncate(limit + 1)
    with refused_cheaply(f"{name}.*the limit is {limit:,}"):
        read(tmp_path / name)


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
def test_a_huge_command_stream_is_not_decoded(npu):
    with pytest.raises(StreamError, match="the driver's limit"):
        decode_any(wrap(ALL_NPUS[npu], []) + bytes(limits.MAX_COMMAND_BYTES + 4))


def test_an_array_header_that_unpacks_to_a_great_length(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("x.npy", b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**25) + bytes(2**25))
    with refused_cheaply("damaged"):
        list_arrays(tmp_path / "a.npz")


@pytest.mark.parametrize("side", [12_000, 100_000])
def test_an_image_that_claims_a_great_size(npuc_cli, digits, side):
    Path("images").mkdir()
    Image.new("L", (1, 1)).save(path := Path("images/a.png"))
    content = bytearray(path.read_bytes())
    struct.pack_into(">II", content, 16, side, side)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    path.write_bytes(content)
    assert "limit" in npuc_cli("run", digits, "--data", "images", "-o", "out.npz", status=2).stderr


def test_the_manual_gives_every_limit():
    text = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| `(MAX_\w+)` \| ([\d,]+)", text, re.MULTILINE)
    stated = {name: int(value.replace(",", "")) for name, value in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
