from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ethosu.vela import vela as vela_command

from npuc import ops
from npuc.backend.vela.bridge import compile_with_vela, run_vela
from npuc.errors import InputError
from npuc.formats.tflite.reader import read_placed, read_tflite
from npuc.formats.tflite.writer import write_placed, write_tflite
from npuc.ir import Builder, DType, Quant, State, TensorType, verify
from npuc.ops import NpuCall, Result, Window
from npuc.targets import list_boards, list_targets, load_target
from tests.random_graphs import random_graph, single_operator_graph

U55 = load_target("ethos-u55-128")
IMAGE = TensorType(DType.INT8, (1, 8, 8, 4), Quant.of(0.05, -3))
POOL = ops.MaxPool(Window((2, 2)))
DILATED_POOL = ops.MaxPool(Window((2, 2), dilations=(2, 2)))
CNN_KINDS = ("conv", "depthwise", "residual")

SYSTEMS = {
    "u55": "Ethos_U55_High_End_Embedded",
    "u65": "Ethos_U65_High_End",
    "ethos-u85-128": "Ethos_U85_SYS_DRAM_Low",
    "ethos-u85-256": "Ethos_U85_SYS_DRAM_Low",
    "ethos-u85-512": "Ethos_U85_SYS_DRAM_Mid",
    "ethos-u85-1024": "Ethos_U85_SYS_DRAM_Mid",
    "ethos-u85-2048": "Ethos_U85_SYS_DRAM_High",
}
# Vela's own configuration describes these, and no board.
REFERENCE_SYSTEMS = [x for x in list_targets() if x.has_npu and x not in list_boards()]


def calls(placed):
    return [node for node in placed.graph.nodes if isinstance(node.op, NpuCall)]


def check_placement(graph, result):
    placed = result.placed.graph
    verify(placed)
    assert (placed.inputs, placed.interface, placed.states) == (graph.inputs, graph.interface, graph.states)
    assert [x.type for x in placed.outputs] == [x.type for x in graph.outputs]
    originals = {node.name: node for node in graph.nodes}
    on_cpu = [node for node in placed.nodes if not isinstance(node.op, NpuCall | Result)]
    assert {node.name for node in on_cpu} == set(result.on_cpu)
    for node in on_cpu:
        original = originals[node.name]
        assert (node.op, node.type, node.sources) == (original.op, original.type, original.sources)
        assert [x.name for x in node.inputs] == [x.name for x in original.inputs]
    assert {s for node in placed.nodes for s in node.sources} == {s for x in graph.nodes for s in x.sources}
    for call in calls(result.placed):
        for x in (*call.inputs[2:], *placed.users[call]):
            assert x.is_constant or result.placed.offsets[x] + x.type.bytes <= call.op.scratch_bytes


@pytest.mark.parametrize("target", REFERENCE_SYSTEMS, ids=lambda target: target.name)
def test_every_reference_system_compiles_as_velas_own_command_does(target, tmp_path):
    content = write_tflite(random_graph(1, kinds=CNN_KINDS))
    (model := tmp_path / "model.tflite").write_bytes(content)
    vela_command.main(
        [
            *(str(model), "--output-dir", str(tmp_path), "--config", "Arm/vela.ini"),
            *("--accelerator-config", target.accelerator),
            *("--system-config", SYSTEMS.get(target.name) or SYSTEMS[target.family]),
            *("--memory-mode", "Dedicated_Sram_384KB" if target.fast else "Shared_Sram"),
        ]
    )
    compiled, estimate = run_vela(content, target, "Performance")
    assert compiled == (tmp_path / "model_vela.tflite").read_bytes()
    header, row = (line.split(",") for line in next(tmp_path.glob("*.csv")).read_text().splitlines())
    assert estimate.cycles == float(row[header.index("cycles_total")])
    assert estimate.sram_bytes == float(row[header.index("sram_memory_used")]) * 1024


@pytest.mark.parametrize("name", ["ethos-u55-128", "ethos-u65-512", "ethos-u85-256"])
@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
def test_random_graphs_keep_their_interface_and_their_cpu_nodes(name, dtype):
    for seed in range(12):
        graph = random_graph(seed, dtype)
        check_placement(graph, compile_with_vela(graph, load_target(name), "speed", None))


