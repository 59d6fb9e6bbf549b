"""Branches and loops that data decides, and long loops that would take too much flash if unrolled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Annotated, TypeVar

import numpy as np

from npuc.ir import Array, DType, Graph, Node, State, TensorType, require
from npuc.ir.regions import Enter, NoAttribute, RegionOp
from npuc.limits import MAX_STEPS
from npuc.ops.base import Operator, operator
from npuc.ops.batch import Batch
from npuc.ops.npu import Placed
from npuc.primitives.control import passed_limit

T = TypeVar("T")

COUNTER = TensorType(DType.INT32, ())


@dataclass(frozen=True)
class ControlFlow(RegionOp, Operator):
    """Its first operand is a condition. Each operand has the very type of the input that takes it."""

    no_reverse = "which operators run depends on data"

    # The code of each region, once that is generated. Without it, the regions run on the CPU.
    placed: Annotated[tuple[Placed, ...], NoAttribute] = field(default=(), kw_only=True, compare=False)

    def result_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        parameters = self.parameters()
        require(len(inputs) == len(parameters), f"{self.name} takes {len(parameters)} operands")
        require(inputs[0].dtype is DType.BOOL and inputs[0].size == 1, f"{inputs[0]} is not one condition")
        for x, given in zip(parameters, inputs, strict=True):
            require(x is None or x.type == given, f"a region takes {x and x.type}, but is given {given}")
        return tuple(x.type for x in self.regions[0].outputs)

    def batched(self, b: Batch, node: Node) -> Node:
        return b.one_by_one(node)

    def multiply_adds(self, node: Node) -> int:
        """At most."""
        return max(sum(operator(x).multiply_adds(x) for x in region.nodes) for region in self.regions)


@dataclass(frozen=True)
class Branch(ControlFlow):
    """Runs its first region if the condition holds, and otherwise its second.

    Operands: the condition, the inputs of the first region, and those of the second.
    """

    name = "branch"

    def parameters(self) -> Sequence[Node | None]:
        require(len(self.regions) == 2, "a branch has two regions")
        return [None, *self.regions[0].inputs, *self.regions[1].inputs]

    def result_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        types, others = super().result_types(inputs), tuple(x.type for x in self.regions[1].outputs)
        spelt = (", ".join(map(str, side)) for side in (types, others))
        require(types == others, "one side gives {}, and the other {}, but shapes are static".format(*spelt))
        return types

    def arguments(self, operands: Sequence[T], index: int) -> Sequence[T]:
        """Those of the region with this index."""
        end = 1 + len(self.regions[0].inputs)
        return operands[end:] if index else operands[1:end]

    def execute(self, inputs: Sequence[Array], enter: Enter) -> Sequence[Array]:
        taken = 0 if inputs[0].item() else 1
        return enter(taken, self.arguments(inputs, taken))


@dataclass(frozen=True)
class Loop(ControlFlow):
    """Runs its region while the condition holds. Its operands are carried from step to step, as states.

    The region takes the number of the step and the carried values, and gives their next values. What it only
    reads, it gives back as it is. The loop's results are the last values.
    """

    name = "loop"

    limit: int
    # Whether the limit is the model's own count of steps. If not, another step after it is an error.
    ends_at_limit: bool

    def parameters(self) -> Sequence[Node | None]:
        require(len(self.regions) == 1, "a loop has one region")
        return self.regions[0].inputs[1:]

    def result_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        types, (body,) = super().result_types(inputs), self.regions
        require(0 < self.limit <= MAX_STEPS, f"a loop takes 1 to {MAX_STEPS} steps, not {self.limit}")
        carries = body.inputs[0].type == COUNTER and body.states == carried_states(len(inputs))
        require(carries and types == tuple(inputs), "what it carries changes its type, but shapes are static")
        return types

    def execute(self, inputs: Sequence[Array], enter: Enter) -> Sequence[Array]:
        for step in count():
            if not inputs[0].item() or (step == self.limit and self.ends_at_limit):
                break
            if step == self.limit:
                raise passed_limit(self.limit)
            inputs = enter(0, [np.array(step, np.int32), *inputs])
        return inputs

    def multiply_adds(self, node: Node) -> int:
        return self.limit * super().multiply_adds(node)


def carried_states(count: int) -> tuple[State, ...]:
    """Those of a loop's region."""
    return tuple(State(index + 1, index) for index in range(count))


def is_passed_on(body: Graph, index: int) -> bool:
    """Whether a loop's region gives this carried value back as it is."""
    return body.outputs[index] is body.inputs[index + 1]


def is_counted(node: Node) -> bool:
    """Whether it is a loop that always takes `limit` steps."""
    if not isinstance(op := node.op, Loop) or not op.ends_at_limit:
        return False
    return node.inputs[0].is_constant and bool(node.inputs[0].array.item()) and is_passed_on(op.regions[0], 0)
