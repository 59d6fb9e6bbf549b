"""What the refinements know of a float graph from its samples, each measured when first needed."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from npuc.ir import Array, Graph, Node, Shape
from npuc.ops import Operator, Pad, Scaling
from npuc.quant.error.outputs import real_outputs, softened
from npuc.quant.error.sensitivity import Sensitivity
from npuc.quant.error.stacks import Sample, elements, most_alive, spread
from npuc.quant.refine.holdout import Holdout
from npuc.quant.refine.profile import Importance, Profile, last_axis, profile
from npuc.quant.refine.ties import Ties, tie_channels

# More samples than this gain little.
MOST_SAMPLES = 256
_LEAST_SAMPLES = 8
_HELD_EVERY = 4
# Bounds on the work of a pass over all samples, and on the elements of one graph that are held at once.
_MOST_WORK = 2 * 10**9
_MOST_ALIVE = 7 * 10**7
# The shares of that work for a pass that fits weights, for one over the held samples, and for the
# derivatives.
_FITTING_SHARE, _HELD_SHARE, _DERIVED_SHARE = 1 / 3, 1 / 12, 1 / 16
_MOST_DERIVED = 64
_MOST_REPEATS = 4
_LEAST_COMPARED, _MOST_COMPARED = 12, 128
# A channel that no probe reached on a few samples may yet matter. It gets this share of the median.
_LEAST_SENSITIVITY = 0.02
# Five CNNs have from 3 to 15.
_USUAL_COHERENCE = 12.0


class Evidence:
    """A sample holds the graph's own input tensors. The `pinned` tensors are never rescaled."""

    def __init__(self, graph: Graph, samples: Sequence[Sample], pinned: Collection[str]) -> None:
        self.graph, self._pinned = graph, pinned
        self._affordable = _MOST_WORK // _work(graph)
        self.samples = spread(samples, min(MOST_SAMPLES, max(self._affordable, _LEAST_SAMPLES)))
        total = len(self.samples)
        count = max(min(total // _HELD_EVERY, int(self._affordable * _HELD_SHARE)), 1)
        # Indices of the samples: those on which a step is tried, and the others.
        self.held = sorted({(2 * i + 1) * total // (2 * count) for i in range(count)})
        self.fit = [i for i in range(total) if i not in self.held]

    def some(self, indices: Sequence[int], count: int) -> list[Sample]:
        return [self.samples[i] for i in spread(indices, count)]

    @cached_property
    def room(self) -> int:
        """The samples for fitting weights, which holds them all at once."""
        return max(min(_MOST_ALIVE // most_alive(self.graph), int(self._affordable * _FITTING_SHARE)), 2)

    @cached_property
    def holdout(self) -> Holdout:
        repeats = min(int(self._affordable * _HELD_SHARE) // len(self.held), _MOST_REPEATS)
        return Holdout(self.graph, self.some(self.held, len(self.held)), repeats)

    @cached_property
    def many(self) -> Holdout | None:
        """The held samples and fitted ones. None if there are too few, or if so many take too long."""
        count = min(int(self._affordable * _HELD_SHARE), len(self.samples), _MOST_COMPARED)
        if count < _LEAST_COMPARED:
            return None
        held = self.some(self.held, count // 2)
        return Holdout(self.graph, [*held, *self.some(self.fit, count - len(held))], 1)

    @cached_property
    def ties(self) -> Ties:
        fixed = [x for x in self.graph.nodes if x.name in self._pinned or not x.dtype.is_float]
        return tie_channels(self.graph, fixed)

    @cached_property
    def profile(self) -> Profile:
        return profile(self.graph, self._shapes, self.samples)

    @cached_property
    def importance(self) -> Mapping[Node, Importance]:
        """Of the channels in the profile."""
        flat = softened(self.graph)
        own = dict(zip((*self.graph.inputs, *self.graph.nodes), (*flat.inputs, *flat.nodes), strict=True))
        count = min(int(self._affordable * _DERIVED_SHARE), _MOST_ALIVE // elements(flat), _MOST_DERIVED)
        ends = [x for each in real_outputs(flat).values() for x in each]
        measure = Sensitivity(flat, self.some(self.fit, max(count, 2)), [ends])
        found = measure.of_channels({own[x]: shape for x, shape in self._shapes.items()})
        made: dict[Node, Importance] = {}
        measured = [each.coherence for each in found.values() if each.coherence]
        typical = float(np.median(measured)) if measured else _USUAL_COHERENCE
        for x in reversed(self._shapes):
            noise, coherence = found[own[x]]
            everywhere = _cautious(noise)
            # One tensor's figure rests on few peaks, so it is drawn towards that of the others.
            minding = math.sqrt(coherence * typical) / _USUAL_COHERENCE if coherence else 1.0
            averages = [made[y].rounding for y in self.graph.users[x] if y in made and _averages(y)]
            later = sum(y if y.shape == everywhere.shape else y.sum() / everywhere.size for y in averages)
            made[x] = Importance(
                everywhere, everywhere * self.profile[x].active + later, everywhere * minding
            )
        return made

    @cached_property
    def _shapes(self) -> dict[Node, Shape]:
        """A tensor's channels are its factors if any is free, and otherwise lie along its last axis."""
        ties = self.ties
        return {x: own.shape if ties.free[own].any() else last_axis(x) for x, own in ties.factors.items()}


def _averages(node: Node) -> bool:
    return isinstance(node.op, Operator) and node.op.scaling is Scaling.SAME and not isinstance(node.op, Pad)


def _cautious(sensitivity: Array) -> Array:
    reached = sensitivity[sensitivity > 0]
    return sensitivity + (_LEAST_SENSITIVITY * np.median(reached) if reached.size else 0.0)


def _work(graph: Graph) -> int:
    """What one sample costs the host, in elements. BLAS does some 40 products in the time of one."""
    products = sum(node.op.multiply_adds(node) for node in graph.nodes if isinstance(node.op, Operator))
    return sum(node.type.size + 1024 for node in graph.nodes) + products // 40 + 1
