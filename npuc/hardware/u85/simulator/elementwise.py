"""Elementwise operations, up to their output scale."""

from collections.abc import Callable, Sequence

import numpy as np

from npuc.hardware.npus import StreamError
from npuc.hardware.operations import Compute, InputScale, Kind
from npuc.hardware.simulation.assumptions import Assume
from npuc.hardware.simulation.scaling import Scaler, checked_product, checked_shifts
from npuc.ir import Array
from npuc.primitives.fixedpoint import MAX_SHIFT, count_leading_zeros

# Bounds every operand, also after its shift to the left.
_LARGEST = 2**48


def _quotient(a: Array, b: Array) -> Array:
    if not b.all():
        raise StreamError("what it does on a division by zero is not known")
    return np.asarray(np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b))


def _truth(compare: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda a, b: -compare(a, b).astype(np.int64)


# From int64 operands, rescaled and without their zero points.
_FUNCTIONS: dict[Kind, Callable[..., Array]] = {
    Kind.MUL: checked_product,
    Kind.ADD: np.add,
    Kind.SUB: np.subtract,
    Kind.MIN: np.minimum,
    Kind.MAX: np.maximum,
    Kind.ABS: np.abs,
    Kind.CLZ: count_leading_zeros,
    Kind.SHL: lambda a, b: a << checked_shifts(b, 31),
    Kind.DIV: _quotient,
    Kind.EQ: _truth(np.equal),
    Kind.NE: _truth(np.not_equal),
    Kind.GE: _truth(np.greater_equal),
    Kind.GT: _truth(np.greater),
    Kind.AND: np.bitwise_and,
    Kind.OR: np.bitwise_or,
    Kind.XOR: np.bitwise_xor,
    Kind.NOT: np.invert,
    Kind.AND_NOT: lambda a, b: a & ~b,
}


def elementwise(op: Compute, assume: Assume) -> Callable[[Sequence[Array]], Array]:
    """From the stored inputs to int64 results."""
    size = op.ifm.element.size
    if size > 4 or (op.kind is Kind.CLZ and size != 4) or (op.kind is Kind.LRELU and not op.input_scales):
        raise StreamError(f"it is not modelled for {op.ifm.element}")
    scalers = [_input_scaler(scale, assume) for scale in op.input_scales]
    function = _function(op, scalers, assume)
    scalar = [] if op.scalar is None else [np.full((1, 1, 1), op.scalar - op.scalar_zero_point, np.int64)]

    def unit(stored: Sequence[Array]) -> Array:
        pairs = zip(stored, op.inputs, strict=True)
        operands = [*(np.subtract(x, fm.zero_point, dtype=np.int64) for x, fm in pairs), *scalar]
        operands = operands[::-1] if op.swapped else operands
        if scalers and op.kind is not Kind.LRELU:
            operands = [scale(x) for scale, x in zip(scalers, operands, strict=True)]
        return function(*operands)

    return unit


def _function(
    op: Compute, scalers: Sequence[Callable[[Array], Array]], assume: Assume
) -> Callable[..., Array]:
    match op.kind:
        case Kind.LRELU:
            return lambda a: np.where(a < 0, scalers[1](a), scalers[0](a))
        case Kind.SHR:
            return lambda a, b: Scaler(1, checked_shifts(b, MAX_SHIFT), op.rounding, _LARGEST, assume)(a)
        case Kind.LSR:
            return lambda a, b: (a & 256**op.ifm.element.size - 1) >> checked_shifts(b, 31)
    return _FUNCTIONS[op.kind]


def _input_scaler(scale: InputScale, assume: Assume) -> Callable[[Array], Array]:
    multiplier, shift, headroom, rounding = scale
    if multiplier == 1 << shift:
        return lambda x: x
    if shift + headroom > MAX_SHIFT:
        # Nothing is left of an operand that is shifted so far.
        return np.zeros_like
    scaler = Scaler(multiplier, shift + headroom, rounding, _LARGEST, assume)
    return lambda x: scaler(x << headroom)
