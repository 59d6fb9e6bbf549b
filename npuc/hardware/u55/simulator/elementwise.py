"""Elementwise operations, up to their output stage."""

from collections.abc import Callable

import numpy as np

from npuc.hardware.npus import StreamError
from npuc.hardware.operations import Compute, Factor, Kind, Round
from npuc.hardware.simulation.assumptions import Assume
from npuc.hardware.simulation.scaling import Scaler, checked_product, checked_shifts
from npuc.ir import Array
from npuc.primitives.fixedpoint import MAX_SHIFT, count_leading_zeros

# From the operands A and B, as int64 without their zero points. A unary operation has only A.
Function = Callable[..., Array]

# How far ADD and SUB shift their operands to the left before they rescale one, by element size.
_HEADROOM = {1: 20, 2: 15}
# Bounds every operand, sum and product of 8 or 16-bit data.
_LARGEST = 2**40


def output_scaler(op: Compute, largest: int, assume: Assume) -> Callable[[Array], Array]:
    """Applies OFM_SCALE, whose multiplier an elementwise operation on 32-bit input ignores."""
    if op.scale is None:
        raise StreamError("it has neither OFM_SCALE nor scale records")
    multiplier = 1 if op.kind.is_elementwise and op.ifm.element.size == 4 else op.scale.multiplier
    if (multiplier, op.scale.shift) == (1, 0):
        return lambda values: values
    return Scaler(multiplier, op.scale.shift, op.rounding, largest, assume)


def elementwise(op: Compute, assume: Assume) -> Function:
    if op.upscale:
        raise StreamError("upscaling is not modelled for elementwise operations")
    match op.kind:
        case Kind.MIN:
            return np.minimum
        case Kind.MAX:
            return np.maximum
        case Kind.CLZ if op.ifm.element.size == 4:
            return count_leading_zeros
        case Kind.CLZ:
            raise StreamError(f"it is not modelled for {op.ifm.element}")
        case Kind.SHL:
            return lambda a, b: a << checked_shifts(b, 31)
        case Kind.SHR:
            return lambda a, b: Scaler(1, checked_shifts(b, MAX_SHIFT), op.rounding, _LARGEST, assume)(a)
    return _scaled(op, assume)


def _scaled(op: Compute, assume: Assume) -> Function:
    scale = output_scaler(op, 2**63, assume)
    match op.kind:
        case Kind.ABS:
            return lambda a: scale(np.abs(a))
        case Kind.LRELU:
            return lambda a: np.where(a < 0, scale(np.minimum(a, 0)), a)
        case Kind.MUL:
            return lambda a, b: scale(checked_product(a, b) if op.ifm.element.size == 4 else a * b)
    combine = np.add if op.kind is Kind.ADD else np.subtract
    first, second = _operand_scalers(op, assume)
    return lambda a, b: scale(combine(first(a), second(b)))


def _operand_scalers(op: Compute, assume: Assume) -> tuple[Function, Function]:
    if op.operand_mode == 0:
        if max(op.scale_a.multiplier, op.scale_b) >= 2**16:
            raise StreamError("operand multipliers of more than 16 bits are not modelled")
        return (lambda a: a * op.scale_a.multiplier), (lambda b: b * op.scale_b)
    if op.ifm.element.size not in _HEADROOM:
        raise StreamError("rescaling a 32-bit operand is not modelled")
    left = _HEADROOM[op.ifm.element.size]
    factor = Factor(op.scale_a.multiplier, op.scale_a.shift + left)
    if factor.shift > MAX_SHIFT:
        # Nothing is left of an operand that is shifted so far.
        factor = Factor(0, 0)
    scale = Scaler(*factor, Round.DOUBLE, _LARGEST, assume)
    rescaled, other = (lambda x: scale(x << left)), (lambda x: x << left - 1)
    return (rescaled, other) if op.operand_mode == 1 else (other, rescaled)
