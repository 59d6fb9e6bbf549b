"""The integers that TFLite's activation kernels give, which are not always the nearest."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from npuc import primitives as prim
from npuc.ir import Array, Builder, DType, Node, Quant, TensorType, round_half_away
from npuc.ops.integer.int32 import Int32
from npuc.ops.integer.tflite_norms import inverse_root
from npuc.ops.lookup import levels, within_slope_limit
from npuc.primitives import Load, Rounding, Scale, Store, tables
from npuc.primitives.fixedpoint import rescale

_INT8, _INT16 = Store.whole(DType.INT8), Store.whole(DType.INT16)
# The levels between two entries of a 16-bit table.
_SEGMENT = 128

# The only encodings in which these kernels give their results.
FIXED_RESULTS = {
    ("sigmoid", DType.INT8): Quant.of(2**-8, -128),
    ("sigmoid", DType.INT16): Quant.of(2**-15),
    ("tanh", DType.INT8): Quant.of(2**-7),
    ("tanh", DType.INT16): Quant.of(2**-15),
}


def table(name: str, x: TensorType, result: TensorType) -> Array | None:
    """The kernel's result for each level of an int8 `x`, if it takes these encodings."""
    if x.dtype is not DType.INT8 or name not in _KERNELS or not takes(name, x, result):
        return None
    steps = _KERNELS[name](levels(x.dtype).astype(np.int64) - x.zero_point, x.scale, result.scale)
    return None if steps is None else Store.whole(DType.INT8, result.zero_point).apply(steps)


def lower_16_bits(b: Builder, name: str, x: Node, source: TensorType, result: TensorType) -> Node | None:
    """The kernel in primitives, if it takes these encodings."""
    if not takes(name, source, result) or source.zero_point or result.zero_point:
        return None
    if name in ("sigmoid", "tanh") and source.scale <= 1:
        return (logistic_16_bits if name == "sigmoid" else tanh_16_bits)(b, x, source.scale)
    if name == "abs":
        negated = Int32(b).apply("sub", 0, wide := _widened(b, x))
        scale = Scale.of(source.scale / result.scale)
        return b.add(prim.Rescale(0, scale, _INT16), Int32(b).apply("max", wide, negated))
    if name == "rsqrt":
        return _rsqrt_16_bits(b, x, source.scale, result.scale)
    if name in _IN_FLOATS:
        assert source.quant and result.quant
        entries = tables.interpolating_table(partial(_finite, name), source.quant, result.quant)
        if np.array_equal(entries, within_slope_limit(entries)):
            return b.add(prim.Table(), x, b.constant(entries))
    return None


def logistic_16_bits(b: Builder, x: Node, scale: float) -> Node:
    """TFLite Micro's logistic of a lowered int16 tensor with this scale, in steps of 2**-15."""
    i32, steps, bits = Int32(b), _to_table_steps(scale, (2**-12,)), 9
    # Only an input that reaches the last segment needs another table than tanh's.
    is_reached = steps.multiplier * 2**15 >> steps.shift >= 255 << bits
    line = _logistic_line(b, x, steps, bits, 0xFFFE if is_reached else 0xFFFF)
    rise = _floored(i32, i32.apply("mul", *line.factors), bits, _INT16)
    size = i32.apply("add", rise, line.intercept, shift=1, store=_INT16)
    return line.signed(b, size, Store.whole(DType.INT16, 2**14))


def tanh_16_bits(b: Builder, x: Node, scale: float) -> Node:
    """TFLite Micro's tanh of a lowered int16 tensor with this scale, in steps of 2**-15."""
    i32, bits = Int32(b), 8
    line = _logistic_line(b, x, _to_table_steps(scale, (2**-12, 2**-11)), bits, 0xFFFF)
    rise = i32.apply("mul", *line.factors, shift=bits, store=_INT16)
    return line.signed(b, i32.apply("add", rise, line.intercept, store=_INT16), _INT16)


def _to_table_steps(scale: float, special: tuple[float, ...]) -> Scale:
    """To steps of 1/12288, with a truncated 15-bit multiplier. A scale near a special one counts as that."""
    scale = next((exact for exact in special if abs(math.log2(scale / exact)) < 1e-3), scale)
    factor, shift = scale * 12288, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return Scale(int(factor), shift, Rounding.NATURAL)


