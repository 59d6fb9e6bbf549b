"""Chooses the order of operators: few changes between NPU and CPU, then the least memory at the peak."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

from npuc.ir import Graph, Node


@dataclass(frozen=True)
class _Prefix:
    switches: int
    peak: int
    live: int
    # The operators done, as a set of bits.
    done: int
    ready: tuple[Node, ...]
    last: Node | None
    before: "_Prefix | None"

    @property
    def rank(self) -> tuple[int, int, int]:
        return self.switches, self.peak, self.live


def choose_order(graph: Graph, on_cpu: Collection[Node], width: int, trials: int = 2**17) -> tuple[Node, ...]:
    """A beam search. The graph's own order tends to keep chains whole, so it wins a tie.

    Each operator takes about width * width of the `trials`, so a long graph gets a narrower beam.
    """
    width = min(width, max(2, math.isqrt(trials // max(len(graph.nodes), 1))))
    search = _Search(graph, on_cpu)
    given, beam = search.start, [search.start]
    for node in graph.nodes:
        given = search.extend(given, node)
        best: dict[int, _Prefix] = {}
        for prefix in (search.extend(old, next) for old in beam for next in old.ready[:width]):
            if prefix.done not in best or prefix.rank < best[prefix.done].rank:
                best[prefix.done] = prefix
        beam = sorted(best.values(), key=lambda prefix: prefix.rank)[:width]
    late = reduce(search.extend, _just_in_time(graph), search.start)
    found: _Prefix | None = min(given, beam[0], late, key=lambda prefix: prefix.rank[:2])
    order = []
    while found and found.last:
        order.append(found.last)
        found = found.before
    return tuple(reversed(order))


def _just_in_time(graph: Graph) -> list[Node]:
    """Each operator's longest chain of operands first, and side branches only then.

    A beam is too narrow to find this for an unrolled cell, whose steps' inputs are all ready from the start.
    """
    depths: dict[Node, int] = {}
    for node in graph.nodes:
        depths[node] = 1 + max((depths.get(x, 0) for x in node.inputs), default=0)
    order: dict[Node, None] = {}
    pending = [x for x in reversed(graph.nodes) if not graph.users[x]]
    while pending:
        if missing := [x for x in pending[-1].inputs if x in depths and x not in order]:
            pending.append(max(missing, key=depths.__getitem__))
        else:
            order[pending.pop()] = None
    return list(order)


class _Search:
    def __init__(self, graph: Graph, on_cpu: Collection[Node]) -> None:
        self.graph, self.on_cpu = graph, on_cpu
        self.bits = {node: 1 << index for index, node in enumerate(graph.nodes)}
        self.needs = {node: self._mask(node.inputs) for node in graph.nodes}
        self.readers = {node: self._mask(users) for node, users in graph.users.items()}
        live = sum(x.type.bytes for x in graph.inputs)
        self.start = _Prefix(0, live, live, 0, tuple(x for x in graph.nodes if not self.needs[x]), None, None)

    def _mask(self, nodes: Collection[Node]) -> int:
        return sum(self.bits.get(node, 0) for node in set(nodes))

    def extend(self, prefix: _Prefix, node: Node) -> _Prefix:
        done, live = prefix.done | self.bits[node], prefix.live + node.type.bytes
        dead = {x for x in node.inputs if not x.is_constant and not self.readers[x] & ~done} - set(
            self.graph.outputs
        )
        woken = (user for user in dict.fromkeys(self.graph.users[node]) if not self.needs[user] & ~done)
        switched = prefix.last is not None and (prefix.last in self.on_cpu) != (node in self.on_cpu)
        return _Prefix(
            prefix.switches + switched,
            max(prefix.peak, live),
            live - sum(x.type.bytes for x in dead),
            done,
            (*woken, *(other for other in prefix.ready if other is not node)),
            node,
            prefix,
        )
