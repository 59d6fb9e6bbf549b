"""One step of each kind of recurrent cell, in plain operators on rows of [batch, features]."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from npuc.ir import Array, Builder, Node
from npuc.ops.arithmetic import Add, Mul, Sub
from npuc.ops.base import UNBOUNDED, Bounds
from npuc.ops.composed.picking import span
from npuc.ops.norms import Coefficients, Normalize
from npuc.ops.pointwise import Clamp, Remember
from npuc.ops.products import Dense

Activation = Callable[[Builder, Node], Node]
# The hidden state, then any other. None is zero, for which no work is done.
Memory = tuple[Node | None, ...]


@dataclass(frozen=True, eq=False)
class Gate:
    """weights @ x + bias + recurrent @ hidden"""

    weights: Array
    recurrent: Array
    bias: Array


class Cell(ABC):
    """Makes each constant once, so that all steps share it."""

    b: Builder

    @property
    def steps_at_once(self) -> int | None:
        """How many steps' inputs are projected together. None for all, whose gates then have one range."""
        return None

    @abstractmethod
    def project(self, x: Node) -> Node:
        """The input's share of the gates, side by side, for several steps at once."""

    @abstractmethod
    def step(self, projected: Node, memory: Memory) -> tuple[Node, ...]:
        """The next memory."""


@dataclass(eq=False)
class _FloatCell(Cell):
    b: Builder
    # Gates of one activation are neighbours.
    gates: Mapping[str, Gate]
    # On each gate, before its activation.
    clip: Bounds = field(default=UNBOUNDED, kw_only=True)

    def project(self, x: Node) -> Node:
        gates = self.gates.values()
        weights, bias = np.concatenate([g.weights for g in gates]), np.concatenate([g.bias for g in gates])
        return self.b.add(Dense(), x, *self._layer(weights, bias))

    def _layer(self, weights: Array, bias: Array | None = None) -> tuple[Node, Node]:
        return self.b.constant(weights), self.b.constant(np.zeros(len(weights)) if bias is None else bias)

    @cached_property
    def _recurrent(self) -> tuple[Node, Node]:
        return self._layer(np.concatenate([gate.recurrent for gate in self.gates.values()]))

    def _recur(self, hidden: Node | None) -> Node | None:
        return hidden and self.b.add(Dense(), hidden, *self._recurrent)

    def _columns(self, x: Node, *names: str) -> Node:
        """Those of neighbouring gates."""
        width = len(self.gates[names[0]].bias)
        return span(self.b, x, 1, list(self.gates).index(names[0]) * width, len(names) * width)

    def _sums(self, projected: Node, recurred: Node | None, *names: str) -> Node:
        """Each activation has an addition of its own, since the NPU looks a table up as it adds."""
        return self._plus(self._columns(projected, *names), recurred and self._columns(recurred, *names))

    def _activate(self, activation: Activation, x: Node) -> Node:
        return activation(self.b, self._clamp(x, self.clip))

    def _clamp(self, x: Node, bounds: Bounds) -> Node:
        return x if bounds == UNBOUNDED else self.b.add(Clamp(bounds=bounds), x)

    def _plus(self, x: Node, term: Node | None) -> Node:
        return self.b.add(Add(), x, term) if term else x

    def _times(self, x: Node, factor: Node | None) -> Node | None:
        return factor and self.b.add(Mul(), x, factor)

    def _blend(self, share: Node, chosen: Node | None, other: Node) -> Node:
        """share * chosen + (1 - share) * other"""
        if chosen is None:
            return self.b.add(Sub(), other, self.b.add(Mul(), share, other))
        return self._plus(other, self._times(share, self.b.add(Sub(), chosen, other)))

    def _remember(self, x: Node) -> Node:
        return self.b.add(Remember(), x)


@dataclass(eq=False)
class Rnn(_FloatCell):
    """It has one gate."""

    activation: Activation

    def step(self, projected: Node, memory: Memory) -> tuple[Node, ...]:
        sums = self._plus(projected, self._recur(memory[0]))
        return (self._remember(self._activate(self.activation, sums)),)


