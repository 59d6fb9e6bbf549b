"""Runs consecutive layers in stripes of rows, each stripe no earlier than a later one needs it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from npuc.backend.native.layers import Layer
from npuc.backend.native.patches import Pairs
from npuc.backend.native.tensors import Storage, View


class Stripe(NamedTuple):
    # Its layer's position among those that run together.
    layer: int
    start: int
    end: int
    # Its first channel and their number, if it has only some.
    channels: tuple[int, int] | None = None
    # Which tile of columns it is, for a layer that is cut into several.
    tile: int = 0


class Touch(NamedTuple):
    """Rows of a storage that a stripe reads or writes."""

    time: int
    start: int
    end: int
    writes: bool


def heights(layers: Sequence[Layer], rows: int, pairs: Pairs) -> list[int]:
    """The tallest stripe of each layer, when that of the last has `rows`."""
    tallest = [1 if layer.row_by_row else -(-layer.rows * rows // layers[-1].rows) for layer in layers]
    for i in (*pairs.joined, *pairs.positions):
        kernel = layers[i + 1].kernel
        tallest[i] = min((tallest[i + 1] - 1) * kernel.stride_y + kernel.height, layers[i].rows)
    return tallest


def interleave(
    layers: Sequence[Layer], rows: int, kept: Collection[Storage], upwards: bool, pairs: Pairs
) -> list[Stripe]:
    """All rows of the `kept` storages are computed; of the others, only as far as they are read."""
    tallest, done = heights(layers, rows, pairs), [0] * len(layers)
    feeds = [
        [(x, j) for x in layer.inputs for j in range(i) if layers[j].output.storage is x.storage]
        for i, layer in enumerate(layers)
    ]
    depths: list[int] = []
    for own in feeds:
        # A shortcut goes first, so that it is done with the rows that it shares with a longer branch.
        own.sort(key=lambda feed: depths[feed[1]])
        depths.append(1 + max((depths[j] for _, j in own), default=0))
    chains = {chain[-1]: chain for chain in pairs.chains}
    stripes: list[Stripe] = []

    def produce(i: int, count: int) -> None:
        layer = layers[i]
        while done[i] < count:
            # The odd rows come first, so that every later stripe is a whole one.
            reached = done[i] + (count - done[i] - 1) % tallest[i] + 1
            start, end = (layer.rows - reached, layer.rows - done[i]) if upwards else (done[i], reached)
            if i in chains:
                run_chain(chains[i], start, end)
            else:
                feed(i, start, end)
                stripes.append(Stripe(i, start, end))
            done[i] = reached

    def run_chain(chain: range, start: int, end: int) -> None:
        """A third layer has the rows of the second."""
        first, second, *third = chain
        read, depth = (
            layers[second].input_rows(layers[second].inputs[0], start, end),
            layers[first].output.shape[2],
        )
        feed(first, *read)
        for tile in range(pairs.tiles):
            for channel in range(0, depth, pairs.channels):
                channels = channel, min(pairs.channels, depth - channel)
                stripes.extend(
                    (Stripe(first, *read, channels, tile), Stripe(second, start, end, channels, tile))
                )
            stripes.extend(Stripe(i, start, end, tile=tile) for i in third)

    def feed(i: int, start: int, end: int) -> None:
        for x, j in feeds[i]:
            produce(j, _rows_needed(layers[j].output, x, *layers[i].input_rows(x, start, end), upwards))

    read = {j for own in feeds for _, j in own}
    ends = [i for i in range(len(layers)) if i not in read]
    for count in range(rows, layers[-1].rows + rows, rows):
        for i in ends:
            produce(i, min(-(-layers[i].rows * count // layers[-1].rows), layers[i].rows))
    for i, layer in enumerate(layers):
        if layer.output.storage in kept:
            produce(i, layer.rows)
    return stripes


def _rows_needed(written: View, read: View, start: int, end: int, upwards: bool) -> int:
    """How many rows a writer has to have finished, counting from where it began."""
    total = written.shape[0]
    if written.first_row is None:
        return total
    start, end = read.storage_rows(start, end)
    return min(total + written.first_row - start if upwards else end - written.first_row, total)


def touches(layers: Sequence[Layer], stripes: Sequence[Stripe]) -> dict[Storage, list[Touch]]:
    found: dict[Storage, list[Touch]] = defaultdict(list)
    for time, (i, start, end, _, _) in enumerate(stripes):
        layer = layers[i]
        for x in layer.inputs:
            if x.storage.data is None:
                found[x.storage].append(Touch(time, *x.storage_rows(*layer.input_rows(x, start, end)), False))
        found[layer.output.storage].append(Touch(time, *layer.output.storage_rows(start, end), True))
    return found


def ring_rows(touched: Sequence[Touch]) -> int:
    """The most rows that lie between the oldest one still wanted and the newest one written."""
    starts, ends = [touch.start for touch in touched], [touch.end for touch in touched]
    past = zip(accumulate(starts, min), accumulate(ends, max), strict=True)
    future = zip(
        *(reversed(list(accumulate(reversed(x), f))) for x, f in ((starts, min), (ends, max))), strict=True
    )
    return max(min(a[1], b[1]) - max(a[0], b[0]) for a, b in zip(past, future, strict=True))


def cut_at_wraps(
    layers: Sequence[Layer], stripes: Sequence[Stripe], rings: Mapping[Storage, int]
) -> list[Stripe]:
    """So that no output, and no second input, wraps round its rolling buffer within an operation."""
    pieces = []
    for i, start, end, _, _ in stripes:
        views = (layers[i].output, *layers[i].inputs[1:])
        rolling = [(x.corner.height, rings[x.storage]) for x in views if x.corner and x.storage in rings]
        cuts = [y for y in range(start + 1, end) if any((top + y) % rows == 0 for top, rows in rolling)]
        pieces += [Stripe(i, first, last) for first, last in pairwise((start, *cuts, end))]
    return pieces


def lead(
    reads: Sequence[Touch], read_row: int, writes: Sequence[Touch], written_row: int, below: int = 0
) -> int:
    """By how many bytes an input has to start above an output, for the output to grow into its dead rows.

    If something of `below` bytes lies under the output, the distance counts from the start of that.
    """
    ahead, oldest, pending = 0, None, list(reads)
    for write in reversed(writes):
        while pending and pending[-1].time >= write.time:
            start = pending.pop().start
            oldest = start if oldest is None else min(oldest, start)
        if oldest is not None:
            ahead = max(ahead, below + write.end * written_row - oldest * read_row)
    return ahead
