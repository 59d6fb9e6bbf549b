"""The micro-blocks, weight orders, weight formats and blocks that there are to choose from."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from npuc.artifact import Region
from npuc.backend.native.addressing import operation
from npuc.backend.native.layers import Layer, Variant, Weights
from npuc.backend.native.tuning import Setting, Sides, Tuner, even_splits
from npuc.backend.native.u85.compression import U85Compressor
from npuc.hardware.cost import CostModel
from npuc.hardware.cost.u85_operation import decode_cycles, multiply_cycles
from npuc.hardware.limits import MAX_EXTENT
from npuc.hardware.npus import U85_NPUS, Box, U85Npu
from npuc.hardware.operations import BRICK, Compute, Kind, WeightFormat
from npuc.hardware.u85 import blocks
from npuc.hardware.u85.weights import fast_bits, is_sparse
from npuc.targets import Target

# Larger blocks than this gain nothing, and only lengthen the search.
_LARGEST_TRIED = Box(32, 128, 256)
# A weight order is worth a search of its own if the MAC array takes at most this much longer with it.
_CLOSE = 1.1
# The fast format is tried where decoding the weights once takes this share of the time to multiply.
_DECODE_SHARE = 0.4


class U85Tuner(Tuner):
    npu: U85Npu
    order_follows_stride = True

    def __init__(self, target: Target) -> None:
        self.npu = U85_NPUS[target.accelerator]
        deepest = max(block.depth for block in self.npu.micro_blocks)
        super().__init__(target, CostModel(target), U85Compressor(self.npu), max(deepest, BRICK))
        self._tallest: dict[tuple[object, ...], int] = {}
        self._formats = cache(_formats)

    def variants(self, setting: Setting, rows: int, channels: int) -> Iterable[Variant]:
        """The MAC array's time shows which are worth a search, and the decoders' whether to try fast ones."""
        layer = setting.layer
        places = {
            x.storage: place for x, place in zip((*layer.inputs, layer.output), setting.places, strict=True)
        }
        op = operation(layer, places, range(rows), range(channels), Variant())
        best: dict[bool, tuple[float, Variant]] = {}
        for variant, varied in self._candidates(layer, op):
            cycles = multiply_cycles(self.npu, varied)
            if variant.part_kernel not in best or cycles < best[variant.part_kernel][0]:
                best[variant.part_kernel] = cycles, variant
        fewest = min(cycles for cycles, _ in best.values())
        for cycles, variant in best.values():
            if cycles > _CLOSE * fewest:
                continue
            yield variant
            fast = variant.weight_format._replace(fast=True)
            if layer.kind is not Kind.CONV or fast not in self._formats(layer.weights):
                continue
            if (
                decode_cycles(self.npu, self._sample(setting, rows, channels, variant))
                > _DECODE_SHARE * cycles
            ):
                yield variant._replace(weight_format=fast)

    def _candidates(self, layer: Layer, op: Compute) -> Iterator[tuple[Variant, Compute]]:
        is_conv = layer.kind is Kind.CONV
        formats = [x for x in self._formats(layer.weights) if not x.fast] if is_conv else [WeightFormat()]
        for part_kernel in (False, True) if is_conv else (False,):
            for format in formats:
                varied = replace(op, kernel=replace(op.kernel, part_kernel=part_kernel), weight_format=format)
                for micro_block in blocks.micro_blocks(self.npu, varied):
                    each = replace(varied, micro_block=micro_block)
                    if self.fits(each, blocks.block_steps(each)):
                        yield Variant(part_kernel, micro_block, format), each

    def surcharge(self, op: Compute) -> float:
        """The variants differ in how many bytes have to be copied to SRAM first."""
        copied = sum(span.length for span in op.weights if span.region != Region.CONSTANTS)
        return copied / self.target.bytes_per_cycle(self.target.constants)

    def fits(self, op: Compute, block: Box) -> bool:
        """With room for the next block beside it."""
        return blocks.buffer_share(self.npu, op, block) <= 0.5 and blocks.fits_streams(self.npu, op, block)

    def sides(self, layer: Layer, op: Compute) -> Sides:
        """Those that divide the output most evenly."""
        steps, largest = blocks.block_steps(op), blocks.largest_block(self.npu, op)
        heights, widths, depths = (
            even_splits(size, step, max(min(most, tried), step))
            for size, step, most, tried in zip(op.shape, steps, largest, _LARGEST_TRIED, strict=True)
        )
        # Elements stream through whatever the block, and low ones let the next operation start sooner.
        return heights[-1:] if op.kind.is_elementwise else heights, widths, depths

    def fitting_height(self, layer: Layer, op: Compute, heights: list[int], width: int, depth: int) -> int:
        key = layer, op.kernel.part_kernel, op.micro_block, op.weight_format.sparse, width, depth
        if op.kind.is_elementwise or op.kind.is_resize:
            return heights[0] * self.fits(op, Box(heights[0], width, depth))
        if key not in self._tallest:
            # Asked of an input that has no end, the answer serves every piece of the layer.
            deep = op.ifm.shape.depth if op.kind.reads_depth else MAX_EXTENT
            general = replace(op, ifm=replace(op.ifm, shape=Box(MAX_EXTENT, MAX_EXTENT, deep)))
            tried = range(1, _LARGEST_TRIED.height + 1)
            self._tallest[key] = bisect_right(
                tried, False, key=lambda h: not self.fits(general, Box(h, width, depth))
            )
        return next((height for height in heights if height <= self._tallest[key]), 0)


def _formats(weights: Weights) -> list[WeightFormat]:
    """Those that can hold a convolution's weights."""
    values = weights.values
    sparsities = (False, True) if is_sparse(values) else (False,)
    plain = [WeightFormat(False, sparse) for sparse in sparsities]
    return plain + [WeightFormat(True, sparse) for sparse in sparsities if fast_bits(values, sparse)]
