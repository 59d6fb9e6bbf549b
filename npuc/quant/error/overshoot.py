"""Whether a quantized graph errs on some samples because they go beyond its ranges, and where."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npuc.ir import Array, Graph, Node
from npuc.lower import Compute
from npuc.quant.error.fake_quantizer import FakeQuantizer, Site
from npuc.quant.error.outputs import finite, real_outputs
from npuc.quant.error.sensitivity import Sensitivity
from npuc.quant.error.stacks import Sample, chunks, exactly, walk
from npuc.quant.ranges import Range

# Clipping is the cause if the noise would be this many times less without it.
_DOMINANT = 4.0
# The samples that are named make this share of it.
_EXPLAINED = 0.9
_MOST_TRACED, _MOST_TENSORS = 4, 3
# A tensor matters if its clipping does this share of the harm that the worst one's does.
_MATTERS = 0.01


@dataclass(frozen=True)
class ClippedTensor:
    node: Node
    held: Range
    reached: Range


@dataclass(frozen=True)
class Clipping:
    # Indices of the samples, the worst first.
    samples: tuple[int, ...]
    # The first whose clipping does harm, and those whose clipping does the most, in the order of the graph.
    tensors: tuple[ClippedTensor, ...]


def find_clipping(graph: Graph, quantized: Graph, samples: Sequence[Sample]) -> Clipping | None:
    """`graph` is the float graph that was quantized. None if most of the noise is from rounding."""
    fake, ends = FakeQuantizer(graph, quantized), [x for each in real_outputs(graph).values() for x in each]
    expected = _outputs(graph, ends, samples, exactly)
    clipped, rounded = (
        _noise(expected, _outputs(graph, ends, samples, each))
        for each in (fake, FakeQuantizer(graph, quantized, clips=False))
    )
    if not ends or clipped.sum() <= _DOMINANT * rounded.sum():
        return None
    harm = np.maximum(clipped - rounded, 0)
    order = np.argsort(-harm, kind="stable")
    worst = order[: np.searchsorted(harm[order].cumsum(), _EXPLAINED * harm.sum()) + 1].tolist()
    sensitivity = Sensitivity(graph, [samples[i] for i in worst[:_MOST_TRACED]], [ends])
    found = [
        ClippedTensor(x, Range.held_by(twin.type), Range.of(sensitivity.activations[x]))
        for x, twin in fake.twins.items()
    ]
    beyond = [x for x in found if x.reached | x.held != x.held]
    effects = sensitivity.of_sites(fake, [Site(x.node, "activation") for x in beyond])
    harms = {site.node: float(each.sum()) for site, (_, each) in effects.items()}
    # Later tensors overshoot because an earlier one does, so the first that matters is always named.
    matter = [x.node for x in beyond if harms.get(x.node, 0) > _MATTERS * max(harms.values(), default=0)]
    named = {*matter[:1], *sorted(matter[1:], key=lambda x: -harms[x])[: _MOST_TENSORS - 1]}
    return Clipping(tuple(worst), tuple(x for x in beyond if x.node in named)) if named else None


def _outputs(graph: Graph, ends: Sequence[Node], samples: Sequence[Sample], compute: Compute) -> list[Array]:
    parts: dict[Node, list[Array]] = {x: [] for x in ends}
    for inputs in chunks(graph, samples):
        for x, stack in walk(graph, inputs, compute):
            if x in parts:
                parts[x].append(x.type.dequantize(stack).reshape(len(stack), -1))
    return [np.concatenate(stacks, dtype=np.float64) for stacks in parts.values()]


def _noise(expected: Sequence[Array], got: Sequence[Array]) -> Array:
    """Of each sample, with each output's relative to its own signal."""
    pairs = zip(expected, got, strict=True)
    return np.asarray(sum(finite(np.square(y - x)).sum(1) / (np.square(x).sum() or 1.0) for x, y in pairs))
