"""Gathers, scatters, repeats and rearrangements."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuc import ops
from npuc.formats.tflite.call import Call, Reader, axis_of
from npuc.formats.tflite.emitter import ModelWriter, Tensor
from npuc.formats.tflite.rows import Writer, copy, emit, raise_negatives, reshaped
from npuc.formats.tflite.source import Unsupported
from npuc.ir import DType, Node, Op, Quant, TensorType, inverse_permutation, require
from npuc.limits import require_tensor
from npuc.ops.composed import counting, picking, scattering
from npuc.ops.composed.positions import positions_in, write_box
from npuc.ops.indexing import ArgExtreme, Gather, Take, Tile
from npuc.primitives.shapes import with_axis

_MOST_INDEXED_AXES = 5


def _read_tile(call: Call) -> Node:
    return picking.tile(call.b, call.input(), call.integers(1, "repeats"))


def _read_broadcast_to(call: Call) -> Node:
    return picking.broadcast(call.b, call.input(), call.integers(1, "a shape"))


def _read_fill(call: Call) -> Node:
    return picking.broadcast(
        call.b, ops.convert(call.b, call.input(1), call.result), call.integers(0, "a shape")
    )


def _read_zeros_like(call: Call) -> Node:
    return call.folded(np.zeros(call.input().shape))


def _read_reverse(call: Call) -> Node:
    x = call.input()
    return picking.flip(call.b, x, [axis_of(axis, x.rank) for axis in call.integers(1, "axes")])


def _read_gather(call: Call) -> Node:
    x, indices, batch_axes = _table(call, call.input()), call.input(1), call.option("batchDims")
    batch_axes += indices.rank if batch_axes < 0 else 0
    require(batch_axes >= 0, f"{indices.type} has too few axes for its batches")
    axis = axis_of(call.option("axis"), x.rank)
    return picking.gather(call.b, x, indices, axis, batch_axes=batch_axes, from_end=False)


def _read_gather_nd(call: Call) -> Node:
    return picking.gather_nd(call.b, _table(call, call.input()), call.input(1), from_end=False)


def _read_embedding_lookup(call: Call) -> Node:
    return picking.gather(call.b, _table(call, call.input(1)), call.input(), 0, from_end=False)


def _table(call: Call, x: Node) -> Node:
    """A hybrid model stores the table in integers, and looks up floats."""
    if x.is_constant and call.result.dtype.is_float:
        return ops.convert(call.b, x, call.result)
    if x.type.quant and x.type.quant.axis is not None:
        raise Unsupported("a table with several scales and an integer result")
    return x


def _read_scatter_nd(call: Call) -> Node:
    """Updates go into zeros, and those to one position add up."""
    updates, shape = call.input(1), call.integers(2, "a shape")
    require_tensor(shape, f"The tensor '{call.operation.label}'")
    positions = picking.slab_positions(shape, call.constant(0, "indices").array, from_end=False)
    repeats = np.unique(positions).size < positions.size
    if repeats and updates.type.quant:
        raise Unsupported("quantized updates whose indices repeat")
    # The kernel clears the stored numbers, whatever the zero point.
    zeros = call.b.constant(np.zeros(shape, updates.dtype.numpy), updates.type.quant)
    return scattering.scatter(call.b, zeros, updates, positions, ops.Add() if repeats else None)


def _read_dynamic_update_slice(call: Call) -> Node:
    """A constant start moves as far as it has to for the update to fit. A computed one has to fit."""
    x, box, starts = call.input(), call.input(1), positions_in(call.input(2))
    require(len(starts) == x.rank == box.rank, f"{box.type} does not fit into {x.type}")
    room = [whole - part for whole, part in zip(x.shape, box.shape, strict=True)]
    require(min(room, default=0) >= 0, f"{box.type} does not fit into {x.type}")
    require(box.dtype is x.dtype, f"its operands are {x.dtype} and {box.dtype}")
    x, box = call.copied(x), call.copied(box)
    corner = {
        axis: start if start.base else start._replace(offset=min(max(start.offset, 0), room[axis]))
        for axis, start in enumerate(starts)
        if room[axis]
    }
    if any(start.base for start in corner.values()):
        return write_box(call.b, x, box, corner)
    return scattering.overwrite(
        call.b, x, box, tuple(corner[i].offset if room[i] else 0 for i in range(x.rank))
    )


def _read_arg_extreme(call: Call, *, largest: bool) -> Node:
    x = call.input()
    axis = axis_of(call.integer(1, "an axis"), x.rank)
    found = call.add(ArgExtreme(axis, largest, False, call.result.dtype), x)
    return ops.reshape(call.b, found, x.shape[:axis] + x.shape[axis + 1 :])


def _read_cumsum(call: Call) -> Node:
    x = call.input()
    axis = axis_of(call.integer(1, "an axis"), x.rank)
    if x.dtype is DType.INT8 and x.type.quant:
        return _integer_cumsum(call, x, axis)
    if not x.dtype.is_float:
        raise Unsupported(f"operands of {x.dtype}")
    return counting.cumulative_sum(
        call.b, x, axis, exclusive=call.option("exclusive"), reverse=call.option("reverse")
    )


def _integer_cumsum(call: Call, x: Node, axis: int) -> Node:
    """TFLite Micro starts its sums at a stored 0, which is not the real 0, and keeps 19 more bits."""
    b, size, order = call.b, x.shape[axis], (*range(axis), *range(axis + 1, x.rank), axis)
    require_tensor((size, size), f"The sums of '{call.operation.label}'")
    counted = np.tri(size, k=-call.option("exclusive"), dtype=np.int8)
    weights = b.constant(counted.T if call.option("reverse") else counted, Quant.of(1))
    bias = b.constant(np.full(size, -x.type.zero_point, np.int32), Quant.of(x.type.scale))
    fine = TensorType(DType.INT32, (), Quant.of(x.type.scale / 2**19))
    sums = b.add(ops.Dense(), ops.transpose(b, x, order), weights, bias, like=fine)
    return ops.transpose(b, ops.convert(b, sums, call.result), inverse_permutation(order))


def _read_one_hot(call: Call) -> Node:
    indices, depth = call.input(), call.integer(1, "a depth")
    on, off = (ops.convert(call.b, call.input(index), call.result) for index in (2, 3))
    axis = axis_of(call.option("axis"), indices.rank + 1)
    return counting.one_hot(call.b, indices, depth, axis, on, off, from_end=False)


def _write_tile(w: ModelWriter, node: Node, op: Tile, x: Tensor) -> Tensor:
    """TFLite Micro has no TILE, but a repeat is a broadcast along a new axis."""
    shape = x.type.shape
    for axis, count in enumerate(op.repeats):
        if count > 1:
            rows = (math.prod(shape[:axis]), 1, math.prod(shape[axis:]))
            wide, shape = with_axis(rows, 1, count), with_axis(shape, axis, shape[axis] * count)
            operands = [reshaped(w, x, rows), w.integers(wide)]
            x = emit(w, "BROADCAST_TO", operands, x.type.reshaped(wide))
    return reshaped(w, x, shape) if max(op.repeats, default=1) > 1 else copy(w, x)


def _write_take(w: ModelWriter, node: Node, op: Take, x: Tensor) -> Tensor:
    options = schema.GatherOptionsT(axis=op.axis)
    return emit(w, "GATHER", [x, w.integers(op.indices)], node.type, options)


def _write_gather(w: ModelWriter, node: Node, op: Gather, x: Tensor, index: Tensor) -> Tensor:
    """TFLite's kernels do not count negative indices from the end."""
    batches, count, axes = index.type.shape
    index = raise_negatives(w, index, w.integers(x.type.shape[1:-1])) if op.from_end else index
    if axes > 1:
        return emit(w, "GATHER_ND", [reshaped(w, x, x.type.shape[1:]), index], node.type)
    options = schema.GatherOptionsT(axis=1, batchDims=int(batches > 1))
    listed = reshaped(w, index, (batches, count) if batches > 1 else (count,))
    return emit(w, "GATHER", [x, listed], node.type, options)


