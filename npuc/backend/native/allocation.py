"""Gives every tensor and weight buffer of a sequence an address, from the lifetimes of its rows."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from npuc.artifact import Region
from npuc.backend.native.addressing import Place, row_bytes, stored_bytes
from npuc.backend.native.layers import Layer, Network
from npuc.backend.native.sequence import Sequenced, WeightBuffer
from npuc.backend.native.tensors import Storage
from npuc.backend.native.usage import may_overwrite
from npuc.backend.packing import FIRST, HIGH, LAST, LOW, Packer, Stairs, live_bytes
from npuc.ir import Array

# Task t runs at time t + 1. The network's inputs are there at time 0.
_START = 1
_NEVER = 2**31
_MOST_PARTS = 256

Item = Storage | WeightBuffer


@dataclass(frozen=True)
class Allocation:
    """Of one region."""

    shapes: dict[Item, Stairs]
    offsets: dict[Item, int]
    height: int
    # The most bytes that are ever in use at once, and which those are.
    lower_bound: int
    peak: tuple[tuple[str, int], ...]
    peak_task: int

    def rectangles(self, item: Item) -> Array:
        """Its parts at their addresses, with tasks for times."""
        offset = self.offsets[item]
        return np.asarray(self.shapes[item].parts + np.array([offset, offset, -_START, -_START]))


class Allocator:
    def __init__(
        self, network: Network, sequenced: Sequenced, work: Region, upper: Collection[Storage]
    ) -> None:
        """`upper` holds the tensors that were meant to lie above the one whose rows they share."""
        self.sequenced, self.work, self.upper = sequenced, work, upper
        self.rows, self.network = _row_lifetimes(network, sequenced), network
        self.patches = _patch_lifetimes(sequenced)

    def reserve_for_copies(self, capacity: int, pace: float) -> None:
        """Keeps each weight buffer free from when its copy should start, as far as `capacity` bytes allow.

        The DMA takes `pace` cycles a byte, and no task should have to wait for it.
        """
        tasks, buffers = self.sequenced.tasks, self.sequenced.buffers
        live = live_bytes(list(self._shapes(self.work).values()), len(tasks) + 2 * _START)[_START:]
        starts = list(accumulate((task.price.cycles for task in tasks), initial=0.0))
        wanted, moment = [], starts[-1]
        for buffer in reversed(buffers):
            moment = min(moment, starts[buffer.first]) - len(buffer.blob.content) * pace
            wanted.append(bisect_right(starts, moment) - 1)
        # Copies keep their order, so none is of use before the one ahead of it.
        earliest = 0
        for buffer, time in zip(buffers, reversed(wanted), strict=True):
            size = len(buffer.blob.content)
            while buffer.reserved > max(time, earliest) and live[buffer.reserved - 1] + size <= capacity:
                buffer.reserved -= 1
                live[buffer.reserved] += size
            earliest = buffer.reserved

    def _shapes(self, region: Region) -> dict[Item, Stairs]:
        layout = self.sequenced.layout
        shapes: dict[Item, Stairs] = {
            storage: self.patches.get(storage) or _stairs(storage, layout[storage], rows)
            for storage, rows in self.rows.items()
            if layout[storage].region == region
        }
        for buffer in self.sequenced.buffers if region is self.work else ():
            shapes[buffer] = Stairs.block(
                len(buffer.blob.content), buffer.reserved + _START, buffer.last + _START
            )
        return shapes

    def allocate(self, region: Region, enough: int, attempts: int) -> Allocation:
        shapes, tasks = self._shapes(region), self.sequenced.tasks
        numbers = {item: number for number, item in enumerate(shapes)}
        bundles = self.network.bundles if region is Region.ARENA else []
        for bundle in bundles:
            shapes.update(self._with_gaps(bundle, shapes))
        groups = [{numbers[storage]: offset for storage, offset in bundle.items()} for bundle in bundles]
        pairs = [(old, new) for old, new in self._overwrites() if old in shapes and new in shapes]
        packer = Packer(list(shapes.values()), {(numbers[old], numbers[new]) for old, new in pairs}, groups)
        live = live_bytes(list(shapes.values()), len(tasks) + 2 * _START) - _shared_bytes(
            pairs, shapes, len(tasks)
        )
        bound = int(live.max())
        orders = [[numbers[item] for item in order] for order in self._orders(shapes)]
        offsets = packer.pack(orders, max(enough, bound), attempts)
        time, placed = int(live.argmax()), dict(zip(shapes, offsets, strict=True))
        return Allocation(
            shapes, placed, packer.height(offsets), bound, self._alive(shapes, time), time - _START
        )

    def _with_gaps(self, bundle: Mapping[Storage, int], shapes: Mapping[Item, Stairs]) -> dict[Item, Stairs]:
        """While firmware has the buffer, each member takes all the room up to the next."""
        time = 0 if next(iter(bundle)) in self.network.inputs else len(self.sequenced.tasks) + _START
        return {
            storage: Stairs(end - start, np.vstack([shapes[storage].parts, gap]))
            for (storage, start), (_, end) in pairwise(bundle.items())
            if (gap := [shapes[storage].size, end - start, time, time])[LOW] < gap[HIGH]
        }

    def _overwrites(self) -> list[tuple[Storage, Storage]]:
        layout, pairs = self.sequenced.layout, []
        for layer in dict.fromkeys(task.step for task in self.sequenced.tasks):
            if isinstance(layer, Layer) and not layout[new := layer.output.storage].ring:
                spent = (old for old in may_overwrite(layer) if layout[old] == layout[new])
                pairs += [(old, new) for old in spent if (self.rows[old][1] <= self.rows[new][0]).all()][:1]
        return pairs

    def _orders(self, shapes: Mapping[Item, Stairs]) -> list[list[Item]]:
        """What comes first ends up lowest."""
        by_size = sorted(shapes, key=lambda item: -shapes[item].size)
        tensors = [item for item in by_size if isinstance(item, Storage)]
        weights = [item for item in by_size if isinstance(item, WeightBuffer)]
        rings = [storage for storage in tensors if self.sequenced.layout[storage].ring]
        whole = [storage for storage in tensors if not self.sequenced.layout[storage].ring]
        sides = sorted(whole, key=self.upper.__contains__)
        return [
            [*sides, *rings, *weights],
            [*rings, *weights, *sides],
            [*rings, *sides, *weights],
            [*tensors, *weights],
            by_size,
        ]

    def _alive(self, shapes: Mapping[Item, Stairs], time: int) -> tuple[tuple[str, int], ...]:
        alive = []
        for item, stairs in shapes.items():
            parts = stairs.parts[(stairs.parts[:, FIRST] <= time) & (time <= stairs.parts[:, LAST])]
            if len(parts):
                name = item.name if isinstance(item, Storage) else "weights"
                alive.append((name, int((parts[:, HIGH] - parts[:, LOW]).sum())))
        return tuple(sorted(alive, key=lambda entry: -entry[1]))


def _shared_bytes(pairs: list[tuple[Storage, Storage]], shapes: Mapping[Item, Stairs], tasks: int) -> Array:
    """At each time, the bytes that an operation in place would otherwise have counted twice."""
    shared = np.zeros(tasks + 2 * _START, np.int64)
    for old, new in pairs:
        before, after = shapes[old].parts, shapes[new].parts
        common = np.minimum(before[:, None, HIGH], after[:, HIGH]) - np.maximum(
            before[:, None, LOW], after[:, LOW]
        )
        for i, j in zip(*np.nonzero(common > 0), strict=True):
            shared[after[j, FIRST] : before[i, LAST] + 1] += common[i, j]
    return shared


def _row_lifetimes(network: Network, sequenced: Sequenced) -> dict[Storage, Array]:
    """For each row of each storage, when it is first and last touched."""
    lifetimes: dict[Storage, Array] = {}

    def touch(storage: Storage, time: int, start: int = 0, end: int | None = None) -> None:
        if storage not in lifetimes:
            lifetimes[storage] = np.repeat([[_NEVER], [-1]], storage.shape.height, axis=1)
        first, last = lifetimes[storage][:, start:end]
        np.minimum(first, time, out=first)
        last[:] = time

    for storage in network.inputs:
        touch(storage, 0)
    for time, task in enumerate(sequenced.tasks, _START):
        step, rows = task.step, (task.rows.start, task.rows.stop)
        if isinstance(step, Layer):
            for x in (x for x in step.inputs if x.storage.data is None):
                touch(x.storage, time, *x.storage_rows(*step.input_rows(x, *rows)))
            touch(step.output.storage, time, *step.output.storage_rows(*rows))
        else:
            for storage in (*step.reads, *step.writes):
                touch(storage, time)
    for storage in network.outputs:
        touch(storage, len(sequenced.tasks) + _START)
    return lifetimes


def _patch_lifetimes(sequenced: Sequenced) -> dict[Storage, Stairs]:
    """A patch is done with once it has been read, so its room is free until the next is written."""
    layout, spans = sequenced.layout, defaultdict[Storage, list[list[int]]](list)
    is_filling: dict[Storage, bool] = {}
    for time, task in enumerate(sequenced.tasks, _START):
        for storage in (x for x in (*task.step.reads, *task.step.writes) if layout[x].columns):
            own = spans[storage]
            if not own or (
                storage in task.step.writes and not is_filling[storage] and own[-1][LAST] < time - 1
            ):
                own.append([0, stored_bytes(storage, layout[storage]), time, time])
            own[-1][LAST], is_filling[storage] = time, storage in task.step.writes
    return {storage: Stairs(parts[0][HIGH], np.array(parts)) for storage, parts in spans.items()}


def _stairs(storage: Storage, place: Place, rows: Array) -> Stairs:
    size, (first, last) = stored_bytes(storage, place), rows
    if place.ring:
        return Stairs.block(size, int(first.min()), int(last.max()))
    starts = np.flatnonzero(np.r_[True, (np.diff(rows) != 0).any(0)])
    starts = starts[:: -(-len(starts) // _MOST_PARTS)]
    line = row_bytes(storage, place.bricks)
    times = np.minimum.reduceat(first, starts), np.maximum.reduceat(last, starts)
    parts = np.stack([starts * line, np.r_[starts[1:], len(first)] * line, *times], axis=1)
    return Stairs(size, parts[parts[:, LAST] >= 0])
