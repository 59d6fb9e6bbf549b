"""Making graphs, and making new graphs from old ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from npuc.ir.graph import Graph, Node, Op, State, needed
from npuc.ir.interface import Interface, Port
from npuc.ir.names import UniqueNames
from npuc.ir.types import DType, Quant, TensorType
from npuc.limits import require_tensor


class Builder:
    """Collects nodes in the order in which they are made, inferring types and keeping names unique."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.inputs: list[Node] = []
        self.nodes: list[Node] = []
        self._names = UniqueNames(reserved)
        self._stem = "t"
        self._sources: tuple[str, ...] = ()

    def focus(self, stem: str, sources: Iterable[str]) -> None:
        """Names the nodes made from now on after `stem`, and credits them to these source nodes."""
        self._stem, self._sources = stem, tuple(sources)

    def reserve(self, names: Iterable[str]) -> None:
        """Keeps these names for `rename_last`."""
        for name in names:
            self._names.reserve(name)

    def credit(self, *absorbed: Node) -> None:
        """Also credits the next nodes to the sources of nodes that they replace."""
        earlier = [source for node in absorbed for source in node.sources]
        self._sources = tuple(dict.fromkeys([*earlier, *self._sources]))

    def input(self, name: str, type: TensorType) -> Node:
        require_tensor(type.shape, f"The input '{name}'")
        self.inputs.append(Node(self._names.new(name), type))
        return self.inputs[-1]

    def parameter(self, name: str, type: TensorType) -> Node:
        """An input of a region that is being built."""
        return Node(self._names.new(f"{self._stem}/{name}"), type, sources=self._sources)

    @contextmanager
    def apart(self) -> Iterator[int]:
        """For the nodes of a region, which start at the number that it gives. None of them stays."""
        start, focus = len(self.nodes), (self._stem, self._sources)
        try:
            yield start
        finally:
            del self.nodes[start:]
            self.focus(*focus)

    @property
    def label(self) -> str:
        """What the user calls the node in hand."""
        return self._sources[0] if self._sources else self._stem

    def constant(self, data: ArrayLike, quant: Quant | None = None, name: str | None = None) -> Node:
        """A constant of the data's own type, except that every float becomes float32."""
        array = np.asarray(data)
        array = np.asarray(array, np.float32 if array.dtype.kind == "f" else None, order="C").view()
        array.flags.writeable = False
        type = TensorType(DType(array.dtype.name), array.shape, quant)
        return Node(self._names.new(name or f"{self._stem}/constant"), type, data=array)

    def add(self, op: Op, *inputs: Node, like: TensorType | None = None, name: str | None = None) -> Node:
        """A new operation. Its result takes the element type and scale of `like`, if that is given."""
        type = op.infer([x.type for x in inputs])
        require_tensor(type.shape, f"The tensor '{name or self._stem}'")
        if like is not None:
            type = like.reshaped(type.shape)
        self.nodes.append(Node(self._names.new(name or self._stem), type, op, inputs, sources=self._sources))
        return self.nodes[-1]

    def keep(self, node: Node, inputs: Sequence[Node]) -> Node:
        """An operation of an earlier graph, under its own name, on operands of the same types."""
        unchanged = all(new is old for new, old in zip(inputs, node.inputs, strict=True))
        self.nodes.append(node if unchanged else replace(node, inputs=tuple(inputs)))
        return self.nodes[-1]

    def rename_last(self, name: str) -> Node:
        self.nodes[-1] = replace(self.nodes[-1], name=name)
        return self.nodes[-1]

    def finish(
        self, outputs: Sequence[Node], interface: Interface | None = None, states: Sequence[State] = ()
    ) -> Graph:
        """The graph, dead nodes included. By default its ports are its own inputs and outputs."""
        interface = interface or Interface(own_ports(self.inputs), own_ports(outputs))
        return Graph(tuple(self.inputs), tuple(self.nodes), tuple(outputs), interface, tuple(states))


def own_ports(nodes: Sequence[Node]) -> tuple[Port, ...]:
    return tuple(Port(node.name, node.type) for node in nodes)


def _names_in(graph: Graph) -> Iterator[str]:
    """Those in its regions too."""
    for node in graph.users:
        yield node.name
        for region in node.op.subgraphs if node.op else ():
            yield from _names_in(region)


class Rebuilder(Builder):
    """Builds a graph in the image of another. `new` maps the old nodes visited so far to their successors."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(_names_in(graph))
        self.graph = graph
        self.inputs = list(graph.inputs)
        self.new: dict[Node, Node] = {node: node for node in (*graph.inputs, *graph.constants)}

    def retype_input(self, index: int, type: TensorType) -> Node:
        old = self.graph.inputs[index]
        self.inputs[index] = self.new[old] = replace(old, type=type)
        return self.inputs[index]

    def visit(self, make: Callable[[Node, list[Node]], Node]) -> None:
        """Replaces each operation with what `make` builds from it and its new operands."""
        for node in self.graph.nodes:
            self.focus(node.name, node.sources)
            count = len(self.nodes)
            made = make(node, [self.new[x] for x in node.inputs])
            # The replacement takes over the name, so that names stay the user's own.
            fresh = len(self.nodes) > count and made is self.nodes[-1] and made.name != node.name
            self.new[node] = self.rename_last(node.name) if fresh else made

    def result(self, outputs: Sequence[Node] | None = None, interface: Interface | None = None) -> Graph:
        """The new graph without its dead nodes."""
        outputs = [self.new[x] for x in self.graph.outputs] if outputs is None else outputs
        self.nodes = list(needed(self.nodes, outputs))
        return self.finish(outputs, interface or self.graph.interface, self.graph.states)


def with_outputs(graph: Graph, outputs: Sequence[Node]) -> Graph:
    """The part of a graph that computes some of its nodes."""
    interface = Interface(graph.interface.inputs, own_ports(outputs))
    return Graph(graph.inputs, needed(graph.nodes, outputs), tuple(outputs), interface)
