"""Warnings about a graph that is legal, but that nobody is likely to have meant."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from npuc.ir import Graph, Node, needed
from npuc.ops import Conv, Dense, Gather, Indicator, MatMul, Minimum, ReduceMax, Reshape, Softmax, Tile, Where
from npuc.quant import Range
from npuc.source.source import Source

# Trained weights stay far below this, even with a batch norm folded in.
_HUGE_WEIGHT = 1e5
_NAMED = 3
_PRODUCTS = (Conv, Dense, MatMul)
# Parts of their names in the file formats. Exporters leave other dead nodes behind, and those mean nothing.
_LAYER_WORDS = ("conv", "gemm", "matmul", "fully_connected", "lstm", "gru")


def about_graph(source: Source, graph: Graph) -> list[str]:
    """Of the graph as read, before the passes remove the evidence."""
    live = needed(graph.nodes, graph.outputs)
    used, varying = {*graph.outputs, *live, *(x for node in live for x in node.inputs)}, _varying(graph)
    results = zip(graph.interface.outputs, graph.outputs, strict=True)
    weights = {node: _largest_weight(node) for node in live}
    return [
        *_warning(
            "Unused input",
            (x.label for x in graph.inputs if x not in used),
            "No output depends on it. Check the export, or put it in fixed_inputs to drop it.",
        ),
        *_warning(
            "Constant output",
            (port.name for port, x in results if x not in varying),
            "It depends on no input. Check the export, or leave it out with cut.outputs.",
        ),
        *_warning(
            "Dead layer",
            () if source.file.selection else _dead_layers(source),
            "No output depends on it, so it is left out. Check that the model has the outputs you need.",
        ),
        *_warning(
            "Skipped activation",
            source.file.skipped_activations(),
            "TFLite's kernels leave out a fused TANH or SIGN_BIT, and so does this build. "
            "Make it an operator of its own.",
        ),
        *_warning(
            "Huge weights",
            (node.label for node, size in weights.items() if size is not None and size > _HUGE_WEIGHT),
            f"Some exceed {_HUGE_WEIGHT:,.0f}, and the rest may round to zero. Check the training.",
        ),
        *_warning(
            "Zero weights",
            (node.label for node, size in weights.items() if size == 0),
            "The layer ignores its input. Check that the trained weights were loaded before the export.",
        ),
        *_warning(
            "Softmax over one class",
            (x.label for x in live if isinstance(x.op, Softmax) and x.shape[x.op.axis] == 1),
            "It always gives 1. Check its axis, or use a sigmoid.",
        ),
    ]


def about_ranges(graph: Graph, ranges: Mapping[str, Range]) -> list[str]:
    """Names only where a range of zero width starts, since all that follows has one too."""
    flat = {x for x in (*graph.inputs, *graph.nodes) if (r := ranges.get(x.name)) and r.low == r.high}
    # Masks are often all ones, and their scale does not depend on it.
    flat -= {x for x in flat if _is_mask(x)}
    first = (x for x in graph.nodes if x in flat and not all(y in flat or y.is_constant for y in x.inputs))
    return list(
        _warning(
            "Range of zero width",
            (x.label for x in first),
            "It has one value in all calibration samples, so others will be lost. Check the data and its "
            "preprocessing, or whether the layer is dead.",
        )
    )


def _is_mask(node: Node) -> bool:
    if isinstance(node.op, Gather | Reshape | ReduceMax | Tile):
        return _is_mask(node.inputs[0])
    if isinstance(node.op, Where | Minimum):
        return all(map(_is_mask, node.inputs[-2:]))
    return isinstance(node.op, Indicator) or (node.is_constant and bool(np.isin(node.array, (0, 1)).all()))


def _dead_layers(source: Source) -> list[str]:
    """From the file, since the readers drop them."""
    dead = source.file.dead_operators()
    return [label for kind, label in dead if any(word in kind.lower() for word in _LAYER_WORDS)]


def _varying(graph: Graph) -> set[Node]:
    varying = set(graph.inputs)
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
    return varying


def _largest_weight(node: Node) -> float | None:
    if not isinstance(node.op, _PRODUCTS) or not (weights := node.inputs[1]).is_constant:
        return None
    return float(np.abs(weights.type.dequantize(weights.array)).max())


def _warning(what: str, labels: Iterable[str], meaning: str) -> Iterator[str]:
    if names := list(dict.fromkeys(labels)):
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        yield f"{what}: {', '.join(map(repr, names[:_NAMED]))}{more}. {meaning}"
