"""The real-valued tensors by which the error of a graph's outputs is measured."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from npuc.ir import Array, Graph, Node, Rebuilder, device_names
from npuc.ops import Reshape, Softmax, Transpose
from npuc.passes.differentiation import has_reverse

# Most samples saturate a final softmax and would tell nothing, so choices are made on flatter scores.
_TEMPERATURE = 3.0


def real_outputs(graph: Graph) -> dict[str, list[Node]]:
    """By the name of each device tensor. Indices and flags are represented by the last real values."""
    pairs = zip(device_names(graph.interface.outputs), graph.outputs, strict=True)
    return {name: ends for name, x in pairs if (ends := _last_real([x]))}


def with_stand_ins(graph: Graph, ends: Iterable[Node]) -> list[Node]:
    """The ends, and the real operands of all on the way to them that has no derivative."""
    found = list(ends)
    reached = set(found)
    for node in (x for x in reversed(graph.nodes) if x in reached):
        if has_reverse(node):
            reached.update(x for x in node.inputs if x.is_real)
        else:
            found += (before := _last_real(node.inputs))
            reached.update(before)
    return list(dict.fromkeys(found))


def final_softmaxes(graph: Graph) -> list[Node]:
    found = []
    for x in (x for ends in real_outputs(graph).values() for x in ends):
        while isinstance(x.op, Reshape | Transpose):
            x = x.inputs[0]
        found += [x] if isinstance(x.op, Softmax) and x.dtype.is_float else []
    return found


def softened(graph: Graph) -> Graph:
    """With a higher temperature in each final softmax. Its nodes keep their names."""
    if not (softmaxes := set(final_softmaxes(graph))):
        return graph
    b = Rebuilder(graph)

    def make(node: Node, inputs: list[Node]) -> Node:
        if node in softmaxes and isinstance(node.op, Softmax):
            node = replace(node, op=replace(node.op, beta=node.op.beta / _TEMPERATURE))
        return b.keep(node, inputs)

    b.visit(make)
    return b.result()


def energy(values: Array) -> float:
    flat = values.ravel()
    with np.errstate(all="ignore"):
        total = float(flat @ flat)
    # The squares of an attention mask overflow a float32.
    return total if np.isfinite(total) else float(np.square(finite(flat), dtype=np.float64).sum())


def finite(values: Array) -> Array:
    return np.asarray(np.nan_to_num(values, nan=0.0, posinf=0.0, neginf=0.0))


def _last_real(nodes: Iterable[Node]) -> list[Node]:
    found, seen, waiting = [], set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) in seen or node.is_constant:
            continue
        seen.add(node)
        if node.is_real:
            found.append(node)
        else:
            waiting += node.inputs
    return found
