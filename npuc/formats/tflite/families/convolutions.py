"""Convolutions, plain and transposed."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from ai_edge_litert import schema_py_generated as schema

from npuc import ops
from npuc.formats.tflite import computed_weights
from npuc.formats.tflite.call import Call, Reader
from npuc.formats.tflite.emitter import ModelWriter, Tensor
from npuc.formats.tflite.families.slices import write_slice
from npuc.formats.tflite.rows import Writer, emit_clamped, usual_rules
from npuc.formats.tflite.source import Unsupported
from npuc.formats.tflite.weights import plain_parameters, read_bias, read_weights, write_parameters
from npuc.formats.tflite.windows import padded, slide, window
from npuc.ir import DType, Node, Op, Shape, require
from npuc.ops import Conv, Window, transpose
from npuc.ops.convolutions import TransposedConv
from npuc.ops.volumes import Depth, convolve_volume

# A custom operator numbers the kinds of padding as the runtime does, not as the schema.
_CUSTOM_PADDINGS = {1: schema.Padding.SAME, 2: schema.Padding.VALID}


def _read_conv(call: Call) -> Node:
    return _convolve(call, _filters(call))


def _read_depthwise_conv(call: Call) -> Node:
    weights = _filters(call)
    require(weights.shape[0] == 1, f"depthwise weights cannot be {weights.type}")
    return _convolve(call, transpose(call.b, weights, (3, 1, 2, 0)))


def _filters(call: Call) -> Node:
    if (weights := call.input(1)).is_constant:
        return read_weights(call, rank=4)
    require(weights.rank == 4, f"the weights cannot be {weights.type}")
    return weights


def _convolve(call: Call, weights: Node) -> Node:
    dilations = call.option("dilationHFactor"), call.option("dilationWFactor")
    op = Conv(window(call, (weights.shape[1], weights.shape[2]), dilations), bounds=call.bounds)
    if computed_weights.has_computed_weights(call):
        return computed_weights.convolution(call, call.input(), weights, op.window)
    return call.add(op, call.input(), weights, read_bias(call, weights))


def _read_transposed_conv(call: Call) -> Node:
    shape = _result_shape(call, rank=4)
    x, weights = call.input(), _filters(call)
    sliding = Window((weights.shape[1], weights.shape[2]), (call.option("strideH"), call.option("strideW")))
    op = TransposedConv(_transposed(sliding, call.option("padding"), x.shape, shape), bounds=call.bounds)
    if computed_weights.has_computed_weights(call):
        return computed_weights.transposed_convolution(call, weights, op.window)
    return call.add(op, x, weights, read_bias(call, weights))


def _read_mediapipe_transposed_conv(call: Call) -> Node:
    """Its options are a C structure: the padding, then the strides across and down."""
    x, weights, options = call.input(), read_weights(call, rank=4), call.operation.custom_options
    require(len(options) == 12 and x.rank == 4, f"it has {len(options)} bytes of options, and {x.type}")
    padding, across, down = struct.unpack("<3i", options)
    if padding not in _CUSTOM_PADDINGS:
        raise Unsupported(f"padding = {padding}")
    sliding, padding = Window((weights.shape[1], weights.shape[2]), (down, across)), _CUSTOM_PADDINGS[padding]
    last = sliding.strides if padding == schema.Padding.SAME else sliding.kernel
    shape = (1, (x.shape[1] - 1) * down + last[0], (x.shape[2] - 1) * across + last[1], 1)
    op = TransposedConv(_transposed(sliding, padding, x.shape, shape))
    return call.add(op, x, weights, read_bias(call, weights))


def _read_conv_3d(call: Call) -> Node:
    x, weights = call.input(), transpose(call.b, read_weights(call, rank=5), (4, 0, 1, 2, 3))
    require(x.rank == 5, f"the input cannot be {x.type}")
    deep, flat = _volume_windows(call, weights)
    deep, flat = (
        padded(deep, call.option("padding"), x.shape),
        padded(flat, call.option("padding"), x.shape[1:]),
    )
    return _volume(call, Conv(flat, bounds=call.bounds), deep, weights)


def _read_transposed_conv_3d(call: Call) -> Node:
    shape, padding = _result_shape(call, rank=5), call.option("padding")
    x, weights = call.input(), transpose(call.b, read_weights(call, rank=5), (3, 0, 1, 2, 4))
    deep, flat = _volume_windows(call, weights)
    op = TransposedConv(_transposed(flat, padding, x.shape[1:], shape[1:]), bounds=call.bounds)
    return _volume(call, op, _transposed(deep, padding, x.shape, shape), weights)


def _result_shape(call: Call, rank: int) -> Shape:
    """Takes the shape off the front of the operands, and leaves them as a plain convolution has them."""
    shape, x = call.integers(0, "a shape"), call.input(2)
    require(len(shape) == x.rank == rank, f"a result of {list(shape)} does not fit {x.type}")
    call.operands = [x, call.input(1), call.optional(3)]
    return shape


def _transposed(sliding: Window, padding: int, x: Shape, result: Shape) -> Window:
    """It starts where a convolution of the result would, and is cut or filled to the result's size."""
    top, left = before = padded(sliding, padding, result).pads[:2]
    bottom, right = (
        (x[1 + i] - 1) * sliding.strides[i] + sliding.extent[i] - before[i] - result[1 + i] for i in (0, 1)
    )
    return replace(sliding, pads=(top, left, bottom, right))


