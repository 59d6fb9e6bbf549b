"""From a graph to the graph of its derivatives. Each operator brings its rule, `Operator.reverse`."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from npuc.ir import Array, Builder, DType, Graph, Node, Shape, TensorType, needed
from npuc.ops import Add, Clamping, Convert, Mul, Operator, Pad, Sub, operator, reshape
from npuc.ops.formulas import calculator
from npuc.ops.indexing import Take, Tile
from npuc.ops.logic import Calculate, Cast, Where
from npuc.ops.reductions import Sum
from npuc.ops.reverse import Reverse
from npuc.primitives.shapes import with_axis

_REAL = TensorType(DType.FLOAT32, ())
_ARITHMETIC = {"add": Add(), "sub": Sub(), "mul": Mul(), "where": Where()}


@dataclass(frozen=True)
class Derivatives:
    # It takes the inputs of the original graph, and then a weight for each element of each end.
    graph: Graph
    # For each wanted tensor that matters to an end, the derivative by it of the weighted sum of the ends.
    gradients: Mapping[Node, Node]


def has_reverse(node: Node) -> bool:
    op = node.op
    return isinstance(op, Operator) and not op.no_reverse and type(op).reverse is not Operator.reverse


def differentiate(graph: Graph, ends: Sequence[Node], wanted: Iterable[Node]) -> Derivatives:
    """One forward pass, of the graph's own nodes, serves all ends. What no gradient needs is dropped.

    Rounding counts as the identity. Nothing passes an integer, or an operator without a rule.
    """
    b = Builder(x.name for x in graph.users)
    b.inputs, b.nodes = list(graph.inputs), list(graph.nodes)
    seeds = {end: b.input(f"{end.name}/weights", _REAL.reshaped(end.shape)) for end in ends}
    wanted = list(wanted)
    found = _pull_back(b, graph.nodes, seeds, wanted)
    gradients = {x: found[x] for x in wanted if x in found}
    b.nodes = list(needed(b.nodes, gradients.values()))
    return Derivatives(b.finish(list(gradients.values())), gradients)


def _pull_back(
    b: Builder, nodes: Sequence[Node], seeds: Mapping[Node, Node], wanted: Collection[Node]
) -> dict[Node, Node]:
    affected = set(wanted)
    for node in nodes:
        if any(x in affected for x in node.inputs):
            affected.add(node)
    terms = defaultdict(list, {x: [seed] for x, seed in seeds.items()})

    def total(x: Node) -> Node:
        terms[x] = [reduce(lambda a, c: b.add(Add(), a, c), terms[x])]
        return terms[x][0]

    for node in reversed(nodes):
        places = [at for at, x in enumerate(node.inputs) if x in affected and x.is_real]
        if node in terms and places and has_reverse(node):
            b.focus(f"{node.name}/reverse", node.sources)
            r = _Reverser(b, node, total(node))
            for at in places:
                x = node.inputs[at]
                terms[x].append(r.shaped_as(operator(node).reverse(r, at), x))
    return {x: total(x) for x in wanted if x in terms}


class _Reverser(Reverse):
    def __init__(self, b: Builder, node: Node, g: Node) -> None:
        self.b, self.g = b, g
        self.xs, self.y = [self._dequantized(x) for x in node.inputs], self._dequantized(node)
        self._calculate = calculator(self._basic)
        if isinstance(node.op, Clamping):
            low, high = node.op.bounds.low, node.op.bounds.high
            inside = [self.f("less", low, self.y)] if low > -math.inf else []
            inside += [self.f("less", self.y, high)] if high < math.inf else []
            if inside:
                self.g = self.times(self.real(reduce(lambda a, c: self.f("and", a, c), inside)))
        self._start = len(b.nodes)

    def f(self, name: str, *operands: Node | float) -> Node:
        made: Node = self._calculate(name, *operands)
        return made

    def real(self, flags: Node) -> Node:
        return self.b.add(Cast(DType.FLOAT32), flags)

    def finite(self, x: Node) -> Node:
        return self.f("where", self.f("less", self.f("abs", x), math.inf), x, 0.0)

    def sum(self, x: Node, axes: Shape) -> Node:
        return self.b.add(Sum(axes), x) if axes else x

    def take(self, x: Node, axis: int, sources: Array) -> Node:
        taken = self.b.add(Take(axis, tuple(sources.ravel().tolist())), x)
        return reshape(self.b, taken, (*x.shape[:axis], *sources.shape, *x.shape[axis + 1 :]))

    def scatter(self, g: Node, axis: int, size: int, sources: Array, weights: Array | None = None) -> Node:
        """Each index of x gathers from those that read it. A row of zeros fills the shorter lists."""
        readers, factors = _readers(sources, np.ones(sources.shape) if weights is None else weights, size)
        nothing = (0,) * g.rank
        terms = self.take(self.b.add(Pad(nothing, with_axis(nothing, axis, 1)), g), axis, readers)
        if weights is not None:
            shape = (*(1,) * axis, *factors.shape, *(1,) * (g.rank - axis - 1))
            terms = self.f("mul", terms, self.b.constant(factors.reshape(shape)))
        sums = self.sum(terms, (axis + 1,)) if readers.shape[1] > 1 else terms
        return reshape(self.b, sums, with_axis(g.shape, axis, size))

    def through(self, y: Node, at: int) -> Node:
        x = self.xs[at]
        return _pull_back(self.b, self.b.nodes[self._start :], {y: self.g}, [x])[x]

    def shaped_as(self, g: Node, x: Node) -> Node:
        """Sums where `x` was broadcast, and repeats where `g` is the same throughout."""
        if g.shape == x.shape:
            return g
        g = self.sum(g, tuple(axis for axis, size in enumerate(x.shape) if size < g.shape[axis]))
        repeats = tuple(size // own for size, own in zip(x.shape, g.shape, strict=True))
        return self.b.add(Tile(repeats), g) if max(repeats) > 1 else g

    def _basic(self, name: str, *operands: Node | float) -> Node:
        rank = max((x.rank for x in operands if isinstance(x, Node)), default=self.g.rank)
        xs = [x if isinstance(x, Node) else self.b.constant(np.full((1,) * rank, float(x))) for x in operands]
        return self.b.add(_ARITHMETIC.get(name) or Calculate(name), *xs)

    def _dequantized(self, x: Node) -> Node:
        if x.type.quant is None:
            return x
        if x.is_constant:
            return self.b.constant(x.type.dequantize(x.array))
        return self.b.add(Convert(), x, like=_REAL)


def _readers(sources: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """For each index of x, the rows of `sources` that name it with a weight, and those weights."""
    rows, taps = np.nonzero(weights)
    order = np.argsort(sources[rows, taps], kind="stable")
    rows, taps = rows[order], taps[order]
    named = sources[rows, taps]
    places = np.arange(len(named)) - np.searchsorted(named, named)
    readers = np.full((size, places.max(initial=0) + 1), len(sources))
    factors = np.zeros(readers.shape)
    readers[named, places], factors[named, places] = rows, weights[rows, taps]
    return readers, factors
