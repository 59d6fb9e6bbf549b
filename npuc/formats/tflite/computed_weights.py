"""Dense layers and convolutions whose weights or bias are computed at run time, as matrix products."""

import math
from dataclasses import replace

import numpy as np

from npuc import ops
from npuc.formats.tflite.call import Call
from npuc.formats.tflite.source import Unsupported
from npuc.formats.tflite.weights import unless_hybrid
from npuc.ir import DType, Node, Quant, require
from npuc.ops import Window, reshape, transpose
from npuc.ops.composed.picking import broadcast, flip, sliced

# A 64-bit bias is written in these units, with digits of 8 bits. The first is used as often as it takes.
_BIAS_UNITS, _LARGEST_DIGIT = (2**14, 2**7, 1), 127
# A bias beyond this would take over a thousand digits.
_LARGEST_BIAS = 2**31


def has_computed_weights(call: Call) -> bool:
    return not all(x is None or x.is_constant for x in (call.input(1), call.optional(2)))


def dense(call: Call, x: Node) -> Node:
    weights = unless_hybrid(call, call.input(1))
    rows = reshape(call.b, x, (x.type.size // weights.shape[1], weights.shape[1]))
    return reshape(call.b, _products(call, rows, weights), (*x.shape[:-1], weights.shape[0]))


def transposed_convolution(call: Call, weights: Node, window: Window) -> Node:
    """A plain one with the kernel turned round, on the input with zeros between its positions."""
    b, x, pads = call.b, call.input(), []
    for axis, stride, taps in zip((1, 2), window.strides, window.kernel, strict=True):
        outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        apart = reshape(b, x, (math.prod(outer), size, 1, math.prod(inner)))
        apart = b.add(ops.Pad((0,) * 4, (0, 0, stride - 1, 0)), apart)
        x = reshape(b, apart, (*outer, size * stride, *inner))
        before, after = taps - 1 - window.pads[axis - 1], taps - stride - window.pads[axis + 1]
        x = sliced(b, x, {axis: range(max(-before, 0), size * stride + min(after, 0))})
        pads.append((max(before, 0), max(after, 0)))
    (top, bottom), (left, right) = pads
    plain = replace(window, strides=(1, 1), pads=(top, left, bottom, right))
    return convolution(call, x, flip(b, weights, (1, 2)), plain)


def convolution(call: Call, x: Node, weights: Node, window: Window) -> Node:
    """For each group, the rows of all windows times the rows of its filters."""
    b, weights = call.b, unless_hybrid(call, weights)
    outputs, depth = weights.shape[0], weights.shape[3]
    shape = ops.Conv(window).infer([x.type, weights.type, weights.type.reshaped((outputs,))]).shape
    groups, (top, left, bottom, right) = x.shape[3] // depth, window.pads
    if any(window.pads):
        x = b.add(ops.Pad((0, top, left, 0), (0, bottom, right, 0)), x)
    starts = ((0, *(np.multiply(tap, window.dilations).tolist()), 0) for tap in np.ndindex(window.kernel))
    taps = [b.add(ops.Slice(at, (1, *window.strides, 1), (*shape[:3], x.shape[3])), x) for at in starts]
    patches = ops.concat(b, [reshape(b, y, (y.type.size // x.shape[3], groups, depth)) for y in taps], 2)
    filters = reshape(b, weights, (groups, outputs // groups, window.taps * depth))
    sums = _products(call, transpose(b, patches, (1, 0, 2)), filters)
    return reshape(b, transpose(b, sums, (1, 0, 2)), shape)


def _products(call: Call, rows: Node, weights: Node) -> Node:
    b, bias, bounds = call.b, call.optional(2), call.bounds
    if weights.type.quant and weights.type.quant.axis is not None:
        raise Unsupported("a computed bias, and weights with a scale for each channel")
    if bias is not None:
        require(bias.type.size * weights.shape[-1] == weights.type.size, f"the bias cannot be {bias.type}")
    if bias is None or (bias.dtype is DType.INT64 and rows.dtype is DType.INT16):
        result = call.add(
            ops.MatMul(), *(_with_bias_columns(call, rows, weights) if bias else (rows, weights))
        )
        return result if bounds == ops.UNBOUNDED else call.add(ops.Clamp(bounds=bounds), result)
    bias = reshape(b, bias, (*weights.shape[:-2], 1, weights.shape[-2]))
    if rows.dtype.is_float:
        return call.add(ops.Add(bounds=bounds), call.add(ops.MatMul(), rows, weights), bias)
    if bias.dtype is not DType.INT32:
        raise Unsupported(f"computed weights and an {bias.dtype} bias")
    # Kernels add the bias to their sums as it is, whatever scale the file declares for it.
    bias = ops.reinterpret(b, bias, Quant.of(rows.type.scale * weights.type.scale))
    return call.add(ops.BiasedMatMul(bounds=bounds), rows, weights, bias)


def _with_bias_columns(call: Call, rows: Node, weights: Node) -> tuple[Node, Node]:
    """Only the sums of a product have 64 bits, so the bias becomes more of its terms."""
    b, rest = call.b, call.constant(2, "a 64-bit bias").array.reshape(weights.shape[:-1])
    largest = float(np.abs(rest, dtype=np.float64).max())
    if largest > _LARGEST_BIAS or rows.type.zero_point or weights.type.zero_point:
        raise Unsupported("computed weights, and a zero point or a bias of over 32 bits")
    repeats = int(largest / (_BIAS_UNITS[0] * _LARGEST_DIGIT))
    units, digits = _BIAS_UNITS[:1] * repeats + _BIAS_UNITS, []
    for unit in units:
        digits.append(np.clip(np.rint(rest / unit), -_LARGEST_DIGIT, _LARGEST_DIGIT).astype(np.int64))
        rest = rest - digits[-1] * unit
    columns = broadcast(b, b.constant(np.array(units, np.int16), rows.type.quant), (*rows.shape[:-1], 1))
    terms = b.constant(np.stack(digits, -1).astype(weights.dtype.numpy), weights.type.quant)
    return ops.concat(b, [rows, columns], rows.rank - 1), ops.concat(b, [weights, terms], weights.rank - 1)
