"""The native back end for the Ethos-U85 beside Vela, both priced by npuc's cost model."""

import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmarks._corpus import corpus
from benchmarks._streams import native, npuc_graph, source, vela_sweep
from benchmarks._table import Table
from benchmarks.cost_model import FVP
from npuc.backend.generator import Goal
from npuc.backend.link import link
from npuc.backend.vela.driver import run_vela
from npuc.config.loader import load_config
from npuc.formats.tflite.reader import read_placed
from npuc.hardware.cost import CostModel
from npuc.hardware.npus import U85_NPUS
from npuc.ir import DType
from npuc.runtime import decode_streams
from npuc.targets import load_target
from npuc.workflows.survey import survey

HEADLINE = "ethos-u85-256"
TARGETS = ["ethos-u85-128", HEADLINE, "ethos-u85-1024"]
MODELS = ["tiny_ic_resnet8", "tiny_kws_dscnn", "tiny_vww_mobilenetv1", "imagenet_mobilenetv2"]
SMALLEST, FASTEST, NO_WORSE = 0.60, 0.85, 1.02

TRANSFORMER, ASKED_DB, MOST_CYCLES = "vit_dinov2_small_2blocks", 25, 20_000_000
CALIBRATING, CHECKING = 16, 16
RANDOM_GRAPHS = 1_000

TOLERANCE = 0.15
# Cycles of a U85-1024 on an MPS4 board. From results/paper_figures/06_add_model_fidelity/model_fidelity.md
# in github.com/Kwon-GiHwan/mps4_prototyping_board at 0b979f4.
FPGA = {
    "RNNoise": 50_508,
    "MicroNet keyword spotting": 91_825,
    "YOLO-Fastest": 447_602,
    "MobileNetV2": 1_450_096,
}
# Vela 5.2's stream for it is the furthest from the measured one: it has 83 copies where that has 45.
RESCHEDULED = "YOLO-Fastest"


def run() -> Iterator[Table]:
    yield _against_vela()
    yield _coverage()
    yield _against_the_fpga()


def _against_vela() -> Table:
    table = Table(
        "Ethos-U85 against Vela",
        f"memory at most {SMALLEST:.2f}, cycles at most {FASTEST}, and no model above {NO_WORSE}",
        ["Target", "Smallest memory", "Cycles", "Worst model's cycles", "Worst model's memory then"],
        "Geometric means over int8 ResNet-8, keyword spotting, wake words and MobileNetV2; memory is the "
        "arena and the dedicated SRAM together. Vela gets the best of its two modes and two more cache "
        "sizes. For cycles, npuc gets as much dedicated SRAM as Vela's fastest build takes.",
    )
    for name in TARGETS:
        smallest, cycles, memory = zip(*(ratios(model, name) for model in MODELS), strict=True)
        figures = geometric_mean(smallest), geometric_mean(cycles), max(cycles), max(memory)
        met = figures[0] <= SMALLEST and figures[1] <= FASTEST and max(figures[2:]) <= NO_WORSE
        table.add(name, *(f"{figure:.2f}" for figure in figures), met=met)
    return table


def ratios(model: str, name: str) -> tuple[float, float, float]:
    target = load_target(name)
    sweep, graph = vela_sweep(source(model), target, points=0), npuc_graph(source(model), target)
    fastest = min(sweep, key=lambda figures: (figures.cycles, figures.memory))
    small = native(graph, target, Goal("memory"))
    tight = target.model_copy(update={"fast_bytes": fastest.memory - fastest.arena})
    fast = native(graph, tight, Goal("speed"))
    return small.memory / min(sweep).memory, fast.cycles / fastest.cycles, fast.memory / fastest.memory


