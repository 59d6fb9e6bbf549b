"""What the reader of one operator is given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuc.formats.tflite.micro_faults import skipped_activation
from npuc.formats.tflite.source import Operation, Tensor, Unsupported, enum_name
from npuc.ir import Array, Builder, DType, Node, Quant, Shape, TensorType, require
from npuc.limits import require_tensor
from npuc.ops import RELU, RELU6, UNBOUNDED, Bounds, Operator, Scaling, reinterpret
from npuc.ops.composed.looping import UNROLLED, Loops

ACTIVATIONS = {
    "NONE": UNBOUNDED,
    "RELU": RELU,
    "RELU6": RELU6,
    "RELU_N1_TO_1": Bounds(-1.0, 1.0),
}
# As 1/255 is to 1/256.
_NEAR = 0.005


class Call:
    """One operator of the file, with its operands as nodes. It notes which options have been looked at."""

    def __init__(
        self,
        b: Builder,
        operation: Operation,
        operands: Sequence[Node | None],
        options: Any,
        state: Callable[[Tensor, TensorType], Node],
        loops: Loops = UNROLLED,
    ) -> None:
        self.b, self.loops = b, loops
        # The value of something that a kernel keeps from its last call, by the tensor that shows it.
        self.state = state
        self.operation = operation
        self.operands = operands
        self._options = options
        self._heeded: set[str] = set()
        # The next value of each variable tensor that the operator writes.
        self.assigned: dict[Tensor, Node] = {}

    def optional(self, index: int) -> Node | None:
        return self.operands[index] if index < len(self.operands) else None

    def input(self, index: int = 0) -> Node:
        operand = self.optional(index)
        require(operand is not None, f"operand {index} is missing")
        assert operand is not None
        return operand

    @property
    def inputs(self) -> list[Node]:
        return [self.input(index) for index in range(len(self.operands))]

    def copied(self, x: Node) -> Node:
        """An operand as a kernel takes it that works on the stored numbers, whatever their scale."""
        is_alike = x.dtype is self.result.dtype and not (x.type.quant and x.type.quant.axis is not None)
        return reinterpret(self.b, x, self.result.quant) if is_alike else x

    def with_some_scale(self, x: Node) -> Node:
        """For a kernel that needs no scale, and rounds plain 8 or 16-bit integers like quantized ones."""
        is_plain = x.dtype in (DType.INT8, DType.INT16) and not x.type.quant
        return reinterpret(self.b, x, Quant.of(1)) if is_plain else x

    def constant(self, index: int, role: str) -> Node:
        if not self.input(index).is_constant:
            raise Unsupported(f"{role} computed at run time")
        return self.input(index)

    def integers(self, index: int, role: str) -> Shape:
        operand = self.constant(index, role)
        require(operand.array.dtype.kind == "i", f"{role} cannot be {operand.dtype}")
        return tuple(operand.array.ravel().tolist())

    def integer(self, index: int, role: str) -> int:
        values = self.integers(index, role)
        require(len(values) == 1, f"{role} has to be one number, but is {list(values)}")
        return values[0]

    @property
    def result(self) -> TensorType:
        """The element type and scale of the first result. Its shape may be out of date."""
        return self.operation.outputs[0].type

    def result_in_steps_of_kernel(self) -> TensorType:
        """For a kernel whose steps are a fixed power of two, which the declared scale only has to be near."""
        result = self.result
        step = 2.0 ** round(math.log2(abs(result.scale)))
        is_near = result.quant and math.isclose(result.scale, step, rel_tol=_NEAR)
        return replace(result, quant=Quant.of(step, result.zero_point)) if is_near else result

    def option(self, name: str) -> Any:
        self._heeded.add(name)
        return getattr(self._options, name)

    @property
    def bounds(self) -> Bounds:
        """The fused activation."""
        name = enum_name(schema.ActivationFunctionType, self.option("fusedActivationFunction"))
        if skipped_activation(self.operation):
            return UNBOUNDED
        if name not in ACTIVATIONS:
            raise Unsupported(f"fusedActivationFunction = {name}")
        return ACTIVATIONS[name]

    def refuse_unheeded(self, harmless: Sequence[str]) -> None:
        """An option that the reader never asked for has to have its default value."""
        if self._options is None:
            return
        for name, default in vars(type(self._options)()).items():
            value = getattr(self._options, name)
            if name not in (*self._heeded, *harmless) and not np.array_equal(value, default):
                raise Unsupported(f"{name} = {value}")

    def add(self, op: Operator, *inputs: Node) -> Node:
        """The operator, in the result's encoding. On plain constants it is computed here and now."""
        if all(x.is_constant and x.type.quant is None for x in inputs) and self.result.quant is None:
            require_tensor(op.infer([x.type for x in inputs]).shape, f"The constant '{self.operation.label}'")
            return self.folded(op.evaluate([x.array for x in inputs]))
        return self.b.add(op, *inputs, like=self.result if op.scaling is Scaling.OWN else None)

    def assign(self, index: int, value: Node) -> None:
        """Stores a value of the same type in the variable tensor that is operand `index`."""
        tensor = self.operation.inputs[index]
        if tensor is None or not tensor.is_variable:
            raise Unsupported(f"a state (operand {index}) that is not a variable tensor")
        self.assigned[tensor] = value

    def folded(self, values: Array) -> Node:
        return self.b.constant(self.result.quantize(values), self.result.quant)


@dataclass(frozen=True)
class Reader:
    """One row of the table of builtins."""

    read: Callable[[Call], Node | Sequence[Node]]
    # The schema's class for its options.
    options: type | None = None
    # Options that only repeat what the tensors say, or choose between kernels with the same meaning.
    harmless: tuple[str, ...] = ()


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return axis % rank
