"""The ways to run a stretch of steps, each with an estimate of its memory and its time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from npuc.artifact import Region, aligned
from npuc.backend.native import stripes
from npuc.backend.native.addressing import Place, row_bytes, stored_bytes
from npuc.backend.native.layers import Layer
from npuc.backend.native.layout import Layout, working_region
from npuc.backend.native.patches import NO_PAIRS, Pairs
from npuc.backend.native.stacking import can_stack
from npuc.backend.native.tensors import Storage
from npuc.backend.native.tuning import Tuner, setting
from npuc.backend.native.usage import may_overwrite
from npuc.backend.native.walks import Walk, Walker
from npuc.hardware.npus import round_up

# Typical command bytes for an operation, and for a copy with its waits.
_OPERATION_BYTES, _COPY_BYTES = 40, 32
# What an operation takes more if the one before it was another layer's, since most registers then change.
_TURN_BYTES = 56
# Pairs in slices cost operations, and rows that are computed again. They have to cut the memory to this part.
_WORTH_PAIRING = 0.95
# They are tried with slices of these multiples of the least, and with so many of the lowest stripes.
_SLICE_STEPS, _PAIRED_HEIGHTS = (1, 3), 3
# Where a group sets the peak, so many of its lowest stripes get a closer look.
_FINER_HEIGHTS = 3
# The most tiles of columns that are tried there, and the fewest columns in one.
_MOST_TILES, _NARROWEST_TILE = 4, 4
# The cycles of taking in a streamed input whole, and its bytes when shorter groups are compared.
_NEVER = 2**40
# The most operations that a group is cut into, unless its layers leave no choice.
_MOST_STRIPES = 4096
# A cascade up to this long is tried even if it saves no SRAM, where it can keep tensors out of DRAM.
_SPILL_CASCADE = 6
# A larger buffer for a layer's weights has to gain more than this.
_NEARLY_AS_FAST = 1.1


@dataclass(frozen=True)
class Group:
    """Steps `start` to `end`, interleaved in stripes. Several layers so run are a cascade."""

    start: int
    end: int
    # In a stripe of the last layer.
    rows: int = 0
    # The steps whose weights are copied to SRAM; the others read them where they are stored.
    buffered: tuple[int, ...] = ()
    # A single layer can instead be cut into slices of these numbers of channels, each with its own weights.
    slices: tuple[int, ...] = ()
    pairs: Pairs = NO_PAIRS
    # Whether a single sum runs as a convolution.
    stacked: bool = False


class Option(NamedTuple):
    group: Group
    memory: int
    # How much less it needs if its output `overlap[1]` reuses the rows of its input `overlap[0]`.
    saving: int = 0
    overlap: tuple[Storage, Storage] | None = None
    cycles: float = 0.0
    # Cycles for which its operations keep the constants' memory busy.
    flash: float = 0.0
    # Bytes of weights that it copies: in all, before it can start, at once, and into the buffers in `memory`.
    copied: int = 0
    first_copy: int = 0
    largest_copy: int = 0
    buffers: int = 0
    # Cycles from the arrival of its last weights to its end.
    tail: float = 0.0
    # What cutting it up adds to the artifact, in bytes.
    overhead: int = 0
    # Whether its output lies exactly on its input, which `memory` allows for.
    in_place: bool = False


class Options:
    """All options for one layout."""

    def __init__(self, walker: Walker, layout: Layout, tuner: Tuner, longest: int) -> None:
        self.walker, self.layout, self.tuner = walker, layout, tuner
        self.work = working_region(tuner.target)
        self.cycles_per_byte = 1 / tuner.target.bytes_per_cycle(tuner.target.constants)
        self._steps, self._usage = walker.network.steps, walker.usage
        change = [0] * (len(self._steps) + 2)
        for storage, use in self._usage.items():
            change[use.first + 1] += self.size(storage)
            change[use.last + 1] -= self.size(storage)
        # The bytes that exist before each step.
        self._carried = list(accumulate(change))
        self.floor = max(self._carried[0], self._carried[-2], sum(map(self.size, walker.network.inputs)))
        self._spills = any(not self.size(storage) and not storage.shared for storage in self._usage)
        shared = {i for i, step in enumerate(self._steps) if step in tuner.leaders}
        leaders = (tuner.leaders.get(x, x) if isinstance(x, Layer) else x for x in self._steps)
        runs = (list(run) for _, run in groupby(leaders))
        # For each step, how many in a row have its weights.
        self._sharers = [len(run) for run in runs for _ in run]
        self._paired = {i for i in range(len(self._steps)) if walker.can_pair(i) and not {i, i + 1} & shared}
        self.finer = cache(self._finer)
        self._singles = [self._single(start) for start in range(len(self._steps))]
        # The least memory in which each stretch of steps can run, however it is grouped.
        self._least: dict[tuple[int, int], int] = {}
        cuts = [list(self._cuts(start, longest)) for start in reversed(range(len(self._steps)))]
        self.starting_at = [
            [*single, *cut] for single, cut in zip(self._singles, reversed(cuts), strict=True)
        ]
        if walker.network.is_streamed and cuts[-1]:
            # The input can arrive in rows, so it may not come whole even where that would take less memory.
            self.starting_at[0][0] = self._singles[0][0]._replace(saving=-_NEVER)

    def size(self, storage: Storage, walk: Walk | None = None) -> int:
        """What it takes of the memory that the search is about."""
        place = self.place(storage, walk)
        return aligned(stored_bytes(storage, place)) if place.region == self.work else 0

    def place(self, storage: Storage, walk: Walk | None) -> Place:
        return walk.place(storage, self.layout[storage], self.work) if walk else self.layout[storage]

    def layer_by_layer(self) -> int:
        """The memory for whole tensors, with buffers for the weights that are slow to read in place.

        That is how Vela runs a model by default, with the next layer's first weights on their way.
        """
        chosen = []
        for options in ([o for o in single if not o.group.stacked] for single in self._singles):
            cycles = [max(o.cycles, o.flash + o.copied * self.cycles_per_byte) for o in options]
            quick = (
                o for o, own in zip(options, cycles, strict=True) if own <= _NEARLY_AS_FAST * min(cycles)
            )
            chosen.append(min(quick, key=lambda o: o.memory))
        ahead = [*(o.first_copy for o in chosen[1:]), 0]
        return max([self.floor, *(o.memory + size for o, size in zip(chosen, ahead, strict=False))])

    def _finer(self, start: int, end: int) -> list[Option]:
        """Ways to run these steps in the least memory, which are too dear to list for every group."""
        layers = self.walker.layers(start, end)
        if end - start < 2:
            return []
        counts = _stripe_rows(layers[-1].rows, end - start)
        options = [o for rows in counts[:_FINER_HEIGHTS] for o in self._striped(start, end, rows, NO_PAIRS)]
        options = [*filter(None, map(self._tightened, options))]
        pairs = self.walker.chained(start, end, self._paired, self.tuner.slice_step)
        is_shared = any(layers[i + 1] in self.tuner.leaders for i in pairs.joined)
        if pairs.positions and not is_shared and counts[0] < layers[-1].rows:
            narrowest = min(layers[chain[-1]].output.shape[1] for chain in pairs.chains)
            operations = len(self.walker.walk(start, end, counts[0], pairs).stripes)
            most = min(narrowest // _NARROWEST_TILE, _MOST_STRIPES // operations, _MOST_TILES)
            for tiles in range(1, most + 1):
                options += self._striped(start, end, counts[0], pairs._replace(tiles=tiles))
        return _undominated(options)

    def _tightened(self, option: Option) -> Option | None:
        """With less memory, if it has more use for the rows that its input is done with."""
        if not option.overlap:
            return None
        (old, new), group = option.overlap, option.group
        walk = self.walker.walk(group.start, group.end, group.rows)
        if self._can_lie_on(old, new, walk):
            return option._replace(
                memory=option.memory - self.size(new), saving=0, overlap=None, in_place=True
            )
        late = max(walk.rings, key=lambda ring: walk.touches[ring][0].time)
        saving = self._saving(old, new, walk, late)
        return option._replace(saving=saving) if saving > option.saving else None

    def _can_lie_on(self, old: Storage, new: Storage, walk: Walk) -> bool:
        """Whether the last layer writes each row where it reads it, and is the last to need that."""
        (last,), writes = walk.tiles[-1], walk.touches[new]
        if last.writes != (new,) or old not in may_overwrite(last) or self.layout[old] != self.layout[new]:
            return False
        times = {write.time for write in writes}
        return not stripes.lead([read for read in walk.touches[old] if read.time not in times], 1, writes, 1)

    def _single(self, start: int) -> list[Option]:
        """The ways to run one step."""
        layer = self._steps[start]
        if not isinstance(layer, Layer):
            return [Option(Group(start, start + 1), self._memory(start, start + 1))]
        if layer.row_by_row:
            return self._cut(start, start + 1)
        if layer.arrives:
            return [
                Option(Group(start, start + 1, layer.rows), self._memory(start, start + 1), cycles=_NEVER)
            ]
        return _undominated([*self._whole(start, layer), *self._stacked(start, layer)])

    def _stacked(self, start: int, layer: Layer) -> Iterator[Option]:
        """It cannot lie on an operand, as a sum can."""
        if self.walker.any_wrap and can_stack(layer, self.layout):
            (conv,), memory = self.walker.stacked(start).widest, self._memory(start, start + 1)
            for buffered, region in (((), Region.CONSTANTS), ((start,), self.work)):
                yield self._sliced(
                    Group(start, start + 1, conv.rows, buffered, stacked=True), conv, memory, region
                )

    def _cuts(self, start: int, longest: int) -> Iterator[Option]:
        """Stripes cost time, so they are kept only where they need less memory than shorter groups do."""
        uncut, least = 0, self._least
        for end in range(start + 1, min(start + longest, len(self._steps)) + 1):
            last, whole = self._steps[end - 1], self._singles[end - 1]
            if not isinstance(last, Layer) or last.rows == 1:
                return
            # Stripes would interleave the writing of a state with the reading of its old value.
            if last.output.storage in self.walker.network.states:
                return
            uncut = max(uncut, min(whole, key=lambda o: o.cycles + o.flash).memory)
            splits = (max(least[start, middle], least[middle, end]) for middle in range(start + 1, end))
            least[start, end] = split = min(splits, default=min(o.memory for o in whole))
            if last.arrives:
                least[start, end] = uncut = _NEVER
            if last.arrives or not self._is_worth_cutting(start, end):
                continue
            walk = self.walker.walk(start, end, _stripe_rows(last.rows, end - start)[0])
            need = self._memory(start, end, walk) - self._overlap(start, end, walk)[0]
            is_whole = (
                self.walker.layers(start, start + 1)[0].arrives
                and self._steps[start].writes[0] not in walk.rings
            )
            least[start, end] = split if is_whole else min(need, split)
            if need < split or (self._spills and end - start <= _SPILL_CASCADE):
                yield from (o for o in self._cut(start, end) if o.memory - o.saving < uncut or self._spills)
            if (pairs := self._pairs(start, end)) and (
                end == start + 2 or self._may_pay(walk, start, pairs[0], need, split)
            ):
                options = _undominated([option for each in pairs for option in self._cut(start, end, each)])
                least[start, end] = min([need, split, *(o.memory - o.saving for o in options)])
                yield from options

    def _may_pay(self, walk: Walk, start: int, pairs: Pairs, need: int, split: int) -> bool:
        """Judged by the walk without pairs, which needs `need`. Shorter groups make do with `split`."""
        between = [self._steps[start + i].writes[0] for i in pairs.positions]
        saved = sum(self.size(x, walk) * (1 - pairs.channels / x.shape.depth) for x in between)
        return need - saved < _WORTH_PAIRING * min(need, split)

    def _pairs(self, start: int, end: int) -> list[Pairs]:
        """Of the layers with the longest rows between them, in thin slices and in thicker ones."""
        layers, step = self.walker.layers(start, end), self.tuner.slice_step
        depths = {i: layers[i].output.shape[2] for i in range(end - start - 1) if start + i in self._paired}
        sizes = {i: layers[i].output.storage.row_elements for i in depths}
        positions = tuple(i for i in sizes if 2 * sizes[i] > max(sizes.values()))
        least = min((depths[i] for i in positions), default=0)
        return [Pairs(positions, n * step) for n in _SLICE_STEPS if 2 * n * step <= least]

    def _cut(self, start: int, end: int, pairs: Pairs = NO_PAIRS) -> list[Option]:
        total = self.walker.layers(end - 1, end)[0].rows
        counts = _stripe_rows(total, end - start)
        if pairs.positions:
            counts = [*counts[:_PAIRED_HEIGHTS], *([total] if end == start + 2 else [])]
        return _undominated([option for rows in counts for option in self._striped(start, end, rows, pairs)])

    def _is_worth_cutting(self, start: int, end: int) -> bool:
        """Whether the layers at its ends gain anything from being in the group."""
        if end == start + 1:
            return self._memory(start, end) > self.floor
        made = [step.writes[0] for step in self._steps[start : end - 1]]
        inner = [storage for storage in made if self.walker.is_inner(storage, start, end)]
        if made[0] not in inner and not any(made[0] in step.reads for step in self._steps[start + 1 : end]):
            return False
        if not any(storage in self._steps[end - 1].reads for storage in inner):
            return False
        if self._spills or (start == 0 and self.walker.network.is_streamed):
            return True
        return min(self._memory(i, i + 1) for i in (start, end - 1)) > self.floor / 2

    def _memory(self, start: int, end: int, walk: Walk | None = None) -> int:
        made = {s for step in self._steps[start:end] for s in step.writes if self._usage[s].first >= start}
        memory = self._carried[start] + sum(self.size(storage, walk) for storage in made)
        if not (walk and walk.patches):
            return memory
        # One chain runs at a time, so all have the same room for their patches.
        patches = [
            sum(self.size(self._steps[start + i].writes[0], walk) for i in chain[:-1])
            for chain in walk.pairs.chains
        ]
        return memory - sum(patches) + max(patches)

    def _whole(self, start: int, layer: Layer) -> list[Option]:
        memory, output = self._memory(start, start + 1), layer.output.storage
        spent = [
            s
            for s in may_overwrite(layer)
            if self._usage[s].last == start and self.layout[s] == self.layout[output]
        ]
        options = [self._sliced(Group(start, start + 1, layer.rows), layer, memory, Region.CONSTANTS)]
        if spent and self._usage[output].first == start:
            return [options[0]._replace(memory=memory - self.size(output), in_place=True)]
        if layer in self.tuner.leaders:
            # Slices would each be another stream. Consecutive layers use one buffer, and share its cost.
            whole = self._sliced(Group(start, start + 1, layer.rows, (start,)), layer, memory, self.work)
            share = whole.copied // self._sharers[start]
            options.append(whole._replace(copied=share, first_copy=share, largest_copy=share))
        elif layer.weights:
            # A stream that the NPU writes is in one piece.
            depth = 0 if layer.stream_block_depth else layer.output.shape[2]
            for slices in _slicings(depth, self.tuner.slice_step):
                group = Group(start, start + 1, layer.rows, (start,), slices)
                options.append(self._sliced(group, layer, memory, self.work))
        return options

    def _sliced(self, group: Group, layer: Layer, memory: int, region: int) -> Option:
        tuner, own = self.tuner, setting(layer, self.layout, region)
        slices = group.slices or (layer.output.shape[2],)
        tunings = [tuner.tune(own, layer.rows, channels) for channels in slices]
        prices = [tuner.price(own, t, layer.rows, c) for t, c in zip(tunings, slices, strict=True)]
        sizes = (tuner.compressor.estimate(layer, c, t.variant) for t, c in zip(tunings, slices, strict=True))
        copies = [size.total for size in sizes] if group.buffered else []
        commands = _OPERATION_BYTES * len(slices) + _COPY_BYTES * len(copies)
        return Option(
            group,
            memory + sum(copies[:2]),
            cycles=sum(price.cycles for price in prices),
            flash=sum(price.flash for price in prices) + commands * self.cycles_per_byte,
            copied=sum(copies),
            first_copy=sum(copies[:1]),
            largest_copy=max(copies, default=0),
            buffers=sum(copies[:2]),
            tail=prices[-1].cycles,
            overhead=commands + _OPERATION_BYTES * (len(slices) - 1),
        )

    def _striped(self, start: int, end: int, rows: int, pairs: Pairs) -> Iterator[Option]:
        """One option with no weights in SRAM, then more and more of them, the most rewarding first."""
        walk, layers = self.walker.walk(start, end, rows, pairs), self.walker.layers(start, end)
        if (end > start + 1 and not walk.rings) or (
            layers[0].arrives and layers[0].writes[0] not in walk.rings
        ):
            return
        # A layer of which the next one needs no row gets no stripe.
        if len({stripe[0] for stripe in walk.stripes}) < len(layers):
            return
        memory, (saving, overlap) = self._memory(start, end, walk), self._overlap(start, end, walk)
        direct, buffered = (
            self._layer_costs(walk.widest, stripes.heights(layers, rows, pairs), walk, region)
            for region in (Region.CONSTANTS, self.work)
        )
        turns = sum(a.layer != b.layer for a, b in pairwise(walk.stripes))
        commands = _OPERATION_BYTES * len(walk.stripes) + _TURN_BYTES * turns
        # In a single stripe, each slice's weights are done with before the next but one arrives.
        held = (
            2 * pairs.channels / layers[0].output.shape[2]
            if pairs.positions and rows == layers[-1].rows
            else 1
        )
        gains = {
            i: (d.flash - b.flash) / b.size
            for i, (d, b) in enumerate(zip(direct, buffered, strict=True))
            if b.size
        }
        ranked = sorted(
            gains, key=lambda i: (buffered[i].cycles - direct[i].cycles) / buffered[i].size - gains[i] / 4
        )
        for count in _thinned(list(accumulate((buffered[i].size for i in ranked), initial=0))):
            chosen = sorted(ranked[:count])
            costs = [(buffered if i in chosen else direct)[i] for i in range(len(layers))]
            copied, overhead = sum(buffered[i].size for i in chosen), commands + _COPY_BYTES * count
            yield Option(
                Group(start, end, rows, tuple(start + i for i in chosen), pairs=pairs),
                memory + int(copied * held),
                saving,
                overlap,
                cycles=sum(cost.cycles for cost in costs),
                flash=sum(cost.flash for cost in costs) + overhead * self.cycles_per_byte,
                copied=copied,
                first_copy=int(copied * held),
                largest_copy=int(max((buffered[i].size for i in chosen), default=0) * held),
                buffers=int(copied * held),
                overhead=overhead,
            )

    def _layer_costs(
        self, layers: Sequence[Layer], heights: Sequence[int], walk: Walk, region: int
    ) -> list["_LayerCost"]:
        tuner, costs = self.tuner, []
        counts = [Counter[tuple[int, int]]() for _ in layers]
        for i, start, end, channels, _ in walk.stripes:
            counts[i][end - start, channels[1] if channels else layers[i].output.shape[2]] += 1
        for layer, height, shapes in zip(layers, heights, counts, strict=True):
            places = {x.storage: self.place(x.storage, walk) for x in (*layer.inputs, layer.output)}
            own, depth = setting(layer, places, region), layer.output.shape[2]
            tuning = tuner.tune(own, height, max(c for _, c in shapes))
            prices = [(tuner.price(own, tuner.tune(own, height, c), h, c), n) for (h, c), n in shapes.items()]
            size = tuner.compressor.estimate(layer, depth, tuning.variant).total if layer.weights else 0
            costs.append(
                _LayerCost(sum(p.cycles * n for p, n in prices), sum(p.flash * n for p, n in prices), size)
            )
        return costs

    def _overlap(self, start: int, end: int, walk: Walk) -> tuple[int, tuple[Storage, Storage] | None]:
        usage = self._usage
        spent = [s for s in walk.touches if usage[s].first < start and usage[s].last < end and self.size(s)]
        made = [s for s in walk.touches if usage[s].first >= start and usage[s].last >= end and self.size(s)]
        # Rows arrive from the top, so such a group cannot turn round.
        if not spent or not made or self.walker.layers(start, start + 1)[0].arrives:
            return 0, None
        old, new = max(spent, key=self.size), max(made, key=self.size)
        return self._saving(old, new, walk), (old, new)

    def _saving(self, old: Storage, new: Storage, walk: Walk, ring: Storage | None = None) -> int:
        """Where `new` grows into the dead rows of `old`, behind any `ring` that comes into use late."""
        old_row, new_row = (row_bytes(s, self.layout[s].bricks) for s in (old, new))
        below, writes = self.size(ring, walk) if ring else 0, walk.touches[new]
        if ring:
            writes = sorted([walk.touches[ring][0]._replace(start=0, end=0), *writes])
        lead = aligned(stripes.lead(walk.touches[old], old_row, writes, new_row, below))
        return max(min(below + self.size(new) - lead, self.size(old)), 0)


class _LayerCost(NamedTuple):
    cycles: float
    flash: float
    # Of its weights.
    size: int


def _thinned(sizes: Sequence[int]) -> list[int]:
    """The positions of a few of these ascending sizes: the ends, and others that are well apart."""
    kept = [len(sizes) - 1]
    for position in reversed(range(len(sizes) - 1)):
        if sizes[position] <= 0.7 * sizes[kept[-1]] and (position == 0 or sizes[position] > sizes[-1] / 16):
            kept.append(position)
    return kept


def _stripe_rows(total: int, layers: int) -> list[int]:
    """Heights that divide the rows evenly, thinning out as they grow."""
    least = -(-total * layers // _MOST_STRIPES)
    counts = {-(-total // rows) for rows in (1, 2, 3, 4, 6, 8, 16, 32, 64)} | {2, 3, 4}
    return sorted({min(max(-(-total // count), least), total) for count in counts if count > 1 or total == 1})


def _slicings(depth: int, step: int) -> list[tuple[int, ...]]:
    """Even slices of several sizes; and a thin one that starts the work while the rest is fetched."""
    sizes = {round_up(-(-depth // count), step) for count in (2, 3, 4)} | {step << i for i in range(5)}
    even = [
        tuple(min(size, depth - first) for first in range(0, depth, size))
        for size in sorted(sizes)
        if size < depth
    ]
    head = round_up(depth // 4, step)
    return [(), *even, *([(head, depth - head)] if 0 < 2 * head < depth else [])]


def _undominated(options: Sequence[Option]) -> list[Option]:
    """Without those that another equals or beats in every respect."""

    def traits(o: Option) -> tuple[float, ...]:
        return o.memory - o.saving, o.cycles + o.overhead, o.flash + o.copied, o.first_copy, o.buffers

    kept: list[tuple[tuple[float, ...], Option]] = []
    for own, option in sorted(((traits(o), o) for o in options), key=lambda pair: pair[0]):
        if not any(all(a <= b for a, b in zip(other, own, strict=True)) for other, _ in kept):
            kept.append((own, option))
    return [option for _, option in kept]
