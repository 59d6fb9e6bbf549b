"""Passes that see into branches and loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from npuc.errors import InputError
from npuc.ir import Builder, Graph, Node, Rebuilder, Shape, inverse_permutation, needed
from npuc.ir.names import UniqueNames
from npuc.ir.regions import Regions, flattened
from npuc.limits import MAX_NODES
from npuc.ops import Gather, Result, Scatter, operator, reshape, transpose
from npuc.ops.composed.picking import numbered, pick
from npuc.ops.composed.scattering import scatter
from npuc.ops.control import Branch, ControlFlow, Loop, carried_states, is_counted
from npuc.ops.results import result, results_of
from npuc.passes.redundancy import fold_constant
from npuc.passes.rewriter import Rewriter

# The index of a result among those that are left, and the order in which it has its axes.
_Place = tuple[int, Shape | None]
# Optimizes a region. With the flag, its images may turn channels-last.
Optimize = Callable[[Graph, bool], Graph]


def optimize_regions(graph: Graph, optimize: Optimize) -> Graph:
    """Drops the results that nothing reads, and moves the transposes at a branch's ends out of it.

    There they cancel with those of the graph around it.
    """
    if not any(isinstance(node.op, ControlFlow) for node in graph.nodes):
        return graph
    graph = replace(graph, nodes=needed(graph.nodes, graph.outputs))
    b, places = Rebuilder(graph), dict[Node, _Place]()

    def make(node: Node, inputs: list[Node]) -> Node:
        if node in places:
            index, perm = places[node]
            made = result(b, inputs[0], index)
            return transpose(b, made, inverse_permutation(perm)) if perm else made
        if not isinstance(node.op, Branch | Loop):
            return b.keep(node, inputs)
        read = results_of(graph, node)
        if isinstance(node.op, Branch):
            call, found = _branch(b, node.op, inputs, list(read), optimize)
        else:
            call, found = _loop(b, node.op, inputs, list(read), optimize)
        places.update(zip(read.values(), found, strict=True))
        return call

    b.visit(make)
    return b.result()


def _part(region: Graph, inputs: Sequence[Node], outputs: Sequence[Node]) -> Builder:
    b = Builder()
    b.inputs, b.nodes = list(inputs), list(needed(region.nodes, outputs))
    return b


def _read_by(region: Graph, outputs: Sequence[Node]) -> set[Node]:
    return {*outputs, *(x for node in needed(region.nodes, outputs) for x in node.inputs)}


def _branch(
    b: Builder, op: Branch, operands: Sequence[Node], read: Sequence[int], optimize: Optimize
) -> tuple[Node, list[_Place]]:
    given, regions, arguments = dict(zip(op.parameters(), operands, strict=True)), [], [operands[0]]
    for region in op.regions:
        outputs = [region.outputs[index] for index in read]
        inputs = [x for x in region.inputs if x in _read_by(region, outputs)]
        regions.append(optimize(_part(region, inputs, outputs).finish(outputs), True))
        for x, port in zip(inputs, regions[-1].interface.inputs, strict=True):
            arguments.append(transpose(b, given[x], port.perm) if port.perm else given[x])
    perms = [x.perm or y.perm for x, y in zip(*(region.interface.outputs for region in regions), strict=True)]
    call = b.add(replace(op, regions=Regions(_turned(region, perms) for region in regions)), *arguments)
    return call, list(enumerate(perms))


def _turned(region: Graph, perms: Sequence[Shape | None]) -> Graph:
    """With its outputs in these orders of axes, and ports that are its own tensors."""
    b = Rebuilder(region)
    b.visit(b.keep)
    outputs = []
    for x, port, perm in zip(region.outputs, region.interface.outputs, perms, strict=True):
        b.focus(x.name, x.sources)
        outputs.append(transpose(b, x, perm) if perm and not port.perm else x)
    return b.finish(outputs)


def _loop(
    b: Builder, op: Loop, operands: Sequence[Node], read: Sequence[int], optimize: Optimize
) -> tuple[Node, list[_Place]]:
    (body,), live = op.regions, {0, *read}
    while True:
        used = _read_by(body, [body.outputs[index] for index in live])
        if (more := {index for index, x in enumerate(body.inputs[1:]) if x in used}) <= live:
            break
        live |= more
    kept = sorted(live)
    inputs, outputs = [body.inputs[0], *(body.inputs[i + 1] for i in kept)], [body.outputs[i] for i in kept]
    region = _part(body, inputs, outputs).finish(outputs, states=carried_states(len(kept)))
    call = b.add(
        replace(op, regions=Regions([optimize(region, False)])), *(operands[index] for index in kept)
    )
    return call, [(kept.index(index), None) for index in read]


def with_unique_names(graph: Graph) -> Graph:
    """Whatever rewrites a region names its nodes alone, and may take a name that is in use outside."""
    if flattened(graph) is graph:
        return graph
    return _renamed(graph, UniqueNames(x.name for x in graph.users), {x: x for x in graph.users})


def _renamed(graph: Graph, names: UniqueNames, known: dict[Node, Node]) -> Graph:
    """The `known` nodes keep their names."""
    new = {x: known.get(x) or replace(x, name=names.new(x.name)) for x in (*graph.inputs, *graph.constants)}
    for node in graph.nodes:
        op = node.op.mapped(lambda x: _renamed(x, names, {})) if isinstance(node.op, ControlFlow) else node.op
        name = node.name if node in known else names.new(node.name)
        new[node] = replace(node, name=name, op=op, inputs=tuple(new[x] for x in node.inputs))
    inputs, nodes, outputs = (
        tuple(new[x] for x in side) for side in (graph.inputs, graph.nodes, graph.outputs)
    )
    return replace(graph, inputs=inputs, nodes=nodes, outputs=outputs)


def unrolled(graph: Graph) -> Graph:
    """The same integers, with a copy of the body for each step of a loop whose count is fixed."""
    if not any(map(is_counted, graph.nodes)):
        return graph
    b = Rewriter(graph, ())
    _inline(b, graph, b.new)
    return b.result()


def _inline(b: Rewriter, graph: Graph, new: dict[Node, Node]) -> None:
    results: dict[Node, Sequence[Node]] = {}
    for node in graph.nodes:
        b.focus(node.name, node.sources)
        if node.inputs[0] in results and isinstance(node.op, Result):
            new[node] = results[node.inputs[0]][node.op.index]
        elif is_counted(node):
            results[node] = _steps(b, node, [new.get(x, x) for x in node.inputs])
        else:
            new[node] = _copy(b, node, [new.get(x, x) for x in node.inputs])


def _steps(b: Rewriter, node: Node, carried: list[Node]) -> list[Node]:
    assert isinstance(node.op, Loop)
    (body,) = node.op.regions
    if len(b.nodes) + node.op.limit * len(body.nodes) > MAX_NODES:
        raise InputError(
            f"Unrolled, the loop '{node.label}' would pass the limit of {MAX_NODES:,} operators."
        )
    for step in range(node.op.limit):
        new = dict(zip(body.inputs, [b.constant(np.int32(step)), *carried], strict=True))
        _inline(b, body, new)
        carried = [new.get(x, x) for x in body.outputs]
    return carried


def _copy(b: Rewriter, node: Node, inputs: Sequence[Node]) -> Node:
    """Rows at what is now a constant position become slices and concatenations."""
    op = operator(node)
    if folded := fold_constant(b, replace(node, inputs=tuple(inputs))):
        return folded
    if isinstance(op, Gather) and inputs[1].is_constant:
        return pick(b, inputs[0], op.evaluate([numbered(inputs[0].shape), inputs[1].array]))
    if isinstance(op, Scatter) and inputs[1].is_constant:
        sources = op.evaluate([np.full(node.shape, -1), inputs[1].array, numbered(inputs[2].shape)]).ravel()
        if len(written := np.flatnonzero(sources >= 0)) == inputs[2].type.size:
            updates = reshape(b, inputs[2], written.shape)
            return scatter(b, inputs[0], updates, written[np.argsort(sources[written])])
    return b.add(op, *inputs, like=node.type)
