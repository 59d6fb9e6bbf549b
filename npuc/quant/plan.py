"""The encoding in which each float tensor would best be made, judged from its range and from its users."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from npuc.hardware.limits import MAX_WEIGHT
from npuc.ir import DType, Graph, Node, Quant, TensorType
from npuc.ops import Add, Conv, Convert, Dense, Indicator, Operator, Scaling, Sub
from npuc.ops.functions import Function
from npuc.ops.logic import MASKED, Cast
from npuc.quant.functions import responsive_range
from npuc.quant.ranges import Range, Scheme
from npuc.quant.steps import ranges_of_steps

# The fewest elements of a sum whose scales are worth adjusting.
_LONG_SUM = 1024
# That costs at most 0.04 dB of one tensor, and usually a hundredth of it.
_MOST_WIDENING = 1.005


def plan_encodings(
    graph: Graph, ranges: Mapping[str, Range], usual: Scheme, wide: Collection[Node] = ()
) -> dict[Node, TensorType]:
    """Leaves out a tensor that has no range, unless its user settles the matter."""
    spans = _spans(graph, ranges)
    state_inputs = {graph.inputs[state.input] for state in graph.states}
    plan: dict[Node, TensorType] = {}
    for node in reversed((*graph.inputs, *graph.nodes)):
        if not node.dtype.is_float:
            continue
        scheme = usual.at(DType.INT16) if node in wide else usual
        user = None if node in state_inputs else graph.only_user(node)
        if user and isinstance(user.op, Convert) and user.type.quant and user.dtype is scheme.dtype:
            plan[node] = user.type
        elif user in plan and user and _scaling(user) is Scaling.SELECTS:
            plan[node] = plan[user]
        elif node in spans and _counts(graph, node):
            plan[node] = _exact_for_integers(scheme.encoding(spans[node]))
        elif node.op and node in spans and user in plan and user and isinstance(user.op, Function):
            plan[node] = scheme.encoding(responsive_range(user.op, spans[node], plan[user]))
        elif node in spans:
            plan[node] = scheme.encoding(spans[node])
    return plan | dict(filter(None, (_in_whole_ratio(graph, node, plan) for node in graph.nodes)))


def _in_whole_ratio(
    graph: Graph, node: Node, plan: Mapping[Node, TensorType]
) -> tuple[Node, TensorType] | None:
    """The branch of a residual sum, with a scale whose ratio to the shortcut's is one of two weights.

    An NPU can then add the two with a convolution, exactly and in less time.
    """
    if not isinstance(node.op, Add | Sub) or node.type.size < _LONG_SUM or node.inputs[0] is node.inputs[1]:
        return None
    if not all(x in plan and plan[x].dtype is DType.INT8 and x.shape == node.shape for x in node.inputs):
        return None
    for branch, shortcut in (node.inputs, node.inputs[::-1]):
        if isinstance(branch.op, Conv | Dense) and graph.only_user(branch) is node:
            own, other = plan[branch], plan[shortcut].scale
            fractions = ((math.ceil(own.scale / other * q), q) for q in range(1, MAX_WEIGHT + 1))
            scale = other * min((p / q for p, q in fractions if p <= MAX_WEIGHT), default=math.inf)
            if scale <= _MOST_WIDENING * own.scale:
                return branch, replace(own, quant=Quant.of(scale, own.zero_point))
    return None


def _spans(graph: Graph, ranges: Mapping[str, Range]) -> dict[Node, Range]:
    """Each tensor's range, widened for the tensors that have to share its encoding."""
    spans = {node: ranges[node.name] for node in (*graph.inputs, *graph.nodes) if node.name in ranges}
    for node in graph.nodes:
        if isinstance(op := node.op, Indicator) and node in spans and min(op.on, op.off) > MASKED:
            spans[node] |= Range(min(op.on, op.off), max(op.on, op.off))
    for state in graph.states:
        before, after = graph.inputs[state.input], graph.outputs[state.output]
        if before in spans and after in spans:
            start = Range(min(state.initial), max(state.initial))
            spans[before] = spans[after] = spans[before] | spans[after] | start
    spans |= ranges_of_steps(graph, spans)
    for node in reversed(graph.nodes):
        if isinstance(node.op, Operator) and len(node.inputs) == 1 and (x := node.inputs[0]) in spans:
            spans[x] |= Range(0.0, node.op.least_operand_span())
            # Padding, or a fused clamp, can give a value that the operand never had.
            if node.op.scaling is not Scaling.OWN and node in spans:
                spans[x] |= spans[node]
    return spans


def _counts(graph: Graph, node: Node) -> bool:
    """Whether a tensor holds whole numbers: it is cast from integers, or a mask is made of it."""
    if isinstance(node.op, Cast):
        return True
    steps = [step for user in graph.users[node] if isinstance(user.op, Function) for step in user.op.steps]
    return any(-math.inf < number <= MASKED for step in steps for number in step.numbers)


def _exact_for_integers(type: TensorType) -> TensorType:
    if type.scale > 1:
        return type
    return replace(type, quant=Quant.of(2.0 ** math.ceil(math.log2(type.scale)), type.zero_point))


def _scaling(node: Node) -> Scaling:
    return node.op.scaling if isinstance(node.op, Operator) else Scaling.OWN
