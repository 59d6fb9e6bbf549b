"""Operators for which Vela's command stream would not give npuc's integers.

TFLite Micro works out rescaling factors in double precision. For some operators Vela takes a step in
single precision, which moves a few results in a million by one.
"""

from dataclasses import replace

import numpy as np

from npuc import ops
from npuc.formats.tflite.families.functions import is_gathered
from npuc.ir import Array, Builder, DType, Node, Quant, TensorType
from npuc.ops.functions import Function
from npuc.ops.indexing import Gather
from npuc.ops.logic import Calculate
from npuc.primitives import Rounding, Scale, Store

_PRECISION = "some results depend on the precision of its rescaling factor, in which Vela differs"


def as_shown(node: Node) -> Node:
    """The node, or an equal one for which Vela's stream is exact.

    Vela works out a dense layer's factors in double precision only if each output has its own scale.
    It rounds a sum once, and a dense layer twice, as TFLite Micro does both.
    """
    if _is_sum_of_rows(node):
        (x,), b = node.inputs, Builder()
        ones = b.constant(np.ones((1, x.shape[-1]), np.int8), Quant.of(1))
        return replace(
            node, op=ops.Dense(), inputs=(x, ones, b.constant(np.zeros(1, np.int32), Quant.of(x.type.scale)))
        )
    if not isinstance(node.op, ops.Dense):
        return node
    x, weights, bias = node.inputs
    quant, outputs = weights.type.quant, weights.shape[0]
    if quant is None or len(quant.scales) == outputs:
        return node
    each = Quant(quant.scales * outputs, quant.zero_points * outputs, 0)
    return replace(node, inputs=(x, Builder().constant(weights.array, each), bias))


def _is_sum_of_rows(node: Node) -> bool:
    is_int8 = node.dtype is DType.INT8 and node.type.quant is not None
    return is_int8 and node.op == ops.Sum((node.rank - 1,))


def why_inexact(node: Node) -> str | None:
    """Why a node that TFLite can express has to be kept from Vela, or None."""
    op, wide = node.op, node.dtype is DType.INT16
    is_quantizing = isinstance(op, ops.Cast) and node.type.quant
    if is_quantizing or isinstance(op, Calculate) or (isinstance(op, Gather) and node.inputs[0].rank > 3):
        return "TFLite has it only as several operators, which Vela is not known to keep exact"
    if node.type.quant is None or not isinstance(op, ops.Operator):
        return None
    if isinstance(op, ops.Mul) and wide:
        return "Vela rounds 16-bit products differently"
    if isinstance(op, ops.LeakyRelu) and wide:
        return "Vela rounds a 16-bit leaky ReLU differently"
    if isinstance(op, ops.LeakyRelu) and op.slope < 0 and _slopes_differ(node, op.slope):
        return "Vela rounds the ties of a negative slope differently"
    if is_gathered(node):
        return "Vela cannot be given a table, and no TFLite operator computes this one"
    if isinstance(op, Function) and _tables_differ(node, op):
        return "Vela's table for this function differs from TFLite Micro's"
    if isinstance(op, ops.Softmax) and node.inputs[0].dtype is DType.INT16:
        return "Vela's table of reciprocals for a 16-bit softmax differs from TFLite Micro's"
    if isinstance(op, ops.Sum) and not _is_sum_of_rows(node) and _roundings_differ(node, op):
        return "Vela rounds a sum once, and TFLite Micro twice"
    if isinstance(op, ops.LinearResize):
        return "Vela rounds a bilinear resize differently"
    if op.weighted and wide and node.inputs[2].dtype is DType.INT32:
        return "Vela is not known to round 16-bit sums with a 32-bit bias as TFLite Micro does"
    return _PRECISION if _depends_on_precision(node) else None


def _tables_differ(node: Node, op: Function) -> bool:
    """Vela follows the kernel for some functions, and takes the nearest integers for the others."""
    x, result = node.inputs[0].type, node.type
    if x.dtype is DType.INT16:
        return op.plain_name != "abs"
    nearest = replace(op, reference=False).table(x, result)
    return op.plain_name in ("elu", "sigmoid", "tanh") and not np.array_equal(nearest, op.table(x, result))


