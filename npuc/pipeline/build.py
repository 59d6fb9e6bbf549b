"""A build, from the model's file to the verdict: the picture in docs/internals/architecture.md as code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from npuc.artifact import Artifact, parse_artifact
from npuc.backend.generator import Code, Generator
from npuc.backend.regions import generate_with_regions
from npuc.backend.savings import apply_savings
from npuc.backend.spectra import with_quickest_spectra
from npuc.calibration.calibrating import in_parts, make_table, screen
from npuc.calibration.saved_table import completed
from npuc.check.budgets import counts_more_than_arena, needs
from npuc.check.comparison import Comparison, compare
from npuc.check.gates import require_outputs
from npuc.check.tasks.task import Task
from npuc.check.user_metrics import Metric
from npuc.config import Config
from npuc.data import Samples, synthetic_samples
from npuc.execution.batches import require_batchable
from npuc.execution.custom import bind
from npuc.execution.examples import record_examples
from npuc.execution.executable import Executable, blaming_npuc
from npuc.ir import Graph
from npuc.ir.regions import flattened
from npuc.ops import Placed
from npuc.ops.control import ControlFlow, is_counted
from npuc.passes.batching import batch
from npuc.passes.regions import unrolled, with_unique_names
from npuc.pipeline.cautions import about_data, about_model, idle_in_floats
from npuc.pipeline.config import (
    calibration_of,
    choose_generator,
    formats_of,
    goal_of,
    idle_schedule_settings,
    target_of,
)
from npuc.pipeline.diagnosis import Diagnoser, Rebuild
from npuc.pipeline.drop_in import with_source_types
from npuc.pipeline.linking import for_tflite_micro, link_artifact
from npuc.pipeline.observer import UNOBSERVED, Observer
from npuc.pipeline.origin import origin_of
from npuc.pipeline.outcome import Outcome, judge
from npuc.pipeline.quantizing import (
    Quantized,
    analyse_layers,
    choices_text,
    feeds_of,
    quantize_model,
    validator_of,
)
from npuc.pipeline.reading import read_model, with_implied_scales
from npuc.pipeline.shared import Shared
from npuc.pipeline.steps import skipped_steps
from npuc.pipeline.tasks import beats_scanning, tasks_of
from npuc.precision.number_formats import layer_formats, require_formats
from npuc.precision.search import Footprint
from npuc.primitives.weight_types import is_float
from npuc.progress import SILENT, Progress
from npuc.quant import CalibrationTable, Range, read_table
from npuc.quant.floats import keep_in_floats
from npuc.source.datasets import Datasets, choose_datasets
from npuc.source.model import Model
from npuc.source.suspects import about_ranges
from npuc.stages.detection import with_detection
from npuc.stages.inputs import prepend_stages, with_pixel_ranges
from npuc.stages.layouts import require_members, with_buffers, with_tiled_inputs
from npuc.stages.outputs import with_output_stages
from npuc.targets import Target

# What lies beside the arena changes a little with the schedule, so one correction may not be enough.
_MOST_CORRECTIONS = 3


@dataclass(frozen=True)
class Build:
    outcome: Outcome
    content: bytes
    # None when TFLite Micro lacks one of the operators that run on the CPU.
    ethosu_tflite: bytes | None
    # Config lines that repeat what the precision search chose, if it chose anything.
    choices: str | None
    data_files: list[Path]


def build(
    config: Config,
    progress: Progress,
    metrics: Sequence[Metric] = (),
    observer: Observer = UNOBSERVED,
    shared: Shared | None = None,
) -> Build:
    shared = shared or Shared()
    target = target_of(config)
    generator = choose_generator(config, target)
    model = with_implied_scales(config, shared.model.get(partial(read_model, config, progress, observer)))
    builder = Phases(config, target, generator, model, progress, metrics, observer, shared)
    builder.require_settings_fit()
    saved, datasets = builder.saved_table(), builder.choose_data()
    tasks = builder.tasks()
    warnings = [*model.suspects, *about_model(config, model), *about_data(config, model, datasets)]
    warnings += [*idle_schedule_settings(config, generator), *idle_in_floats(config)]

    samples = model.fed(datasets.calibration) if datasets.calibration else None
    table = builder.calibrate(saved, samples)
    with blaming_npuc():
        graph, quantized, about_numbers = builder.quantize(table, samples)
        placed, artifact = builder.place_and_link(builder.finish(graph, observer), table)
        placed, artifact = builder.unroll_for_micro(placed, artifact, table, datasets.evaluation)
        content = replace(artifact, examples=tuple(record_examples(artifact, datasets.evaluation))).to_bytes()
        executable, comparison = builder.check(content, datasets.evaluation)

    ethosu_tflite, unwritten = for_tflite_micro(config, model, placed, target)
    outcome = judge(config, executable, comparison, [*unwritten, *warnings, *about_numbers])
    if quantized and table:
        outcome = builder.analyse(outcome, quantized, datasets.evaluation)
        outcome = builder.diagnose(outcome, table, samples, datasets.evaluation)
    labels = [file for task in tasks if task and task.labels for file in task.labels.files]
    return Build(outcome, content, ethosu_tflite, choices_text(config, quantized), [*datasets.files, *labels])


def sketch(config: Config, target: Target, generator: Generator, model: Model) -> Graph:
    """The graph that `build` would give a code generator, but calibrated on one random sample."""
    builder = Phases(config, target, generator, model)
    builder.require_settings_fit()
    required = [spec for spec in model.specs if not spec.optional]
    samples = model.fed(synthetic_samples(required, 1)) if builder.calibrates else None
    table = builder.calibrate(None, samples)
    # One random sample says nothing about which tensors need parts.
    graph, _, _ = builder.quantize(replace(table, parts={}) if table else None, samples)
    return builder.finish(graph)


@dataclass(frozen=True)
class Phases:
    """The phases of a build for one target, in the order in which they run."""

    config: Config
    target: Target
    generator: Generator
    model: Model
    progress: Progress = field(default_factory=Progress)
    metrics: Sequence[Metric] = ()
    observer: Observer = UNOBSERVED
    shared: Shared = field(default_factory=Shared)

    @property
    def calibrates(self) -> bool:
        return self.model.needs_calibration and not is_float(self.config.precision)

    def require_settings_fit(self) -> None:
        """A trial on the model as it was read, so that a mistake does not wait for calibration."""
        config, graph = self.config, self.model.graph
        require_batchable(graph, config.batch)
        staged = with_output_stages(with_tiled_inputs(graph, config.stages), config.stages)
        require_members(with_detection(staged, config.stages.detect), config.stages)
        require_formats(formats_of(config), self.target, graph)
        require_outputs(config.gates, [port.name for port in graph.interface.visible.outputs], parts=False)

    def saved_table(self) -> CalibrationTable | None:
        if self.config.calibration is None or is_float(self.config.precision):
            return None
        table = read_table(self.config.calibration)
        table.require_for(self.model.graph, origin_of(self.config, self.model))
        return table

    def choose_data(self) -> Datasets:
        config, model = self.config, self.model

        def screened(samples: Samples) -> tuple[Samples, list[str]]:
            kept, warnings = screen(calibration_of(config), model.graph, model.fed(samples))
            return replace(kept, source=samples.source), warnings

        in_order = bool(model.graph.states) and config.check.consecutive
        choose = partial(choose_datasets, config, model.specs, self.calibrates, in_order, screened)
        datasets = self.shared.datasets.get(choose)
        self.observer.loaded(model, datasets)
        return datasets

    def tasks(self) -> tuple[Task | None, Task | None]:
        """For the precision search and for the check. Labels are read now, so a bad one stops it early."""
        if self.config.task.kind is None:
            return None, None
        return self.shared.tasks.get(lambda: tasks_of(self.config, self.model, self.choose_data()))

    def calibrate(self, saved: CalibrationTable | None, samples: Samples | None) -> CalibrationTable | None:
        """None for a model that stays in floats, or that came quantized."""
        config, graph = self.config, self.model.graph
        if saved:
            return completed(calibration_of(config), graph, saved, samples, self.progress)
        if not samples:
            return None
        with self.observer.phase("calibrate"):
            return self.shared.table.get(
                partial(make_table, calibration_of(config), graph, samples, self.progress)
            )

    def quantize(
        self, table: CalibrationTable | None, samples: Samples | None
    ) -> tuple[Graph, Quantized | None, list[str]]:
        """The graph in its number formats, how it came by its scales if it had none, and warnings."""
        config, graph, observer = self.config, self.model.graph, self.observer
        if is_float(config.precision):
            graph = observer.run(
                "quantize", lambda g: keep_in_floats(g, layer_formats(formats_of(config), g)), graph
            )
            return graph, None, []
        if not table:
            return graph, None, []
        warnings = [] if table.synthetic else about_ranges(graph, table.ranges)
        table = with_pixel_ranges(table, graph, self.model.staged)
        splits = config.interface.split_outputs == "auto"
        graph, table = self.shared.in_parts.get(partial(in_parts, graph, table, splits))
        observer.before("quantize", graph)
        with observer.phase("quantize"), np.errstate(all="ignore"):
            made = quantize_model(
                config,
                self.target,
                graph,
                table,
                samples,
                self.metrics,
                self._footprint,
                self.generator.mixes_widths,
                self.progress,
                self.shared,
                self.tasks()[0] if samples and not samples.synthetic else None,
            )
        observer.after("quantize", made.graph)
        return made.graph, made, [*warnings, *table.warnings, *made.warnings]

    def finish(self, graph: Graph, observer: Observer = UNOBSERVED) -> Graph:
        """The quantized graph as the code generator gets it. Stages wrap it here, before it is batched."""
        config, target = self.config, self.target
        if "savings" not in skipped_steps(config.debug, config.opt_level):
            graph = observer.run("savings", partial(apply_savings, target=target), graph)
        graph = with_quickest_spectra(graph, target, self.generator)
        if config.drop_in:
            return with_source_types(graph)
        graph = prepend_stages(graph, self.model.staged, signed=self.generator.signed_frames)
        graph = with_output_stages(with_tiled_inputs(graph, config.stages), config.stages)
        graph = with_detection(graph, config.stages.detect, partial(beats_scanning, target))
        return with_unique_names(with_buffers(batch(graph, config.batch), config.stages))

    def place_and_link(self, graph: Graph, table: CalibrationTable | None) -> tuple[Placed, Artifact]:
        self.observer.before("place", graph)
        with self.observer.phase("place"):
            code, artifact = self._generate(graph, table)
            self.progress.log(f"Placed {len(code.on_cpu)} of {len(graph.nodes)} operators on the CPU.")
        self.observer.after("place", code.placed.graph)
        return code.placed, artifact

    def unroll_for_micro(
        self, placed: Placed, artifact: Artifact, table: CalibrationTable | None, samples: Samples
    ) -> tuple[Placed, Artifact]:
        """An .ethosu.tflite holds no loop, so it gets code of its own, unless loops were asked for."""
        controls = [x for x in flattened(artifact.graph).nodes if isinstance(x.op, ControlFlow)]
        is_wanted = self.target.has_npu and self.config.loops.unroll is None
        if not (is_wanted and controls and all(map(is_counted, controls))):
            return placed, artifact
        self.progress.log("Unrolling the loops for the .ethosu.tflite. Set loops.unroll to do without it.")
        quiet = replace(self, progress=Progress(), observer=UNOBSERVED, metrics=())
        placed, other = quiet.place_and_link(unrolled(artifact.graph), table)
        quiet.check(other.to_bytes(), samples.subset([0]))
        record = replace(artifact.build, resolver=other.build.resolver, tflite_micro=other.build.tflite_micro)
        return placed, replace(artifact, build=record)

    def check(self, content: bytes, samples: Samples) -> tuple[Executable, Comparison]:
        source, settings = self.model.source, self.config.check
        # The report is about the bytes, not about what npuc meant to write.
        artifact = parse_artifact(content, Path("just made"))
        executable = bind(Executable.of(artifact, just_made=True), source.custom)
        self.observer.linked(executable)
        with self.observer.phase("check"):
            return executable, compare(
                executable, source, samples, settings, self.progress, self.metrics, self.tasks()[1]
            )

    def analyse(self, outcome: Outcome, quantized: Quantized, samples: Samples) -> Outcome:
        with self.observer.phase("analyse"), np.errstate(all="ignore"):
            analysis = analyse_layers(self.config, quantized, self.model.fed(samples), outcome.is_inaccurate)
        return replace(outcome, quantized=quantized, analysis=analysis)

    def diagnose(
        self, outcome: Outcome, table: CalibrationTable, samples: Samples | None, evaluation: Samples
    ) -> Outcome:
        """Tries what the advice would be."""
        config, made, fed = self.config, outcome.quantized, self.model.fed(evaluation)
        has_floats = self.target.has_npu and any(is_float(rule.precision) for rule in config.layers)
        if not (made and outcome.analysis and (outcome.failures or has_floats)) or table.synthetic:
            return outcome

        def requantize(other: Config, covered: Mapping[str, Range]) -> Quantized:
            wider = replace(
                table, ranges={name: x | covered.get(name, x) for name, x in table.ranges.items()}
            )
            shared = Shared() if covered else self.shared
            phases = replace(self, config=other, progress=SILENT, observer=UNOBSERVED, shared=shared)
            _, again, _ = phases.quantize(wider, samples)
            assert again is not None
            return again

        rebuild = Rebuild(
            requantize,
            lambda other, graph: replace(self, config=other)._footprint(graph),
            partial(feeds_of, config, made.calibrated, fed),
            partial(validator_of, config, made.calibrated, self.metrics, self.tasks()[1]),
        )
        suspects = [x.index for x in outcome.comparison.changed]
        with self.observer.phase("analyse"), np.errstate(all="ignore"), blaming_npuc():
            diagnosis = Diagnoser(config, made, evaluation, suspects, rebuild).run(outcome.failures)
        return replace(outcome, diagnosis=diagnosis)

    def _generate(self, graph: Graph, table: CalibrationTable | None) -> tuple[Code, Artifact]:
        """A generator knows only the arena, so its budget is cut by whatever else `sram` has to hold."""
        config, target, generator, goal = self.config, self.target, self.generator, goal_of(self.config)
        can_correct = "sram" in generator.heeds and counts_more_than_arena(config.budgets, target)
        for _ in range(1 + _MOST_CORRECTIONS):
            code = generate_with_regions(generator, graph, target, goal)
            artifact = link_artifact(config, target, generator.name, self.model, table, graph, code)
            if not (can_correct and config.sram and goal.sram):
                break
            arena = artifact.program.arena_bytes
            excess = needs(config.budgets, target, artifact.program, artifact.build).sram - config.sram
            if excess <= 0 or arena > goal.sram:
                break
            goal = replace(goal, sram=max(arena - excess, 1))
        return code, artifact

    def _footprint(self, candidate: Graph) -> Footprint:
        """For the precision search. No observer sees its candidates."""
        _, artifact = self._generate(self.finish(candidate), None)
        return Footprint(*needs(self.config.budgets, self.target, artifact.program, artifact.build))