@dataclass(eq=False)
class Gru(_FloatCell):
    """Its gates are update, reset and new."""

    gate_activation: Activation
    activation: Activation
    # With a bias, the reset gate scales the hidden state's share of the new gate, this bias included.
    # Without, it scales the hidden state itself.
    inner_bias: Array | None

    def step(self, projected: Node, memory: Memory) -> tuple[Node, ...]:
        (hidden,) = memory
        recurred = self._recur(hidden)
        both = self._activate(self.gate_activation, self._sums(projected, recurred, "update", "reset"))
        reset = self._columns(both, "reset")
        if self.inner_bias is None:
            kept = self._times(reset, hidden)
            term = kept and self.b.add(Dense(), kept, *self._after_reset)
        else:
            inner = self._columns(recurred, "new") if recurred else self.b.constant(self.inner_bias[None])
            term = self._times(reset, inner)
        new = self._activate(self.activation, self._plus(self._columns(projected, "new"), term))
        return (self._remember(self._blend(self._columns(both, "update"), hidden, new)),)

    @cached_property
    def _recurrent(self) -> tuple[Node, Node]:
        weights = [gate.recurrent for gate in self.gates.values()]
        if self.inner_bias is None:
            return self._layer(np.concatenate(weights[:2]))
        return self._layer(np.concatenate(weights), np.pad(self.inner_bias, (2 * len(self.inner_bias), 0)))

    @cached_property
    def _after_reset(self) -> tuple[Node, Node]:
        return self._layer(self.gates["new"].recurrent)


@dataclass(frozen=True, eq=False)
class Projection:
    weights: Array
    bias: Array | None
    clip: Bounds


@dataclass(eq=False)
class Lstm(_FloatCell):
    """Its gates are input, forget, output and new. If one of the first two is absent, it is 1 - the other."""

    gate_activation: Activation
    activation: Activation
    output_activation: Activation
    # For each gate that sees the cell state, its weights.
    peepholes: Mapping[str, Array] = field(default_factory=dict)
    # For each gate that is normalized, the gain and the bias that follow.
    norms: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)
    cell_clip: Bounds = UNBOUNDED
    projection: Projection | None = None

    def step(self, projected: Node, memory: Memory) -> tuple[Node, ...]:
        hidden, cell = memory
        recurred, names = self._recur(hidden), list(self.gates)[:-1]

        def gate(name: str, activation: Activation, seen: Node | None) -> Node:
            sums = self._sums(projected, recurred, name)
            sums = self._plus(sums, seen and self._times(seen, self._peepholes.get(name)))
            return self._activate(activation, self._normalized(name, sums))

        if self.peepholes or self.norms:
            opened = {name: gate(name, self.gate_activation, cell) for name in names[:-1]}
        else:
            together = self._activate(self.gate_activation, self._sums(projected, recurred, *names))
            opened = {name: self._columns(together, name) for name in names}
        cell = self._update(opened, cell, gate("new", self.activation, None))
        cell = self._remember(self._clamp(cell, self.cell_clip))
        output = opened.get("output") or gate("output", self.gate_activation, cell)
        hidden = self.b.add(Mul(), output, self.output_activation(self.b, cell))
        if self.projection:
            hidden = self.b.add(Dense(bounds=self.projection.clip), self._remember(hidden), *self._projection)
        return self._remember(hidden), cell

    def _update(self, opened: Mapping[str, Node], cell: Node | None, new: Node) -> Node:
        if "input" not in opened:
            return self._blend(opened["forget"], cell, new)
        if cell and "forget" not in opened:
            return self._blend(opened["input"], new, cell)
        admitted = self.b.add(Mul(), opened["input"], new)
        return self._plus(admitted, cell and self._times(opened["forget"], cell))

    def _normalized(self, name: str, sums: Node) -> Node:
        if name not in self.norms:
            return sums
        gain, bias = (Coefficients.of(values[None]) for values in self.norms[name])
        return self.b.add(Normalize((1,), 1e-8, gain=gain, bias=bias), sums)

    @cached_property
    def _peepholes(self) -> dict[str, Node]:
        return {name: self.b.constant(weights[None]) for name, weights in self.peepholes.items()}

    @cached_property
    def _projection(self) -> tuple[Node, Node]:
        assert self.projection
        return self._layer(self.projection.weights, self.projection.bias)
