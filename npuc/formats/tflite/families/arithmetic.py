"""Elementwise arithmetic, with numpy's broadcasting."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuc import ops
from npuc.formats.tflite.call import Call, Reader
from npuc.formats.tflite.emitter import ModelWriter, Tensor
from npuc.formats.tflite.families.functions import has_kernel, write_builtin
from npuc.formats.tflite.rows import (
    Writer,
    clamp_further,
    emit,
    emit_clamped,
    operands,
    raise_negatives,
    usual_rules,
)
from npuc.formats.tflite.source import Unsupported
from npuc.ir import DType, Node, Op, require
from npuc.ops import Binary
from npuc.ops.arithmetic import AddMany, SquaredDifference
from npuc.ops.division import Div
from npuc.ops.functions import Function
from npuc.ops.logic import Calculate


def _read_binary(kind: type[Binary], call: Call) -> Node:
    return call.add(kind(bounds=call.bounds), *operands(call))


def _read_extremum(kind: type[Binary], call: Call) -> Node:
    return call.add(kind(), *map(call.copied, operands(call)))


def _read_divide(call: Call) -> Node:
    a, b = operands(call)
    require(not b.is_constant or b.type.dequantize(b.array).all(), "it divides by zero")
    return call.add(Div(a.dtype.size == 1, bounds=call.bounds), a, b)


def _read_floor_divide(call: Call) -> Node:
    a, b = operands(call)
    if a.type.quant:
        raise Unsupported("a quantized operand")
    require(not b.is_constant or b.array.all(), "it divides by zero")
    if a.dtype.is_float:
        return call.add(Function.named("floor"), call.add(Div(), a, b))
    return call.add(Div(), call.add(ops.Sub(), a, call.add(Calculate("mod"), a, b)), b)


def _read_floor_mod(call: Call) -> Node:
    a, b = operands(call)
    require(not b.is_constant or b.type.dequantize(b.array).all(), "it divides by zero")
    return call.add(Calculate("mod"), a, b)


def _read_squared_difference(call: Call) -> Node:
    a, b = operands(call)
    if a.type.quant:
        return call.add(SquaredDifference(), a, b)
    difference = call.add(ops.Sub(), a, b)
    return call.add(ops.Mul(), difference, difference)


def _read_add_many(call: Call) -> Node:
    x = call.input().type
    if not call.result.quant:
        return reduce(partial(call.add, ops.Add()), call.inputs)
    if x.dtype is not DType.INT8 or not all(x.encodes_like(y.type) for y in call.inputs):
        raise Unsupported("quantized operands that are not int8 with one scale and zero point")
    # TFLite Micro starts its sum at a stored 0, which is not the real 0.
    return call.add(AddMany(), *call.inputs, call.b.constant(np.zeros((1,) * x.rank, np.int8), x.quant))


def _divides_safely(node: Node) -> bool:
    """Plain int32, by a positive constant. C traps on 0, and on -1 under the lowest number."""
    divisor = node.inputs[1]
    is_plain = node.dtype is DType.INT32 and not node.type.quant and node.rank <= 4
    return bool(is_plain and divisor.is_constant and divisor.array.min() > 0)


def _write_modulo(w: ModelWriter, node: Node, op: Calculate, a: Tensor, b: Tensor) -> Tensor:
    """TFLite Micro's FLOOR_MOD takes only floats."""
    quotient = emit(w, "DIV", [a, b], node.type, schema.DivOptionsT())
    whole = emit(w, "MUL", [quotient, b], node.type, schema.MulOptionsT())
    return raise_negatives(
        w, emit(w, "SUB", [a, whole], node.type, schema.SubOptionsT(potScaleInt16=False)), b
    )


def _is_safe_modulo(node: Node, op: Calculate) -> Iterator[str]:
    if op.function != "mod":
        yield f"npuc does not export '{op.function}'"
    elif not _divides_safely(node):
        yield "a modulo is exported only for int32, by a positive constant"


def _same_quotient(node: Node, op: Div) -> Iterator[str]:
    if not _divides_safely(node):
        yield from has_kernel("DIV", node, op)
    if node.type.quant and not op.reference:
        yield "TFLite Micro's DIV rounds differently"
    if replace(op, bounds=ops.UNBOUNDED) != op:
        yield "a division is exported only without a clamp"


