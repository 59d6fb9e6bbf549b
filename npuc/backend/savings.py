"""Exact savings on the quantized graph, ahead of either code generator."""

import math
from functools import partial

from npuc.backend.costs import Costs
from npuc.formats.tflite.windows import implicit_padding
from npuc.hardware.limits import RECORD_BYTES
from npuc.ir import Builder, Graph, verify
from npuc.ops import Operator
from npuc.passes.savings.columns import Form, convolution, fold_columns, patches
from npuc.passes.savings.filters import Filters
from npuc.passes.savings.pruning import prune_channels
from npuc.passes.savings.siblings import merge_siblings
from npuc.targets import Target

# The NPU computes and moves channels in groups of this many.
_CHANNEL_GROUP = 8
# A fold has to cut a layer's price to these parts, since the price leaves out its neighbours.
_WORTH_FOLDING = 0.9
_WORTH_RESHAPING = 0.6


def apply_savings(graph: Graph, target: Target) -> Graph:
    """A graph that gives the same outputs for all inputs, bit for bit, with less work."""
    graph = prune_channels(merge_siblings(graph), _CHANNEL_GROUP)
    if target.has_npu:
        graph = fold_columns(graph, partial(_cheapest, graph, target))
    verify(graph)
    return graph


def _cheapest(graph: Graph, target: Target, filters: Filters, forms: list[Form]) -> Form:
    plain, *folds = forms
    price = partial(_price, Costs(target), filters)
    plain_cycles, plain_bytes = price(plain)
    byte_cycles = _cycles_per_byte(graph, target)

    def cost(form: Form) -> float:
        cycles, size = price(form)
        cycles += byte_cycles * (size - plain_bytes)
        return cycles / (_WORTH_RESHAPING if form.output_columns > 1 or form.gather else _WORTH_FOLDING)

    costs = [(plain_cycles, plain), *((cost(form), form) for form in folds if _keeps_sram(plain, form))]
    return min(costs, key=lambda pair: pair[0])[1]


def _price(costs: Costs, filters: Filters, form: Form) -> tuple[float, float]:
    """Its cycles, and its bytes of flash."""
    b = Builder()
    b.focus(filters.node.name, filters.node.sources)
    source = filters.node.inputs[0].type
    x = b.input("operand", source if form.gather else source.reshaped(form.input_shape))
    convolution(b, filters, patches(b, filters, x, form.gather) if form.gather else x, form)
    # A result that is reshaped cannot be kept in bricks.
    cycles = sum(costs.operator(layer, bricks=form.output_columns == 1) for layer in b.nodes)
    return cycles, sum(costs.weight_bytes(layer) + layer.shape[3] * RECORD_BYTES for layer in b.nodes)


def _keeps_sram(plain: Form, form: Form) -> bool:
    """A padded copy of the input, or a large result that has to exist whole, would enlarge the arena."""
    was_implicit, is_implicit = (implicit_padding(f.window, f.input_shape) is not None for f in (plain, form))
    if form.gather:
        is_implicit &= implicit_padding(form.gather, plain.input_shape) is not None
    shrinks = math.prod(form.output_shape) <= math.prod(form.input_shape)
    return (is_implicit or not was_implicit) and (form.output_columns == 1 or shrinks)


def _cycles_per_byte(graph: Graph, target: Target) -> float:
    """The rate at which a hundredth of the model's flash is worth a hundredth of its time, roughly."""
    work = sum(node.op.multiply_adds(node) for node in graph.nodes if isinstance(node.op, Operator))
    return work / target.macs / sum(x.type.bytes for x in graph.constants)