class _Line(NamedTuple):
    """The segment of the logistic, less its middle, on which the size of each input falls."""

    # Their product is the slope times that size.
    factors: tuple[Node, Node]
    intercept: Node
    # The input's sign, times `gain`.
    sign: Node
    gain: int

    def signed(self, b: Builder, size: Node, store: Store) -> Node:
        """Rounding before the sign is put on takes ties away from zero."""
        return b.add(
            prim.Elementwise("mul", (Load(), Load()), Scale.of(1 / self.gain), store), size, self.sign
        )


def _logistic_line(b: Builder, x: Node, scale: Scale, bits: int, last: int) -> _Line:
    """A segment has 2**bits steps of the rescaled input. The last is flat, at the level `last`."""
    i32, entries = Int32(b), tables.logistic_entries()
    slopes = np.append(np.diff(entries), 0)
    intercepts = np.append(entries[:-1], last) - slopes * np.arange(len(slopes)) - 2**15
    gain, rest = divmod(scale.multiplier, 1 << scale.shift)
    # A small whole factor, as an LSTM has, can ride on the sign. Nearly all tensors then have 16 bits.
    is_whole = not rest and gain * slopes.max() <= _INT16.high
    gain = gain if is_whole else 1
    sign = b.add(prim.Rescale(0, Scale(gain), Store(DType.INT16, 0, -gain, gain)), x)
    if is_whole:
        size = i32.apply("mul", x, sign)
    else:
        multiplier = b.constant(np.full((1,) * x.rank, scale.multiplier, np.int16))
        size = i32.apply("mul", i32.apply("mul", x, multiplier, shift=scale.shift), _widened(b, sign))
    slope, intercept = _from_one_table(b, _floored(i32, size, bits, _INT8, less=128), slopes, intercepts)
    factors = (x, i32.apply("mul", slope, sign, store=_INT16)) if is_whole else (size, _widened(b, slope))
    return _Line(factors, intercept, sign, gain)


def _floored(i32: Int32, x: Node, bits: int, store: Store, less: int = 0) -> Node:
    """x // 2**bits - less. Taking half a step away first turns the rounding shift into a truncating one."""
    return i32.apply("sub", x, (less << bits) + (1 << bits - 1), shift=bits, store=store)


def _from_one_table(b: Builder, index: Node, lower: Array, upper: Array) -> tuple[Node, Node]:
    """Both entries at an int8 index. As the halves of one table, they stay in the NPU from step to step."""
    assert lower[-1] == upper[0], "the halves share the middle entry"
    table = b.constant(np.pad(np.append(lower, upper[1:]), 1, "edge").astype(np.int16))
    first, second = (
        b.add(prim.Table(), b.add(prim.Rescale(origin, Scale(_SEGMENT), _INT16), index), table)
        for origin in (_INT8.high, _INT8.low)
    )
    return first, second


def _rsqrt_16_bits(b: Builder, x: Node, scale: float, result_scale: float) -> Node:
    """A level below 1 gives the largest result."""
    i32, wide = Int32(b), _widened(b, x)
    positive = i32.apply("max", wide, 1)
    pairs = i32.apply("sub", i32.apply("clz", positive), 4, shift=1)
    normalized = i32.apply("shr", i32.apply("shl", positive, i32.apply("shl", pairs, 1)), 1)
    root = i32.apply("shr", inverse_root(i32, normalized), i32.apply("sub", 22, pairs))
    result = b.add(prim.Rescale(0, _root_factor(scale, result_scale), _INT16), root)
    floor = i32.apply("shl", i32.apply("sub", 1, i32.apply("min", wide, 1)), 15, store=_INT16)
    return b.add(prim.Elementwise("max", (Load(), Load()), Scale(), _INT16), result, floor)


def _widened(b: Builder, x: Node) -> Node:
    return b.add(prim.Rescale(0, Scale(), Store.whole(DType.INT32)), x)


def takes(name: str, x: TensorType, result: TensorType) -> bool:
    quantized = x.quant is not None and result.quant is not None and x.dtype is result.dtype
    return quantized and FIXED_RESULTS.get((name, x.dtype), result.quant) == result.quant


def _single(dividend: float, divisor: float) -> float:
    return float(np.float32(dividend) / np.float32(divisor))


