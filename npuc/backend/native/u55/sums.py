"""Finds plain operand multipliers for a rescaling ADD or SUB of 8-bit values, with the very same results.

TFLite rescales each operand before it adds them. The NPU can do that, but takes a third less time if it only
multiplies each by a 16-bit integer. There are just 65,536 pairs of operands, so a candidate is tried on all.
Multipliers that are small enough can be the weights of a convolution, which takes half of that time again.
"""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npuc import primitives as prim
from npuc.backend.native.layers import Weights
from npuc.hardware.limits import MAX_WEIGHT
from npuc.hardware.operations import BRICK
from npuc.ir import Array, DType
from npuc.primitives import Rounding, Scale

# The largest operand multiplier in Vela's streams.
_LARGEST = 2**15
_CANDIDATES = 256
# A ratio that is further off than this gives other results for several pairs.
_WORST_RATIO = 2.0**-19
# A pair whose result lies further than this from a tie comes out the same for any candidate.
_NEAR_A_TIE = 2.0**-10


class PlainSum(NamedTuple):
    a: int
    b: int
    scale: Scale


@lru_cache(maxsize=4096)
def plain_sum(
    op: prim.Elementwise, dtype: DType, largest: int = _LARGEST, rounding: Rounding = Rounding.DOUBLE
) -> PlainSum | None:
    """None if no candidate gives every result that `op` gives."""
    factors = [_real(load.scale) * 2**load.headroom * _real(op.scale) for load in op.loads]
    if not min(factors) > 0 or max(factors) > 256:
        return None
    if not (ratios := _ratios(factors[0], factors[1], largest)):
        return None
    values = np.arange(dtype.min, dtype.max + 1, dtype=dtype.numpy)
    wanted = op.evaluate([values[:, None], values[None, :]]).ravel()
    a, b = (values.astype(np.int64) - load.zero_point for load in op.loads)
    a, b = np.repeat(a, len(values)), np.tile(b if op.kind == "add" else -b, len(values))
    real = a * factors[0] + b * factors[1] + op.store.zero_point
    near = (np.abs(real % 1 - 0.5) < _NEAR_A_TIE) & (op.store.low < real) & (real < op.store.high)
    results = wanted[near].astype(np.int64) - op.store.zero_point
    for p, q in ratios:
        nearest = replace(Scale.of(max(factors) / max(p, q)), rounding=rounding)
        scale = _fitted(nearest, a[near] * p + b[near] * q, results)
        if scale and np.array_equal(op.store.apply(scale.apply(a * p + b * q)), wanted):
            return PlainSum(p, q, scale)
    return None


def taps_for(op: prim.Elementwise, dtype: DType) -> Weights | None:
    """For a brick of channels, and an input that has the first operand's zero point.

    The convolution has to round once: with sums this small, a first rounding would be far too coarse.
    """
    if not (found := plain_sum(op, dtype, MAX_WEIGHT, Rounding.NATURAL)):
        return None
    b = found.b if op.kind == "add" else -found.b
    bias = b * (op.loads[0].zero_point - op.loads[1].zero_point)
    values = np.tile(np.array([found.a, b], np.int16)[:, None, None], (BRICK, 1, 1, 1))
    return Weights(values, *(np.full(BRICK, x) for x in (bias, found.scale.multiplier, found.scale.shift)))


def _real(scale: Scale) -> float:
    return math.ldexp(scale.multiplier, -scale.shift)


def _ratios(a: float, b: float, largest: int) -> list[tuple[int, int]]:
    """Pairs of integers in nearly the ratio of a to b, the nearest first."""
    pairs = np.arange(1, largest + 1)[:, None] * (np.array([a, b]) / max(a, b))
    rounded = np.rint(pairs)
    errors = np.abs(rounded - pairs).sum(1) / pairs.max(1)
    # Of equal ones the smallest, whose shift is the shortest.
    nearest = np.argsort(errors, kind="stable")[:_CANDIDATES]
    return [(int(p), int(q)) for p, q in rounded[nearest[errors[nearest] < _WORST_RATIO]]]


def _fitted(scale: Scale, sums: Array, results: Array) -> Scale | None:
    """A multiplier near that of `scale` which rounds these sums to these results, if there is one."""
    sizes, steps, unit = np.abs(sums[sums != 0]), np.abs(results[sums != 0]), 2.0**scale.shift
    # Double rounding moves every product away from zero by this much.
    bias = 2.0**30 if scale.shift > 31 and scale.rounding is Rounding.DOUBLE else 0.0
    low = np.max(((steps - 0.5) * unit - bias) / sizes, initial=0)
    high = np.min(((steps + 0.5) * unit - bias) / sizes, initial=2**31)
    if math.ceil(low) >= high:
        return None
    return replace(scale, multiplier=min(max(scale.multiplier, math.ceil(low)), math.ceil(high) - 1))
