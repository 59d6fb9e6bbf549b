"""Runs CPU steps a few rows at a time, in the stripes and cascades of the NPU's schedules.

Rows are contiguous, so a stripe is an ordinary step on part of a tensor. A kernel cannot wrap round a rolling
buffer as the NPU does, so the rows that are still wanted are copied back to its start instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from npuc import primitives as prim
from npuc.backend.cpu.tiling import scratch_bytes
from npuc.backend.native.layers import Layer
from npuc.backend.native.patches import NO_PAIRS
from npuc.backend.native.stripes import Stripe, Touch, interleave, ring_rows, touches
from npuc.backend.native.tensors import Storage, View, as_box
from npuc.backend.work import Steps, Work
from npuc.hardware.operations import Activation, Element, Kernel, Kind, Padding
from npuc.ir import DType, Node, Shape, TensorType
from npuc.primitives import Window
from npuc.primitives.compact import CompactConv
from npuc.primitives.float_sums import FloatConv, FloatPool
from npuc.primitives.packed import Packed
from npuc.primitives.shapes import dense_strides
from npuc.targets import Cpu

_SLIDING = Packed | prim.Conv | prim.Pool | FloatConv | FloatPool
_POINTWISE = prim.Elementwise | prim.Rescale | prim.Table | prim.Cast


@dataclass(frozen=True)
class Cascade:
    """Steps `start` to `end`, interleaved in stripes."""

    start: int
    end: int
    stripes: Sequence[Stripe]
    touches: Mapping[Storage, Sequence[Touch]]
    # The rows of each tensor that never exists whole.
    rings: Mapping[Storage, int]
    upwards: bool


class Rows:
    """Sees each step that can run in stripes as the scheduler's `Layer`."""

    def __init__(self, steps: Steps, cpu: Cpu) -> None:
        # The scratch of a stripe holds one tile, since memory is what is short.
        self.steps, self._cpu = steps, cpu.model_copy(update={"cache_bytes": 1})
        # Of each tensor in the arena: the positions of its first and last step.
        self.lives = {x: (used[0][0] - 1, used[-1][0] - 1) for x, used in steps.touches().items()}
        self.storages = {x: Storage(x.name, as_box(x.shape), x.dtype.size) for x in self.lives}
        self.nodes = {storage: x for x, storage in self.storages.items()}
        self.layers = list(map(self._layer, steps.work))

    def cascade(self, start: int, end: int, rows: int, upwards: bool = False) -> Cascade:
        layers = [layer for layer in self.layers[start:end] if layer]
        kept = {x.output.storage for x in layers if self.lives[self.nodes[x.output.storage]][1] >= end}
        stripes = interleave(layers, rows, kept, upwards, NO_PAIRS)
        touched, inner = touches(layers, stripes), {x.output.storage for x in layers} - kept
        rings = {x: ring_rows(used) for x, used in touched.items() if x in inner}
        return Cascade(start, end, stripes, touched, rings, upwards)

    def scratch_bytes(self, index: int) -> int:
        work = self.steps.work[index]
        return sum(x.type.bytes for x in self._scratch(work.op, work.inputs[0].shape))

    def spelt_out(self, cascades: Sequence[Cascade]) -> Steps:
        work, parts, done = list[Work](), dict(self.steps.parts), 0
        for cascade in cascades:
            work += [*self.steps.work[done : cascade.start], *self._stripes(cascade, parts)]
            done = cascade.end
        return replace(self.steps, work=[*work, *self.steps.work[done:]], parts=parts)

    def _layer(self, work: Work) -> Layer | None:
        if not (window := _window(work.op)) and not isinstance(work.op, _POINTWISE):
            return None
        y, computed = work.outputs[0], [x for x in work.inputs if not self.steps.holder(x)[0].is_constant]
        if y in self.steps.parts or not all(map(self._is_image, (y, *computed))):
            return None
        if window is None:
            kind, kernel, top = Kind.ADD, Kernel(), 0
        elif computed == [work.inputs[0]] and max(window.pads[::2]) < window.extent[0]:
            kind, kernel, top = (
                Kind.CONV,
                Kernel(window.extent[0], stride_y=window.strides[0]),
                window.pads[0],
            )
        else:
            return None
        output, *inputs = (self._view(x) for x in (y, *computed))
        return Layer(kind, tuple(inputs), output, Activation(0, 0), kernel=kernel, padding=Padding(top))

    def _is_image(self, node: Node) -> bool:
        return node.rank == 4 and node.shape[0] == 1 and self.steps.holder(node)[0].shape == node.shape

    def _view(self, node: Node) -> View:
        return View.whole(self.storages[self.steps.holder(node)[0]], Element(node.dtype.size), node.shape[1:])

    def _cut(self, work: Work, start: int, end: int) -> tuple[Any, tuple[int, int]]:
        """The primitive that makes these rows of a step's output, and the rows of its input that it reads."""
        if (window := _window(work.op)) is None:
            return work.op, (start, end)
        first = start * window.strides[0] - window.pads[0]
        last = (end - 1) * window.strides[0] - window.pads[0] + window.extent[0]
        rows = max(first, 0), min(last, work.inputs[0].shape[1])
        cut = replace(window, pads=(rows[0] - first, window.pads[1], last - rows[1], window.pads[3]))
        if isinstance(work.op, CompactConv):
            return replace(work.op, conv=replace(work.op.conv, window=cut)), rows
        return replace(work.op, window=cut), rows

    def _stripes(self, cascade: Cascade, parts: dict[Node, tuple[Node, int]]) -> Iterator[Work]:
        rings = {
            self.nodes[x]: _Ring(self.nodes[x], rows, cascade.touches[x]) for x, rows in cascade.rings.items()
        }

        def part(node: Node, start: int, end: int) -> Node:
            made = Node(node.name, node.type.reshaped((1, end - start, *node.shape[2:])))
            holder, _ = self.steps.holder(node)
            if ring := rings.get(holder):
                holder, start = ring.room, start - ring.top
            parts[made] = holder, start * node.type.bytes // node.shape[1]
            return made

        for time, (layer, start, end, *_) in enumerate(cascade.stripes):
            work = self.steps.work[cascade.start + layer]
            y, (op, rows) = work.outputs[0], self._cut(work, start, end)
            if ring := rings.get(y):
                for *tops, count in ring.make_room(time, start, end):
                    source, target = (part(y, ring.top + top, ring.top + top + count) for top in tops)
                    yield Work(
                        prim.Copy(source.shape, dense_strides(source.shape)), [source], [target], work.owner
                    )
            inputs = [part(x, *rows) if _has_rows(op, k, x) else x for k, x in enumerate(work.inputs)]
            yield Work(op, inputs, [part(y, start, end), *self._scratch(op, inputs[0].shape)], work.owner)

    def _scratch(self, op: object, shape: Shape) -> list[Node]:
        if not isinstance(op, Packed):
            return []
        return [Node("scratch", TensorType(DType.INT8, (scratch_bytes(op, shape, self._cpu),)))]


