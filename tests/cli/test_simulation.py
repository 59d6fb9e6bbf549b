"""The simulator as the command line uses it."""

import json
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import npuc
from npuc import InputError, ops
from npuc.artifact import CpuStep, NpuStep, load_artifact
from npuc.backend.native import NativeGenerator
from npuc.backend.vela.bridge import run_vela
from npuc.formats.tflite.writer import write_tflite
from npuc.hardware.operations import Compute, Dma, Span
from npuc.hardware.u55.decode import decode
from npuc.hardware.u55.registers import REGISTERS
from npuc.ir import Builder, DType, Quant, TensorType, with_outputs
from npuc.primitives import Window
from npuc.targets import load_target
from tests.oracles import run_tflite_micro
from tests.random_graphs import KINDS, random_graph, random_inputs


@pytest.fixture
def run(npuc_cli, samples):
    """Runs a file on a few digits, to out.npz."""
    np.save("few.npy", np.load(samples / "eval.npz")["image"][:5].reshape(5, 1, 16, 16))
    np.save("raw.npy", np.random.default_rng(0).integers(-128, 128, (5, 16, 16, 1), np.int8))

    def invoke(file, *options, status=0):
        Path("out.npz").unlink(missing_ok=True)
        result = npuc_cli("run", file, "--raw", "--data", "raw.npy", "-o", "out.npz", *options, status=status)
        assert Path("out.npz").exists() == (status == 0)
        return result

    return invoke


def outputs():
    return list(np.load("out.npz").values())


def read_json(path):
    return json.loads(Path(path).read_text())


def save_source(graph, seed):
    """Writes m.tflite and in.npz, and returns TFLite Micro's outputs for each sample."""
    Path("m.tflite").write_bytes(content := write_tflite(graph))
    feeds = [random_inputs(graph, [seed, index]) for index in range(2)]
    np.savez("in.npz", **{x.name: np.stack(v) for x, *v in zip(graph.inputs, *feeds, strict=True)})
    return [np.stack(v) for v in zip(*(run_tflite_micro(content, feed) for feed in feeds), strict=True)]


def assert_runs_as(npuc_cli, file, expected, *options):
    npuc_cli("run", file, "--raw", "--data", "in.npz", "-o", "out.npz", *options)
    for got, wanted in zip(outputs(), expected, strict=True):
        np.testing.assert_array_equal(got.reshape(wanted.shape), wanted, strict=True)


def test_the_report_says_how_much_was_simulated(npuc_cli, samples, digits):
    assert read_json(digits.with_suffix(".report.json"))["simulated_samples"] == 4
    result = npuc_cli("compile", samples / "digits.onnx", "--set", "check.simulate=1")
    assert "simulator on 1 of them" in result.stdout


def test_our_tflite_runs_and_is_priced_as_the_artifact(npuc_cli, run, digits):
    tflite = digits.with_suffix(".ethosu.tflite")
    run(digits)
    expected = outputs()
    run(tflite)
    np.testing.assert_array_equal(outputs(), expected, strict=True)
    ours, theirs = (json.loads(npuc_cli("inspect", file, "--json").stdout) for file in (digits, tflite))
    for key in ("target", "sram_bytes", "flash_bytes", "estimated_cycles", "cpu_ops"):
        assert ours[key] == theirs[key]
    assert ours["estimated_cycles"] == load_artifact(digits).build.estimated_cycles
    assert "CONV" in npuc_cli("inspect", tflite, "--disassemble").stdout.upper()


def test_a_slower_memory_raises_the_estimate(npuc_cli, digits):
    Path("slow.yaml").write_text("base: ethos-u55-128\nmemories: {flash: {clock_scale: 0.01}}")
    usual, slow = (
        json.loads(npuc_cli("inspect", digits, "--json", "--target", target).stdout)["estimated_cycles"]
        for target in ("ethos-u55-128", "slow.yaml")
    )
    assert slow > 1.5 * usual


@pytest.mark.parametrize("target", ["ethos-u55-64", "ethos-u65-512"])
@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_random_model_runs_as_in_tflite_micro(npuc_cli, seed, dtype, target):
    expected = save_source(random_graph(seed, dtype, operators=8), seed)
    npuc_cli("compile", "m.tflite", "--target", target, "-o", "m.npu", "--set", "interface.layout=source")
    assert_runs_as(npuc_cli, "m.npu", expected)
    assert_runs_as(npuc_cli, "m.ethosu.tflite", expected, "--dump-tensors", "dump")


