"""Gives every input of an ONNX model a static type."""

import shlex
from collections.abc import Mapping

import onnx

from npuc.errors import InputError, suggest
from npuc.formats.onnx.tensors import DTYPES, type_name
from npuc.ir import DType, Shape, TensorType

# A fixed size, or the symbol of an unknown one. The symbol is empty if the model gives it no name.
Size = int | str

_ANONYMOUS = ("", "?", "None", "-1")


def input_types(graph: onnx.GraphProto, given: Mapping[str, Shape]) -> dict[str, TensorType]:
    """In the model's order. Old exporters list the weights as inputs too: those are left out."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value for value in graph.input if value.name not in weights}
    if not inputs:
        raise InputError("The model has no inputs. Export it again with its inputs declared.")
    dtypes = {name: _dtype(value) for name, value in inputs.items()}
    declared = {name: declared_sizes(value) for name, value in inputs.items()}
    for name, shape in given.items():
        if name not in inputs:
            raise InputError(f"--input-shape names '{name}', which is not an input. {suggest(name, inputs)}")
        _check_given(name, shape, declared[name])
    shapes = _resolve(declared, given)
    return {name: TensorType(dtypes[name], shapes[name]) for name in inputs}


def _dtype(value: onnx.ValueInfoProto) -> DType:
    code = value.type.tensor_type.elem_type
    if code not in DTYPES:
        kind = f"of type {type_name(code)}" if value.type.HasField("tensor_type") else "not a tensor"
        raise InputError(f"Input '{value.name}' is {kind}. Export the model with float inputs.")
    return DTYPES[code]


def declared_sizes(value: onnx.ValueInfoProto) -> list[Size] | None:
    """None if even the rank is unknown."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    if any(dim.HasField("dim_value") and dim.dim_value == 0 for dim in dims):
        raise InputError(f"Input '{value.name}' has an axis of length 0. Export the model with real sizes.")
    return [
        dim.dim_value if dim.dim_value > 0 else "" if dim.dim_param in _ANONYMOUS else dim.dim_param
        for dim in dims
    ]


def _check_given(name: str, shape: Shape, declared: list[Size] | None) -> None:
    option = f"--input-shape {shlex.quote(name)}={','.join(map(str, shape))}"
    if min(shape, default=1) < 1:
        raise InputError(f"{option} has a size below 1.")
    if declared is not None and (
        len(shape) != len(declared)
        or any(isinstance(size, int) and size != wanted for size, wanted in zip(declared, shape, strict=True))
    ):
        raise InputError(
            f"{option} does not fit the model, where '{name}' is [{_spelt(declared)}]. "
            "Give every axis, and keep the sizes that the model fixes."
        )


def _resolve(declared: Mapping[str, list[Size] | None], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """A symbol has one size in all inputs. One that leads a shape is the batch, and is 1 unless given."""
    symbols = {sizes[0]: 1 for sizes in declared.values() if sizes}
    for name, shape in given.items():
        symbols.update(zip(declared[name] or (), shape, strict=False))
    shapes, missing = dict(given), []
    for name, sizes in declared.items():
        if name in given:
            continue
        known = [_size(size, axis, symbols) for axis, size in enumerate(sizes or ())]
        shapes[name] = tuple(size for size in known if isinstance(size, int))
        if sizes is None or len(shapes[name]) < len(sizes):
            words = [shlex.quote(size) if size and isinstance(size, str) else size for size in known]
            missing.append(f"--input-shape {shlex.quote(name)}={_spelt(words) or '?,?,...'}")
    if missing:
        raise InputError(
            f"The model leaves input sizes open. Pass {' '.join(missing)} with a number for each unknown."
        )
    return shapes


def _size(size: Size, axis: int, symbols: Mapping[Size, int]) -> Size:
    if size == "":
        return size if axis else 1
    return size if isinstance(size, int) else symbols.get(size, size)


def _spelt(sizes: list[Size]) -> str:
    return ",".join(str(size or "?") for size in sizes)