class _Ring:
    """Room for a few rows of a tensor, of which the first is row `top`."""

    def __init__(self, node: Node, rows: int, touched: Sequence[Touch]) -> None:
        self.room = Node(node.name, node.type.reshaped((1, rows, *node.shape[2:])))
        self.top, self._rows, self._touched = 0, rows, touched

    def make_room(self, time: int, start: int, end: int) -> list[tuple[int, int, int]]:
        """Moves `top` so that these rows fit. Gives the copies for that: source row, target row, rows."""
        if self.top <= start and end <= self.top + self._rows:
            return []
        written = [x for x in self._touched if x.writes and x.time < time]
        wanted = [x for x in self._touched if not x.writes and x.time > time]
        low = max(min((x.start for x in written), default=end), min((x.start for x in wanted), default=end))
        high = min(max((x.end for x in written), default=start), max((x.end for x in wanted), default=start))
        if low >= high:
            low, high = start, start
        is_down = end > self.top + self._rows
        old, self.top = self.top, min(low, start) if is_down else max(high, end) - self._rows
        # No copy may overlap its source.
        shift = abs(self.top - old)
        edges = [*range(low, high, shift), high] if is_down else [*range(high, low, -shift), low]
        return [(min(x) - old, min(x) - self.top, abs(x[1] - x[0])) for x in pairwise(edges)]


def _window(op: object) -> Window | None:
    if isinstance(op, CompactConv):
        return op.conv.window
    return op.window if isinstance(op, _SLIDING) else None


def _has_rows(op: object, position: int, operand: Node) -> bool:
    """Whether a stripe reads only some of it: unlike weights, a table, or one row that is broadcast."""
    return position == 0 if _window(op) else operand.rank == 4 and operand.shape[1] > 1