def sandwich(dtype, name="middle"):
    """Two sums that Vela puts on the NPU, around a pool whose stride it refuses."""
    b = Builder()
    x = b.input("x", TensorType(dtype, (1, 40, 40, 4), Quant.of(0.05)))
    x = b.add(ops.Add(), x, x, like=replace(x.type, quant=Quant.of(0.11)), name="first")
    x = b.add(ops.MaxPool(window=Window(kernel=(7, 7), strides=(5, 5), pads=(1, 1, 1, 1))), x, name=name)
    return b.finish([b.add(ops.Add(), x, x, like=replace(x.type, quant=Quant.of(0.23)), name="last")])


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
def test_a_cpu_step_runs_between_npu_steps(npuc_cli, dtype):
    expected = save_source(sandwich(dtype), 0)
    npuc_cli("compile", "m.tflite", "--codegen", "vela", "-o", "m.npu")
    assert list(map(type, load_artifact(Path("m.npu")).program.steps)) == [NpuStep, CpuStep, NpuStep]
    Path("vela.tflite").write_bytes(
        run_vela(Path("m.tflite").read_bytes(), load_target("ethos-u55-128"), "Size")[0]
    )
    for file in ("m.npu", "m.ethosu.tflite", "vela.tflite"):
        assert_runs_as(npuc_cli, file, expected, "--trace", "trace.json")
        slices = [event for event in read_json("trace.json")["traceEvents"] if event["ph"] == "X"]
        assert ["middle" in event["name"] for event in slices] == [False, True, False]
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices))


def test_a_cpu_step_spares_what_one_npu_step_leaves_for_the_next(npuc_cli):
    # Vela writes part of a concatenation before this graph's softmax, and the rest after it.
    expected = save_source(random_graph(219, DType.INT16, 5, KINDS + ("softmax",) * 6), 0)
    npuc_cli("compile", "m.tflite", "--codegen", "vela", "--target", "ethos-u55-32", "-o", "m.npu")
    assert_runs_as(npuc_cli, "m.npu", expected)


def test_a_trace_spans_the_estimate(run, digits):
    run(digits, "--trace", "trace.json")
    events = read_json("trace.json")["traceEvents"]
    assert {e["args"]["name"] for e in events if e["name"] == "thread_name"} == {"NPU", "DMA", "CPU"}
    end = max(e["ts"] + e["dur"] for e in events if e["ph"] == "X")
    assert end == pytest.approx(load_artifact(digits).build.estimated_cycles, rel=0.02)


@pytest.mark.parametrize("file", ["m.npu", "m.ethosu.tflite"])
def test_a_dump_keeps_names_and_stays_in_its_folder(npuc_cli, file):
    name = "../../up/and\\out"
    graph = sandwich(DType.INT8, name)
    expected = save_source(graph, 0)
    npuc_cli("compile", "m.tflite", "--codegen", "vela", "-o", "m.npu")
    before = set(Path().rglob("*"))
    assert_runs_as(npuc_cli, file, expected, "--dump-tensors", "a/b/dump")
    new = {path for path in Path().rglob("*") if path.is_file()} - before - {Path("out.npz")}
    assert {path.parent for path in new} == {Path("a/b/dump"), Path("a/b/dump/npu")}
    files = {entry["name"]: entry["file"] for entry in read_json("a/b/dump/index.json")["tensors"]}
    first, middle = (np.load(f"a/b/dump/{files[key]}") for key in ("first", name))
    np.testing.assert_array_equal(middle[:, 0, 1, 1], first[:, 0, 4:11, 4:11].max((1, 2)))
    np.testing.assert_array_equal(np.load(min(Path("a/b/dump/npu").iterdir())).ravel(), first.ravel())


def test_float_ports_of_a_quantized_model_need_no_calibration_and_no_cpu(npuc_cli):
    b = Builder()
    real = b.input("x", TensorType(DType.FLOAT32, (1, 12)))
    x = b.add(ops.Convert(), real, like=TensorType(DType.INT8, (), Quant.of(0.02, 3)))
    x = b.add(ops.Add(), x, x, like=TensorType(DType.INT8, (), Quant.of(0.03, -7)))
    (expected,) = save_source(b.finish([b.add(ops.Convert(), x, like=real.type)]), 0)
    result = npuc_cli("compile", "m.tflite", "-o", "m.npu", "--set", "quantize.weights=per_tensor")
    report = read_json("m.report.json")
    assert (report["cpu_ops"], report["sizing_only"]) == (0, False) and "no effect" in result.stderr
    npuc_cli("run", "m.npu", "--data", "in.npz", "-o", "out.npz")
    np.testing.assert_array_equal(outputs()[0], expected[:, 0], strict=True)