def _depends_on_precision(node: Node) -> bool:
    match node.op:
        case ops.Mul() | ops.Clamp():
            return _products_differ(node, node.op.bounds.store(node.type))
        case ops.LeakyRelu():
            return _slopes_differ(node, node.op.slope)
        case ops.MatMul():
            a, b = (np.abs(_steps(x.type)).max() for x in node.inputs)
            return _sums_differ(node, ops.UNBOUNDED.store(node.type), a * b * node.inputs[0].shape[-1])
        case ops.Dense() if node.shape[-1] == 1:
            # With one output, a scale for each cannot be told from a scale for all.
            x, weights, bias = node.inputs
            heaviest = np.abs(weights.array.astype(np.int64) - weights.type.zero_point).sum()
            largest = np.abs(_steps(x.type)).max() * heaviest + abs(int(bias.array[0]))
            return _sums_differ(node, node.op.bounds.store(node.type), largest)
    return False


def _products_differ(node: Node, store: Store) -> bool:
    values, single, double = np.ones(1, np.int64), np.float32(1), 1.0
    for x in node.inputs:
        values = np.outer(values, _steps(x.type)).ravel()
        single, double = single * np.float32(x.type.scale), double * x.type.scale
    factors = float(single / np.float32(node.type.scale)), double / node.type.scale
    return _differ(values, store, *map(Scale.of, factors))


def _slopes_differ(node: Node, slope: float) -> bool:
    x, store = node.inputs[0].type, ops.UNBOUNDED.store(node.type)
    steps = _steps(x)
    for values, gain in ((steps[steps >= 0], 1.0), (steps[steps < 0], abs(slope))):
        single = np.float32(x.scale) * np.float32(gain) / np.float32(node.type.scale)
        double = x.scale * float(np.float32(gain)) / node.type.scale
        # Vela applies a negative slope's sign before it rounds, and TFLite Micro after.
        sign = -1 if slope < 0 and values.size and values[0] < 0 else 1
        theirs, ours = Scale.of(float(single)).apply(sign * values), sign * Scale.of(double).apply(values)
        if not np.array_equal(store.apply(theirs), store.apply(ours)):
            return True
    return False


def _sums_differ(node: Node, store: Store, largest: int) -> bool:
    """Whether a sum of at most `largest` shows that Vela multiplies the operands' scales as singles."""
    a, b = (x.type.scale for x in node.inputs[:2])
    coarse, fine = (Scale.of(product / node.type.scale) for product in (float(np.float32(a * b)), a * b))
    if node.dtype is DType.INT16:
        coarse, fine = coarse.narrowed(), fine.narrowed()
    return _differ_on_a_sum(store, coarse, fine, largest)


def _roundings_differ(node: Node, op: ops.Sum) -> bool:
    x = node.inputs[0].type
    largest, factor = np.abs(_steps(x)).max() * x.size // node.type.size, x.scale / node.type.scale
    return _differ_on_a_sum(
        ops.UNBOUNDED.store(node.type), Scale.of(factor, Rounding.NATURAL), Scale.of(factor), largest
    )


def _differ_on_a_sum(store: Store, coarse: Scale, fine: Scale, largest: int) -> bool:
    if not fine.multiplier:
        return coarse != fine
    # Both results rise in steps, so if they differ anywhere they do so beside a step of either.
    levels = np.arange(store.low, store.high) - store.zero_point + 0.5
    edges = np.round(levels * 2.0**fine.shift / fine.multiplier).astype(np.int64)
    sums = np.clip(np.add.outer(edges, np.arange(-3, 4)), -largest, largest)
    return _differ(sums, store, coarse, fine)


def _differ(values: Array, store: Store, coarse: Scale, fine: Scale) -> bool:
    return not np.array_equal(store.apply(coarse.apply(values)), store.apply(fine.apply(values)))


def _steps(type: TensorType) -> Array:
    return np.arange(type.dtype.min, type.dtype.max + 1) - type.zero_point
