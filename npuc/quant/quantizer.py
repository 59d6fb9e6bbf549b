"""From a float graph and its ranges to a quantized graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuc.errors import InputError, InternalError
from npuc.ir import DType, Graph, IllFormed, MultiResult, Node, Quant, Rebuilder, TensorType, verify
from npuc.ir.regions import Regions
from npuc.ops import Add, Conv, Convert, Dense, Mul, Operator, Result, Scaling, Sub, convert, operator
from npuc.ops.control import Branch, ControlFlow, is_passed_on
from npuc.ops.custom import CustomCall
from npuc.ops.functions import Function
from npuc.ops.logic import MASKED
from npuc.ops.pointwise import Remember
from npuc.ops.products import Weighted
from npuc.ops.results import result as add_result
from npuc.ops.results import results_of
from npuc.ops.scale_limits import MAX_GAIN
from npuc.primitives.weight_types import WeightType, is_compact, is_float
from npuc.quant.floats import FloatLayers
from npuc.quant.functions import exportable
from npuc.quant.masks import Masks
from npuc.quant.plan import plan_encodings
from npuc.quant.ranges import Range, Scheme
from npuc.quant.refine.headroom import with_headroom
from npuc.quant.rounding import Levels
from npuc.quant.weights import real_values, weight_types
from npuc.quant.widths import wide_tensors

# Their sums are wider than either width, and are rounded once.
_MIXERS = Conv | Dense | Add | Sub | Mul
_FLOAT = TensorType(DType.FLOAT32, ())


def quantize(
    graph: Graph,
    ranges: Mapping[str, Range],
    *,
    per_channel: bool = True,
    symmetric: bool = False,
    dtype: DType = DType.INT8,
    wide: Collection[str] = (),
    mixing: bool = False,
    bits: Mapping[str, float] | None = None,
    formats: Mapping[str, WeightType] | None = None,
) -> Graph:
    """The graph with every float tensor in integers. Its ports, and what is already quantized, stay.

    The tensors named in `wide` are int16, as are those of recurrent cells. With `mixing`, an operator may
    give another width than it takes, which spares a conversion but which TFLite cannot express.
    `formats` names the layers that stay in floats, and those whose weights have a type of their own.
    """
    if dtype not in (DType.INT8, DType.INT16):
        raise InputError(f"Activations cannot be quantized to {dtype}. Choose int8 or int16.")
    scheme = Scheme(dtype, symmetric, per_channel)
    quantized = _Quantizer(graph, ranges, scheme, wide, mixing, bits or {}, formats or {}).run()
    try:
        verify(quantized)
    except IllFormed as error:
        raise InternalError(f"Quantization made an ill-formed graph: {error}.") from None
    return quantized


class _Quantizer:
    """Gives each tensor its planned encoding, unless its operator or its operands demand another."""

    def __init__(
        self,
        graph: Graph,
        ranges: Mapping[str, Range],
        scheme: Scheme,
        asked_wide: Collection[str],
        mixing: bool,
        bits: Mapping[str, float],
        formats: Mapping[str, WeightType],
    ) -> None:
        self.bits, self.formats, self.asked_wide = bits, formats, asked_wide
        wide = wide_tensors(graph, asked_wide)
        self.graph, self.ranges, self.usual, self.wide, self.mixing = graph, ranges, scheme, wide, mixing
        self.plan = plan_encodings(graph, ranges, scheme, wide)
        # That of the operands of the operator at hand, and the width of its result.
        self.scheme, self.width = scheme, scheme.dtype
        self.b = Rebuilder(graph)
        self._floats = FloatLayers(self.b)
        self._encoded: dict[tuple[Node, DType, Quant | None], Node] = {}
        self._free_names = {x.name for x in graph.constants if x.dtype.is_float}

    def run(self, encodings: Mapping[int, TensorType] | None = None) -> Graph:
        """`encodings` are those that some outputs have to have, by position."""
        graph, b = self.graph, self.b
        for index, node in enumerate(graph.inputs):
            if node.dtype.is_float:
                b.retype_input(index, self._planned(node).reshaped(node.shape))
        b.visit(self._make)
        outputs = [self._output(x) if x.dtype.is_float else b.new[x] for x in graph.outputs]
        states = {state.output: b.inputs[state.input].type for state in graph.states}
        for index, like in {**(encodings or {}), **states}.items():
            last = outputs[index]
            b.focus(last.name, last.sources)
            outputs[index] = self._encode(last, like)
        return b.result(outputs)

    def _output(self, x: Node) -> Node:
        if _is_computed_float(self.b.new[x]):
            return self.b.new[x]
        self.scheme = self.usual.at(self._widest([x]))
        return self._activation(self.b.new[x])

    def _widest(self, nodes: Sequence[Node]) -> DType:
        return DType.INT16 if any(x in self.wide for x in nodes) else self.usual.dtype

    def _make(self, node: Node, inputs: list[Node]) -> Node:
        if isinstance(node.op, ControlFlow):
            return self._control(node, node.op, inputs)
        if not any(x.dtype.is_float for x in (node, *node.inputs)):
            return self.b.keep(node, inputs)
        if isinstance(node.op, Remember):
            return inputs[0]
        if isinstance(node.op, Result) and inputs[0].op:
            return self._result_of_call(node, node.op, inputs[0])
        if is_float(type := self.formats.get(node.name)):
            real = [self._encode(x, _FLOAT) if x.type.quant and not x.is_constant else x for x in inputs]
            return self._floats.add(node, real, type)
        pairs = zip(node.inputs, inputs, strict=True)
        inputs = [self._encode(x, self._planned(old)) if _is_computed_float(x) else x for old, x in pairs]
        mixes = self.mixing and mixes_widths(node)
        self.scheme = self.usual.at(self._widest(node.inputs if mixes else (node, *node.inputs)))
        self.width = self._widest([node]) if mixes else self.scheme.dtype
        made = self._operator(node, inputs)
        if made.dtype is not DType.INT16 or not node.dtype.is_float or self._widest([node]) is DType.INT16:
            return made
        return made if isinstance(node.op, Convert) else convert(self.b, made, self._planned(node))

    def _control(self, node: Node, op: ControlFlow, inputs: Sequence[Node]) -> Node:
        """Its regions are 16 bits wide if any result is. Both sides of a branch give one encoding."""
        results = {index: x for index, x in results_of(self.graph, node).items() if x.dtype.is_float}
        scheme = self.usual.at(self._widest(list(results.values())))
        encodings = {index: self._planned(x) for index, x in results.items() if isinstance(op, Branch)}
        given, regions = dict(zip(op.parameters(), inputs, strict=True)), list[Graph]()
        for region in op.regions:
            regions.append(self._inside(region, scheme, given).run(encodings))
            encodings = {index: x.type for index, x in enumerate(regions[0].outputs)}
        op = replace(op, regions=Regions(regions))
        pairs = zip(op.parameters(), inputs, strict=True)
        return self.b.add(op, *(self._encode(x, taker.type) if taker else x for taker, x in pairs))

    def _inside(self, region: Graph, scheme: Scheme, given: Mapping[Node | None, Node]) -> "_Quantizer":
        """What a region only reads keeps the encoding that it has outside, if that is of the right width."""
        floats = [x for x in (*region.inputs, *region.nodes) if x.dtype.is_float]
        wide = floats if scheme.dtype is DType.INT16 else wide_tensors(region, self.asked_wide)
        ranges = {**self.ranges, **with_headroom(region, self.ranges, wide)}
        inner = _Quantizer(region, ranges, scheme, self.asked_wide, self.mixing, self.bits, self.formats)
        changed = {region.inputs[x.input] for x in region.states if not is_passed_on(region, x.output)}
        for x in set(region.inputs).intersection(inner.plan, given).difference(changed):
            if given[x].type.quant and given[x].dtype is inner.plan[x].dtype:
                inner.plan[x] = given[x].type
        return inner

    def _result_of_call(self, node: Node, op: Result, call: Node) -> Node:
        """It is what the call makes of its quantized operands. A float is quantized where it is read."""
        is_custom = isinstance(call.op, CustomCall) and not is_float(self.formats.get(node.name))
        return add_result(self.b, call, op.index, self._planned(node) if is_custom else None)

    def _operator(self, node: Node, inputs: list[Node]) -> Node:
        try:
            op = operator(node)
            if isinstance(op, Convert) and inputs[0].type.quant:
                return self._boundary(node, inputs[0])
            if op.weighted:
                return self._weighted(node, op, inputs)
            if op.scaling is not Scaling.OWN:
                return self._sharing(node, op, inputs)
            return self._rescaling(node, op, inputs)
        except IllFormed as error:
            raise InputError(f"Cannot quantize '{node.label}': {error}.") from None

    def _boundary(self, node: Node, x: Node) -> Node:
        """Where the model itself entered or left a quantized part. Leaving one is no longer needed."""
        return x if node.dtype.is_float else convert(self.b, x, node.type)

    def _weighted(self, node: Node, op: Operator, inputs: Sequence[Node]) -> Node:
        x, weights, bias = self._activation(inputs[0]), inputs[1], inputs[2]
        result = self._result(node, op)
        type = self.formats.get(node.name)
        levels = Levels.of(self.bits.get(node.name, 8), type)
        types = weight_types(x.type, weights, bias, result.scale, self.scheme, levels)
        if is_compact(type) and isinstance(op, Weighted):
            op, weights = replace(op, weight_type=type), self._on_levels(weights, types.weights, levels)
        operands = x, self._encode(weights, types.weights), self._encode(bias, types.bias)
        return self.b.add(op, *operands, like=self._result(node, op, types.finest_result_scale))

    def _on_levels(self, weights: Node, like: TensorType, levels: Levels) -> Node:
        """Plain rounding would do, were it not for the levels that have no zero, or are not around it."""
        if not (levels.odd or levels.unsigned):
            return weights
        assert like.quant is not None
        steps = real_values(weights) / like.quant.arrays(weights.rank)[0]
        steps = levels.nearest(steps.reshape(len(steps), -1)).reshape(steps.shape)
        return self.b.constant(steps.astype(np.int8), like.quant, weights.name)

    def _rescaling(self, node: Node, op: Operator, inputs: Sequence[Node]) -> Node:
        operands = [self._operand(node, x, inputs) if x.is_real else x for x in inputs]
        finest = op.finest_scale([x.type for x in operands])
        result = self._result(node, op, finest)
        if isinstance(op, Function) and node.dtype.is_float:
            op, result = exportable(op, operands[0].type, result)
        return self.b.add(op, *operands, like=result)

    def _operand(self, node: Node, x: Node, inputs: Sequence[Node]) -> Node:
        if x.is_constant and x.dtype.is_float:
            if operator(node).keeps_floats or isinstance(node.op, MultiResult):
                return self.b.constant(x.array)
            if isinstance(node.op, Add) and x.array.min() <= MASKED:
                # A term that saturates the sum need be no lower than it takes to do that.
                highest = sum(Range.held_by(y.type).high for y in inputs if y.type.quant)
                floor = Range.held_by(self._result(node, node.op)).low - highest
                x = self.b.constant(np.maximum(x.array, floor))
        return self._activation(x)

    def _sharing(self, node: Node, op: Operator, inputs: Sequence[Node]) -> Node:
        """The operands and the result have one encoding."""
        parts = [x for x in inputs if x.is_real]
        if self._can_inherit(node, parts):
            shared = parts[0].type
        elif len(parts) == 1 and parts[0].is_constant:
            shared = self._table_type(node, parts[0])
        else:
            coarsest = max((x.type.scale for x in parts if not x.is_constant), default=0.0)
            shared = self._result(node, op, coarsest / MAX_GAIN)
        return self.b.add(op, *(self._encode(x, shared) if x in parts else x for x in inputs), like=shared)

    def _table_type(self, node: Node, table: Node) -> TensorType:
        """A table keeps its whole range, since calibration may not have looked up every row.

        That of a mask is only as deep as calibration has found that it needs to be.
        """
        span = self.ranges.get(node.name)
        if table.dtype.is_float and span and table.array.min() <= MASKED and Masks(self.graph).may_mask(node):
            return self.scheme.encoding(span | Range.of(np.where(table.array > MASKED, table.array, 0)))
        return self._activation(table).type

    def _can_inherit(self, node: Node, parts: Sequence[Node]) -> bool:
        first = parts[0].type
        if not node.dtype.is_float or not all(first.encodes_like(x.type) for x in parts):
            return False
        if not self._is_activation_type(first):
            return False
        if len(parts) == 1 or (span := self.ranges.get(node.name)) is None:
            return True
        held = Range.held_by(first)
        return held.low - first.scale <= span.low and span.high <= held.high + first.scale

    def _result(self, node: Node, op: Operator, finest_scale: float = 0.0) -> TensorType:
        if not node.dtype.is_float:
            return node.type
        if fixed := op.fixed_quant(self.width):
            return TensorType(self.width, (), fixed)
        planned = self._planned(node)
        if planned.dtype is not self.width:
            planned = self.usual.at(self.width).encoding(Range.held_by(planned))
        return replace(planned, quant=Quant.of(max(planned.scale, finest_scale), planned.zero_point))

    def _planned(self, node: Node) -> TensorType:
        if node not in self.plan:
            raise InputError(f"'{node.label}' is a float tensor with no range. Calibrate the model on data.")
        return self.plan[node]

    def _is_activation_type(self, type: TensorType) -> bool:
        return type.dtype is self.scheme.dtype and type.quant is not None and type.quant.axis is None

    def _activation(self, x: Node) -> Node:
        """`x` with one scale and in the activation type. Only a constant can still be float here."""
        if self._is_activation_type(x.type):
            return x
        span = Range.of(real_values(x)) if x.is_constant else Range.held_by(x.type)
        return self._encode(x, self.scheme.encoding(span))

    def _encode(self, x: Node, like: TensorType) -> Node:
        """`x` in this encoding, made once however many users ask for it."""
        key = x, like.dtype, like.quant
        if key not in self._encoded:
            self._encoded[key] = self._constant(x, like) if x.is_constant else convert(self.b, x, like)
        return self._encoded[key]

    def _constant(self, x: Node, like: TensorType) -> Node:
        if x.type.encodes_like(like):
            return x
        # A float32 quotient has too few bits for a bias.
        made = self.b.constant(like.quantize(real_values(x).astype(np.float64)), like.quant, x.name)
        if x.name not in self._free_names:
            return made
        self._free_names.remove(x.name)
        return replace(made, name=x.name)


def mixes_widths(node: Node) -> bool:
    """Whether, with mixing, it computes in the width of its operands whatever that of its result."""
    return isinstance(node.op, _MIXERS)


def _is_computed_float(x: Node) -> bool:
    """In the graph being made, only a layer that stays in floats gives such a tensor."""
    return x.dtype.is_float and not x.is_constant
