"""Operators that move elements without changing them."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuc import ops
from npuc.formats.tflite.call import Call, Reader, axis_of
from npuc.formats.tflite.emitter import ModelWriter, Tensor
from npuc.formats.tflite.families.shapes import with_new_axis
from npuc.formats.tflite.rows import Writer, emit, transposed, usual_rules, write_padding
from npuc.ir import Builder, DType, Node, Op, require
from npuc.ops.composed.picking import extend, tile
from npuc.ops.functions import Function
from npuc.primitives.shapes import with_axis

# TFLite Micro concatenates no more tensors than this at once.
_MOST_PARTS = 10


def _read_transpose(call: Call) -> Node:
    x = call.input()
    return ops.transpose(call.b, x, [axis_of(axis, x.rank) for axis in call.integers(1, "a permutation")])


def _read_concatenation(call: Call) -> Node:
    return _join(call, call.inputs, call.option("axis"))


def _read_pack(call: Call) -> Node:
    axis = call.option("axis")
    parts = call.inputs if call.result.dtype is DType.UINT8 else map(call.copied, call.inputs)
    return _join(call, [with_new_axis(call, x, axis) for x in parts], axis)


def _join(call: Call, parts: list[Node], axis: int) -> Node:
    """The parts of a uint8 model may each have a scale of their own."""
    parts = [x for x in parts if x.type.size]
    require(parts, "it has no operands")
    require(all(x.dtype is call.result.dtype for x in parts), f"not every operand is {call.result.dtype}")
    axis = axis_of(axis, parts[0].rank)
    parts = [_as_part(call, x) for x in parts]
    return parts[0] if len(parts) == 1 else call.add(ops.Concat(axis), *parts)


def _as_part(call: Call, x: Node) -> Node:
    """LiteRT rescales uint8 in floats and rounds once, as a table does. A conversion rounds twice."""
    if x.dtype is DType.UINT8 and x.type.quant and call.result.quant and not x.type.encodes_like(call.result):
        return call.add(Function.named("mul", 1.0), x)
    return ops.convert(call.b, x, call.result)


def _read_pad(call: Call) -> Node:
    x, amounts = call.copied(call.input()), call.integers(1, "paddings")
    value = 0.0
    if (fill := call.optional(2)) is not None:
        require(fill.type.size == 1 and fill.dtype is x.dtype, f"cannot pad {x.type} with {fill.type}")
        # Runtimes copy the stored value, so it means what it would in the input.
        if not fill.is_constant:
            return _pad_with(call.b, x, call.copied(fill), ops.Pad(amounts[0::2], amounts[1::2]))
        value = float(x.type.dequantize(fill.array).item())
    return call.add(ops.Pad(amounts[0::2], amounts[1::2], value), x)


def _pad_with(b: Builder, x: Node, fill: Node, pad: ops.Pad) -> Node:
    """`fill` is one value that is computed."""
    pad.infer([x.type])
    fill = ops.reshape(b, fill, (1,) * x.rank)
    for axis, counts in enumerate(zip(pad.before, pad.after, strict=True)):
        before, after = ([tile(b, fill, with_axis(x.shape, axis, n))] if n else [] for n in counts)
        x = ops.concat(b, [*before, x, *after], axis)
    return x


def _read_mirror_pad(call: Call) -> Node:
    x, amounts = call.input(), call.integers(1, "paddings")
    reflects = call.option("mode") == schema.MirrorPadMode.REFLECT
    fits = all(amount <= size - reflects for amount, size in zip(amounts, np.repeat(x.shape, 2), strict=True))
    require(fits, f"{x.type} is too small to mirror {list(amounts)}")
    return extend(call.b, x, amounts[0::2], amounts[1::2], "reflect" if reflects else "symmetric")


def _write_concat(w: ModelWriter, node: Node, op: ops.Concat, *parts: Tensor) -> Tensor:
    first, rest = parts[:_MOST_PARTS], parts[_MOST_PARTS:]
    options = schema.ConcatenationOptionsT(op.axis)
    joined = emit(w, "CONCATENATION", first, op.infer([part.type for part in first]), options)
    return _write_concat(w, node, op, joined, *rest) if rest else joined


READERS: dict[str, Reader] = {
    "CONCATENATION": Reader(_read_concatenation, schema.ConcatenationOptionsT),
    "MIRROR_PAD": Reader(_read_mirror_pad, schema.MirrorPadOptionsT),
    "PACK": Reader(_read_pack, schema.PackOptionsT, ("valuesCount",)),
    "PAD": Reader(_read_pad),
    "PADV2": Reader(_read_pad),
    "TRANSPOSE": Reader(_read_transpose),
}
WRITERS: dict[type[Op], Writer] = {
    ops.Concat: Writer(
        _write_concat, usual_rules(unscaled=(DType.INT8, DType.INT16, DType.INT32, DType.INT64, DType.BOOL))
    ),
    ops.Pad: Writer(
        lambda w, node, op, x: write_padding(w, x, op.before, op.after, op.value), usual_rules(axes=5)
    ),
    ops.Transpose: Writer(
        lambda w, node, op, x: transposed(w, x, op.perm),
        usual_rules(axes=5, unscaled=(DType.INT8, DType.INT16)),
    ),
}