def _write_sum(
    code: str, options: Any, w: ModelWriter, node: Node, op: ops.Binary, *inputs: Tensor
) -> Tensor:
    return emit_clamped(w, code, inputs, node.type, op.bounds, options(potScaleInt16=False))


def _write_mul(w: ModelWriter, node: Node, op: ops.Mul, a: Tensor, b: Tensor) -> Tensor:
    return emit_clamped(w, "MUL", [a, b], node.type, op.bounds, schema.MulOptionsT())


def _write_mul_add(
    w: ModelWriter, node: Node, op: ops.MulAdd, x: Tensor, factor: Tensor, term: Tensor
) -> Tensor:
    product = emit(w, "MUL", [x, factor], ops.Mul().infer([x.type, factor.type]), schema.MulOptionsT())
    return emit_clamped(w, "ADD", [product, term], node.type, op.bounds, schema.AddOptionsT())


def _write_extremum(code: str, w: ModelWriter, node: Node, op: ops.Binary, *inputs: Tensor) -> Tensor:
    result = emit(w, code, inputs, node.type, schema.MaximumMinimumOptionsT())
    return clamp_further(w, result, "NONE", op.bounds)


def _shrinking_sum(node: Node, op: ops.Binary) -> Iterator[str]:
    headroom = 15 if node.dtype is DType.INT16 else 20
    if node.type.quant and 2 * max(x.type.scale for x in node.inputs) >= 2**headroom * node.type.scale:
        yield f"its result's scale is too small beside its operands' for TFLite Micro's {op.name}"


def _float_only(node: Node, op: ops.Operator) -> Iterator[str]:
    if not node.dtype.is_float:
        yield f"TFLite has no integer {op.name}"


READERS: dict[str, Reader] = {
    "ADD": Reader(partial(_read_binary, ops.Add), schema.AddOptionsT, ("potScaleInt16",)),
    "ADD_N": Reader(_read_add_many),
    "DIV": Reader(_read_divide, schema.DivOptionsT),
    "FLOOR_DIV": Reader(_read_floor_divide),
    "FLOOR_MOD": Reader(_read_floor_mod),
    "MAXIMUM": Reader(partial(_read_extremum, ops.Maximum)),
    "MINIMUM": Reader(partial(_read_extremum, ops.Minimum)),
    "MUL": Reader(partial(_read_binary, ops.Mul), schema.MulOptionsT),
    "SQUARED_DIFFERENCE": Reader(_read_squared_difference),
    "SUB": Reader(partial(_read_binary, ops.Sub), schema.SubOptionsT, ("potScaleInt16",)),
}
WRITERS: dict[type[Op], Writer] = {
    ops.Add: Writer(
        partial(_write_sum, "ADD", schema.AddOptionsT),
        (*usual_rules(unscaled=(DType.INT32,)), _shrinking_sum),
    ),
    Calculate: Writer(_write_modulo, (_is_safe_modulo,)),
    Div: Writer(partial(write_builtin, "DIV"), (_same_quotient,)),
    ops.Maximum: Writer(
        partial(_write_extremum, "MAXIMUM"),
        usual_rules(axes=5, unscaled=(DType.INT8, DType.INT16, DType.INT32)),
    ),
    ops.Minimum: Writer(
        partial(_write_extremum, "MINIMUM"),
        usual_rules(axes=5, unscaled=(DType.INT8, DType.INT16, DType.INT32)),
    ),
    ops.Mul: Writer(_write_mul, usual_rules(unscaled=(DType.INT32,))),
    ops.MulAdd: Writer(_write_mul_add, (*usual_rules(), _float_only)),
    SquaredDifference: Writer(
        partial(write_builtin, "SQUARED_DIFFERENCE"), (partial(has_kernel, "SQUARED_DIFFERENCE"),)
    ),
    ops.Sub: Writer(partial(_write_sum, "SUB", schema.SubOptionsT), (*usual_rules(axes=5), _shrinking_sum)),
}