def weighted_layers(graph):
    return [node for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Dense)]


@pytest.mark.parametrize("goal", ["speed", "memory"])
@pytest.mark.parametrize("layer", range(4))
def test_a_generator_that_gets_a_weight_wrong_is_caught(npuc_cli, samples, digits, monkeypatch, layer, goal):
    generate = NativeGenerator.generate

    def faulty(self, graph, *settings):
        weights = weighted_layers(graph)[layer].inputs[1]
        right, wrong = weights.array, weights.array.copy()
        wrong[1::2] //= 2
        vars(weights)["data"] = wrong
        try:
            return generate(self, graph, *settings)
        finally:
            vars(weights)["data"] = right

    monkeypatch.setattr(NativeGenerator, "generate", faulty)
    model, data = samples / "digits.onnx", samples / "calib.npz"
    result = npuc_cli("compile", model, "--data", data, "--goal", goal, status=3)
    assert f"fault is '{weighted_layers(load_artifact(digits).graph)[layer].label}'" in result.stderr
    assert not Path("build").exists()


def test_a_softmax_does_not_hide_wrong_logits(npuc_cli, monkeypatch):
    def model(small):
        b = Builder()
        x = b.input("x", TensorType(DType.INT8, (1, 4), Quant.of(0.001)))
        offsets = b.constant(np.array([[120, small, -90, -120]], np.int8), Quant.of(1.0))
        x = b.add(ops.Add(), x, offsets, like=TensorType(DType.INT8, (), Quant.of(1.0)), name="logits")
        return b.finish(
            [b.add(ops.Softmax(axis=1), x, like=TensorType(DType.INT8, (), Quant.of(1 / 256, -128)))]
        )

    np.testing.assert_array_equal(save_source(model(-50), 0), save_source(model(-40), 0))
    generate = NativeGenerator.generate
    monkeypatch.setattr(
        NativeGenerator, "generate", lambda self, _, *settings: generate(self, model(-50), *settings)
    )
    assert "fault is 'logits'" in npuc_cli("compile", "m.tflite", status=3).stderr


def tampered(path, change):
    """The artifact with other constants, and valid checksums. `change` edits the payload and the weights."""
    artifact = load_artifact(path)
    (step,) = artifact.program.steps
    content = memoryview(bytearray(artifact.program.constants))
    change(*(content[x.offset : x.end] for x in (step.payload, step.constants)))
    program = replace(artifact.program, constants=bytes(content))
    Path("bad.npu").write_bytes(replace(artifact, program=program).to_bytes())
    return "bad.npu"


def test_a_wrong_multiplier_in_an_artifact_is_caught(npuc_cli, run, samples, digits):
    def change(payload, constants):
        operations = decode(bytes(payload)).operations
        first = next(index for index, op in enumerate(operations) if isinstance(op, Compute))
        (scales,) = operations[first].scales
        # They may be copied to SRAM first.
        for copy in (op for op in operations[:first] if isinstance(op, Dma)):
            if scales.region and 0 <= (offset := scales.start - copy.destination.start) < copy.source.length:
                scales = Span(0, copy.source.start + offset, scales.length)
        # A record is five bytes of bias, four of multiplier and one of shift.
        for start in range(scales.start, scales.end - 9, 10):
            constants[start + 8] //= 2

    bad, label = tampered(digits, change), weighted_layers(load_artifact(digits).graph)[0].label
    verified = npuc_cli("verify", bad, samples / "digits.onnx", "--data", "few.npy", status=3)
    assert f"fault is '{label}'" in verified.stderr and f"fault is '{label}'" in run(bad, status=3).stderr


def setting(register, value):
    def change(words):
        words[np.flatnonzero(words & 0xFFFF == REGISTERS[register])[0]] = value << 16 | REGISTERS[register]

    return change


