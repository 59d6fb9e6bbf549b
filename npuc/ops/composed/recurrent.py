"""Runs a recurrent cell over a sequence, by unrolling it or in a loop."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from npuc.ir import Array, Builder, Node
from npuc.ir.unrolling import require_unrollable
from npuc.ops.arithmetic import Add, Mul
from npuc.ops.composed.cells import Cell, Memory
from npuc.ops.composed.looping import UNROLLED, Loops, add_counted_loop, empty_rows, row_of, with_row
from npuc.ops.composed.picking import span
from npuc.ops.movement import concat, reshape
from npuc.ops.pointwise import convert


def unroll(
    cell: Cell,
    x: Node,
    initial: Sequence[Node],
    *,
    time_axis: int,
    reverse: bool = False,
    lengths: Sequence[int] = (),
    loops: Loops = UNROLLED,
) -> tuple[Node, tuple[Node, ...]]:
    """The hidden state after every step, with its axes as in `x`, and the last memory.

    `x` is [steps, batch, features] or [batch, steps, features]. Past its length, a row of the batch
    gives zeros and keeps its memory.
    """
    b, steps, batch = cell.b, x.shape[time_axis], x.shape[1 - time_axis]
    ends = np.array(lengths or [steps] * batch)
    used = int(ends.max())
    require_unrollable(used, f"the recurrent layer '{b.label}'")
    if steps > loops.unroll and (ends == steps).all():
        return _in_a_loop(cell, x, initial, time_axis, reverse)
    block = min(cell.steps_at_once or used, used)

    @cache
    def projected(first: int) -> tuple[Node, int]:
        """As a matrix, the steps lie below each other or side by side, so no layout needs a transpose."""
        count = min(block, used - first)
        gates = cell.project(span(b, x, time_axis, first, count))
        matrix = reshape(b, gates, _joined((batch, gates.shape[2]), time_axis, count))
        return matrix, matrix.shape[time_axis] // count

    memory: Memory = tuple(None if _is_zero(state) else state for state in initial)
    outputs: dict[int, Node] = {}
    for t in reversed(range(used)) if reverse else range(used):
        matrix, size = projected(t - t % block)
        last, running = cell.step(span(b, matrix, time_axis, t % block * size, size), memory), t < ends
        last = tuple(_masked(b, state, running) for state in last)
        outputs[t] = last[0]
        memory = last = tuple(_or_held(b, *pair, running) for pair in zip(last, memory, strict=True))
    parts = [outputs[t] for t in range(used)]
    if used < steps:
        parts.append(b.constant(np.zeros(_joined(parts[0].shape, time_axis, steps - used))))
    return reshape(b, concat(b, parts, time_axis), (*x.shape[:2], parts[0].shape[1])), last


def _in_a_loop(
    cell: Cell, x: Node, initial: Sequence[Node], axis: int, reverse: bool
) -> tuple[Node, tuple[Node, ...]]:
    """Each step projects its own input, which saves holding the gates of all steps."""
    b, steps = cell.b, x.shape[axis]

    def step(counter: Node, carried: Sequence[Node]) -> list[Node]:
        memory = cell.step(cell.project(row_of(b, x, axis, counter, reverse)), tuple(carried[1:]))
        hidden = convert(b, memory[0], carried[0].type)
        return [with_row(b, carried[0], hidden, axis, counter, reverse), *memory]

    sequence, *last = add_counted_loop(b, [empty_rows(b, initial[0], axis, steps), *initial], step, steps)
    return sequence, tuple(last)


def _joined(shape: Sequence[int], axis: int, count: int) -> list[int]:
    return [size * count if index == axis else size for index, size in enumerate(shape)]


def _is_zero(x: Node | None) -> bool:
    return x is None or (x.is_constant and x.dtype.is_float and not x.array.any())


def _masked(b: Builder, x: Node, rows: Array) -> Node:
    return x if rows.all() else b.add(Mul(), x, b.constant(rows[:, None].astype(np.float32)))


def _or_held(b: Builder, new: Node, old: Node | None, running: Array) -> Node:
    return new if old is None or running.all() else b.add(Add(), new, _masked(b, old, ~running))
