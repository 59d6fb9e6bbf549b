"""Primitives whose addresses or results are indices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npuc.errors import InputError
from npuc.ir import Array, DType, MultiResult, Shape, TensorType, require
from npuc.primitives import shapes
from npuc.primitives.base import Primitive

INDEX_TYPES = (DType.INT32, DType.INT64)


@dataclass(frozen=True)
class Gather(Primitive):
    """result[b, m, :] = data[b, *indices[b, m], :]

    Operands: data [batches, n1, ..., nk, depth]; indices [batches or 1, count, k].
    With `from_end`, -1 is the last index of an axis. An index out of range stops the program.
    """

    name, code = "prim.gather", 23

    from_end: bool

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        data, indices = inputs
        require(indices.dtype in INDEX_TYPES and not indices.quant, f"{indices} cannot be indices")
        fits = indices.rank == 3 and data.rank == indices.shape[2] + 2
        require(fits and indices.shape[0] in (1, data.shape[0]), f"indices {indices} do not fit {data}")
        return TensorType(data.dtype, (data.shape[0], indices.shape[1], data.shape[-1]))

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        data, indices = inputs
        coordinates = _coordinates(indices, data.shape[1:-1], self.from_end)
        return np.asarray(data[np.arange(len(data))[:, None], *coordinates])


@dataclass(frozen=True)
class Scatter(Primitive):
    """The data, with data[b, *indices[b, m], :] = updates[b, m, :]. Of two updates to a row, the later stays.

    Operands: data, whose axes before `axis` count as the batches b; indices [lists, count, k]; updates of any
    shape. Each list serves an equal share of the batches. An index out of range stops the program before
    anything is written.
    """

    name, code = "prim.scatter", 64
    in_place = True

    axis: int
    from_end: bool

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        data, indices, updates = inputs
        require(indices.dtype in INDEX_TYPES and not indices.quant, f"{indices} cannot be indices")
        fits = indices.rank == 3 and 0 <= self.axis <= data.rank - indices.shape[2]
        require(fits, f"indices {indices} do not fit {data}")
        (lists, count, axes), batches = indices.shape, math.prod(data.shape[: self.axis])
        size = batches * count * math.prod(data.shape[self.axis + axes :])
        fits = updates.dtype is data.dtype and updates.size == size and lists > 0 and batches % lists == 0
        require(fits, f"updates {updates} at {indices} do not fit {data}")
        return TensorType(data.dtype, data.shape)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        data, indices, updates = inputs
        (lists, count, axes), batches = indices.shape, math.prod(data.shape[: self.axis])
        sizes = data.shape[self.axis : self.axis + axes]
        coordinates = _coordinates(indices, sizes, self.from_end).repeat(batches // lists, 1)
        written = np.array(data, order="C").reshape(batches, *sizes, -1)
        written[np.arange(batches)[:, None], *coordinates] = updates.reshape(batches, count, -1)
        return written.reshape(data.shape)


def _coordinates(indices: Array, sizes: Shape, from_end: bool) -> Array:
    """[k, lists, count], once each is known to be in range."""
    coordinates = np.moveaxis(indices, 2, 0)
    for index, size in zip(coordinates, sizes, strict=True):
        if (outside := index[(index < -size * from_end) | (index >= size)]).size:
            raise index_error(int(outside[0]), size)
    return coordinates


def index_error(index: int, size: int) -> InputError:
    return InputError(
        f"The index {index} is out of range: it selects among {size} entries. "
        "Check the model's integer inputs."
    )


@dataclass(frozen=True)
class CheckIndices(MultiResult, Primitive):
    """Stops the program unless each element is within its bounds. They are one pair for all, or one each.

    It has no result, and is no node: the linker puts it before an NPU's gathers and scatters.
    """

    name, code = "prim.check_indices", 67

    lows: Shape
    highs: Shape

    def result_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        fits = len(inputs) == 1 and inputs[0].dtype is DType.INT32
        require(fits and len(self.lows) == len(self.highs) in (1, inputs[0].size), "its bounds do not fit")
        return ()

    def evaluate_results(self, inputs: Sequence[Array]) -> Sequence[Array]:
        values, lows, highs = np.broadcast_arrays(inputs[0].ravel(), self.lows, self.highs)
        for at in np.flatnonzero((values < lows) | (values > highs)):
            raise InputError(
                f"The index {values[at]} is out of range: the model takes {lows[at]} to {highs[at]}. "
                "Check the model's integer inputs."
            )
        return ()


def unchecked_warning(runtime: str, inputs: Sequence[str]) -> str:
    """For a file that has to leave those checks out."""
    return (
        f"Under {runtime}, nothing checks the indices in {', '.join(inputs)}, and one out of range makes the "
        "NPU touch other memory. Check them before each call, or deploy with 'npuc export --format c'."
    )


@dataclass(frozen=True)
class ArgExtreme(Primitive):
    """Where along an axis the `largest` or else the smallest value is: the `last` of equals, or the first."""

    name, code = "prim.arg_extreme", 24

    axis: int
    largest: bool
    last: bool
    dtype: DType

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        require(self.dtype in INDEX_TYPES, f"indices cannot be {self.dtype}")
        return TensorType(self.dtype, shapes.reduced(x.shape, (self.axis,)))

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        x = np.flip(inputs[0], self.axis) if self.last else inputs[0]
        found = (x.argmax if self.largest else x.argmin)(self.axis, keepdims=True)
        return np.asarray(x.shape[self.axis] - 1 - found if self.last else found, self.dtype.numpy)
