"""Ranges with the least noise at the outputs on unseen samples: narrower or wider than those measured."""

import math
from collections.abc import Collection

import numpy as np

from npuc import ops
from npuc.ir import Array, Graph, Node
from npuc.ops.functions import Function
from npuc.ops.norms import Normalize
from npuc.quant.error.stacks import is_weighted
from npuc.quant.masks import Masks
from npuc.quant.ranges import Range, Scheme
from npuc.quant.refine.profile import Channels, Importance
from npuc.quant.widths import sharing_classes

# What an end of a range may become, as a share of what was measured. One of them is 1.
_SHARES = 2.0 ** (np.arange(-32, 17) / 16)
# Neighbours are clipped together, and their errors have one sign. So a cut does twice the harm of its largest
# error alone, and twice that for every seventh of the peak that it takes, as measured on five CNNs. Rounding
# errors repeat too, in flat regions, and are taken for independent, so clipping is counted at half of that.
_COHERENCE, _DOUBLINGS = 1.0, 7.0
# A range is rarely exceeded by more than this share of the peak.
_USUAL_DEPTH = 0.1
# Where many values are clipped, their errors count this many times their power.
_COMMON_COHERENCE = 2.0
# How far an unseen extreme lies beyond the last, in its mean distances, and the share that lies so far.
_EXPONENTIAL_TAIL = ((0.3, 0.75), (1.5, 0.25))
# Readers for which a clipped value is only a less exact one. For a comparison, say, it is a wrong one.
_TOLERANT = ops.Binary | ops.Mean | ops.MatMul | ops.Clamp | ops.LeakyRelu | Function | Normalize


def adjustable(graph: Graph, fixed: Collection[Node]) -> dict[Node, bool]:
    """The tensors whose range may change, each with whether it may shrink, as that of an output may not.

    Leaves out the inputs, the scores of a softmax, and whatever shares a scale with them.
    """
    classes, masks, ends = sharing_classes(graph), Masks(graph), {*graph.inputs, *fixed}

    def tolerates(x: Node) -> bool:
        readers = (user for user in graph.users[x] if user not in classes[x])
        is_plain = x.rank and x not in ends and not masks.may_mask(x) and not isinstance(x.op, ops.Softmax)
        return bool(is_plain) and all(is_weighted(y) or isinstance(y.op, _TOLERANT) for y in readers)

    able = {members for members in set(classes.values()) if all(map(tolerates, members))}
    ports = {classes.get(x) for x in graph.outputs}
    return {x: classes[x] not in ports for x in graph.nodes if classes.get(x) in able}


def clipping_weight(seen: Channels, importance: Array, depth: Array | float) -> Array:
    """For each channel, the noise for each unit of power that is cut off a peak, to this share of it."""
    coherence = np.minimum(_COHERENCE * 2 ** (_DOUBLINGS * depth), _COHERENCE * seen.positions**1.5)
    return np.asarray(importance * coherence / seen.positions)


def fit_range(
    given: Range, seen: Channels, importance: Importance, factors: Array, shrinks: bool, scheme: Scheme
) -> Range:
    """`given` is the range once the channels have the `factors`, as `Equalizer` gives them."""
    sides = ((-given.low, -1, -seen.lows), (given.high, 1, seen.highs))
    shares = _SHARES if shrinks else _SHARES[_SHARES >= 1]
    lows, highs = (max(edge, 0.0) * shares for edge, _, _ in sides)
    weights, rounded = (x / factors[0] ** 2 for x in (importance.clipping, importance.rounding))
    below, above = (
        _clipping(max(edge, 0.0), shares, seen, sign, peaks, weights, factors) for edge, sign, peaks in sides
    )
    widths = 2 * np.maximum.outer(lows, highs) if scheme.symmetric else np.add.outer(lows, highs)
    rounding = rounded.sum() * (widths / (scheme.dtype.max - scheme.dtype.min)) ** 2 / 12
    # Of equal costs, that which changes least wins.
    change = np.add.outer(*(np.abs(np.log2(shares)),) * 2)
    costs = np.add.outer(below, above) + rounding
    i, j = np.unravel_index(np.lexsort((change.ravel(), costs.ravel()))[0], costs.shape)
    low, high = -float(lows[i]) or given.low, float(highs[j]) or given.high
    return Range(min(low, high), max(low, high))


def _clipping(
    edge: float, shares: Array, seen: Channels, sign: int, peaks: Array, weights: Array, factors: Array
) -> Array:
    """The noise from cutting one side at each of these shares of `edge`."""
    scaled, count = peaks * factors[0], len(peaks)
    if edge <= 0 or scaled.max() <= 0:
        return np.zeros(len(shares))
    cuts, rare = edge * shares, clipping_weight(seen, weights, _USUAL_DEPTH)
    common = _excess(seen.drawn * (sign * factors[0]).astype(np.float32), weights, cuts)
    common *= min(_COMMON_COHERENCE, seen.positions) / (count * seen.drawn.shape[1])
    # The next sample sets a new record in one channel of every count + 1.
    record, distance = peaks.max(0) * factors.max(0) * max(edge / scaled.max(), 1), _distance(scaled.max(1))
    unseen = sum(
        share * _excess(record * (1 + far * distance), rare, cuts) for far, share in _EXPONENTIAL_TAIL
    )
    return np.asarray(np.maximum(common, _excess(scaled, rare, cuts) / count) + unseen / (count + 1))


def _distance(peaks: Array) -> float:
    """The mean distance between one record of the samples' peaks and the next, as a share of the highest."""
    highest = np.sort(peaks)[::-1][: math.isqrt(len(peaks)) + 2]
    return min(float((highest[:-1] - highest[-1]).mean() / highest[0]), 1.0) if len(peaks) > 1 else 0.0


def _excess(values: Array, weights: Array, cuts: Array) -> Array:
    """For each of the ascending cuts, the sum of the squares of what lies beyond, weighted by channel."""
    places = np.flatnonzero(values > cuts[0])
    far, weights = values.ravel()[places].astype(np.float64), weights[places % len(weights)]
    bins = np.searchsorted(cuts, far) - 1
    sums = [np.bincount(bins.clip(0), weights * far**n, len(cuts))[::-1].cumsum()[::-1] for n in range(3)]
    return np.asarray(np.maximum(sums[2] - 2 * cuts * sums[1] + cuts**2 * sums[0], 0))
