"""Arithmetic, comparisons and activations."""

import math
from functools import partial

import numpy as np

from npuc.formats.pt2.emitter import ROWS, Emitter, Operand, axis_in, row
from npuc.formats.pt2.tensors import Tensor, Unsupported

_UNARY = {
    **{name: name.title() for name in ("abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "erf", "exp")},
    **{
        name: name.title()
        for name in ("floor", "log", "mish", "neg", "reciprocal", "relu", "round", "sigmoid")
    },
    **{name: name.title() for name in ("selu", "sign", "sin", "sinh", "sqrt", "tan", "tanh")},
    "hardswish": "HardSwish",
}
_BINARY = {"mul": "Mul", "maximum": "Max", "minimum": "Min", "true_divide": "Div"}
_COMPARISONS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}
_LOGIC = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}


def _unary(kind: str, e: Emitter, x: Tensor) -> str:
    return e.add(kind, e.typed(x))


def _binary(kind: str, e: Emitter, x: Operand, other: Operand) -> str:
    return e.add("And" if kind == "Mul" and e.out.dtype == bool else kind, e.typed(x), e.typed(other))


def _sum(kind: str, e: Emitter, x: Operand, other: Operand, alpha: float = 1) -> str:
    term = e.typed(other) if alpha == 1 else e.add("Mul", e.typed(other), e.typed(alpha))
    return e.add(kind, e.typed(x), term)


def _compare(kind: str, e: Emitter, x: Tensor, other: Operand) -> str:
    if isinstance(other, Tensor):
        common = np.result_type(x.dtype, other.dtype)
    else:
        common = np.result_type(x.dtype, np.float32 if isinstance(other, float) else np.int64)
    common = (
        np.dtype(np.float32)
        if common.kind == "f"
        else x.dtype
        if x.dtype == np.int32 and not isinstance(other, Tensor)
        else common
    )
    return e.add(kind, e.typed(x, common), e.typed(other, common))


def _logic(kind: str, e: Emitter, x: Tensor, other: Operand | None = None) -> str:
    if e.out.dtype != bool:
        raise Unsupported("integers")
    return e.add(kind, *(e.typed(y) for y in (x, other) if y is not None))


ROWS.update({name: partial(_unary, kind) for name, kind in _UNARY.items()})
ROWS.update({name: partial(_binary, kind) for name, kind in _BINARY.items()})
ROWS.update({name: partial(_compare, kind) for name, kind in _COMPARISONS.items()})
ROWS.update(add=partial(_sum, "Add"), sub=partial(_sum, "Sub"), __invert__=partial(_logic, "Not"))
for _form in ("logical_{}", "bitwise_{}", "__{}__"):
    ROWS.update({_form.format(name): partial(_logic, kind) for name, kind in _LOGIC.items()})


@row("rsub")
def _subtract_from(e: Emitter, x: Tensor, other: Operand, alpha: float = 1) -> str:
    return _sum("Sub", e, other, x, alpha)


@row("div")
def _divide(e: Emitter, x: Operand, other: Operand, rounding_mode: str | None = None) -> str:
    if rounding_mode is None:
        return _binary("Div", e, x, other)
    if rounding_mode != "floor":
        raise Unsupported(f"rounding_mode={rounding_mode}")
    if e.out.dtype.kind == "f":
        return e.add("Floor", _binary("Div", e, x, other))
    return e.add("Div", e.add("Sub", e.typed(x), _remainder(e, x, other)), e.typed(other))


ROWS["floor_divide"] = partial(_divide, rounding_mode="floor")


@row("remainder")
def _remainder(e: Emitter, x: Operand, other: Operand) -> str:
    if e.out.dtype.kind != "f":
        return _binary("Mod", e, x, other)
    return e.add("Sub", e.typed(x), e.add("Mul", _divide(e, x, other, "floor"), e.typed(other)))


@row("fmod")
def _truncated_remainder(e: Emitter, x: Operand, other: Operand) -> str:
    return e.add("Mod", e.typed(x), e.typed(other), fmod=1)


@row("pow")
def _power(e: Emitter, x: Operand, exponent: Operand) -> str:
    return _binary("Pow", e, x, exponent)


@row("square")
def _square(e: Emitter, x: Tensor) -> str:
    return _binary("Mul", e, x, x)


@row("rsqrt")
def _rsqrt(e: Emitter, x: Tensor) -> str:
    return e.add("Reciprocal", _unary("Sqrt", e, x))


