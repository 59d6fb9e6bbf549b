"""Rescaling for every value that the registers can hold."""

import numpy as np

from npuc.hardware.npus import StreamError
from npuc.hardware.operations import Round
from npuc.hardware.simulation import assumptions
from npuc.hardware.simulation.assumptions import Assume
from npuc.ir import Array
from npuc.primitives.fixedpoint import Rescaler, Rounding

# A product below this can be rounded in 64 bits.
_SAFE = 2**62


def magnitude(values: Array) -> int:
    return max(-int(values.min()), int(values.max()))


def checked_product(a: Array, b: Array) -> Array:
    if magnitude(a) * magnitude(b) >= 2**63:
        raise StreamError("a product of more than 64 bits is not modelled")
    return np.asarray(a * b)


def checked_shifts(amounts: Array, limit: int) -> Array:
    if amounts.min() < 0 or amounts.max() > limit:
        raise StreamError(f"only shifts from 0 to {limit} are modelled")
    return amounts


class Scaler:
    """Multiplies, shifts and rounds values whose magnitude is at most `largest`."""

    def __init__(
        self, multiplier: Array | int, shift: Array | int, rounding: Round, largest: int, assume: Assume
    ) -> None:
        mode = Rounding.DOUBLE if rounding is Round.DOUBLE else Rounding.NATURAL
        self._rescaler = Rescaler(multiplier, shift, mode)
        self._rounding = rounding
        self._safe = (_SAFE - 2**31) // max(int(self._rescaler.multiplier.max()), 1)
        self._may_overflow = largest > self._safe
        self._assume = assume

    def __call__(self, values: Array) -> Array:
        """Takes and returns int64. A result beyond 62 bits saturates."""
        if self._may_overflow and magnitude(values) > self._safe:
            return self._exact(values)
        return self._round(values * self._rescaler.multiplier)

    def _round(self, products: Array) -> Array:
        shift = self._rescaler.shift
        if self._rounding in (Round.DOUBLE, Round.NATURAL):
            return self._rescaler.round(products)
        if self._rounding is Round.SYMMETRIC:
            return np.asarray(products + self._rescaler.half - (products < 0) * (shift > 0) >> shift)
        floor = products >> shift
        if self._rounding is Round.DOWN:
            return np.asarray(floor)
        differs = (products < 0) & (floor << shift != products)
        if differs.any():
            self._assume(assumptions.TRUNCATION)
        return np.asarray(floor + differs)

    def _exact(self, values: Array) -> Array:
        """In Python's integers, which is slow; compilers keep their products within 64 bits."""
        rescaler = self._rescaler
        products = values.astype(object) * rescaler.multiplier.astype(object)
        if self._rounding not in (Round.DOUBLE, Round.NATURAL):
            results = self._round(products)
        else:
            correction = 0 if rescaler.if_negative is None else (products < 0) * rescaler.if_negative
            results = (products + (rescaler.half + correction)) >> rescaler.shift
        return np.asarray(np.clip(results, -_SAFE, _SAFE), np.int64)
