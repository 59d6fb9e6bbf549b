"""An NPU's gathers and scatters check no index. So the CPU checks the inputs that these come from, first."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from npuc.ir import Array, DType, Graph, Node
from npuc.ops import ArgExtreme, Gather, Scatter
from npuc.ops.composed.positions import positions_in
from npuc.primitives.indexed import CheckIndices

UNCHECKED = "the NPU checks no index, and these are not known before it starts"


class _Need(NamedTuple):
    """An element of a tensor has to lie from `low` to `high`. Without a tensor, 0 has to."""

    base: Node | None
    element: int
    low: int
    high: int

    @property
    def is_of_input(self) -> bool:
        return self.base is not None and self.base.op is None and self.base.dtype is DType.INT32

    @property
    def always_holds(self) -> bool:
        if self.base is None:
            return self.low <= 0 <= self.high
        op = self.base.op
        return (
            isinstance(op, ArgExtreme) and self.low <= 0 < self.base.inputs[0].shape[op.axis] <= self.high + 1
        )


def may_leave_range(node: Node) -> bool:
    return not all(need.always_holds for need in _needs(node))


def has_unchecked_indices(node: Node) -> bool:
    """Whether it could meet an index out of range although every input passes its check."""
    return not all(need.is_of_input or need.always_holds for need in _needs(node))


def input_checks(graph: Graph, on_npu: Iterable[Node]) -> tuple[tuple[int, CheckIndices], ...]:
    """For each input that these operators take indices from, its position and its check."""
    bounds: dict[Node | None, tuple[Array, Array]] = {}
    for need in (need for node in on_npu for need in _needs(node) if need.is_of_input):
        if need.base and need.base not in bounds:
            size = need.base.type.size
            bounds[need.base] = np.full(size, DType.INT32.min), np.full(size, DType.INT32.max)
        (lows, highs), at = bounds[need.base], need.element
        lows[at], highs[at] = max(lows[at], need.low), min(highs[at], need.high)
    return tuple((i, _check(*bounds[x])) for i, x in enumerate(graph.inputs) if x in bounds)


def _check(lows: Array, highs: Array) -> CheckIndices:
    lows, highs = (np.clip(x, DType.INT32.min, DType.INT32.max) for x in (lows, highs))
    count = len(lows) if np.ptp(lows) or np.ptp(highs) else 1
    return CheckIndices(tuple(lows[:count].tolist()), tuple(highs[:count].tolist()))


def _needs(node: Node) -> Iterator[_Need]:
    if not isinstance(op := node.op, Gather | Scatter):
        return
    data, indices = node.inputs[:2]
    sizes = data.shape[op.axis if isinstance(op, Scatter) else 1 :][: indices.shape[2]]
    for number, (base, element, offset) in enumerate(positions_in(indices)):
        size = sizes[number % len(sizes)]
        yield _Need(base, element, -size * op.from_end - offset, size - 1 - offset)
