"""Chooses the block shape and the variant of each operation, by the cost model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from npuc.artifact import Region
from npuc.backend.native.addressing import Place, operation
from npuc.backend.native.compression import Blob, Compressor, Lengths
from npuc.backend.native.layers import Layer, Tuning, Variant
from npuc.backend.native.tensors import Storage
from npuc.errors import InternalError
from npuc.hardware.cost import Cost, CostModel
from npuc.hardware.npus import Box, Npu, round_up
from npuc.hardware.operations import Compute
from npuc.targets import Target

# Neighbouring operations usually hide the rest of the time that it takes to fill and drain the pipeline.
_EXPOSED_SHARE = 0.4
# Copies and commands want the same buses, so a cycle of traffic counts for this much even when it is hidden.
_TRAFFIC_SHARE = 0.1
# What the search holds another call of the driver to cost. No estimate in a report includes it.
_CALL_CYCLES = 500


Sides = tuple[list[int], list[int], list[int]]


class Setting(NamedTuple):
    """All that the cost of a layer's operations depends on, but for their size and block."""

    layer: Layer
    # Of its inputs and its output, without rings and offsets.
    places: tuple[Place, ...]
    weight_region: int


class Price(NamedTuple):
    cycles: float
    # For how many of them the memory that holds the constants is busy.
    flash: float


def setting(layer: Layer, places: Mapping[Storage, Place], weight_region: int) -> Setting:
    own = (places[view.storage] for view in (*layer.inputs, layer.output))
    region = weight_region if layer.weights else Region.CONSTANTS
    return Setting(layer, tuple(Place(place.region, place.bricks) for place in own), region)


