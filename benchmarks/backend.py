"""The native back end for the U55 and U65 beside Vela."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

from benchmarks._corpus import corpus
from benchmarks._streams import (
    Figures,
    figures_of,
    from_floats,
    native,
    native_builds,
    npuc_graph,
    source,
    vela_sweep,
)
from benchmarks._table import Table
from npuc.artifact import CpuStep
from npuc.backend.generator import Goal
from npuc.backend.link import link
from npuc.backend.native import compile_native
from npuc.backend.vela.bridge import run_vela
from npuc.backend.vela.generator import VelaGenerator
from npuc.formats.tflite.reader import read_placed
from npuc.formats.tflite.writer import write_tflite
from npuc.targets import Target, load_target

CONVOLUTIONAL = ["tiny_ic_resnet8", "tiny_kws_dscnn", "tiny_vww_mobilenetv1", "imagenet_mobilenetv2"]
HEADLINE, WITH_DRAM = "ethos-u55-128", "ethos-u65-256"
_NAMES = ["ResNet-8", "Keyword spotting", "Wake words", "MobileNetV2"]
_SWEEP_POINTS = 4


@dataclass(frozen=True)
class Compared:
    """Vela's smallest and fastest builds, and ours: the smallest, and the fastest in the arena of each."""

    their_small: Figures
    their_fast: Figures
    small: Figures
    in_small: Figures
    fast: Figures
    others: Sequence[Figures]


def run() -> Iterator[Table]:
    target = load_target(HEADLINE)
    smaller = Goal("memory", max_slowdown=None), Goal("memory", stream_input=True)
    found = [_compare(source(model), target, smaller) for model in CONVOLUTIONAL]
    yield _means(found, target)
    more = {
        "Autoencoder": source("tiny_ad_autoencoder"),
        "ResNet-8, int16x8": (corpus() / "tiny_ic_resnet8/model_int16x8.tflite").read_bytes(),
        "YuNet": write_tflite(from_floats("det_yunet", target)),
    }
    yield _models(dict(zip(_NAMES, found, strict=True)) | {x: _compare(more[x], target) for x in more})
    yield _large_models(target)


def _compare(tflite: bytes, target: Target, others: Sequence[Goal] = ()) -> Compared:
    sweep = vela_sweep(tflite, target, _SWEEP_POINTS)
    theirs = min(sweep), min(sweep, key=lambda figures: (figures.cycles, figures.memory))
    # With dedicated SRAM, that is the memory that counts, and both compilers have all of it.
    goals = [Goal("memory"), *(Goal("speed", None if target.fast else x.arena) for x in theirs), *others]
    small, in_small, fast, *rest = native_builds(npuc_graph(tflite, target), target, goals)
    return Compared(*theirs, small, in_small, fast, rest)


def _means(found: Sequence[Compared], target: Target) -> Table:
    table = Table(
        f"Four convolutional models on {HEADLINE}",
        "",
        ["Measure", "npuc / Vela", "Goal"],
        "Geometric means over the first four models of the next table. Both compilers get the same int8 "
        "file, and Vela its best of several settings; cycles and flash are in the arena of Vela's fastest "
        "build. The gain in flash is nearly all the wake-word model's dead channels, and with a streamed "
        "input Vela still holds the whole frame. Float files gain only on residual sums, which two of the "
        "models have; the rest of their time is set by the NPU's units and by flash.",
    )

    def row(measure: str, ratios: Sequence[float], goal: float | None = None, known: bool = False) -> str:
        mean = geometric_mean(ratios)
        add: Callable[..., None] = partial(table.add, met=mean <= goal, known=known) if goal else table.note
        add(measure, f"{mean:.3f}", f"{goal:.2f}" if goal else "")
        return f"{mean:.2f}"

    smallest = row("Smallest arena", [x.small.memory / x.their_small.memory for x in found], 0.55)
    row("Smallest arena at any slowdown", [x.others[0].memory / x.their_small.memory for x in found])
    row("Smallest arena, input streamed", [x.others[1].memory / x.their_small.memory for x in found], 0.46)
    row("Cycles from int8 files", [x.fast.cycles / x.their_fast.cycles for x in found], 0.76)
    floats = [
        native(from_floats(model, target), target, Goal("speed", x.their_fast.arena)).cycles
        / x.their_fast.cycles
        for model, x in zip(CONVOLUTIONAL, found, strict=True)
    ]
    row("Cycles from float files", floats, 0.70, True)
    row("Flash", [x.fast.flash / x.their_fast.flash for x in found])
    other = [_compare(source(model), load_target(WITH_DRAM)) for model in CONVOLUTIONAL]
    row(f"On {WITH_DRAM}: smallest memory", [x.small.memory / x.their_small.memory for x in other])
    row(f"On {WITH_DRAM}: cycles", [x.fast.cycles / x.their_fast.cycles for x in other])
    table.headline("Smallest arena, four convolutional models on a U55", f"{smallest} of Vela's")
    return table


def _models(found: dict[str, Compared]) -> Table:
    table = Table(
        f"Each model on {HEADLINE}",
        "no more arena than Vela's smallest, and in that arena or its fastest no more than 2% above it",
        ["Model", "Smallest arena", "Cycles", "Flash", "In Vela's smallest", "In Vela's fastest"],
        "Vela's figures are in brackets, and sizes in bytes. `--goal memory` pays for its arena in cycles "
        "and commands, so the last two columns compare at equal arena: cycles / flash, each over Vela's.",
    )
    for name, x in found.items():
        ends = (x.in_small, x.their_small), (x.fast, x.their_fast)
        ratios = [(ours.cycles / theirs.cycles, ours.flash / theirs.flash) for ours, theirs in ends]
        table.add(
            name,
            *(
                f"{getattr(x.small, key):,} ({getattr(x.their_small, key):,})"
                for key in ("memory", "cycles", "flash")
            ),
            *(f"{cycles:.2f} / {flash:.2f}" for cycles, flash in ratios),
            met=x.small.memory <= x.their_small.memory and max(map(max, ratios)) <= 1.02,
        )
    return table


def _large_models(target: Target) -> Table:
    table = Table(
        f"A transformer and a segmenter on {HEADLINE}",
        "",
        ["Model", "Million cycles", "Goal", "Vela", "Steps on the CPU"],
        "Both compilers get the same 8-bit model. The cycles are the NPU's alone, which favours a "
        "compiler that leaves steps to the CPU.",
    )
    deeplab = (corpus() / "seg_deeplabv3_uint8/model_uint8.tflite").read_bytes()
    dino = from_floats("vit_dinov2_small_2blocks", target)
    cases = (
        ("DINOv2-S, two blocks, int8", dino, VelaGenerator().generate(dino, target, Goal()).placed, 30),
        (
            "DeepLabV3",
            npuc_graph(deeplab, target),
            read_placed(run_vela(deeplab, target, "Performance", None)[0]),
            55,
        ),
    )
    for name, graph, by_vela, goal in cases:
        programs = [
            link(x, target.accelerator).program
            for x in (compile_native(graph, target, Goal()).placed, by_vela)
        ]
        ours, theirs = (figures_of(program, target).cycles / 1e6 for program in programs)
        steps = (sum(isinstance(step, CpuStep) for step in program.steps) for program in programs)
        table.add(
            name, f"{ours:.1f}", goal, f"{theirs:.1f}", "{} (Vela: {})".format(*steps), met=ours <= goal
        )
        if graph is dino:
            table.headline(
                f"{name}, on a U55",
                f"{ours:.0f} million estimated cycles (Vela: {theirs:.0f}, and CPU steps)",
            )
    return table
