"""What a step of the C runtime costs: what its kernel's loops count, times the instructions of each round."""

import math
from typing import NamedTuple

from npuc import primitives as prim
from npuc.artifact import CpuStep, Region, aligned
from npuc.backend.cpu.rates import RATES
from npuc.backend.cpu.tiling import SLACK_BYTES
from npuc.ir import DType
from npuc.primitives import Window, control
from npuc.primitives.compact import CompactConv
from npuc.primitives.float_sums import FloatConv, FloatMatMul, FloatPool
from npuc.primitives.packed import Depthwise, Packed
from npuc.primitives.rows import Rows
from npuc.primitives.spectrum import Spectrum
from npuc.targets import Cpu

CPU_ESTIMATE = "the instructions of each kernel as counted on QEMU, at one a cycle"
# An x86-64 core with AVX2 takes about this share of a cycle for each of Helium's instructions.
_AVX2_SHARE = 0.2
# For a kernel that has no rates of its own: a step, an element read, and an element written.
_OTHER_RATES = (1500, 30, 30)
# A step that moves no data only has to be read.
_FIXED_RATES = {"no data": (1000,)}
_HELIUM_LANES, _SHORTEST_DOT = 8, 4
_FILTERS = prim.Conv | CompactConv | FloatConv


class Loops(NamedTuple):
    """Steps of one `form` take the same path through a kernel. The first count is that of the step itself."""

    form: str
    counts: tuple[float, ...]


def step_cycles(step: CpuStep, cpu: Cpu) -> int:
    loops, is_host = loops_of(step), cpu.instructions == "avx2"
    rates = _FIXED_RATES.get(loops.form) or RATES["helium" if is_host else cpu.instructions].get(loops.form)
    counts = loops.counts if rates else _plain(step)
    instructions = sum(rate * count for rate, count in zip(rates or _OTHER_RATES, counts, strict=True))
    return round(instructions * (_AVX2_SHARE if is_host else 1))


