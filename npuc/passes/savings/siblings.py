"""Merges layers that can run as one: those that read one input, and those that share their weights.

The merged result has one encoding, so only layers that already agree in it merge, and no bit changes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from itertools import accumulate
from math import ceil, prod

import numpy as np

from npuc.ir import Builder, Graph, Node, Quant, Rebuilder
from npuc.ops import Concat, Conv, Dense, Reshape, Slice, Transpose, Window, concat, operator, reshape
from npuc.primitives.shapes import with_axis

# The NPU computes channels in groups of 8, stores them in groups of 16, and usually reads its input once
# for every 32.
_CHANNEL_GROUPS = (8, 16, 32)
# With fewer products in a sum, merging saves next to nothing; or less than it costs to copy a part out.
_FEWEST_TAPS, _FEWEST_TAPS_IF_COPIED = 32, 512
# A merged tensor may be this large even in a model whose own are all smaller.
_SMALL_TENSOR = 4096


@dataclass(frozen=True)
class Siblings:
    """Layers of which none depends on another."""

    layers: tuple[Node, ...]
    # Otherwise they share their input.
    share_weights: bool


def merge_siblings(graph: Graph) -> Graph:
    """On a quantized graph. It gives the same outputs, bit for bit."""
    families = [family for family in find_siblings(graph, _encodings) if family.layers[0].type.quant]
    if not families:
        return graph
    b, family_of = Rebuilder(graph), {layer: family for family in families for layer in family.layers}
    for node in _in_order(graph, family_of):
        if family := family_of.get(node):
            b.focus(f"{node.name}/siblings", dict.fromkeys(s for x in family.layers for s in x.sources))
            (_merge_calls if family.share_weights else _merge_projections)(b, family.layers)
        else:
            b.new[node] = b.keep(node, [b.new[x] for x in node.inputs])
    return b.result()


def find_siblings(graph: Graph, kind: Callable[[Node], Hashable]) -> list[Siblings]:
    """The families that are cheaper merged. The layers of one are of one `kind`."""
    content, depths = cache(_content), _depths(graph)
    room = max(_SMALL_TENSOR, *(x.type.size for x in (*graph.inputs, *graph.nodes, *graph.outputs)))
    layers = [node for node in graph.nodes if _is_layer(node)]
    # Calls that are needed at about the same time go together, whatever their order in the file.
    by_need = sorted(layers, key=_heights(graph).__getitem__, reverse=True)
    alike = _grouped(
        (x for x in by_need if _waits_for_weights(x) and not _is_block_of_gates(x)),
        lambda x: (x.op, kind(x), depths[x], x.inputs[1].shape),
    )
    calls = [
        run
        for group in alike
        for same in _grouped(group, lambda x: (content(x.inputs[1]), content(x.inputs[2])))
        for run in _runs(same, room)
    ]
    outputs = set(graph.outputs)
    taken = {layer for run in calls for layer in run}
    readers = _grouped(
        (x for x in layers if x not in taken and _sums_enough(x, x in outputs, graph.users[x])),
        lambda x: (x.op, kind(x), x.inputs[0], _weight_format(x)),
    )
    projections = [run for group in readers for run in _runs(group, room) if _saves_channel_groups(run)]
    return [*(Siblings(run, True) for run in calls), *(Siblings(run, False) for run in projections)]


def _is_layer(node: Node) -> bool:
    """A dense layer, or a convolution without groups."""
    if not isinstance(node.op, Conv | Dense):
        return False
    x, weights, bias = node.inputs
    return weights.is_constant and bias.is_constant and not x.is_constant and x.shape[-1] == weights.shape[-1]


def _depths(graph: Graph) -> dict[Node, int]:
    """The most layers on any way to each node.

    A layer is deeper than all that it depends on, so those of one depth are independent, and merging them
    closes no cycle, not even together with other merges.
    """
    depths: dict[Node, int] = {}
    for node in graph.nodes:
        depths[node] = max((depths.get(x, 0) for x in node.inputs), default=0) + _is_layer(node)
    return depths


def _heights(graph: Graph) -> dict[Node, int]:
    """The most layers on any way from each node."""
    heights: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        heights[node] = max((heights[x] + _is_layer(x) for x in graph.users[node]), default=0)
    return heights


def _encodings(layer: Node) -> Hashable:
    return layer.type.reshaped(()), layer.inputs[0].type.reshaped(())


def _content(constant: Node) -> Hashable:
    return constant.type, sha256(constant.array.tobytes()).digest()


def _weight_format(layer: Node) -> Hashable:
    """Scales for each channel can be joined. One for the whole tensor has to be the same."""
    types = (x.type for x in layer.inputs[1:])
    return tuple((t.dtype, t.shape[1:], t.quant and (t.quant.axis == 0 or t.quant)) for t in types)


def _waits_for_weights(layer: Node) -> bool:
    """Whether fetching the weights costs more than copying the input and the result, as merging may."""
    x, weights, _ = layer.inputs
    on_rows = not isinstance(layer.op, Conv) or layer.op.window == Window()
    return on_rows and weights.type.size > x.type.size + layer.type.size


def _is_block_of_gates(layer: Node) -> bool:
    """Several rows of widened sums. An integer LSTM makes them in blocks, as all would be too large."""
    return layer.dtype.size > layer.inputs[0].dtype.size and layer.type.size > layer.shape[-1]


def _sums_enough(layer: Node, is_output: bool, users: Sequence[Node]) -> bool:
    """Most readers take a part of the merged result where it lies. Moves and ports need it copied."""
    is_copied = is_output or any(isinstance(x.op, Concat | Reshape | Transpose) for x in users)
    return prod(layer.inputs[1].shape[1:]) >= (_FEWEST_TAPS_IF_COPIED if is_copied else _FEWEST_TAPS)


def _saves_channel_groups(layers: Sequence[Node]) -> bool:
    """Whether narrow layers fill each other's unused channels. Wide ones take as long merged as apart."""
    widths = [x.shape[-1] for x in layers]
    return any(ceil(sum(widths) / n) < sum(ceil(width / n) for width in widths) for n in _CHANNEL_GROUPS)


