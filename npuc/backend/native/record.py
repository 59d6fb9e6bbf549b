"""Writes down a finished schedule for the report: who owns each task, and where each buffer lies when."""

from collections import Counter
from collections.abc import Sequence

from npuc.artifact import Region
from npuc.artifact.schedule import BufferRecord, RegionRecord, ScheduleRecord
from npuc.backend.native.addressing import row_bytes
from npuc.backend.native.allocation import Item
from npuc.backend.native.schedule import Schedule
from npuc.backend.native.sequence import WeightBuffer
from npuc.ir import Node


def record(schedule: Schedule, owners: Sequence[Node]) -> ScheduleRecord:
    """`owners` has the operator of each step of the network."""
    tasks = schedule.allocated.sequenced.tasks
    names = [owners[task.index].name for task in tasks]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    # What several layers share counts for the first.
    firsts: dict[bytes, str] = {}
    for name, task in zip(names, tasks, strict=True):
        for blob in filter(None, (task.blob, task.scales)):
            firsts.setdefault(blob.content, name)
    sizes = Counter[str]()
    for content, name in firsts.items():
        sizes[name] += len(content)
    return ScheduleRecord(
        layers=tuple(numbers),
        weight_bytes=tuple(sizes[name] for name in numbers),
        owners=tuple(numbers[name] for name in names),
        cpu_tasks=tuple(time for time, task in enumerate(tasks) if not task.on_npu),
        copies=schedule.copies,
        regions=tuple(_region(schedule, region, owners) for region in sorted(schedule.allocated.regions)),
    )


def _region(schedule: Schedule, region: Region, owners: Sequence[Node]) -> RegionRecord:
    allocation = schedule.allocated.regions[region]
    buffers = (_buffer(schedule, region, item, owners) for item in allocation.offsets)
    return RegionRecord(
        int(region), allocation.lower_bound, allocation.peak_task, tuple(x for x in buffers if x.parts)
    )


def _buffer(schedule: Schedule, region: Region, item: Item, owners: Sequence[Node]) -> BufferRecord:
    sequenced = schedule.allocated.sequenced
    if isinstance(item, WeightBuffer):
        owner = owners[sequenced.tasks[item.first].index]
        return BufferRecord(owner.label, "weights", 0, (schedule.weights[item],))
    place = sequenced.layout[item]
    padding = (row_bytes(item, place.bricks) - row_bytes(item, False)) * (place.ring or item.shape.height)
    padding *= not place.columns
    parts = schedule.allocated.regions[region].rectangles(item).tolist()
    return BufferRecord(item.name, "ring" if place.ring else "tensor", padding, tuple(map(tuple, parts)))
