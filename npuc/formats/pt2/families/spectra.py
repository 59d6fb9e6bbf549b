"""Fourier transforms of real signals, their windows, and what takes a spectrum apart."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npuc.formats.pt2.archive import FLOAT32
from npuc.formats.pt2.emitter import ROWS, Emitter, Row, axis_in, row
from npuc.formats.pt2.tensors import Complex, Tensor, Unsupported, View

_REAL = np.dtype(np.float32)
# They do to each part what they do to a real tensor.
_MOVES = {
    *("view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"),
    *("permute", "transpose", "t", "mT", "slice", "narrow", "select", "alias", "detach", "clone"),
}
# A transform is divided by its length to this power. `_fft_r2c` has the position in this table.
_NORMS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}


def on_complex(e: Emitter, kind: str, row: Row, arguments: Mapping[str, Any]) -> Tensor | str:
    """A call that has a complex operand."""
    x = arguments.get("x")
    if not isinstance(x, Complex) or kind not in (*_MOVES, *_PARTS):
        raise Unsupported("complex numbers")
    if kind in _PARTS:
        return _PARTS[kind](e, x)
    e.results = [replace(e.out, code=FLOAT32)]
    real, imaginary = (row(e, **{**arguments, "x": part}) for part in (x.real, x.imaginary))
    return Complex(
        *(Tensor(y if isinstance(y, str) else y.name, e.out.shape, _REAL) for y in (real, imaginary))
    )


def _magnitude(e: Emitter, x: Complex) -> str:
    return e.add("Sqrt", e.add("Add", *(e.add("Mul", y.name, y.name) for y in (x.real, x.imaginary))))


def _joined(e: Emitter, x: Complex) -> str:
    return e.add("Concat", *(e.reshape(y.name, (*x.shape, 1)) for y in (x.real, x.imaginary)), axis=-1)


def _read_only(name: str, e: Emitter) -> View:
    """In PyTorch, a write to it would reach the spectrum."""
    return View(Tensor(name, e.out.shape, _REAL), e.out.shape, lambda same: same, None)


_PARTS: dict[str, Callable[[Emitter, Complex], Tensor | str]] = {
    "abs": _magnitude,
    "real": lambda e, x: _read_only(x.real.name, e),
    "imag": lambda e, x: _read_only(x.imaginary.name, e),
    "view_as_real": lambda e, x: _read_only(_joined(e, x), e),
}
# `on_complex` takes them first, so these get only real tensors, which PyTorch allows `real` alone.
ROWS.update(dict.fromkeys(("real", "imag", "view_as_real"), lambda e, x: x))


def _split(e: Emitter, pairs: str) -> Complex:
    """From ONNX's form, which has the two parts along a last axis."""
    shape = e.out.shape
    return Complex(*(Tensor(e.reshape(e.slice(pairs, -1, i, i + 1), shape), shape, _REAL) for i in range(2)))


@row("stft")
def _stft(
    e: Emitter,
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Complex | str:
    """The exporter has already padded the signal, if its frames are centred."""
    if align_to_window:
        raise Unsupported("align_to_window")
    length = win_length or n_fft
    before, gain = (n_fft - length) // 2, e.constant(np.full(length, n_fft**-0.5 if normalized else 1))
    weights = e.add("Mul", window.name, gain) if window else gain
    weights = e.add("Pad", weights, e.integers([before, n_fft - length - before]))
    signal, hop = e.reshape(x.name, (-1, x.shape[-1], 1)), e.integers(hop_length or n_fft // 4)
    frames = e.add("STFT", signal, hop, weights, e.integers(n_fft), onesided=int(onesided is not False))
    bins = e.transpose(frames, (0, 2, 1, 3))
    return _split(e, bins) if return_complex else e.reshape(bins, e.out.shape)


@row("fft_rfft")
def _rfft(
    e: Emitter, x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, onesided: bool = True
) -> Complex:
    length, signal = n or x.shape[dim], e.typed(x, _REAL)
    if power := _NORMS[norm or "backward"]:
        signal = e.add("Mul", signal, e.constant(length**-power))
    # ONNX wants a batch axis.
    operands = e.reshape(signal, (1, *x.shape, 1)), e.integers(length), e.integers(1 + axis_in(x, dim))
    return _split(e, e.add("DFT", *operands, onesided=int(onesided)))


ROWS["fft_fft"] = partial(_rfft, onesided=False)


@row("_fft_r2c")
def _real_to_complex(
    e: Emitter, x: Tensor, dim: Sequence[int], normalization: int, onesided: bool
) -> Complex:
    if len(dim) > 1:
        raise Unsupported("several axes")
    return _rfft(e, x, None, dim[0], list(_NORMS)[normalization], onesided)


@row("hamming_window")
def _cosine_window(
    e: Emitter,
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    dtype: Any = None,
) -> str:
    (length,) = e.out.shape
    if length == 1:
        return e.constant([1])
    return e.constant(alpha - beta * np.cos(2 * np.pi * np.arange(length) / (length - (not periodic))))


ROWS["hann_window"] = partial(_cosine_window, alpha=0.5, beta=0.5)
