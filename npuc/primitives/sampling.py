"""Primitives that interpolate."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from npuc.errors import InputError
from npuc.ir import Array, DType, Shape, TensorType, require
from npuc.primitives.base import Primitive, require_integers
from npuc.primitives.fixedpoint import Scale, Store, divide_half_away

Interpolation = Literal["nearest", "linear", "cubic"]
Border = Literal["zeros", "border", "reflection"]

CUBIC_SLOPE = -0.75


@dataclass(frozen=True)
class Resample(Primitive):
    """Each pixel is a weighted sum of a rectangle of input pixels.

    Operands: NHWC input; then for rows and again for columns, the first input that each output reads, and
    weights [outputs, taps]. A sum is divided by `divisor`, with ties away from zero, and then rescaled.
    """

    name, code = "prim.resample", 20

    zero_point: int
    divisor: int
    scale: Scale
    store: Store

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        require_integers(inputs)
        x, tops, down, lefts, across = inputs
        require(x.rank == 4 and self.divisor > 0, f"cannot resample {x} and divide by {self.divisor}")
        for size, firsts, weights in ((x.shape[1], tops, down), (x.shape[2], lefts, across)):
            fits = weights.rank == 2 and firsts.shape == weights.shape[:1] and weights.shape[1] <= size
            require(fits, f"taps {firsts} and {weights} do not fit an axis of {size}")
        return TensorType(self.store.dtype, (x.shape[0], tops.size, lefts.size, x.shape[3]))

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        x, tops, down, lefts, across = inputs
        for size, firsts, weights in ((x.shape[1], tops, down), (x.shape[2], lefts, across)):
            if firsts.min() < 0 or firsts.max() > size - weights.shape[1]:
                raise InputError(
                    "The artifact is damaged: a resize reads beyond its input. Compile it again."
                )
        sums = blend(blend(np.subtract(x, self.zero_point, dtype=np.int64), 1, tops, down), 2, lefts, across)
        return self.store.apply(self.scale.apply(divide_half_away(sums, self.divisor)))


@dataclass(frozen=True)
class FloatBilinear(Primitive):
    """Resizes unsigned NHWC pixels in single precision, product by product as LiteRT does.

    Operands: the input, and the places of the result's rows and columns in it.
    """

    name, code = "prim.float_bilinear", 21

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, rows, columns = inputs
        require(x.dtype is DType.UINT8 and x.rank == 4, f"{x} is not an image of uint8")
        require(rows.dtype is columns.dtype is DType.FLOAT32, "places have to be float32")
        return TensorType(x.dtype, (x.shape[0], rows.size, columns.size, x.shape[3]))

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        x, rows, columns = inputs
        total = np.zeros((), np.float32)
        for (j, across), (i, down) in itertools.product(_pair(columns, x.shape[2]), _pair(rows, x.shape[1])):
            total = total + x[:, i][:, :, j] * down[:, None, None] * across[:, None]
        return (total + np.float32(0.5)).astype(x.dtype)


@dataclass(frozen=True)
class SampleGrid(Primitive):
    """Reads floats [batch, ..., channels] at points [batch, ..., coordinates].

    Coordinates run from -1 to 1, and the first is for the last spatial axis.
    """

    name, code = "prim.sample_grid", 22

    interpolation: Interpolation
    border: Border
    align_corners: bool

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, grid = inputs
        require(x.dtype is grid.dtype is DType.FLOAT32, "a grid is sampled in float32")
        return TensorType(x.dtype, sampled_shape(x.shape, grid.shape))

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        x, grid = inputs
        images = np.arange(len(x)).reshape(-1, *(1,) * (grid.ndim - 2))
        taps = [self._taps(grid[..., -1 - axis], size) for axis, size in enumerate(x.shape[1:-1])]
        total = np.zeros((*grid.shape[:-1], x.shape[-1]), x.dtype)
        for corner in itertools.product(*taps):
            indices, weights = zip(*corner, strict=True)
            total += x[(images, *indices)] * np.prod(weights, axis=0)[..., None]
        return total

    def _taps(self, coordinates: Array, size: int) -> list[tuple[Array, Array]]:
        low, high = (0.0, size - 1.0) if self.align_corners else (-0.5, size - 0.5)
        # Beyond 2**24, single precision cannot tell one pixel from the next.
        places = np.clip(np.nan_to_num((coordinates + 1) / 2 * (high - low) + low), -(2**24), 2**24)
        if self.interpolation == "nearest":
            places = _reflected(places, low, high) if self.border == "reflection" else places
            taps = [(np.rint(places), np.ones_like(places))]
        else:
            reach, weigh = (1, linear_weights) if self.interpolation == "linear" else (2, cubic_weights)
            pixels = [np.floor(places) + offset for offset in range(1 - reach, 1 + reach)]
            taps = [(pixel, weigh(pixel - places)) for pixel in pixels]
        if self.border == "reflection":
            taps = [(_reflected(pixel, low, high), weight) for pixel, weight in taps]
        elif self.border == "zeros":
            taps = [(pixel, weight * ((pixel >= 0) & (pixel < size))) for pixel, weight in taps]
        return [(np.clip(pixel, 0, size - 1).astype(np.intp), weight) for pixel, weight in taps]


def sampled_shape(x: Shape, grid: Shape) -> Shape:
    fits = len(x) == len(grid) > 2 and x[0] == grid[0] and grid[-1] == len(x) - 2
    require(fits, f"a grid {list(grid)} does not fit {list(x)}")
    return (*grid[:-1], x[-1])


def blend(x: Array, axis: int, firsts: Array, weights: Array) -> Array:
    """Along an axis, result[i] = the sum over j of x[firsts[i] + j] * weights[i, j]."""
    shape = (-1, *(1,) * (x.ndim - 1 - axis))
    return np.asarray(sum(x.take(firsts + j, axis) * tap.reshape(shape) for j, tap in enumerate(weights.T)))


def linear_weights(distances: Array) -> Array:
    return np.asarray(np.maximum(1 - np.abs(distances), 0))


def cubic_weights(distances: Array, slope: float = CUBIC_SLOPE) -> Array:
    """Keys' kernel, which has this slope at a distance of 1."""
    d = np.minimum(np.abs(distances), 2)
    near, far = (d - 1) * ((slope + 2) * d * d - d - 1), slope * (d - 1) * (d - 2) ** 2
    return np.asarray(np.where(d <= 1, near, far))


def _pair(places: Array, size: int) -> list[tuple[Array, Array]]:
    """The pixels on either side of each place, with their weights."""
    below, above = (np.clip(pixel, 0, size - 1) for pixel in (np.floor(places), np.ceil(places)))
    return [(below.astype(np.intp), 1 - (places - below)), (above.astype(np.intp), places - below)]


def _reflected(places: Array, low: float, high: float) -> Array:
    span = high - low
    return np.asarray(high - np.abs((places - low) % (2 * span) - span) if span else 0 * places)
