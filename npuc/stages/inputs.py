"""Inputs that take a camera's frames.

The model is calibrated and quantized on what the stages give in plain numpy. Their integer form is then put
in front of it, and the reference gets the numpy form again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuc.data import InputSpec, Preprocess, Sample, Samples
from npuc.data.camera import Camera
from npuc.data.input_stages import InputStages
from npuc.data.samples import SampleReader
from npuc.errors import InputError, suggest
from npuc.formats.reference import Reference, other_arithmetic
from npuc.ir import CHANNELS_LAST, Array, Graph, Interface, Node, Port, Rebuilder, by_port, verify
from npuc.ir.frame import Framed
from npuc.ops import MulAdd
from npuc.passes.affine import fold_into_consumer
from npuc.passes.rewriter import rewriting
from npuc.quant import CalibrationTable, Range
from npuc.stages.camera import Levels, as_signed, build_stages, frame_type

# A pixel's meaning has to stay within what a float32 scale and a 32-bit bias can say.
_LEAST_FACTOR, _MOST_FACTOR, _FARTHEST_ZERO = 1e-12, 1e12, 1e6


@dataclass(frozen=True)
class StagedInput:
    camera: Camera
    levels: Levels
    # Whether the first layer does the normalization, so that the graph takes pixels less a whole number.
    folded: bool = False

    def value(self, frame: Array) -> Array:
        """What the model's graph takes for a frame."""
        picture, pixels = self.camera.picture, self.camera.pixels(frame)
        if not self.folded:
            return picture.tensor(pixels)
        return picture.in_layout((pixels + self.levels.term).astype(np.float32))


def stage_inputs(
    graph: Graph,
    specs: Mapping[str, InputSpec],
    inputs: Mapping[str, InputStages],
    host: Preprocess,
    folds: bool,
) -> tuple[Graph, tuple[StagedInput, ...]]:
    """The graph, and the inputs that have stages. If `folds`, normalizations go in where that is exact."""
    staged = []
    if inputs and (keys := host.changed_keys):
        raise InputError(
            f"The settings in preprocess ({', '.join(keys)}) are for the host alone, and do not go with "
            "stages.inputs, which the artifact applies. Move them there, or remove one of the sections."
        )
    for name, stages in sorted(inputs.items()):
        if name not in specs:
            raise InputError(f"stages.inputs names '{name}', which is no input. {suggest(name, specs)}")
        _require_picture(specs[name], stages)
        camera = Camera.of(specs[name], stages)
        port, x = _find(graph, name)
        plain = StagedInput(camera, _levels(camera, port))
        graph, made = (folds and _folded(graph, port, x, plain)) or (graph, plain)
        staged.append(made)
    return graph, tuple(staged)


def _require_picture(spec: InputSpec, stages: InputStages) -> None:
    if spec.optional:
        raise InputError(f"The input '{spec.name}' is a state, so it cannot have stages. Remove them.")
    if spec.is_integer and not spec.quantized and (spec.dtype != np.uint8 or stages.normalizes):
        raise InputError(
            f"The input '{spec.name}' takes plain {spec.dtype} integers. Stages can give such an input only "
            "uint8 pixels, without 'scale', 'mean' or 'std'."
        )


def _find(graph: Graph, name: str) -> tuple[Port, Node]:
    return next((p, nodes[0]) for p, nodes in by_port(graph.interface.inputs, graph.inputs) if p.name == name)


def _levels(camera: Camera, port: Port) -> Levels:
    stages, ones = camera.stages, np.ones(camera.picture.channels)
    if camera.picture.takes_pixels:
        return Levels(ones * port.type.scale, ones * -port.type.zero_point * port.type.scale)
    factors = [stages.scale / std for std in stages.std]
    farthest = max(map(abs, stages.mean)) / stages.scale
    if min(factors) < _LEAST_FACTOR or max(factors) > _MOST_FACTOR or farthest > _FARTHEST_ZERO:
        raise InputError(
            f"The 'scale', 'mean' and 'std' of stages.inputs.{port.name} take pixels far beyond any usable "
            "range. A pixel from 0 to 255 becomes (pixel * scale - mean) / std."
        )
    return Levels(ones * factors, -ones * stages.mean / stages.std)