def _coverage() -> Table:
    table = Table(
        "What runs on an Ethos-U85",
        f"no CPU operator, DINOv2 at {ASKED_DB} dB in {MOST_CYCLES:,} cycles, and no random graph wrong",
        ["Measure", "Result"],
        f"Models are built for {HEADLINE}; DINOv2 has two blocks, {CALIBRATING} images for calibration and "
        f"{CHECKING} others for the check. Random graphs of four operators take turns at int8 and int16, "
        "the three goals and the five sizes, and the simulator has to equal the executor.",
    )
    floats = sorted(corpus().glob("*/model_float*"))
    files = [*sorted(corpus().glob("*/model_*")), *sorted(corpus().parent.glob("field/models/*"))]
    left = {path: cpu_operators(path, HEADLINE) for path in files}
    count = sum(left[path] for path in floats)
    table.add(f"CPU operators in {len(floats)} float models", count, met=not count)
    count = sum(left[path] for path in files if left[path] and not cpu_operators(path, "ethos-u55-128"))
    table.add(f"CPU operators in those of {len(files)} models that have none on a U55", count, met=not count)

    sqnr_db, cycles = _transformer()
    met = sqnr_db >= ASKED_DB and cycles <= MOST_CYCLES
    table.add("DINOv2", f"{cycles:,} cycles at {sqnr_db:.1f} dB", met=met)
    wrong = [seed for seed in range(RANDOM_GRAPHS) if not _is_exact(seed)]
    table.add(f"Seeds that fail, of {RANDOM_GRAPHS:,} random graphs", wrong or "none", met=not wrong)
    return table


def cpu_operators(path: Path, target: str) -> int:
    from tests.corpus.models import STREAMING, options

    name = path.parent.name
    settings = {"input_shape": options(corpus(), name).get("input_shape")}
    settings |= STREAMING.get((name, path.name), {})
    return len(survey(load_config(None, {"model": path, "target": target, **settings})).on_cpu)


def _transformer() -> tuple[float, int]:
    from tests.corpus.models import compile_model, few_samples

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = few_samples(corpus(), TRANSFORMER, folder, CALIBRATING, CHECKING)
        settings |= {"target": HEADLINE, "goal": "speed", "gates": {"sqnr_db": ASKED_DB}, "no_gate": True}
        settings |= {"check": {"simulate": 1, "analysis": "off"}}
        report = compile_model(corpus(), TRANSFORMER, "model_float.onnx", folder / "m.npu", **settings)
    worst = min(x["sqnr_db"] for output in report["outputs"] for x in (output, *output["parts"]))
    return worst, report["estimated_cycles"]


def _is_exact(seed: int) -> bool:
    try:
        prove_random_graph(seed)
    except Exception:
        traceback.print_exc()
        return False
    return True


def prove_random_graph(seed: int) -> None:
    from tests.backend.native.harness import Built
    from tests.random_graphs import random_graph

    dtype, aim = (DType.INT8, DType.INT16)[seed % 2], ("speed", "memory", "balanced")[seed % 3]
    graph, target = random_graph(seed, dtype, operators=4), list(U85_NPUS)[seed % len(U85_NPUS)]
    Built(graph, target, aim=aim, effort="quick").proved(samples=1)


def _against_the_fpga() -> Table:
    table = Table(
        "Cost model of ethos-u85-1024 against an FPGA",
        f"within {TOLERANCE:.0%}",
        ["Model", "Estimate / measured"],
        "Others measured streams of Vela 5.0, and two constants of the cost model are fitted to those. The "
        "streams priced here are the installed Vela's, which schedules more copies: for "
        f"{RESCHEDULED}, nearly twice as many.",
    )
    for model in FPGA:
        ratio = over_measured(model)
        table.add(model, f"{ratio:.2f}", met=abs(ratio - 1) <= TOLERANCE, known=model == RESCHEDULED)
    return table


def over_measured(model: str) -> float:
    target, tflite = load_target("ethos-u85-1024"), (corpus().parent / FVP[model].path).read_bytes()
    compiled, _ = run_vela(tflite, target, "Performance", target.fast_bytes)
    streams = decode_streams(link(read_placed(compiled), target.accelerator).program).values()
    return sum(CostModel(target).timeline(stream).cycles for stream in streams) / FPGA[model]
