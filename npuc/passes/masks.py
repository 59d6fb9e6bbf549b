"""Rules that make attention masks from integers without booleans, which the NPU does not have."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from npuc import ops
from npuc.ir import Array, Builder, DType, Node
from npuc.ops.composed.picking import broadcast
from npuc.ops.indicator import LARGEST_BOUND, Indicator
from npuc.passes.broadcasts import broadcast_after_arithmetic
from npuc.passes.manager import Pass
from npuc.passes.rewriter import Rewriter, rewriting

_MOVES = (ops.Concat, ops.Reshape, ops.Slice, ops.Take, ops.Tile, ops.Transpose)
# In float32, adding this to a score leaves nothing of the score.
_ABSORBS = -1e9
# Stands for minus infinity. Several can be added up, and stay finite.
_FINITE = -1e30


def mask_as_numbers(r: Rewriter, node: Node) -> Node | None:
    """where(i < c, a, b) = indicator(i, c), also through moves and logic, for numbers a and b"""
    if not node.dtype.is_float or not isinstance(node.op, ops.Cast | ops.Where):
        return None
    mask = node.inputs[0]
    if mask.dtype is not DType.BOOL or mask.is_constant or not _is_from_integers(mask):
        return None
    if isinstance(node.op, ops.Cast):
        return _chosen(r, mask, 1.0, 0.0)
    on, off = (_number(x) for x in node.inputs[1:])
    on, off = (x if x is None or x == -np.inf else max(x, _FINITE) for x in (on, off))
    if on is not None and off is not None:
        return broadcast(r, _chosen(r, mask, on, off), node.shape)
    if off is not None and off <= _ABSORBS:
        return r.add(ops.Add(), node.inputs[1], _chosen(r, mask, 0.0, off))
    if on is not None and on <= _ABSORBS:
        return r.add(ops.Add(), node.inputs[2], _chosen(r, mask, on, 0.0))
    return None


def _number(x: Node) -> float | None:
    return float(x.array.flat[0]) if x.is_constant and (x.array == x.array.flat[0]).all() else None


def _is_from_integers(mask: Node) -> bool:
    if mask.is_constant:
        return True
    if isinstance(mask.op, ops.Gather):
        return _is_from_integers(mask.inputs[0])
    if isinstance(mask.op, _MOVES) or mask.op in (ops.Calculate("and"), ops.Calculate("or")):
        return all(map(_is_from_integers, mask.inputs))
    if _is_negation(mask):
        return _is_from_integers(mask.inputs[0])
    is_plain = all(x.dtype is DType.INT32 and not x.type.quant for x in mask.inputs)
    if isinstance(mask.op, ops.Cast):
        return is_plain
    bounds = [x.array.astype(np.int64) for x in mask.inputs if x.is_constant and is_plain]
    is_bounded = len(bounds) == 1 and np.abs(bounds[0]).max() < LARGEST_BOUND
    return isinstance(mask.op, ops.Calculate) and is_plain and is_bounded


def _is_negation(mask: Node) -> bool:
    compares = mask.op == ops.Calculate("equal") and mask.inputs[0].dtype is DType.BOOL
    return compares and _number(mask.inputs[1]) == 0 and mask.shape == mask.inputs[0].shape


def _chosen(b: Builder, mask: Node, on: float, off: float) -> Node:
    """`on` where a mask that is made from integers is true, and `off` elsewhere."""
    if mask.is_constant:
        return b.constant(np.where(mask.array, on, off))
    if isinstance(mask.op, _MOVES):
        return b.add(mask.op, *(_chosen(b, x, on, off) for x in mask.inputs))
    if isinstance(mask.op, ops.Gather):
        return b.add(mask.op, _chosen(b, mask.inputs[0], on, off), mask.inputs[1])
    if _is_negation(mask):
        return _chosen(b, mask.inputs[0], off, on)
    if isinstance(mask.op, ops.Cast):
        zero = b.constant(np.zeros((1,) * mask.rank, np.int32))
        return b.add(Indicator("equal", off, on), mask.inputs[0], zero)
    assert isinstance(mask.op, ops.Calculate)
    if mask.op.function not in ("and", "or"):
        return _compared(b, mask.op.function, mask.inputs[0], mask.inputs[1], on, off)
    is_and = mask.op.function == "and"
    deciding = [x for x in mask.inputs if _number(x) != is_and]
    parts = [_chosen(b, x, on, off) for x in deciding]
    joined = (
        parts[0]
        if len(parts) == 1
        else b.add(ops.Minimum() if is_and == (on > off) else ops.Maximum(), *parts)
    )
    return broadcast(b, joined, mask.shape)


def _compared(b: Builder, relation: str, left: Node, right: Node, on: float, off: float) -> Node:
    x, bound = (right, left) if left.is_constant else (left, right)
    if relation in ("equal", "not_equal"):
        return b.add(Indicator("equal", *((on, off) if relation == "equal" else (off, on))), x, bound)
    # c < x is not (x < c + 1), and c <= x is not (x < c).
    if (relation == "less_equal") != left.is_constant:
        bound = b.constant(bound.array + np.int32(1))
    return b.add(Indicator("less", *((off, on) if left.is_constant else (on, off))), x, bound)


def guard_as_product(r: Rewriter, node: Node) -> Node | None:
    """where(max(m) == -inf, 0, softmax(s + m)) = softmax(s + finite(m)) * max(m > -inf)

    That is how ONNX's Attention gives zeros for a row that is wholly masked. Infinity has no scale.
    """
    if not isinstance(node.op, ops.Where):
        return None
    hidden, zero, shares = node.inputs
    test = _unreshaped(hidden)
    if test.op != ops.Calculate("equal") or _number(test.inputs[1]) != -np.inf or _number(zero) != 0:
        return None
    top = _unreshaped(test.inputs[0])
    if not isinstance(top.op, ops.ReduceMax) or not isinstance(shares.op, ops.Softmax):
        return None
    (mask,), (total,) = top.inputs, shares.inputs
    terms = [_unreshaped(x) is _unreshaped(mask) for x in total.inputs]
    if total.op != ops.Add() or terms != [False, True] or shares.shape != node.shape:
        return None
    finite = _remapped(r, total.inputs[1], lambda x: np.maximum(x, _FINITE), ops.Add()) or total.inputs[1]
    safe = r.add(shares.op, r.add(total.op, total.inputs[0], finite))
    if (visible := _remapped(r, mask, lambda x: (x > -np.inf).astype(np.float32), ops.Minimum())) is None:
        return safe
    return r.add(ops.Mul(), safe, ops.reshape(r, r.add(top.op, visible), hidden.shape))


def safe_softmax_as_product(r: Rewriter, node: Node) -> Node | None:
    """where(all(x == -inf), 0, softmax(x)) = softmax(finite(x)) * max(x > -inf)

    That is how PyTorch's attention is decomposed. Its ONNX exporter tests the softmax for NaN instead.
    """
    if not isinstance(node.op, ops.Where) or not isinstance(softmax := node.inputs[2].op, ops.Softmax):
        return None
    hidden, zero, shares = node.inputs
    (total,), top = shares.inputs, ops.ReduceMax((softmax.axis,))
    finds_nan = hidden.op == ops.Calculate("not_equal") and hidden.inputs == (shares, shares)
    is_guard = finds_nan or _finds_hidden_rows(hidden, total, top)
    if not is_guard or _number(zero) != 0 or shares.shape != node.shape:
        return None
    masks = [x for x in total.inputs if _has_infinity(x)] if total.op == ops.Add() else []
    mask = masks[0] if len(masks) == 1 else total
    finite = _remapped(r, total, lambda x: np.maximum(x, _FINITE), ops.Add())
    visible = _remapped(r, mask, lambda x: (x > -np.inf).astype(np.float32), ops.Minimum())
    if not (finite and visible):
        return None if finds_nan else shares
    return r.add(ops.Mul(), r.add(softmax, finite), r.add(top, visible))


def _finds_hidden_rows(hidden: Node, x: Node, top: ops.ReduceMax) -> bool:
    """Whether it is not(0.5 < top(float(not(x == -inf))))."""
    if not _is_negation(hidden):
        return False
    some = hidden.inputs[0]
    if some.op != ops.Calculate("less") or _number(some.inputs[0]) != 0.5 or some.inputs[1].op != top:
        return False
    (ones,) = some.inputs[1].inputs
    if not isinstance(ones.op, ops.Cast) or not _is_negation(ones.inputs[0]):
        return False
    test = ones.inputs[0].inputs[0]
    return test.op == ops.Calculate("equal") and test.inputs[0] is x and _number(test.inputs[1]) == -np.inf


def _unreshaped(x: Node) -> Node:
    return _unreshaped(x.inputs[0]) if isinstance(x.op, ops.Reshape) else x


def _remapped(b: Builder, mask: Node, change: Callable[[Array], Array], join: ops.Binary) -> Node | None:
    """The mask with its constants changed, and with `join` for its sums. None if none is infinite."""
    if not _has_infinity(mask):
        return None

    def made(x: Node) -> Node:
        if x.is_constant:
            return b.constant(change(x.array))
        if not _has_infinity(x):
            return x if isinstance(join, ops.Add) else b.constant(change(np.zeros(x.shape)))
        if isinstance(x.op, ops.Pad):
            return b.add(replace(x.op, value=float(change(np.array(x.op.value)))), made(x.inputs[0]))
        operands = (made(y) if y.dtype.is_float else y for y in x.inputs)
        return b.add(join if isinstance(x.op, ops.Add) else ops.operator(x), *operands)

    return made(mask)


def _has_infinity(x: Node) -> bool:
    """Inputs and the results of layers count as finite."""
    if x.is_constant:
        return x.dtype.is_float and bool(np.isneginf(x.array).any())
    if isinstance(x.op, ops.Pad) and x.op.value == -np.inf and x.shape != x.inputs[0].shape:
        return True
    return isinstance(x.op, (*_MOVES, ops.Add, ops.Pad, ops.Where)) and any(map(_has_infinity, x.inputs))


PASSES = (
    Pass("finite-masks", rewriting(guard_as_product, safe_softmax_as_product), 0),
    Pass("masks-as-numbers", rewriting(mask_as_numbers, broadcast_after_arithmetic), 1, exact=False),
)