def _folded(graph: Graph, port: Port, x: Node, plain: StagedInput) -> tuple[Graph, StagedInput] | None:
    """Padding stands for the normalized zero, so a padded layer folds only if one pixel value means that."""
    picture, levels, layer = plain.camera.picture, plain.levels, graph.only_user(x)
    is_channels_last = port.perm == (CHANNELS_LAST if picture.channels_first else None)
    if layer is None or not x.dtype.is_float or not is_channels_last:
        return None
    zero = int(np.clip(levels.zeros.mean().round(), 0, 255))
    term = 0 * levels.term if levels.zero_point is not None else levels.term + zero * levels.factor
    b = Rebuilder(graph)
    shape = (*(1,) * (x.rank - 1), -1)
    b.new[x] = b.add(MulAdd(), x, b.constant(levels.factor.reshape(shape)), b.constant(term.reshape(shape)))
    b.visit(b.keep)
    before = b.result()
    after = rewriting(lambda r, node: fold_into_consumer(r, node) if node.name == layer.name else None)(
        before
    )
    if after is before:
        return None
    ones = np.ones(picture.channels)
    return after, StagedInput(plain.camera, Levels(ones, -zero * ones), folded=True)


def through_stages(samples: Samples, staged: Sequence[StagedInput]) -> Samples:
    """Samples that hold frames, as the model's graph takes them."""
    steps = {each.camera.name: each.value for each in staged}
    return replace(samples, source=_Mapped(samples.source, steps)) if steps else samples


@dataclass(frozen=True)
class _Mapped(SampleReader):
    source: SampleReader
    steps: Mapping[str, Callable[[Array], Array]]

    def read(self, positions: Iterable[int]) -> Iterator[Sample]:
        for sample in self.source.read(positions):
            yield sample | {name: step(sample[name]) for name, step in self.steps.items()}


def with_pixel_ranges(
    table: CalibrationTable, graph: Graph, staged: Sequence[StagedInput]
) -> CalibrationTable:
    """An input that takes pixels holds every one exactly, whichever of them the data showed."""
    terms = {_find(graph, s.camera.name)[1].name: float(s.levels.term[0]) for s in staged if s.folded}
    return replace(table, ranges={**table.ranges, **{name: Range(t, t + 255) for name, t in terms.items()}})


def prepend_stages(graph: Graph, staged: Sequence[StagedInput], signed: bool) -> Graph:
    """The quantized graph, with inputs that take frames. If `signed`, those first become int8."""
    if not staged:
        return graph
    b, ports = Rebuilder(graph), {port: port for port in graph.interface.inputs}
    for each in staged:
        camera = each.camera
        port, x = _find(graph, camera.name)
        frame = b.retype_input(graph.inputs.index(x), frame_type(camera.frame, each.levels))
        first = as_signed(b, frame, camera) if signed else frame
        b.new[x] = build_stages(b, first, camera, each.levels, x.type, port.perm)
        framed = Framed(camera.frame, port.type, camera.picture.channels_first)
        ports[port] = replace(port, type=frame.type, perm=None, framed=framed)
    b.visit(b.keep)
    result = b.result(interface=replace(graph.interface, inputs=tuple(ports.values())))
    verify(result)
    return result


class FramedReference:
    """Gives frames to a reference that takes the source model's inputs."""

    def __init__(
        self,
        start: Callable[[Interface], Reference],
        interface: Interface,
        stages: Mapping[str, InputStages],
    ) -> None:
        ports, self._cameras = [], []
        for port in interface.inputs:
            if framed := port.framed:
                spec = InputSpec(
                    port.name, framed.model.shape, framed.model.dtype.numpy, framed.channels_first
                )
                self._cameras.append(Camera.of(spec, stages[port.name]))
            ports.append(replace(port, type=framed.model, framed=None) if framed else port)
        self._model = start(replace(interface, inputs=tuple(ports)))
        self.name, self.other_arithmetic = self._model.name, other_arithmetic(self._model)

    def run(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        made = {each.name: each.picture.tensor(each.pixels(feed[each.name])) for each in self._cameras}
        return self._model.run({**feed, **made})
