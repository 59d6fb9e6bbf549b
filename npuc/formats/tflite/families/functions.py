"""Functions of one tensor, powers, comparisons and logic."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuc import ops
from npuc.formats.tflite.call import Call, Reader
from npuc.formats.tflite.emitter import ModelWriter, Tensor
from npuc.formats.tflite.rows import Writer, emit, operands
from npuc.ir import Array, DType, Node, Op, TensorType
from npuc.ops.functions import Function, power
from npuc.ops.integer import tflite_activations
from npuc.ops.logic import Calculate, Cast, CoarseCompare, Where
from npuc.ops.lookup import Lookup, levels

_BUILTINS = {
    name: name.upper()
    for name in (
        *("abs", "ceil", "cos", "elu", "exp", "floor", "hard_swish", "log"),
        *("neg", "round", "rsqrt", "sign", "sin", "sqrt", "square", "tanh"),
    )
} | {"sigmoid": "LOGISTIC"}
_RELATIONS = {"EQUAL": "equal", "NOT_EQUAL": "not_equal", "LESS": "less", "LESS_EQUAL": "less_equal"}
# The integer types for which TFLite Micro has a kernel.
_KERNELS = {
    **dict.fromkeys(("DIV", "ELU", "HARD_SWISH", "PRELU"), (DType.INT8,)),
    **dict.fromkeys(("ABS", "LOGISTIC", "RSQRT", "SQUARED_DIFFERENCE", "TANH"), (DType.INT8, DType.INT16)),
}


def _read_function(name: str, call: Call) -> Node:
    x = call.input()
    if not x.is_real:
        return call.add(Calculate("mul"), x, x) if name == "square" else call.add(Calculate(name), x)
    op = Function.named(name, reference=x.type.quant is not None)
    if name in ("sigmoid", "tanh") and x.type.quant:
        return call.b.add(op, x, like=call.result_in_steps_of_kernel())
    return call.add(op, x)


def _read_gelu(call: Call) -> Node:
    return _read_function("gelu_tanh" if call.option("approximate") else "gelu", call)


def _read_power(call: Call) -> Node:
    x, exponent = operands(call)
    return (
        call.add(Calculate("pow"), x, exponent)
        if x.is_constant or x.type.quant
        else power(call.b, x, exponent)
    )


def read_as(op: ops.Operator, call: Call) -> Node:
    return call.add(op, *operands(call))


def _read_compare(relation: str, call: Call, order: int = 1) -> Node:
    a, b = operands(call)[::order]
    coarse = a.dtype.size == 1 and all(x.type.quant and x.type.scale < 1 for x in (a, b))
    return call.add(CoarseCompare(relation) if coarse else Calculate(relation), a, b)


def _read_not(call: Call) -> Node:
    x = call.input()
    return call.add(Calculate("equal"), x, call.b.constant(np.zeros((1,) * x.rank, bool)))


def _read_select(call: Call, *, by_rows: bool) -> Node:
    """The first version of SELECT lets a vector choose along the first axis."""
    mask, chosen, other = (call.input(index) for index in range(3))
    chosen, other = call.copied(chosen), call.copied(other)
    if by_rows and mask.rank == 1 < chosen.rank:
        mask = ops.reshape(call.b, mask, (*mask.shape, *(1,) * (chosen.rank - 1)))
    return call.add(Where(), *ops.align_ranks(call.b, mask, chosen, other))


def _read_cast(call: Call) -> Node:
    x = call.input()
    if x.type.encodes_like(call.result):
        return x
    if x.type.quant and x.dtype.size == 1 and call.result.dtype is DType.INT32 and not call.result.quant:
        # It takes the stored integers, whatever they stand for.
        return call.add(Lookup(tuple(levels(x.dtype).tolist())), x)
    if x.type.quant or call.result.quant:
        stored = ops.reinterpret(call.b, x, None)
        return stored if x.dtype is call.result.dtype else call.b.add(Cast(call.result.dtype), stored)
    return call.add(Cast(call.result.dtype), x)


def write_builtin(code: str, w: ModelWriter, node: Node, op: ops.Operator, *inputs: Tensor) -> Tensor:
    options = schema.DivOptionsT() if code == "DIV" else None
    return emit(w, code, inputs, node.type, options)


def _write_function(w: ModelWriter, node: Node, op: Function, x: Tensor) -> Tensor:
    if is_gathered(node):
        return _gather_entries(w, op.table(x.type, node.type), x, node.type)
    return write_builtin(_BUILTINS[op.plain_name], w, node, op, x)


def _write_lookup(w: ModelWriter, node: Node, op: Lookup, x: Tensor) -> Tensor:
    return _gather_entries(w, np.array(op.entries, np.int8), x, node.type)


def _gather_entries(w: ModelWriter, table: Array, x: Tensor, result: TensorType) -> Tensor:
    """TFLite has no table operator, but a cast gives the stored integers, and those can be indices."""
    plain = TensorType(DType.INT32, x.type.shape)
    operands = [
        emit(w, "CAST", [x], plain),
        w.constant(np.full((1,) * plain.rank, -DType.INT8.min, np.int32)),
    ]
    indices = emit(w, "ADD", operands, plain, schema.AddOptionsT())
    return emit(w, "GATHER", [w.constant(table, result.quant), indices], result, schema.GatherOptionsT())


def is_gathered(node: Node) -> bool:
    """Whether it is an int8 table that no kernel of TFLite Micro gives."""
    if not isinstance(node.op, Function | Lookup) or any(_in_int8(node, node.op)):
        return False
    return isinstance(node.op, Lookup) or any(_same_table(node, node.op))


def _in_int8(node: Node, op: ops.Operator) -> Iterator[str]:
    if not all(x.type.quant and x.dtype is DType.INT8 for x in (node, *node.inputs)):
        yield f"TFLite Micro has no {op.name} from {node.inputs[0].dtype} to {node.dtype}"


def _write_cast(w: ModelWriter, node: Node, op: Cast, x: Tensor) -> Tensor:
    if not node.type.quant:
        return emit(w, "CAST", [x], node.type)
    return emit(w, "QUANTIZE", [emit(w, "CAST", [x], TensorType(DType.FLOAT32, node.shape))], node.type)


def _between_integers(node: Node, op: Cast) -> Iterator[str]:
    x = node.inputs[0]
    if x.dtype is DType.INT32 and not x.type.quant and node.type.quant and node.dtype is DType.INT8:
        return
    if any(y.type.quant or y.dtype not in (DType.INT8, DType.INT16, DType.INT32) for y in (x, node)):
        yield f"a cast from {x.dtype} to {node.dtype} is exported only between plain signed integers"


def _kernel_or_table(node: Node, op: Function) -> Iterator[str]:
    if not is_gathered(node):
        yield from _same_table(node, op)


def has_kernel(code: str, node: Node, op: ops.Operator) -> Iterator[str]:
    types = [x.type for x in (node, *node.inputs)]
    if node.rank > 4 and len(node.inputs) > 1:
        yield f"TFLite Micro's {code} takes at most 4 axes, not {node.rank}"
    if all(type.dtype is DType.FLOAT32 for type in types):
        return
    if not all(
        type.quant and type.dtype is node.dtype and type.dtype in _KERNELS.get(code, ()) for type in types
    ):
        yield f"TFLite Micro has no {code} for {node.inputs[0].dtype}"
    if node.dtype is DType.INT16 and any(type.zero_point for type in types):
        yield "TFLite Micro needs a zero point of 0 for int16"


def _same_table(node: Node, op: Function) -> Iterator[str]:
    name, x = op.plain_name, node.inputs[0].type
    if name not in _BUILTINS or name == "sign":
        yield f"TFLite Micro has no operator for this function ({', '.join(s.function for s in op.steps)})"
        return
    yield from has_kernel(_BUILTINS[name], node, op)
    if x.dtype is DType.INT16:
        same = op.reference and tflite_activations.takes(name, x, node.type)
    else:
        theirs = tflite_activations.table(name, x, node.type)
        same = x.dtype is DType.FLOAT32 or (
            theirs is not None and np.array_equal(theirs, op.table(x, node.type))
        )
    if not same:
        yield f"TFLite Micro's {_BUILTINS[name]} rounds differently, or does not take these scales"


READERS: dict[str, Reader] = {
    **{code: Reader(partial(_read_compare, relation)) for code, relation in _RELATIONS.items()},
    **{code: Reader(partial(_read_function, name)) for name, code in _BUILTINS.items()},
    "CAST": Reader(_read_cast, schema.CastOptionsT, ("inDataType", "outDataType")),
    "GELU": Reader(_read_gelu, schema.GeluOptionsT),
    "GREATER": Reader(partial(_read_compare, "less", order=-1)),
    "GREATER_EQUAL": Reader(partial(_read_compare, "less_equal", order=-1)),
    "LOGICAL_AND": Reader(partial(read_as, Calculate("and"))),
    "LOGICAL_NOT": Reader(_read_not),
    "LOGICAL_OR": Reader(partial(read_as, Calculate("or"))),
    "POW": Reader(_read_power),
    "SELECT": Reader(partial(_read_select, by_rows=True)),
    "SELECT_V2": Reader(partial(_read_select, by_rows=False)),
}
WRITERS: dict[type[Op], Writer] = {
    Cast: Writer(_write_cast, (_between_integers,)),
    Function: Writer(_write_function, (_kernel_or_table,)),
    Lookup: Writer(_write_lookup, (_in_int8,)),
}
