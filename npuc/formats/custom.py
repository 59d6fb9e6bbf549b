"""What the readers and the references know of a custom operator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from npuc.ir import Array, Builder, Node, Shape, TensorType, require
from npuc.ops.custom import CustomCall
from npuc.ops.results import result
from npuc.primitives.custom import Attribute, Custom

HINT = "Or supply one in C, under custom_operators in the config: see docs/guide/custom-operators.md."


@dataclass(frozen=True)
class CustomOperator:
    name: str
    function: str
    sha256: str
    # For each output its shape, or the position of the input whose shape it has.
    outputs: tuple[Shape | int, ...]
    host: Callable[..., Array]

    def call(self, inputs: Sequence[Shape], attributes: Sequence[Attribute], options: bytes = b"") -> Custom:
        for index in (x for x in self.outputs if isinstance(x, int)):
            require(
                index < len(inputs), f"custom_operators makes an output like input {index}, which it lacks"
            )
        shapes = tuple(inputs[x] if isinstance(x, int) else x for x in self.outputs)
        return Custom(self.name, shapes, tuple(attributes), options.decode("latin-1"), self.host)

    def read(
        self, b: Builder, call: Custom, inputs: Sequence[Node], encodings: Sequence[TensorType | None]
    ) -> Iterator[Node]:
        """A node for each output. `encodings` holds the types of those that the model has quantized."""
        require(
            not all(x.is_constant for x in inputs), "a custom operator needs an input that is not constant"
        )
        made = b.add(CustomCall(call, self.function, self.sha256), *inputs)
        for index, like in enumerate(encodings):
            yield result(b, made, index, like)


# By the name that the model gives them.
CustomOperators = Mapping[str, CustomOperator]
NO_OPERATORS: CustomOperators = MappingProxyType({})


def require_shapes(call: Custom, declared: Sequence[Sequence[int | None] | None]) -> None:
    """`declared` holds what the model says of each output: None for an open size or an unknown rank."""
    count = len(call.shapes)
    require(count == len(declared), f"it has {len(declared)} outputs, but custom_operators lists {count}")
    for index, (shape, sizes) in enumerate(zip(call.shapes, declared, strict=True)):
        if sizes is not None:
            fits = len(sizes) == len(shape) and all(s in (None, n) for s, n in zip(sizes, shape, strict=True))
            spelt = ", ".join(str(size or "?") for size in sizes)
            require(fits, f"its output {index} is [{spelt}], but custom_operators makes it {list(shape)}")


def attribute(name: str, value: object) -> Attribute:
    """From text, a number, or any array of numbers."""
    spelt = name.encode().decode("latin-1")
    if isinstance(value, str | bytes):
        return Attribute(spelt, text=(value.encode() if isinstance(value, str) else value).decode("latin-1"))
    try:
        array = np.ravel(np.asarray(value))
    except ValueError:
        array = np.array([None])
    require(array.dtype.kind in "biuf", f"attribute '{name}' is not text, a number or a list of numbers")
    if array.dtype.kind == "f":
        return Attribute(spelt, floats=tuple(array.astype(np.float32).tolist()))
    require(np.array_equal(ints := array.astype(np.int32), array), f"attribute '{name}' exceeds 32 bits")
    return Attribute(spelt, ints=tuple(ints.tolist()))
