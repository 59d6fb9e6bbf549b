"""Weight streams and scale records: what each core reads for a convolution, and the way back.

With several cores, core k takes the output channels k, k + cores, and so on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ethosu import mlw_codec
from numpy.typing import ArrayLike, NDArray

from npuc.hardware.decompressor import Decompressor
from npuc.hardware.limits import ALIGNMENT, MAX_WEIGHT, RECORD_BYTES, SUB_KERNEL
from npuc.hardware.npus import StreamError, U55Npu, round_up

Integers = NDArray[np.integer[Any]]

INPUT_GROUP = 8


@dataclass(frozen=True)
class _Order:
    """The order in which one core takes weights of shape [outputs, rows, columns, inputs]."""

    output_block: int
    output_group: int
    input_block: int
    input_group: int
    sub_kernel: tuple[int, int]
    tap_multiple: int
    part_kernel: bool

    def length(self, shape: Sequence[int]) -> int:
        """With the padding."""
        outputs, rows, columns, inputs = shape
        blocks, left_over = divmod(outputs, self.output_block)
        group = self.output_group
        outputs = blocks * round_up(self.output_block, group) + round_up(left_over, group)
        taps = sum(
            round_up(len(range(rows)[y]) * len(range(columns)[x]), self.tap_multiple)
            for y, x in self._sub_kernels(rows, columns)
        )
        return outputs * taps * round_up(inputs, self._input_multiple)

    def flatten(self, weights: Integers) -> Integers:
        """Padding is 0."""
        runs = []
        for outputs in _blocks(weights, 0, self.output_block, self.output_group):
            parts = _blocks(outputs, 4, self.input_block, self._input_multiple)
            runs.append(np.concatenate([self._flatten_blocks(part) for part in parts], axis=1).ravel())
        return np.concatenate(runs)

    def _flatten_blocks(self, blocks: Integers) -> Integers:
        """From [output blocks, outputs, rows, columns, input blocks, inputs] to a row per output block."""
        count, outputs, rows, columns, passes, inputs = blocks.shape
        # Part-kernel order takes each group of inputs through all taps; depth-first does the reverse.
        axes = (0, 4, 5, 1, 3, 2, 6) if self.part_kernel else (0, 4, 1, 3, 5, 2, 6)
        pieces = []
        for y, x in self._sub_kernels(rows, columns):
            taps = _padded(
                blocks[:, :, y, x].reshape(count, outputs, -1, passes, inputs), 2, self.tap_multiple
            )
            grouped = taps.reshape(
                count, -1, self.output_group, *taps.shape[2:4], inputs // self.input_group, self.input_group
            )
            pieces.append(grouped.transpose(axes).reshape(count, passes, -1))
        return np.concatenate(pieces, axis=2).reshape(count, -1)

    def _sub_kernels(self, rows: int, columns: int) -> Iterator[tuple[slice, slice]]:
        height, width = self.sub_kernel
        for y in range(0, rows, height):
            for x in range(0, columns, width):
                yield slice(y, y + height), slice(x, x + width)

    @property
    def _input_multiple(self) -> int:
        return self.input_group if self.part_kernel else self.input_block


def held_inputs(input_size: int) -> int:
    """How many input channels the depth-first order takes at a time."""
    return 32 // input_size


def _orders(
    npu: U55Npu,
    depthwise: bool,
    block_depth: int,
    part_kernel: bool,
    input_size: int,
    dilation: tuple[int, int],
) -> list[_Order]:
    if block_depth < npu.cores:
        raise StreamError(f"a block depth of {block_depth} leaves a core without channels")
    if depthwise:
        input_block, input_group, tap_multiple = 1, 1, 4
    elif part_kernel:
        input_block, input_group, tap_multiple = 16, INPUT_GROUP, 4 if input_size == 1 else 2
    else:
        input_block, input_group, tap_multiple = held_inputs(input_size), INPUT_GROUP, 1
    sub_kernel = SUB_KERNEL // dilation[0], SUB_KERNEL // dilation[1]
    depths = (len(range(core, block_depth, npu.cores)) for core in range(npu.cores))
    return [
        _Order(depth, npu.micro_block.depth, input_block, input_group, sub_kernel, tap_multiple, part_kernel)
        for depth in depths
    ]


def _blocks(array: Integers, axis: int, size: int, multiple: int) -> Iterator[Integers]:
    """Splits an axis in two: first into its whole blocks, then into one block of what is left, padded."""
    length = array.shape[axis]
    for part in np.split(array, [length - length % size], axis):
        if part.size:
            shape = (*part.shape[:axis], -1, min(size, part.shape[axis]), *part.shape[axis + 1 :])
            yield _padded(part.reshape(shape), axis + 1, multiple)


def _padded(array: Integers, axis: int, multiple: int) -> Integers:
    if not (missing := -array.shape[axis] % multiple):
        return array
    zeros = np.zeros((*array.shape[:axis], missing, *array.shape[axis + 1 :]), array.dtype)
    return np.concatenate([array, zeros], axis)


def encode_weights(
    npu: U55Npu,
    weights: Integers,
    *,
    depthwise: bool,
    block_depth: int,
    part_kernel: bool,
    input_size: int,
    dilation: tuple[int, int],
) -> tuple[bytes, ...]:
    """A stream for each core, from weights [outputs, rows, columns, inputs] without a zero point.

    Depthwise weights have one input. A core without channels gets an empty stream.
    """
    if weights.min() < -MAX_WEIGHT or weights.max() > MAX_WEIGHT:
        raise StreamError(f"weights have to lie between {-MAX_WEIGHT} and {MAX_WEIGHT}")
    if depthwise and weights.shape[3] != 1:
        raise StreamError(f"depthwise weights have one input, not {weights.shape[3]}")
    orders = _orders(npu, depthwise, block_depth, part_kernel, input_size, dilation)
    shares = (weights[core :: npu.cores].astype(np.int16) for core in range(npu.cores))
    return tuple(
        bytes(mlw_codec.encode(order.flatten(share).tolist())) if share.size else b""
        for order, share in zip(orders, shares, strict=True)
    )


def decode_weights(
    npu: U55Npu,
    streams: Sequence[bytes],
    shape: tuple[int, int, int, int],
    *,
    depthwise: bool,
    block_depth: int,
    part_kernel: bool,
    input_size: int,
    dilation: tuple[int, int],
    decompressor: Decompressor,
) -> NDArray[np.int16]:
    """The inverse of `encode_weights`. Raises StreamError unless the streams hold just such weights."""
    orders = _orders(npu, depthwise, block_depth, part_kernel, input_size, dilation)
    shares = []
    for core, (order, stream) in enumerate(zip(orders, streams, strict=True)):
        if outputs := len(range(core, shape[0], npu.cores)):
            shares.append(_unflatten(order, decompressor.decompress(stream), (outputs, *shape[1:])))
    weights = np.empty(shape, np.int16)
    for core, share in enumerate(shares):
        weights[core :: npu.cores] = share
    return weights


def _unflatten(order: _Order, values: Integers, shape: tuple[int, ...]) -> Integers:
    if len(values) != order.length(shape):
        raise StreamError(f"its weight stream holds {len(values)} weights, not {order.length(shape)}")
    # Numbering the weights from 1 shows where each one goes, and leaves 0 for the padding.
    weights = np.zeros(1 + np.prod(shape), np.int16)
    numbers = order.flatten(np.arange(1, len(weights), dtype=np.int32).reshape(shape))
    if values[numbers == 0].any():
        raise StreamError("its weight stream has weights where there should be padding")
    weights[numbers] = values
    return weights[1:].reshape(shape)


def encode_scales(
    npu: U55Npu, biases: ArrayLike, multipliers: ArrayLike, shifts: ArrayLike
) -> tuple[bytes, ...]:
    """Each core's records: a 40-bit bias, a 32-bit multiplier and a 6-bit shift for each of its channels."""
    columns = np.broadcast_arrays(*(np.asarray(x, np.int64) for x in (biases, multipliers, shifts)))
    limits = (("bias", -(2**39), 2**39, 5), ("multiplier", 0, 2**32, 4), ("shift", 0, 64, 1))
    fields = []
    for column, (name, low, end, size) in zip(columns, limits, strict=True):
        if column.min() < low or column.max() >= end:
            raise StreamError(f"a {name} has to lie between {low} and {end - 1}")
        fields.append(column.astype("<i8").reshape(-1, 1).view(np.uint8)[:, :size])
    records = np.concatenate(fields, axis=1)
    shares = (records[core :: npu.cores].tobytes() for core in range(npu.cores))
    return tuple(share.ljust(round_up(len(share), ALIGNMENT), b"\0") for share in shares)


def decode_scales(
    npu: U55Npu, streams: Sequence[bytes], channels: int
) -> tuple[Integers, Integers, Integers]:
    """The biases, multipliers and shifts, as int64."""
    records = np.empty((channels, RECORD_BYTES), np.int64)
    for core, stream in enumerate(streams):
        share = records[core :: npu.cores]
        if len(stream) < share.size:
            raise StreamError(
                f"its scale records take {len(stream)} bytes, too few for {len(share)} channels"
            )
        share[:] = np.frombuffer(stream, np.uint8, share.size).reshape(share.shape)
    if records[:, 9].max() >= 64:
        raise StreamError("one of its scale records has a shift of more than 6 bits")
    places = 256 ** np.arange(5, dtype=np.int64)
    biases = records[:, :5] @ places
    return biases - (biases >> 39 << 40), records[:, 5:9] @ places[:4], records[:, 9].copy()
