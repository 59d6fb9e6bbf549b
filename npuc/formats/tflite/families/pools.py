"""Pools."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuc import ops
from npuc.formats.tflite.call import Call, Reader
from npuc.formats.tflite.emitter import ModelWriter, Tensor
from npuc.formats.tflite.families.slices import write_slice
from npuc.formats.tflite.rows import Writer, emit_clamped, usual_rules
from npuc.formats.tflite.source import Unsupported
from npuc.formats.tflite.windows import implicit_padding, slide, window
from npuc.ir import Node, Op
from npuc.ops import UNBOUNDED, AveragePool, Clamp, Operator, Window
from npuc.ops.functions import apply


def _read_pool(kind: Callable[..., Operator], call: Call) -> Node:
    kernel = call.option("filterHeight"), call.option("filterWidth")
    x = call.with_some_scale(call.copied(call.input()))
    return call.add(kind(window(call, kernel), bounds=call.bounds), x)


def _read_l2_pool(call: Call) -> Node:
    """The root of the mean square."""
    b, x, kernel = call.b, call.input(), (call.option("filterHeight"), call.option("filterWidth"))
    if not x.dtype.is_float:
        raise Unsupported(f"an input of {x.dtype}")
    roots = apply(b, "sqrt", b.add(AveragePool(window(call, kernel)), apply(b, "square", x)))
    return roots if call.bounds == UNBOUNDED else b.add(Clamp(bounds=call.bounds), roots)


def _pool_options(window: Window) -> Any:
    return schema.Pool2DOptionsT(filterHeight=window.kernel[0], filterWidth=window.kernel[1])


def _write_max_pool(w: ModelWriter, node: Node, op: ops.MaxPool, x: Tensor) -> Tensor:
    options = _pool_options(op.window)
    x = slide(w, x, op.window, options, -np.inf)
    return emit_clamped(w, "MAX_POOL_2D", [x], node.type, op.bounds, options)


def _write_average_pool(w: ModelWriter, node: Node, op: ops.AveragePool, x: Tensor) -> Tensor:
    window, options = op.window, _pool_options(op.window)
    if implicit_padding(window, x.type.shape) is not None:
        inputs = [slide(w, x, window, options)]
        return emit_clamped(w, "AVERAGE_POOL_2D", inputs, node.type, op.bounds, options)
    # Explicit padding would be counted. So average at every position, and pick the windows wanted.
    options.strideH, options.strideW, options.padding = 1, 1, schema.Padding.SAME
    everywhere = emit_clamped(w, "AVERAGE_POOL_2D", [x], x.type, op.bounds, options)
    top, left = ((window.kernel[i] - 1) // 2 - window.pads[i] for i in (0, 1))
    return write_slice(w, node, ops.Slice((0, top, left, 0), (1, *window.strides, 1), node.shape), everywhere)


def _undilated(node: Node, op: ops.MaxPool | ops.AveragePool) -> Iterator[str]:
    if op.window.extent != op.window.kernel:
        yield "TFLite's pools have no dilation"


def _uncounted_padding(node: Node, op: ops.AveragePool) -> Iterator[str]:
    window, shape = op.window, node.inputs[0].shape
    widest = ops.Window(window.kernel).same_pads(shape)
    too_wide = any(pad > most for pad, most in zip(window.used_pads(shape), widest, strict=True))
    if too_wide and implicit_padding(window, shape) is None:
        yield f"TFLite cannot leave pads of {list(window.pads)} out of an average"


READERS: dict[str, Reader] = {
    "AVERAGE_POOL_2D": Reader(partial(_read_pool, ops.AveragePool), schema.Pool2DOptionsT),
    "L2_POOL_2D": Reader(_read_l2_pool, schema.Pool2DOptionsT),
    "MAX_POOL_2D": Reader(partial(_read_pool, ops.MaxPool), schema.Pool2DOptionsT),
}
WRITERS: dict[type[Op], Writer] = {
    ops.AveragePool: Writer(_write_average_pool, (*usual_rules(), _undilated, _uncounted_padding)),
    ops.MaxPool: Writer(_write_max_pool, (*usual_rules(), _undilated)),
}
