"""Views, copies, joins, paddings and new tensors."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from npuc.formats.pt2.emitter import ROWS, Emitter, Operand, axis_in, per_axis, row
from npuc.formats.pt2.tensors import Tensor, Unsupported, View


@row("view", "_unsafe_view", "squeeze", "unsqueeze", "unflatten", "view_as")
def _view(e: Emitter, x: Tensor, dtype: Any = None, **_: Any) -> View:
    """The program states the result's shape."""
    if dtype is not None:
        raise Unsupported("another type")
    return e.reshaped(x, e.out.shape)


@row("reshape", "flatten", "reshape_as", "contiguous")
def _reshape(e: Emitter, x: Tensor, **_: Any) -> View | str:
    """PyTorch copies a tensor that is not contiguous, so later writes do not reach it."""
    return e.reshaped(x, e.out.shape) if x.is_contiguous else e.reshape(x.name, e.out.shape)


@row("alias", "detach", "lift_fresh")
def _alias(e: Emitter, x: Tensor) -> Tensor:
    return x


@row("dropout", "feature_dropout", "alpha_dropout")
def _dropout(e: Emitter, x: Tensor, p: float, train: bool) -> Tensor:
    if train and p:
        raise Unsupported("training mode (call eval() before the export)")
    return x


@row("clone", "lift_fresh_copy", "_to_copy")
def _clone(e: Emitter, x: Tensor, dtype: Any = None) -> str:
    return e.typed(x)


@row("to", "type_as")
def _to(e: Emitter, x: Tensor, dtype: Any = None, other: Any = None, copy: bool = False) -> Tensor | str:
    return x if x.dtype == e.out.dtype and not copy else e.typed(x)


@row("copy")
def _copy(e: Emitter, x: Tensor, src: Operand) -> str:
    return e.expand(e.typed(src), x.shape)


@row("permute")
def _permute(e: Emitter, x: Tensor, dims: Sequence[int]) -> View:
    return e.permuted(x, tuple(axis_in(x, dim) for dim in dims))


@row("transpose", "t")
def _transpose(e: Emitter, x: Tensor, dim0: int = 0, dim1: int = -1) -> View:
    swapped = {axis_in(x, dim0): axis_in(x, dim1), axis_in(x, dim1): axis_in(x, dim0)}
    return e.permuted(x, tuple(swapped.get(axis, axis) for axis in range(x.rank)))


