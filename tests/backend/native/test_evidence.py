"""Our streams may differ from Vela's only in the ways that the table of evidence lists."""

import json
import re
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

import npuc
from npuc import ops
from npuc.errors import InputError
from npuc.formats.tflite.reader import read_tflite
from npuc.formats.tflite.writer import write_tflite
from npuc.hardware.evidence import uses_in
from npuc.hardware.families import U55
from npuc.hardware.npus import NPUS
from npuc.hardware.operations import Compute
from npuc.ir import Builder, DType, Quant, TensorType
from npuc.targets import load_target
from tests.backend.native.harness import Built, on_npu
from tests.backend.native.test_wide_results import OPERATORS
from tests.hardware.checked_streams import MODES, vela_streams
from tests.hardware.features import features
from tests.random_graphs import KINDS, operator_graph, random_graph, single_operator_graph

WIDTHS = DType.INT8, DType.INT16
TARGETS = [name for name in NPUS if name in U55.accelerators]
USES = {use.name: use for use in U55.uses}

# The features that each row of the table accounts for.
EXPLAINS = {
    "zero-stride": "ifm with a stride of 0",
    "overlapping-columns": "ifm2? with positions that overlap",
    "exchanged-strides": "strides exchanged in a window",
    "large-tiles": "(ifm2|ofm) tile larger than the map",
    "ring-wrap": r"\w+ wraps in NHWC|ifm2 wraps.*|ofm wraps in (elementwise|pool).*|.*inside a micro-block",
    "narrow-depth-sum": "DEPTH_SUM from 8 bits.*",
    "wide-extremes": "(MIN|MAX) from 32 bits",
    "natural-rounding": "(ADD or SUB|MUL) with NATURAL rounding",
    "operand-multipliers": "unequal operand multipliers",
    "computed-weights": "",
}
# Vela's streams show these, but only for models that are too large to compile here.
IN_LARGER_MODELS = {
    "ifm tile larger than the map",
    "ifm wraps in NHCWB16",
    "ofm wraps in NHCWB16",
    "ofm wraps in convolution",
}


def features_in(streams):
    return {feature for stream in streams for op in stream.operations for feature in features(stream.npu, op)}


def small_graphs():
    yield from (single_operator_graph(kind, 1, dtype) for kind in KINDS for dtype in WIDTHS)
    for name, op in OPERATORS.items():
        yield operator_graph(op, [(1, 3, 4, 10)] * (1 + (name == "squared_difference")))


