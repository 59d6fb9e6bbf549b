"""Reading and writing a tensor at positions that are known only at run time."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npuc.ir import Array, Builder, DType, Node, Shape, inverse_permutation, require
from npuc.ops.arithmetic import Add, Sub
from npuc.ops.base import UNBOUNDED, operator
from npuc.ops.composed.picking import broadcast, gather, pick, sliced
from npuc.ops.indexing import Scatter, Take, Tile
from npuc.ops.logic import Cast
from npuc.ops.movement import Concat, Reshape, Slice, Transpose, align_ranks, concat, reshape, transpose

_MOVES = (Concat, Reshape, Slice, Take, Tile, Transpose)


class Position(NamedTuple):
    """One integer: an element of a computed tensor, if there is one, plus a constant."""

    base: Node | None
    element: int
    offset: int

    def distance_from(self, start: "Position") -> int:
        require(self[:2] == start[:2], "its size depends on data, but shapes have to be static")
        return self.offset - start.offset


def positions_in(x: Node) -> list[Position]:
    """What each element of a short integer tensor is. So `p` and `p + 4` are known to lie 4 apart."""
    if x.is_constant:
        return [Position(None, 0, int(value)) for value in x.array.ravel()]
    if isinstance(x.op, Cast) and {x.dtype, x.inputs[0].dtype} <= {DType.INT32, DType.INT64}:
        return positions_in(x.inputs[0])
    if isinstance(x.op, _MOVES):
        items = [item for operand in x.inputs for item in positions_in(operand)]
        starts = np.cumsum([0, *(operand.type.size for operand in x.inputs)])
        numbers = [np.arange(y.type.size).reshape(y.shape) + starts[i] for i, y in enumerate(x.inputs)]
        return [items[number] for number in operator(x).evaluate(numbers).ravel()]
    if isinstance(x.op, Add | Sub) and x.op.bounds == UNBOUNDED:
        left, right = x.inputs[::-1] if isinstance(x.op, Add) and x.inputs[0].is_constant else x.inputs
        if right.is_constant:
            terms = np.broadcast_to(right.array, x.shape).ravel() * (1 if isinstance(x.op, Add) else -1)
            items, taken = positions_in(left), np.arange(left.type.size).reshape(left.shape)
            pairs = zip(np.broadcast_to(taken, x.shape).ravel(), terms.tolist(), strict=True)
            return [items[i]._replace(offset=items[i].offset + term) for i, term in pairs]
    return [Position(x, element, 0) for element in range(x.type.size)]


def counting_from(b: Builder, start: Position, count: int, step: int = 1) -> Node:
    """The vector of `count` integers from `start` on."""
    offsets = start.offset + step * np.arange(count)
    if start.base is None:
        return b.constant(offsets.astype(np.int32))
    return plus(b, pick(b, start.base, np.array([start.element])), offsets)


def plus(b: Builder, x: Node, offsets: Array) -> Node:
    if offsets.size == 1 and not offsets.any():
        return x
    return b.add(Add(), *align_ranks(b, x, b.constant(offsets.astype(x.dtype.numpy))))


def window(b: Builder, x: Node, axis: int, start: Position, count: int, step: int = 1) -> Node:
    """A slice along one axis. One that starts at run time is an error where it leaves the tensor."""
    require(0 < count <= x.shape[axis], f"cannot take {count} elements out of {x.shape[axis]}")
    if start.base is None:
        return sliced(b, x, {axis: range(start.offset, start.offset + count * step, step)})
    return gather(b, x, counting_from(b, start, count, step), axis, from_end=False)


def write_rows(b: Builder, x: Node, indices: Node, updates: Node, axis: int, *, from_end: bool) -> Node:
    """`x` with the updates at these indices of one axis, which are one list or one for each first index."""
    lists = reshape(b, indices, (math.prod(indices.shape[:-1]), math.prod(indices.shape[-1:]), 1))
    return b.add(Scatter(axis, from_end), x, lists, updates)


def write_box(b: Builder, x: Node, box: Node, corner: Mapping[int, Position]) -> Node:
    """`x` with `box` in the place of its elements from `corner` on. Other axes start at 0."""
    axes = range(min(corner), max(corner) + 1)
    partial = [axis for axis in range(x.rank) if box.shape[axis] != x.shape[axis]]
    require(set(partial) <= set(corner), f"{box.type} does not fit into {x.type}")
    lines = [counting_from(b, corner.get(axis, Position(None, 0, 0)), box.shape[axis]) for axis in axes]
    return b.add(Scatter(axes[0], False), x, _coordinates(b, lines), box)


def write_slabs(b: Builder, x: Node, indices: Node, updates: Node) -> Node:
    """ONNX's ScatterND: the last axis of `indices` holds leading coordinates of `x`."""
    axes = math.prod(indices.shape[-1:])
    shape = (*indices.shape[:-1], *x.shape[axes:])
    require(updates.shape == shape, f"updates {updates.type} are not of shape {list(shape)}")
    return b.add(Scatter(0, True), x, reshape(b, indices, (1, indices.type.size // axes, axes)), updates)


def write_elements(b: Builder, x: Node, indices: Node, updates: Node, axis: int) -> Node:
    """ONNX's ScatterElements: each index replaces its own coordinate along `axis`."""
    others = [other for other in range(x.rank) if other != axis]
    fits = indices.rank == x.rank and all(indices.shape[i] == x.shape[i] for i in others)
    require(fits, f"indices {indices.type} that are computed have to span the other axes of {x.type}")
    require(updates.shape == indices.shape, f"updates {updates.type} are not shaped as the indices are")
    if (line := _repeated_line(b, indices, axis)) is not None:
        return write_rows(b, x, line, updates, axis, from_end=True)
    perm = (*others, axis)
    data, lists, values = (transpose(b, y, perm) for y in (x, indices, updates))
    return transpose(
        b, write_rows(b, data, lists, values, x.rank - 1, from_end=True), inverse_permutation(perm)
    )


def _repeated_line(b: Builder, indices: Node, axis: int) -> Node | None:
    """The one list of indices along `axis`, if all the other axes only repeat it."""
    while isinstance(indices.op, Tile) and indices.op.repeats[axis] == 1:
        indices = indices.inputs[0]
    return reshape(b, indices, (indices.type.size,)) if indices.type.size == indices.shape[axis] else None


def _coordinates(b: Builder, lines: Sequence[Node]) -> Node:
    """Every combination of one index from each line, as [1, combinations, lines]."""
    dtype = next(x.dtype for x in lines if not x.is_constant)
    grid: Shape = tuple(line.type.size for line in lines)
    columns = []
    for axis, line in enumerate(lines):
        typed = b.constant(line.array.astype(dtype.numpy)) if line.is_constant else line
        along = reshape(b, typed, [size if i == axis else 1 for i, size in enumerate(grid)])
        columns.append(reshape(b, broadcast(b, along, grid), (1, math.prod(grid), 1)))
    return concat(b, columns, 2)
