"""Resizing: where TFLite's kernels read, in the arithmetic that each has for its element type."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuc.formats.tflite.call import Call, Reader
from npuc.formats.tflite.emitter import ModelWriter, Tensor
from npuc.formats.tflite.rows import Writer, emit, usual_rules
from npuc.formats.tflite.source import Unsupported
from npuc.ir import Array, DType, Node, Op, Shape, TensorType, require
from npuc.limits import require_positions
from npuc.ops.resampling import FINE_STEPS, Axis, FloatLinearResize, LinearResize, NearestResize, Resize

# Pairs of (align corners, half-pixel centres).
_RESIZE_MODES = ((False, False), (False, True), (True, False))


def _read_resize(make: Callable[[TensorType, Shape, bool, bool], Resize], call: Call) -> Node:
    x, sizes = call.with_some_scale(call.input()), call.integers(1, "a size")
    require(x.rank == 4 and len(sizes) == 2 and min(sizes) > 0, f"cannot resize {x.type} to {list(sizes)}")
    if not (x.dtype.is_float or x.type.quant):
        raise Unsupported(f"{x.dtype} without a scale")
    require_positions(sizes, f"The resized tensor '{call.operation.label}'")
    op = make(x.type, sizes, call.option("alignCorners"), call.option("halfPixelCenters"))
    return call.add(op, x) if op.resized else x


def nearest(x: TensorType, sizes: Shape, corners: bool, centres: bool) -> Resize:
    axes = []
    for size, count in zip(x.shape[1:3], sizes, strict=True):
        places = _single(size, count, corners, centres).astype(np.float64)
        axes.append(Axis.at(np.minimum(np.floor(places + 0.5 * corners), size - 1), size))
    return NearestResize((Axis(), *axes, Axis()))


def bilinear(x: TensorType, sizes: Shape, corners: bool, centres: bool) -> Resize:
    require(not (corners and centres), "alignCorners and halfPixelCenters cannot both be set")
    pairs, is_signed = zip(x.shape[1:3], sizes, strict=True), x.dtype in (DType.INT8, DType.INT16)
    if is_signed:
        places = [_fixed(size, count, corners, centres) for size, count in pairs]
    else:
        places = [_single(size, count, corners, centres) - np.float32(centres / 2) for size, count in pairs]
    axes = (Axis(), *map(Axis.at, places, x.shape[1:3]), Axis())
    if x.dtype.is_float:
        return LinearResize(axes)
    # With 8 bits each for a pixel and its two weights, single precision makes no error.
    is_exact = is_signed or not any((each * 256 % 1).any() for each in places)
    return LinearResize(axes, FINE_STEPS) if is_exact else FloatLinearResize(axes)


def _ratio(size: int, count: int, corners: bool) -> tuple[int, int]:
    return (size - 1, count - 1) if corners and count > 1 else (size, count)


def _single(size: int, count: int, corners: bool, centres: bool) -> Array:
    inputs, outputs = map(np.float32, _ratio(size, count, corners))
    return np.asarray((np.arange(count, dtype=np.float32) + np.float32(centres / 2)) * (inputs / outputs))


def _fixed(size: int, count: int, corners: bool, centres: bool) -> Array:
    """The step is rounded to 1,024ths before it is multiplied, so the places drift."""
    inputs, outputs = _ratio(size, count, corners)
    step = (inputs * FINE_STEPS + outputs // 2) // outputs
    return np.asarray((np.arange(count) * step + centres * (step // 2 - FINE_STEPS // 2)) / FINE_STEPS)


def _tap_matrix(op: Resize, x: TensorType, axis: int) -> Array:
    return op.taps_for(x, axis).matrix(x.shape[axis])


def _resize_mode(node: Node, op: Resize) -> tuple[bool, bool] | None:
    """The options with which TFLite's kernel has the same weights, if there are any."""
    x = node.inputs[0].type
    if x.rank != 4 or not set(op.resized) <= {1, 2}:
        return None
    make = nearest if isinstance(op, NearestResize) else bilinear
    noise = 1e-4 if x.dtype.is_float else 0
    for mode in _RESIZE_MODES:
        other = make(x, node.shape[1:3], *mode)
        if all(
            np.allclose(_tap_matrix(op, x, i), _tap_matrix(other, x, i), rtol=0, atol=noise) for i in (1, 2)
        ):
            return mode
    return None


def _write_resize(code: str, options: type, w: ModelWriter, node: Node, op: Resize, x: Tensor) -> Tensor:
    corners, centres = _resize_mode(node, op) or (False, False)
    chosen = options(alignCorners=corners, halfPixelCenters=centres)
    return emit(w, code, [x, w.integers(node.shape[1:3])], node.type, chosen)


def _known_weights(node: Node, op: Resize) -> Iterator[str]:
    if node.dtype is DType.INT16 and isinstance(op, LinearResize):
        yield "TFLite Micro has no bilinear resize for int16"
    if _resize_mode(node, op) is None:
        yield "no mode of TFLite's resize reads the same pixels with the same weights"


READERS: dict[str, Reader] = {
    "RESIZE_BILINEAR": Reader(partial(_read_resize, bilinear), schema.ResizeBilinearOptionsT),
    "RESIZE_NEAREST_NEIGHBOR": Reader(partial(_read_resize, nearest), schema.ResizeNearestNeighborOptionsT),
}
WRITERS: dict[type[Op], Writer] = {
    LinearResize: Writer(
        partial(_write_resize, "RESIZE_BILINEAR", schema.ResizeBilinearOptionsT),
        (*usual_rules(), _known_weights),
    ),
    NearestResize: Writer(
        partial(_write_resize, "RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT),
        (*usual_rules(), _known_weights),
    ),
}
