"""What lies at which address when: from the code generator's record, or else from what each step touches."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from typing import Any, NamedTuple

from npuc.artifact import CpuStep, Region
from npuc.artifact.schedule import RegionRecord
from npuc.execution.executable import Executable
from npuc.hardware.footprint import Footprint, tile_footprints
from npuc.hardware.operations import Compute, Dma, FeatureMap, Wait
from npuc.report.timeline import Timeline

_NAMES = {Region.ARENA: "arena", Region.FAST: "fast_scratch"}

Entry = dict[str, Any]


def memory_map(executable: Executable, timeline: Timeline) -> list[Entry]:
    program, record = executable.program, executable.build.schedule if executable.build else None
    sizes = {Region.ARENA: program.arena_bytes, Region.FAST: program.fast_bytes}
    if record:
        regions = {Region(x.region): _recorded(x, timeline) for x in record.regions}
    else:
        accesses = list(_accesses(executable, timeline))
        regions = {r: _derived([x for x in accesses if x.region == r], size) for r, size in sizes.items()}
    return [
        {"region": _NAMES[region], "bytes": sizes[region], "recorded": record is not None, **entry}
        for region, entry in regions.items()
        if sizes[region]
    ]


def _recorded(region: RegionRecord, timeline: Timeline) -> Entry:
    # Task -1 is the last of this list.
    spans = [*((ceil(a), ceil(b)) for a, b in timeline.tasks), (timeline.end, timeline.end), (0, 0)]
    buffers = [
        _buffer(x.name, x.kind, x.padding, [[lo, hi, spans[a][0], spans[b][1]] for lo, hi, a, b in x.parts])
        for x in region.buffers
    ]
    peak = sum(spans[region.peak_task]) // 2
    return {"peak_bytes": region.peak_bytes, "peak_cycle": peak, "buffers": buffers}


def _buffer(name: str | None, kind: str, padding: int, parts: list[list[int]]) -> Entry:
    lows, highs, starts, ends = zip(*parts, strict=True)
    return {
        "name": name,
        "kind": kind,
        "offset": min(lows),
        "bytes": max(highs) - min(lows),
        "padding_bytes": padding,
        "start": min(starts),
        "end": max(ends),
        "parts": parts if len(parts) > 1 else None,
    }


class _Access(NamedTuple):
    region: int
    low: int
    high: int
    start: float
    end: float
    # The kind of buffer that is written; None for a read.
    kind: str | None = None
    name: str | None = None


@dataclass(eq=False)
class _Life:
    written: _Access
    low: int
    high: int
    end: float
    is_read: bool = False


def _accesses(executable: Executable, timeline: Timeline) -> Iterator[_Access]:
    program, streams, end = executable.program, executable.streams or {}, timeline.end
    labels = {node.name: node.label for node in executable.graph.nodes}
    operations = {i: (x for x in s.operations if not isinstance(x, Wait)) for i, s in streams.items()}
    yield from (_Access(Region.ARENA, x.offset, x.buffer.end, 0, 0, "tensor", x.name) for x in program.inputs)
    for activity, layer in timeline.activities:
        step, when = program.steps[activity.step], (activity.start, activity.end)
        if isinstance(step, CpuStep):
            name = labels.get(layer or "", layer)
            yield from (_Access(x.region, x.offset, x.end, *when) for x in step.inputs)
            yield from (_Access(x.region, x.offset, x.end, *when, "tensor", name) for x in step.outputs)
        else:
            yield from _of_operation(next(operations[activity.step]), *when)
    yield from (_Access(Region.ARENA, x.offset, x.buffer.end, end, end) for x in program.outputs)


def _of_operation(op: Compute | Dma, start: float, end: float) -> Iterator[_Access]:
    spans = op.sources if isinstance(op, Dma) else (*op.weights, *op.scales)
    yield from (_Access(x.region, x.start, x.end, start, end) for x in spans)
    if isinstance(op, Dma):
        to, kind = op.destination, "weights" if op.source.region == Region.CONSTANTS else "tensor"
        yield _Access(to.region, to.start, to.end, start, end, kind)
        return
    yield from (_Access(x.region, x.start, x.end, start, end) for fm in op.reads for x in _tiles(fm))
    for x in _tiles(op.result) if op.result else ():
        yield _Access(x.region, x.start, x.end, start, end, "tensor")


def _tiles(fm: FeatureMap) -> Iterator[Footprint]:
    return (tile for tile in tile_footprints(fm) if tile.end > tile.start)


def _derived(accesses: Sequence[_Access], size: int) -> Entry:
    lives = _lives(accesses)
    buffers = [
        _buffer(x.written.name, str(x.written.kind), 0, [[x.low, x.high, ceil(x.written.start), ceil(x.end)]])
        for x in lives
    ]
    changes = sorted(
        change for x in buffers for change in ((x["start"], x["bytes"]), (x["end"], -x["bytes"]))
    )
    used = list(accumulate(change for _, change in changes))
    peak = max(range(len(used) - 1), key=used.__getitem__, default=None)
    return {
        # A result that overwrites its operand counts twice in the sum.
        "peak_bytes": 0 if peak is None else min(used[peak], size),
        "peak_cycle": 0 if peak is None else (changes[peak][0] + changes[peak + 1][0]) // 2,
        "buffers": buffers,
    }


def _lives(accesses: Sequence[_Access]) -> list[_Life]:
    """What is written lives until it is last read."""
    lives: list[_Life] = []
    # The bytes from each edge to the next hold what `holders` has at its position.
    edges, holders = [0], list[_Life | None]([None])
    for x in accesses:
        first, last = max(bisect_right(edges, x.low) - 1, 0), bisect_left(edges, x.high)
        touched = [life for life in holders[first:last] if life]
        if x.kind is None:
            for life in touched:
                life.end, life.is_read = max(life.end, x.end), True
            continue
        # The NPU writes a tensor's channels in slices, whose bounds overlap.
        begun = (y for y in touched if not y.is_read and y.written.name is None and y.written.kind == x.kind)
        if (made := next(begun, None)) is None:
            lives.append(made := _Life(x, x.low, x.high, x.end))
        made.low, made.high, made.end = min(made.low, x.low), max(made.high, x.high), max(made.end, x.end)
        first, last = bisect_left(edges, x.low), bisect_right(edges, x.high)
        edges[first:last], holders[first:last] = [x.low, x.high], [made, holders[last - 1]]
    return lives