def test_a_cnn_is_one_call_and_nothing_leaks(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = random_graph(2, kinds=("residual",))
    result = compile_with_vela(graph, U55, "speed", None)
    assert (len(calls(result.placed)), result.on_cpu) == (1, {})
    assert result.estimated_cycles > 0
    assert write_placed(result.placed) == write_placed(compile_with_vela(graph, U55, "speed", None).placed)
    compile_with_vela(refused_by_vela(), U55, "speed", None)
    assert capfd.readouterr() == ("", "")
    assert not list(Path().iterdir())


def refused_by_vela():
    """The middle pool is higher than the NPU allows."""
    b = Builder()
    x = b.add(POOL, b.input("x", IMAGE.reshaped((1, 400, 4, 2))), name="first")
    x = b.add(ops.MaxPool(Window((300, 1))), x, name="tall")
    return b.finish([b.add(POOL, x, name="last")])


def test_what_vela_refuses_runs_on_the_cpu_with_its_reason():
    graph = refused_by_vela()
    result = compile_with_vela(graph, U55, "speed", None)
    check_placement(graph, result)
    assert list(result.on_cpu) == ["tall"]
    assert result.on_cpu["tall"].startswith("Vela: ")
    assert len(calls(result.placed)) == 2


def test_what_tflite_cannot_express_runs_on_the_cpu():
    b = Builder()
    x = b.add(DILATED_POOL, b.add(POOL, b.input("x", IMAGE)), name="dilated")
    graph = b.finish([b.add(POOL, x)])
    result = compile_with_vela(graph, U55, "memory", None)
    check_placement(graph, result)
    assert result.on_cpu == {"dilated": "TFLite's pools have no dilation"}
    with pytest.raises(InputError, match="'dilated'"):
        write_placed(result.placed)


def test_a_graph_with_nothing_for_the_npu():
    graph = single_operator_graph("mul", 0, DType.INT16)
    result = compile_with_vela(graph, U55, "speed", None)
    assert (result.placed.graph.nodes, result.placed.offsets, result.estimated_cycles) == (graph.nodes, {}, 0)
    assert "16-bit" in result.on_cpu[graph.nodes[0].name]
    assert write_placed(result.placed) == write_tflite(graph)


def test_unusual_ports_and_state_survive():
    b = Builder()
    b.input("unused", IMAGE)
    state, real = b.input("state", IMAGE), b.input("real", TensorType(DType.FLOAT32, IMAGE.shape))
    total = b.add(ops.Add(), state, b.add(ops.Convert(), real, like=IMAGE, name="quantize"), name="total")
    graph = b.finish([total, state, b.constant(np.arange(3, dtype=np.int8), IMAGE.quant), total])
    ports = tuple(replace(port, name=f"out{i}") for i, port in enumerate(graph.interface.outputs))
    graph = replace(graph, interface=replace(graph.interface, outputs=ports), states=(State(1, 0),))
    result = compile_with_vela(graph, U55, "speed", None)
    check_placement(graph, result)
    assert list(result.on_cpu) == ["quantize"]
    new, old = (result.placed.offsets[x] for x in result.placed.graph.outputs[:2])
    assert abs(new - old) >= IMAGE.bytes
    assert len(read_placed(write_placed(result.placed)).graph.outputs) == 4


def test_the_goal_and_the_budget_reach_vela():
    b = Builder()
    x = b.input("x", IMAGE.reshaped((1, 64, 64, 1)))
    for depth in (32, 32, 1):
        weights = b.constant(np.ones((depth, 3, 3, x.shape[3]), np.int8), Quant.of(0.01))
        x = b.add(ops.Conv(Window((3, 3))), x, weights, b.constant(np.zeros(depth, np.int32), Quant.of(5e-4)))
    graph = b.finish([x])

    def arena(goal, sram):
        return calls(compile_with_vela(graph, U55, goal, sram).placed)[0].op.scratch_bytes

    assert arena("memory", None) <= arena("speed", 60_000) <= 60_000 < arena("speed", None)


def test_a_budget_for_the_arena_does_not_shrink_the_fast_scratch():
    graph, target = random_graph(2, kinds=("residual",)), load_target("ethos-u85-256")
    (free,) = calls(compile_with_vela(graph, target, "speed").placed)
    (held,) = calls(compile_with_vela(graph, target, "speed", 16).placed)
    assert free.op.fast_bytes > 16
    assert (held.op.scratch_bytes, held.op.fast_bytes) == (free.op.scratch_bytes, free.op.fast_bytes)


def test_weights_can_lie_in_sram():
    content = write_tflite(random_graph(1, kinds=CNN_KINDS))
    near, far = (run_vela(content, t, "Size")[1] for t in (U55.model_copy(update={"constants": "sram"}), U55))
    assert near.cycles < far.cycles
    assert near.sram_bytes == far.sram_bytes


def layout(content):
    """Each operator's code, options, and its tensors' sizes, offsets and bytes."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    (subgraph,) = model.subgraphs
    plan = next(model.buffers[m.buffer].data for m in model.metadata if m.name == b"OfflineMemoryAllocation")
    version, subgraphs, count, *offsets = plan.view("<i4").tolist()
    assert (version, subgraphs, count) == (0, 1, len(subgraph.tensors))

    def describe(index):
        tensor = subgraph.tensors[index]
        data = model.buffers[tensor.buffer].data
        return list(tensor.shape), tensor.type, offsets[index], b"" if data is None else data.tobytes()

    return [
        (
            code,
            bytes(op.customOptions),
            [describe(i) for i in (*op.inputs, *op.outputs)],
            op.inputs[2] == op.inputs[3],
        )
        for op in subgraph.operators
        if (code := model.operatorCodes[op.opcodeIndex].customCode)
    ]


@pytest.mark.parametrize("name", ["ethos-u55-128", "ethos-u65-256"])
def test_the_firmware_file_is_laid_out_like_velas(name):
    graph, target = random_graph(2, kinds=("residual",)), load_target(name)
    ours = write_placed(compile_with_vela(graph, target, "speed", None).placed)
    assert layout(ours) == layout(run_vela(write_tflite(graph), target, "Performance")[0])


def test_calls_share_their_constants():
    b = Builder()
    x = b.input("x", IMAGE)
    for seed in range(2):
        weights = b.constant(
            np.random.default_rng(seed).integers(-99, 99, (4, 1, 1, 4), np.int8), Quant.of(0.01)
        )
        x = b.add(ops.Conv(Window()), x, weights, b.constant(np.zeros(4, np.int32), Quant.of(5e-4)))
        x = b.add(ops.Convert(), b.add(ops.Convert(), x, like=TensorType(DType.FLOAT32, ())), like=IMAGE)
    placed = compile_with_vela(b.finish([x]), U55, "speed", None).placed
    first, second = (call.inputs[1] for call in calls(placed))
    assert first is second
    assert write_placed(placed).count(first.array.tobytes()) == 1


@pytest.mark.parametrize("content", [b"", b"\x10\0\0\0TFL3" + bytes(range(64))])
def test_a_file_that_is_no_model_is_refused(content, capfd):
    with pytest.raises(InputError):
        run_vela(content, U55, "Size")
    assert capfd.readouterr() == ("", "")


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("name", "cycles", "sram_kib"),
    [
        ("tiny_ic_resnet8", (201_747, 339_097), (50.6, 35.0)),
        ("tiny_kws_dscnn", (89_900, 123_052), (21.7, 15.6)),
        ("tiny_vww_mobilenetv1", (220_870, 228_952), (72.7, 48.0)),
        ("tiny_ad_autoencoder", (201_184, 201_184), (0.8, 0.8)),
    ],
)
def test_estimates_equal_those_of_velas_command(corpus, name, cycles, sram_kib):
    content = (corpus / name / "model_int8.tflite").read_bytes()
    fast, small = (run_vela(content, U55, optimise)[1] for optimise in ("Performance", "Size"))
    assert (fast.cycles, small.cycles) == cycles
    assert (round(fast.sram_bytes / 1024, 1), round(small.sram_bytes / 1024, 1)) == sram_kib
    result = compile_with_vela(read_tflite(content, {}), U55, "speed", None)
    assert not result.on_cpu
    assert result.estimated_cycles <= fast.cycles * 1.01


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-128"])
def test_a_reshaped_input_keeps_its_shape_for_the_cpu(target):
    b = Builder()
    x = b.input("x", IMAGE.reshaped((1, 1, 1, 48)))
    operands = (x, b.add(ops.Reshape((2, 2, 2, 2, 3)), x))
    slices = [ops.Slice((0,) * y.rank, (*[1] * (y.rank - 1), 2), (*y.shape[:-1], 2)) for y in operands]
    graph = b.finish([b.add(op, y) for op, y in zip(slices, operands, strict=True)])
    result = compile_with_vela(graph, load_target(target), "speed")
    check_placement(graph, result)
    assert graph.outputs[1].name in result.on_cpu


def test_a_result_that_the_cpu_reads_and_the_npu_reshapes():
    b = Builder()
    x = b.add(POOL, b.input("x", IMAGE), name="shared")
    flat = b.add(ops.Reshape((1, 1, 49, 4)), x)
    graph = b.finish([b.add(DILATED_POOL, x, name="dilated"), b.add(ops.MaxPool(Window((1, 2))), flat)])
    result = compile_with_vela(graph, U55, "speed")
    check_placement(graph, result)
    assert list(result.on_cpu) == ["dilated"]
