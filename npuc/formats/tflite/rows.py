"""What a row of the tables of operators is, and what rows of several families build with."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuc import ops
from npuc.formats.tflite import versions
from npuc.formats.tflite.call import ACTIVATIONS, Call
from npuc.formats.tflite.emitter import ModelWriter, Tensor
from npuc.formats.tflite.source import Unsupported
from npuc.ir import DType, Node, Shape, TensorType, permute, require
from npuc.ops import Bounds, align_ranks

# A rule takes a node and its operator, and yields any reason why TFLite Micro would not compute it exactly.
Rule = Callable[..., Iterator[str]]
_MOST_AXES = 6


def operands(call: Call) -> list[Node]:
    a, b = call.input(0), call.input(1)
    require(a.dtype is b.dtype, f"its operands are {a.dtype} and {b.dtype}")
    if any(x.type.quant and x.type.quant.axis is not None for x in (a, b)):
        raise Unsupported("an operand with a scale for each channel")
    return align_ranks(call.b, a, b)


def copy(w: ModelWriter, x: Tensor) -> Tensor:
    return reshaped(w, x, x.type.shape)


def emit(
    w: ModelWriter, code: str, inputs: Sequence[Tensor], result: TensorType, options: Any = None
) -> Tensor:
    version = versions.version(code, [x.type for x in inputs], result, options)
    return w.builtin(code, inputs, result, options, version)


def _edges(bounds: Bounds, type: TensorType) -> tuple[float, float]:
    """The smallest and the largest stored value that the bounds let through."""
    if type.dtype.is_float:
        return bounds.low, bounds.high
    store = bounds.store(type)
    return store.low, store.high


def closest_activation(bounds: Bounds, type: TensorType, choices: Sequence[str] = tuple(ACTIVATIONS)) -> str:
    """The activation that does the most of a clamp, and no more than it."""
    low, high = _edges(bounds, type)
    edges = {name: _edges(ACTIVATIONS[name], type) for name in choices}
    looser = [name for name in choices if edges[name][0] <= low and high <= edges[name][1]]
    return max(looser, key=lambda name: (edges[name][0] == low) + (edges[name][1] == high))


def clamp_further(w: ModelWriter, x: Tensor, done: str, bounds: Bounds) -> Tensor:
    """Applies what the activation `done` has left of a clamp."""
    have, want = _edges(ACTIVATIONS[done], x.type), _edges(bounds, x.type)
    for code, had, edge in zip(("MAXIMUM", "MINIMUM"), have, want, strict=True):
        if had != edge:
            limit = w.constant(np.full((1,) * x.type.rank, edge, x.type.dtype.numpy), x.type.quant)
            x = emit(w, code, [x, limit], x.type, schema.MaximumMinimumOptionsT())
    return x


def emit_clamped(
    w: ModelWriter, code: str, inputs: Sequence[Tensor], result: TensorType, bounds: Bounds, options: Any
) -> Tensor:
    activation = closest_activation(bounds, result)
    options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
    return clamp_further(w, emit(w, code, inputs, result, options), activation, bounds)


def write_padding(w: ModelWriter, x: Tensor, before: Shape, after: Shape, value: float) -> Tensor:
    pads = list(zip(before, after, strict=True))
    result = x.type.reshaped(tuple(size + sum(pair) for size, pair in zip(x.type.shape, pads, strict=True)))
    fill = x.type.quantize(np.array([value], np.float32))
    if fill[0] == x.type.zero_point:
        return emit(w, "PAD", [x, w.integers(pads)], result, schema.PadOptionsT())
    inputs = [x, w.integers(pads), w.constant(fill, x.type.quant)]
    return emit(w, "PADV2", inputs, result, schema.PadV2OptionsT())


def reshaped(w: ModelWriter, x: Tensor, shape: Shape, like: TensorType | None = None) -> Tensor:
    # A constant with no elements cannot be stored, so a scalar's shape is in the options alone.
    inputs = [x, w.integers(shape)] if shape else [x]
    return emit(w, "RESHAPE", inputs, (like or x.type).reshaped(shape), schema.ReshapeOptionsT(list(shape)))


def transposed(w: ModelWriter, x: Tensor, perm: Shape) -> Tensor:
    result = x.type.reshaped(permute(x.type.shape, perm))
    return emit(w, "TRANSPOSE", [x, w.integers(perm)], result, schema.TransposeOptionsT())


def raise_negatives(w: ModelWriter, x: Tensor, amounts: Tensor) -> Tensor:
    """Adds `amounts` to those elements of an int32 tensor that are below 0."""
    is_negative = w.builtin("LESS", [x, w.integers([0])], TensorType(DType.BOOL, x.type.shape), None, 1)
    ones = w.builtin("CAST", [is_negative], x.type, None, 1)
    shift = emit(w, "MUL", [ones, amounts], x.type, schema.MulOptionsT())
    return emit(w, "ADD", [x, shift], x.type, schema.AddOptionsT())


def _axes(most: int, node: Node, op: ops.Operator) -> Iterator[str]:
    rank = max(x.rank for x in (node, *node.inputs))
    if rank > most:
        yield f"TFLite Micro's {op.name} takes at most {most} axes, not {rank}"


def _types(unscaled: tuple[DType, ...], node: Node, op: ops.Operator) -> Iterator[str]:
    types = [x.type for x in (node, *(node.inputs[:1] if op.weighted else node.inputs))]
    if len(dtypes := sorted({type.dtype for type in types})) > 1:
        yield f"TFLite Micro's {op.name} cannot mix {' and '.join(dtypes)}"
    for type_ in types:
        if type_.quant is None:
            if type_.dtype not in (DType.FLOAT32, *unscaled):
                yield f"TFLite Micro has no {op.name} for {type_.dtype} without a scale"
        elif type_.dtype not in (DType.INT8, DType.INT16):
            yield f"TFLite Micro has no {op.name} for quantized {type_.dtype}"
        elif type_.quant.axis is not None:
            yield f"TFLite Micro's {op.name} takes one scale for each operand"
        elif type_.dtype is DType.INT16 and type_.zero_point:
            yield "TFLite Micro needs a zero point of 0 for int16"


def usual_rules(*, axes: int = _MOST_AXES, unscaled: tuple[DType, ...] = ()) -> tuple[Rule, ...]:
    """For a kernel that takes float32, quantized int8 and int16, and the `unscaled` types without a scale."""
    return partial(_axes, axes), partial(_types, unscaled)


# For a kernel that takes every type.
ANY_TYPE: tuple[Rule, ...] = (partial(_axes, _MOST_AXES),)


@dataclass(frozen=True)
class Writer:
    """`write` takes the model, the node, its operator and its operands, other than weights and a bias.

    It gives the result's tensor, or a sequence if the operator has several.
    """

    write: Callable[..., Any]
    rules: tuple[Rule, ...] = usual_rules()