@row("movedim", "moveaxis")
def _move_axes(e: Emitter, x: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> View:
    pairs = zip(per_axis(destination, 1), per_axis(source, 1), strict=True)
    moved = {axis_in(x, new): axis_in(x, old) for new, old in pairs}
    others = (axis for axis in range(x.rank) if axis not in moved.values())
    return e.permuted(x, tuple(moved[axis] if axis in moved else next(others) for axis in range(x.rank)))


ROWS.update(swapdims=_transpose, swapaxes=lambda e, x, axis0, axis1: _transpose(e, x, axis0, axis1))
ROWS.update(mT=partial(_transpose, dim0=-2), numpy_T=lambda e, x: _permute(e, x, range(x.rank)[::-1]))


@row("expand", "expand_as", "broadcast_to")
def _expand(e: Emitter, x: Tensor, **_: Any) -> View:
    shape = e.out.shape
    return View(x, shape, lambda old: e.expand(old, shape), None)


@row("repeat", "tile")
def _repeat(e: Emitter, x: Tensor, **_: Any) -> str:
    own = (1,) * (len(e.out.shape) - x.rank) + x.shape
    repeats = [whole // part for whole, part in zip(e.out.shape, own, strict=True)]
    return e.add("Tile", e.reshape(x.name, own), e.integers(repeats))


@row("repeat_interleave")
def _repeat_interleave(e: Emitter, x: Tensor, repeats: Any, dim: int, output_size: Any = None) -> str:
    if not isinstance(repeats, int):
        raise Unsupported("a tensor of repeats")
    head, tail = x.shape[: axis_in(x, dim) + 1], x.shape[axis_in(x, dim) + 1 :]
    return e.reshape(e.expand(e.reshape(x.name, (*head, 1, *tail)), (*head, repeats, *tail)), e.out.shape)


@row("slice")
def _slice(
    e: Emitter, x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    rows = range(x.shape[dim])[start:end:step]
    return x if len(rows) == x.shape[dim] else e.sliced(x, axis_in(x, dim), rows)


@row("narrow")
def _narrow(e: Emitter, x: Tensor, dim: int, start: int, length: int) -> Tensor:
    return _slice(e, x, dim, start % x.shape[dim], start % x.shape[dim] + length)


@row("select")
def _select(e: Emitter, x: Tensor, dim: int, index: int) -> View:
    axis = axis_in(x, dim)
    return e.reshaped(_narrow(e, x, dim, index, 1), x.shape[:axis] + x.shape[axis + 1 :])


@row("split", "split_with_sizes", "chunk", "tensor_split")
def _split(e: Emitter, x: Tensor, dim: int = 0, **_: Any) -> list[Tensor]:
    ends = np.cumsum([0, *(part.shape[dim] for part in e.results)]).tolist()
    return [_slice(e, x, dim, ends[index], ends[index + 1]) for index in range(len(e.results))]


@row("unbind")
def _unbind(e: Emitter, x: Tensor, dim: int = 0) -> list[View]:
    return [_select(e, x, dim, index) for index in range(len(e.results))]


@row("slice_scatter")
def _slice_scatter(
    e: Emitter,
    x: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> str:
    _slice(e, whole := Tensor(x.name, x.shape, x.dtype), dim, start, end, step).write(e.typed(src))
    return whole.name


@row("select_scatter")
def _select_scatter(e: Emitter, x: Tensor, src: Tensor, dim: int, index: int) -> str:
    _select(e, whole := Tensor(x.name, x.shape, x.dtype), dim, index).write(e.typed(src))
    return whole.name


@row("cat", "concat", "concatenate")
def _concatenate(e: Emitter, tensors: Sequence[Tensor], dim: int = 0) -> str:
    return e.add("Concat", *(e.typed(x) for x in tensors if 0 not in x.shape), axis=dim)


@row("stack")
def _stack(e: Emitter, tensors: Sequence[Tensor], dim: int = 0) -> str:
    return e.add("Concat", *(e.add("Unsqueeze", e.typed(x), e.integers([dim])) for x in tensors), axis=dim)


@row("flip")
def _flip(e: Emitter, x: Tensor, dims: Sequence[int]) -> str:
    flipped = x.name
    for dim in dims:
        flipped = e.slice(flipped, axis_in(x, dim), -1, -x.shape[dim] - 1, -1)
    return flipped


@row("roll")
def _roll(e: Emitter, x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> str:
    shape, rolled = (x.shape, x.name) if dims else ((math.prod(x.shape),), e.reshape(x.name, [-1]))
    for shift, dim in zip(per_axis(shifts, 1), dims or [0], strict=True):
        if cut := -shift % shape[dim]:
            rolled = e.add(
                "Concat", e.slice(rolled, dim, cut, shape[dim]), e.slice(rolled, dim, 0, cut), axis=dim
            )
    return e.reshape(rolled, x.shape)


@row("unfold")
def _unfold(e: Emitter, x: Tensor, dimension: int, size: int, step: int) -> str:
    axis = axis_in(x, dimension)
    windows = np.add.outer(step * np.arange(e.out.shape[axis]), np.arange(e.out.shape[-1]))
    taken = e.add("Gather", x.name, e.integers(windows), axis=axis)
    return e.transpose(taken, [*(other for other in range(x.rank + 1) if other != axis + 1), axis + 1])


@row("pad", "constant_pad_nd")
def _pad(
    e: Emitter, x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> str:
    """PyTorch lists the pads of the last axis first."""
    pads = [0] * (2 * x.rank - len(pad)) + list(pad)[::-1]
    kind = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    fill = [e.typed(value)] if value else []
    return e.add("Pad", x.name, e.integers(pads[1::2] + pads[::2]), *fill, mode=kind)


def _pad_with_own(mode: str, e: Emitter, x: Tensor, padding: Sequence[int]) -> str:
    return _pad(e, x, padding, mode)


for _axes in ("1d", "2d"):
    ROWS[f"reflection_pad{_axes}"] = partial(_pad_with_own, "reflect")
    ROWS[f"replication_pad{_axes}"] = partial(_pad_with_own, "replicate")


@row("pixel_shuffle")
def _pixel_shuffle(e: Emitter, x: Tensor, upscale_factor: int) -> str:
    return e.add("DepthToSpace", x.name, blocksize=upscale_factor, mode="CRD")


@row("pixel_unshuffle")
def _pixel_unshuffle(e: Emitter, x: Tensor, downscale_factor: int) -> str:
    (rows, columns), n = e.out.shape[-2:], downscale_factor
    blocks = e.reshape(x.name, (-1, x.shape[-3], rows, n, columns, n))
    return e.reshape(e.transpose(blocks, (0, 1, 3, 5, 2, 4)), e.out.shape)


@row("channel_shuffle")
def _channel_shuffle(e: Emitter, x: Tensor, groups: int) -> str:
    order = np.arange(x.shape[1]).reshape(groups, -1).T.ravel()
    return e.add("Gather", x.name, e.integers(order), axis=1)


@row("full", "full_like", "new_full")
def _full(e: Emitter, fill_value: Operand, **_: Any) -> str:
    return e.expand(e.typed(fill_value), e.out.shape)


for _name, _value in (("zeros", 0), ("empty", 0), ("ones", 1)):
    ROWS.update(dict.fromkeys((_name, f"{_name}_like", f"new_{_name}"), partial(_full, fill_value=_value)))
ROWS.update(zero=ROWS["zeros"], fill=lambda e, x, value: _full(e, value))
ROWS["scalar_tensor"] = lambda e, s, dtype=None: e.typed(s)


@row("arange")
def _arange(e: Emitter, end: float, start: float = 0, step: float = 1, dtype: Any = None) -> str:
    return e.constant(start + step * np.arange(e.out.shape[0]), e.out.dtype)


@row("linspace")
def _linspace(e: Emitter, start: float, end: float, steps: int, dtype: Any = None) -> str:
    if isinstance(start, Tensor) or isinstance(end, Tensor):
        raise Unsupported("tensors for its ends")
    return e.constant(np.linspace(start, end, e.out.shape[0]), e.out.dtype)


@row("eye")
def _eye(e: Emitter, **_: Any) -> str:
    rows, columns = e.out.shape
    return e.constant(np.eye(rows, columns), e.out.dtype)


@row("meshgrid")
def _meshgrid(e: Emitter, tensors: Sequence[Tensor], indexing: str = "ij") -> list[str]:
    axes = list(range(len(tensors)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    shapes = ([-1 if other == axis else 1 for other in range(len(axes))] for axis in axes)
    return [e.expand(e.reshape(x.name, shape), e.out.shape) for x, shape in zip(tensors, shapes, strict=True)]


def _triangle(upper: bool, e: Emitter, x: Tensor, diagonal: int = 0) -> str:
    return e.add("Trilu", x.name, e.integers(diagonal), upper=int(upper))


ROWS.update(triu=partial(_triangle, True), tril=partial(_triangle, False))
