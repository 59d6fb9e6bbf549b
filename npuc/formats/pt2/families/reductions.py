"""Reductions, softmax and normalizations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from npuc.formats.pt2.emitter import ROWS, Emitter, axis_in, per_axis, row, type_code
from npuc.formats.pt2.tensors import Tensor, Unsupported

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dim: Dims) -> list[int]:
    """None and an empty list both mean all."""
    return [axis_in(x, each) for each in per_axis(() if dim is None else dim, 1)] or list(range(x.rank))


def _reduced(e: Emitter, kind: str, value: str, axes: Sequence[int], keep: bool = True) -> str:
    return e.add(kind, value, e.integers(axes), keepdims=int(keep))


def _reduce(
    kind: str, e: Emitter, x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> str:
    return _reduced(e, kind, e.typed(x), _axes(x, dim), keepdim)


def _arg_extreme(kind: str, e: Emitter, x: Tensor, dim: int | None = None, keepdim: bool = False) -> str:
    if dim is None:
        return e.reshape(e.add(kind, e.reshape(x.name, [-1])), e.out.shape)
    return e.add(kind, x.name, axis=dim, keepdims=int(keepdim))


def _extreme(
    kind: str,
    e: Emitter,
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    other: Tensor | None = None,
) -> list[str]:
    if other is not None:
        return [e.add(kind, e.typed(x), e.typed(other))]
    indices = [] if dim is None else [_arg_extreme(f"Arg{kind}", e, x, dim, keepdim)]
    return [_reduce(f"Reduce{kind}", e, x, dim, keepdim), *indices]


def _any_or_all(kind: str, e: Emitter, x: Tensor, dim: Dims = None, keepdim: bool = False) -> str:
    ones = e.add("Cast", e.typed(x, np.dtype(bool)), to=type_code(np.dtype(np.float32)))
    return e.add("Greater", _reduced(e, kind, ones, _axes(x, dim), keepdim), e.constant(0.5))


for _name, _kind in {"mean": "Mean", "sum": "Sum", "prod": "Prod", "amax": "Max", "amin": "Min"}.items():
    ROWS[_name] = partial(_reduce, f"Reduce{_kind}")
ROWS.update(max=partial(_extreme, "Max"), argmax=partial(_arg_extreme, "ArgMax"))
ROWS.update(min=partial(_extreme, "Min"), argmin=partial(_arg_extreme, "ArgMin"))
ROWS.update(any=partial(_any_or_all, "ReduceMax"), all=partial(_any_or_all, "ReduceMin"))
ROWS["logsumexp"] = partial(_reduce, "ReduceLogSumExp")


@row("linalg_vector_norm")
def _norm(e: Emitter, x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> str:
    if ord not in (1, 2):
        raise Unsupported(f"ord={ord}")
    return _reduce(f"ReduceL{int(ord)}", e, x, dim, keepdim)


@row("_weight_norm")
def _weight_norm(e: Emitter, v: Tensor, g: Tensor, dim: int = 0) -> str:
    """To PyTorch, a `dim` of -1 means the whole tensor here."""
    length = _reduced(
        e, "ReduceL2", v.name, [axis for axis in range(v.rank) if dim == -1 or axis != axis_in(v, dim)]
    )
    return e.add("Mul", v.name, e.add("Div", g.name, length))


@row("cosine_similarity")
def _cosine_similarity(e: Emitter, x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> str:
    shape, floor = np.broadcast_shapes(x1.shape, x2.shape), e.constant(eps)
    whole = (e.expand(x.name, shape) for x in (x1, x2))
    units = (e.add("Div", x, e.add("Max", _reduced(e, "ReduceL2", x, [dim]), floor)) for x in whole)
    return _reduced(e, "ReduceSum", e.add("Mul", *units), [dim], keep=False)


@row("var")
def _variance(
    e: Emitter,
    x: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> str:
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes)
    centred = e.add("Sub", x.name, _reduced(e, "ReduceMean", x.name, axes))
    mean = _reduced(e, "ReduceMean", e.add("Mul", centred, centred), axes, keepdim)
    return e.add("Mul", mean, e.constant(count / (count - (unbiased if correction is None else correction))))


@row("std")
def _deviation(e: Emitter, x: Tensor, **arguments: Any) -> str:
    return e.add("Sqrt", _variance(e, x, **arguments))


@row("cumsum")
def _cumulative_sum(e: Emitter, x: Tensor, dim: int, dtype: Any = None) -> str:
    return e.add("CumSum", e.typed(x), e.integers(dim))


@row("topk")
def _top_k(
    e: Emitter, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[str]:
    return e.add_several(2, "TopK", x.name, e.integers([k]), axis=dim, largest=int(largest))


def _softmax(
    kind: str, e: Emitter, x: Tensor, dim: int, dtype: Any = None, half_to_float: bool = False
) -> str:
    return e.add(kind, e.typed(x), axis=dim)


ROWS.update(dict.fromkeys(("softmax", "_softmax", "_safe_softmax"), partial(_softmax, "Softmax")))
ROWS.update(dict.fromkeys(("log_softmax", "_log_softmax"), partial(_softmax, "LogSoftmax")))


def _or_filled(e: Emitter, x: Tensor | None, value: float, shape: Sequence[int]) -> str:
    return x.name if x else e.expand(e.constant(value), shape)


@row("layer_norm", "native_layer_norm")
def _layer_norm(
    e: Emitter,
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> str:
    gain, shift = _or_filled(e, weight, 1, normalized_shape), _or_filled(e, bias, 0, normalized_shape)
    return e.add("LayerNormalization", x.name, gain, shift, axis=-len(normalized_shape), epsilon=eps)


@row("rms_norm", "_fused_rms_norm")
def _rms_norm(
    e: Emitter,
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> str:
    mean = _reduced(e, "ReduceMean", e.add("Mul", x.name, x.name), range(-len(normalized_shape), 0))
    floor = e.constant(np.finfo(np.float32).eps if eps is None else eps)
    normal = e.add("Div", x.name, e.add("Sqrt", e.add("Add", mean, floor)))
    return e.add("Mul", normal, weight.name) if weight else normal


@row("group_norm")
def _group_norm(
    e: Emitter,
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> str:
    groups, plain = (
        e.reshape(x.name, (x.shape[0], num_groups, -1)),
        (_or_filled(e, None, n, [num_groups]) for n in (1, 0)),
    )
    result = e.reshape(e.add("InstanceNormalization", groups, *plain, epsilon=eps), x.shape)
    for kind, values in (("Mul", weight), ("Add", bias)):
        result = e.add(kind, result, e.reshape(values.name, (-1, *(1,) * (x.rank - 2)))) if values else result
    return result


@row("native_group_norm")
def _native_group_norm(
    e: Emitter, x: Tensor, weight: Tensor | None, bias: Tensor | None, group: int, eps: float, **_: int
) -> str:
    return _group_norm(e, x, group, weight, bias, eps)


@row("batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training")
def _batch_norm(
    e: Emitter,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
) -> str:
    gain, shift = _or_filled(e, weight, 1, x.shape[1:2]), _or_filled(e, bias, 0, x.shape[1:2])
    if running_mean and running_var and not training:
        return e.add(
            "BatchNormalization", x.name, gain, shift, running_mean.name, running_var.name, epsilon=eps
        )
    if running_mean or x.shape[0] > 1:
        raise Unsupported("training mode (call eval() before the export)")
    return e.add("InstanceNormalization", x.name, gain, shift, epsilon=eps)


@row("instance_norm")
def _instance_norm(
    e: Emitter,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    use_input_stats: bool,
    eps: float,
    **others: Any,
) -> str:
    if use_input_stats:
        return _group_norm(e, x, x.shape[1], weight, bias, eps)
    return _batch_norm(e, x, weight, bias, eps=eps, **others)
