"""Builds one int8 TFLite file with npuc's back end and with Vela, and prices both by one cost model."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from benchmarks._corpus import corpus
from npuc.artifact import Program
from npuc.backend.generator import Goal
from npuc.backend.link import link
from npuc.backend.native import NativeGenerator
from npuc.backend.native.generate import NativeCompiler
from npuc.backend.savings import apply_savings
from npuc.backend.vela.bridge import run_vela
from npuc.config.loader import load_config
from npuc.formats.tflite.reader import read_placed, read_tflite
from npuc.hardware.cost import CostModel
from npuc.hardware.operations import Compute
from npuc.ir import Graph
from npuc.passes import optimize
from npuc.pipeline.build import Phases
from npuc.pipeline.reading import read_model
from npuc.progress import SILENT
from npuc.runtime import check_streams, decode_streams
from npuc.source.datasets import load_data
from npuc.targets import Target
from tests.corpus.models import options

_SWEEP_POINTS = 8
_CALIBRATING = 8


class Figures(NamedTuple):
    # With dedicated SRAM, that and the arena together.
    memory: int
    cycles: int
    flash: int
    operations: int
    arena: int
    seconds: float = 0.0


def source(model: str) -> bytes:
    return (corpus() / model / "model_int8.tflite").read_bytes()


def npuc_graph(tflite: bytes, target: Target) -> Graph:
    return apply_savings(optimize(read_tflite(tflite, {})), target)


def from_floats(model: str, target: Target) -> Graph:
    """What a code generator gets of a float model in int8, calibrated on a few samples and not refined."""
    given = {
        "model": corpus() / model / "model_float.onnx",
        "precision": "int8",
        "quantize": {"refine": "off"},
    }
    config = load_config(None, given | options(corpus(), model))
    phases = Phases(config, target, NativeGenerator(), read_model(config, SILENT), SILENT)
    data = load_data(config.data, phases.model.specs, config.preprocess)
    samples = phases.model.fed(data.subset(range(min(len(data), _CALIBRATING))))
    return phases.finish(phases.quantize(phases.calibrate(None, samples), samples)[0])


def native(graph: Graph, target: Target, goal: Goal) -> Figures:
    return native_builds(graph, target, [goal])[0]


def native_builds(graph: Graph, target: Target, goals: Iterable[Goal]) -> list[Figures]:
    """The seconds of the first include the work that all share."""
    start, compiler, found = time.process_time(), NativeCompiler(graph, target), []
    for goal in goals:
        placed = compiler.compile(goal).placed
        seconds = time.process_time() - start
        program = link(placed, target.accelerator).program
        check_streams(program, decode_streams(program))
        found.append(figures_of(program, target)._replace(seconds=seconds))
        start = time.process_time()
    return found


def vela_sweep(tflite: bytes, target: Target, points: int = _SWEEP_POINTS) -> list[Figures]:
    """Vela's two modes, and its Performance mode under limits from half its smallest to twice its largest."""

    def build(mode: str, limit: int | None) -> tuple[Figures, int]:
        content, estimate = run_vela(tflite, target, mode, limit)
        return figures_of(link(read_placed(content), target.accelerator).program, target), estimate.sram_bytes

    (fast, most), (small, least) = (build(mode, target.fast_bytes) for mode in ("Performance", "Size"))
    limits = [least // 2, *np.geomspace(max(least, 16), max(most, 16), points), 2 * most]
    allowed = {int(min(limit, target.fast_bytes or limit)) for limit in limits} - {0}
    return [fast, small, *(build("Performance", limit)[0] for limit in sorted(allowed))]


def figures_of(program: Program, target: Target) -> Figures:
    streams = decode_streams(program).values()
    return Figures(
        program.arena_bytes + program.fast_bytes,
        sum(CostModel(target).timeline(stream).cycles for stream in streams),
        len(program.constants),
        sum(isinstance(operation, Compute) for stream in streams for operation in stream.operations),
        program.arena_bytes,
    )
