"""Lets each region of a branch or a loop be refined as a graph of its own."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from npuc.ir import Array, Graph, Node, Rebuilder
from npuc.ir.regions import Regions, flattened
from npuc.ir.results import to_row
from npuc.ir.walk import evaluate, evaluate_node, trace
from npuc.ops.control import ControlFlow
from npuc.quant.error.stacks import Sample, has_float_weights

# The name of a node, and the index of one of its regions.
Place = tuple[str, int]
# A long loop has this many steps after a few samples, and is too slow to run on all.
_ENOUGH_ENTRIES = 1024


def weighted_regions(graph: Graph) -> dict[Place, Graph]:
    """Those that have weights to fit. A region within one of them is not listed."""
    return {
        (node.name, index): region
        for node in graph.nodes
        if isinstance(node.op, ControlFlow)
        for index, region in enumerate(node.op.regions)
        if any(map(has_float_weights, flattened(region).nodes))
    }


def entries(graph: Graph, samples: Sequence[Sample]) -> dict[Place, list[Sample]]:
    """The inputs of each region, each time that the samples reach it."""
    found: dict[Place, list[Sample]] = defaultdict(list)

    def compute(node: Node, operands: Sequence[Array]) -> Array:
        if not isinstance(op := node.op, ControlFlow):
            return evaluate_node(node, operands)

        def enter(index: int, inputs: Sequence[Array]) -> Sequence[Array]:
            found[node.name, index].append(inputs)
            return evaluate(op.regions[index], inputs)

        results = zip(op.regions[0].outputs, op.execute(operands, enter), strict=True)
        return to_row([x.type.dequantize(values) for x, values in results])

    for sample in samples:
        deque(trace(graph, sample, compute), maxlen=0)
        if max(map(len, found.values()), default=0) >= _ENOUGH_ENTRIES:
            break
    return found


def with_regions(graph: Graph, regions: Mapping[Place, Graph]) -> Graph:
    """They take the place of regions with the same inputs and outputs."""
    b = Rebuilder(graph)

    def make(node: Node, inputs: list[Node]) -> Node:
        if isinstance(op := node.op, ControlFlow):
            own = Regions(regions.get((node.name, index), x) for index, x in enumerate(op.regions))
            node = replace(node, op=replace(op, regions=own))
        return b.keep(node, inputs)

    b.visit(make)
    return b.result()
