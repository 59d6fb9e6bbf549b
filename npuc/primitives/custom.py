"""A call of the user's own C function. docs/guide/custom-operators.md describes what it is given."""

import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from npuc.errors import InputError
from npuc.ir import Array, DType, Shape, TensorType, require
from npuc.primitives.base import Primitive
from npuc.primitives.movement import View

# The C kernel lists them on its stack.
MAX_TENSORS, MAX_ATTRIBUTES = 8, 16


@dataclass(frozen=True)
class Attribute:
    """Here and in `Custom`, each character of a string stands for one byte."""

    name: str
    ints: tuple[int, ...] = ()
    floats: tuple[float, ...] = ()
    text: str = ""


@dataclass(frozen=True)
class Custom(Primitive):
    """A node is one tensor, so the result is one row that holds the bits of every float32 output in turn."""

    name, code = "prim.custom", 60

    operator: str
    shapes: tuple[Shape, ...]
    attributes: tuple[Attribute, ...] = ()
    options: str = ""
    # Computes it on this computer. No file can hold this, so what has been read from one cannot run yet.
    host: Callable[..., Array] | None = field(default=None, compare=False, repr=False)

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        for what, count in (("inputs", len(inputs)), ("outputs", len(self.shapes))):
            require(0 < count <= MAX_TENSORS, f"it has {count} {what}, but may have 1 to {MAX_TENSORS}")
        require(len(self.attributes) <= MAX_ATTRIBUTES, f"it has more than {MAX_ATTRIBUTES} attributes")
        for index, x in enumerate(inputs):
            require(x.dtype is DType.FLOAT32, f"input {index} is {x.dtype}, but custom C takes only floats")
        require(all(size > 0 for shape in self.shapes for size in shape), "it has an empty output")
        return TensorType(DType.INT32, (1, sum(map(math.prod, self.shapes))))

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        if self.host is None:
            option = f"--custom {shlex.quote(self.operator)}=FILE.c"
            raise InputError(f"The custom operator needs its C source. Give {option}.")
        return self.host(self, [np.asarray(x, np.float32) for x in inputs])

    def split(self, row: Array) -> list[Array]:
        """The outputs that a result holds."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        parts = np.split(row.view(np.float32).ravel(), ends[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


@dataclass(frozen=True)
class FloatView(View):
    """The bits of an int32 tensor, as float32."""

    name = "prim.float_view"

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        require(inputs[0].dtype is DType.INT32, f"it takes int32, not {inputs[0].dtype}")
        return TensorType(DType.FLOAT32, super().infer(inputs).shape)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return np.ascontiguousarray(super().evaluate(inputs)).view(np.float32)
