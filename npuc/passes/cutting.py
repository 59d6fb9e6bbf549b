"""Cuts a graph into parts that run one after another, and joins such parts again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from npuc.ir import Graph, Interface, Node, require
from npuc.ir.builder import own_ports


def crossings(graph: Graph) -> list[tuple[Node, ...]]:
    """For each number of operations from 0 to all: the tensors that exist by then and are still needed."""
    last = {x: index for index, node in enumerate(graph.nodes) for x in node.inputs}
    last |= dict.fromkeys(graph.outputs, len(graph.nodes))
    found = [tuple(x for x in graph.inputs if x in last)]
    for index, node in enumerate(graph.nodes):
        found.append(tuple(x for x in (*found[-1], node) if last.get(x, -1) > index))
    return found


def part_of(graph: Graph, start: int, end: int) -> Graph:
    """Operations `start` to `end`. What a later part needs of an earlier one passes through."""
    alive, interface = crossings(graph), graph.interface
    is_first, is_last = start == 0, end == len(graph.nodes)
    given, results = graph.inputs if is_first else alive[start], graph.outputs if is_last else alive[end]
    inputs = given if is_first else [Node(x.name, x.type, sources=x.sources) for x in given]
    new = dict(zip(given, inputs, strict=True))
    nodes = _copied(graph.nodes[start:end], new)
    own = Interface(
        interface.inputs if is_first else own_ports(given),
        interface.outputs if is_last else own_ports(results),
        buffers=tuple(x for x in interface.buffers if (is_first if x.side == "input" else is_last)),
        # For `joined`: these tensors may lie in any part.
        undetected=interface.undetected if is_last else (),
    )
    return Graph(tuple(inputs), nodes, tuple(new.get(x, x) for x in results), own)


def joined(parts: Sequence[Graph]) -> Graph:
    for before, after in pairwise(parts):
        fits = [x.type for x in before.outputs] == [x.type for x in after.inputs]
        require(fits, "a part does not take what the one before it gives")
    nodes, outputs = parts[0].nodes, parts[0].outputs
    for part in parts[1:]:
        new = dict(zip(part.inputs, outputs, strict=True))
        nodes += _copied(part.nodes, new)
        outputs = tuple(new.get(x, x) for x in part.outputs)
    first, last = parts[0].interface, parts[-1].interface
    interface = replace(last, inputs=first.inputs, buffers=first.buffers + last.buffers)
    return Graph(parts[0].inputs, nodes, outputs, interface)


def _copied(nodes: Sequence[Node], new: dict[Node, Node]) -> tuple[Node, ...]:
    for node in nodes:
        new[node] = replace(node, inputs=tuple(new.get(x, x) for x in node.inputs))
    return tuple(new[node] for node in nodes)