def _write_scatter(
    w: ModelWriter, node: Node, op: ops.Scatter, x: Tensor, index: Tensor, row: Tensor
) -> Tensor:
    position = reshaped(w, index, (1,))
    position = raise_negatives(w, position, w.integers([node.shape[op.axis]])) if op.from_end else position
    starts = [position if axis == op.axis else w.integers([0]) for axis in range(node.rank)]
    corner = emit(
        w, "CONCATENATION", starts, index.type.reshaped((node.rank,)), schema.ConcatenationOptionsT()
    )
    box = reshaped(w, row, with_axis(node.shape, op.axis, 1))
    return emit(w, "DYNAMIC_UPDATE_SLICE", [x, box, corner], node.type)


def _write_indicator(w: ModelWriter, node: Node, op: ops.Indicator, x: Tensor, bound: Tensor) -> Tensor:
    holds = w.builtin(op.relation.upper(), [x, bound], TensorType(DType.BOOL, node.shape), None, 1)
    numbers = node.type.quantize(np.array([[op.on], [op.off]], np.float32))
    choices = [w.constant(number, node.type.quant) for number in numbers]
    return w.builtin("SELECT_V2", [holds, *choices], node.type, None, 1)


def _write_arg_extreme(w: ModelWriter, node: Node, op: ArgExtreme, x: Tensor) -> Tensor:
    code, options = ("ARG_MAX", schema.ArgMaxOptionsT) if op.largest else ("ARG_MIN", schema.ArgMinOptionsT)
    result = node.type.reshaped(node.shape[: op.axis] + node.shape[op.axis + 1 :])
    found = emit(w, code, [x, w.integers([op.axis])], result, options(schema.TensorType.INT32))
    return reshaped(w, found, node.shape)


