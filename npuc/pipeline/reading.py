"""From the user's file to the optimized graph."""

from dataclasses import replace

from npuc.backend.vela.generator import VelaGenerator
from npuc.config import Config
from npuc.errors import InputError
from npuc.execution.custom import calls_in, operators_of, start_configured
from npuc.hardware.families import family_of
from npuc.ir import DType
from npuc.limits import MAX_ELEMENTS
from npuc.passes import optimize
from npuc.passes.state import likely_states, pair_states
from npuc.pipeline.observer import UNOBSERVED, Observer
from npuc.pipeline.steps import skipped_steps
from npuc.primitives.weight_types import is_float
from npuc.progress import Progress
from npuc.quant import quantize
from npuc.quant.bounds import implied_ranges
from npuc.source.datasets import input_specs
from npuc.source.model import Model
from npuc.source.source import Source
from npuc.source.suspects import about_graph
from npuc.stages.inputs import stage_inputs
from npuc.targets import load_target


def read_model(config: Config, progress: Progress, observer: Observer = UNOBSERVED) -> Model:
    if config.model is None:
        raise InputError(
            "No model is given. Name an ONNX, TFLite or .pt2 file, or set 'model' in the config."
        )
    custom = operators_of(config.custom_operators, start_configured(config.custom_operators))
    source = Source.open(config.model, config, custom)
    skip = skipped_steps(config.debug, config.opt_level)
    with observer.phase("read"):
        as_read = source.read(config.input_shape)
    for name in sorted(source.custom.keys() - calls_in(as_read)):
        progress.warn(f"custom_operators names '{name}', which the model does not use.")
    as_read = pair_states(as_read, config.state)
    observer.after("read", as_read)
    turned = config.interface.layout == "channels_last"
    with observer.phase("passes"):
        graph = optimize(
            as_read,
            config.opt_level,
            channels_last_ports=turned,
            most_tied_rows=_most_tied_rows(config),
            skip=skip,
            around=observer.run,
        )
    progress.log(f"Read {len(as_read.nodes)} operators; {len(graph.nodes)} are left at -O{config.opt_level}.")
    specs = {spec.name: spec for spec in input_specs(as_read)}
    graph, staged = stage_inputs(graph, specs, config.stages.inputs, config.preprocess, config.opt_level >= 2)
    specs |= {each.camera.name: each.camera.spec for each in staged}
    return Model(
        source,
        graph,
        [*specs.values(), *(x for x in source.output_specs(as_read) if x.name not in specs)],
        likely_states(as_read),
        staged,
        tuple(about_graph(source, as_read)),
    )


def with_implied_scales(config: Config, model: Model) -> Model:
    """Without data, quantizes what a quantized model leaves in floats, if its operators bound all of that."""
    if config.data or config.calibration or is_float(config.precision) or not model.needs_calibration:
        return model
    if (ranges := implied_ranges(model.graph)) is None:
        return model
    dtype = DType.INT16 if config.precision == "int16" else DType.INT8
    return replace(model, graph=quantize(model.graph, ranges, dtype=dtype))


def _most_tied_rows(config: Config) -> int:
    """A head that reads the embedding table has no weights of its own for a setting to change."""
    is_plain = config.quantize.weight_bits == 8 and config.quantize.weight_type is None
    is_plain = is_plain and config.precision in ("auto", "int8", "float32") and not config.layers
    if not is_plain or config.codegen == VelaGenerator.name:
        return 0
    targets = map(load_target, config.targets)
    return min(family_of(x.accelerator).most_matrix_rows if x.has_npu else MAX_ELEMENTS for x in targets)