DAMAGE = {
    "cut short": lambda words: words.put(7, words[7] + (100 << 16)),
    "without a STOP": lambda words: words.put(7, words[7] - (4 << 16)),
    "COP1": lambda words: words.put(0, 0),
    "not modelled": lambda words: words.put(8, 0x00FE),
    "breaks a rule": setting("OFM_BLK_DEPTH_M1", 2),
    "region 5": setting("IFM_REGION", 5),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_stream_is_bad_input(npuc_cli, run, samples, digits, message):
    payloads = []

    def change(payload, _):
        payloads.append(bytes(payload))
        DAMAGE[message](np.frombuffer(payload, "<u4"))
        payloads.append(bytes(payload))

    artifact = tampered(digits, change)
    Path("bad.tflite").write_bytes(digits.with_suffix(".ethosu.tflite").read_bytes().replace(*payloads))
    # Another compiler's stream runs on boards, so there a broken rule is a warning.
    if message == "breaks a rule":
        assert f"Warning: In step 0, the stream {message}" in npuc_cli("inspect", "bad.tflite").stderr
    for file in (artifact, "bad.tflite")[: 1 if message == "breaks a rule" else 2]:
        (line,) = run(file, status=2).stderr.splitlines()
        assert message in line and file in line
    npuc_cli("verify", artifact, samples / "digits.onnx", "--data", "few.npy", status=2)


def test_random_damage_to_a_tflite_is_never_a_fault(run, digits):
    content, rng = digits.with_suffix(".ethosu.tflite").read_bytes(), np.random.default_rng(0)
    stream = content.index(b"COP1")
    for trial in range(40):
        damaged = bytearray(content)
        damaged[rng.integers(stream, stream + 1500) if trial % 2 else rng.integers(len(content))] ^= 0x14
        Path("bad.tflite").write_bytes(damaged[: len(content) * trial // 8 or None])
        with suppress(InputError):
            npuc.run("bad.tflite", "raw.npy", raw=True, trace="trace.json")


def test_a_stream_for_another_npu_is_refused(npuc_cli, run, digits):
    for file in (digits, digits.with_suffix(".ethosu.tflite")):
        assert "compiled for an ethos-u55-128" in run(file, "--target", "ethos-u55-256", status=2).stderr
    artifact = load_artifact(digits)
    other = replace(artifact, program=replace(artifact.program, accelerator="ethos-u55-64"))
    Path("other.npu").write_bytes(other.to_bytes())
    assert "not an ethos-u55-64" in npuc_cli("inspect", "other.npu", status=2).stderr


@pytest.mark.parametrize("options", [[], ["--codegen", "vela"]])
def test_a_u85_is_simulated_and_priced(npuc_cli, run, samples, options):
    npuc_cli("compile", samples / "digits.onnx", "--target", "ethos-u85-256", "-o", "m.npu", *options)
    report = read_json("m.report.json")
    assert (report["simulated_samples"] > 0, report["estimated_by"]) == (True, "npuc")
    assert min(x["bytes"] for region in report["memory_map"] for x in region["buffers"]) > 0
    assert report["timeline"]
    run("m.npu", "--trace", "trace.json")
    expected = outputs()
    for arguments in (["m.ethosu.tflite"], ["m.npu", "--engine", "c"]):
        run(*arguments)
        np.testing.assert_array_equal(outputs(), expected)
    assert "block" in npuc_cli("inspect", "m.npu", "--disassemble").stdout


def test_other_misuse_is_refused(run, samples, digits):
    assert "no 'ethos-u' operator" in run(samples / "digits.tflite", status=2).stderr
    assert "same file" in run(digits, "--trace", "out.npz", status=2).stderr
    assert "is an input" in run(digits, "--trace", "raw.npy", status=2).stderr
    assert "not a folder" in run(digits, "--dump-tensors", "raw.npy", status=2).stderr


@pytest.mark.parametrize(("outputs", "message"), [(slice(1, 2), "has 1 values"), (slice(2), "has 2 outputs")])
def test_verifying_against_a_model_with_other_outputs_is_refused(npuc_cli, outputs, message):
    b = Builder()
    x = b.input("x", TensorType(DType.INT8, (1, 4), Quant.of(0.05)))
    total = b.add(ops.Add(), x, x)
    first = b.add(ops.Slice((0, 0), (1, 1), (1, 1)), total)
    Path("other.tflite").write_bytes(write_tflite(b.finish([total, first][outputs])))
    save_source(with_outputs(b.finish([first]), [total]), 0)
    npuc_cli("compile", "m.tflite", "-o", "m.npu")
    error = npuc_cli("verify", "m.npu", "other.tflite", "--data", "in.npz", status=2).stderr
    assert "is not the file" in error and message in error