def _one_scale(node: Node, op: ops.Operator) -> Iterator[str]:
    if node.type.quant and node.type.quant.axis is not None:
        yield f"TFLite Micro's {op.name} takes one scale for each operand"


def _float_or_int8(node: Node, op: ops.Operator) -> Iterator[str]:
    if (dtype := node.inputs[0].dtype) not in (DType.FLOAT32, DType.INT8):
        yield f"TFLite Micro has no {op.name} for {dtype}"


def _plain_indices(node: Node, op: Gather) -> Iterator[str]:
    index = node.inputs[1]
    if index.dtype is not DType.INT32:
        yield "TFLite Micro's gather takes int32 indices"
    if index.shape[2] > (1 if node.shape[0] > 1 else _MOST_INDEXED_AXES):
        yield f"TFLite Micro gathers along one axis of a batch, or {_MOST_INDEXED_AXES} of a single tensor"


def _one_position(node: Node, op: ops.Scatter) -> Iterator[str]:
    index = node.inputs[1]
    if index.dtype is not DType.INT32 or index.type.size > 1:
        yield "TFLite Micro writes into a tensor only at one int32 position"
    if node.dtype not in (DType.FLOAT32, DType.INT8, DType.INT16, DType.INT32):
        yield f"TFLite Micro has no {op.name} for {node.dtype}"


def _four_axes(node: Node, op: ops.Operator) -> Iterator[str]:
    if node.rank > 4:
        yield f"TFLite Micro compares tensors of at most 4 axes, not {node.rank}"


def _first_as_int32(node: Node, op: ArgExtreme) -> Iterator[str]:
    if op.last or op.dtype is not DType.INT32:
        yield "TFLite Micro finds only the first of equal extremes, and only as int32"


READERS: dict[str, Reader] = {
    "ARG_MAX": Reader(partial(_read_arg_extreme, largest=True), schema.ArgMaxOptionsT, ("outputType",)),
    "ARG_MIN": Reader(partial(_read_arg_extreme, largest=False), schema.ArgMinOptionsT, ("outputType",)),
    "BROADCAST_TO": Reader(_read_broadcast_to),
    "CUMSUM": Reader(_read_cumsum, schema.CumsumOptionsT),
    "DYNAMIC_UPDATE_SLICE": Reader(_read_dynamic_update_slice),
    "EMBEDDING_LOOKUP": Reader(_read_embedding_lookup),
    "FILL": Reader(_read_fill),
    "GATHER": Reader(_read_gather, schema.GatherOptionsT),
    "GATHER_ND": Reader(_read_gather_nd),
    "ONE_HOT": Reader(_read_one_hot, schema.OneHotOptionsT),
    "REVERSE_V2": Reader(_read_reverse),
    "SCATTER_ND": Reader(_read_scatter_nd),
    "TILE": Reader(_read_tile),
    "ZEROS_LIKE": Reader(_read_zeros_like),
}
WRITERS: dict[type[Op], Writer] = {
    ArgExtreme: Writer(_write_arg_extreme, (_float_or_int8, _first_as_int32)),
    Gather: Writer(_write_gather, (_float_or_int8, _one_scale, _plain_indices)),
    ops.Indicator: Writer(_write_indicator, (_four_axes,)),
    ops.Scatter: Writer(_write_scatter, (_one_scale, _one_position)),
    Take: Writer(_write_take, (_float_or_int8, _one_scale)),
    Tile: Writer(_write_tile, (_one_scale,)),
}
