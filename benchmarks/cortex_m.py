"""Instructions on QEMU's Cortex-M, beside those of CMSIS-NN. They are not cycles."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmarks._corpus import corpus
from benchmarks._table import Table

MOST_RATIO, MOST_ERROR, MOST_FOUR_BIT_RATIO = 0.90, 0.25, 1.5
FIELD = ("micro_speech", "kws_on_off", "kws_micronet", "activity", "yolo_fastest_face")
CMSIS_NN_METHOD = (
    "Instructions, not cycles, of one inference on QEMU, from GCC 12.2 at `-O2`. CMSIS-NN "
    "(commit `99f736a6`) was counted apart with the same tools, at the better of `-O2` and `-Ofast`: its "
    "figure sums the kernel calls that TFLite Micro would make, without the interpreter. npuc's is "
    "the whole call."
)
CMSIS_NN = {
    "cortex-m4": {
        "tiny_ic_resnet8": 29_858_872,
        "tiny_kws_dscnn": 7_693_236,
        "tiny_vww_mobilenetv1": 24_093_293,
        "tiny_ad_autoencoder": 579_795,
    },
    "cortex-m55": {
        "tiny_ic_resnet8": 4_806_677,
        "tiny_kws_dscnn": 1_780_437,
        "tiny_vww_mobilenetv1": 6_424_502,
        "tiny_ad_autoencoder": 147_399,
    },
}


def run() -> Iterator[Table]:
    yield _against_cmsis_nn()
    yield _estimates()
    yield _four_bits()


def _estimates() -> Table:
    table = Table(
        "Estimates for CPUs",
        f"within {MOST_ERROR:.0%} of the instructions, on models that the rates were not fitted to",
        ["Model", *(f"Estimate / count on a {core}" for core in CMSIS_NN)],
        "The counts are QEMU's. The rates were fitted to generated layers.",
    )
    field = corpus().parent / "field/models"
    paths = [corpus() / name / "model_int8.tflite" for name in CMSIS_NN["cortex-m4"]]
    paths += [corpus() / "tiny_kws_dscnn/model_int16x8.tflite", *(field / f"{name}.tflite" for name in FIELD)]
    builds = [(path, {}) for path in paths] + [
        (corpus() / "tiny_kws_dscnn/model_float.tflite", {"precision": "float32"})
    ]
    counted = [count_instructions(core, builds) for core in CMSIS_NN]
    for (path, _), *results in zip(builds, *counted, strict=True):
        ratios = [report["estimated_cycles"] / count for report, count in results]
        name = path.stem if path.parent == field else f"{path.parent.name}/{path.stem}"
        is_close = all(abs(ratio - 1) <= MOST_ERROR for ratio in ratios)
        table.add(name, *(f"{x:.2f}" for x in ratios), met=is_close)
    return table


def _four_bits() -> Table:
    table = Table(
        "Weights of four bits on Helium",
        f"at most {MOST_FOUR_BIT_RATIO} times the instructions of int8 weights",
        ["Model", "int8", "int4 / int8", "uint4 / int8"],
        "Instructions on QEMU's Cortex-M55, with dead channels kept.",
    )
    names, types = list(CMSIS_NN["cortex-m55"]), ("int8", "int4", "uint4")
    # Dead channels stay, since fewer bits would make more of them.
    options = [{"precision": "int8", "opt_level": 1, "quantize": {"weight_type": type}} for type in types]
    counted = count_instructions(
        "cortex-m55", [(corpus() / name / "model_float.tflite", x) for name in names for x in options]
    )
    for index, name in enumerate(names):
        whole, *narrow = (count for _, count in counted[index * len(types) :][: len(types)])
        table.add(
            name,
            f"{whole:,}",
            *(f"{x / whole:.2f}" for x in narrow),
            met=max(narrow) <= MOST_FOUR_BIT_RATIO * whole,
        )
    return table


def _against_cmsis_nn() -> Table:
    table = Table(
        "Cortex-M kernels against CMSIS-NN",
        f"at most {MOST_RATIO:.2f} as a geometric mean, with exact outputs",
        ["Model", "Core", "npuc", "CMSIS-NN", "Ratio", "With dead channels kept"],
        CMSIS_NN_METHOD,
    )
    for core, baseline in CMSIS_NN.items():
        paths = [corpus() / name / "model_int8.tflite" for name in baseline]
        counted = count_instructions(
            core, [(path, {"opt_level": level}) for path in paths for level in (2, 1)]
        )
        ratios = []
        for (name, theirs), (_, ours), (_, whole) in zip(
            baseline.items(), counted[::2], counted[1::2], strict=True
        ):
            ratios.append((ours / theirs, whole / theirs))
            table.note(name, core, f"{ours:,}", f"{theirs:,}", *(f"{x:.2f}" for x in ratios[-1]))
        means = [geometric_mean(column) for column in zip(*ratios, strict=True)]
        table.add("Geometric mean", core, "", "", *(f"{x:.2f}" for x in means), met=means[0] <= MOST_RATIO)
    return table


def count_instructions(core: str, builds: list[tuple[Path, dict]]) -> list[tuple[dict, int]]:
    """For each model and its options: the report, and the instructions of one inference on seeded noise."""
    import numpy as np

    import npuc
    from npuc.artifact import load_artifact
    from npuc.runtime import Machine
    from npuc.runtime.sources import kernels_of
    from tests.board_jobs import Firmware

    rng, jobs, reports = np.random.default_rng(0), [], []
    with tempfile.TemporaryDirectory() as folder:
        for model, options in builds:
            path = Path(folder, "net.npu")
            reports.append(npuc.compile(model, target=core, output=path, no_gate=True, **options).report)
            program = load_artifact(path).program
            inputs = [
                rng.integers(-128, 128, x.type.shape).astype(x.type.dtype.numpy) for x in program.inputs
            ]
            jobs.append((program, inputs))
        kernels = set().union(*(kernels_of(program) for program, _ in jobs))
        results = Firmware(Path(folder, "firmware"), core, kernels, ["-O2", f"-mcpu={core}"]).run(jobs)
    for (program, inputs), result in zip(jobs, results, strict=True):
        if not any(x.type.dtype.is_float for x in program.outputs):
            np.testing.assert_equal(result.outputs, Machine(program, {}).run(inputs))
    return [(report, int(result.instructions.sum())) for report, result in zip(reports, results, strict=True)]
