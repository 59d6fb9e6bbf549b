"""From a .tflite file to a graph."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType

import numpy as np

from npuc.errors import InputError
from npuc.formats.custom import HINT, NO_OPERATORS, CustomOperators
from npuc.formats.selection import Dataflow, cut_hint
from npuc.formats.sharing import SharingBuilder
from npuc.formats.tflite import npu
from npuc.formats.tflite.call import Call, Reader
from npuc.formats.tflite.control import Control
from npuc.formats.tflite.custom import read_custom
from npuc.formats.tflite.families import READERS
from npuc.formats.tflite.families.fourier import without_complex_tensors
from npuc.formats.tflite.families.signal import CAST_READERS, with_signed_bits
from npuc.formats.tflite.families.unknown import PASS_THROUGH, is_fully_quantized
from npuc.formats.tflite.inputs import static_shapes
from npuc.formats.tflite.source import (
    LEAST_SCALE,
    MainSubgraph,
    Operation,
    Subgraph,
    Tensor,
    Unsupported,
    damaged,
    parse,
)
from npuc.formats.tflite.variables import Variables, stored_as_read
from npuc.formats.weight_count import WeightCount
from npuc.ir import (
    Builder,
    Graph,
    IllFormed,
    Interface,
    Node,
    Port,
    Quant,
    Shape,
    TensorType,
    require,
    verify,
)
from npuc.ir.unrolling import Unrolling
from npuc.ops import Placed, Slice, reinterpret, reshape
from npuc.ops.composed.looping import UNROLLED, Loops
from npuc.ops.npu import needed_with_calls
from npuc.passes.integer_weights import restore_grids

# Builds what a custom operator stands for, from its operands.
StandIn = Callable[[Builder, list[Node]], Sequence[Node]]


def read_tflite(
    content: bytes,
    input_shapes: Mapping[str, Shape],
    custom: CustomOperators = NO_OPERATORS,
    loops: Loops = UNROLLED,
) -> Graph:
    """The float or quantized graph. `input_shapes` fixes the sizes that the file leaves open."""
    source = with_signed_bits(parse(content))
    if any(operation.kind == npu.ETHOS_U for operation in source.operations):
        raise InputError(
            "This model is already compiled for an Ethos-U: it holds 'ethos-u' operators. "
            "Give the model from which it was compiled."
        )
    readers = {code: Reader(partial(read_custom, operator)) for code, operator in custom.items()}
    translation = _Translation(source, readers | _passed_through(source, custom), offsets={}, loops=loops)
    return stored_as_read(restore_grids(translation.graph(input_shapes), translation.grids))


def _passed_through(source: MainSubgraph, supplied: Collection[str]) -> dict[str, Reader]:
    """Beside an operator in C, which is calibrated, none can be."""
    can_pass = is_fully_quantized(source) and not supplied
    return dict.fromkeys(unknown_codes(source), PASS_THROUGH) if can_pass else {}


def unknown_codes(source: MainSubgraph) -> set[str]:
    return {x.kind for x in source.operations if x.is_custom and x.kind not in READERS}


def _grids(source: Subgraph) -> dict[str, list[TensorType]]:
    """For each operator, the encodings of the constants that it reads, directly or dequantized."""
    stored = {x: x for x in source.tensors if x.is_constant and x.quant and x.element in ("int8", "uint8")}
    for operation in source.operations:
        if operation.kind == "DEQUANTIZE" and (x := operation.inputs[0]) in stored:
            stored[operation.outputs[0]] = stored[x]
    return {op.label: [stored[x].type for x in op.inputs if x in stored] for op in source.operations}


def read_placed(content: bytes, stand_ins: Mapping[str, StandIn] = MappingProxyType({})) -> Placed:
    """A file that may hold `ethos-u` operators. `stand_ins` reads other custom operators, by their code."""
    source = npu.without_unfinished_results(with_signed_bits(parse(content)))
    offsets = npu.arena_offsets(source)
    custom = dict.fromkeys(unknown_codes(source), PASS_THROUGH)
    custom |= {code: Reader(partial(_stand_in, build)) for code, build in stand_ins.items()}
    custom[npu.ETHOS_U] = Reader(partial(npu.ethos_u, offsets))
    translation = _Translation(source, custom, offsets)
    # The memory plan was made for the shapes as they are stored.
    graph = translation.graph({tensor.name: tensor.shape for tensor in source.inputs})
    return Placed(graph, {node: offset for node, offset in translation.placed.items() if node in graph.users})


def _stand_in(build: StandIn, call: Call) -> Sequence[Node]:
    return build(call.b, call.inputs)


class _Translation:
    """Reads the operators in order. It carries on past those that it refuses, so as to list them all."""

    def __init__(
        self,
        source: MainSubgraph,
        custom: Mapping[str, Reader],
        offsets: Mapping[Tensor, int],
        loops: Loops = UNROLLED,
    ) -> None:
        source = without_complex_tensors(source)
        self.source, self.custom, self.offsets, self.loops = source, custom, offsets, loops
        builder = SharingBuilder if source.callees else Builder
        self.b = builder(tensor.name for operation in source.operations for tensor in operation.outputs)
        # The computed tensors of the subgraph that is being read.
        self.values: dict[Tensor, Node] = {}
        self.constants: dict[Tensor, Node] = {}
        # What operators made of constant operands, which the steps of a loop then share.
        self.folded: dict[tuple[object, ...], Sequence[Node]] = {}
        self.weights = WeightCount()
        self.grids = _grids(source)
        self.variables, self.unrolling = Variables(self.b, source), Unrolling()
        self.placed: dict[Node, int] = {}
        # For each thing refused, the source nodes that use it.
        self.refused: dict[str, list[str]] = defaultdict(list)
        control = Control(source, self._run, self.variables, self.unrolling, self.refused)
        self.structural = self.variables.readers | control.readers | CAST_READERS
        self.is_resized = False

    def graph(self, input_shapes: Mapping[str, Shape]) -> Graph:
        try:
            self._read_inputs(input_shapes)
            for operation in self.source.operations:
                self._read_or_refuse(operation)
            if self.refused:
                raise _refusal(self.refused, self.source)
            return self._finish()
        except Unsupported as error:
            raise InputError(f"The model's inputs or outputs are {error}. Use float32 or integers.") from None
        except IllFormed as error:
            if self.is_resized:
                raise InputError(f"The input shapes do not suit {error}. Check --input-shape.") from None
            raise damaged(error) from None

    def _read_inputs(self, input_shapes: Mapping[str, Shape]) -> None:
        shapes = static_shapes(self.source.inputs, input_shapes)
        for tensor, shape in zip(self.source.inputs, shapes, strict=True):
            self._bind(tensor, self.b.input(tensor.name, _activation_type(tensor).reshaped(shape)))
            self.is_resized |= shape != tensor.shape

    def _run(self, index: int, arguments: Sequence[Node], prefix: str) -> list[Node]:
        graph, outer = self.source.callee(index), self.values
        require(len(arguments) == len(graph.inputs), f"subgraph {index} has {len(graph.inputs)} inputs")
        for tensor, node in zip(graph.inputs, arguments, strict=True):
            if tensor.element != "resource" and not node.type.encodes_like(tensor.type):
                raise Unsupported(f"a subgraph that takes {tensor.type}, but is given {node.type}")
        self.unrolling.spend(len(graph.operations))
        self.grids |= {prefix + label: grids for label, grids in _grids(graph).items() if grids}
        self.values = dict(zip(graph.inputs, arguments, strict=True))
        try:
            for operation in graph.operations:
                self._read_or_refuse(replace(operation, prefix=prefix))
            require(not self.refused, "its results are unknown")
            return [self._value(tensor) for tensor in graph.outputs]
        finally:
            self.values = outer

    def _read_or_refuse(self, operation: Operation) -> None:
        kind = f"custom operator {operation.kind}" if operation.is_custom else operation.kind
        own = self.custom if operation.is_custom else self.structural
        reader = own.get(operation.kind) or READERS.get(operation.kind)
        try:
            if reader is not None:
                return self._read(operation, reader)
            self.refused[kind].append(operation.label)
        except Unsupported as error:
            self.refused[f"{kind} with {error}"].append(operation.label)
        except (IllFormed, ValueError, MemoryError) as error:
            # After a refusal, shapes are only the file's word, and may be the cause.
            if not self.refused:
                raise IllFormed(f"{kind} '{operation.label}': {error}") from None
        return None

    def _read(self, operation: Operation, reader: Reader) -> None:
        is_structural = operation.kind in self.structural
        gives_nothing = operation.kind in ("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "WHILE", npu.ETHOS_U)
        require(operation.outputs or gives_nothing, "it has no result")
        self.b.reserve(operation.prefix + tensor.name for tensor in operation.outputs)
        self.b.focus(operation.label, [operation.label])
        options = _options(operation, reader)
        call = Call(self.b, operation, self._operands(operation), options, self._state, self.loops)
        first_new = len(self.b.nodes)
        key = (operation.outputs, *call.operands)
        results = self.folded.get(key) or self._results(call, reader)
        if (
            results
            and not is_structural
            and all(x is None or x.is_constant for x in (*call.operands, *results))
        ):
            if key not in self.folded:
                self.weights.count((x.array for x in results), [x.array for x in call.operands if x])
            self.folded[key] = results
        require(len(results) == len(operation.outputs), f"it has to have {len(results)} results")
        for tensor, node in zip(operation.outputs, results, strict=True):
            if tensor.element != "resource":
                node = self._as_vela_declares(tensor, node)
                self._check_result(tensor, node, has_shape=not (is_structural or operation.prefix))
                # Only a kernel that copies has another scale here than the file declares.
                node = reinterpret(self.b, node, tensor.type.quant)
            name, apart = operation.prefix + tensor.name, self._apart(tensor, node)
            self._bind(tensor, apart if is_structural else self._named(name, apart, first_new))

    def _state(self, tensor: Tensor, type: TensorType) -> Node:
        return self.variables.read(tensor, f"{tensor.name}/state", type)

    def _results(self, call: Call, reader: Reader) -> Sequence[Node]:
        made = reader.read(call)
        call.refuse_unheeded(reader.harmless)
        for tensor, value in call.assigned.items():
            self.variables.assign(tensor, value)
        return [made] if isinstance(made, Node) else made

    def _operands(self, operation: Operation) -> list[Node | None]:
        skipped = range(npu.OWN_OPERANDS if operation.kind == npu.ETHOS_U else 0)
        return [
            None if tensor is None or index in skipped else self._operand(tensor, operation)
            for index, tensor in enumerate(operation.inputs)
        ]

    def _operand(self, tensor: Tensor, operation: Operation) -> Node:
        """Converters give the scale 0 to plain integers, but also to quantized constants that are all 0."""
        is_data = any(x.quant and x.element == tensor.element for x in operation.outputs)
        if tensor.has_scale_of_0 and tensor.is_constant and is_data:
            return self.b.constant(np.zeros_like(tensor.array), Quant.of(LEAST_SCALE))
        return self._value(tensor)

    def _value(self, tensor: Tensor) -> Node:
        if tensor in self.values:
            return self.values[tensor]
        if tensor.is_variable:
            value = self.variables.read(self._home(tensor), tensor.name, _activation_type(tensor))
            self._place(tensor, value)
            return value
        if not tensor.is_constant:
            require(self.refused, f"'{tensor.name}' is read before it is computed")
            return Node(tensor.name, tensor.type)
        if tensor not in self.constants:
            self.constants[tensor] = self.b.constant(tensor.array, tensor.type.quant, tensor.name)
            self.weights.count([self.constants[tensor].array])
        return self.constants[tensor]

    def _as_vela_declares(self, tensor: Tensor, node: Node) -> Node:
        """Vela drops a RESHAPE beside an elementwise operator on the CPU, which only counts elements."""
        is_reshaped = (
            npu.ETHOS_U in self.custom and tensor.shape and math.prod(tensor.shape) == node.type.size
        )
        return reshape(self.b, node, tensor.shape) if is_reshaped else node

    def _check_result(self, tensor: Tensor, node: Node, *, has_shape: bool) -> None:
        """In and after a loop, one tensor may have many shapes."""
        declared = tensor.type if node.is_constant else _activation_type(tensor)
        require(
            tensor not in self.values and tensor not in self.constants, f"'{tensor.name}' is computed twice"
        )
        require(node.dtype is declared.dtype, f"its result is declared {declared}, but is {node.type}")
        if node.type.quant != declared.quant and node.type.quant and node.type.quant.axis is not None:
            raise Unsupported("an operand with a scale for each channel")
        # Converters leave a shape empty, or mark it, when they could not work it out.
        is_known = has_shape and tensor.shape and min(tensor.signature) >= 0 and not self.is_resized
        fits = not is_known or node.shape == tensor.shape
        require(fits, f"its result is declared {declared}, but is {node.type}")

    def _apart(self, tensor: Tensor, node: Node) -> Node:
        """An operator that changes nothing still has to copy, if its result lies at another offset."""
        if tensor not in self.offsets or self.placed.get(node) in (None, self.offsets[tensor]):
            return node
        return self.b.add(Slice((0,) * node.rank, (1,) * node.rank, node.shape), node)

    def _named(self, name: str, node: Node, first_new: int) -> Node:
        """A result that the operator has just made takes the name of its tensor, unless it is in use."""
        new = self.b.nodes[first_new:]
        if node not in new or self.variables.holds(node) or any(node in later.inputs for later in new):
            return node
        index = self.b.nodes.index(node, first_new)
        self.b.nodes[index] = replace(node, name=name)
        return self.b.nodes[index]

    def _bind(self, tensor: Tensor, node: Node) -> None:
        if tensor.is_variable and tensor not in self.source.inputs:
            self.variables.assign(self._home(tensor), node)
        else:
            self.values[tensor] = node
        self._place(tensor, node)

    def _place(self, tensor: Tensor, node: Node) -> None:
        if tensor in self.offsets and not node.is_constant:
            self.placed[node] = self.offsets[tensor]

    def _home(self, variable: Tensor) -> Hashable:
        """Vela makes a tensor for each value that a variable takes, all at one offset."""
        return self.offsets.get(variable, variable)

    def _finish(self) -> Graph:
        outputs = [self._value(tensor) for tensor in self.source.outputs]
        interface = Interface(
            self._ports(self.source.inputs) + self.variables.ports(),
            self._ports(self.source.outputs) + self.variables.ports("/next"),
        )
        states = self.variables.states(len(self.source.inputs), len(outputs))
        outputs += self.variables.results
        self.b.nodes = list(needed_with_calls(self.b.nodes, outputs))
        graph = self.b.finish(outputs, interface, states)
        verify(graph)
        return graph

    def _ports(self, tensors: Sequence[Tensor]) -> tuple[Port, ...]:
        return tuple(Port(tensor.name, self._value(tensor).type) for tensor in tensors)


def _activation_type(tensor: Tensor) -> TensorType:
    type = tensor.type
    if type.dtype != tensor.element:
        raise Unsupported(f"tensors of {tensor.element}")
    if type.quant and type.quant.axis is not None:
        raise Unsupported("tensors with a scale for each channel")
    return type


def _options(operation: Operation, reader: Reader) -> object:
    """Options that the file leaves out have the schema's defaults."""
    if reader.options is None:
        return operation.options
    options = operation.options or reader.options()
    require(isinstance(options, reader.options), "it has the options of another operator")
    return options


def _refusal(refused: Mapping[str, Sequence[str]], source: MainSubgraph) -> InputError:
    labels = [label for each in refused.values() for label in each]
    flow = [
        Dataflow(
            [x.name for x in operation.inputs if x],
            [x.name for x in operation.outputs],
            any(
                x == operation.label or x.startswith((f"{operation.label}/", f"{operation.label}["))
                for x in labels
            ),
        )
        for operation in source.operations
        if operation.kind != "SHAPE"
    ]
    hint = cut_hint(flow, [x.name for x in source.inputs], [x.name for x in source.outputs])
    lines = [f"  {what}: {', '.join(map(repr, labels))}" for what, labels in refused.items()]
    return InputError(
        "\n".join(["The model has operators that npuc cannot read:", *lines])
        + f"\nReplace them, or export the model without them.{hint}"
        + f"\n{HINT}" * any(what.startswith("custom operator") for what in refused)
    )
