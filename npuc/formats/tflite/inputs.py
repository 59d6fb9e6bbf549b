"""Fixing the sizes that a model's inputs leave open."""

import shlex
from collections.abc import Mapping, Sequence

from npuc.errors import InputError, suggest
from npuc.formats.tflite.source import Tensor
from npuc.ir import Shape


def static_shapes(inputs: Sequence[Tensor], given: Mapping[str, Shape]) -> list[Shape]:
    names = [tensor.name for tensor in inputs]
    for name in given:
        if name not in names:
            raise InputError(f"--input-shape names '{name}', which is not an input. {suggest(name, names)}")
    return [_checked(x, tuple(given[x.name])) if x.name in given else _default(x) for x in inputs]


def _default(tensor: Tensor) -> Shape:
    """A batch of any size becomes 1."""
    if any(size < 0 for size in tensor.signature[1:]):
        raise InputError(f"Input '{tensor.name}' has sizes that the model leaves open. {_remedy(tensor)}")
    return tuple(1 if size < 0 else size for size in tensor.signature)


def _checked(tensor: Tensor, shape: Shape) -> Shape:
    fits = len(shape) == len(tensor.signature) and all(
        size > 0 and (fixed < 0 or size == fixed) for size, fixed in zip(shape, tensor.signature, strict=True)
    )
    if not fits:
        raise InputError(f"Input '{tensor.name}' cannot have the shape {list(shape)}. {_remedy(tensor)}")
    return shape


def _remedy(tensor: Tensor) -> str:
    sizes = [str(size) if size >= 0 else "?" if axis else "1" for axis, size in enumerate(tensor.signature)]
    blanks = ", with a number for each ?" if "?" in sizes else ""
    return f"Pass --input-shape {shlex.quote(tensor.name)}={','.join(sizes)}{blanks}."