@row("log1p")
def _log1p(e: Emitter, x: Tensor) -> str:
    return e.add("Log", _sum("Add", e, x, 1))


@row("expm1")
def _expm1(e: Emitter, x: Tensor) -> str:
    return e.add("Sub", _unary("Exp", e, x), e.typed(1))


def _logarithm(base: float, e: Emitter, x: Tensor) -> str:
    return e.add("Mul", _unary("Log", e, x), e.typed(1 / math.log(base)))


ROWS.update(log2=partial(_logarithm, 2), log10=partial(_logarithm, 10))


@row("lerp")
def _interpolate(e: Emitter, x: Tensor, end: Tensor, weight: Operand) -> str:
    return e.add("Add", e.typed(x), e.add("Mul", _binary("Sub", e, end, x), e.typed(weight)))


@row("addcmul")
def _add_product(e: Emitter, x: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1) -> str:
    return e.add("Add", e.typed(x), e.add("Mul", _binary("Mul", e, tensor1, tensor2), e.typed(value)))


@row("ne")
def _differs(e: Emitter, x: Tensor, other: Operand) -> str:
    return e.add("Not", _compare("Equal", e, x, other))


@row("where")
def _where(e: Emitter, condition: Tensor, x: Operand, other: Operand) -> str:
    return e.add("Where", e.typed(condition, np.dtype(bool)), e.typed(x), e.typed(other))


@row("masked_fill")
def _masked_fill(e: Emitter, x: Tensor, mask: Tensor, value: Operand) -> str:
    return _where(e, mask, value, x)


@row("clamp", "clip", "clamp_min", "clamp_max")
def _clamp(e: Emitter, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> str:
    if not isinstance(low, Tensor) and not isinstance(high, Tensor):
        return e.add("Clip", e.typed(x), *("" if edge is None else e.typed(edge) for edge in (low, high)))
    raised = e.typed(x) if low is None else _binary("Max", e, x, low)
    return raised if high is None else e.add("Min", raised, e.typed(high))


@row("hardtanh")
def _hardtanh(e: Emitter, x: Tensor, min_val: float = -1, max_val: float = 1) -> str:
    return _clamp(e, x, min_val, max_val)


ROWS["relu6"] = partial(_hardtanh, min_val=0, max_val=6)


@row("hardsigmoid")
def _hardsigmoid(e: Emitter, x: Tensor) -> str:
    return e.add("HardSigmoid", x.name, alpha=1 / 6, beta=0.5)


@row("silu")
def _silu(e: Emitter, x: Tensor) -> str:
    return e.add("Mul", x.name, e.add("Sigmoid", x.name))


@row("gelu")
def _gelu(e: Emitter, x: Tensor, approximate: str = "none") -> str:
    return e.add("Gelu", x.name, approximate=approximate)


@row("leaky_relu")
def _leaky_relu(e: Emitter, x: Tensor, negative_slope: float = 0.01) -> str:
    return e.add("LeakyRelu", x.name, alpha=float(negative_slope))


@row("prelu")
def _prelu(e: Emitter, x: Tensor, weight: Tensor) -> str:
    return e.add("PRelu", x.name, e.reshape(weight.name, (-1, *(1,) * (x.rank - 2))))


@row("elu")
def _elu(e: Emitter, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> str:
    if input_scale != 1:
        raise Unsupported(f"input_scale={input_scale}")
    if scale == 1:
        return e.add("Elu", x.name, alpha=float(alpha))
    return e.add("Selu", x.name, alpha=float(alpha), gamma=float(scale))


@row("softplus")
def _softplus(e: Emitter, x: Tensor, beta: float = 1, threshold: float = 20) -> str:
    """Past the usual threshold, float32 cannot tell it from x."""
    if threshold < 20:
        raise Unsupported(f"threshold={threshold}")
    if beta == 1:
        return e.add("Softplus", x.name)
    return e.add("Div", e.add("Softplus", _binary("Mul", e, x, beta)), e.typed(beta))


@row("log_sigmoid")
def _log_sigmoid(e: Emitter, x: Tensor) -> str:
    return e.add("Neg", e.add("Softplus", e.add("Neg", x.name)))


@row("glu")
def _glu(e: Emitter, x: Tensor, dim: int = -1) -> str:
    axis, half = axis_in(x, dim), x.shape[dim] // 2
    return e.add(
        "Mul", e.slice(x.name, axis, 0, half), e.add("Sigmoid", e.slice(x.name, axis, half, 2 * half))
    )
