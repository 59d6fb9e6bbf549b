"""Spells a plan out: every operation in order, with its block, and every copy of weights that they need."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from npuc.artifact import Region
from npuc.backend.native import stripes
from npuc.backend.native.compression import Blob
from npuc.backend.native.groups import Group
from npuc.backend.native.layers import Layer, Step, Tuning
from npuc.backend.native.layout import Layout, working_region
from npuc.backend.native.tuning import Price, Tuner, setting
from npuc.backend.native.walks import Walker


@dataclass(eq=False)
class WeightBuffer:
    """A blob in SRAM, from the task that first uses it to the last."""

    blob: Blob
    first: int
    last: int
    # Its room is free from this task on. A later slice of a layer needs it while the one before is running.
    reserved: int


@dataclass(frozen=True)
class Task:
    """One NPU operation, or one step on the CPU. Its position in the sequence is its time."""

    step: Step
    # Of the step in the network.
    index: int
    rows: range = range(0)
    channels: range = range(0)
    tuning: Tuning | None = None
    price: Price = Price(0, 0)
    blob: Blob | None = None
    buffer: WeightBuffer | None = None
    # The scale records of a layer whose `blob` is shared, and so holds only weights.
    scales: Blob | None = None

    @property
    def on_npu(self) -> bool:
        return isinstance(self.step, Layer) and not self.step.arrives


@dataclass
class Sequenced:
    layout: Layout
    tasks: list[Task] = field(default_factory=list)
    buffers: list[WeightBuffer] = field(default_factory=list)


def sequence(
    groups: Sequence[Group], upwards: Sequence[bool], walker: Walker, layout: Layout, tuner: Tuner
) -> Sequenced:
    result = Sequenced(dict(layout))
    for group, direction in zip(groups, upwards, strict=True):
        step = walker.network.steps[group.start]
        if isinstance(step, Layer):
            _add_group(result, group, direction, walker, tuner)
        else:
            result.tasks.append(Task(step, group.start))
    return result


def _add_group(result: Sequenced, group: Group, upwards: bool, walker: Walker, tuner: Tuner) -> None:
    if group.stacked:
        walk = walker.stacked(group.start)
    else:
        walk = walker.walk(group.start, group.end, group.rows, group.pairs, upwards)
    layers = walk.widest
    work, heights = working_region(tuner.target), stripes.heights(layers, group.rows, group.pairs)
    for storage in walk.rings:
        result.layout[storage] = walk.place(storage, result.layout[storage], work)
    buffers: dict[tuple[int, int], WeightBuffer] = {}
    order = walk.stripes if walker.any_wrap else stripes.cut_at_wraps(layers, walk.stripes, walk.rings)
    for i, start, end, only, tile in order:
        layer, index = layers[i], group.start + i
        own = setting(layer, result.layout, work if index in group.buffered else Region.CONSTANTS)
        edges = accumulate(only or (0, *(group.slices or (layer.output.shape[2],))))
        for first, stop in pairwise(edges):
            channels, time = range(first, stop), len(result.tasks)
            tuning = tuner.tune(own, heights[i], len(channels))
            blob, scales = tuner.blobs(layer, channels, tuning)
            buffer = None
            if blob and index in group.buffered:
                if (i, first) not in buffers:
                    buffers[i, first] = _buffer_for(result, blob, first > 0 and not only)
                buffer = buffers[i, first]
                buffer.last = time
            price = tuner.price(own, tuning, end - start, len(channels))
            result.tasks.append(
                Task(
                    walk.tiles[i][tile],
                    index,
                    range(start, end),
                    channels,
                    tuning,
                    price,
                    blob,
                    buffer,
                    scales,
                )
            )


def _buffer_for(result: Sequenced, blob: Blob, overlaps_previous: bool) -> WeightBuffer:
    """For the next task. Consecutive layers with the same weights need only one copy."""
    if result.tasks and (before := result.tasks[-1].buffer) and before.blob is blob:
        return before
    time = len(result.tasks)
    result.buffers.append(WeightBuffer(blob, time, time, time - overlaps_previous))
    return result.buffers[-1]
