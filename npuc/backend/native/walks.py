"""Works out the stripes and the rolling buffers of a stretch of layers, which do not depend on the layout."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

from npuc.backend.native import stripes
from npuc.backend.native.addressing import Place
from npuc.backend.native.layers import Layer, Network
from npuc.backend.native.patches import NO_PAIRS, Pairs, tiled
from npuc.backend.native.stacking import stacked
from npuc.backend.native.stripes import Stripe, Touch
from npuc.backend.native.tensors import Storage
from npuc.backend.native.usage import Usage, can_be_bricks, can_roll, fills_bricks
from npuc.hardware.operations import HWC, Kernel, Kind


class Walk(NamedTuple):
    stripes: list[Stripe]
    touches: dict[Storage, list[Touch]]
    rings: dict[Storage, int]
    # The rings that hold only a patch, with its columns and, if only some, its channels.
    patches: dict[Storage, tuple[int, int | None]]
    # For each layer, itself or its tiles.
    tiles: list[tuple[Layer, ...]]
    pairs: Pairs

    def place(self, storage: Storage, whole: Place, work: int) -> Place:
        """Where a tensor lies that would otherwise have the place `whole`."""
        if storage not in self.rings:
            return whole
        columns, channels = self.patches.get(storage, (None, None))
        return Place(work, whole.bricks or bool(channels), self.rings[storage], 0, columns, channels)

    @property
    def widest(self) -> list[Layer]:
        """Of each layer, the tile whose block and price stand for all."""
        return [max(tiles, key=lambda tile: tile.output.shape[1]) for tiles in self.tiles]


class Walker:
    def __init__(self, network: Network, usage: Mapping[Storage, Usage], any_wrap: bool = True) -> None:
        """Without `any_wrap`, only tensors that are in bricks under every layout become rolling buffers."""
        self.network, self.usage = network, usage
        self._rolling = {storage for storage, use in usage.items() if can_roll(storage, use)}
        if not any_wrap:
            self._rolling = {storage for storage in self._rolling if fills_bricks(storage, usage[storage])}
        self.any_wrap = any_wrap
        self.walk, self.stacked, self._tiled = cache(self._walk), cache(self._stacked), cache(tiled)

    def layers(self, start: int, end: int) -> list[Layer]:
        return [step for step in self.network.steps[start:end] if isinstance(step, Layer)]

    def is_inner(self, storage: Storage, start: int, end: int) -> bool:
        """Whether it could be a rolling buffer of these steps."""
        return (
            storage in self._rolling and start <= self.usage[storage].first and self.usage[storage].last < end
        )

    def can_pair(self, index: int) -> bool:
        """Whether this step is a convolution whose whole result only the next reads, and that depthwise."""
        layers = self.layers(index, index + 2)
        is_pair = [x.kind for x in layers] == [Kind.CONV, Kind.DEPTHWISE]
        return is_pair and self.any_wrap and self._hands_over(index)

    def chained(self, start: int, end: int, paired: Collection[int], channels: int) -> Pairs:
        """Every one of the `paired` steps that can be cut into tiles, with a third where there is one."""
        layers = self.layers(start, end)
        whole = {
            i
            for i, x in enumerate(layers)
            if x.chain or x.sampling or x.order != HWC or x.backwards is not None
        }
        positions = [i for i in range(len(layers) - 1) if start + i in paired and not {i, i + 1} & whole]
        thirds = {
            i
            for i, x in enumerate(layers)
            if (x.kind, x.kernel) == (Kind.CONV, Kernel()) and i not in whole and i not in positions
        }
        joined = (i + 1 for i in positions if i + 2 in thirds and self._hands_over(start + i + 1))
        return Pairs(tuple(positions), channels, tuple(joined))

    def _hands_over(self, index: int) -> bool:
        """Whether the next step, and no other, reads this one's whole result as it was written."""
        first, second = layers = self.layers(index, index + 2)
        is_plain = not any(x.row_by_row or x.stream_block_depth or len(x.inputs) > 1 for x in layers)
        is_whole = first.output.is_whole and second.inputs[0].shape == first.output.shape
        use = self.usage[first.output.storage]
        return (
            is_plain and is_whole and use.steps == [index, index + 1] and can_be_bricks(first.writes[0], use)
        )

    def _stacked(self, index: int) -> Walk:
        """Of a sum that runs whole, as a convolution."""
        (layer,) = map(stacked, self.layers(index, index + 1))
        return Walk([Stripe(0, 0, layer.rows)], {}, {}, {}, [(layer,)], NO_PAIRS)

    def _walk(self, start: int, end: int, rows: int, pairs: Pairs = NO_PAIRS, upwards: bool = False) -> Walk:
        layers, usage = self.layers(start, end), self.usage
        kept = {layer.output.storage for layer in layers if usage[layer.output.storage].last >= end}
        order = stripes.interleave(layers, rows, kept, upwards, pairs)
        touched = stripes.touches(layers, order)
        inner = (s for s in touched if self.is_inner(s, start, end))
        rings = {s: count for s in inner if (count := stripes.ring_rows(touched[s])) < s.shape.height}
        tiles: list[tuple[Layer, ...]] = [(layer,) for layer in layers]
        patches = {}
        for chain in pairs.chains:
            tiles[chain.start : chain.stop] = self._tiled(tuple(layers[i] for i in chain), pairs.tiles)
            for i in chain[:-1]:
                columns = max(tile.output.shape[1] for tile in tiles[i])
                patches[layers[i].output.storage] = columns, pairs.channels if i == chain[0] else None
        rings |= {s: max(touch.end - touch.start for touch in touched[s]) for s in patches}
        return Walk(order, touched, rings, patches, tiles, pairs)