def _volume_windows(call: Call, weights: Node) -> tuple[Window, Window]:
    """One whose rows are the planes, and one for each plane."""
    strides = [call.option(f"stride{axis}") for axis in "DHW"]
    dilations = [call.option(f"dilation{axis}Factor") for axis in "DHW"]
    kernels, steps, gaps = (list(pairwise(sizes)) for sizes in (weights.shape[1:4], strides, dilations))
    deep, flat = map(Window, kernels, steps, gaps)
    return deep, flat


def _volume(call: Call, op: Conv | TransposedConv, deep: Window, weights: Node) -> Node:
    depth = Depth(deep.strides[0], deep.dilations[0], deep.pads[0], deep.pads[2])
    return convolve_volume(call.b, op, depth, (call.input(), weights, read_bias(call, weights)), call.result)


def _valid_sizes(node: Node, op: TransposedConv) -> list[int]:
    """The rows and columns of a TRANSPOSE_CONV with VALID padding."""
    axes = zip(node.inputs[0].shape[1:3], op.window.strides, op.window.kernel, strict=True)
    return [size * stride + max(taps - stride, 0) for size, stride, taps in axes]


def _write_transposed_conv(w: ModelWriter, node: Node, op: TransposedConv, x: Tensor) -> Tensor:
    """Padding that is not SAME is cut off afterwards."""
    window, code = op.window, "TRANSPOSE_CONV"
    options = schema.TransposeConvOptionsT(strideH=window.strides[0], strideW=window.strides[1])
    doubled = [size * stride for size, stride in zip(x.type.shape[1:3], window.strides, strict=True)]
    is_same = list(node.shape[1:3]) == doubled and window.same_pads(node.shape)[:2] == window.pads[:2]
    options.padding = schema.Padding.SAME if is_same else schema.Padding.VALID
    shape = node.shape if is_same else (node.shape[0], *_valid_sizes(node, op), node.shape[3])
    weights, bias = write_parameters(w, node, (0, 1, 2, 3))
    inputs = [w.integers(shape), weights, x, bias]
    result = node.type.reshaped(shape)
    whole = emit_clamped(w, code, inputs, result, op.bounds, options)
    if shape == node.shape:
        return whole
    part = ops.Slice((0, *window.pads[:2], 0), (1,) * 4, node.shape)
    return write_slice(w, node, part, whole)


def _plain_transposed(node: Node, op: TransposedConv) -> Iterator[str]:
    x, weights, bias = node.inputs
    if weights.shape[3] != x.shape[3] or op.window.extent != op.window.kernel:
        yield "TFLite's transposed convolution has neither groups nor dilation"
    ends = zip(op.window.pads, node.shape[1:3], _valid_sizes(node, op), strict=False)
    if any(before < 0 or before + size > most for before, size, most in ends):
        yield "TFLite's transposed convolution cannot pad its result so far"
    if x.dtype is DType.INT16 and bias.dtype is not DType.INT64:
        yield "TFLite Micro's transposed convolution needs an int64 bias for int16 data"


def _write_conv(w: ModelWriter, node: Node, op: ops.Conv, x: Tensor) -> Tensor:
    channels, group_depth = x.type.shape[3], node.inputs[1].shape[3]
    if group_depth == 1 < channels:
        code, perm = "DEPTHWISE_CONV_2D", (3, 1, 2, 0)
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=node.shape[3] // channels)
    else:
        code, perm, options = "CONV_2D", (0, 1, 2, 3), schema.Conv2DOptionsT()
    options.dilationHFactor, options.dilationWFactor = op.window.dilations
    inputs = [slide(w, x, op.window, options), *write_parameters(w, node, perm)]
    return emit_clamped(w, code, inputs, node.type, op.bounds, options)


READERS: dict[str, Reader] = {
    "CONV_2D": Reader(_read_conv, schema.Conv2DOptionsT, ("quantizedBiasType",)),
    "CONV_3D": Reader(_read_conv_3d, schema.Conv3DOptionsT),
    "CONV_3D_TRANSPOSE": Reader(_read_transposed_conv_3d, schema.Conv3DOptionsT),
    "Convolution2DTransposeBias": Reader(_read_mediapipe_transposed_conv),
    "DEPTHWISE_CONV_2D": Reader(_read_depthwise_conv, schema.DepthwiseConv2DOptionsT, ("depthMultiplier",)),
    "TRANSPOSE_CONV": Reader(_read_transposed_conv, schema.TransposeConvOptionsT, ("quantizedBiasType",)),
}
WRITERS: dict[type[Op], Writer] = {
    ops.Conv: Writer(_write_conv, (*usual_rules(), plain_parameters)),
    TransposedConv: Writer(_write_transposed_conv, (*usual_rules(), plain_parameters, _plain_transposed)),
}
