"""What boxes and spectrograms cost on the CPU: instructions on QEMU's Cortex-M55. They are not cycles."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

import npuc
from benchmarks._corpus import corpus
from benchmarks._table import Table
from npuc.artifact import CpuStep, DeviceTensor, Program, Region, load_artifact
from npuc.backend.cpu.cycles import step_cycles
from npuc.backend.cpu.detection import most_instructions
from npuc.data import InputSpec, Preprocess, load_samples
from npuc.ir import Array
from npuc.primitives.detection import Detect
from npuc.primitives.spectrum import Spectrum
from npuc.runtime import Machine, decode_streams
from npuc.runtime.sources import kernels_of
from npuc.targets import load_target
from tests.board_jobs import Firmware

CORE, FRAMES, MOST_SHARE = "cortex-m55", 9, 0.05
QUICK = ["quantize.refine=off", "check.analysis=off", "check.simulate=1"]


def run() -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as folder:
        yield _boxes(Path(folder))
        yield _spectrogram(Path(folder))


def _boxes(folder: Path) -> Table:
    table = Table(
        "YOLOv8n at 192x192 on ethos-u55-128: the detect stage on a Cortex-M55",
        f"a typical frame takes under {MOST_SHARE:.0%} of the NPU's cycles, and none exceeds the bound",
        ["Frame", "Instructions", "Of the NPU's cycles"],
        "Instructions are counted on QEMU, and the outputs must equal the executor's.",
    )
    images, model = corpus() / "coco/images/eval", corpus().parent / "field/models/yolov8n_192.tflite"
    settings = {"scale": 1 / 255, "fit": "letterbox", "fill": 114}
    options = {"stages": {"detect": {"head": "yolov8"}}, "preprocess": settings, "sets": QUICK}
    report = npuc.compile(model, eval_data=min(images.iterdir()), output=folder / "a.npu", **options).report
    program = load_artifact(folder / "a.npu").program
    alone, x = _alone(program, Detect), program.inputs[0].type
    network = replace(program, steps=program.steps[:-1], outputs=alone.inputs)
    machine = Machine(network, decode_streams(network))
    spec = InputSpec("x", x.shape, np.dtype("float32"), False, False)
    frames = zip(range(FRAMES), load_samples(images, [spec], Preprocess(**settings)), strict=False)
    heads = [machine.run([x.quantize(frame["x"])]) for _, frame in frames]
    *counts, noise = _count(folder, alone, [*heads, _noise(alone)])
    bound, cycles = most_instructions(alone.steps[0].primitive), report["estimated_cycles"]
    for name, count, limit in (
        (f"the median of {FRAMES} of COCO", median(counts), MOST_SHARE * cycles),
        ("the slowest of those", max(counts), bound),
        ("random bytes as heads", noise, bound),
    ):
        table.add(name, f"{count:,}", f"{count / cycles:.1%}", met=count <= limit)
    table.note("the report's worst case", f"{bound:,}", f"{bound / cycles:.1%}")
    return table


def _spectrogram(folder: Path) -> Table:
    table = Table(
        "The log-mel spectrogram of audio_digits, by FFT on a Cortex-M55",
        "the estimate that chooses between the FFT and the NPU is within a quarter",
        ["Instructions", "Estimate"],
        "Counted on QEMU, for one clip.",
    )
    case = corpus() / "audio_digits"
    one = min((case / "calib").iterdir())
    options = {"data": one, "eval_data": one, "target": CORE, "no_gate": True, "sets": QUICK}
    npuc.compile(case / "model_float.onnx", output=folder / "b.npu", **options)
    alone = _alone(load_artifact(folder / "b.npu").program, Spectrum)
    (count,), guess = (
        _count(folder, alone, [_noise(alone)]),
        step_cycles(alone.steps[0], load_target(CORE).cpu),
    )
    table.add(f"{count:,}", f"{guess:,}", met=abs(guess - count) < count / 4)
    return table


def _alone(program: Program, kind: type) -> Program:
    """The one step of that kind, as a program. Its last result is a scratch."""
    (step,) = (x for x in program.steps if isinstance(x, CpuStep) and isinstance(x.primitive, kind))
    inputs, outputs = (
        tuple(DeviceTensor(f"x{i}", x.offset, x.type) for i, x in enumerate(side) if x.region is Region.ARENA)
        for side in (step.inputs, step.outputs[:-1])
    )
    return replace(program, accelerator=CORE, inputs=inputs, outputs=outputs, steps=(step,))


def _noise(program: Program) -> list[Array]:
    rng, types = np.random.default_rng(0), [x.type for x in program.inputs]
    return [rng.integers(x.dtype.min, x.dtype.max, x.shape, x.dtype.numpy) for x in types]


def _count(folder: Path, program: Program, frames: list[list[Array]]) -> list[int]:
    firmware = Firmware(folder / "firmware", CORE, kernels_of(program), ["-O2", f"-mcpu={CORE}"])
    results = firmware.run([(program, inputs) for inputs in frames])
    for inputs, result in zip(frames, results, strict=True):
        np.testing.assert_equal(result.outputs, Machine(program, {}).run(inputs))
    return [int(result.instructions.sum()) for result in results]