class Tuner(ABC):
    """Each family says which variants and blocks there are, and the search among them is the same."""

    npu: Npu

    # Whether a kernel's taps lie in a stream of weights in an order that depends on its strides.
    order_follows_stride = False

    def __init__(
        self, target: Target, model: CostModel, compressor: Compressor[Any], slice_step: int
    ) -> None:
        self.target, self.model, self.compressor = target, model, compressor
        # A layer is cut into slices with multiples of this many channels.
        self.slice_step = slice_step
        self.tune = cache(self._tune)
        self.price = cache(self._price)
        self.leaders: Mapping[Layer, Layer] = {}
        self._tune_alone = cache(self._best_tuning)

    def share_weights(self, leaders: Mapping[Layer, Layer]) -> None:
        """From now on each of these layers takes its leader's order of weights, and its own scale records."""
        self.leaders = leaders
        self.tune.cache_clear()
        self.price.cache_clear()

    def blobs(self, layer: Layer, channels: range, tuning: Tuning) -> tuple[Blob | None, Blob | None]:
        """What an operation may have copied to SRAM, and any scale records that stay in flash."""
        depth, variant = tuning.block.depth, tuning.variant
        if leader := self.leaders.get(layer):
            return self.compressor.weights_alone(leader, depth, variant), self.compressor.scales_alone(
                layer, variant
            )
        return self.compressor.blob(layer, channels, depth, variant) if layer.weights else None, None

    @abstractmethod
    def variants(self, setting: Setting, rows: int, channels: int) -> Iterable[Variant]: ...

    def surcharge(self, op: Compute) -> float:
        """The cycles that a variant costs outside its own operation, where that differs between them."""
        return 0.0

    @abstractmethod
    def sides(self, layer: Layer, op: Compute) -> Sides:
        """The heights, widths and depths of blocks that are worth trying, largest first."""

    @abstractmethod
    def fits(self, op: Compute, block: Box) -> bool: ...

    @abstractmethod
    def fitting_height(self, layer: Layer, op: Compute, heights: list[int], width: int, depth: int) -> int:
        """The first of `heights` with which the block fits, or 0."""

    def cycles_alone(self, layer: Layer, places: Mapping[Storage, Place], weight_region: int) -> float:
        """For a whole layer with nothing beside it."""
        own, depth = setting(layer, places, weight_region), layer.output.shape[2]
        rows = 1 if layer.row_by_row else layer.rows
        return self.price(own, self.tune(own, rows, depth), rows, depth).cycles * layer.rows / rows

    def _price(self, setting: Setting, tuning: Tuning, rows: int, channels: int) -> Price:
        if setting.layer.arrives:
            return Price(_CALL_CYCLES, 0)
        op = replace(self._sample(setting, rows, channels, tuning.variant), block=tuning.block)
        cost = self.model.compute(op)
        return Price(cost.cycles, cost.busy.get(self.target.constants, 0.0))

    def _tune(self, setting: Setting, rows: int, channels: int) -> Tuning:
        if not (leader := self.leaders.get(setting.layer)):
            return self._tune_alone(setting, rows, channels)
        places = (Place(Region.ARENA),) * (len(leader.inputs) + 1)
        height = 1 if leader.row_by_row else leader.rows
        block, variant = self._tune_alone(Setting(leader, places, Region.CONSTANTS), height, channels)
        op = self._sample(setting, rows, channels, variant)
        return Tuning(self._best_block(setting.layer, op, block.depth)[1], variant)

    def _best_tuning(self, setting: Setting, rows: int, channels: int) -> Tuning:
        results = []
        for variant in self.variants(setting, rows, channels):
            op = self._sample(setting, rows, channels, variant)
            cycles, block = self._best_block(setting.layer, op)
            results.append((cycles + self.surcharge(op), Tuning(block, variant)))
        return min(results)[1]

    def _sample(self, setting: Setting, rows: int, channels: int, variant: Variant) -> Compute:
        """An operation from the middle of the layer, where padding does not make it unusually cheap."""
        layer = setting.layer
        views, first = (*layer.inputs, layer.output), (layer.rows - rows) // 2
        places = {view.storage: place for view, place in zip(views, setting.places, strict=True)}
        lengths = self.compressor.estimate(layer, channels, variant) if layer.weights else Lengths()
        weights, scales = lengths.spans(setting.weight_region, 0)
        if layer in self.leaders:
            _, scales = lengths.spans(Region.CONSTANTS, 0)
        return operation(layer, places, range(first, first + rows), range(channels), variant, weights, scales)

    def _best_block(self, layer: Layer, op: Compute, only_depth: int = 0) -> tuple[float, Box]:
        """Large blocks fetch least, so the search starts from the best of those and then varies one side."""
        price = self.model.for_blocks(op)
        cost = cache(lambda block: _burden(price(block)))
        heights, widths, depths = sides = self.sides(layer, op)
        large = [
            Box(height, width, depth)
            for depth in depths
            for width in widths
            if (height := self.fitting_height(layer, op, heights, width, depth))
        ]
        if wanted := [block for block in large if block.depth == only_depth]:
            large, sides = wanted, (heights, widths, [only_depth])
        if not large:
            raise InternalError(f"No block of '{layer.output.storage.name}' fits the NPU's own RAM.")
        best = min(large, key=cost)
        while True:
            better = min((b for b in _neighbours(best, sides) if self.fits(op, b)), key=cost)
            if cost(better) >= cost(best):
                return cost(best), best
            best = better


def _burden(cost: Cost) -> float:
    exposed = _EXPOSED_SHARE * (cost.cycles - cost.steady)
    return cost.steady + exposed + _TRAFFIC_SHARE * sum(cost.busy.values())


@cache
def even_splits(size: int, multiple: int, largest: int) -> list[int]:
    pieces = {-(-size // side) for side in range(multiple, largest + 1, multiple)}
    return sorted({round_up(-(-size // count), multiple) for count in pieces}, reverse=True)


def _neighbours(block: Box, sides: Sides) -> Iterator[Box]:
    for axis, sizes in enumerate(sides):
        for size in sizes:
            yield Box._make((*block[:axis], size, *block[axis + 1 :]))