def _grouped(layers: Iterable[Node], key: Callable[[Node], Hashable]) -> list[list[Node]]:
    groups = defaultdict(list)
    for layer in layers:
        groups[key(layer)].append(layer)
    return [group for group in groups.values() if len(group) > 1]


def _runs(layers: Sequence[Node], room: int) -> list[tuple[Node, ...]]:
    """Runs of at least two, whose merged tensors stay within `room` elements."""
    runs: list[list[Node]] = [[]]
    used = 0
    for layer in layers:
        joins_inputs = layer.inputs[0] is not layers[0].inputs[0]
        size = max(layer.type.size, layer.inputs[0].type.size * joins_inputs)
        if used + size > room:
            runs.append([])
            used = 0
        runs[-1].append(layer)
        used += size
    return [tuple(run) for run in runs if len(run) > 1]


def _in_order(graph: Graph, family_of: dict[Node, Siblings]) -> Iterator[Node]:
    """The graph's order, but with one layer for each family, and after all that the family reads."""
    done = {*graph.inputs, *graph.constants}
    pending = [(node, False) for node in reversed(graph.nodes)]
    while pending:
        node, ready = pending.pop()
        if node in done:
            continue
        members = family_of[node].layers if node in family_of else (node,)
        if ready:
            done.update(members)
            yield node
        else:
            pending.append((node, True))
            pending += [(x, False) for member in reversed(members) for x in reversed(member.inputs)]


def _merge_projections(b: Rebuilder, layers: Sequence[Node]) -> None:
    """f(x, w) and f(x, v) are the two parts of f(x, concat(w, v))."""
    first = layers[0]
    constants = (_joined(b, [layer.inputs[i] for layer in layers]) for i in (1, 2))
    merged = b.add(operator(first), b.new[first.inputs[0]], *constants, like=first.type)
    _hand_out(b, merged, layers, merged.rank - 1, [layer.shape[-1] for layer in layers])


def _merge_calls(b: Rebuilder, layers: Sequence[Node]) -> None:
    """f(x, w) and f(y, w) are the two parts of f(concat(x, y), w)."""
    first, (_, weights, bias) = layers[0], layers[0].inputs
    counts = [layer.type.size // layer.shape[-1] for layer in layers]
    # Rows for a dense layer, and one image of one column for a convolution.
    axis = int(isinstance(first.op, Conv))
    ones, depth = (1,) * axis, weights.shape[-1]
    parts = [
        reshape(b, b.new[layer.inputs[0]], (*ones, count, *ones, depth))
        for layer, count in zip(layers, counts, strict=True)
    ]
    merged = b.add(operator(first), concat(b, parts, axis), weights, bias, like=first.type)
    _hand_out(b, merged, layers, axis, counts)


def _hand_out(b: Rebuilder, merged: Node, layers: Sequence[Node], axis: int, sizes: Sequence[int]) -> None:
    """Each layer's part of the merged result takes over its name."""
    for layer, start, size in zip(layers, accumulate(sizes, initial=0), sizes, strict=False):
        b.focus(layer.name, layer.sources)
        starts, shape = with_axis((0,) * merged.rank, axis, start), with_axis(merged.shape, axis, size)
        reshape(b, b.add(Slice(starts, (1,) * merged.rank, shape), merged), layer.shape)
        b.new[layer] = b.rename_last(layer.name)


def _joined(b: Builder, constants: Sequence[Node]) -> Node:
    quants = [x.type.quant for x in constants if x.type.quant]
    quant = quants[0] if quants else None
    if quant and quant.axis is not None:
        scales, zero_points = (
            [s for q in quants for s in q.scales],
            [z for q in quants for z in q.zero_points],
        )
        quant = Quant(tuple(scales), tuple(zero_points), quant.axis)
    return b.constant(np.concatenate([x.array for x in constants]), quant)
