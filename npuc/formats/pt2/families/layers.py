"""Products, convolutions, pools, resizing and attention."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from npuc.formats.pt2.emitter import ROWS, Emitter, per_axis, row
from npuc.formats.pt2.tensors import Tensor, Unsupported
from npuc.limits import MAX_STEPS, require_within

Sizes = int | Sequence[int]

# Finite, so that it has a scale. A row that is wholly masked then gets equal shares.
_MASKED = np.finfo(np.float32).min


@row("linear")
def _linear(e: Emitter, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
    if x.rank == 2:
        return e.add("Gemm", x.name, weight.name, *([bias.name] if bias else []), transB=1)
    product = e.add("MatMul", x.name, e.transpose(weight.name, range(weight.rank)[::-1]))
    return e.add("Add", product, bias.name) if bias else product


@row("matmul", "mm", "bmm")
def _matmul(e: Emitter, x: Tensor, other: Tensor | None = None, mat2: Tensor | None = None) -> str:
    return e.add("MatMul", x.name, *(y.name for y in (other, mat2) if y))


@row("addmm")
def _addmm(e: Emitter, x: Tensor, mat1: Tensor, mat2: Tensor, beta: float = 1, alpha: float = 1) -> str:
    return e.add("Gemm", mat1.name, mat2.name, x.name, alpha=float(alpha), beta=float(beta))


@row("baddbmm")
def _baddbmm(e: Emitter, x: Tensor, batch1: Tensor, batch2: Tensor, beta: float = 1, alpha: float = 1) -> str:
    product = e.add("Mul", e.add("MatMul", batch1.name, batch2.name), e.constant(alpha))
    return e.add("Add", product, e.add("Mul", x.name, e.constant(beta))) if beta else product


@row("outer")
def _outer(e: Emitter, x: Tensor, vec2: Tensor) -> str:
    return e.add("Mul", e.reshape(e.typed(x), (-1, 1)), e.typed(vec2))


@row("einsum")
def _einsum(e: Emitter, equation: str, tensors: Sequence[Tensor], path: Any = None) -> str:
    return e.add("Einsum", *(x.name for x in tensors), equation=equation.replace(" ", ""))


def _spatial(e: Emitter, kind: str, x: Tensor, axes: int, *others: str, **attributes: Any) -> str:
    """PyTorch lets an image come without its batch axis."""
    if x.rank == axes + 2:
        return e.add(kind, x.name, *others, **attributes)
    return e.reshape(e.add(kind, e.reshape(x.name, (1, *x.shape)), *others, **attributes), e.out.shape)


@row("conv1d", "conv2d", "conv3d", "convolution")
def _convolution(
    e: Emitter,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Sizes = 0,
) -> str:
    axes = weight.rank - 2
    dilations = per_axis(dilation, axes)
    if isinstance(padding, str):
        spans = [
            (size - 1) * gap * (padding == "same")
            for size, gap in zip(weight.shape[2:], dilations, strict=True)
        ]
        pads = [span // 2 for span in spans] + [span - span // 2 for span in spans]
    else:
        pads = per_axis(padding, axes) * 2
    window: dict[str, Any] = {
        "strides": per_axis(stride, axes),
        "pads": pads,
        "dilations": dilations,
        "group": groups,
    }
    window |= {"output_padding": per_axis(output_padding, axes)} if transposed else {}
    operands = (y.name for y in (weight, bias) if y)
    return _spatial(e, "ConvTranspose" if transposed else "Conv", x, axes, *operands, **window)


ROWS.update(dict.fromkeys(("conv_transpose1d", "conv_transpose2d"), partial(_convolution, transposed=True)))


def _pool(
    kind: str,
    axes: int,
    e: Emitter,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    dilation: Sizes = 1,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> str:
    if divisor_override:
        raise Unsupported("divisor_override")
    kernel, pads = per_axis(kernel_size, axes), per_axis(padding, axes) * 2
    window: dict[str, Any] = {
        "kernel_shape": kernel,
        "strides": per_axis(stride, axes) or kernel,
        "pads": pads,
    }
    own = (
        {"dilations": per_axis(dilation, axes)}
        if kind == "MaxPool"
        else {"count_include_pad": int(count_include_pad)}
    )
    return _spatial(e, kind, x, axes, ceil_mode=int(ceil_mode), **window, **own)


def _adaptive_pool(kind: str, axes: int, e: Emitter, x: Tensor, output_size: Any) -> str:
    """Even windows are a plain pool. Any others are reduced one by one, along each axis in turn."""
    sizes = list(zip(x.shape[-axes:], e.out.shape[-axes:], strict=True))
    if not any(size % count for size, count in sizes):
        return _pool(kind, axes, e, x, [size // count for size, count in sizes])
    require_within(sum(count for _, count in sizes), MAX_STEPS, "An adaptive pool", "uneven windows")
    pooled, reduction = x.name, "ReduceMax" if kind == "MaxPool" else "ReduceMean"
    for axis, (size, count) in enumerate(sizes, x.rank - axes):
        windows = (
            e.slice(pooled, axis, i * size // count, -(-(i + 1) * size // count)) for i in range(count)
        )
        pooled = e.add(
            "Concat", *(e.add(reduction, window, e.integers([axis])) for window in windows), axis=axis
        )
    return pooled


for _axes in (1, 2):
    for _name, _kind in (("max", "MaxPool"), ("avg", "AveragePool")):
        ROWS[f"{_name}_pool{_axes}d"] = partial(_pool, _kind, _axes)
        ROWS[f"adaptive_{_name}_pool{_axes}d"] = partial(_adaptive_pool, _kind, _axes)
ROWS.update(max_pool2d_with_indices=ROWS["max_pool2d"], _adaptive_avg_pool2d=ROWS["adaptive_avg_pool2d"])


def _resize(
    mode: str,
    e: Emitter,
    x: Tensor,
    output_size: Any = None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
) -> str:
    """A factor that was given maps the coordinates, even where the size is rounded down."""
    mapping = "asymmetric" if mode == "nearest" else "align_corners" if align_corners else "half_pixel"
    how = {"mode": mode, "coordinate_transformation_mode": mapping, "nearest_mode": "floor"}
    if scale_factors and not align_corners:
        return e.add("Resize", x.name, "", e.constant([1, 1, *scale_factors]), **how)
    return e.add("Resize", x.name, "", "", e.integers(e.out.shape), **how)


for _name, _mode in {
    "nearest1d": "nearest",
    "nearest2d": "nearest",
    "linear1d": "linear",
    "bilinear2d": "linear",
    "bicubic2d": "cubic",
}.items():
    ROWS[f"upsample_{_name}"] = partial(_resize, _mode)


@row("grid_sampler", "grid_sampler_2d")
def _grid_sample(
    e: Emitter, x: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> str:
    mode, border = (
        ("linear", "nearest", "cubic")[interpolation_mode],
        ("zeros", "border", "reflection")[padding_mode],
    )
    return e.add(
        "GridSample", x.name, grid.name, mode=mode, padding_mode=border, align_corners=int(align_corners)
    )


@row("scaled_dot_product_attention")
def _attention(
    e: Emitter,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> str:
    if dropout_p:
        raise Unsupported("training mode (call eval() before the export)")
    keys, values = (_repeated_heads(e, x, query.shape[-3]) if enable_gqa else x.name for x in (key, value))
    scaled = e.add("Mul", query.name, e.constant(query.shape[-1] ** -0.5 if scale is None else scale))
    scores = e.add("MatMul", scaled, e.transpose(keys, (*range(key.rank - 2), key.rank - 1, key.rank - 2)))
    if is_causal:
        hidden = e.expand(e.constant(_MASKED), (query.shape[-2], key.shape[-2]))
        scores = e.add("Add", scores, e.add("Trilu", hidden, e.integers(1)))
    if attn_mask:
        is_boolean = attn_mask.dtype == bool
        mask = (
            e.add("Where", attn_mask.name, e.constant(0), e.constant(_MASKED))
            if is_boolean
            else attn_mask.name
        )
        scores = e.add("Add", scores, mask)
    return e.add("MatMul", e.add("Softmax", scores, axis=-1), values)


def _repeated_heads(e: Emitter, x: Tensor, heads: int) -> str:
    *front, own, length, depth = x.shape
    wide = e.expand(
        e.reshape(x.name, (*front, own, 1, length, depth)), (*front, own, heads // own, length, depth)
    )
    return e.reshape(wide, (*front, heads, length, depth))
