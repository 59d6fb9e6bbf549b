"""Cuts attention into blocks of heads and queries, so that its scores never exist whole.

Between the product that makes the scores and the one that consumes them, every row is computed from itself
alone. So each block gives exactly its part of the result.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from npuc.backend.generator import Goal
from npuc.ir import Graph, Node, Op, Rebuilder
from npuc.ops import Concat, MatMul, Slice
from npuc.ops.arithmetic import Broadcasting
from npuc.ops.pointwise import Pointwise
from npuc.ops.softmax import AlongRows

# A softmax holds each score twice in 32 bits.
_BYTES_PER_SCORE = 8
# A block takes some 40 operations, whose commands and start-up smaller blocks would not pay for.
_FEWEST_SCORES, _FEWEST_QUERIES, _MOST_BLOCKS = 2**13, 16, 128

# Which indices a block has along each axis of the scores but the last.
_Block = tuple[range, ...]
# The most scores in a block, for each attention that has more, by the name of the product that makes them.
BlockSizes = tuple[tuple[str, int], ...]


def block_sizes(graph: Graph, goal: Goal, fast_bytes: int | None) -> BlockSizes:
    chains = [chain for x in graph.nodes if (chain := _chain(graph, x))]
    inner = {x for chain in chains for x in chain[:-1]}
    largest = max(x.type.bytes for x in (*graph.inputs, *graph.nodes) if x not in inner) if chains else 0
    sizes = ((chain[0], _most_scores(chain, largest, goal, fast_bytes)) for chain in chains)
    return tuple((scores.name, most) for scores, most in sizes if scores.type.size > most)


def in_blocks(graph: Graph, sizes: BlockSizes, on_cpu: Collection[Node]) -> Graph:
    """The pieces of an operator keep its name, so that the report knows them."""
    b, most = Rebuilder(graph), dict(sizes)
    chains = (_chain(graph, x) for x in graph.nodes if x.name in most)
    cut = {chain[-1]: chain for chain in chains if chain and not any(x in on_cpu for x in chain)}

    def make(node: Node, inputs: list[Node]) -> Node:
        if node not in cut:
            return b.keep(node, inputs)
        scores = cut[node][0]
        return _Cutter(b, cut[node], most[scores.name]).compute(tuple(map(range, scores.shape[:-1])))

    if not cut:
        return graph
    b.visit(make)
    return b.result()


def _most_scores(chain: Sequence[Node], largest: int, goal: Goal, fast_bytes: int | None) -> int:
    """A block should need no more room than the model does elsewhere, or than the memories leave."""
    operands = (*chain[0].inputs, chain[-1].inputs[1], chain[-1])
    held = sum(x.type.bytes for x in operands)
    room = held // 2 if goal.aim == "memory" else 2 * largest
    if goal.sram is not None:
        room = min(room, (goal.sram - held) // 2)
    room = min(room, fast_bytes or room)
    return max(room // _BYTES_PER_SCORE, _FEWEST_SCORES, chain[0].type.size // _MOST_BLOCKS)


def _chain(graph: Graph, first: Node) -> list[Node]:
    """From a product, through operators on its rows, to a product of those. Empty if there is none."""
    chain = [first]
    while isinstance(first.op, MatMul) and (user := graph.only_user(chain[-1])):
        if isinstance(user.op, MatMul):
            is_of_rows = user.inputs[1] is not chain[-1] and user.shape[:-1] == first.shape[:-1]
            return [*chain, user] if is_of_rows else []
        is_along_rows = isinstance(user.op, AlongRows) and user.op.axis == user.rank - 1
        if user.shape != first.shape or not (is_along_rows or isinstance(user.op, Pointwise | Broadcasting)):
            break
        chain.append(user)
    return []


class _Cutter:
    def __init__(self, b: Rebuilder, chain: Sequence[Node], most: int) -> None:
        self.b, self.chain, self.most = b, chain, most

    def compute(self, block: _Block, axis: int = 0) -> Node:
        """The block's part of the result. It is whole along `axis` and those after it."""
        scores = math.prod(map(len, block)) * self.chain[0].shape[-1]
        if scores <= self.most or axis == len(block):
            return self._whole(block)
        length = len(block[axis])
        longest = max(self.most * length // scores, _FEWEST_QUERIES if axis == len(block) - 1 else 1)
        step = -(-length // -(-length // longest))
        pieces = (block[axis][start : start + step] for start in range(0, length, step))
        parts = [self.compute((*block[:axis], piece, *block[axis + 1 :]), axis + 1) for piece in pieces]
        return parts[0] if len(parts) == 1 else self._add(self.chain[-1], Concat(axis), parts)

    def _whole(self, block: _Block) -> Node:
        made: dict[Node, Node] = {}
        for node in self.chain:
            # Keys and values serve every query.
            blocks = (
                [block, (*block[:-1], None)] if isinstance(node.op, MatMul) else [block] * len(node.inputs)
            )
            inputs = [
                made.get(x) or self._part(node, x, own) for x, own in zip(node.inputs, blocks, strict=True)
            ]
            assert node.op is not None
            made[node] = self._add(node, node.op, inputs)
        return self.b.nodes[-1]

    def _part(self, user: Node, x: Node, block: Sequence[range | None]) -> Node:
        """Axes are matched from the last, and one of length 1 is broadcast."""
        wanted = [*block, None][len(block) + 1 - x.rank :]
        kept = [own if own and size > 1 else range(size) for own, size in zip(wanted, x.shape, strict=True)]
        op = Slice(tuple(own.start for own in kept), (1,) * x.rank, tuple(map(len, kept)))
        if op.shape == x.shape:
            return self.b.new[x]
        if x.is_constant:
            return self.b.constant(op.evaluate([x.array]), x.type.quant)
        return self._add(replace(user, type=x.type), op, [self.b.new[x]])

    def _add(self, like: Node, op: Op, inputs: Sequence[Node]) -> Node:
        shape = op.infer([x.type for x in inputs]).shape
        self.b.nodes.append(replace(like, type=like.type.reshaped(shape), op=op, inputs=tuple(inputs)))
        return self.b.nodes[-1]