def loops_of(step: CpuStep) -> Loops:
    op, name = step.primitive, step.primitive.name.removeprefix("prim.")
    if isinstance(op, Rows | control.Branch | control.Loop) or not step.outputs:
        return Loops("no data", (1,))
    x, y = (step.inputs or step.outputs)[0].type, step.outputs[0].type
    if isinstance(op, Spectrum):
        half, frames = step.inputs[2].type.shape[0] - 1, y.size // y.shape[-1]
        each = half // 2 * (half.bit_length() - 1), half, step.inputs[3].type.size, y.shape[-1]
        return Loops(name, (1, *(frames * count for count in each)))
    if isinstance(op, Packed):
        return _depthwise(name, op, step) if isinstance(op, Depthwise) else _packed_conv(name, op, step)
    if isinstance(op, _FILTERS):
        window = op.conv.window if isinstance(op, CompactConv) else op.window
        depth = op.depth if isinstance(op, CompactConv) else step.inputs[1].type.shape[3]
        dots = _taps(window, x.shape, y.shape) * y.shape[3]
        form = (
            f"{name} of {x.dtype}{' in short sums' * (depth < _SHORTEST_DOT)}"
            if isinstance(op, prim.Conv)
            else name
        )
        return Loops(form, (1, y.size, dots, dots * depth, dots * -(-depth // _HELIUM_LANES)))
    if isinstance(op, prim.MatMul | FloatMatMul):
        return Loops(f"{name} of {x.dtype}", (1, y.size, y.size * x.shape[-1]))
    if isinstance(op, prim.Pool | FloatPool):
        return Loops(name, (1, y.size / y.shape[3], y.size, _taps(op.window, x.shape, y.shape) * y.shape[3]))
    if isinstance(op, prim.Elementwise):
        name += " of " + (
            "int8" if _all_are(step, DType.INT8) else "16 bits" if _is_narrow(step) else "32 bits"
        )
        name += " that shifts" * (op.kind in ("shl", "shr", "clz"))
        name += " in a plain sum" * _is_plain_sum(op, step)
    elif isinstance(op, prim.Rescale | prim.Reduce):
        name += " of 16 bits" if _is_narrow(step) else " of 32 bits"
    elif isinstance(op, prim.Table):
        name += " of bytes" * (x.dtype.size == y.dtype.size == 1)
    elif isinstance(op, prim.Copy):
        name += " by rows" * (op.strides[-1:] == (1,))
    return Loops(name, (*_plain(step), y.size / _row_length(step)))


def _packed_conv(name: str, op: Packed, step: CpuStep) -> Loops:
    (x, weights, _), (y, scratch) = ([buffer.type for buffer in side] for side in (step.inputs, step.outputs))
    blocks, runs, _, run = weights.shape
    pixels, depth = y.size // op.outputs, runs * run
    in_place = op.window == Window() and depth == x.shape[3]
    room = scratch.bytes - SLACK_BYTES - op.nibbles * op.layout.lanes * depth
    tiles = 1 if in_place else -(-pixels // max(room // depth, 1))
    pieces = 0 if in_place else pixels * op.window.kernel[0]
    at_edges = pixels - _inside(op.window, x.shape, y.shape)
    sums = blocks * pixels
    counts = blocks * tiles, blocks * tiles * depth, sums, sums * depth, pieces, bool(pieces) * pixels * depth
    return Loops(name + _clamp(op), (1, *counts, at_edges * op.window.kernel[0]))


def _depthwise(name: str, op: Packed, step: CpuStep) -> Loops:
    (x, weights, _), (y, scratch) = ([buffer.type for buffer in side] for side in (step.inputs, step.outputs))
    window, lanes, blocks = op.window, op.layout.lanes, y.shape[0] * weights.shape[0]
    width = (y.shape[2] - 1) * window.strides[1] + window.extent[1]
    height = (scratch.bytes - SLACK_BYTES - op.nibbles * lanes * window.taps) // lanes // width
    bands = -(-y.shape[1] // max((height - window.extent[0]) // window.strides[0] + 1, 1))
    rows = y.shape[1] * window.strides[0] + bands * max(window.extent[0] - window.strides[0], 0)
    # Helium takes half a block at a time.
    outputs = y.size // op.outputs * aligned(op.outputs, min(lanes, _HELIUM_LANES))
    usual = " of 3x3" * ((window.kernel, window.dilations) == ((3, 3), (1, 1)))
    counts = blocks * bands, blocks * rows, blocks * rows * x.shape[2], outputs, outputs * window.taps
    return Loops(name + usual + _clamp(op), (1, *counts))


def _clamp(op: Packed) -> str:
    return " after ReLU" * (op.store.zero_point == op.store.low == DType.INT8.min)


def _taps(window: Window, x: tuple[int, ...], y: tuple[int, ...]) -> int:
    """Those of all windows that meet the input."""

    def along(axis: int) -> int:
        starts = range(
            -window.pads[axis], y[1 + axis] * window.strides[axis] - window.pads[axis], window.strides[axis]
        )
        taps = range(0, window.extent[axis], window.dilations[axis])
        return sum(0 <= start + tap < x[1 + axis] for start in starts for tap in taps)

    return y[0] * along(0) * along(1)


def _inside(window: Window, x: tuple[int, ...], y: tuple[int, ...]) -> int:
    """The windows that meet no padding."""
    sides = (
        sum(
            0 <= i * window.strides[a] - window.pads[a] <= x[1 + a] - window.extent[a]
            for i in range(y[1 + a])
        )
        for a in (0, 1)
    )
    return y[0] * math.prod(sides)


def _plain(step: CpuStep) -> tuple[int, int, int]:
    read = (x.type.size for x in step.inputs if x.region is not Region.CONSTANTS)
    return 1, min(sum(read), _most_read(step)), step.outputs[0].type.size


def _most_read(step: CpuStep) -> int:
    """A slice or a lookup reads only what it gives."""
    picks = step.primitive.name in ("prim.copy", "prim.gather")
    return step.outputs[0].type.size if picks else sum(x.type.size for x in step.inputs)


def _row_length(step: CpuStep) -> int:
    """Of the innermost loop, roughly: a broadcast ends it at the last axis."""
    y = step.outputs[0].type
    is_flat = not isinstance(step.primitive, prim.Copy) and all(
        x.type.size in (1, y.size) for x in step.inputs
    )
    return y.size if is_flat or isinstance(step.primitive, prim.Table) else (1, *y.shape)[-1]


def _all_are(step: CpuStep, dtype: DType) -> bool:
    return all(x.type.dtype is dtype for x in (*step.inputs, *step.outputs))


def _is_plain_sum(op: prim.Elementwise, step: CpuStep) -> bool:
    """The sum that ends a residual block, for which Helium has a loop of its own."""
    is_whole = all(x.type.size == step.outputs[0].type.size for x in step.inputs)
    is_scaled = all(load.headroom for load in op.loads)
    return op.kind == "add" and is_whole and is_scaled and _all_are(step, DType.INT8)


def _is_narrow(step: CpuStep) -> bool:
    return all(x.type.dtype.size <= 2 for x in step.inputs)
