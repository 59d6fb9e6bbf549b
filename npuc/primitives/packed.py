"""int8 convolutions with weights in the order in which a vector unit reads them: docs/internals/cpu.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from npuc.ir import Array, DType, Shape, TensorType, require
from npuc.primitives.base import Primitive
from npuc.primitives.fixedpoint import Rounding, Store
from npuc.primitives.products import Conv
from npuc.primitives.weight_types import least_zero_points
from npuc.primitives.window import Window

MAX_LANES = 16
_NIBBLE = 16


@dataclass(frozen=True)
class Layout:
    """Filters [outputs, depth] as [outputs / lanes, depth / run, lanes, run], filled up with zeros."""

    lanes: int
    run: int

    def shape(self, outputs: int, depth: int) -> Shape:
        require(0 < self.lanes <= MAX_LANES and self.run > 0, f"invalid {self}")
        return -(-outputs // self.lanes), -(-depth // self.run), self.lanes, self.run

    def pack(self, filters: Array) -> Array:
        outputs, depth = filters.shape
        blocks, runs, lanes, run = self.shape(outputs, depth)
        whole = np.pad(filters, [(0, blocks * lanes - outputs), (0, runs * run - depth)])
        return np.ascontiguousarray(whole.reshape(blocks, lanes, runs, run).swapaxes(1, 2))

    def unpack(self, packed: Array, outputs: int, depth: int) -> Array:
        return packed.swapaxes(1, 2).reshape(len(packed) * self.lanes, -1)[:outputs, :depth]


@dataclass(frozen=True)
class Packed:
    """What the packed primitives share. Each means the `Conv`, rounding twice, that `unpacked` describes.

    Operands: NHWC input; packed weights; [outputs / lanes, 3, lanes] of biases, multipliers and shifts.
    A bias includes what the input's zero point contributes, so padding reads as the zero point.
    A step has a scratch as its second output, which sets how much the kernel does at a time.
    """

    # Whether a byte holds two weights: that of a lane in its low nibble, and that of the lane half a block
    # on in its high one, which is signed. Then the scales have a fourth row, their zero points.
    nibbles: ClassVar[bool] = False

    window: Window
    zero_point: int
    store: Store
    outputs: int
    layout: Layout

    def filter_shape(self, channels: int) -> Shape:
        return *self.window.kernel, channels

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, weights, scales = inputs
        types = x.dtype, weights.dtype, self.store.dtype, scales.dtype
        require(types == (DType.INT8,) * 3 + (DType.INT32,), "a packed convolution works on int8")
        shape = self.window.output_shape(x.shape, self.outputs)
        depth = self.window.taps * self.filter_shape(x.shape[3])[2]
        blocks, runs, lanes, run = self.layout.shape(self.outputs, depth)
        packed = blocks, runs, lanes / (1 + self.nibbles), run
        fits = weights.shape == packed and scales.shape == (blocks, 3 + self.nibbles, lanes)
        require(fits, f"weights {list(weights.shape)} are not packed as {list(packed)}")
        return TensorType(DType.INT8, shape)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        x, weights, scales = inputs
        plain = Conv(self.window, self.zero_point, Rounding.DOUBLE, self.store)
        return plain.evaluate([x, *self.unpacked(weights, scales, x.shape[3])])

    def packed(self, weights: Array, bias: Array, multipliers: Array, shifts: Array) -> list[Array]:
        """From the constants of a `Conv` to its own."""
        filters = weights.reshape(self.outputs, -1)
        columns = np.stack([bias - self._offsets(filters), multipliers, shifts], 1).astype(np.int32)
        packed = [self.layout.pack(filters), Layout(self.layout.lanes, 1).pack(columns)[..., 0]]
        return _to_nibbles(*packed) if self.nibbles else packed

    def unpacked(self, weights: Array, scales: Array, channels: int) -> list[Array]:
        shape = self.filter_shape(channels)
        if self.nibbles:
            weights, scales = _from_nibbles(weights, scales)
        filters = self.layout.unpack(weights, self.outputs, self.window.taps * shape[2])
        bias, multipliers, shifts = self.layout.unpack(scales[..., None], self.outputs, 3).T
        return [filters.reshape(-1, *shape), bias + self._offsets(filters), multipliers, shifts]

    def _offsets(self, filters: Array) -> Array:
        return np.asarray(self.zero_point * filters.sum(1, dtype=np.int64))


@dataclass(frozen=True)
class PackedConv(Packed, Primitive):
    """Each filter reads every input channel. A dense layer is one with a 1x1 window."""

    name, code = "prim.packed_conv", 30


@dataclass(frozen=True)
class NibbleConv(Packed, Primitive):
    name, code, nibbles = "prim.nibble_conv", 80, True


class Depthwise(Packed):
    """Each filter reads its own input channel."""

    def filter_shape(self, channels: int) -> Shape:
        require(channels == self.outputs, f"{self.outputs} filters do not fit {channels} channels")
        return *self.window.kernel, 1


@dataclass(frozen=True)
class PackedDepthwise(Depthwise, Primitive):
    name, code = "prim.packed_depthwise", 31


@dataclass(frozen=True)
class NibbleDepthwise(Depthwise, Primitive):
    name, code, nibbles = "prim.nibble_depthwise", 81, True


def fits_nibbles(weights: Array) -> bool:
    zero_points = least_zero_points(weights)
    return bool(max((weights + zero_points).max(), zero_points.max()) < _NIBBLE)


def _to_nibbles(weights: Array, scales: Array) -> list[Array]:
    zero_points = -weights.astype(np.int32).min((1, 3), initial=0)
    zero_points[:, zero_points.shape[1] // 2 :] -= _NIBBLE // 2
    low, high = np.split(weights + zero_points[:, None, :, None], 2, axis=2)
    return [(high * _NIBBLE + low).astype(np.int8), np.concatenate([scales, zero_points[:, None]], 1)]


def _from_nibbles(weights: Array, scales: Array) -> tuple[Array, Array]:
    high, low = np.divmod(weights, _NIBBLE)
    return (np.concatenate([low, high], 2) - scales[:, 3, None, :, None]).astype(np.int8), scales[:, :3]
