"""TFLite Micro's integer LSTM, rounding for rounding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npuc.ir import Array, Builder, DType, Node, Quant, TensorType
from npuc.ops.arithmetic import Add, Mul
from npuc.ops.base import UNBOUNDED, Bounds
from npuc.ops.composed.cells import Cell, Memory
from npuc.ops.composed.picking import span
from npuc.ops.functions import Function
from npuc.ops.products import Dense

_SUM = TensorType(DType.INT16, (), Quant.of(2**-12))
_GATE = TensorType(DType.INT16, (), Quant.of(2**-15))
# As a share of the recurrent weights, which every step reads.
_MORE_WEIGHT_READS = 0.5
# From this size on, fetching the weights takes so long that more operations hardly count.
_WIDE = 96
_INPUT, _FORGET, _OUTPUT, _NEW = range(4)


@dataclass(eq=False)
class IntegerLstm(Cell):
    """The gates are input, forget, output and new. The weights of each have one scale."""

    b: Builder
    weights: Sequence[Node]
    recurrent: Sequence[Node]
    bias: Array
    input: TensorType
    hidden: TensorType
    # 0 for none.
    cell_clip: float

    @property
    def steps_at_once(self) -> int:
        """The gates of all steps would be by far the largest tensor, but each block rereads the weights."""
        size, depth = self.weights[0].shape
        return math.ceil(depth / (size * _MORE_WEIGHT_READS))

    def project(self, x: Node) -> Node:
        return self._dense(x, self._projection)

    def step(self, projected: Node, memory: Memory) -> tuple[Node, ...]:
        b, (hidden, cell) = self.b, memory
        assert hidden and cell
        gate = self._gates(projected, hidden)
        kept = b.add(Mul(), gate(_FORGET), cell, like=cell.type)
        admitted = b.add(Mul(), gate(_INPUT), gate(_NEW), like=cell.type)
        cell = b.add(Add(bounds=self._clip(cell.type.scale)), kept, admitted, like=cell.type)
        return b.add(Mul(), gate(_OUTPUT), self._squash("tanh", cell), like=self.hidden), cell

    def _gates(self, projected: Node, hidden: Node) -> Callable[[int], Node]:
        """Gives each gate, after its activation, by its place."""
        b, size = self.b, hidden.shape[1]
        sums = b.add(Add(), projected, self._dense(hidden, self._recurrent), like=_SUM)
        opened = self._squash("sigmoid", span(b, sums, 1, 0, _NEW * size))
        new = self._squash("tanh", span(b, sums, 1, _NEW * size, size))
        return lambda index: new if index == _NEW else span(b, opened, 1, index * size, size)

    def _dense(self, x: Node, layer: tuple[Node, Node]) -> Node:
        return self.b.add(Dense(), x, *layer, like=_SUM)

    def _squash(self, name: str, x: Node) -> Node:
        return self.b.add(Function.named(name, reference=True), x, like=_GATE)

    def _clip(self, scale: float) -> Bounds:
        """The kernel truncates the limit to a whole step."""
        limit = math.floor(min(self.cell_clip / scale, DType.INT16.max)) * scale
        return Bounds(-limit, limit) if self.cell_clip > 0 else UNBOUNDED

    @cached_property
    def _projection(self) -> tuple[Node, Node]:
        return self._layer(self.weights, self.bias, self.input)

    @cached_property
    def _recurrent(self) -> tuple[Node, Node]:
        return self._layer(self.recurrent, np.zeros_like(self.bias), self.hidden)

    def _layer(self, gates: Sequence[Node], bias: Array, x: TensorType) -> tuple[Node, Node]:
        """One for all gates, in which each row keeps its gate's scale."""
        scales = [gate.type.scale for gate in gates for _ in range(gate.shape[0])]
        zeros = (0,) * len(scales)
        return (
            self.b.constant(np.concatenate([gate.array for gate in gates]), Quant(tuple(scales), zeros, 0)),
            self.b.constant(bias, Quant(tuple(x.scale * scale for scale in scales), zeros, 0)),
        )


class GateByGate(IntegerLstm):
    """For one step of a wide cell. It takes a few more operations, and about half the memory."""

    def project(self, x: Node) -> Node:
        return x

    def _gates(self, projected: Node, hidden: Node) -> Callable[[int], Node]:
        def gate(index: int) -> Node:
            own, bias = slice(index, index + 1), np.split(self.bias, len(self.weights))[index]
            first = self._dense(projected, self._layer(self.weights[own], bias, self.input))
            second = self._dense(hidden, self._layer(self.recurrent[own], np.zeros_like(bias), self.hidden))
            return self._squash(
                "tanh" if index == _NEW else "sigmoid", self.b.add(Add(), first, second, like=_SUM)
            )

        return gate


def cell_for(size: int, steps: int) -> type[IntegerLstm]:
    return GateByGate if steps == 1 and size >= _WIDE else IntegerLstm
