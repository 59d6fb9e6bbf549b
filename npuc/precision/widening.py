"""Orders the tensors by the accuracy that 16 bits would buy for their cycles and bytes."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npuc.ir import Graph, Node
from npuc.quant.quantizer import mixes_widths
from npuc.quant.widths import sharing_classes

Tensors = frozenset[Node]

# Each guess costs a fit of the weights. None is made for what is negligible both as a share of the int8
# cycles and as one of the cost of the promotions.
_MOST_GUESSES, _NEGLIGIBLE_COST, _NEGLIGIBLE_SHARE = 7, 0.02, 0.05
# Predictions that fell short so many times are not followed further.
_MOST_MISSES = 2
# A guess aims this far beyond the goal, and one that is less than _CLOSE_DB beyond it ends the search.
_AIMED_DB, _CLOSE_DB = 0.75, 1.5
# With this little of the cost of all promotions left, they might as well all be made.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Promotion:
    """Tensors that share a scale, and so a width."""

    tensors: Tensors
    # The noise that it takes from the outputs, and what it adds to the cost, given all before it.
    gain: float
    cost: float

    @property
    def size(self) -> int:
        return max(x.type.size for x in self.tensors)


def cycles_by_name(graph: Graph, names: Graph, cycles: Callable[[Node], float]) -> dict[str, float]:
    """A quantized graph's cycles, by the node of the float graph `names` that they are spent on."""
    known, owners, totals = {x.name for x in names.nodes}, dict[Node, str](), defaultdict[str, float](float)
    for node in reversed(graph.nodes):
        user = next(iter(graph.users[node]), node)
        owners[node] = node.name if node.name in known else owners.get(user, node.name)
        totals[owners[node]] += cycles(node)
    return totals


class Widener:
    """`extra` is each operator's added share of all cycles once it computes in 16 bits.

    An operator pays that only once, so a tensor becomes cheaper when its neighbours are wide.
    """

    def __init__(self, graph: Graph, extra: Mapping[str, float], byte_weight: float, mixing: bool) -> None:
        self._extra, self._classes = extra, sharing_classes(graph)
        self._byte_cost = byte_weight / sum(x.type.size for x in self._classes)
        self._slowed: dict[Tensors, list[Node]] = defaultdict(list)
        self._causes: dict[Node, list[Tensors]] = {}
        for node in graph.nodes:
            deciding = node.inputs if mixing and mixes_widths(node) else (node, *node.inputs)
            self._causes[node] = list(dict.fromkeys(self._classes[x] for x in deciding if x in self._classes))
            for tensors in self._causes[node]:
                self._slowed[tensors].append(node)

    def order(self, noise: Mapping[Node, float]) -> list[Promotion]:
        """Best first. `noise` holds every tensor that may be promoted."""
        gains: dict[Tensors, float] = defaultdict(float)
        for x, amount in noise.items():
            gains[self._classes[x]] += amount
        return list(self._greedy(gains))

    def _greedy(self, gains: dict[Tensors, float]) -> Iterator[Promotion]:
        listed: Sequence[Tensors] = list(gains)
        places, paid = {tensors: i for i, tensors in enumerate(listed)}, set[Node]()

        def cost(tensors: Tensors) -> float:
            cycles = sum(self._extra.get(x.name, 0.0) for x in self._slowed[tensors] if x not in paid)
            return cycles + self._byte_cost * sum(x.type.size for x in tensors)

        queue = sorted((-gains[tensors] / cost(tensors), places[tensors]) for tensors in listed)
        while queue:
            if (best := listed[heapq.heappop(queue)[1]]) not in gains:
                continue
            yield Promotion(best, gains.pop(best), cost(best))
            paid.update(self._slowed[best])
            for other in {t for node in self._slowed[best] for t in self._causes[node] if t in gains}:
                heapq.heappush(queue, (-gains[other] / cost(other), places[other]))


class Bracket:
    """Closes in on how many promotions are enough.

    A shortfall is by how many dB the noise has yet to fall. Where the gates give one, the predicted gains
    point to the goal, and each trial corrects them. Other goals are found by bisection.
    """

    def __init__(self, order: Sequence[Promotion], total: float, shortfall_db: float | None) -> None:
        """`total` is the predicted noise without any promotion."""
        self.total, self._costs = total, np.cumsum([0, *(step.cost for step in order)])
        left = total - np.cumsum([0, *(step.gain for step in order)])
        # The predicted gain in dB after so many promotions.
        self._gains = -10 * np.log10(np.maximum(left / (total or 1), 1e-12))
        self._low, self._high = 0, len(order) + 1
        self._shortfalls = {0: shortfall_db}

    def narrow(self, count: int, shortfall_db: float | None, is_enough: bool) -> None:
        self._shortfalls[count] = shortfall_db
        self._low, self._high = (self._low, count) if is_enough else (count, self._high)

    def guess(self) -> int | None:
        low, high, costs, gains = self._low, self._high, self._costs, self._gains
        lacking, spare, guesses = self._shortfalls[low], self._shortfalls.get(high), len(self._shortfalls) - 1
        if high - low < 2:
            return None
        if high == len(costs):
            count = high - 1
            if lacking is not None and guesses < _MOST_MISSES:
                count = int(np.searchsorted(gains, gains[low] + lacking + _AIMED_DB).clip(low + 1, count))
            return high - 1 if costs[count] > _NEARLY_ALL * costs[-1] else count
        negligible = min(_NEGLIGIBLE_COST, _NEGLIGIBLE_SHARE * costs[high])
        if costs[high] - costs[low + 1] < negligible or guesses >= _MOST_GUESSES:
            return None
        # The first promotions gain most for least, so bisection is finest there.
        scale, share = np.sqrt(costs), 0.5
        if lacking is not None and spare is not None:
            if spare > -_CLOSE_DB and high < len(costs) - 1:
                return None
            scale, share = gains, (lacking + min(_AIMED_DB, -spare / 2)) / (lacking - spare)
        return int(
            np.searchsorted(scale, scale[low] + share * (scale[high] - scale[low])).clip(low + 1, high - 1)
        )
