"""What each channel holds on the samples, from one pass over them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from npuc.ir import Array, Graph, Node, Shape
from npuc.quant.error.stacks import Sample, by_channel, chunks, exactly, walk
from npuc.quant.masks import Masks
from npuc.quant.ranges import Range

# The values that are drawn: of one tensor, and of all together.
_DRAWN, _ALL_DRAWN = 2**17, 2**24


@dataclass(frozen=True)
class Channels:
    """Of one tensor. Its channels are the elements of `shape`, which broadcasts to its own."""

    shape: Shape
    # How many elements of a sample each channel has.
    positions: int
    # [samples, channels]
    lows: Array
    highs: Array
    # [samples, a few positions at random, channels]
    drawn: Array

    def of(self, samples: Sequence[int]) -> Channels:
        return Channels(
            self.shape, self.positions, *(x[samples] for x in (self.lows, self.highs, self.drawn))
        )

    @cached_property
    def low(self) -> Array:
        return np.asarray(self.lows.min(0))

    @cached_property
    def high(self) -> Array:
        return np.asarray(self.highs.max(0))

    @cached_property
    def runners_up(self) -> tuple[Array, Array]:
        """What `low` and `high` would be without the sample that sets each."""
        second = min(len(self.lows) - 1, 1)
        return np.partition(self.lows, second, 0)[second], -np.partition(-self.highs, second, 0)[second]

    @cached_property
    def power(self) -> Array:
        return np.asarray(np.square(self.drawn, dtype=np.float64).mean((0, 1)))

    @cached_property
    def active(self) -> Array:
        """The share of values that are not zero, and so have a rounding error."""
        return np.asarray((self.drawn != 0).mean((0, 1)))

    @property
    def span(self) -> Range:
        return Range(float(self.low.min()), float(self.high.max()))


Profile = Mapping[Node, Channels]


class Importance(NamedTuple):
    """For each channel of a tensor, the noise at the outputs from errors of power 1 throughout it."""

    # Were every element to have one.
    everywhere: Array
    # From rounding: zeros have none, but averages that are made in this tensor's steps do.
    rounding: Array
    # From clipping, which is `everywhere` by how much more or less than usual this model minds it here.
    clipping: Array


def profile(graph: Graph, shapes: Mapping[Node, Shape], samples: Sequence[Sample]) -> Profile:
    masks, random, at = Masks(graph), np.random.default_rng(0), 0
    each = min(_DRAWN, _ALL_DRAWN // max(len(shapes), 1)) // len(samples)
    # Allocated at once: small arrays that outlive the large ones between them would fragment the heap.
    found = {x: _empty(x, shape, len(samples), each) for x, shape in shapes.items()}
    for inputs in chunks(graph, samples):
        count = len(inputs[0])
        for node, values in walk(graph, inputs, exactly):
            if seen := found.get(node):
                rows, moderated = (by_channel(x, seen.shape) for x in (values, masks.moderate(node, values)))
                if (wanted := seen.drawn.shape[1]) < seen.positions:
                    picks = random.integers(seen.positions, size=(count, wanted))
                    rows = rows[np.arange(count)[:, None], picks]
                part = slice(at, at + count)
                (seen.lows[part], seen.highs[part]), seen.drawn[part] = _extremes(moderated), rows
        at += count
    return found


def _empty(x: Node, shape: Shape, samples: int, drawn: int) -> Channels:
    """With room for about `drawn` values of each sample."""
    channels = math.prod(shape)
    positions = x.type.size // channels
    sizes = (
        (samples, channels),
        (samples, channels),
        (samples, min(drawn // channels or 1, positions), channels),
    )
    return Channels(shape, positions, *(np.empty(size, x.dtype.numpy) for size in sizes))


def _extremes(rows: Array) -> tuple[Array, Array]:
    """In two steps, which keeps numpy's inner loops long where there are few channels."""
    count, positions, channels = rows.shape
    together = max(n for n in range(1, math.isqrt(positions) + 1) if positions % n == 0)
    lines = rows.reshape(count, -1, together * channels)
    low, high = (x.reshape(count, together, channels) for x in (lines.min(1), lines.max(1)))
    return low.min(1), high.max(1)


def by_group(node: Node, weights: Array) -> Array:
    """A layer's weights as [groups, outputs of a group, taps, inputs of a group]."""
    groups = node.inputs[0].shape[-1] // weights.shape[-1]
    return weights.reshape(groups, len(weights) // groups, -1, weights.shape[-1])


def last_axis(x: Node) -> Shape:
    """The shape whose elements are the indices of the last axis."""
    return (*(1,) * (x.rank - 1), *x.shape[-1:])
