"""One model under many settings: SRAM against time, and flash against accuracy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from npuc.artifact import Artifact, aligned
from npuc.backend.costs import Costs
from npuc.backend.vela.generator import VelaGenerator
from npuc.check.budgets import needs
from npuc.check.gates import GateResult
from npuc.check.metrics import OutputScore
from npuc.check.user_metrics import Metric
from npuc.config import Config
from npuc.errors import InputError
from npuc.execution.executable import blaming_npuc
from npuc.files.schema import validate
from npuc.ir import DType, Graph
from npuc.pipeline.build import Phases
from npuc.pipeline.cautions import about_data, about_model
from npuc.pipeline.config import choose_generator, target_of, with_capacities
from npuc.pipeline.observer import UNOBSERVED
from npuc.pipeline.outcome import judge
from npuc.pipeline.quantizing import Quantized
from npuc.pipeline.reading import read_model, with_implied_scales
from npuc.progress import Progress

# How many budgets are tried between the smallest build and the fastest, by npuc and by Vela.
_BUDGETS, _VELA_BUDGETS = 3, 1
# With dedicated SRAM, `sram` bounds the arena in DRAM. There it is the slowdown that trades memory for time.
_SLOWDOWNS = (2.0, 1.3, 1.1)
# Each is fitted, placed and scored, which is most of a compile.
_WEIGHT_BITS = (6, 4)

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Point:
    """A build, by the settings that give it when they are laid over the user's config."""

    settings: Settings
    codegen: str
    sram: int
    fast: int
    flash: int
    milliseconds: float
    cycles: int
    cpu_operators: int
    # Only where the weights differ from those of the other points.
    scores: tuple[OutputScore, ...] = ()
    gates: tuple[GateResult, ...] = ()

    @property
    def memory(self) -> int:
        return self.sram + self.fast


@dataclass(frozen=True)
class Exploration:
    target: str
    memory: tuple[Point, ...]
    flash: tuple[Point, ...]
    warnings: tuple[str, ...]
    data_files: list[Path]


def explore(config: Config, progress: Progress, metrics: Sequence[Metric] = ()) -> Exploration:
    target = target_of(config)
    config = with_capacities(config, target)
    model = with_implied_scales(config, read_model(config, progress, UNOBSERVED))
    phases = Phases(config, target, choose_generator(config, target), model, progress, metrics)
    phases.require_settings_fit()
    explorer = _Explorer(phases)
    with blaming_npuc():
        return explorer.run()


