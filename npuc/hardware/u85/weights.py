"""A U85's weight streams and scale records, and the way back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ethosu import mlw_codec

from npuc.hardware.decompressor import Decompressor
from npuc.hardware.limits import MAX_WEIGHT, RECORD_BYTES, SUB_KERNEL
from npuc.hardware.npus import StreamError, U85Npu, round_up
from npuc.hardware.operations import BRICK, Compute, Kernel, Kind, WeightFormat
from npuc.hardware.u85.blocks import pass_depth
from npuc.hardware.u85.limits import BIAS_BITS, MULTIPLIER_BITS
from npuc.ir import Array

# The decoders take turns of this many output channels.
_TURN = 4
# The fast format's header, to a multiple of which the whole stream is padded.
_FAST_HEADER = 32
_RAW, _TWO_BITS, _OFFSET_BIT, _PALETTE_BIT = 1, 2, 104, 112
_PALETTE = 16


class WeightOrder(NamedTuple):
    """The order in which the decoders give out weights of shape [outputs, rows, columns, inputs]."""

    decoders: int
    kernel: Kernel
    format: WeightFormat
    # In output channels.
    block: int
    group: int
    # In input channels: a pass has parts, and a part has runs.
    depth: int
    part: int
    run: int
    # Taps come in sets of this many, each followed by `gap` empty ones.
    tap_set: int
    gap: int

    @staticmethod
    def of(npu: U85Npu, op: Compute) -> "WeightOrder":
        size, sparse = op.ifm.element.size, op.weight_format.sparse
        common = npu.decoders, op.kernel, op.weight_format, op.block.depth, op.micro_block.depth
        if op.kind is Kind.DEPTHWISE:
            gap = 0 if size == 1 and npu.macs <= 256 else 2 if npu.macs <= 512 else 6
            return WeightOrder(*common, 1, 1, 1, 10, gap)
        depth, run = pass_depth(npu, op), 16 if sparse else 8
        if not op.kernel.part_kernel:
            return WeightOrder(*common, depth, depth, run, 1, 0)
        return WeightOrder(*common, depth, 16 if sparse else 16 // size, run, 10 if sparse else 5 * size, 0)

    def length(self, outputs: int, inputs: int) -> int:
        """With the padding, for all decoders."""
        taps = sum(map(len, self._taps()))
        return round_up(outputs, self.group) * taps * round_up(inputs, self.part)

    def flatten(self, weights: Array) -> list[Array]:
        """A list for each stream. Padding is 0."""
        outputs, rows, columns, inputs = weights.shape
        if self.block < outputs and self.block % self.group:
            raise StreamError(f"its block depth of {self.block} is no multiple of {self.group}")
        # The tap after the last one is the empty one.
        shape = round_up(outputs, self.group), rows * columns + 1, round_up(inputs, self.part)
        padded = np.zeros(shape, weights.dtype)
        padded[:outputs, :-1, :inputs] = weights.reshape(outputs, -1, inputs)
        split = padded.reshape(
            -1, self.group, shape[1], shape[2] // self.part, self.part // self.run, self.run
        )
        # Each is [parts, groups, taps, runs, outputs of a group, inputs of a run].
        pieces = [split[:, :, taps].transpose(3, 0, 2, 4, 1, 5) for taps in self._taps()]
        groups, parts = -(-self.block // self.group), self.depth // self.part
        passes = range(0, split.shape[3], parts)
        lines = [
            piece[first : first + parts, start : start + groups].ravel()
            for number, start in enumerate(range(0, len(split), groups))
            for first in passes[:: -1 if number % 2 else 1]
            for piece in pieces
        ]
        turns = np.concatenate(lines).reshape(-1, self.decoders, _TURN * self.run)
        shares = [turns[:, decoder].ravel() for decoder in range(self.decoders)]
        if not self.format.fast:
            return shares
        turn = self.group * self.part * self.tap_set // self.decoders
        return [np.stack([share.reshape(-1, turn) for share in shares], 1).ravel()]

    def _taps(self) -> list[list[int]]:
        """For each piece of the kernel, its taps by their row-major numbers, with -1 for an empty one."""
        kernel, (rows, columns) = self.kernel, self.kernel.taps
        tall, wide = SUB_KERNEL // kernel.dilation_y, SUB_KERNEL // kernel.dilation_x
        down, across = (kernel.stride_y, kernel.stride_x) if self.tap_set > 1 else (1, 1)
        pieces = []
        for left in range(0, columns, wide):
            for top in range(0, rows, tall):
                ys, xs = range(rows)[top : top + tall], range(columns)[left : left + wide]
                taps = [
                    y * columns + x
                    for i in range(down)
                    for j in range(across)
                    for line, y in enumerate(ys[i::down])
                    for x in xs[j::across][:: -1 if line % 2 else 1]
                ]
                sets = (taps[first : first + self.tap_set] for first in range(0, len(taps), self.tap_set))
                size = self.tap_set + self.gap
                pieces.append([tap for each in sets for tap in each + [-1] * (size - len(each))])
        return pieces


def is_sparse(weights: Array) -> bool:
    """Whether every four input channels have at most two weights, and those fit 8 bits."""
    fours = np.add.reduceat(weights != 0, np.arange(0, weights.shape[3], 4), axis=3, dtype=np.int8)
    return bool(fours.max() <= 2 and max(-int(weights.min()), weights.max()) <= 127)


def fast_bits(weights: Array, sparse: bool) -> int | None:
    """What a weight takes in the fast format; None if that cannot hold these."""
    low, high = min(int(weights.min()), 0), max(int(weights.max()), 0)
    present = np.zeros(high - low + 1, bool)
    present[weights.ravel().astype(np.int16) - low] = present[-low] = True
    if (count := present.sum()) <= _PALETTE and not sparse:
        return 2 if count <= 4 else 4
    return 8 if high - low < 256 else None


def encode_weights(order: WeightOrder, weights: Array) -> tuple[bytes, ...]:
    """The streams for weights without a zero point. Depthwise weights have one input."""
    if weights.min() < -MAX_WEIGHT or weights.max() > MAX_WEIGHT:
        raise StreamError(f"weights have to lie between {-MAX_WEIGHT} and {MAX_WEIGHT}")
    shares = order.flatten(weights.astype(np.int16))
    if order.format.fast:
        return (_pack(shares[0], order.format.sparse),)
    return tuple(bytes(mlw_codec.encode(share.tolist())) for share in shares)


def decode_weights(
    order: WeightOrder, streams: Sequence[bytes], shape: tuple[int, ...], decompressor: Decompressor
) -> Array:
    """The inverse of `encode_weights`. Raises StreamError unless the streams hold just such weights."""
    length = order.length(shape[0], shape[3]) // len(streams)
    shares = [_unpack(x, length) if order.format.fast else decompressor.decompress(x) for x in streams]
    if wrong := [len(share) for share in shares if len(share) != length]:
        raise StreamError(f"its weight stream holds {wrong[0]} weights, not {length}")
    # Numbering the weights from 1 shows where each one goes, and leaves 0 for the padding.
    weights = np.zeros(1 + np.prod(shape), np.int16)
    numbered = order.flatten(np.arange(1, len(weights), dtype=np.int32).reshape(shape))
    for numbers, values in zip(numbered, shares, strict=True):
        if values[numbers == 0].any():
            raise StreamError("its weight stream has weights where there should be padding")
        weights[numbers] = values
    weights = weights[1:].reshape(shape)
    if order.format.sparse and not is_sparse(weights):
        raise StreamError("its weights are declared sparse, and are not")
    return weights


def _pack(values: Array, sparse: bool) -> bytes:
    bits = fast_bits(values, sparse)
    if bits is None:
        raise StreamError("the fast format holds no weights that span more than 8 bits")
    if bits == 8:
        offset = max(-128 - int(values.min()), 0) + min(127 - int(values.max()), 0)
        header, body = _RAW | offset % 256 << _OFFSET_BIT, (values + offset).astype(np.int8)
    else:
        palette, indices = np.unique(values, return_inverse=True)
        entries = (abs(value) << 1 | (value < 0) for value in palette.tolist())
        header = _TWO_BITS * (bits == 2) | sum(x << _PALETTE_BIT + 9 * i for i, x in enumerate(entries))
        body = (indices.reshape(-1, 8 // bits) << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
    stream = header.to_bytes(_FAST_HEADER, "little") + body.tobytes()
    return stream.ljust(round_up(len(stream), _FAST_HEADER), b"\0")


def _unpack(stream: bytes, count: int) -> Array:
    header, body = int.from_bytes(stream[:_FAST_HEADER], "little"), stream[_FAST_HEADER:]
    bits = 8 if header & _RAW else 2 if header & _TWO_BITS else 4
    if len(body) != round_up(count * bits // 8, _FAST_HEADER):
        raise StreamError(f"its weight stream holds {len(body) * 8 // bits} weights, not {count}")
    if bits == 8:
        offset = np.frombuffer(stream, np.int8)[_OFFSET_BIT // 8]
        return np.asarray(np.frombuffer(body, np.int8)[:count].astype(np.int16) - offset)
    entries = [header >> _PALETTE_BIT + 9 * i & 511 for i in range(_PALETTE)]
    palette = np.array([-(x >> 1) if x & 1 else x >> 1 for x in entries], np.int16)
    indices = np.frombuffer(body, np.uint8)[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
    return np.asarray(palette[indices.ravel()[:count]])


def record_bytes(channels: int, group: int = BRICK) -> int:
    """Records are padded to whole bricks, and to whole groups of output channels."""
    return round_up(channels, max(group, BRICK)) * RECORD_BYTES


def encode_scales(wide: bool, biases: Array, multipliers: Array, shifts: Array) -> bytes:
    """A record for each channel. With `wide` accumulators, the bias takes two bytes from the multiplier."""
    size, half = BIAS_BITS[wide] // 8, 2 ** (BIAS_BITS[wide] - 1)
    fields = (
        ("bias", biases, -half, half, size),
        ("multiplier", multipliers, 0, 2 ** MULTIPLIER_BITS[wide], 8 - size),
        ("shift", shifts, 0, 64, 2),
    )
    columns = []
    for name, values, low, end, length in fields:
        if values.min() < low or values.max() >= end:
            raise StreamError(f"a {name} has to lie between {low} and {end - 1}")
        columns.append(values.astype("<i8").reshape(-1, 1).view(np.uint8)[:, :length])
    return np.concatenate(columns, axis=1).tobytes().ljust(record_bytes(len(biases)), b"\0")


def decode_scales(wide: bool, stream: bytes, channels: int) -> tuple[Array, Array, Array]:
    """The biases, multipliers and shifts, as int64."""
    if len(stream) < channels * RECORD_BYTES:
        raise StreamError(f"its scale records take {len(stream)} bytes, too few for {channels} channels")
    records = np.frombuffer(stream, np.uint8, channels * RECORD_BYTES).reshape(channels, -1).astype(np.int64)
    bits, places = BIAS_BITS[wide], 256 ** np.arange(6, dtype=np.int64)
    size = bits // 8
    biases, multipliers = records[:, :size] @ places[:size], records[:, size:8] @ places[: 8 - size]
    if records[:, 8].max() >= 64 or records[:, 9].any() or multipliers.max() >> MULTIPLIER_BITS[wide]:
        raise StreamError("one of its scale records has a reserved bit set")
    return biases - (biases >> bits - 1 << bits), multipliers, records[:, 8].copy()
