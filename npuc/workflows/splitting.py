"""Builds one model for several processors, each of which runs a part of it on another frame."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from npuc.artifact import Artifact, Example, parse_artifact
from npuc.backend.balancing import Processor, Share, balance
from npuc.backend.costs import Costs
from npuc.check.budgets import about_capacities, judge_budgets
from npuc.check.gates import GateResult
from npuc.check.user_metrics import Metric
from npuc.config import Config
from npuc.errors import GateError, InputError
from npuc.execution.custom import calls_in
from npuc.execution.executable import Executable, blaming_npuc
from npuc.execution.graph_engines import require_same
from npuc.execution.program_engines import SimulatorEngine
from npuc.ir import Graph, MultiResult
from npuc.ops.passed_through import require_computable
from npuc.ops.products import Weighted
from npuc.passes.cutting import crossings, part_of
from npuc.pipeline.build import Build, Phases, build
from npuc.pipeline.config import choose_generator, formats_of, target_of, with_capacities
from npuc.pipeline.reading import read_model
from npuc.precision.number_formats import require_formats
from npuc.progress import Progress
from npuc.source.model import Model
from npuc.targets import Target

# A CPU copies what crosses into a buffer, and another copies it out, a word at a time.
_BYTES_PER_CYCLE = 4
# Estimates choose the first cut, and the parts that were built correct them, for at most this many cuts.
_MOST_CUTS = 8
_WORTH_ANOTHER_CUT = 1.02
# Weights are stored in no less than this share of their estimated size.
_LEAST_FLASH_SHARE = 0.9

# The estimated cycles of each node of a compiled model, by name.
LayerCycles = Callable[[Executable], Mapping[str, float | None]]


@dataclass(frozen=True)
class Part:
    """A graph as it was built for one target."""

    artifact: Artifact
    executable: Executable
    budgets: Sequence[GateResult]

    @property
    def fits(self) -> bool:
        return all(budget.passed for budget in self.budgets)


@dataclass(frozen=True)
class Split:
    # The uncut model, checked against the original.
    whole: Build
    parts: Sequence[Part]
    # The uncut model on each target.
    alone: Sequence[Part]


def split(config: Config, metrics: Sequence[Metric], layer_cycles: LayerCycles, progress: Progress) -> Split:
    """The parts may miss their budgets, if no cut meets them."""
    configs = [config.model_copy(update={"target": target}) for target in config.targets]
    if config.batch > 1 or config.drop_in or config.custom_operators or config.schedule.stream_input:
        raise InputError(
            "A split model has no --batch, --drop-in, schedule.stream_input or custom operators. "
            "Leave them out."
        )
    if config.junit or config.summary or config.depfile:
        raise InputError(
            "A split model has no junit, summary or depfile. Turn them off, and read its report."
        )
    model = read_model(configs[0], Progress())
    require_computable(model.graph, "A split model")
    for own in configs:
        require_formats(formats_of(own), target_of(own), model.graph)
    whole = _uncut(configs[0], metrics, progress)
    uncut = parse_artifact(whole.content, Path("just made"))
    if uncut.graph.states or calls_in(uncut.graph):
        raise InputError(
            "A model with state cannot be split: each frame needs what the one before it leaves."
        )
    builders = [_PartBuilder(with_capacities(x, target_of(x)), model, uncut) for x in configs]
    with blaming_npuc():
        alone = [builder.part(uncut.graph) for builder in builders]
        processors = [
            x.processor(made, layer_cycles(made.executable)) for x, made in zip(builders, alone, strict=True)
        ]
        parts = _best_parts(uncut.graph, builders, processors, progress)
        return Split(whole, _with_examples(parts, uncut), alone)


def part_seconds(parts: Sequence[Executable]) -> list[float]:
    """What one frame takes of each processor, with the copies that hand it on."""
    crossing = [0, *map(crossing_bytes, parts[:-1]), 0]
    return [
        _seconds(part) + _handover(part.target, crossing[index] + crossing[index + 1])
        for index, part in enumerate(parts)
    ]


def crossing_bytes(part: Executable) -> int:
    return sum(x.type.bytes for x in part.graph.outputs)


def _uncut(config: Config, metrics: Sequence[Metric], progress: Progress) -> Build:
    """Only the parts have to fit, so its own size is neither judged nor warned of."""
    config = config.model_copy(update={"sram": None, "flash": None})
    whole = build(config, progress, metrics)
    made = whole.outcome.executable
    assert made.build is not None
    about_size = about_capacities(config.budgets, made.target, made.program, made.build)
    warnings = tuple(x for x in whole.outcome.warnings if x not in about_size)
    return replace(whole, outcome=replace(whole.outcome, warnings=warnings))


@dataclass(frozen=True)
class _PartBuilder:
    config: Config
    model: Model
    uncut: Artifact

    def part(self, graph: Graph) -> Part:
        config, target, origin = self.config, target_of(self.config), self.uncut.build
        phases = Phases(config, target, choose_generator(config, target), self.model)
        _, artifact = phases.place_and_link(graph, None)
        record = replace(artifact.build, data_sha256=origin.data_sha256, synthetic=origin.synthetic)
        artifact = parse_artifact(replace(artifact, build=record).to_bytes(), Path("just made"))
        budgets = judge_budgets(config.budgets, target, artifact.program, record)
        return Part(artifact, Executable.of(artifact, just_made=True), budgets)

    def processor(self, alone: Part, cycles: Mapping[str, float | None]) -> Processor:
        """From how the whole model fares on it. A layer whose time is not known is priced alone."""
        graph, target = self.uncut.graph, alone.executable.target
        costs = Costs(target)
        shares = np.cumsum(
            [0, *(costs.operator(x) if (c := cycles.get(x.name)) is None else c for x in graph.nodes)]
        )
        sizes = [
            math.inf
            if any(isinstance(x.op, MultiResult) for x in alive)
            else sum(x.type.bytes for x in alive)
            for alive in crossings(graph)[1:-1]
        ]
        # Weights that layers share count for the first of them.
        firsts = {
            x.inputs[1]: x
            for x in reversed(graph.nodes)
            if isinstance(x.op, Weighted) and x.inputs[1].is_constant
        }
        weights = {
            x: costs.weight_bytes(x) if self.config.flash and x.type.quant else 0 for x in firsts.values()
        }
        return Processor(
            shares / max(shares[-1], 1) * _seconds(alone.executable),
            np.array([0, *(_handover(target, size) for size in sizes), 0]),
            np.cumsum([0, *(_LEAST_FLASH_SHARE * weights.get(x, 0) for x in graph.nodes)]),
            self.config.flash or math.inf,
        )


def _best_parts(
    graph: Graph, builders: Sequence[_PartBuilder], processors: Sequence[Processor], progress: Progress
) -> list[Part]:
    """Of the cuts that were built, the fastest that fits, or else the one that comes closest."""
    built: dict[Share, Part] = {}
    cuts: list[list[Share]] = []
    while (
        len(cuts) < _MOST_CUTS
        and (shares := balance(processors) or _regardless(processors, cuts)) not in cuts
    ):
        hoped = max(processors[x.processor].times()[x.start, x.end] for x in shares)
        if any(_rank([built[x] for x in cut]) <= (0, hoped * _WORTH_ANOTHER_CUT) for cut in cuts):
            break
        progress.log(
            f"Cutting after operators {', '.join(str(x.end) for x in shares[:-1])} of {len(graph.nodes)}."
        )
        cuts.append(shares)
        for share in (x for x in shares if x not in built):
            built[share] = builders[share.processor].part(part_of(graph, share.start, share.end))
        for share, seconds in zip(shares, part_seconds([built[x].executable for x in shares]), strict=True):
            processors[share.processor].built[share.start, share.end] = seconds
            if not built[share].fits:
                processors[share.processor].too_large.append((share.start, share.end))
    return min(([built[share] for share in shares] for shares in cuts), key=_rank)


def _regardless(processors: Sequence[Processor], cuts: Sequence[list[Share]]) -> list[Share]:
    """Where nothing can fit, a cut to show by how much."""
    shares = cuts[0] if cuts else balance([replace(x, flash=math.inf) for x in processors])
    if shares is None:
        raise GateError(f"The model has too few operators for {len(processors)} parts. Give fewer targets.")
    return shares


def _rank(parts: Sequence[Part]) -> tuple[float, float]:
    excess = sum(x.value - x.limit for part in parts for x in part.budgets if not x.passed)
    return excess, max(part_seconds([part.executable for part in parts]))


def _with_examples(parts: Sequence[Part], uncut: Artifact) -> list[Part]:
    """Runs the uncut model's example through the parts' programs, and records it in each for a self-test."""
    (example,), done = uncut.examples, []
    sides = (uncut.program.inputs, example.inputs), (uncut.program.outputs, example.outputs)
    tensors, expected = (
        [np.frombuffer(x, t.type.dtype.numpy).reshape(t.type.shape) for t, x in zip(*side, strict=True)]
        for side in sides
    )
    for part in parts:
        assert part.executable.streams is not None
        given, (outputs,) = (
            tensors,
            SimulatorEngine(part.executable, part.executable.streams, 1).run([tensors]),
        )
        tensors = list(outputs)
        recorded = Example(*(tuple(x.tobytes() for x in side) for side in (given, tensors)))
        done.append(replace(part, artifact=replace(part.artifact, examples=(recorded,))))
    if uncut.graph.is_quantized and not any(x.dtype.is_float for x in uncut.graph.nodes):
        require_same("split model's", [tensors], [expected])
    return done


def _seconds(part: Executable) -> float:
    target = part.target
    on_npu = part.estimated_cycles / target.clock_hz if target.has_npu else 0
    return on_npu + Costs(target).cpu_cycles(part.program) / target.cpu_clock_hz


def _handover(target: Target, size: float) -> float:
    return size / _BYTES_PER_CYCLE / target.cpu_clock_hz