class _Explorer:
    """Calibrates once. The first build is the user's own, and the others keep its precision."""

    def __init__(self, phases: Phases) -> None:
        config, model = phases.config, phases.model
        saved, self.datasets = phases.saved_table(), phases.choose_data()
        self.samples = model.fed(self.datasets.calibration) if self.datasets.calibration else None
        self.phases, self.table = phases, phases.calibrate(saved, self.samples)
        self.warnings = [
            *model.suspects,
            *about_model(config, model),
            *about_data(config, model, self.datasets),
        ]

    def run(self) -> Exploration:
        phases = self.phases
        graph, quantized, about_numbers = phases.quantize(self.table, self.samples)
        self.warnings += about_numbers
        pinned, finished = _precision_of(phases.config, quantized), phases.finish(graph)
        first = self._scored(phases, finished, pinned)
        own = replace(first, scores=(), gates=())
        memory = list(_undominated([own, *self._along_memory(phases, finished, pinned, _BUDGETS)]))
        if phases.target.has_npu and not isinstance(phases.generator, VelaGenerator):
            memory += _undominated(self._by_vela(graph, pinned))
        flash = [first, *self._along_flash(quantized, pinned)]
        warnings = tuple(dict.fromkeys(self.warnings))
        return Exploration(phases.target.name, tuple(memory), tuple(flash), warnings, self.datasets.files)

    def _along_memory(self, phases: Phases, graph: Graph, base: Settings, budgets: int) -> list[Point]:
        """The fastest build, the smallest, and some between them."""
        heeds = phases.generator.heeds
        if "aim" not in heeds:
            return []

        def point(goal: str, sram: int | None = None, **schedule: float | None) -> Point:
            settings = {**base, "goal": goal, "sram": sram} | ({"schedule": schedule} if schedule else {})
            return self._point(_under(phases, settings), graph, settings)[0]

        points = [point("speed")]
        if "max_slowdown" in heeds:
            slowdowns = (None, *(_SLOWDOWNS if phases.target.fast else ()))
            points += [point("memory", max_slowdown=slowdown) for slowdown in slowdowns]
        else:
            points.append(point("memory"))
        if not phases.target.fast:
            sizes = np.geomspace(points[1].sram, points[0].sram, budgets + 2)[1:-1]
            found = ((size, point("speed", size)) for size in sorted({aligned(int(x)) for x in sizes}))
            points += [each for size, each in found if each.sram <= size]
        return points

    def _by_vela(self, graph: Graph, pinned: Settings) -> list[Point]:
        settings = {**pinned, "codegen": "vela"}
        phases = replace(_under(self.phases, settings), generator=VelaGenerator())
        try:
            if {DType.INT8, DType.INT16} <= {x.dtype for x in graph.nodes}:
                # Vela wants a conversion wherever the width changes.
                graph, _, _ = phases.quantize(self.table, self.samples)
            return self._along_memory(phases, phases.finish(graph), settings, _VELA_BUDGETS)
        except InputError as error:
            self.warnings.append(f"Vela has no points. {error}")
            return []

    def _along_flash(self, quantized: Quantized | None, pinned: Settings) -> Iterator[Point]:
        """Only a float model's weights can be given fewer bits, and only real data says what that costs."""
        if quantized is None or quantized.split is None:
            return
        for bits in (bits for bits in _WEIGHT_BITS if bits < self.phases.config.quantize.weight_bits):
            settings = {**pinned, "quantize": {"weight_bits": bits}}
            # These builds are not kept, so one run in the simulator is check enough.
            phases = _under(self.phases, {**settings, "check": {"simulate": 1}})
            graph, _, _ = phases.quantize(self.table, self.samples)
            yield self._scored(phases, phases.finish(graph), settings)

    def _scored(self, phases: Phases, graph: Graph, settings: Settings) -> Point:
        point, artifact = self._point(phases, graph, settings)
        outcome = judge(phases.config, *phases.check(artifact.to_bytes(), self.datasets.evaluation), ())
        if phases is self.phases:
            self.warnings += outcome.warnings
        if outcome.comparison.synthetic or (artifact.build and artifact.build.synthetic):
            return point
        return replace(point, scores=outcome.comparison.scores, gates=outcome.gates)

    def _point(self, phases: Phases, graph: Graph, settings: Settings) -> tuple[Point, Artifact]:
        target, (_, artifact) = phases.target, phases.place_and_link(graph, self.table)
        program, record = artifact.program, artifact.build
        assert record is not None
        sram, flash = needs(phases.config.budgets, target, program, record)
        cycles, on_cpu = record.estimated_cycles, len(record.on_cpu) if target.has_npu else 0
        seconds = cycles / target.clock_hz
        if target.has_npu:
            seconds += Costs(target).cpu_cycles(program) / target.cpu_clock_hz
        point = Point(
            settings, record.codegen, sram, program.fast_bytes, flash, 1000 * seconds, cycles, on_cpu
        )
        return point, artifact


def _under(phases: Phases, settings: Settings) -> Phases:
    """Only the keys that differ are validated, so that paths and code stay as they were found."""
    config, given = phases.config, validate(Config, dict(settings), "a point's settings")
    update = {key: getattr(given, key) for key in settings}
    for key in (key for key, value in settings.items() if isinstance(value, Mapping)):
        update[key] = getattr(config, key).model_copy(
            update={x: getattr(update[key], x) for x in settings[key]}
        )
    return replace(phases, config=config.model_copy(update=update))


def _precision_of(config: Config, made: Quantized | None) -> Settings:
    """Settings that repeat what the precision search chose, whatever the goal and the budgets."""
    if made is None or made.search is None:
        return {}
    rules = [rule.model_dump(exclude_none=True) for rule in (*config.layers, *made.search.rules)]
    return {"precision": str(made.width)} | ({"layers": rules} if rules else {})


def _undominated(points: Sequence[Point]) -> Iterator[Point]:
    """Those that no other beats in both memory and time."""
    fastest = np.inf
    for point in sorted(points, key=lambda point: (point.memory, point.milliseconds)):
        if point.milliseconds < fastest:
            fastest = point.milliseconds
            yield point
