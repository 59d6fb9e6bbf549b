"""The version of each builtin operator that a runtime needs, by the rules of TensorFlow's op_version.cc."""

from collections.abc import Iterator, Sequence
from typing import Any

from npuc.ir import DType, TensorType

# For int8 and for int16. TensorFlow means to give the 16-bit convolutions and FULLY_CONNECTED these versions,
# though its test for them asks for 16-bit weights.
_VERSIONS = {
    "ABS": (2, 3),
    "ADD": (2, 3),
    "ARG_MAX": (2, 1),
    "ARG_MIN": (2, 1),
    "AVERAGE_POOL_2D": (2, 3),
    "BATCH_MATMUL": (2, 3),
    "BROADCAST_TO": (3, 3),
    "CAST": (3, 1),
    "CONCATENATION": (2, 3),
    "CONV_2D": (3, 4),
    "DEPTHWISE_CONV_2D": (3, 5),
    "DEQUANTIZE": (2, 3),
    "DIV": (1, 1),
    "DYNAMIC_UPDATE_SLICE": (1, 4),
    "ELU": (1, 1),
    "FULLY_CONNECTED": (4, 7),
    "GATHER": (2, 4),
    "GATHER_ND": (1, 3),
    "HARD_SWISH": (1, 1),
    "L2_NORMALIZATION": (2, 1),
    "LEAKY_RELU": (1, 2),
    "LOGISTIC": (2, 3),
    "LOG_SOFTMAX": (2, 1),
    "MAXIMUM": (2, 4),
    "MAX_POOL_2D": (2, 3),
    "MEAN": (2, 3),
    "MINIMUM": (2, 4),
    "MUL": (2, 4),
    "PAD": (2, 3),
    "PADV2": (2, 3),
    "PRELU": (1, 1),
    "QUANTIZE": (1, 2),
    "REDUCE_MAX": (2, 3),
    "REDUCE_MIN": (2, 3),
    "RELU": (2, 3),
    "RELU6": (2, 3),
    "RESHAPE": (1, 1),
    "RESIZE_BILINEAR": (2, 4),
    "RESIZE_NEAREST_NEIGHBOR": (2, 4),
    "RSQRT": (2, 3),
    "SLICE": (2, 4),
    "SOFTMAX": (2, 3),
    "SQUARED_DIFFERENCE": (2, 1),
    "STRIDED_SLICE": (2, 1),
    "SUB": (2, 5),
    "SUM": (2, 1),
    "TANH": (2, 3),
    "TRANSPOSE": (2, 5),
    "TRANSPOSE_CONV": (2, 1),
}

# For other types of the first input, where that is not version 1.
_BY_TYPE = {
    DType.BOOL: {
        "ARG_MAX": 3,
        "ARG_MIN": 3,
        "GATHER": 3,
        "PAD": 5,
        "PADV2": 5,
        "STRIDED_SLICE": 3,
        "TRANSPOSE": 3,
    },
    DType.INT32: {"ABS": 5},
    DType.INT64: {"ADD": 4, "MUL": 5, "SUB": 4},
}
# For more than four axes. The second kind needs it only if it broadcasts.
_HIGH_RANK = {"PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}
_HIGH_RANK_BROADCAST = {"DIV": 2, "MAXIMUM": 3, "MINIMUM": 3, "SUB": 3}


def version(code: str, inputs: Sequence[TensorType], result: TensorType, options: Any) -> int:
    x = inputs[0]
    found = [_for_type(code, result.dtype if code == "QUANTIZE" else x.dtype)]
    if x.rank > 4:
        found.append(_HIGH_RANK.get(code, 1))
    if code in _HIGH_RANK_BROADCAST and result.rank > 4 and x.shape != inputs[1].shape:
        found.append(_HIGH_RANK_BROADCAST[code])
    return max(*found, *_for_features(code, inputs, result, options), 1)


def _for_type(code: str, dtype: DType) -> int:
    widths = (DType.INT8, DType.INT16)
    return _VERSIONS[code][widths.index(dtype)] if dtype in widths else _BY_TYPE.get(dtype, {}).get(code, 1)


def _for_features(code: str, inputs: Sequence[TensorType], result: TensorType, options: Any) -> Iterator[int]:
    """A scale for each channel needs no later version, but in hybrid operators, which npuc does not write."""
    x = inputs[0]
    match code:
        case "BROADCAST_TO":
            yield 2
        case "CAST" if result.dtype is DType.INT8:
            yield 3
        case "CONV_2D" if inputs[1].shape[3] != x.shape[3]:
            yield 6
        case "DEPTHWISE_CONV_2D" if (options.dilationHFactor, options.dilationWFactor) != (1, 1):
            yield 2
        case "FULLY_CONNECTED" if len(inputs) == 2:
            yield 6
        case "FULLY_CONNECTED" if options.keepNumDims:
            yield 5
        case "GATHER" if options.batchDims:
            yield 5
        case "MUL" if result.quant and x.scale * inputs[1].scale >= result.scale:
            yield 3
        case "RESIZE_BILINEAR" if options.halfPixelCenters:
            yield 3
        case "RESIZE_NEAREST_NEIGHBOR" if options.halfPixelCenters or options.alignCorners:
            yield 3
        case "TRANSPOSE" if x.rank > 5:
            yield 6
        case "TRANSPOSE_CONV":
            # It always has a bias, which came with version 3.
            yield 4 if options.fusedActivationFunction else 3
