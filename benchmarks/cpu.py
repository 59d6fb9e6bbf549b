"""The C runtime against LiteRT with XNNPACK and against onnxruntime, on one thread and in int8."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__
from numpy.typing import DTypeLike

from benchmarks._corpus import MODELS, Model, corpus
from benchmarks._table import Table
from npuc.ir import Array

NAMES = (
    "tiny_ad_autoencoder",
    "tiny_ic_resnet8",
    "tiny_kws_dscnn",
    "tiny_vww_mobilenetv1",
    "imagenet_mobilenetv2",
)
LIMIT = 1.5
ROUNDS, CALLS = 40, 5

Run = Callable[[], object]


def run() -> Iterator[Table]:
    has_vnni = __cpu_features__["AVX512VNNI"]
    table = Table(
        "int8 kernels on x86-64",
        f"at most {LIMIT} times the faster of the other two, as a geometric mean",
        ["Model", "npuc µs", "LiteRT µs", "onnxruntime µs", "Ratio"],
        f"The fastest of {ROUNDS * CALLS} interleaved calls on one thread. LiteRT uses XNNPACK. "
        f"npuc's kernels stop at AVX2, and this CPU has {'' if has_vnni else 'no '}AVX-512 VNNI, which the "
        "other two can use.",
    )
    ratios = []
    for name in NAMES:
        with tempfile.TemporaryDirectory() as folder:
            ours, litert, *others = _fastest(_contenders(name, Path(folder)))
        ratios.append(ours / min(litert, *others))
        table.note(name, *(f"{1e6 * x:.1f}" for x in (ours, litert, min(others))), f"{ratios[-1]:.2f}")
    mean = statistics.geometric_mean(ratios)
    table.add("Geometric mean", "", "", "", f"{mean:.2f}", met=mean <= LIMIT, known=has_vnni)
    yield table


def _fastest(runs: Sequence[Run]) -> list[float]:
    """In CPU time. Turns are short, so that a busy spell of the machine hits all alike."""
    best = [math.inf] * len(runs)
    for _ in range(ROUNDS):
        for index, call in enumerate(runs):
            for _ in range(CALLS):
                start = time.thread_time()
                call()
                best[index] = min(best[index], time.thread_time() - start)
    return best


def _contenders(name: str, folder: Path) -> list[Run]:
    source = corpus() / name / "model_int8.tflite"
    sessions = [_onnxruntime(MODELS[name], unsigned, folder) for unsigned in (False, True)]
    return [_npuc(source, folder), _litert(source), *sessions]


def _noise(shape: Sequence[int], dtype: DTypeLike) -> Array:
    return np.random.default_rng(0).integers(256, size=shape).astype(dtype)


def _npuc(source: Path, folder: Path) -> Run:
    import npuc
    from npuc.artifact import load_artifact
    from npuc.runtime.engine import CMachine

    npuc.compile(source, target="cpu", output=folder / "model.npu")
    program = load_artifact(folder / "model.npu").program
    machine, inputs = CMachine(program), [_noise(x.type.shape, x.type.dtype.numpy) for x in program.inputs]
    return lambda: machine.run(inputs)


def _litert(source: Path) -> Run:
    """XNNPACK is its default delegate."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(source), num_threads=1)
    interpreter.allocate_tensors()
    (given,), (taken,) = interpreter.get_input_details(), interpreter.get_output_details()
    x = _noise(given["shape"], given["dtype"])

    def infer() -> object:
        interpreter.set_tensor(given["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(taken["index"])

    return infer


def _onnxruntime(model: Model, unsigned: bool, folder: Path) -> Run:
    """The float model through onnxruntime's own quantizer, with uint8 or with int8 activations."""
    import onnxruntime
    from onnxruntime import quantization

    x = np.random.default_rng(0).standard_normal(model.shape, np.float32)

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{model.input: x}])

        def get_next(self) -> object:
            return next(self.feeds, None)

    prepared, quantized = folder / "prepared.onnx", folder / f"{unsigned}.onnx"
    quantization.quant_pre_process(model.path, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        quantized,
        Reader(),
        quantization.QuantFormat.QOperator if unsigned else quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8 if unsigned else quantization.QuantType.QInt8,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(quantized, options)
    return lambda: session.run(None, {model.input: x})
