"""The types in which weights are stored, and their bytes. See docs/guide/number-formats.md."""

import math
from typing import Literal, TypeGuard, get_args

import numpy as np

from npuc.ir import Array, DType, Shape

# An artifact stores a type as its index, so new ones go last.
FloatType = Literal["float32", "float16", "bfloat16", "float8"]
# With a zero point for each output, which is one of the digits.
UnsignedType = Literal["uint4", "uint2", "uint1"]
CompactType = Literal["int4", "int2", "ternary", "binary", UnsignedType]
WeightType = Literal[FloatType, CompactType]

# What each digit stands for. A byte holds as many digits as fit, the first in its lowest place.
LEVELS: dict[CompactType, range] = {
    "int4": range(-8, 8),
    "int2": range(-3, 4, 2),
    "ternary": range(-1, 2),
    "binary": range(-1, 2, 2),
    "uint4": range(16),
    "uint2": range(4),
    "uint1": range(2),
}
PER_BYTE = {type: int(8 / math.log2(len(levels))) for type, levels in LEVELS.items()}
# The tensors that hold the bits of each float type.
CONTAINERS: dict[FloatType, DType] = {
    "float32": DType.FLOAT32,
    "float16": DType.INT16,
    "bfloat16": DType.INT16,
    "float8": DType.UINT8,
}

# E4M3 by code. No code is NaN: the one that would be is never written, and reads as 480.
_EXPONENTS, _FRACTIONS = np.divmod(np.arange(128), 8)
_MAGNITUDES = np.ldexp(_FRACTIONS + 8.0 * (_EXPONENTS > 0), np.maximum(_EXPONENTS, 1) - 10)
_FLOAT8 = np.concatenate([_MAGNITUDES, -_MAGNITUDES]).astype(np.float32)
_LARGEST_FLOAT8 = 448.0


def is_float(type: str | None) -> TypeGuard[FloatType]:
    return type in get_args(FloatType)


def is_compact(type: str | None) -> TypeGuard[CompactType]:
    return type in get_args(CompactType)


def bits_of(type: WeightType) -> float:
    if is_compact(type):
        return 8 / PER_BYTE[type]
    assert is_float(type)
    return 8 * CONTAINERS[type].size


def is_unsigned(type: str | None) -> TypeGuard[UnsignedType]:
    return type in get_args(UnsignedType)


def least_zero_points(weights: Array) -> Array:
    """For each output, what makes all its weights, and zero itself, unsigned. Shaped to broadcast."""
    return -np.asarray(weights.astype(np.int32).min(tuple(range(1, weights.ndim)), initial=0, keepdims=True))


def packed_size(shape: Shape, type: CompactType) -> int:
    return -(-math.prod(shape) // PER_BYTE[type]) + shape[0] * is_unsigned(type)


def pack_levels(weights: Array, type: CompactType) -> Array | None:
    """The digits, and then any zero points. None unless every weight is one of the type's levels."""
    levels, count = LEVELS[type], PER_BYTE[type]
    zero_points = least_zero_points(weights) if is_unsigned(type) else np.zeros(0, np.int32)
    stored = weights + zero_points if is_unsigned(type) else weights
    if not (np.isin(stored, levels).all() and np.isin(zero_points, levels).all()):
        return None
    digits = (stored.ravel().astype(np.int32) - levels.start) // levels.step
    rows = np.pad(digits, (0, -digits.size % count)).reshape(-1, count)
    return np.append(rows @ len(levels) ** np.arange(count), zero_points).astype(np.uint8)


def unpack_levels(packed: Array, type: CompactType, shape: Shape) -> Array:
    levels = LEVELS[type]
    digits = packed[:, None] // len(levels) ** np.arange(PER_BYTE[type]) % len(levels)
    weights = levels.start + levels.step * digits.ravel()[: math.prod(shape)].reshape(shape[0], -1)
    if is_unsigned(type):
        weights -= packed[-shape[0] :, None]
    return np.asarray(weights.reshape(shape), np.int8)


def encode_floats(weights: Array, type: FloatType) -> list[Array]:
    """The nearest numbers of the type, ties to even. float8 also has a scale for each output."""
    weights = np.ascontiguousarray(weights, np.float32)
    if type == "float16":
        with np.errstate(over="ignore"):
            return [weights.astype(np.float16).view(np.int16)]
    if type == "bfloat16":
        bits = weights.view(np.uint32)
        return [((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(np.int16)]
    return _encode_float8(weights) if type == "float8" else [weights]


def decode_floats(type: FloatType, stored: Array, scales: Array | None = None) -> Array:
    if type == "float16":
        return stored.view(np.float16).astype(np.float32)
    if type == "bfloat16":
        return np.asarray(stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if scales is not None:
        return np.asarray(_FLOAT8[stored] * scales.reshape(-1, *(1,) * (stored.ndim - 1)))
    return stored


def _encode_float8(weights: Array) -> list[Array]:
    """Scales are powers of two, so weights that were rounded once are stored exactly ever after."""
    rows = np.abs(weights.reshape(len(weights), -1)).astype(np.float64)
    scales = np.exp2(np.ceil(np.log2(np.maximum(rows.max(1) / _LARGEST_FLOAT8, 2.0**-117))))
    rows /= scales[:, None]
    steps = np.ldexp(1.0, np.maximum(np.frexp(rows)[1] - 4, -9))
    codes = np.searchsorted(_MAGNITUDES, np.rint(rows / steps) * steps).reshape(weights.shape)
    return [(codes + 128 * np.signbit(weights)).astype(np.uint8), scales.astype(np.float32)]
