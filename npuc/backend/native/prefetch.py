"""Issues each copy as soon as the DMA is idle and its destination free, across layers if there is room.

Weight buffers come with a place that is free from their first use. One that can start sooner elsewhere moves.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

import numpy as np

from npuc.artifact import aligned
from npuc.backend.native.allocation import Allocation
from npuc.backend.native.sequence import Task, WeightBuffer
from npuc.backend.native.tables import TableLoad
from npuc.backend.packing import FIRST, HIGH, LAST, LOW

Transfer = WeightBuffer | TableLoad

# Weights overtake fewer tables than this, which keeps a long stream of tables quick to order.
_LOOKAHEAD = 16


class Prefetcher:
    def __init__(self, tasks: Sequence[Task], allocation: Allocation, capacity: int, pace: float) -> None:
        """`pace` is the cycles that the DMA takes for a byte."""
        self.tasks, self.capacity, self.pace = tasks, capacity, pace
        self.offsets = {item: at for item, at in allocation.offsets.items() if isinstance(item, WeightBuffer)}
        self._rows = {buffer: row for row, buffer in enumerate(self.offsets)}
        tensors = (item for item in allocation.offsets if not isinstance(item, WeightBuffer))
        rectangles = [*map(allocation.rectangles, self.offsets), *map(allocation.rectangles, tensors)]
        self._taken = np.concatenate([*rectangles, np.empty((0, 4), np.int64)])

    def order(self, times: range, transfers: Sequence[Transfer]) -> Iterator[int | Transfer]:
        """The tasks, by their times, and the transfers between them."""
        waiting = deque(sorted(transfers, key=lambda transfer: transfer.first))
        due, arrivals = self._due(times, waiting), dict[int, float]()
        now = idle = 0.0
        for time in times:
            while waiting and waiting[0].first == time:
                arrivals[time] = idle = max(idle, now) + self._cycles(waiting[0])
                yield waiting.popleft()
            yield time
            price = self.tasks[time].price
            start = max(now, arrivals.get(time, 0))
            now, idle = start + price.cycles, max(idle, start) + price.flash
            # A copy that had to queue past the end of this task would hold up the commands of the next.
            while waiting and (idle < now or waiting[0].first == time + 1):
                transfer: Transfer | None = waiting[0]
                if not self._claim(waiting[0], time):
                    transfer = self._overtaking(waiting, time, due) if idle < now else None
                if transfer is None:
                    break
                arrivals[transfer.first] = idle = idle + self._cycles(transfer)
                waiting.remove(transfer)
                yield transfer

    def _due(self, times: range, transfers: Sequence[Transfer]) -> dict[WeightBuffer, int]:
        """The last task during which each copy of weights can start, if no task is to wait for any copy."""
        prices = (self.tasks[time].price for time in times)
        spare = list(accumulate((max(price.cycles - price.flash, 0) for price in prices), initial=0.0))
        due, moment = {}, spare[-1]
        for transfer in reversed(transfers):
            moment = min(moment, spare[transfer.first - times.start]) - self._cycles(transfer)
            if isinstance(transfer, WeightBuffer):
                due[transfer] = times.start + bisect_right(spare, moment) - 1
        return due

    def _overtaking(
        self, waiting: deque[Transfer], time: int, due: dict[WeightBuffer, int]
    ) -> Transfer | None:
        """Weights go ahead of a table whose slot is in use, if they would be late after it."""
        if not isinstance(head := waiting[0], TableLoad):
            return None
        weights = next((x for x in islice(waiting, _LOOKAHEAD) if isinstance(x, WeightBuffer)), None)
        return weights if weights and due[weights] <= head.earliest and self._claim(weights, time) else None

    def rectangle(self, buffer: WeightBuffer) -> tuple[int, int, int, int]:
        """Its addresses and times, as they are after any move."""
        low, high, first, last = self._taken[self._rows[buffer]].tolist()
        return low, high, first, last

    def _cycles(self, transfer: Transfer) -> float:
        return len(transfer.content if isinstance(transfer, TableLoad) else transfer.blob.content) * self.pace

    def _claim(self, transfer: Transfer, time: int) -> bool:
        """Takes a destination that is free from `time` on, if there is one."""
        if isinstance(transfer, TableLoad):
            return transfer.earliest <= time
        row, size, taken = self._rows[transfer], len(transfer.blob.content), self._taken
        in_the_way = (taken[:, LAST] >= time) & (taken[:, FIRST] <= transfer.last)
        in_the_way[row] = False
        blocks = taken[in_the_way]
        blocks = blocks[np.argsort(blocks[:, LOW])]
        starts = np.r_[0, np.maximum.accumulate(blocks[:, HIGH])]
        ends = np.r_[blocks[:, LOW], self.capacity] // aligned(1) * aligned(1)
        gaps = np.flatnonzero(ends - starts >= size)
        if not len(gaps):
            return False
        # Tensors gather at the bottom, so the top of the highest gap is what stays free longest.
        self.offsets[transfer] = offset = int(ends[gaps[-1]]) - size
        taken[row] = offset, offset + size, time, transfer.last
        return True
