"""The immutable graph that serves the float, quantized and primitive levels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from npuc.ir.interface import Interface, Port, by_port
from npuc.ir.types import Array, DType, Shape, TensorType


class IllFormed(Exception):
    """An operation does not fit its operands. Readers blame the model for this, and passes blame npuc."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise IllFormed(problem)


@dataclass(frozen=True)
class Op:
    """What a node computes. Subclasses are frozen dataclasses whose fields are the attributes."""

    name: ClassVar[str]

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        """The regions of a branch or a loop."""
        return ()

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        """The result's type. Raises IllFormed, quoting the numbers at fault."""
        raise IllFormed(f"{self.name} has no shape rule")

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        """The result: from real numbers for an operator, from stored ones for a primitive."""
        raise IllFormed(f"{self.name} cannot be evaluated on the host")

    def check(self, inputs: Sequence[TensorType], result: TensorType) -> None:
        """Raises IllFormed unless a node may declare this result type."""
        inferred = self.infer(inputs)
        require(result == inferred, f"the result is declared {result}, but is {inferred}")


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A tensor and where it comes from: an operation, constant data, or (with neither) the caller.

    Nodes compare by identity. `sources` names the nodes of the user's model that this one stands for.
    """

    name: str
    type: TensorType
    op: Op | None = None
    inputs: tuple[Node, ...] = ()
    data: Array | None = None
    sources: tuple[str, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_real(self) -> bool:
        """False for indices, masks and the like."""
        return self.dtype.is_float or self.type.quant is not None

    @property
    def array(self) -> Array:
        """The data of a node that has to be a constant."""
        if self.data is None:
            raise IllFormed(f"'{self.name}' is computed at run time, but has to be a constant")
        return self.data

    @property
    def label(self) -> str:
        """What to call this node when speaking to the user."""
        return self.sources[0] if self.sources else self.name

    def __repr__(self) -> str:
        kind = self.op.name if self.op else "constant" if self.is_constant else "input"
        return f"<{kind} {self.name}: {self.type}>"


@dataclass(frozen=True)
class State:
    """A graph output that is the named input of the next call.

    `initial` holds the real values that it starts with: one for all elements, or one for each.
    """

    input: int
    output: int
    initial: tuple[float, ...] = (0.0,)

    def start(self, type: TensorType) -> Array:
        """The initial value, stored as a tensor of this type."""
        return type.quantize(np.resize(self.initial, type.shape))


@dataclass(frozen=True, eq=False)
class Graph:
    """A pure function. `nodes` holds the operations, in an order in which they can run."""

    inputs: tuple[Node, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]
    interface: Interface
    states: tuple[State, ...] = ()

    @cached_property
    def constants(self) -> tuple[Node, ...]:
        operands = [*(x for node in self.nodes for x in node.inputs), *self.outputs]
        return tuple(dict.fromkeys(x for x in operands if x.is_constant))

    @cached_property
    def users(self) -> Mapping[Node, Sequence[Node]]:
        """The nodes that read each node, once for each operand that it fills."""
        users: dict[Node, list[Node]] = {node: [] for node in (*self.inputs, *self.constants, *self.nodes)}
        for node in self.nodes:
            for operand in node.inputs:
                users[operand].append(node)
        return users

    def only_user(self, node: Node) -> Node | None:
        """The one reader of a node that is read once and is not an output."""
        users = self.users[node]
        return users[0] if len(users) == 1 and node not in self.outputs else None

    @property
    def is_quantized(self) -> bool:
        inner = (region.is_quantized for node in self.nodes if node.op for region in node.op.subgraphs)
        return any(node.type.quant for node in (*self.inputs, *self.nodes)) or any(inner)


def needed(nodes: Sequence[Node], outputs: Iterable[Node]) -> tuple[Node, ...]:
    """Those of the ordered `nodes` on which the outputs depend."""
    live = set(outputs)
    for node in reversed(nodes):
        if node in live:
            live.update(node.inputs)
    return tuple(node for node in nodes if node in live)


def state_ports(graph: Graph) -> list[tuple[Port, Port]]:
    """The input and the output of each state."""
    inputs, outputs = (
        [port for port, parts in by_port(ports, nodes) for _ in parts]
        for ports, nodes in ((graph.interface.inputs, graph.inputs), (graph.interface.outputs, graph.outputs))
    )
    return [(inputs[state.input], outputs[state.output]) for state in graph.states]
