"""What a model's input accepts, and the rules that fit stored data to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npuc.errors import InputError
from npuc.ir import Shape
from npuc.ir.frame import Frame


@dataclass(frozen=True)
class InputSpec:
    """One input of the source model."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    channels_first: bool | None = None
    """The layout that the compiler tracked, or None if it is unknown."""
    quantized: bool = False
    """The input is a quantized tensor. Float samples are then real values, for the caller to quantize."""
    optional: bool = False
    """The input is a state, which data may leave out."""
    masks: bool = False
    """Only softmaxes read the input, so minus infinity hides a score and is no fault."""
    frame: Frame | None = None
    """The input has stages, so its data is such frames."""

    @property
    def is_integer(self) -> bool:
        return np.dtype(self.dtype).kind in "iub"

    @property
    def unbatched_shape(self) -> Shape:
        return self.shape[1:] if self.shape[:1] == (1,) else self.shape


def count_samples(shape: Shape, spec: InputSpec, source: str) -> int:
    """How many samples an array holds. Its first axis counts them, unless it is a single sample."""
    sample_shapes = (spec.unbatched_shape, spec.shape)
    if shape and shape[1:] in sample_shapes:
        return shape[0]
    if shape in sample_shapes:
        return 1
    # Axes of length 1 do not change the order of the values.
    if shape and _squeezed(shape[1:]) == _squeezed(spec.shape):
        return shape[0]
    if _squeezed(shape) == _squeezed(spec.shape):
        return 1
    expected = ", ".join(["samples", *map(str, spec.unbatched_shape)])
    raise InputError(
        f"{source} has shape {list(shape)}, but the input '{spec.name}' needs [{expected}]."
        + (f" It has stages, and takes {spec.frame}." if spec.frame else "")
        + _layout_hint(shape, spec.unbatched_shape)
    )


def convert(values: NDArray[Any], spec: InputSpec, source: str) -> NDArray[Any]:
    """One sample as a new array in the input's shape. No value changes, beyond rounding to float32."""
    values = values.reshape(spec.shape)
    if spec.frame and values.dtype.kind not in "iu":
        raise InputError(
            f"{source} is {values.dtype.name}, but the input '{spec.name}' takes {spec.frame}. "
            "Give the camera's bytes as uint8, not values that are already preprocessed."
        )
    if not spec.is_integer or (spec.quantized and values.dtype.kind == "f"):
        return _as_real(_finite_mask(values) if spec.masks else values, source)
    if spec.quantized:
        _check_raw(values, spec, source)
    else:
        _check_whole(values, spec, source)
    return values.astype(spec.dtype, order="C")


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def layout_by_shape(shape: Shape) -> bool | None:
    """Whether an image of this shape is channels-first, if only one end can hold 1 or 3 channels."""
    if len(shape) != 3 and (len(shape) != 4 or shape[0] != 1):
        return None
    first, last = shape[-3] in (1, 3), shape[-1] in (1, 3)
    return None if first == last else first


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _layout_hint(shape: Shape, wanted: Shape) -> str:
    if len(wanted) < 3 or len(shape) - len(wanted) not in (0, 1):
        return ""
    found = shape[-len(wanted) :]
    if (*found[1:], found[0]) == wanted:
        return " The data looks channels-first (NCHW) and the model channels-last (NHWC): transpose the data."
    if (found[-1], *found[:-1]) == wanted:
        return " The data looks channels-last (NHWC) and the model channels-first (NCHW): transpose the data."
    return ""


def _finite_mask(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isneginf(values), np.finfo(np.float32).min, values)


def _as_real(values: NDArray[Any], source: str) -> NDArray[np.float32]:
    _check_finite(values, source)
    with np.errstate(over="ignore"):
        real = values.astype(np.float32, order="C")
    if values.dtype.itemsize > 4 and not np.isfinite(real).all():
        raise InputError(f"{source} holds a value too large for float32.")
    return real


def _check_finite(values: NDArray[Any], source: str) -> None:
    if not np.isfinite(values).all():
        culprit = "NaN" if np.isnan(values).any() else "an infinite value"
        raise InputError(f"{source} holds {culprit}. Repair or remove that sample.")


def _check_raw(values: NDArray[Any], spec: InputSpec, source: str) -> None:
    dtype = np.dtype(spec.dtype)
    if values.dtype.name != dtype.name:
        raise InputError(
            f"{source} is {values.dtype.name}, but the input '{spec.name}' is quantized to {dtype}. "
            f"Give real values as floats, which npuc quantizes, or values already quantized as {dtype}."
        )


def _check_whole(values: NDArray[Any], spec: InputSpec, source: str) -> None:
    dtype = np.dtype(spec.dtype)
    if values.dtype.kind == "f":
        _check_finite(values, source)
        if (values != np.rint(values)).any():
            raise InputError(f"{source} holds fractions, but the input '{spec.name}' is {dtype}.")
    low, high = integer_range(dtype)
    if values.size and not low <= int(values.min()) <= int(values.max()) <= high:
        raise InputError(
            f"{source} spans {values.min()} to {values.max()}, "
            f"but the input '{spec.name}' is {dtype}, which holds {low} to {high}."
        )
