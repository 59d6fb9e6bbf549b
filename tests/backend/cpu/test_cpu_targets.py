"""Targets without an NPU, from the command line to the arena."""

import json
from pathlib import Path

import pytest

from npuc.backend.cpu.generator import place_on_cpu
from npuc.errors import InputError
from npuc.targets import load_target
from tests.random_graphs import random_graph


@pytest.fixture
def build(samples):
    return "compile", samples / "digits.onnx", "--data", samples / "calib.npz", "-o", "m.npu"


@pytest.mark.parametrize("target", ["cpu", "cortex-m55"])
@pytest.mark.slow
def test_every_command_works_without_an_npu(npuc_cli, build, samples, target):
    Path("m.ethosu.tflite").write_bytes(b"stale")
    result = npuc_cli(*build, "--target", target, "--goal", "memory", "--set", "schedule.max_slowdown=3")
    assert (
        "--goal has no effect" not in result.stderr and "schedule.max_slowdown has no effect" in result.stderr
    )
    assert "CPU cycles" in result.stdout and "Reason" not in result.stdout
    assert not Path("m.ethosu.tflite").exists()
    report, described = json.loads(Path("m.report.json").read_text()), npuc_cli("inspect", "m.npu", "--json")
    assert report["npu_ops"] == 0 < report["cpu_ops"] and report["simulated_samples"] > 0
    assert json.loads(described.stdout)["estimated_cycles"] == report["estimated_cycles"] > 0
    assert "step 0: CPU" in npuc_cli("inspect", "m.npu", "--disassemble").stdout
    npuc_cli("verify", "m.npu", samples / "digits.onnx", "--data", samples / "calib.npz")
    npuc_cli("run", "m.npu", "--data", samples / "calib.npz", "-o", "y.npz", "--trace", "t.json")
    last = json.loads(Path("t.json").read_text())["traceEvents"][-1]
    assert last["ts"] + last["dur"] == report["estimated_cycles"]


def test_a_code_generator_is_refused(npuc_cli, build):
    assert "has no NPU" in npuc_cli(*build, "--target", "cpu", "--codegen", "vela", status=2).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [("macs: 128", "describes an NPU: macs"), ("cpu: {vector_bytes: 64}", "avx2 has 32")],
)
def test_a_contradictory_target_is_refused(tmp_path, text, message):
    (tmp_path / "t.yaml").write_text(f"base: cpu\n{text}")
    with pytest.raises(InputError, match=message):
        load_target(tmp_path / "t.yaml")


def peak(graph):
    last = {x: time for time, node in enumerate(graph.nodes) for x in node.inputs}
    last |= dict.fromkeys(graph.outputs, len(graph.nodes))
    made = [(-1, x) for x in graph.inputs] + list(enumerate(graph.nodes))
    return max(
        sum(x.type.bytes for first, x in made if first <= time <= last.get(x, first))
        for time in range(len(graph.nodes))
    )


@pytest.mark.parametrize("seed", range(8))
def test_ordering_never_raises_the_peak(seed):
    graph = random_graph(seed, operators=12)
    assert peak(place_on_cpu(graph).graph) <= peak(graph)
