"""Layers of a cascade between which only a patch of the tensor exists: what the next operation reads.

Rows and columns that two patches share are computed twice.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from npuc.backend.native.layers import Layer


class Pairs(NamedTuple):
    """Convolutions that run with the depthwise layer after them, a slice of channels at a time."""

    # Of the convolutions, among the layers that run together.
    positions: tuple[int, ...] = ()
    channels: int = 0
    # Of the depthwise layers whose result a 1x1 convolution takes at once, as the third of their chain.
    joined: tuple[int, ...] = ()
    # Each stripe of a chain is cut into this many tiles of columns.
    tiles: int = 1

    @property
    def chains(self) -> list[range]:
        return [range(first, first + 2 + (first + 1 in self.joined)) for first in self.positions]


NO_PAIRS = Pairs()


def tiled(chain: Sequence[Layer], count: int) -> list[tuple[Layer, ...]]:
    """For each layer, a narrower one for each tile. What passes between them starts at column 0."""
    if count == 1:
        return [(layer,) for layer in chain]
    width = chain[-1].output.shape[1]
    edges = (width * number // count for number in range(count + 1))
    return list(zip(*(_tile(chain, range(*ends)) for ends in pairwise(edges)), strict=True))


def _tile(chain: Sequence[Layer], columns: range) -> list[Layer]:
    """The layers that give these columns of the last one's result."""
    layers: list[Layer] = []
    for layer in reversed(chain):
        (x,), kernel = layer.inputs, layer.kernel
        left = columns.start * kernel.stride_x - layer.padding.left
        right = left + (len(columns) - 1) * kernel.stride_x + kernel.width
        read = range(max(left, 0), min(right, x.shape[1]))
        narrow = replace(
            layer,
            inputs=(x.part(1, read.start if layer is chain[0] else 0, len(read)),),
            output=layer.output.part(1, columns.start if layer is chain[-1] else 0, len(columns)),
            padding=layer.padding._replace(left=max(-left, 0)),
        )
        layers.insert(0, narrow)
        columns = read
    return layers
