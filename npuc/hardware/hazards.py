"""What keeps operations that run at the same time from corrupting each other: waits and BLOCKDEP.

Kernel operations and copies run from two queues, each in order, and the hardware compares no addresses.
Throughout, `aliased` says that regions 1 and 2 are the same memory.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from npuc.hardware.footprint import Footprint, footprint, span_footprint
from npuc.hardware.npus import KERNEL_QUEUE, Box, Npu
from npuc.hardware.operations import Compute, Dma, FeatureMap, Operation, Wait

# The first element of a box, and the one past its last along each axis.
_Corners = tuple[Box, Box]


class Accesses(NamedTuple):
    reads: tuple[Footprint, ...]
    writes: tuple[Footprint, ...]


class Conflict(NamedTuple):
    """An unfinished operation stands in the way."""

    operation: int
    # The loosest wait that lets it finish.
    wait: Wait
    # What it touches, and what the new operation does.
    earlier: Footprint
    later: Footprint


class Hazards(ABC):
    """A family says what its operations touch, and in which order."""

    # Whether a copy can start before an earlier one has ended.
    copies_overlap = False

    def __init__(self, npu: Npu, aliased: bool = False) -> None:
        self.npu, self.aliased = npu, aliased

    @abstractmethod
    def accesses(self, op: Compute | Dma) -> Accesses: ...

    @abstractmethod
    def most_blockdep(self, previous: Compute, op: Compute) -> int:
        """Wherever the two have their tensors."""

    @abstractmethod
    def passes(self, op: Compute, block: int) -> Sequence[range]:
        """The input channels that an operation which sums over them takes in turn, for one of its blocks."""

    def synchronize(self, operations: Sequence[Compute | Dma]) -> list[Operation]:
        """Makes operations that are correct one after another correct on the hardware.

        Each wait comes as late and is as loose as it can be, and each BLOCKDEP is at its limit.
        """
        queues = Queues(self)
        result: list[Operation] = []
        previous = None
        for index, op in enumerate(operations):
            for conflict in queues.issue(index, op):
                _add_wait(result, conflict.wait, self.npu.dma_queue)
            if isinstance(op, Compute):
                limit = self.blockdep_limit(previous, op)
                previous = op = op if op.blockdep == limit else replace(op, blockdep=limit)
            result.append(op)
        return result

    def blockdep_limit(self, previous: Compute | None, op: Compute) -> int:
        """How many of the last blocks of the previous kernel operation may be unwritten when `op` starts."""
        if previous is None:
            return 0
        limit, result = self.most_blockdep(previous, op), previous.result
        if not limit or result is None:
            return limit
        output, aliased = footprint(result), self.aliased
        if any(output.overlaps(span_footprint(span), aliased) for span in (*op.weights, *op.scales)):
            return 0
        inputs = [fm for fm in op.reads if output.overlaps(footprint(fm), aliased)]
        if not inputs:
            return limit
        blocks = _block_count(previous)
        written = [footprint(result, *_block(previous, blocks - 1 - j)) for j in range(min(limit, blocks))]
        for i, (job, channels) in enumerate(self._first_jobs(op)):
            if i >= limit:
                break
            for fm in inputs:
                read = footprint(fm, *_input_box(op, fm, job, channels))
                hits = (
                    i + j for j, block in enumerate(written[: limit - i]) if block.overlaps(read, aliased)
                )
                limit = next(hits, limit)
        return limit

    def _first_jobs(self, op: Compute) -> Iterator[tuple[_Corners, range]]:
        """The block of each job in turn, with the channels that its window reads."""
        for number in range(_block_count(op)):
            first, last = _block(op, number)
            if not op.kind.reads_depth:
                yield (first, last), range(first.depth, last.depth)
                continue
            for channels in self.passes(op, first.depth // op.block.depth):
                yield (first, last), channels


class Queues:
    """Follows which operations may still be unfinished as a stream is issued."""

    def __init__(self, hazards: Hazards) -> None:
        self._hazards = hazards
        self._kernels: deque[tuple[int, Accesses]] = deque(maxlen=KERNEL_QUEUE)
        # Vela relies on the depth of the kernel queue, but never on that of the DMA's.
        self._copies: deque[tuple[int, Accesses]] = deque()

    def wait(self, wait: Wait) -> None:
        queue = self._copies if wait.for_dma else self._kernels
        while len(queue) > wait.unfinished:
            queue.popleft()

    def issue(self, index: int, op: Compute | Dma) -> list[Conflict]:
        """Returns the latest conflict in each queue, and carries on as if their waits had come first."""
        touched = self._hazards.accesses(op)
        if isinstance(op, Dma):
            conflicts = self._conflict(True, touched) if self._hazards.copies_overlap else []
            conflicts += self._conflict(False, touched)
            self._copies.append((index, touched))
            return conflicts
        # BLOCKDEP holds back only feature maps. Weights are fetched as soon as an operation is issued.
        constants = Accesses(tuple(map(span_footprint, (*op.weights, *op.scales))), ())
        conflicts = self._conflict(True, touched) + self._conflict(False, constants)
        self._kernels.append((index, touched))
        return conflicts

    def _conflict(self, for_dma: bool, touched: Accesses) -> list[Conflict]:
        for newer, (index, earlier) in enumerate(reversed(self._copies if for_dma else self._kernels)):
            if clash := _clash(earlier, touched, self._hazards.aliased):
                self.wait(wait := Wait(for_dma, newer))
                return [Conflict(index, wait, *clash)]
        return []


def _add_wait(operations: list[Operation], wait: Wait, dma_queue: int) -> None:
    """No stream of Vela's lets as many copies remain as the queue holds.

    So such a wait goes back to the copy that needed the place in the queue, and had to wait there anyway.
    """
    at, later = len(operations), wait.unfinished
    while wait.for_dma and later >= dma_queue:
        at -= 1
        later -= isinstance(operations[at], Dma)
    operations.insert(at, Wait(wait.for_dma, later))


def _clash(earlier: Accesses, later: Accesses, aliased: bool) -> tuple[Footprint, Footprint] | None:
    for pairs in (product(earlier.writes, later.reads + later.writes), product(earlier.reads, later.writes)):
        for a, b in pairs:
            if a.overlaps(b, aliased):
                return a, b
    return None


def _block_count(op: Compute) -> int:
    (height, width, depth), block = op.shape, op.block
    return -(-height // block.height) * -(-width // block.width) * -(-depth // block.depth)


def _block(op: Compute, number: int) -> _Corners:
    """Blocks go depth first, then along the width, then down."""
    shape, (height, width, depth) = op.shape, op.block
    number, c = divmod(number, -(-shape.depth // depth))
    y, x = divmod(number, -(-shape.width // width))
    y, x, c = y * height, x * width, c * depth
    return Box(y, x, c), Box(min(y + height, shape.height), min(x + width, shape.width), c + depth)


def _input_box(op: Compute, fm: FeatureMap, job: _Corners, channels: range) -> _Corners:
    first, last = job
    if op.streams(fm):
        # Along a broadcast axis, every job reads the one element that there is.
        return Box(*(min(at, size - 1) for at, size in zip(first, fm.shape, strict=True))), last
    if op.kind.is_resize:
        (top, bottom), (left, right) = (
            x.inputs(first[i], last[i], fm.shape[i]) for i, x in enumerate(op.sampling)
        )
        return Box(top, left, channels.start), Box(bottom, right, channels.stop)
    kernel, padding = op.kernel, op.padding
    top, left = first.height * kernel.stride_y - padding.top, first.width * kernel.stride_x - padding.left
    bottom = (last.height - 1) * kernel.stride_y + kernel.height - padding.top
    right = (last.width - 1) * kernel.stride_x + kernel.width - padding.left
    if op.upscale:
        top, left, bottom, right = top // 2, left // 2, (bottom + 1) // 2, (right + 1) // 2
    return Box(top, left, channels.start), Box(bottom, right, channels.stop)