def _squashed(
    function: Callable[[Array], Array], low: int, steps: Array, scale: float, result_scale: float
) -> Array | None:
    """Inputs are brought to 27 fraction bits, and those too large for that saturate the result."""
    if not 2**-27 <= scale < 8:
        return None
    factor = Scale.of(scale * 2**27)
    radius = (15 << 27) >> (31 - factor.shift)
    inside = np.abs(steps) < radius
    values = function(factor.apply(np.where(inside, steps, 0))) * result_scale**-1 / 2**31
    return np.where(inside, round_half_away(values), np.where(steps > 0, 256, low)).astype(np.int64)


def _hard_swish(steps: Array, scale: float, result_scale: float) -> Array | None:
    """The product of the input and a gate, each in 16 bits."""

    def times(values: Array, factor: Scale) -> Array:
        return rescale(values, factor.narrowed().multiplier, 15, Rounding.NATURAL)

    def halved(values: Array, times: int) -> Array:
        return round_half_away(values / 2**times).astype(np.int64)

    fine = steps << 7
    outer, inner = (Scale.of(_single(scale / 128, unit)) for unit in (result_scale, 3 / 32768))
    if outer.shift < 31 or inner.shift < 16:
        return None
    left = 31 - inner.shift
    gate = times(_INT16.apply(fine << max(left - 1, 0)).astype(np.int64), inner)
    gate = _INT16.apply(gate << 1).astype(np.int64) if left > 0 else halved(gate, -left)
    product = np.trunc(((gate + 2**15) >> 1) * times(fine, outer) / 2**15)
    return halved(product, outer.shift - 31)


def _root_factor(scale: float, result_scale: float) -> Scale:
    factor = Scale.of(1 / (math.sqrt(scale) * result_scale))
    return Scale(factor.multiplier, min(factor.shift + 20, 62))


def _rsqrt(steps: Array, scale: float, result_scale: float) -> Array:
    roots = _root_factor(scale, result_scale).apply(tables.inverse_square_root(np.maximum(steps, 1)))
    return np.where(steps > 0, roots, 256)


def _sqrt(steps: Array, scale: float, result_scale: float) -> Array:
    """The kernel truncates."""
    roots = np.sqrt(np.maximum(steps, 0).astype(np.float32) * np.float32(scale))
    return np.asarray(np.minimum(roots / np.float32(result_scale), 256), np.int64)


def _finite(name: str, real: Array) -> Array:
    """Outside its domain, a function takes its value at the edge."""
    with np.errstate(all="ignore"):
        return np.asarray(np.clip(_IN_FLOATS[name](real), -1e20, 1e20))


def _in_floats(name: str, steps: Array, scale: float, result_scale: float) -> Array:
    values = _finite(name, steps.astype(np.float32) * np.float32(scale)).astype(np.float32)
    with np.errstate(over="ignore"):
        return round_half_away(np.clip(values * np.float32(_single(1, result_scale)), -256, 256)).astype(int)


def _libm(function: Callable[[float], float], x: Array) -> Array:
    """Correctly rounded to float32, which numpy's own single-precision functions are not."""
    return np.array([function(value) for value in x.tolist()], np.float32)


def _gelu_tanh(x: Array) -> Array:
    inner = np.float32(math.sqrt(2 / math.pi)) * (x + np.float32(0.044715) * _libm(lambda v: v**3, x))
    return np.asarray(0.5 * x * (1 + _libm(math.tanh, inner)))


_IN_FLOATS: dict[str, Callable[[Array], Array]] = {
    "elu": lambda x: np.where(x < 0, _libm(math.exp, np.minimum(x, 0)) - 1, x),
    "exp": lambda x: _libm(math.exp, np.minimum(x, 80)),
    "gelu": lambda x: 0.5 * x * _libm(math.erfc, x * np.float32(-math.sqrt(0.5))),
    "gelu_tanh": _gelu_tanh,
    "log": lambda x: _libm(lambda v: math.log(v) if v > 0 else -math.inf, x),
}

# Each takes the input's levels less their zero point, and both scales, and gives steps of the result.
_KERNELS: dict[str, Callable[[Array, float, float], Array | None]] = {
    "abs": lambda steps, scale, result_scale: Scale.of(scale / result_scale).apply(np.abs(steps)),
    "hard_swish": _hard_swish,
    "rsqrt": _rsqrt,
    "sigmoid": partial(_squashed, tables.logistic_of_fixed, 0),
    "sqrt": _sqrt,
    "tanh": partial(_squashed, tables.tanh_of_fixed, -256),
    **{name: partial(_in_floats, name) for name in _IN_FLOATS},
}
