"""From the optimized graph, its ranges and its samples to a quantized graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from npuc.backend.costs import Costs
from npuc.calibration.calibrating import carried_states
from npuc.check.default_gate import gates_of
from npuc.check.tasks.task import Task
from npuc.check.user_metrics import Metric
from npuc.config import Config, LayerRule
from npuc.data import Samples
from npuc.ir import DType, Graph
from npuc.pipeline.config import calibration_of, formats_of
from npuc.pipeline.shared import RefinerKey, Shared
from npuc.precision.number_formats import layer_formats
from npuc.precision.overrides import apply_rules, as_rules, config_lines
from npuc.precision.search import Budgets, Device, Footprint, Search
from npuc.precision.split import Feeds, SampleSplit, split_samples, unfitted
from npuc.precision.validation import Validation, Validator
from npuc.primitives.weight_types import bits_of
from npuc.progress import Progress
from npuc.quant import CalibrationTable
from npuc.quant.error.analysis import Analysis, analyse
from npuc.quant.error.stacks import elements
from npuc.quant.ranges import Scheme
from npuc.quant.refine.holdout import Verdict
from npuc.quant.refine.refiner import Choices, Refiner
from npuc.quant.refine.siblings import share_ranges
from npuc.targets import Target

# For each kind of analysis: the large errors that are run, its least samples, and the elements for more
# samples.
_EFFORTS = {"quick": (2, 1, 2**21), "thorough": (8, 4, 2**24)}
_MOST_ANALYSED = 64


@dataclass(frozen=True)
class Searched:
    """What `--precision auto` did."""

    rules: tuple[LayerRule, ...]
    trials: int
    samples: int
    margin_db: float
    validation: Validation
    # Why a gate or a budget was out of reach.
    notes: tuple[str, ...]
    # The budgets for whose sake accuracy was given up.
    binding: tuple[str, ...]


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    # The float graph that it stands for: as it was calibrated, and as the refinements left it.
    calibrated: Graph
    original: Graph
    # That of the tensors about which no rule says anything.
    width: DType
    # By the name of each weighted node that has fewer than 8.
    bits: Mapping[str, float]
    # None without real calibration data.
    split: SampleSplit | None
    refinements: tuple[Verdict, ...]
    search: Searched | None
    warnings: tuple[str, ...]


def quantize_model(
    config: Config,
    target: Target,
    graph: Graph,
    table: CalibrationTable,
    samples: Samples | None,
    metrics: Sequence[Metric],
    footprint: Callable[[Graph], Footprint],
    mixing: bool,
    progress: Progress,
    shared: Shared | None = None,
    task: Task | None = None,
) -> Quantized:
    """`samples` are calibration data. `footprint` generates the code for a candidate."""
    width, overrides = _activation_type(config, graph), apply_rules(config.layers, graph)
    formats = layer_formats(formats_of(config), graph)
    overrides = replace(overrides, bits={**overrides.bits, **{x: bits_of(t) for x, t in formats.items()}})
    start = replace(overrides.choices(graph, width, config.quantize.weight_bits), formats=formats)
    is_all_wide = width is DType.INT16 and DType.INT8 not in overrides.widths.values()
    is_real = samples is not None and not samples.synthetic and not table.synthetic
    shared = shared or Shared()
    split = shared.split.get(lambda: _split(config, graph, samples) if samples and is_real else None)
    feeds = split.fitted if split else []
    # The bits are among the choices, so one refiner serves any.
    key = RefinerKey(config.quantize.model_copy(update={"weight_bits": 8}), is_all_wide, mixing)
    if key not in shared.refiners:
        shared.refiners[key] = _refiner(key, graph, table, feeds, shares_ranges=config.opt_level >= 2)
    refiner = shared.refiners[key]
    if split and config.precision == "auto":
        validator = validator_of(config, graph, metrics, task, split)
        device = Device(Costs(target), footprint, mixing, "float32" in target.cpu.float_formats)
        budgets = Budgets(config.sram, config.flash, config.goal)
        search = Search(refiner, validator, split, overrides, budgets, device, progress)
        found = search.run(start)
        choices, rules = found.choices, tuple(as_rules(graph, start, found.choices))
        figures = search.trials, len(split.validation), validator.margin_db
        searched = Searched(rules, *figures, found.validation, tuple(search.notes), tuple(search.binding))
    else:
        choices, searched = start, None
    result, original, verdicts = refiner.quantize(choices)
    for verdict in verdicts:
        progress.log(f"Refinement {verdict}.")
    warnings = (*overrides.warnings, *_about_floats(graph, start, choices))
    return Quantized(result, graph, original, width, choices.bits, split, verdicts, searched, warnings)


def analyse_layers(config: Config, made: Quantized, evaluation: Samples, failed: bool) -> Analysis | None:
    """For the report alone, so evaluation data can stand in. A build that `failed` gets a closer look."""
    if config.check.analysis == "off" or evaluation.synthetic:
        return None
    runs, least, budget = _EFFORTS["thorough" if failed else config.check.analysis]
    split = made.split or _split(config, made.original, evaluation)
    count = min(max(budget // elements(made.original), least, len(split.fitted) // 48), _MOST_ANALYSED)
    return analyse(made.original, made.graph, split.some(count), runs)


def feeds_of(config: Config, graph: Graph, samples: Samples, indices: Sequence[int]) -> SampleSplit:
    closed_loop = bool(graph.states) and config.check.consecutive
    return unfitted(
        graph, samples, indices, closed_loop, carried_states(calibration_of(config), graph, samples)
    )


def validator_of(
    config: Config, graph: Graph, metrics: Sequence[Metric], task: Task | None, split: SampleSplit
) -> Validator:
    return Validator(graph, split, gates_of(config, graph), metrics, config.stages, task)


def choices_text(config: Config, made: Quantized | None) -> str | None:
    if made is None or made.search is None or not made.search.rules:
        return None
    return config_lines(made.width, config.layers, made.search.rules)


def _about_floats(graph: Graph, start: Choices, chosen: Choices) -> list[str]:
    added = chosen.formats.keys() - start.formats.keys()
    if not (labels := list(dict.fromkeys(x.label for x in graph.nodes if x.name in added))):
        return []
    return [
        f"16 bits cannot meet the gates, so the search keeps {', '.join(map(repr, labels))} in float32, "
        "which only the CPU has. For integers throughout, use --precision int16."
    ]


def _split(config: Config, graph: Graph, samples: Samples) -> SampleSplit:
    closed_loop = bool(graph.states) and config.check.consecutive
    return split_samples(graph, samples, closed_loop, carried_states(calibration_of(config), graph, samples))


def _refiner(
    key: RefinerKey, graph: Graph, table: CalibrationTable, samples: Feeds, shares_ranges: bool
) -> Refiner:
    settings, is_all_wide, mixing = key
    scheme = Scheme(
        DType.INT16 if is_all_wide else DType.INT8,
        settings.activations == "symmetric",
        settings.weights == "per_channel",
    )
    pinned = table.pinned if table.method == "auto" else table.ranges.keys()
    ranges = share_ranges(graph, table.ranges, pinned) if shares_ranges else table.ranges
    feeds = samples if settings.refine else []
    return Refiner(graph, ranges, feeds, scheme, mixing=mixing, steps=settings.refine, pinned=pinned)


def _activation_type(config: Config, graph: Graph) -> DType:
    """Left to npuc, the float operators of a partly quantized model take the width of the others."""
    if config.precision != "auto":
        return DType(config.precision)
    is_wide = any(node.type.quant and node.dtype is DType.INT16 for node in graph.nodes)
    return DType.INT16 if is_wide else DType.INT8
