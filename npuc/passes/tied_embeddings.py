"""A language model's last layer often has the embedding table for its weights."""

import numpy as np

from npuc.ir import Node
from npuc.ops import UNBOUNDED, Dense, Gather, MatMul, reshape
from npuc.passes.rewriter import Rewriter


def head_as_product(r: Rewriter, node: Node, most_rows: int) -> Node | None:
    """dense(x, table) = x @ table, where a gather reads that table too, so that it is stored once

    An NPU's weights are compressed, so the target has to multiply by a plain table, of up to `most_rows`.
    """
    if not isinstance(node.op, Dense) or node.op.bounds != UNBOUNDED or node.shape[-1] > most_rows:
        return None
    x, weights, bias = node.inputs
    # A model that came quantized keeps its own arithmetic.
    if not (weights.dtype.is_float and weights.is_constant and bias.is_constant) or bias.array.any():
        return None
    for table in (y.inputs[0] for y in r.graph.nodes if isinstance(y.op, Gather)):
        if table.is_constant and np.array_equal(table.array, weights.array[None]):
            rows = reshape(r, x, (1, x.type.size // x.shape[-1], x.shape[-1]))
            return reshape(r, r.add(MatMul(), rows, table), node.shape)
    return None
