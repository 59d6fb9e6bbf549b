"""The time that calibration takes beside onnxruntime's, and its memory as the data grows."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks._builds import some_images
from benchmarks._corpus import MODELS, device_inputs
from benchmarks._process import Cost, measure_call
from benchmarks._table import Table

ORT_METHODS = {"minmax": "MinMax", "percentile": "Percentile", "kl": "Entropy"}
TIMED = {"tiny_ic_resnet8": tuple(ORT_METHODS), "imagenet_mobilenetv2": ("minmax", "kl")}
MAX_GROWTH = 0.10
FEW_PICTURES = 32
SHORT_SECONDS = 4
# For its histograms onnxruntime keeps every tensor of this many pictures; all 128 would take gigabytes.
ORT_STRIDE = 16


def run() -> Iterator[Table]:
    yield speed()
    yield memory()


def speed() -> Table:
    columns = ["Model and method", "npuc CPU s", "onnxruntime CPU s", "npuc MiB", "onnxruntime MiB"]
    table = Table("Calibration time", "no slower than onnxruntime's `quantize_static`", columns)
    table.method = (
        "Each tool runs as a process, from the ONNX file and the same decoded samples to a quantized model, "
        "without refinements. On a small model most of either time is imports, so the two about tie."
    )
    for name, methods in TIMED.items():
        with tempfile.TemporaryDirectory() as folder:
            measure_call(prepare, name, folder)
            for method in methods:
                ours = _fastest(with_npuc, name, method, folder)
                theirs = _fastest(with_onnxruntime, name, ORT_METHODS[method], folder)
                seconds = (f"{cost.cpu_seconds:.2f}" for cost in (ours, theirs))
                peaks = (f"{cost.peak_mib:.0f}" for cost in (ours, theirs))
                met = ours.cpu_seconds <= theirs.cpu_seconds
                table.add(f"{name}, {method}", *seconds, *peaks, met=met, known=name.startswith("tiny_"))
    return table


def memory(name: str = "imagenet_mobilenetv2", method: str = "kl") -> Table:
    table = Table(
        "Calibration memory",
        f"a peak under {MAX_GROWTH:.0%} higher on ten times the data",
        ["Model", f"MiB, {FEW_PICTURES} images", f"MiB, {10 * FEW_PICTURES}", "Growth"],
        f"From a folder of images, by `{method}`, which remembers the most: the extremes and a histogram.",
    )
    with tempfile.TemporaryDirectory() as folder:
        few, many = (
            measure_call(from_pictures, name, method, str(data)).peak_mib
            for count in (FEW_PICTURES, 10 * FEW_PICTURES)
            for data in [some_images(MODELS[name].data("eval"), count, Path(folder, str(count)))]
        )
    growth = many / few - 1
    table.add(name, f"{few:.0f}", f"{many:.0f}", f"{growth:.1%}", met=growth < MAX_GROWTH)
    return table


def _fastest(tool: Callable[[str, str, str], None], name: str, method: str, folder: str) -> Cost:
    """Short runs are repeated, since other work on the machine moves them by more than the tools differ."""
    costs = [measure_call(tool, name, method, folder)]
    if costs[0].cpu_seconds < SHORT_SECONDS:
        costs += [measure_call(tool, name, method, folder) for _ in range(2)]
    return min(costs, key=lambda cost: cost.cpu_seconds)


def from_pictures(name: str, method: str, data: str) -> None:
    from npuc.calibration.ranges import calibrate
    from npuc.quant import quantize

    model = MODELS[name]
    graph = model.graph()
    quantize(graph, calibrate(graph, device_inputs(graph, model.samples(Path(data))), method))


def prepare(name: str, folder: str) -> None:
    """Writes the samples that both tools read, and the model as onnxruntime wants it."""
    import numpy as np
    import onnx
    from onnxruntime.quantization import quant_pre_process

    model = MODELS[name]
    proto = onnx.load(model.path)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(proto, f"{folder}/static.onnx")
    quant_pre_process(f"{folder}/static.onnx", f"{folder}/float.onnx", skip_symbolic_shape=True)
    np.save(f"{folder}/samples.npy", [sample[model.input] for sample in model.samples(model.data("calib"))])


def with_npuc(name: str, method: str, folder: str) -> None:
    import numpy as np

    from npuc.calibration.ranges import calibrate
    from npuc.lower import Executor
    from npuc.quant import quantize

    model, samples = MODELS[name], np.load(f"{folder}/samples.npy", mmap_mode="r")
    graph = model.graph()
    feeds = ({model.input: np.array(sample)} for sample in samples)
    quantize(graph, calibrate(graph, map(Executor(graph).to_device, feeds), method))


def with_onnxruntime(name: str, method: str, folder: str) -> None:
    import numpy as np
    import onnxruntime
    from onnxruntime import quantization

    model, samples = MODELS[name], np.load(f"{folder}/samples.npy", mmap_mode="r")

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.set_range(0, len(samples))

        def __len__(self) -> int:
            return len(samples)

        def set_range(self, start_index: int, end_index: int) -> None:
            self.feeds = ({model.input: np.array(sample)} for sample in samples[start_index:end_index])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    class OneThread(onnxruntime.SessionOptions):
        """`quantize_static` has no option for threads, and idle ones would spin on its CPU time."""

        def __init__(self) -> None:
            super().__init__()
            self.intra_op_num_threads = self.inter_op_num_threads = 1

    onnxruntime.SessionOptions = OneThread
    quantization.quantize_static(
        f"{folder}/float.onnx",
        f"{folder}/int8.onnx",
        Reader(),
        per_channel=True,
        calibrate_method=quantization.CalibrationMethod[method],
        extra_options={"CalibStridedMinMax": ORT_STRIDE} if model.preprocess and method != "MinMax" else {},
    )