@cache
def velas():
    streams = []
    graphs = [*small_graphs(), *(random_graph(seed, WIDTHS[seed % 2]) for seed in range(24))]
    for index, graph in enumerate(graphs):
        # TFLite lacks some of the operators.
        with suppress(InputError):
            streams += vela_streams(write_tflite(graph), TARGETS[index % 6], MODES[index // 2 % 2])
    return streams


def unexplained(streams, precedents):
    """The features without precedent for which no row of the table is shown by the same operation."""
    found = set()
    for stream in streams:
        for op in stream.operations:
            rows = [
                name for name, use in USES.items() if isinstance(op, Compute) and use.shown_by(stream.npu, op)
            ]
            new = features(stream.npu, op) - precedents - IN_LARGER_MODELS
            found |= {feature for feature in new if not any(re.fullmatch(EXPLAINS[x], feature) for x in rows)}
    return found


def uses(built):
    return {use.name for stream in built.streams.values() for use in uses_in(stream, U55.uses)}


def target(name="ethos-u55-128", **keys):
    return load_target(name).model_copy(update=keys)


def test_no_row_has_a_precedent():
    assert EXPLAINS.keys() == USES.keys()
    assert not [use for stream in velas() for use in uses_in(stream, U55.uses)]


@pytest.mark.slow
def test_the_table_has_every_feature_that_velas_streams_lack():
    graphs = [*small_graphs(), *(random_graph(seed, WIDTHS[seed % 2], 4) for seed in range(6))]
    streams = [
        stream
        for index, graph in enumerate(graphs)
        for stream in Built(graph, TARGETS[index % 6], effort="quick").streams.values()
    ]
    assert unexplained(streams, features_in(velas())) == set()
    assert "MUL from 32 bits" in unexplained(streams, features_in(velas()) - {"MUL from 32 bits"})


@pytest.mark.corpus
def test_the_table_has_every_feature_for_real_models(shared):
    tiny = sorted(shared.glob("corpus/tiny_*/model_int8.tflite"))
    field = [
        shared / f"field/models/{name}.tflite" for name in ("kws_micronet", "yolo_fastest_face", "mnist_lstm")
    ]
    ours, theirs = [], list(velas())
    for index, path in enumerate([*tiny, *field]):
        content, npu = path.read_bytes(), TARGETS[3 + index % 3]
        theirs += vela_streams(content, npu, "Size")
        ours += Built(read_tflite(content, {}), npu, aim="memory", effort="quick").streams.values()
    assert not [use for stream in theirs for use in uses_in(stream, U55.uses)]
    assert unexplained(ours, features_in(theirs)) == set()


def int8(shape):
    return TensorType(DType.INT8, shape, Quant.of(0.05, 3))


def convolution(shape, kernel, stride, transposed=False):
    b, window = Builder(), ops.Window(kernel, (1, stride))
    x = b.input("x", int8(shape))
    x = b.add(ops.Transpose((0, 2, 1, 3)), x) if transposed else x
    weights = np.random.default_rng(0).integers(-9, 10, (8, *kernel, shape[3]), np.int8)
    constants = b.constant(weights, Quant.of(0.02)), b.constant(np.zeros(8, np.int32), Quant.of(0.001))
    padded = ops.Window(kernel, (1, stride), pads=window.same_pads(x.shape))
    return b.finish([b.add(ops.Conv(padded), x, *constants, like=x.type)])


GUESSED = [
    ("zero-stride", lambda: operator_graph(ops.MatMul(), [(1, 1, 20, 16), (1, 1, 18, 16)])),
    ("zero-stride", lambda: operator_graph(ops.MatMul(), [(1, 1, 9, 5), (1, 1, 11, 5)])),
    ("zero-stride", lambda: operator_graph(ops.Pad((0, 2, 3, 0), (0, 1, 0, 0), 0.4), [(1, 70, 90, 20)])),
    ("zero-stride", lambda: operator_graph(ops.Sub(), [(1, 7, 1, 1), (1, 1, 9, 6)])),
    ("overlapping-columns", lambda: convolution((1, 24, 24, 1), (3, 7), 2)),
    ("overlapping-columns", lambda: convolution((1, 3, 61, 2), (2, 9), 4)),
    ("overlapping-columns", lambda: convolution((1, 2, 40, 3), (1, 12), 5)),
]


@pytest.mark.parametrize(("name", "make"), GUESSED)
def test_a_guess_is_used_only_where_a_board_has_confirmed_it(name, make):
    assert name not in uses(on_npu(make()))
    assert name in uses(on_npu(make(), target(confirmed=(name,))))


DOCUMENTED = [
    ("exchanged-strides", lambda: convolution((1, 6, 5, 16), (3, 3), 1, transposed=True)),
    ("narrow-depth-sum", lambda: operator_graph(ops.Mean((3,)), [(1, 3, 4, 10)])),
    ("ring-wrap", lambda: random_graph(9, DType.INT16)),
    ("large-tiles", lambda: random_graph(2)),
    ("operand-multipliers", lambda: operator_graph(ops.Add(), [(1, 8, 8, 8)] * 2)),
    ("computed-weights", lambda: operator_graph(ops.MatMul(), [(1, 1, 32, 32), (1, 1, 16, 32)])),
]


@pytest.mark.parametrize(("name", "make"), DOCUMENTED)
def test_precedent_only_avoids_what_is_merely_documented(name, make):
    assert name in uses(Built(make(), "ethos-u55-256", aim="memory", effort="quick"))
    built = on_npu(make(), target("ethos-u55-256", avoid=tuple(USES)), aim="memory")
    assert uses(built) == set()
    assert features_in(built.streams.values()) - features_in(velas()) <= IN_LARGER_MODELS


def test_what_has_no_other_form_is_left_to_the_cpu():
    graph = operator_graph(OPERATORS["l2_norm"], [(1, 10)])
    (reason,) = Built(graph, target(avoid=tuple(USES)), effort="quick").proved().result.on_cpu.values()
    assert "schedule.precedent_only" in reason


def test_the_report_lists_the_uses(npuc_cli, tmp_path):
    (tmp_path / "m.tflite").write_bytes(write_tflite(operator_graph(ops.Sub(), [(1, 7, 1, 6), (1, 1, 9, 6)])))
    (tmp_path / "board.yaml").write_text("base: ethos-u55-128\nconfirmed: [zero-stride]\n")
    assert "zero-stride (confirmed)" in npuc_cli("compile", "m.tflite", "--target", "board.yaml").stdout
    use, *_ = json.loads((tmp_path / "build/m.report.json").read_text())["hardware_uses"]
    assert use["operations"] and len(use["layers"]) == 1
    sets = ["schedule.precedent_only=true"]
    assert npuc.compile("m.tflite", target="board.yaml", sets=sets).report["hardware_uses"] == []
    (tmp_path / "board.yaml").write_text("base: ethos-u55-128\nconfirmed: [zero-strides]\n")
    assert "'zero-stride'?" in npuc_cli("compile", "m.tflite", "--target", "board.yaml", status=2).stderr
