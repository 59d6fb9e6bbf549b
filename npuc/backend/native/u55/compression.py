"""Each core has its own weights and scale records."""

from typing import NamedTuple

from npuc.backend.native.compression import STREAM_OVERHEAD, Compressor, Lengths
from npuc.backend.native.layers import Layer, Variant, Weights
from npuc.hardware.limits import ALIGNMENT, RECORD_BYTES
from npuc.hardware.npus import U55Npu, round_up
from npuc.hardware.operations import Kind
from npuc.hardware.u55.weights import encode_scales, encode_weights
from npuc.ir import Array


class _Format(NamedTuple):
    depthwise: bool
    part_kernel: bool
    input_size: int
    dilation: tuple[int, int]


class U55Compressor(Compressor[_Format]):
    def __init__(self, npu: U55Npu) -> None:
        super().__init__()
        self._npu = npu

    def estimate(self, layer: Layer, channels: int, variant: Variant) -> Lengths:
        cores = self._npu.cores
        share = -(-channels // cores)
        if layer.stream_block_depth:
            return Lengths((round_up(share * RECORD_BYTES, ALIGNMENT),) * cores)
        weights = int(self._rates(layer.weights, self.encoding(layer, variant)) * share) + STREAM_OVERHEAD
        return Lengths(*((round_up(size, ALIGNMENT),) * cores for size in (share * RECORD_BYTES, weights)))

    def encoding(self, layer: Layer, variant: Variant) -> _Format:
        dilation = layer.kernel.dilation_y, layer.kernel.dilation_x
        return _Format(
            layer.kind is Kind.DEPTHWISE, variant.part_kernel, layer.inputs[0].element.size, dilation
        )

    def encode_scales(self, weights: Weights, encoding: _Format) -> tuple[bytes, ...]:
        return encode_scales(self._npu, weights.biases, weights.multipliers, weights.shifts)

    def encode_weights(self, values: Array, encoding: _Format, block_depth: int) -> tuple[bytes, ...]:
        if not values.size:
            return ()
        return encode_weights(self._npu, values, block_depth=block_depth, **encoding._asdict())
